"""Pad, for the devices that lack a mode, negative widths, or the operator."""

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    lowering,
    maximum,
    minimum,
    op,
    surely,
    tensor,
    where,
)

from ...common.positions import along
from ..general import cropped, widths_by_axis

_MAX_COPIES = 8


@lowering("Pad", cost=1)
def pad_and_slice(
    x: Tensor,
    pads: list[Dim],
    value: Tensor | None = None,
    axes: list[int] | None = None,
    *,
    mode: str = "constant",
) -> Tensor | None:
    """A Slice for the negative widths, and a Pad for the others."""
    sides = widths_by_axis(x, pads, axes)
    if all(surely(width >= 0) for width in pads):
        return None
    grown: list[Dim] = [0] * (2 * x.ndim)
    for axis, before, after in sides:
        grown[axis :: x.ndim] = maximum(before, 0), maximum(after, 0)
    if all(surely(width == 0) for width in grown):
        return cropped(x, sides)
    if mode == "constant":  # One end may crop the other's padding.
        return cropped(op.Pad(x, grown, value), sides)
    return op.Pad(cropped(x, sides), grown, mode=mode)


@lowering("Pad", cost=1)
def join_slices(
    x: Tensor,
    pads: list[Dim],
    value: Tensor | None = None,
    axes: list[int] | None = None,
    *,
    mode: str = "constant",
) -> Tensor | None:
    """For constant widths, a Concat of the input and Slices of it. No width may exceed the axis."""
    if mode not in ("edge", "reflect", "wrap") or not all(isinstance(width, int) for width in pads):
        return None
    sides = widths_by_axis(x, pads, axes)
    x = cropped(x, sides)
    for axis, *widths in sides:
        (before, after), head = (max(int(width), 0) for width in widths), (slice(None),) * axis
        least = {"edge": 1, "reflect": max(before, after) + 1, "wrap": max(before, after)}[mode]
        check(x.shape[axis] >= least * bool(before or after), "an axis must be long enough for its padding")
        if mode == "edge":
            first, last = _copies(x[*head, :1], before, axis), _copies(x[*head, -1:], after, axis)
        elif mode == "reflect":
            first = [x[*head, before:0:-1]] if before else []
            last = [x[*head, -2 : -2 - after : -1]] if after else []
        else:
            first, last = [x[*head, -before:]] if before else [], [x[*head, :after]] if after else []
        x = cat([*first, x, *last], axis)
    return x


@lowering("Pad", cost=5)
def gather_and_mask(
    x: Tensor,
    pads: list[Dim],
    value: Tensor | None = None,
    axes: list[int] | None = None,
    *,
    mode: str = "constant",
) -> Tensor | None:
    """With a constant: along each axis, a Gather of the nearest elements and a Where."""
    if mode != "constant":
        return None
    for axis, before, after in widths_by_axis(x, pads, axes):
        length = x.shape[axis]
        positions = arange(before + length + after) - before
        nearest = minimum(maximum(positions, 0), length - 1)
        fill = tensor(0, x.dtype) if value is None else value.reshape()
        x = where(along(nearest == positions, x, axis), x.take(nearest, axis), fill)
    return x


def _copies(edge: Tensor, count: int, axis: int) -> list[Tensor]:
    return [edge] * count if count <= _MAX_COPIES else [edge.expand(count, *[1] * (edge.ndim - axis - 1))]
