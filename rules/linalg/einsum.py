"""Einstein summation. An equation becomes a list of integer labels for each operand and the result."""

import re
from collections.abc import Sequence
from itertools import chain
from string import ascii_letters, ascii_lowercase
from typing import TypeAlias

import numpy as np

from graphfix.language import (
    Complex,
    Dim,
    Refusal,
    Tensor,
    check,
    multilinear,
    op,
    promote,
    rule,
    surely,
    where,
)

from ..elementwise.complex import AnyTensor
from ..reducing.reductions import exact_sum
from ..tensors.indexing import diagonal
from ..tensors.shapes import volume

Labels: TypeAlias = list[int]
_Term: TypeAlias = tuple[Tensor, Labels]

_HALVES = 0, 1
"""The labels of the axes that hold the halves of two complex operands. No letter has these codes."""
_TYPICAL_SIZE = 32
"""What a run-time size is taken for, in choosing an order."""
_TERM = re.compile(r"[A-Za-z]*(\.\.\.[A-Za-z]*)?")


@rule("aten::einsum.default")
def einsum(equation: str, tensors: Sequence[AnyTensor], path: Sequence[int] | None = None) -> AnyTensor:
    """Pair by pair in the cheapest order, each an Einsum, or one MatMul if both are complex."""
    inputs, output = _parse(equation, tensors)
    terms = list(zip(tensors, inputs, strict=True))
    for step in _order(tensors, inputs, output):
        operands, labelled = zip(*(terms[index] for index in step), strict=True)
        terms = [term for index, term in enumerate(terms) if index not in step]
        needed = {*output, *(label for _, labels in terms for label in labels)}
        kept = [label for label in dict.fromkeys(chain(*labelled)) if label in needed] if terms else output
        terms.append((_contracted(operands, labelled, kept), kept))
    return terms[0][0]


def _order(tensors: Sequence[AnyTensor], inputs: Sequence[Labels], output: Labels) -> list[tuple[int, ...]]:
    """The operands of each step, whose result goes last. From left to right it can take for ever."""
    sizes: dict[int, int] = {}
    for x, labels in zip(tensors, inputs, strict=True):
        for label, n in zip(labels, x.shape, strict=True):
            sizes[label] = max(sizes.get(label, 1), n if isinstance(n, int) else _TYPICAL_SIZE)
    if len(tensors) < 3 or len(sizes) > len(ascii_letters):
        return [tuple(range(len(tensors)))]
    blanks = [np.broadcast_to(False, [sizes[label] for label in labels]) for labels in inputs]
    return np.einsum_path(_equation(inputs, output), *blanks, optimize=("greedy", 2**62))[0][1:]


def _contracted(tensors: Sequence[AnyTensor], inputs: Sequence[Labels], output: Labels) -> AnyTensor:
    match tensors:
        case [Complex() as a, Complex() as b] if set(inputs[0]) & set(inputs[1]) - set(output):
            return _complex_product(a, b, inputs, output)
    result: AnyTensor = multilinear("tensors")(contract)(tensors, inputs, output)
    return result


def _complex_product(a: Complex, b: Complex, inputs: Sequence[Labels], output: Labels) -> Complex:
    """The halves are one more axis of each. Einsum would rearrange a weight in every run, and four times."""
    p, q = _HALVES
    packed = [
        (z, z.packed_axis or 0, labels, half) for z, labels, half in zip((a, b), inputs, _HALVES, strict=True)
    ]
    first, second = _terms(
        [z.packed(axis) for z, axis, _, _ in packed],
        [[*labels[:axis], half, *labels[axis:]] for _, axis, labels, half in packed],
    )
    product, labels = _product(first, second, {*output, p, q})
    # The rows come before the columns, so taking a column's half moves no row's.
    columns = [product.take(half, labels.index(q)) for half in (0, 1)]
    rr, ir, ri, ii = (x.take(half, labels.index(p)) for x in columns for half in (0, 1))
    rest = [label for label in labels if label not in _HALVES]
    return Complex(_arranged((rr - ii, rest), output), _arranged((ri + ir, rest), output))


@rule("Einsum")
def standard_einsum(*tensors: AnyTensor, equation: str) -> AnyTensor:
    """With complex operands, or before opset 12, where it is a MatMul for each operand after the first."""
    real = [x for x in tensors if not isinstance(x, Complex)]
    if len(real) < len(tensors):
        return einsum(equation, tensors)
    inputs, output = _parse(equation, real)
    return _in_turn(_terms(real, inputs), output)


def _in_turn(terms: Sequence[_Term], output: Labels) -> Tensor:
    term, *rest = terms
    while rest:
        other, *rest = rest
        term = _product(term, other, {*output, *(label for _, labels in rest for label in labels)})
    return _arranged(_summed(term, set(output)), output)


