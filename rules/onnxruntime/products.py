"""onnxruntime's convolutions and matrix products, with what its optimiser fuses into them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, cast

from graphfix.language import Complex, Refusal, Tensor, check, op, rule

from ..common.constraints import Matrix, min_rank
from ..linalg.distances import euclidean, squared_distances
from ..linalg.inverses import inv
from ..standard.windows import AutoPad
from .activations import biased, fast_gelu
from .attributes import ACTIVATIONS, CONVOLUTION, activated, only

_Images = Annotated[Tensor, min_rank(3)]


@rule("com.microsoft::FusedConv")
def fused_conv(
    x: _Images,
    weight: _Images,
    bias: Tensor | None = None,
    summand: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    """Conv, the sum, and then the activation."""
    y = biased(op.Conv(x, weight, bias, **only(geometry, CONVOLUTION)), summand)
    names = ACTIVATIONS[activation].parameters if activation in ACTIVATIONS else ()
    return activated(y, activation, **dict(zip(names, activation_params, strict=False)))


@rule("com.microsoft::NhwcConv")
def nhwc_conv(x: _Images, weight: _Images, bias: Tensor | None = None, **geometry: Any) -> Tensor:
    """Conv between two Transposes. The weight has its channels last too."""
    y: Tensor = op.Conv(x.moveaxis(-1, 1), weight.moveaxis(-1, 1), bias, **only(geometry, CONVOLUTION))
    return y.moveaxis(1, -1)


@rule("com.microsoft::NhwcFusedConv")
def nhwc_fused_conv(
    x: _Images,
    weight: _Images,
    bias: Tensor | None = None,
    summand: _Images | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    """`FusedConv` between two Transposes. The weight is as Conv takes it."""
    x, summand = x.moveaxis(-1, 1), None if summand is None else summand.moveaxis(-1, 1)
    y = fused_conv(
        x,
        weight,
        bias,
        summand,
        activation=activation,
        activation_params=activation_params,
        **only(geometry, CONVOLUTION),
    )
    return y.moveaxis(1, -1)


@rule("com.microsoft::ConvTransposeWithDynamicPads")
def conv_transpose(
    x: _Images,
    weight: _Images,
    widths: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    **geometry: Any,
) -> Tensor:
    """ConvTranspose, and a Slice for padding that is known only at run time."""
    geometry = only(geometry, CONVOLUTION - {"pads"} | {"output_padding"})
    convolve = partial(cast(Callable[..., Tensor], op.ConvTranspose), x, weight, bias, **geometry)
    if auto_pad.startswith("SAME"):
        return convolve(auto_pad=auto_pad)
    check(widths >= 0, "`Pads` must not be negative")
    pads = list(widths.reshape(2 * (spatial := x.ndim - 2)))
    with suppress(Refusal):  # An attribute must be a constant.
        return convolve(pads=pads)
    y = convolve()
    for axis, (before, after) in enumerate(zip(pads[:spatial], pads[spatial:], strict=True), 2):
        check((size := y.shape[axis] - before - after) > 0, "the padding must leave something of the output")
        y = y.narrow(axis, before, size)
    return y


@rule("com.microsoft::FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Tensor:
    """Gemm, and then the activation."""
    y = op.Gemm(a, b, c, **only(options, {"alpha", "beta", "transA", "transB"}))
    return activated(y, activation, alpha=activation_alpha, beta=activation_beta, gamma=activation_gamma)


@rule("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Tensor:
    """MatMul, after a Transpose of either operand, times alpha."""
    y = _arranged(a, transBatchA, transA) @ _arranged(b, transBatchB, transB)
    return y if alpha == 1 else y * alpha


@rule("com.microsoft::GemmFastGelu")
def gemm_fast_gelu(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """MatMul, and then `FastGelu`."""
    return fast_gelu(x @ weight, bias)


@rule("com.microsoft::CDist")
def distances(
    a: Matrix,
    b: Matrix,
    *,
    metric: Literal["euclidean", "sqeuclidean"] = "sqeuclidean",
) -> Tensor:
    """The expanded square, by a MatMul."""
    return euclidean(a, b) if metric == "euclidean" else squared_distances(a, b)


@rule("com.microsoft::Inverse")
def inverse(x: Annotated[Tensor, min_rank(2)]) -> Tensor | Complex:
    """`linalg.inv`.

    Limits: a singular matrix gives NaN.
    """
    return inv(x)


def _arranged(x: Tensor, rows_first: bool, transposed: bool) -> Tensor:
    """A vector is never transposed."""
    x = x.moveaxis(0, -2) if rows_first else x
    return x.transpose(-2, -1) if transposed and x.ndim > 1 else x
