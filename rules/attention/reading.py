"""Reading an attention out of its formula, backwards from the softmax to the product of queries and keys."""

from typing import NamedTuple

from graphfix.language import Tensor, is_alone, sizes, step_of

from ..common.terms import number, unscaled
from .heads import is_grouped

_MAX_MASKS = 3


class Fill(NamedTuple):
    """A `masked_fill` of the scores."""

    visible: Tensor
    value: float


class Scores(NamedTuple):
    query: Tensor
    key: Tensor
    scale: float
    softcap: float = 0
    biases: tuple[Tensor, ...] = ()
    fill: Fill | None = None
    """It comes after the biases."""


def scores_in(weights: Tensor) -> tuple[Scores, Tensor] | None:
    """What the weights are the softmax of, and that Softmax's result. Nothing else reads a value between."""
    soft = _uncast(ungrouped(weights))
    match step_of(soft):
        case "Softmax", [x], {"axis": axis}, _ if is_alone(soft) and x.axis(axis) == x.ndim - 1:
            scores = _filled(_uncast(x))
            return scores and (scores, soft)
    return None


def ungrouped(x: Tensor) -> Tensor:
    """The operand of a Reshape that trades heads for queries, as `by_group` has them, or else `x`."""
    kind, operands, *_ = step_of(x)
    if kind != "Reshape" or not x.ndim == operands[0].ndim == 4 or not is_alone(x):
        return x
    (a, b, c, d), (e, f, g, h) = sizes(x), sizes(operands[0])
    return operands[0] if (a, b * c, d) == (e, f * g, h) else x


def einsum_terms(equation: str) -> tuple[str, str, str] | None:
    """Those of a product of two operands over one letter, which like the result have three axes or four."""
    operands, _, result = equation.replace(" ", "").partition("->")
    left, _, right = operands.partition(",")
    terms = left, right, result
    if not all(term.isalpha() and len(set(term)) == len(term) == len(result) in (3, 4) for term in terms):
        return None
    is_product = len(set(left + right + result)) == len(result) + 1 and len(set(map(frozenset, terms))) == 3
    return terms if is_product else None


def _uncast(x: Tensor) -> Tensor:
    """A half model takes its softmax in float32."""
    kind, operands, *_ = step_of(x)
    is_widening = kind == "Cast" and {x.dtype.name, operands[0].dtype.name} == {"float16", "float32"}
    return operands[0] if is_widening and is_alone(x) else x


def _filled(x: Tensor) -> Scores | None:
    kind, operands, *_ = step_of(x)
    if kind != "Where" or not is_alone(x):
        return _biased(x, _MAX_MASKS)
    test, a, b = operands
    for is_negated, rest, fill in (False, a, b), (True, b, a):
        if (value := number(fill)) is not None and (scores := _biased(rest, _MAX_MASKS)):
            return scores._replace(fill=Fill(~test if is_negated else test, value))
    return None


def _biased(x: Tensor, room: int) -> Scores | None:
    kind, operands, *_ = step_of(x)
    if kind != "Add" or not room or not is_alone(x):
        return _capped(x)
    for rest, bias in operands, operands[::-1]:
        if scores := _biased(rest, room - 1):
            return scores._replace(biases=(*scores.biases, bias))
    return None


def _capped(x: Tensor) -> Scores | None:
    x, outer = unscaled(x)
    kind, operands, *_ = step_of(x)
    if kind != "Tanh" or not is_alone(x):
        return _product(x, outer)
    x, inner = unscaled(operands[0])
    scores = _product(x, inner * outer)
    return scores and scores._replace(softcap=outer)


def _product(x: Tensor, scale: float) -> Scores | None:
    product = ungrouped(x)
    match step_of(product) if is_alone(product) else None:
        case "MatMul", [query, turned], _, _ if query.ndim == turned.ndim in (3, 4):
            (query, a), (turned, b) = unscaled(query), unscaled(turned)
            if product is not x:
                if sizes(query)[1] != sizes(turned)[1] or not is_grouped(x, turned):
                    return None
                query = query.reshape(query.shape[0], *x.shape[1:3], query.shape[3])
            return Scores(query, _unturned(turned), scale * a * b)
        case "Einsum", operands, {"equation": equation}, _ if product is x:
            if terms := einsum_terms(equation):
                *lead, row, column = list(terms[2])
                by_letters = {frozenset(term): (y, term) for y, term in zip(operands, terms, strict=False)}
                (inner,) = set(terms[0]) - set(terms[2])
                orders = [(*lead, row, inner), (*lead, column, inner)]
                if by_letters.keys() == set(map(frozenset, orders)):
                    pairs = ((*by_letters[frozenset(order)], order) for order in orders)
                    query, key = (y.permute(*map(term.index, order)) for y, term, order in pairs)
                    return Scores(query, key, scale)
    return None


def _unturned(x: Tensor) -> Tensor:
    """With its last two axes swapped."""
    swap = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
    kind, operands, attributes, _ = step_of(x)
    return operands[0] if kind == "Transpose" and attributes.get("perm") == swap else x.permute(*swap)
