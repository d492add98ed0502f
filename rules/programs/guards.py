"""What a capture has assumed, as guards."""

import numpy as np

from graphfix.language import Tensor, check, op, rule


@rule("graphfix::Assert")
def assert_(condition: Tensor, *, reason: str) -> bool:
    """A guard."""
    check(condition.to(bool), reason)
    return True


@rule("graphfix::Frozen")
def frozen(x: Tensor, value: Tensor, *, reason: str, rounding: float) -> bool:
    """A guard that the tensor has the traced value, give or take this share of it."""
    check(x.ndim == value.ndim or not value.ndim, reason)
    for length, traced in zip(x.shape if value.ndim else (), value.shape, strict=True):
        check(length == traced, reason)
    if value.dtype == bool:
        check(x.to(bool) == value if value.ndim else x if value else ~x.to(bool), reason)
    elif not value.is_floating:
        check(x.to(np.int64) == value.to(np.int64), reason)
    elif np.isfinite(value.numpy()).all():
        check(abs(x - value) <= abs(value) * rounding, reason)
    else:
        check((x == value) | (op.IsNaN(x) & op.IsNaN(value)), reason)
    return True


@rule("graphfix::Output")
def output(x: object, *guards: object) -> object:
    """The value itself. It reads these guards, which would otherwise be dropped as unused."""
    for guard in guards:
        if isinstance(guard, Tensor):
            _ = guard.dtype  # One that was refused has no type. This node then stays, and so keeps it.
    return x
