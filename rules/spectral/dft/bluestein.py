"""A length with a large prime factor: a convolution with a chirp, by transforms of a convenient length."""

import math

import numpy as np

from graphfix.language import Dim, Tensor, arange, greatest, has_control_flow, minimum, tensor, where

from .matrices import Layout, Spec, multiplicity, real_form, unit_circle
from .programs import P

_AFTER, _BEFORE = Layout.AFTER, Layout.BEFORE
_LARGEST_RADIX = 16
_EXACT_INTEGERS = 2**24
"""OpenVINO divides integers in float32, and small devices have no int64."""


def bluestein(fft: P, spec: Spec, n: Dim, size: Dim) -> P:
    """jk = (j² + k² − (k − j)²) / 2, so X = chirp · ((chirp · x) convolved with conj(chirp)).

    `fft` is the forward transform of `size` points, from [2, size] to [size, 2].
    """
    inputs, outputs = spec.inputs(n), spec.outputs(n)
    points = arange(size)
    lags = where(points < outputs, points, size - points)
    cos, sin = unit_circle(_squares(points, 2 * n), 2 * n, spec.sign, spec.dtype)

    kernel = _BEFORE.join(cos.take(lags, 0), -sin.take(lags, 0))
    spectrum = fft.runner(1, 1)(kernel).reshape(size, 2) * (spec.scale(n) / size)

    # One point more than the signal, times zero, gives the padding a row to copy.
    signal, bins = arange(inputs + 1), arange(outputs)
    before = _diagonal(cos[: inputs + 1], sin[: inputs + 1], _pointwise(spec.source), _AFTER)
    before = before * (signal < inputs)[:, None, None]
    after = _diagonal(cos[:outputs], sin[:outputs], _AFTER, _pointwise(spec.result))
    if spec.hermitian and spec.result is Layout.REAL:
        counts = multiplicity(signal, n)[:, None]
        before = before * _AFTER.join(counts, 2 * counts - 2)[:, None]
    elif spec.source is Layout.REAL:  # Rounding must not give the DC and Nyquist bins an imaginary part.
        after = after * minimum(multiplicity(bins, n)[:, None] - arange(2), 1)[:, :, None]

    taken = spec.source.rows(minimum(signal, inputs - 1), inputs)
    program = fft.rewound().gather(_pointwise(spec.source).join(*taken))
    program = program.multiply(before).gather(_BEFORE.join(*_AFTER.rows(minimum(points, inputs), size)))
    program = program.then(fft).multiply(_diagonal(spectrum[:, 0], spectrum[:, 1], _AFTER, _AFTER))
    program = program.gather(_BEFORE.join(*_AFTER.rows(points, size))).then(fft)
    # A forward transform read backwards is the inverse.
    program = program.gather(_AFTER.join(*_AFTER.rows(-bins % size, size))).multiply(after)
    return program.gather(_BEFORE.join(*_AFTER.rows(bins, outputs))) if spec.result is _BEFORE else program


def convolution_size(spec: Spec, n: Dim) -> Dim:
    """The least length that is long enough, and a power of two times a number up to 16."""
    least = _least_size(spec, n)
    units = tensor(2 ** np.arange(40))
    unit = units[(16 * units < least).to(np.int64).sum()]
    return (least + unit - 1) // unit * unit


def convolution_radices(spec: Spec, n: Dim, most: int) -> tuple[Dim, Tensor]:
    """A length that is long enough, and its radices. Their number follows from the bound, `most`."""
    least, stages = _least_size(spec, n), math.ceil(math.log(2 * most, _LARGEST_RADIX))
    radices = np.arange(2, _LARGEST_RADIX + 1)
    index = (tensor(radices[:-1] ** float(stages), np.float32) < least).to(np.int64).sum()
    radix, unit = index + 2, tensor(radices ** (stages - 1))[index]
    last = (least + unit - 1) // unit
    return unit * last, tensor([*[radix] * (stages - 1), last])


def _least_size(spec: Spec, n: Dim) -> Dim:
    return n + (n // 2 if spec.hermitian else n)


def _squares(points: Tensor, modulus: Dim) -> Tensor:
    """points² % modulus. For a small device it goes digit by digit, so that the products stay small."""
    if has_control_flow() or (most := greatest(modulus)) is None:
        return points * points % modulus
    points, base = points % modulus, max(_EXACT_INTEGERS // (2 * most), 2)
    digits = next(count for count in range(1, 64) if base**count >= most)
    total: Tensor = points // base ** (digits - 1) * points % modulus
    for place in reversed(range(digits - 1)):
        total = (total * base + points // base**place % base * points) % modulus
    return total


def _diagonal(cos: Tensor, sin: Tensor, source: Layout, result: Layout) -> Tensor:
    """A small matrix for each point, which multiplies it by cos + i·sin."""
    return real_form(cos[:, None, None], sin[:, None, None], source, result)


def _pointwise(layout: Layout) -> Layout:
    return Layout.REAL if layout is Layout.REAL else _AFTER