def contract(tensors: Sequence[Tensor], inputs: Sequence[Labels], output: Labels) -> Tensor:
    """One Einsum in its plainest form, since ONNX's lacks PyTorch's broadcasting."""
    operands, labelled = zip(*(terms := _terms(tensors, inputs)), strict=True)
    if operands[0].dtype == np.int64:  # onnxruntime's Einsum sums them as float64.
        return _in_turn(terms, output)
    if len(set(chain(*labelled))) > len(ascii_lowercase):
        raise Refusal("ONNX's Einsum has letters for only 26 axes")
    return op.Einsum(*operands, equation=_equation(labelled, output))


def _equation(inputs: Sequence[Labels], output: Labels) -> str:
    """In small letters, as far as they go."""
    used = sorted(set(chain(*inputs)))
    *left, right = ("".join(ascii_letters[used.index(n)] for n in labels) for labels in (*inputs, output))
    return f"{','.join(left)}->{right}"


def _parse(equation: str, tensors: Sequence[AnyTensor]) -> tuple[list[Labels], Labels]:
    """A letter's label is its code. The axes of an ellipsis get negative ones, counted from its end."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    check(all(map(_TERM.fullmatch, (*texts, right))), f"`equation` is malformed: {equation!r}")
    spans = [x.ndim - len(text.replace("...", "")) for x, text in zip(tensors, texts, strict=False)]
    if len(texts) != len(tensors) or any(
        n < 0 or (n and "..." not in t) for n, t in zip(spans, texts, strict=True)
    ):
        raise Refusal(f"the equation {equation!r} does not fit the ranks of its operands")
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    letters = right.replace("...", "")
    fits = all(c in left and letters.count(c) == 1 for c in letters)
    check(fits, "each letter of the result in `equation` must occur once there, and in an operand")

    def labels(text: str, span: int) -> Labels:
        head, dots, tail = text.partition("...")
        return [*map(ord, head), *range(-span if dots else 0, 0), *map(ord, tail)]

    return list(map(labels, texts, spans)), labels(right, max(spans))


def _terms(tensors: Sequence[Tensor], inputs: Sequence[Labels]) -> list[_Term]:
    """The operands in one type, with no label twice in any, and each label of one size in all."""
    terms = list(map(_without_repeats, promote(*tensors), inputs))
    sizes: dict[int, Dim] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            sizes[label] = _broadcast(sizes.get(label, 1), size)
    results = []
    for x, labels in terms:  # An axis that is surely broadcast is left out, which saves copying along it.
        idle = [a for a, n in enumerate(labels) if surely(x.shape[a] == 1) and not surely(sizes[n] == 1)]
        kept = [label for axis, label in enumerate(labels) if axis not in idle]
        results.append((x.squeeze(*idle).expand(*(sizes[label] for label in kept)), kept))
    return results


def _broadcast(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int):
        return b if a == 1 else a
    return _broadcast(b, a) if isinstance(b, int) else where(a == 1, b, a)


def _without_repeats(x: Tensor, labels: Labels) -> _Term:
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            check(
                x.shape[first] == x.shape[second], "axes with one label in one operand must be equally long"
            )
            others = [n for axis, n in enumerate(labels) if axis not in (first, second)]
            return _without_repeats(diagonal(x, 0, first, second), [*others, label])
    return x, labels


def _summed(term: _Term, needed: set[int]) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return exact_sum(x, *axes) if axes else x, [label for label in labels if label in needed]


def _arranged(term: _Term, order: Labels) -> Tensor:
    x, labels = term
    return x.permute(*map(labels.index, order))


def _product(a: _Term, b: _Term, needed: set[int]) -> _Term:
    """Two terms as one, by a MatMul of (batch, rows, inner) and (batch, inner, columns)."""
    a, b = _summed(a, needed | set(b[1])), _summed(b, needed | set(a[1]))
    sizes = {label: size for x, labels in (a, b) for label, size in zip(labels, x.shape, strict=True)}
    batch, inner = ([n for n in a[1] if n in b[1] and (n in needed) == kept] for kept in (True, False))
    rows, columns = [n for n in a[1] if n not in b[1]], [n for n in b[1] if n not in a[1]]

    def matrices(term: _Term, first: Labels, second: Labels) -> Tensor:
        groups = [*([label] for label in batch), first, second]
        return _arranged(term, batch + first + second).reshape(
            *(volume([sizes[n] for n in g]) for g in groups)
        )

    labels = batch + rows + columns
    product = matrices(a, rows, inner) @ matrices(b, inner, columns)
    return product.reshape(*(sizes[label] for label in labels)), labels
