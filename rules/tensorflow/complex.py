"""Making TensorFlow's complex values, and taking them apart. From opset 10.

The attributes, which only older releases of tf2onnx keep, repeat the operands' types.
"""

from collections.abc import Sequence

from graphfix.language import Complex, Tensor

from ..elementwise.complex import AnyTensor, Float, conj
from ..elementwise.elementary import angle
from .names import left_by_tf2onnx


@left_by_tf2onnx("Complex")
def complex_(real: Float, imag: Float, *, T: int = 0, Tout: int = 0) -> Complex:
    """A pair of real tensors."""
    return Complex(real, imag)


@left_by_tf2onnx("Real")
def real(z: Complex, *, T: int = 0, Tout: int = 0) -> Tensor:
    """The real half."""
    return z.real


@left_by_tf2onnx("Imag")
def imag(z: Complex, *, T: int = 0, Tout: int = 0) -> Tensor:
    """The imaginary half."""
    return z.imag


@left_by_tf2onnx("Conj")
def conjugate(z: Complex, *, T: int = 0) -> Complex:
    """The imaginary half negated."""
    return z.conj()


@left_by_tf2onnx("Angle")
def argument(z: Complex, *, T: int = 0, Tout: int = 0) -> Tensor:
    """`atan2` of the halves."""
    return angle(z)


@left_by_tf2onnx("ComplexAbs")
def magnitude(z: AnyTensor, *, T: int = 0, Tout: int = 0) -> Tensor:
    """The length. After a transform that tf2onnx has converted, the halves lie along the first axis."""
    return abs(z if isinstance(z, Complex) else Complex.from_packed(z, 0))


@left_by_tf2onnx("ConjugateTranspose")
def conjugate_transpose(x: AnyTensor, perm: Sequence[int], *, T: int = 0, Tperm: int = 0) -> AnyTensor:
    """A Transpose of each half, and the imaginary one negated."""
    return conj(x.map(lambda half: half.permute(*perm)) if isinstance(x, Complex) else x.permute(*perm))
