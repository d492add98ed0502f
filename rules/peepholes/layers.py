"""Neighbours that a convolution, a pool or a matrix product can take in, with its weights as they are."""

from typing import Any, cast

from graphfix.language import (
    Refusal,
    Tensor,
    alone,
    constant,
    integers,
    named,
    op,
    operands_of,
    pattern,
    sizes,
)

from .idle import fits_into
from .views import reshaped


def _padded(x: Tensor, widths: Tensor, value: Tensor, axes: Tensor) -> Tensor:
    return op.Pad(x, constant(widths), constant(value), constant(axes))


@pattern(lambda x, widths, value, axes, w, b, **rest: op.Conv(_padded(x, widths, value, axes), w, b, **rest))
def pad_in_conv(
    x: Tensor,
    widths: Tensor,
    value: float | None,
    axes: Tensor | None,
    w: Tensor,
    b: Tensor | None,
    **rest: Any,
) -> Tensor:
    """A convolution pads with zeros itself."""
    return cast(Tensor, op.Conv(x, w, b, **_with_padding(rest, x, widths, value, axes)))


@pattern(lambda x, widths, value, axes, **rest: op.AveragePool(_padded(x, widths, value, axes), **rest))
def pad_in_average(
    x: Tensor, widths: Tensor, value: float | None, axes: Tensor | None, **rest: Any
) -> Tensor | None:
    """An average that counts its padding pads with zeros itself."""
    if rest.get("ceil_mode") or (any(rest.get("pads", ())) and not rest.get("count_include_pad")):
        return None
    if not all(isinstance(size, int) and size for size in sizes(x)[2:]):  # A pool takes no empty image.
        return None
    attributes = _with_padding(rest | {"count_include_pad": 1}, x, widths, value, axes)
    fits = all(pad < size for pad, size in zip(attributes["pads"], rest["kernel_shape"] * 2, strict=False))
    return op.AveragePool(x, **attributes) if fits else None  # onnxruntime takes no wider padding.


def _with_padding(
    attributes: dict[str, Any], x: Tensor, widths: Tensor, value: float | None, axes: Tensor | None
) -> dict[str, Any]:
    """A layer's attributes once it does the work of a Pad. Refused if it cannot."""
    along, given = range(x.ndim) if axes is None else integers(axes), integers(widths)
    places = [x.axis(axis) + side for side in (0, x.ndim) for axis in along if isinstance(axis, int)]
    added = {
        place: width for place, width in zip(places, given, strict=False) if isinstance(width, int) and width
    }
    spatial = [place for place in range(2 * x.ndim) if place % x.ndim > 1]
    own = attributes.get("pads", [0] * len(spatial))
    if value or len(places) != len(given) or min(added.values(), default=0) < 0 or added.keys() - spatial:
        raise Refusal("the Pad does more than add zeros around the image")
    if attributes.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID") or len(own) != len(spatial):
        raise Refusal("the layer chooses its own padding")
    pads = [pad + added.get(place, 0) for pad, place in zip(own, spatial, strict=True)]
    return attributes | {"pads": pads, "auto_pad": None}


@pattern(lambda a, b, c, product: alone(named(product, op.MatMul(a, b))) + c)
def gemm(a: Tensor, b: Tensor, c: Tensor, product: Tensor) -> Tensor | None:
    """A product of two matrices and a sum are one Gemm."""
    return op.Gemm(a, b, c) if a.ndim == 2 and fits_into(c, product) and _suits_gemm(a, b) else None


@pattern(
    lambda a, b, c, y, shape, literal: named(
        y, op.Reshape(alone(alone(op.MatMul(a, constant(b))) + constant(c)), shape, allowzero=literal)
    )
)
def gemm_before_reshape(a: Tensor, b: Tensor, c: Tensor, y: Tensor) -> Tensor | None:
    """A static linear layer that is reshaped anyway is a Gemm on its rows, which its siblings share."""
    shape = [size for size in sizes(y) if isinstance(size, int) and size]
    if len(shape) < y.ndim or not _suits_gemm(a, b) or sizes(c) != sizes(b)[1:]:
        return None
    return reshaped(op.Gemm(op.Reshape(a, [-1, sizes(b)[0]]), b, c), shape)


def _suits_gemm(a: Tensor, b: Tensor) -> bool:
    """Runtimes have no Gemm of integers, and look for a MatMul behind a DequantizeLinear."""
    if b.ndim != 2 or a.dtype.kind != "f" or any(operands_of(x, "DequantizeLinear") for x in (a, b)):
        return False
    return isinstance(inner := sizes(b)[0], int) and inner > 0


@pattern(lambda x, order, w: op.MatMul(op.Transpose(x, perm=order), constant(w)))
def transpose_after_half_product(x: Tensor, order: list[int], w: Tensor) -> Tensor | None:
    """onnxruntime crashes while it loads a float16 weight's product with a batch that was moved back."""
    if x.dtype.name != "float16" or x.ndim < 3 or w.ndim != 2:
        return None
    return (x @ w).permute(*order) if order == [*range(1, x.ndim - 1), 0, x.ndim - 1] else None


@pattern(lambda a, b, c, flag, **rest: op.Gemm(op.Transpose(a, perm=[1, 0]), b, c, transA=flag, **rest))
def transpose_left_in_gemm(a: Tensor, b: Tensor, c: Tensor | None, flag: bool, **rest: Any) -> Tensor:
    """Gemm transposes its first operand itself."""
    return cast(Tensor, op.Gemm(a, b, c, transA=int(not flag), **rest))


@pattern(lambda a, b, c, flag, **rest: op.Gemm(a, op.Transpose(b, perm=[1, 0]), c, transB=flag, **rest))
def transpose_right_in_gemm(a: Tensor, b: Tensor, c: Tensor | None, flag: bool, **rest: Any) -> Tensor:
    """Gemm transposes its second operand itself."""
    return cast(Tensor, op.Gemm(a, b, c, transB=int(not flag), **rest))
