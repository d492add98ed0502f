"""What models leave behind when they handle complex values."""

import numpy as np

from graphfix.language import Tensor, maximum, minimum, op, pattern, sizes


@pattern(
    lambda x, axis, new, joined: op.Concat(
        op.Unsqueeze(op.Gather(x, 0, axis=axis), new),
        op.Unsqueeze(op.Gather(x, 1, axis=axis), new),
        axis=joined,
    )
)
def restack_halves(x: Tensor, axis: int, new: list[int], joined: int) -> Tensor | None:
    """Splitting an axis of 2 and stacking the halves, as models do with complex values, only moves it."""
    whole = sizes(x)[x.axis(axis)] == 2 and list(map(x.axis, new)) == [x.axis(joined)]
    return x.moveaxis(axis, joined) if whole else None


def _magnitude(a: Tensor, b: Tensor, least: Tensor, most: Tensor) -> Tensor:
    """What `abs` of a complex value emits."""
    scale = minimum(maximum(abs(a) + abs(b), least), most)
    return op.Sqrt((a / scale) * (a / scale) + (b / scale) * (b / scale)) * scale


@pattern(lambda a, b, least, most: _magnitude(a, b, least, most) ** 2)
@pattern(lambda a, b, least, most: _magnitude(a, b, least, most) * _magnitude(a, b, least, most))
def squared_magnitude(a: Tensor, b: Tensor, least: float, most: float) -> Tensor | None:
    """A power spectrum needs neither the root nor the guard against overflow."""
    return a * a + b * b if 0 < least < most < np.inf else None
