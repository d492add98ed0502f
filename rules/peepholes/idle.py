"""Nodes that give back their operand."""

from typing import Any, cast

import numpy as np

from graphfix.language import Tensor, constant, either, filled, named, op, pattern, sizes


@pattern(lambda x, k: op.Or(x, named(k, filled(0))))
@pattern(lambda x, k: either(*(apply(x, named(k, filled(1))) for apply in (op.Mul, op.Div, op.Pow, op.And))))
def drop_idle_arithmetic(x: Tensor, k: Tensor) -> Tensor | None:
    """Multiplying by 1 and the like, where that does not broadcast."""
    return x if fits_into(k, x) else None


@pattern(lambda k, x, other: op.Where(named(k, filled(1)), x, other))
@pattern(lambda k, x, other: op.Where(named(k, filled(0)), other, x))
def drop_known_choice(k: Tensor, x: Tensor, other: Tensor) -> Tensor | None:
    """A Where that always takes the same side."""
    return x if fits_into(k, x) and fits_into(other, x) else None


def fits_into(small: Tensor, x: Tensor) -> bool:
    """Whether broadcasting the two surely leaves the shape of `x`."""
    if not small.ndim:
        return True
    pairs = zip(sizes(small)[::-1], sizes(x)[::-1], strict=False)
    return small.ndim <= x.ndim and all(size in (1, own) for size, own in pairs)


@pattern(lambda x, y, shape: named(y, either(op.Expand(x, shape), op.Tile(x, shape))))
@pattern(lambda x, y, starts, ends, axes: named(y, op.Slice(x, starts, ends, axes)))
@pattern(lambda x, y, starts, ends, axes: named(y, op.Slice(x, starts, ends, axes, filled(1))))
def drop_idle_copy(x: Tensor, y: Tensor) -> Tensor | None:
    """An Expand, a Tile or a forward Slice that keeps every size."""
    return x if sizes(y) == sizes(x) else None


@pattern(lambda x, value, axes, mode: op.Pad(x, filled(0), value, axes, mode=mode))
def drop_idle_pad(x: Tensor) -> Tensor:
    """Padding by nothing."""
    return x


@pattern(lambda x, indices, axis: op.Gather(x, constant(indices), axis=axis))
def drop_idle_gather(x: Tensor, indices: Tensor, axis: int) -> Tensor | None:
    """Taking every index in turn."""
    length = sizes(x)[x.axis(axis)]
    if not isinstance(length, int) or sizes(indices) != [length]:
        return None
    return x if np.array_equal(indices.numpy(), np.arange(length)) else None


@pattern(lambda x: either(op.Sum(x), op.Mean(x), op.Max(x), op.Min(x)))
@pattern(lambda x, axis: op.Concat(x, axis=axis))
@pattern(lambda x, split, axis, count: op.Split(x, split, axis=axis, num_outputs=count))
def drop_lone_operand(x: Tensor) -> Tensor:
    """Joining one tensor, or splitting into one."""
    return x


@pattern(lambda x, ratio, training, **rest: op.Dropout(x, ratio, constant(training), **rest))
@pattern(lambda x, ratio, training, **rest: op.Dropout(x, ratio, constant(training), **rest, outputs=2)[0])
def drop_inference_dropout(x: Tensor, training: bool = False) -> Tensor | None:
    """Dropout outside training, if nothing reads its mask."""
    return None if training else x


@pattern(lambda x, **rest: op.MaxPool(x, **rest, outputs=2)[0])
def drop_unread_indices(x: Tensor, **rest: Any) -> Tensor:
    """A MaxPool is far quicker without its indices."""
    return cast(Tensor, op.MaxPool(x, **rest))


@pattern(lambda x: either(op.Not(op.Not(x)), op.Neg(op.Neg(x))))
@pattern(lambda x, y: either(op.Relu(named(x, op.Relu(y))), op.Abs(named(x, op.Abs(y)))))
def drop_repetition(x: Tensor) -> Tensor:
    """An operator that undoes itself, or that does nothing the second time."""
    return x


@pattern(lambda condition, a, b: op.Where(op.Not(condition), a, b))
def drop_negated_condition(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Where swaps its sides in place of a Not."""
    return op.Where(condition, b, a)
