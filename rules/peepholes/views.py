"""Views, which are nodes that keep the elements in their order, and the transposes between them."""

import math
from collections.abc import Sequence

from graphfix.language import Size, Tensor, alone, check, either, integers, named, op, pattern, sizes, tensor


def _view(x: Tensor, argument: Tensor, attribute: Tensor) -> Tensor:
    return either(
        op.Reshape(x, argument, allowzero=attribute),
        op.Flatten(x, axis=attribute),
        op.Squeeze(x, argument),
        op.Unsqueeze(x, argument),
    )


@pattern(lambda x, y, a, b: named(y, _view(x, a, b)))
def drop_idle_view(x: Tensor, y: Tensor) -> Tensor | None:
    """A Reshape or Flatten that keeps every size."""
    return x if sizes(y) == sizes(x) else None


@pattern(lambda x, y, a, b, c, d: named(y, _view(_view(x, a, b), c, d)))
def merge_views(x: Tensor, y: Tensor) -> Tensor | None:
    """Two of Reshape, Flatten, Squeeze and Unsqueeze are one, or none."""
    return reshaped(x, sizes(y))


@pattern(
    lambda x, inner, y, a, b, shape, literal: named(
        y, op.Reshape(named(inner, _view(x, a, b)), shape, allowzero=literal)
    )
)
def skip_view(x: Tensor, inner: Tensor, y: Tensor, shape: Tensor, literal: bool) -> Tensor | None:
    """A Reshape needs no view before it, unless a 0 in its shape may copy a size from that."""
    if literal:  # Beside a 0, onnxruntime works a -1 out from the input's other sizes.
        direct = op.Reshape(x, shape, allowzero=1)
        return direct if -1 not in integers(shape) or sizes(direct) == sizes(y) else None
    wanted, given, result = integers(shape), sizes(inner), sizes(y)
    if fixed := _fixed_shape(x, result, wanted):
        return op.Reshape(x, fixed)
    for axis, size in enumerate(wanted):
        beside_inferred = -1 in wanted and size == result[axis]  # A 0 there would leave the -1 open.
        is_zero = size == 0 if isinstance(size, int) else not beside_inferred
        if is_zero and sizes(x)[axis : axis + 1] != given[axis : axis + 1]:
            return None
    return op.Reshape(x, shape)


@pattern(lambda x, y, shape, literal: named(y, op.Reshape(x, shape, allowzero=literal)))
def fix_reshape(x: Tensor, y: Tensor, shape: Tensor, literal: bool) -> Tensor | None:
    """A shape that is computed at run time can often be a constant, with 0 and -1 for what varies."""
    wanted = integers(shape)
    if all(isinstance(size, int) for size in wanted):
        return None
    fixed = _fixed_shape(
        x, sizes(y), () if literal else wanted
    )  # With allowzero, a runtime may take 0 and -1.
    return op.Reshape(x, fixed) if fixed else None


@pattern(lambda x, order: op.Transpose(x, perm=order))
def drop_idle_transpose(x: Tensor, order: list[int]) -> Tensor | None:
    """A transpose that moves no axis."""
    return x if order == sorted(order) else None


@pattern(lambda x, first, second: op.Transpose(op.Transpose(x, perm=first), perm=second))
def merge_transposes(x: Tensor, first: list[int] | None, second: list[int] | None) -> Tensor:
    """Two transposes are one, or none."""
    inner, outer = (order or range(x.ndim)[::-1] for order in (first, second))
    _check_orders(x, inner, outer)
    return x.permute(*(inner[axis] for axis in outer))


@pattern(lambda x, y, turned, order, a, b: named(y, _view(op.Transpose(named(turned, x), perm=order), a, b)))
@pattern(lambda x, y, turned, order, a, b: named(y, op.Transpose(named(turned, _view(x, a, b)), perm=order)))
def merge_transpose_of_ones(x: Tensor, y: Tensor, turned: Tensor, order: list[int]) -> Tensor | None:
    """A transpose that moves only axes of 1 is a view, and merges with the one beside it."""
    _check_orders(turned, order)
    shape = sizes(turned)
    moved = [axis for axis in order if shape[axis] != 1]
    return reshaped(x, sizes(y)) if moved == sorted(moved) else None


