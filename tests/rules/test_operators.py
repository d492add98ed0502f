"""Each row of `cases/operators.py` runs static and dynamic, at old and new opsets."""

import pytest
import torch
from torch import fft

from ..support import ATEN_FALLBACK, OPSETS, assert_matches, check, exhaustively, export, fix, operators
from .cases.operators import CASES, FORCED, IMAGES

TRANSFORMS = [name for name, (function, _) in CASES.items() if "fft" in function.__code__.co_names]
FORMS = [*OPSETS, "aten", "float64"]


def modes(name, form):
    """A transform of run-time length takes seconds. So each is dynamic in one form, and they take turns."""
    is_due = name not in TRANSFORMS or form == FORMS[TRANSFORMS.index(name) % len(FORMS)]
    static = pytest.param(name, form, False, id=f"{name}-{form}-static")
    dynamic = (pytest.param if is_due else exhaustively)(name, form, True, id=f"{name}-{form}-dynamic")
    return [static, dynamic] if form in OPSETS or not is_due else [dynamic]


def cases(*forms, but=()):
    return [mode for name in CASES if name not in but for form in forms for mode in modes(name, form)]


@pytest.mark.parametrize(("name", "opset", "dynamic"), cases(*OPSETS))
def test_matches_pytorch(name, opset, dynamic):
    function, shapes = CASES[name]
    check(function, *map(torch.randn, shapes), opset=opset, dynamic=dynamic, force=FORCED)


# In this dialect PyTorch fails to export a max_pool with indices.
@pytest.mark.parametrize(("name", "_", "dynamic"), cases("aten", but=["max_pool3d"]))
def test_aten_dialect(name, _, dynamic):
    function, shapes = CASES[name]
    check(function, *map(torch.randn, shapes), opset=11, dynamic=dynamic, dialect=ATEN_FALLBACK, force=FORCED)


@pytest.mark.parametrize(
    ("name", "_", "dynamic"), cases("float64", but=["cast to complex", "relu6 and hardsigmoid"])
)
def test_float64(name, _, dynamic):
    function, shapes = CASES[name]
    inputs = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    check(function, *inputs, opset=13, dynamic=dynamic, force=FORCED, tolerance=1e-12)


@pytest.mark.parametrize("opset", [21, exhaustively(24), 28])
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
