"""TensorFlow's transforms, by those of `torch.fft`. From opset 10.

The attributes, which only older releases of tf2onnx keep, repeat the operands' types.
"""

from collections.abc import Callable, Sequence
from typing import Annotated

from graphfix.language import Complex, Dim, Tensor

from ..common.constraints import length
from ..spectral.fft import fftn, ifftn, irfftn, rfftn
from .names import left_by_tf2onnx


def _over_last_axes(count: int, suffix: str) -> dict[str, Callable[..., Tensor | Complex]]:
    axes, lengths = range(-count, 0), length(count)

    @left_by_tf2onnx(f"FFT{suffix}")
    def fft(z: Complex, *, Tcomplex: int = 0) -> Complex:
        """`fft.fftn` over the last axes."""
        return fftn(z, None, axes)

    @left_by_tf2onnx(f"IFFT{suffix}")
    def ifft(z: Complex, *, Tcomplex: int = 0) -> Complex:
        """`fft.ifftn` over the last axes."""
        return ifftn(z, None, axes)

    @left_by_tf2onnx(f"RFFT{suffix}")
    def rfft(
        x: Tensor, fft_length: Annotated[Sequence[Dim], lengths], *, Treal: int = 0, Tcomplex: int = 0
    ) -> Complex:
        """`fft.rfftn` over the last axes."""
        return rfftn(x, fft_length, axes)

    @left_by_tf2onnx(f"IRFFT{suffix}")
    def irfft(
        z: Complex, fft_length: Annotated[Sequence[Dim], lengths], *, Treal: int = 0, Tcomplex: int = 0
    ) -> Tensor:
        """`fft.irfftn` over the last axes."""
        return irfftn(z, fft_length, axes)

    functions: list[Callable[..., Tensor | Complex]] = [fft, ifft, rfft, irfft]
    return {f"{function.__name__}_{count}": function for function in functions}


# A pack's rules are found among its globals.
globals().update(_over_last_axes(1, "") | _over_last_axes(2, "2D") | _over_last_axes(3, "3D"))


@left_by_tf2onnx("FFTND")
def fft_nd(z: Complex, fft_length: Sequence[Dim], axes: Sequence[int]) -> Complex:
    """`fft.fftn`."""
    return fftn(z, fft_length, axes)


@left_by_tf2onnx("IFFTND")
def ifft_nd(z: Complex, fft_length: Sequence[Dim], axes: Sequence[int]) -> Complex:
    """`fft.ifftn`."""
    return ifftn(z, fft_length, axes)


@left_by_tf2onnx("RFFTND")
def rfft_nd(x: Tensor, fft_length: Sequence[Dim], axes: Sequence[int]) -> Complex:
    """`fft.rfftn`."""
    return rfftn(x, fft_length, axes)


@left_by_tf2onnx("IRFFTND")
def irfft_nd(z: Complex, fft_length: Sequence[Dim], axes: Sequence[int]) -> Tensor:
    """`fft.irfftn`."""
    return irfftn(z, fft_length, axes)
