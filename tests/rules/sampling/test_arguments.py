"""The overloads of the samplers, and what they refuse."""

import pytest
import torch

from ...support import check
from ..elementwise.misuses import assert_refused

aten = torch.ops.aten


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("upsample_nearest1d", ([7], 1.5)),
        ("_upsample_nearest_exact2d", ([7, 8], 1.5, 1.75)),
        ("upsample_bicubic2d", ([7, 8], False, None, 1.75)),
        ("upsample_trilinear3d", ([6, 7, 8], False, 1.25, 1.5, 1.75)),
    ],
)
def test_a_scale_for_each_axis(name, arguments):
    x = torch.randn(1, 2, *[5] * len(arguments[0]))
    force = [] if "exact" in name else [name]  # Forcing one that has no symbolic would break later exports.
    check(lambda x: getattr(aten, name).default(x, *arguments), x, dynamic=False, force=force)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("upsample_nearest2d(x, twice)", "`x` must have rank 3 or 4 or 5"),
        ("upsample_nearest1d(cube, minus)", "`output_size` must be at least 0"),
        ("upsample_nearest1d(cube, first, minus)", "`scales` must be finite, and not negative"),
        ("affine_grid_generator(x, triple, zero)", "`theta` must have rank 3"),
        ("roi_align(cube, x, one, zero, one, one, one)", "`height` must be at least 1"),
        ("roi_align(cube, row, one, one, one, one, one)", "`rois` must have rank 2"),
    ],
)
def test_a_misuse_is_refused_by_name(call, cause):
    assert_refused(call, cause)