@pattern(
    lambda x, first, view, a, b, second: op.Transpose(
        alone(named(view, _view(alone(op.Transpose(x, perm=first)), a, b))), perm=second
    )
)
def merge_transposes_across_view(
    x: Tensor, first: list[int], view: Tensor, second: list[int]
) -> Tensor | None:
    """A view that only splits axes, or adds and drops ones, can go before the first of two transposes."""
    _check_orders(x, first)
    _check_orders(view, second)
    shape, split = sizes(x), sizes(view)
    sources = _sources([shape[axis] for axis in first], split)
    if sources is None:
        return None
    order = sorted(range(len(split)), key=lambda axis: first[sources[axis]])
    early = reshaped(x, [split[axis] for axis in order])
    return None if early is None else early.permute(*map(order.index, second))


@pattern(
    lambda x, flat, a, back, b: op.Reshape(
        op.Transpose(op.Reshape(x, flat, allowzero=a), perm=[0, 2, 1]), back, allowzero=b
    )
)
def transpose_without_views(x: Tensor, flat: Tensor, back: Tensor) -> Tensor | None:
    """The dynamo exporter merges the leading axes of an attention's keys, only to transpose them."""
    if x.ndim < 4:
        return None
    batch, *heads, rows, columns = sizes(x)
    if not all(isinstance(size, int) and size for size in (*heads, columns)):  # A 0 would copy another size.
        return None
    is_swap = integers(flat)[1:] == [rows, columns] and integers(back) == [batch, *heads, columns, rows]
    return x.transpose(-1, -2) if is_swap else None


def _check_orders(x: Tensor, *orders: Sequence[int]) -> None:
    check(all(sorted(order) == [*range(x.ndim)] for order in orders), "`perm` must name each axis once")


def _sources(whole: Sequence[Size], split: Sequence[Size]) -> list[int] | None:
    """For each axis of `split`, the axis of `whole` that it is a factor of."""
    sources: list[int] = []
    for axis, size in enumerate(whole):
        start = len(sources)
        while math.prod(split[start : len(sources)]) != size:
            if len(sources) == len(split):
                return None
            sources.append(axis)
    rest = split[len(sources) :]
    return sources + [len(whole) - 1] * len(rest) if whole and all(size == 1 for size in rest) else None


def reshaped(x: Tensor, shape: Sequence[Size]) -> Tensor | None:
    """`x` in this shape, by at most one node with constant arguments."""
    if (added := _added_ones(sizes(x), shape)) is not None:
        return x.unsqueeze(*added)
    if (dropped := _added_ones(shape, sizes(x))) is not None:
        return x.squeeze(*dropped)
    fixed = _fixed_shape(x, shape)
    return None if fixed is None else op.Reshape(x, tensor(fixed, "int64"))


def _added_ones(short: Sequence[Size], long: Sequence[Size]) -> list[int] | None:
    """The axes of 1 without which `long` is `short`."""
    added: list[int] = []
    for axis, size in enumerate(long):
        place = axis - len(added)
        if place == len(short) or short[place] != size:
            if size != 1:
                return None
            added.append(axis)
    return added if len(long) - len(added) == len(short) else None


def _fixed_shape(x: Tensor, shape: Sequence[Size], written: Sequence[Size] = ()) -> list[int] | None:
    """Reshape's constant operand for this shape. `written` is the one that the model has.

    A -1 fails beside a size of 0, so it may stand only beside those that the model's own -1 stood beside.
    """
    own = sizes(x)
    fixed = [
        size if isinstance(size, int) and size else 0 if own[axis : axis + 1] == [size] else -1
        for axis, size in enumerate(shape)
    ]
    may_be_empty = (-1 not in written or written[axis] == -1 for axis, size in enumerate(fixed) if size == 0)
    return None if fixed.count(-1) > 1 or (-1 in fixed and any(may_be_empty)) else fixed
