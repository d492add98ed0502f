"""The window functions of signal processing."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, maximum, op, rule, tensor, where

from .dtypes import float_type, working_type

Option: TypeAlias = Any
"""Each overload has some of `periodic` and the window's parameters, then a dtype and three device options."""


@rule("aten::hann_window")
def hann_window(length: Dim, *options: Option) -> Tensor:
    """A raised cosine."""
    return _window(length, options, lambda t: 0.5 - 0.5 * _cos(t))


@rule("aten::hamming_window")
def hamming_window(length: Dim, *options: Option) -> Tensor:
    """A raised cosine on a pedestal."""
    return _window(length, options, lambda t, alpha=0.54, beta=0.46: alpha - beta * _cos(t))


@rule("aten::blackman_window")
def blackman_window(length: Dim, *options: Option) -> Tensor:
    """A sum of two cosines."""
    return _window(length, options, lambda t: 0.42 - 0.5 * _cos(t) + 0.08 * _cos(2 * t))


@rule("aten::bartlett_window")
def bartlett_window(length: Dim, *options: Option) -> Tensor:
    """A triangle."""
    return _window(length, options, lambda t: 1 - abs(2 * t - 1))


@rule("aten::kaiser_window")
def kaiser_window(length: Dim, *options: Option) -> Tensor:
    """The power series of the Bessel function, whose terms are all positive."""

    def shape(t: Tensor, beta: float = 12.0) -> Tensor:
        if abs(beta) > 700:
            raise Refusal("the Bessel function overflows at this `beta`")
        powers = np.arange(int(abs(beta)) + 25)
        terms = np.cumprod([1, *(beta / (2 * powers[1:])) ** 2])
        return (4 * t * (1 - t))[:, None] ** tensor(powers, t.dtype) @ tensor(terms / terms.sum(), t.dtype)

    return _window(length, options, shape)


def _window(length: Dim, options: tuple[Option, ...], shape: Callable[..., Tensor]) -> Tensor:
    """`shape` gives the window from 0 to 1. A window of one point is 1."""
    periodic, *parameters = list(map(float, options[:-4])) or [True]
    dtype = float_type(None if options[-4] is None else int(options[-4]))
    t = arange(length).to(working_type(dtype)) / maximum(length if periodic else length - 1, 1)
    return where(length == 1, 1, shape(t, *parameters)).to(dtype)


def _cos(turns: Tensor) -> Tensor:
    return op.Cos(turns * (2 * math.pi))
