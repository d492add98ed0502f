"""The window functions of signal processing."""

import inspect
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from graphfix.language import Dim, Refusal, Tensor, arange, maximum, op, rule, tensor, where

from ..common.dtypes import float_type, onnx_type, working_type

Option: TypeAlias = Any
"""Each overload has some of `periodic` and the window's parameters, then a dtype and three device options."""


@rule("aten::hann_window")
def hann_window(length: Dim, *options: Option) -> Tensor:
    """A raised cosine."""
    return _window(length, options, _hann)


@rule("aten::hamming_window")
def hamming_window(length: Dim, *options: Option) -> Tensor:
    """A raised cosine on a pedestal."""
    return _window(length, options, _hamming)


@rule("aten::blackman_window")
def blackman_window(length: Dim, *options: Option) -> Tensor:
    """A sum of two cosines."""
    return _window(length, options, _blackman)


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


@rule("HannWindow")
def standard_hann(length: Dim, *, periodic: bool = True, output_datatype: int = TensorProto.FLOAT) -> Tensor:
    """A raised cosine."""
    return _standard_window(length, periodic, output_datatype, _hann)


@rule("HammingWindow")
def standard_hamming(
    length: Dim,
    *,
    periodic: bool = True,
    output_datatype: int = TensorProto.FLOAT,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
) -> Tensor:
    """A raised cosine on a pedestal."""
    return _standard_window(length, periodic, output_datatype, lambda t: _hamming(t, alpha, beta))


@rule("BlackmanWindow")
def standard_blackman(
    length: Dim, *, periodic: bool = True, output_datatype: int = TensorProto.FLOAT
) -> Tensor:
    """A sum of two cosines."""
    return _standard_window(length, periodic, output_datatype, _blackman)


def _standard_window(length: Dim, periodic: bool, code: int, shape: Callable[[Tensor], Tensor]) -> Tensor:
    """Unlike PyTorch, ONNX applies its formula to a window of one point too."""
    dtype = onnx_type(code)
    return shape(arange(length).to(working_type(dtype)) / (length if periodic else length - 1)).to(dtype)


def _window(length: Dim, options: tuple[Option, ...], shape: Callable[..., Tensor]) -> Tensor:
    """`shape` gives the window from 0 to 1. A window of one point is 1."""
    periodic, *parameters = list(map(float, options[:-4])) or [True]
    if len(parameters) >= len(inspect.signature(shape).parameters):
        raise Refusal("the node has more inputs than this window has parameters")
    dtype = float_type(None if options[-4] is None else int(options[-4]))
    t = arange(length).to(working_type(dtype)) / maximum(length if periodic else length - 1, 1)
    return where(length == 1, 1, shape(t, *parameters)).to(dtype)


def _hann(t: Tensor) -> Tensor:
    return _hamming(t, 0.5, 0.5)


def _hamming(t: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha - beta * _cos(t)


def _blackman(t: Tensor) -> Tensor:
    return 0.42 - 0.5 * _cos(t) + 0.08 * _cos(2 * t)


def _cos(turns: Tensor) -> Tensor:
    return op.Cos(turns * (2 * math.pi))
