"""Operands and attributes for deformable convolutions."""

import numpy as np
import torch

GEOMETRY = (2, 1), (1, 2), (1, 2)
MMCV = {"stride_i": [2, 1], "padding_i": [1, 2], "dilation_i": [1, 2], "groups_i": 2}


def operands(sizes, kernel, stride, padding, dilation, groups=2, offset_groups=3, batch=2):
    """The image, weight, offset, mask and bias. The offsets reach well outside the image."""
    axes = zip(sizes, kernel, stride, padding, dilation, strict=True)
    counts = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    taps = offset_groups * int(np.prod(kernel))
    return (
        torch.randn(batch, 6, *sizes),
        torch.randn(4, 6 // groups, *kernel),
        torch.randn(batch, len(sizes) * taps, *counts) * 2,
        torch.rand(batch, taps, *counts),
        torch.randn(4),
    )
