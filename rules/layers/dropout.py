"""Dropout. The runtime draws the mask, so it shares only its distribution with PyTorch's."""

from collections.abc import Sequence
from typing import Annotated, TypeAlias

import numpy as np

from graphfix.language import Dim, Tensor, check, full, op, rule, tensor

from .kernels import precise

_Chance: TypeAlias = Annotated[float, lambda p, name: check(0 <= p <= 1, f"`{name}` must be from 0 to 1")]

_SATURATION = 1.7580993408473766  # Where SELU levels off, negated.


@rule("aten::dropout.default")
def dropout(x: Tensor, p: _Chance, train: bool) -> Tensor:
    """The input itself, or in training Dropout."""
    if not (train and p):
        return x
    check(x.is_floating, "in training, it takes floats")
    return x * 0 if p == 1 else op.Dropout(x, tensor(p), tensor(True))


@rule("aten::native_dropout.default")
def native_dropout(x: Tensor, p: _Chance, train: bool = True) -> tuple[Tensor, Tensor]:
    """`dropout`, with its mask."""
    if not (train and p):
        return x, full(x.shape, True)
    kept = _kept(x.shape, p)
    return _scaled(x, kept, p), kept


@rule("aten::feature_dropout.default")
def feature_dropout(x: Tensor, p: _Chance, train: bool) -> Tensor:
    """The input itself, or in training one draw for each channel."""
    return _scaled(x, _kept(_features(x), p), p) if train and p else x


@rule("aten::alpha_dropout.default")
def alpha_dropout(x: Tensor, p: _Chance, train: bool) -> Tensor:
    """The input itself. In training, what is dropped saturates, and a scale and a shift keep the moments."""
    return _saturated(x, _kept(x.shape, p), p) if train and p else x


@rule("aten::feature_alpha_dropout.default")
def feature_alpha_dropout(x: Tensor, p: _Chance, train: bool) -> Tensor:
    """`alpha_dropout`, with one draw for each channel."""
    return _saturated(x, _kept(_features(x), p), p) if train and p else x


def _features(x: Tensor) -> list[Dim]:
    check(x.ndim >= 2, "`input` must have an axis of channels")
    return [*x.shape[:2], *[1] * (x.ndim - 2)]


def _kept(shape: Sequence[Dim], p: float) -> Tensor:
    return op.RandomUniformLike(full(shape, 0, np.float32)) < 1 - p


def _scaled(x: Tensor, kept: Tensor, p: float) -> Tensor:
    wide = precise(x)
    return (wide * (kept.to(wide.dtype) * (1 / (1 - p) if p < 1 else 0))).to(x.dtype)


def _saturated(x: Tensor, kept: Tensor, p: float) -> Tensor:
    wide = precise(x)
    scale, mask = ((_SATURATION**2 * p + 1) * (1 - p)) ** -0.5 if p < 1 else 0, kept.to(wide.dtype)
    return (wide * (mask * scale) + (mask + (p - 1)) * (_SATURATION * scale)).to(x.dtype)
