"""Slicing, splitting and joining."""

from graphfix.language import Refusal, Tensor, alone, constant, integers, op, pattern, sizes

_MAX_JOINED = 32  # Without a limit, a chain of Concats would be copied at each link.
_Cuts = dict[int, tuple[int, int, int]]
"""The start, end and step for each axis."""


def _slice(x: Tensor, *arguments: Tensor) -> Tensor:
    return op.Slice(x, *map(constant, arguments))


@pattern(
    lambda x, starts, ends, axes, steps, starts2, ends2, axes2, steps2: _slice(
        alone(_slice(x, starts, ends, axes, steps)), starts2, ends2, axes2, steps2
    )
)
def merge_slices(
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None,
    steps: Tensor | None,
    starts2: Tensor,
    ends2: Tensor,
    axes2: Tensor | None,
    steps2: Tensor | None,
) -> Tensor | None:
    """Two slices are one, if they cut different axes, or go forward along one of a known length."""
    first, second = _cuts(x, starts, ends, axes, steps), _cuts(x, starts2, ends2, axes2, steps2)
    cuts = first | second
    for axis in first.keys() & second.keys():
        length = sizes(x)[axis]
        if not isinstance(length, int) or min(first[axis][2], second[axis][2]) < 1:
            return None
        taken = range(length)[slice(*first[axis])][slice(*second[axis])]
        cuts[axis] = (taken[0], taken[-1] + 1, min(taken.step, length)) if taken else (0, 0, 1)
    if not cuts:
        return None
    begins, stops, strides = map(list, zip(*cuts.values(), strict=True))
    return op.Slice(x, begins, stops, list(cuts), None if set(strides) == {1} else strides)


def _cuts(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None, steps: Tensor | None) -> _Cuts:
    begins, stops = _numbers(starts), _numbers(ends)
    along = range(len(begins)) if axes is None else _numbers(axes)
    strides = [1] * len(begins) if steps is None else _numbers(steps)
    if len({len(begins), len(stops), len(set(map(x.axis, along))), len(along), len(strides)}) > 1:
        raise Refusal("the Slice is malformed")
    return dict(zip(map(x.axis, along), zip(begins, stops, strides, strict=True), strict=True))


def _numbers(x: Tensor) -> list[int]:
    return [number for number in integers(x) if isinstance(number, int)]


@pattern(lambda parts, axis: op.Concat(*parts, axis=axis))
def drop_empty_parts(parts: list[Tensor], axis: int) -> Tensor | None:
    """Joining a tensor of length 0 adds nothing."""
    kept = [part for part in parts if sizes(part)[part.axis(axis)] != 0]
    return op.Concat(*kept, axis=axis) if 0 < len(kept) < len(parts) else None


@pattern(
    lambda before, inner, after, first, second: op.Concat(
        *before, alone(op.Concat(*inner, axis=first)), *after, axis=second
    )
)
def merge_concats(
    before: list[Tensor], inner: list[Tensor], after: list[Tensor], first: int, second: int
) -> Tensor | None:
    """A Concat within a Concat along the same axis."""
    parts = [*before, *inner, *after]
    same = first == second or inner[0].axis(first) == inner[0].axis(second)
    return op.Concat(*parts, axis=second) if same and len(parts) <= _MAX_JOINED else None


@pattern(
    lambda x, split, axis, index: op.SequenceAt(
        op.SplitToSequence(x, constant(split), axis=axis), constant(index)
    )
)
def split_without_sequence(x: Tensor, split: Tensor, axis: int, index: int) -> Tensor | None:
    """An item of a split whose lengths are known is an output of Split, which all the items share."""
    lengths, total = _numbers(split), sizes(x)[x.axis(axis)]
    if split.ndim == 0:
        (step,) = lengths
        if not isinstance(total, int) or not 0 < total <= step * _MAX_JOINED:
            return None
        lengths = [min(step, total - start) for start in range(0, total, step)]
    if not -len(lengths) <= index < len(lengths) <= _MAX_JOINED:
        return None
    return op.Split(x, lengths, axis=axis, outputs=len(lengths))[index]
