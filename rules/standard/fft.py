"""ONNX's DFT and STFT, by the transforms of `torch.fft`."""

from typing import Annotated

from graphfix.language import Complex, Dim, Refusal, Tensor, maximum, operands_of, rule, surely

from ..common.constraints import PositiveDim, rank
from ..common.dtypes import working_type
from ..spectral.fft import Signal
from ..tensors.windows import unfold
from .spectra import Spectrum
from .transforms import Transform


@rule("DFT")
def dft(
    x: Tensor, length: Dim | None = None, axis: int = -2, *, inverse: bool = False, onesided: bool = False
) -> Tensor:
    """By MatMul. Transforms of several axes in a row become one."""
    axis = x.axis(axis)
    if axis == x.ndim - 1:
        raise Refusal("`axis` is the last one, which holds the real and imaginary parts")
    earlier = _source(x)
    if not earlier.admits(axis, inverse, onesided):
        signal, factor = earlier.result()
        earlier = Transform(signal, inverse, factor=factor)
    points = earlier.signal.shape[axis]
    if length is None:
        length = 2 * (points - 1) if inverse and onesided else points
    return Spectrum(earlier.then(axis, maximum(length, 0), onesided))  # Now it is known to be a size.


@rule("STFT")
def standard_stft(
    x: Annotated[Tensor, rank(2, 3)],
    step: PositiveDim,
    window: Annotated[Tensor, rank(1)] | None = None,
    length: PositiveDim | None = None,
    *,
    onesided: bool = True,
) -> Tensor:
    """Frames by Gather, then a transform of each."""
    signal = x if x.ndim == 2 else _signal(x)  # Exporters have left out the last axis, and runtimes allow it.
    if length is None:
        length = signal.shape[1] if window is None else window.shape[0]
    if signal.ndim != 2 or (window is not None and surely(window.shape[0] != length)):
        raise Refusal("the signal must be [batch, length, 1 or 2], and the window as long as a frame")
    frames = unfold(signal, 1, length, step)
    return Spectrum(Transform(frames if window is None else frames * window).then(2, length, onesided))


def _source(x: Tensor) -> Transform:
    """What `x` holds, from before the scaling and the zero imaginary part that an exporter gives it."""
    if (spectrum := Spectrum.of(x)) is not None:
        return spectrum.transform
    match operands_of(x, "Div"):
        case [inner, divisor] if not divisor.ndim and x.dtype == working_type(x.dtype):
            return _source(inner).times(1 / divisor)
    real = _real_part(x)
    return Transform(_signal(x) if real is None else real)


def _real_part(x: Tensor) -> Tensor | None:
    """If the imaginary part is known to be zero."""
    if not surely(x.shape[-1] == 2):
        return None
    match operands_of(x, "Unsqueeze"), operands_of(x, "Concat"):
        case [inner, *_], _ if (real := _real_part(inner)) is not None:
            return real.reshape(*x.shape[:-1])
        case _, [a, b] if surely(a.shape[-1] == 1) and surely((operands_of(b, "Expand") or [b])[0] == 0):
            return a.squeeze(-1)
    return None


def _signal(x: Tensor) -> Signal:
    parts = x.shape[-1]
    return x.squeeze(-1) if surely(parts == 1) else Complex.from_packed(x.pad(-1, 0, 2 - parts))
