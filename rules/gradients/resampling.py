"""Gradients of pools and of upsampling."""

from collections.abc import Callable, Sequence
from typing import Any

from graphfix.language import Dim, Tensor, arange, check, full, maximum, minimum, rule

from ..common.constraints import Positive
from ..common.positions import coordinate
from ..order.segments import combine_elements
from ..sampling import upsampling
from .convolution import for_each_axis, spread


def _pool_rules(rank: int) -> tuple[Callable[..., Tensor], ...]:
    @rule(
        f"aten::max_pool{rank}d_with_indices_backward.default",
        f"aten::adaptive_max_pool{rank}d_backward.default",
    )
    def max_pool_backward(
        grad: Tensor,
        self: Tensor,
        indices: Tensor,
        kernel_size: Sequence[Dim] = (),
        stride: Sequence[Dim] = (),
        padding: Sequence[Dim] = (),
        dilation: Sequence[Dim] = (),
        ceil_mode: bool = False,
    ) -> Tensor:
        """Each gradient is added at the place of its maximum."""
        zeros = full(self.flatten(-rank).shape, 0, grad.dtype)
        totals = combine_elements(zeros, zeros.ndim - 1, indices.flatten(-rank), grad.flatten(-rank), "add")
        return totals.reshape(*self.shape)

    @rule(f"aten::avg_pool{rank}d_backward.default")
    def avg_pool_backward(
        grad: Tensor,
        self: Tensor,
        kernel_size: Sequence[Positive],
        stride: Sequence[Positive],
        padding: Sequence[int],
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None,
    ) -> Tensor:
        """Each gradient over its window's count, spread by a ConvTranspose with ones."""
        kernel, stride, padding = (
            for_each_axis(x, rank) for x in (kernel_size, stride or kernel_size, padding)
        )
        for axis, size, step, pad in zip(range(-rank, 0), kernel, stride, padding, strict=True):
            start, margin = coordinate(grad, axis) * step - pad, pad if count_include_pad else 0
            count = minimum(start + size, self.shape[axis] + margin) - maximum(start, -margin)
            grad = grad if divisor_override else grad / count.to(grad.dtype)
        images = (grad / divisor_override if divisor_override else grad).reshape(-1, 1, *grad.shape[-rank:])
        ones = full([1, 1, *kernel], 1, grad.dtype)
        return spread(images, ones, self.shape[-rank:], stride, padding, [1] * rank, 1).reshape(*self.shape)

    @rule(f"aten::_adaptive_avg_pool{rank}d_backward.default")
    def adaptive_avg_pool_backward(grad: Tensor, self: Tensor) -> Tensor:
        """Along each axis, a product with the matrix of the windows' shares."""
        check(grad.ndim == self.ndim > rank, f"`grad` and `self` must have one rank, above {rank}")
        for axis in range(-rank, 0):
            length, count = self.shape[axis], grad.shape[axis]
            windows, places = arange(count)[:, None], arange(length)
            start, end = windows * length // count, ((windows + 1) * length + count - 1) // count
            inside = (places >= start) & (places < end)
            grad = _times(grad, axis, inside.to(grad.dtype) / (end - start).to(grad.dtype))
        return grad

    return max_pool_backward, avg_pool_backward, adaptive_avg_pool_backward


max_pool2d_backward, avg_pool2d_backward, adaptive_avg_pool2d_backward = _pool_rules(2)
max_pool3d_backward, avg_pool3d_backward, adaptive_avg_pool3d_backward = _pool_rules(3)


def _upsampling_rule(forward: Callable[..., Tensor], *names: str) -> Callable[..., Tensor]:
    @rule(*(f"aten::{name}_backward.default" for name in names))
    def upsample_backward(
        grad: Tensor,
        output_size: Sequence[Dim],
        input_size: Sequence[Dim],
        align_corners: bool | None = None,
        scales: upsampling.Scale = 0,
        scales_d: upsampling.Scale = 0,
        scales_h: upsampling.Scale = 0,
        scales_w: upsampling.Scale = 0,
    ) -> Tensor:
        """Along each axis, a product with the upsampled identity matrix."""
        options: dict[str, Any] = {} if align_corners is None else {"align_corners": align_corners}
        for axis, scale in zip(
            range(-1, 1 - grad.ndim, -1), [scales or scales_w, scales_h, scales_d], strict=False
        ):
            length = input_size[axis]
            identity = (arange(length)[:, None] == arange(length)).to(grad.dtype)[None, None]
            matrix = forward(identity, [output_size[axis], length], scales_h=scale, **options)
            grad = _times(grad, axis, matrix.squeeze(0, 1))
        return grad

    return upsample_backward


nearest_backward = _upsampling_rule(
    upsampling.upsample_nearest, *(f"upsample_nearest{n}d" for n in (1, 2, 3))
)
nearest_exact_backward = _upsampling_rule(
    upsampling.upsample_nearest_exact, *(f"_upsample_nearest_exact{n}d" for n in (1, 2, 3))
)
linear_backward = _upsampling_rule(
    upsampling.upsample_linear, "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"
)
cubic_backward = _upsampling_rule(upsampling.upsample_cubic, "upsample_bicubic2d")


def _times(x: Tensor, axis: int, matrix: Tensor) -> Tensor:
    return (x.moveaxis(axis, -1) @ matrix).moveaxis(-1, axis)
