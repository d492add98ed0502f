"""TopK, for the devices that limit its K or lack it. Equal elements keep their order."""

from bisect import bisect_left

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    full,
    greatest,
    has_control_flow,
    is_native,
    loop,
    lowering,
    maximum,
    minimum,
    op,
    surely,
    tensor,
    where,
)

from ...common.floats import widened
from ...common.positions import coordinate
from ...order.segments import unit
from ...tensors.shapes import volume
from .indexing import compacted
from .reductions import reversed_order

_MAX_ROUNDS = 32
_MAX_RANKED = 256
"""Up to this length, comparing all pairs takes less than a sorting network."""
_MAX_PAIRS = 2**28


@lowering("TopK", cost=1)
def top_in_rounds(
    x: Tensor, k: Dim, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor] | None:
    """Sorted, with a constant K that the target takes. Each round leaves out what those before it found."""
    axis, most = x.axis(axis), greatest(k)

    def top(y: Tensor, count: Dim) -> tuple[Tensor, ...]:
        return op.TopK(y, tensor([count]), axis=axis, largest=int(largest), outputs=2)

    if not most:
        return None
    filler = unit("max" if largest else "min", x.dtype)
    pads = [0] * (x.ndim + axis) + [maximum(most - x.shape[axis], 0)] + [0] * (x.ndim - axis - 1)
    # A run-time K is taken at its bound. The filler comes last among equal elements.
    rest = x if isinstance(k, int) else op.Pad(x, pads, filler)
    counts = (-(-most // rounds) for rounds in range(1, _MAX_ROUNDS + 1))
    if (step := next((n for n in counts if is_native(lambda n=n: top(rest, n))), None)) is None:  # type: ignore[misc]
        return None
    origins, found = coordinate(rest, axis).expand(*rest.shape), []
    for done in range(0, most, step):
        values, places = top(rest, min(step, most - done))
        found.append((values, op.GatherElements(origins, places, axis=axis) if done else places))
        if done + step < most:
            flags = op.ScatterElements(full(rest.shape, 1), places, full(places.shape, 0), axis=axis)
            left = compacted(flags, axis).narrow(axis, 0, rest.shape[axis] - step)
            rest, origins = (op.GatherElements(y, left, axis=axis) for y in (rest, origins))
    values, indices = (cat(parts, axis).narrow(axis, 0, k) for parts in zip(*found, strict=True))
    return values, indices


@lowering("TopK")
def top_by_arg_max(
    x: Tensor, k: Dim, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor] | None:
    """For a K of 1, an ArgMax."""
    if not surely(k == 1):
        return None
    index = (op.ArgMax if largest else op.ArgMin)(x, axis=x.axis(axis))
    return op.GatherElements(x, index, axis=x.axis(axis)), index


@lowering("TopK", cost=3)
def top_within_limit(
    x: Tensor, k: Dim, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, ...] | None:
    """A K without a bound is guarded to what the target takes, since no Loop could go beyond that."""

    def top(most: int) -> tuple[Tensor, ...]:
        return op.TopK(x, tensor([minimum(k, most)]), axis=axis, largest=int(largest), outputs=2)

    if greatest(k) is not None or has_control_flow():
        return None
    if not (most := bisect_left(range(1, _MAX_PAIRS), True, key=lambda n: not is_native(lambda: top(n)))):
        return None
    found = top(most)  # Behind the guard, the minimum would be taken for idle.
    check(k <= most, f"a TopK may give {most} elements on this target; for more give the axis an upper bound")
    return found


@lowering("TopK", cost=6)
def top_by_network(
    x: Tensor, k: Dim, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor] | None:
    """For a long axis, a bitonic sorting network."""
    length = x.shape[x.axis(axis)]
    if surely(length <= _MAX_RANKED) or not (greatest(length) or has_control_flow()):
        return None
    keys, most = _keys(x, largest).moveaxis(axis, 0), greatest(length)
    levels: Dim = (most - 1).bit_length() if most else (tensor(2 ** np.arange(31)) < length).sum()
    positions, spread = arange(length), (slice(None), *[None] * (x.ndim - 1))

    def exchange(_: Dim, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """Every pair is put in the same order, so those beyond the end can be left out."""
        block, reach, keys, origins = state
        start = op.Div(positions, 2 * reach) * (2 * reach)
        is_first = positions - start < reach
        shifted = positions + where(is_first, reach, -reach)
        partners = where(block == reach, 2 * start + 2 * reach - 1 - positions, shifted)
        partners = where(partners < length, partners, positions)
        others, theirs = keys.take(partners, 0), origins.take(partners, 0)
        swaps = _precedes(others, theirs, keys, origins) == is_first[spread]
        block, reach = where(reach > 1, block, 2 * block), where(reach > 1, op.Div(reach, 2), 2 * block)
        return block, reach, where(swaps, others, keys), where(swaps, theirs, origins)

    start: tuple[Tensor, ...] = tensor(1), tensor(1), keys, positions[spread].expand(*keys.shape)
    indices = loop(levels * (levels + 1) // 2, exchange, start)[3][:k].moveaxis(0, axis)
    return op.GatherElements(x, indices, axis=x.axis(axis)), indices


@lowering("TopK", cost=8)
def top_by_ranks(
    x: Tensor, k: Dim, *, axis: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """Each element is compared with all the others. There are at most 2**28 pairs."""
    keys = _keys(x, largest).moveaxis(axis, -1)
    positions = arange(keys.shape[-1])
    check(volume(keys.shape) * keys.shape[-1] <= _MAX_PAIRS, "a TopK must compare at most 2**28 pairs")
    ahead = _precedes(keys[..., None], positions[:, None], keys[..., None, :], positions)
    ranks = ahead.to(np.float32).sum(-2, keepdim=True)
    chosen = (ranks == arange(k).to(np.float32)[:, None]).to(np.float32)
    indices = (chosen * positions.to(np.float32)).sum(-1).to(np.int64).moveaxis(-1, axis)
    return op.GatherElements(x, indices, axis=x.axis(axis)), indices


def _keys(x: Tensor, largest: bool) -> Tensor:
    """The least comes first. NaN counts as infinity."""
    wide = widened(x)
    if x.is_floating:
        wide = where(op.IsNaN(wide), np.inf, wide)
    return reversed_order(wide) if largest else wide


def _precedes(key: Tensor, origin: Tensor, other: Tensor, theirs: Tensor) -> Tensor:
    return (key < other) | ((key == other) & (origin < theirs))
