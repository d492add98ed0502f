"""A product with a matrix that each token chooses, as `x @ weights[expert]` in a mixture of experts.

The Gather would copy a matrix for each token. Sorted by their experts, the tokens share one copy of each.
"""

import math

from graphfix.language import (
    Dim,
    Tensor,
    alone,
    arange,
    cat,
    constant,
    full,
    has_control_flow,
    op,
    pattern,
    sizes,
    tensor,
)

from ..linalg.groups import joined
from ..order.sorting import first_in_order
from ..tensors.shapes import volume

_LEAST_ELEMENTS = 2**12
"""A smaller matrix is copied sooner than the tokens are sorted."""


def _chosen(stack: Tensor, choices: Tensor) -> Tensor:
    return alone(op.Gather(constant(stack), choices, axis=0))


@pattern(lambda x, stack, choices: op.MatMul(x, _chosen(stack, choices)))
def group_by_right_matrix(x: Tensor, stack: Tensor, choices: Tensor) -> Tensor | None:
    """`x @ stack[choices]` is one MatMul for each matrix that is chosen."""
    return _grouped(x, stack, choices, False) if x.ndim > 1 and _pays(stack, choices) else None


@pattern(lambda x, stack, choices: op.MatMul(_chosen(stack, choices), x))
def group_by_left_matrix(x: Tensor, stack: Tensor, choices: Tensor) -> Tensor | None:
    """So is `stack[choices] @ x`."""
    if x.ndim < 2 or not _pays(stack, choices):
        return None
    return _grouped(x.transpose(-1, -2), stack, choices, True).transpose(-1, -2)


@pattern(lambda x, stack, choices, equation: op.Einsum(x, _chosen(stack, choices), equation=equation))
def group_in_einsum(x: Tensor, stack: Tensor, choices: Tensor, equation: str) -> Tensor | None:
    """So is an Einsum such as `ti,taoi->tao`."""
    left, _, result = equation.partition("->")
    own, _, chosen = left.partition(",")
    are_plain = all(text.isalpha() and len(set(text)) == len(text) for text in (own, chosen, result))
    if not (are_plain and _pays(stack, choices)):
        return None
    tokens, matrix = chosen[:-2], chosen[-2:]
    inner, outer = sorted(matrix, key=lambda label: label not in own)
    if inner not in own or not set(own) <= {*tokens, inner} or set(result) != {*tokens, outer}:
        return None
    rows = x.permute(*(own.index(label) for label in tokens + inner if label in own))
    rows = rows.unsqueeze(*(axis for axis, label in enumerate(tokens) if label not in own), len(tokens))
    product = _grouped(rows, stack, choices, matrix[1] == inner).squeeze(-2)
    return product.permute(*map((tokens + outer).index, result))


def _pays(stack: Tensor, choices: Tensor) -> bool:
    if stack.ndim != 3 or not stack.is_floating or not has_control_flow():
        return False
    count, *matrix = map(int, stack.shape)
    are_few = isinstance(tokens := math.prod(sizes(choices)), int) and tokens <= count
    return not are_few and math.prod(matrix) >= _LEAST_ELEMENTS


def _grouped(x: Tensor, stack: Tensor, choices: Tensor, is_transposed: bool) -> Tensor:
    x = x.expand(*choices.shape, 1, 1)
    *tokens, height, inner = x.shape
    count, width = volume(tokens), stack.shape[1 if is_transposed else 2]
    experts, order = first_in_order(choices.expand(*tokens).reshape(count), count, 0)
    ordered = x.reshape(count, height, inner).take(order, 0)
    starts = op.NonZero(experts != cat([experts[:1] - 1, experts[:-1]]))[0]
    edges = cat([starts, tensor([count])])

    def product(group: Dim) -> Tensor:
        rows = op.Slice(ordered, edges[group][None], edges[group + 1][None], [0]).flatten(0, 1)
        return op.Gemm(rows, op.Gather(stack, experts[edges[group]], axis=0), transB=int(is_transposed))

    products = joined(product, starts.shape[0], stack.shape[0], full([0, width], 0, x.dtype), 0)
    places = op.ScatterElements(order, order, arange(count))
    return products.reshape(count, height, width).take(places, 0).reshape(*tokens, height, width)
