"""Each row of `cases/operators.py` runs static and dynamic, at old and new opsets."""

import pytest
import torch
from torch import fft

from ..support import ATEN_FALLBACK, OPSETS, assert_matches, check, export, fix, operators
from .cases.operators import CASES, FORCED, IMAGES


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("opset", OPSETS)
@pytest.mark.parametrize("name", CASES)
def test_matches_pytorch(name, opset, dynamic):
    function, shapes = CASES[name]
    check(function, *map(torch.randn, shapes), opset=opset, dynamic=dynamic, force=FORCED)


# In this dialect PyTorch fails to export a max_pool with indices.
@pytest.mark.parametrize("name", [name for name in CASES if name != "max_pool3d"])
def test_aten_dialect(name):
    function, shapes = CASES[name]
    check(function, *map(torch.randn, shapes), opset=11, dialect=ATEN_FALLBACK, force=FORCED)


@pytest.mark.parametrize(
    "name", [name for name in CASES if name != "cast to complex" and "relu6" not in name]
)
def test_float64(name):
    function, shapes = CASES[name]
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    check(function, *inputs, opset=13, force=FORCED, tolerance=1e-12)


@pytest.mark.parametrize("opset", [21, 24, 28])
@pytest.mark.parametrize("name", ["rfftn and back", "unfold in blocks", "adaptive_avg_pool2d", "affine_grid"])
def test_opsets_beyond_the_exporter(name, opset):
    function, shapes = CASES[name]
    model = export(function, torch.randn(shapes[0]), opset=20, force=FORCED)
    model.opset_import[0].version, model.ir_version = opset, 11
    assert_matches(fix(model), function, torch.randn(shapes[1]))


@pytest.mark.parametrize("opset", [11, 17])
def test_masked_assignment_comes_through(opset):
    def function(x):
        out = fft.fft(x).real * 3
        out[out > 6] = 6
        return out

    assert operators(check(function, *map(torch.randn, IMAGES), opset=opset))["Where"]
