"""Keys and values that several heads of queries share."""

from collections.abc import Callable

import numpy as np

from graphfix.language import Dim, Tensor, arange, integers, sizes, step_of, surely

from ..common.checks import check_if_known
from .ramps import contents


def shared_heads(x: Tensor, heads: Dim) -> Tensor:
    """With each head repeated, up to this number."""
    if surely(x.shape[-3] == heads):
        return x
    message = "the heads of `key` and `value` must divide those of `query`"
    check_if_known(x.shape[-3] > 0, message)
    check_if_known(heads % x.shape[-3] == 0, message)
    return x.take(arange(heads) // (heads // x.shape[-3]), -3)


def unrepeated(x: Tensor) -> Tensor:
    """The tensor of four axes that `x` repeats each head of, or else `x`."""
    if x.ndim != 4 or not isinstance(heads := sizes(x)[1], int):
        return x
    match step_of(x):
        case "Gather", [source, places], {"axis": 1 | -3}, _ if places.ndim == 1:
            order = contents(places)
            if is_grouped(x, source) and order is not None:
                wanted = np.arange(heads) // (heads // int(source.shape[1]))
                return source if np.array_equal(order, wanted) else x
        case "Expand", [source, _], _, _ if sizes(source) == [sizes(x)[0], 1, *sizes(x)[2:]]:
            return source
        case "Reshape", [copies, shape], _, _ if copies.ndim == 5:
            batch, groups, count, *rest = sizes(copies)
            kind, operands, *_ = step_of(copies)
            is_copy = kind in ("Expand", "Tile") and sizes(operands[0]) == [batch, groups, 1, *rest]
            if (
                is_copy
                and isinstance(groups, int)
                and [batch, groups * count, *rest] in (sizes(x), integers(shape))
            ):
                return operands[0].squeeze(2)
    return x


def is_grouped(x: Tensor, shared: Tensor) -> bool:
    """Whether each head of `shared` surely serves several of `x`."""
    heads, groups = sizes(x)[1], sizes(shared)[1]
    return isinstance(heads, int) and isinstance(groups, int) and 0 < groups < heads and heads % groups == 0


def by_group(product: Callable[[Tensor, Tensor], Tensor], x: Tensor, shared: Tensor) -> Tensor:
    """The heads that share a key or a value become more rows of one matrix, so that it is not copied."""
    if not is_grouped(x, shared):
        return product(x, shared)
    (batch, heads, tokens, width), groups = x.shape, shared.shape[1]
    y = product(x.reshape(batch, groups, heads // groups * tokens, width), shared)
    return y.reshape(y.shape[0], heads, tokens, y.shape[3])
