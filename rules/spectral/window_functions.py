"""The window functions of signal processing."""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from graphfix.language import Dim, Tensor, arange, check, maximum, op, rule, tensor, where

from ..common.constraints import NaturalDim
from ..common.dtypes import float_type, onnx_type, working_type


@rule("aten::hann_window.default", "aten::hann_window.periodic")
def hann_window(length: NaturalDim, periodic: bool = True, dtype: int | None = None) -> Tensor:
    """A raised cosine."""
    return _window(length, periodic, dtype, _hann)


@rule(
    "aten::hamming_window.default",
    "aten::hamming_window.periodic",
    "aten::hamming_window.periodic_alpha",
    "aten::hamming_window.periodic_alpha_beta",
)
def hamming_window(
    length: NaturalDim,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    dtype: int | None = None,
) -> Tensor:
    """A raised cosine on a pedestal."""
    return _window(length, periodic, dtype, lambda t: _hamming(t, alpha, beta))


@rule("aten::blackman_window.default", "aten::blackman_window.periodic")
def blackman_window(length: NaturalDim, periodic: bool = True, dtype: int | None = None) -> Tensor:
    """A sum of two cosines."""
    return _window(length, periodic, dtype, _blackman)


@rule("aten::bartlett_window.default", "aten::bartlett_window.periodic")
def bartlett_window(length: NaturalDim, periodic: bool = True, dtype: int | None = None) -> Tensor:
    """A triangle."""
    return _window(length, periodic, dtype, lambda t: 1 - abs(2 * t - 1))


@rule("aten::kaiser_window.default", "aten::kaiser_window.beta", "aten::kaiser_window.periodic")
def kaiser_window(
    length: NaturalDim, periodic: bool = True, beta: float = 12.0, dtype: int | None = None
) -> Tensor:
    """The power series of the Bessel function, whose terms are all positive."""
    check(abs(beta) <= 700, "the Bessel function overflows at this `beta`")
    powers = np.arange(int(abs(beta)) + 25)
    terms = np.cumprod([1, *(beta / (2 * powers[1:])) ** 2])

    def shape(t: Tensor) -> Tensor:
        return (4 * t * (1 - t))[:, None] ** tensor(powers, t.dtype) @ tensor(terms / terms.sum(), t.dtype)

    return _window(length, periodic, dtype, shape)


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


def _window(length: Dim, periodic: bool, code: int | None, shape: Callable[[Tensor], Tensor]) -> Tensor:
    """`shape` gives the window from 0 to 1. A window of one point is 1."""
    dtype = float_type(code)
    t = arange(length).to(working_type(dtype)) / maximum(length if periodic else length - 1, 1)
    return where(length == 1, 1, shape(t)).to(dtype)


def _hann(t: Tensor) -> Tensor:
    return _hamming(t, 0.5, 0.5)


def _hamming(t: Tensor, alpha: float, beta: float) -> Tensor:
    return alpha - beta * _cos(t)


def _blackman(t: Tensor) -> Tensor:
    return 0.42 - 0.5 * _cos(t) + 0.08 * _cos(2 * t)


def _cos(turns: Tensor) -> Tensor:
    return op.Cos(turns * (2 * math.pi))
