"""Orthogonal polynomials, by their three-term recurrence."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, cat, full, loop, rule, surely, tensor, where

from ..common.floats import floating, is_finite
from ..common.steps import bounded

_Step: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From the degree k and the polynomials of degree k and k - 1, that of degree k + 1."""


def _overloads(name: str) -> list[str]:
    return [f"aten::special_{name}.{overload}" for overload in ("default", "x_scalar", "n_scalar")]


def _chebyshev(kind: str, slope: int, offset: int, shifted: bool) -> Callable[..., Tensor]:
    @rule(*_overloads(f"{'shifted_' * shifted}chebyshev_polynomial_{kind}"))
    @floating
    def chebyshev(x: Tensor, n: Tensor) -> Tensor:
        """The three-term recurrence.

        Limits: time and rounding error grow with the degree.
        """
        x = 2 * x - 1 if shifted else x
        return _recurrence(n, slope * x + offset, lambda k, last, before: 2 * x * last - before)

    return chebyshev


_FIRST_DEGREES = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}
globals().update(  # A pack's rules are found among its globals.
    {
        f"{'shifted_' * shifted}chebyshev_{kind}": _chebyshev(kind, *line, shifted)
        for kind, line in _FIRST_DEGREES.items()
        for shifted in (False, True)
    }
)


@rule(*_overloads("hermite_polynomial_h"))
@floating
def hermite_h(x: Tensor, n: Tensor) -> Tensor:
    """The three-term recurrence."""
    return _hermite(n, 2 * x, lambda k, last, before: 2 * x * last - 2 * k * before)


@rule(*_overloads("hermite_polynomial_he"))
@floating
def hermite_he(x: Tensor, n: Tensor) -> Tensor:
    """The three-term recurrence."""
    return _hermite(n, x, lambda k, last, before: x * last - k * before)


@rule(*_overloads("laguerre_polynomial_l"))
@floating
def laguerre(x: Tensor, n: Tensor) -> Tensor:
    """The three-term recurrence.

    Limits: time and rounding error grow with the degree.
    """
    return _recurrence(n, 1 - x, lambda k, last, before: ((2 * k + (1 - x)) * last - k * before) / (k + 1))


@rule(*_overloads("legendre_polynomial_p"))
@floating
def legendre(x: Tensor, n: Tensor) -> Tensor:
    """The three-term recurrence.

    Limits: time and rounding error grow with the degree.
    """
    return _recurrence(n, x, lambda k, last, before: ((2 * k + 1) * x * last - k * before) / (k + 1))


def _hermite(n: Tensor, first: Tensor, step: _Step) -> Tensor:
    """PyTorch gives NaN above a degree, for any argument."""
    beyond = is_finite(n) & (n >= (129 if n.dtype == np.float32 else 513))
    return where(beyond, np.nan, _recurrence(where(beyond, 0, n), first, step))


def _recurrence(n: Tensor, first: Tensor, step: _Step) -> Tensor:
    """Each element stops at its own degree. That is cut to a whole number, and a negative one gives 0."""
    degree = where(abs(n) < 2.0**63, n, -1).to(np.int64)
    highest = cat([degree.reshape(-1), tensor([1])]).amax()

    def advance(index: Dim, pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        following, going = step(tensor(index + 1, first.dtype), *pair), degree > index + 1
        return following if surely(going) else where(going, following, pair[0]), pair[0]

    start = first + (degree * 0).to(first.dtype)
    last, _ = loop(
        bounded(highest, 128, "the degree") - 1, advance, (start, full(start.shape, 1, first.dtype))
    )
    return last if surely(degree > 0) else where(degree > 0, last, (degree == 0).to(first.dtype))
