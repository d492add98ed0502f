"""Nodes whose sizes ONNX's inference gets wrong, said in a way that it gets right.

onnxruntime folds `Shape` and allocates by that inference, and simplifying shows it more sizes to go wrong on.
"""

import string
from typing import Any, cast

from graphfix.language import Tensor, either, op, pattern, sizes


@pattern(lambda operands, equation: op.Einsum(*operands, equation=equation))
def expand_broadcast_axes(operands: list[Tensor], equation: str) -> Tensor | None:
    """An Einsum's axis of 1 is expanded where ONNX would take it for the result's size."""
    if (spelt := _without_ellipsis(equation.replace(" ", ""), [x.ndim for x in operands])) is None:
        return None
    terms, result = spelt
    first: dict[str, int] = {}
    longer: dict[str, tuple[Tensor, int]] = {}
    for index, (term, x) in enumerate(zip(terms, operands, strict=True)):
        for axis, (letter, size) in enumerate(zip(term, sizes(x), strict=True)):
            first.setdefault(letter, index if size == 1 else -1)
            if size != 1 and letter in result:
                longer.setdefault(letter, (x, axis))
    # Squeezing it or swapping the operands would be free, but then onnxruntime crashes on an empty tensor.
    expanded = list(operands)
    for index in sorted(culprits := {first[letter] for letter in longer} - {-1}):
        others = (longer.get(letter) if first[letter] == index else None for letter in terms[index])
        expanded[index] = operands[index].expand(*(o[0].shape[o[1]] if o else 1 for o in others))
    return op.Einsum(*expanded, equation=equation) if culprits else None


def _without_ellipsis(equation: str, ranks: list[int]) -> tuple[list[str], str] | None:
    """The letters of each operand, and those of the result."""
    given, arrow, result = equation.partition("->")
    terms = given.split(",")
    extra = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=False)]
    free = [c for c in string.ascii_lowercase if c not in equation]
    if len(terms) != len(ranks) or not 0 <= min(extra) <= max(extra) < len(free):
        return None
    batch = "".join(free[: max(extra)])
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [
        term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, extra, strict=True)
    ]
    return (terms, result.replace("...", batch)) if [*map(len, terms)] == ranks else None


@pattern(
    lambda x, kind, **rest: either(
        *(pool(x, ceil_mode=1, **rest) for pool in (op.AveragePool, op.LpPool, op.MaxPool)), operator=kind
    )
)
def drop_idle_window(x: Tensor, kind: str, **rest: Any) -> Tensor | None:
    """`ceil_mode` becomes padding where ONNX before opset 22 counts a window that starts beyond the input."""
    rank = len(kernel := rest["kernel_shape"])
    mode, lengths = rest.get("auto_pad", "NOTSET"), [n for n in sizes(x)[2:] if isinstance(n, int)]
    strides, dilations = (rest.get(name, [1] * rank) for name in ("strides", "dilations"))
    pads = list(rest.get("pads", ()) if mode == "NOTSET" else ()) or [0] * 2 * rank
    if not len(lengths) == len(strides) == len(dilations) == rank > 0 or len(pads) != 2 * rank:
        return None
    if mode.startswith("SAME") or min(strides) < 1:
        return None
    is_misjudged = False
    for axis, (length, size, stride, dilation) in enumerate(
        zip(lengths, kernel, strides, dilations, strict=True)
    ):
        end, span = pads[axis] + length, (size - 1) * dilation + 1
        if (room := end + pads[axis + rank] - span) < 0:
            return None
        if (start := -(-room // stride) * stride) >= end:
            is_misjudged = True
        elif start > room:
            pads[axis + rank] = start + span - end
            if rest.get("count_include_pad") or pads[axis + rank] >= size:  # onnxruntime takes no wider one.
                return None
    attributes = rest | {"pads": pads, "auto_pad": None}
    return cast(Tensor, getattr(op, kind)(x, **attributes)) if is_misjudged else None
