"""Sampling, resizing and folding against PyTorch eager: python -m tests.benchmarks.sampling"""

import torch
import torch.nn.functional as F

from ..support import export
from .models import against_eager


class DeformConv(torch.autograd.Function):
    """3×3 and modulated. torchvision does not import here, so eager is `grid_sample` and a MatMul."""

    @staticmethod
    def forward(ctx, x, offset, mask, weight):
        _, _, height, width = x.shape
        pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).T
        taps = torch.cartesian_prod(*[torch.arange(-1, 2)] * 2)[..., None]
        points = (offset.reshape(-1, 9, 2, height * width) + taps + pixels).flip(2).transpose(2, 3)
        grid = (2 * points + 1) / torch.tensor([width, height]) - 1
        columns = F.grid_sample(x, grid, align_corners=False) * mask.flatten(2)[:, None]
        return (weight.flatten(1) @ columns.flatten(1, 2)).unflatten(2, (height, width))

    @staticmethod
    def symbolic(g, *operands):
        sizes = {"stride_i": [1, 1], "padding_i": [1, 1], "dilation_i": [1, 1]}
        return g.op("mmcv::MMCVModulatedDeformConv2d", *operands, **sizes, groups_i=1, deform_groups_i=1)


def _label(x):
    return "×".join(map(str, x.shape))


def cases():
    """The name, opset, function and inputs of each."""
    for channels, size in (64, 128), (256, 32):
        x, offset, mask = (torch.randn(1, n, size, size) for n in (channels, 18, 9))
        inputs = x, offset, mask, torch.randn(channels, channels, 3, 3)
        for opset in 11, 16, 19:
            yield f"deformable convolution of {_label(x)}", opset, DeformConv.apply, inputs

    for mode, *shape in [
        ("bilinear", 3, 512, 512),
        ("bilinear", 64, 128, 128),
        ("nearest", 3, 512, 512),
        ("bicubic", 3, 512, 512),
        ("bilinear", 32, 16, 64, 64),
    ]:
        x, rank = torch.randn(1, *shape), len(shape) - 1
        grid = F.affine_grid(torch.eye(rank, rank + 1)[None] + 0.1, x.shape, False)
        function = lambda x, grid, mode=mode: F.grid_sample(x, grid, mode, align_corners=False)  # noqa: E731
        yield f"{mode} grid_sample of {_label(x)}", 11, function, (x, grid)

    for shape, size in (
        ((3, 1080, 1920), 224),
        ((64, 128, 128), 64),
        ((3, 256, 256), 512),
        ((768, 37, 37), 16),
    ):
        for mode in "bilinear", "bicubic":
            x = torch.randn(1, *shape)
            function = lambda x, size=size, mode=mode: F.interpolate(x, size, mode=mode, antialias=True)  # noqa: E731
            yield f"antialiased {mode} resize of {_label(x)} to {size}×{size}", 11, function, (x,)

    for channels, size, kernel, stride in (64, 128, 3, 1), (192, 56, 3, 2), (3, 512, 16, 8):
        x = F.unfold(torch.randn(1, channels, size, size), kernel, stride=stride)
        function = lambda x, n=size, k=kernel, s=stride: F.fold(x, n, k, stride=s)  # noqa: E731
        yield f"fold to 1×{channels}×{size}×{size}, kernel {kernel}, stride {stride}", 11, function, (x,)


if __name__ == "__main__":
    print("| work | graphfix, ms | eager, ms | ratio |\n| --- | --- | --- | --- |")
    for name, opset, function, inputs in cases():
        model = export(function, *inputs, opset=opset, dynamic=False)
        against_eager(f"{name}, opset {opset}", model, function, *inputs)
