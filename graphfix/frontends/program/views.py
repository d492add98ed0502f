"""Which results share an operand's memory, and how a new value of such a view goes back into its base."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

from onnx import TensorProto

from .ir import ATEN_CODES, Call, Operand, Variable, variables


def _names(text: str) -> set[str]:
    return {f"aten::{name}" for name in text.split()}


_SCATTERED = _names("slice select diagonal")
_SELF_INVERSE = _names("transpose swapaxes swapdims t mT numpy_T conj _conj mH matrix_H adjoint _neg_view")
_INVERSES = {"aten::view_as_real": "view_as_complex", "aten::view_as_complex": "view_as_real"}
_RESHAPES = _names("""
    view view_as _unsafe_view _reshape_alias unflatten squeeze unsqueeze alias detach lift_fresh positive real
    requires_grad cpu cuda pin_memory
""")
_RESHAPES_OR_COPIES = _names("reshape reshape_as flatten ravel")
_SAME_OR_COPIES = _names("contiguous to type_as as_tensor resolve_conj resolve_neg")
_DROPOUTS = _names("dropout feature_dropout alpha_dropout feature_alpha_dropout")
_OF_EACH = _names("atleast_1d atleast_2d atleast_3d broadcast_tensors meshgrid")
VIEWS = {*_SCATTERED, *_SELF_INVERSE, *_INVERSES, *_RESHAPES, *_OF_EACH} | _names("""
    as_strided broadcast_to expand expand_as imag linalg_diagonal moveaxis movedim narrow permute unfold
    chunk split split_with_sizes tensor_split hsplit vsplit dsplit unbind unsafe_chunk unsafe_split
    unsafe_split_with_sizes
""")

Emit = Callable[[str, dict[str, Operand], Variable], Variable]
"""Adds a call of an ATen operator, with a result like the given variable."""


def viewed(call: Call) -> Iterator[tuple[Variable, Variable]]:
    """Each result that shares memory with an operand, and that operand."""
    if call.operator in VIEWS or call.operator in _RESHAPES_OR_COPIES | _SAME_OR_COPIES | _DROPOUTS:
        results, bases = list(variables(call.results)), list(variables(next(iter(call.arguments.values()))))
        for index, result in enumerate(results if bases else ()):
            base = bases[index if call.operator in _OF_EACH else 0]
            if not _copies(call, base, result):
                yield result, base


def put_back(
    emit: Emit,
    call: Call,
    view: Variable,
    new: Variable,
    base: Variable,
    take: Callable[[Variable], Variable],
) -> Variable:
    """The base with this view of it replaced. `take` takes the same view of another tensor."""
    operator, rest = call.operator, dict(list(call.arguments.items())[1:])
    if operator in _SCATTERED:
        return emit(f"{operator[6:]}_scatter", {"self": base, "src": new, **rest}, base)
    if operator in _SELF_INVERSE:
        return emit(operator[6:], {"self": new, **rest}, base)
    if operator in _INVERSES:
        return emit(_INVERSES[operator], {"self": new}, base)
    if operator in ("aten::real", "aten::imag") and view.dtype != base.dtype:
        other = "imag" if operator == "aten::real" else "real"
        halves = {"real": new, "imag": new, other: emit(other, {"self": base}, view)}
        return emit("complex", dict(halves), base)
    if operator == "aten::view" and "dtype" in rest:
        return emit("view", {"self": new, "dtype": ATEN_CODES.get(base.dtype)}, base)
    if operator in _RESHAPES | _RESHAPES_OR_COPIES | _SAME_OR_COPIES | _DROPOUTS:
        return emit("reshape_as", {"self": new, "other": base}, base)
    # Any other view is taken of the elements' own numbers, which says where each belongs.
    count = emit("numel", {"self": base}, Variable(TensorProto.INT64, (), is_number=True))
    flat = emit("arange", {"end": count}, Variable(TensorProto.INT64, (None,)))
    numbers = emit("reshape_as", {"self": flat, "other": base}, base.like(dtype=TensorProto.INT64))
    return emit("put", {"self": base, "index": take(numbers), "source": new}, base)


def _copies(call: Call, base: Variable, result: Variable) -> bool:
    """On the example."""
    if call.operator in _DROPOUTS:
        return bool(call.arguments["train"] and call.arguments["p"])
    if call.operator in _SAME_OR_COPIES:
        is_other = base.dtype != result.dtype or base.strides != result.strides
        return is_other or bool(call.arguments.get("copy"))
    return call.operator in _RESHAPES_OR_COPIES and not _can_view(base, result)


def _can_view(base: Variable, result: Variable) -> bool:
    """Whether each gap between the base's axes in memory falls between two axes of the result."""
    known = [base.sizes, base.strides, result.sizes]
    sizes, strides, wanted = ([n for n in numbers or () if n is not None] for numbers in known)
    if any(numbers is None or None in numbers for numbers in known) or 0 in sizes:
        return True
    axes = [(size, stride) for size, stride in zip(sizes, strides, strict=True) if size > 1]
    borders = {math.prod(wanted[:axis]) for axis in range(len(wanted))}
    return all(
        outer[1] == inner[0] * inner[1] or math.prod(size for size, _ in axes[:index]) in borders
        for index, (outer, inner) in enumerate(pairwise(axes), 1)
    )
