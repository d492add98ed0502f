"""SparseAttention."""

from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import Tensor, arange, check, full, minimum, op, rule, where

from ...common.constraints import Positive, Vector, rank
from ..rotary import Angles
from .caches import step_of
from .grouped import group_query_attention
from .heads import Heads, Tokens

_Layouts: TypeAlias = Annotated[Tensor, rank(2)]


@rule("com.microsoft::SparseAttention")
def sparse_attention(
    query: Tokens,
    key: Tokens | None,
    value: Tokens | None,
    past_key: Heads,
    past_value: Heads,
    edges: _Layouts,
    columns: _Layouts,
    total: Tensor,
    lengths: Vector,
    cos: Angles | None = None,
    sin: Angles | None = None,
    *,
    num_heads: Positive,
    kv_num_heads: Positive,
    sparse_block_size: Positive,
    scale: float = 0,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `GroupQueryAttention`, with a bias that hides the blocks outside each head's layout.

    Limits: it computes the hidden blocks' scores too.
    """
    tokens, total, lasts = query.shape[1], total.reshape().to(np.int64), lengths - 1
    check(total <= past_key.shape[2], "the tokens must fit the buffer")
    step = step_of(lasts, total, tokens, tokens, None)
    rows = (step.first_query + arange(tokens)) // sparse_block_size
    blocks = _listed(edges.to(np.int64), columns.to(np.int64), rows, (total - 1) // sparse_block_size + 1)
    bias = blocks.take(arange(num_heads) % edges.shape[0], 1).take(arange(total) // sparse_block_size, 3)
    y, keys, values, _ = group_query_attention(
        *(query, key, value, past_key, past_value, lasts, total, cos, sin),
        bias=bias,
        num_heads=num_heads,
        kv_num_heads=kv_num_heads,
        scale=scale,
        do_rotary=do_rotary,
        rotary_interleaved=rotary_interleaved,
    )
    # The kernel writes in place, so the rest of the buffer stays.
    is_written = (arange(past_key.shape[2]) < step.last_row).unsqueeze(1, 3)
    return y, where(is_written, keys, past_key), where(is_written, values, past_value)


def _listed(edges: Tensor, columns: Tensor, rows: Tensor, count: Tensor) -> Tensor:
    """[batch, layouts, queries, count]: 0 for the blocks in each query's compressed row, and else -inf."""
    start, end = (edges.take(x, 1).unsqueeze(3) for x in (rows, rows + 1))
    places, last = start + arange(count), columns.shape[1] - 1
    named = op.GatherElements(columns, minimum(places, last).flatten(1), axis=1).reshape(*places.shape)
    named = where(places < end, minimum(named, count), count)  # The others go to a spare column.
    hidden = full([*places.shape[:3], count + 1], -np.inf)
    return op.ScatterElements(hidden, named, full(named.shape, 0.0), axis=3)[..., :count].transpose(0, 1)
