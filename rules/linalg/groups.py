"""Matrix products by groups, as in a mixture of experts.

From opset 10.
"""

import math
from collections.abc import Callable
from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    full,
    has_control_flow,
    loop,
    minimum,
    op,
    rule,
    scan,
    tensor,
    where,
)

from ..common.constraints import rank
from ..common.dtypes import aten_type
from ..common.floats import widened

_Operand: TypeAlias = Annotated[Tensor, rank(2, 3)]
_LONGEST_RUN = 20


@rule("aten::_grouped_mm.default")
@rule("transformers::grouped_mm_fallback")  # It calls this one under torch.export.
def grouped_mm(
    a: _Operand,
    mat2: _Operand,
    offs: Annotated[Tensor, rank(1)] | None = None,
    bias: None = None,
    out_dtype: int | None = None,
) -> Tensor:
    """A Loop with one MatMul for each group. Between a matrix and a stack, the empty groups cost nothing.

    What lies behind the last group is 0; PyTorch leaves it uninitialised.

    Limits: for a target without a Loop, every group takes the time and the memory of all.
    """
    dtype = a.dtype if out_dtype is None else aten_type(out_dtype)
    check((offs is None) == (a.ndim == mat2.ndim == 3), "`offs` is needed just where an operand is a matrix")
    if offs is None:
        check(a.shape[0] == mat2.shape[0], "both operands must have a matrix for each group")
        return _product(a, mat2).to(dtype)
    edges, rows, columns = cat([tensor([0]), offs.to(np.int64)]), a.shape[-2], mat2.shape[-1]
    length = a.shape[1] if a.ndim == mat2.ndim else rows if a.ndim == 2 else columns
    check((edges[1:] >= edges[:-1]) & (edges[1:] <= length), "`offs` must not decrease, or exceed the axis")

    def part(x: Tensor, axis: int, group: Dim) -> Tensor:
        return op.Slice(x, edges[group][None], edges[group + 1][None], [axis])

    stacked = mat2 if a.ndim == 2 else a
    if stacked.ndim == 3:
        check(stacked.shape[0] == offs.shape[0], "`offs` must have an end for each matrix of the stack")
    if not has_control_flow():
        return _masked(a, mat2, edges, length).to(dtype)
    if a.ndim == mat2.ndim:
        groups, idle = offs.shape[0], tensor(0)  # The Loop of opset 10 must have a state.
        _, products = scan(groups, lambda i, _: (idle, _product(part(a, 1, i), part(mat2, 0, i))), idle)
        return products.reshape(groups, rows, columns).to(dtype)
    if a.ndim == 2:
        return _by_group(lambda i: _product(part(a, 0, i), mat2.take(i, 0)), edges, 0, [rows, columns], dtype)
    return _by_group(lambda i: _product(a.take(i, 0), part(mat2, 1, i)), edges, 1, [rows, columns], dtype)


def joined(piece: Callable[[Dim], Tensor], count: Dim, most: Dim, empty: Tensor, axis: int) -> Tensor:
    """So many pieces, one after the other along the axis. There are about `most` at most.

    Appending copies all that came before, so many pieces are first joined in runs.
    """
    if not isinstance(most, int) or most <= _LONGEST_RUN:
        return loop(count, lambda i, done: cat([done, piece(i)], axis), empty, unroll=0)
    length = math.isqrt(most)

    def run(index: Dim) -> Tensor:
        start = index * length
        return joined(lambda i: piece(start + i), minimum(count - start, length), 0, empty, axis)

    return joined(run, (count + length - 1) // length, 0, empty, axis)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return widened(a) @ widened(b)


def _masked(a: Tensor, b: Tensor, edges: Tensor, length: Dim) -> Tensor:
    """Every group's product with the whole axis, of which only its own part counts."""
    is_own = (edges[:-1, None] <= arange(length)) & (arange(length) < edges[1:, None])
    if a.ndim == b.ndim:
        return _product(where(is_own[:, None], a, 0), where(is_own[..., None], b, 0))
    return where(is_own.unsqueeze(2 if a.ndim == 2 else 1), _product(a, b), 0).sum(0)


def _by_group(
    product: Callable[[Dim], Tensor], edges: Tensor, axis: int, shape: list[Dim], dtype: np.dtype[np.generic]
) -> Tensor:
    """The products of the groups that are not empty, one after the other along the axis."""
    used = op.NonZero(edges[1:] > edges[:-1])[0]

    def zeros(length: Dim) -> Tensor:
        return full([*shape[:axis], length, *shape[axis + 1 :]], 0, dtype)

    done = joined(lambda i: product(used.take(i, 0)).to(dtype), used.shape[0], edges.shape[0], zeros(0), axis)
    return cat([done, zeros(shape[axis] - edges[-1])], axis).reshape(*shape)
