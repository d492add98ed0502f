"""Code that asks whether it is traced gives the sizes that it gives in eager."""

import math

import pytest
import torch
import torch.nn.functional as F

from .support import check

pytestmark = pytest.mark.usefixtures("only_jit")

LINES = [torch.randn(1, 1, length) for length in (20, 47, 61, 90, 94, 170)]


def _is_tracing():
    return torch._C._get_tracing_state()


@pytest.mark.parametrize("is_tracing", [torch.jit.is_tracing, _is_tracing])
def test_a_path_that_scales_sizes_in_float32_is_not_taken(is_tracing):
    class Library:
        under_tracing = is_tracing

    def function(x):
        if Library.under_tracing():
            scale = 96.0 / torch._shape_as_tensor(x).max().to(torch.float32)
        else:
            scale = 96 / max(x.shape)
        return F.interpolate(x, scale_factor=scale, mode="linear", recompute_scale_factor=True)

    assert {function(x).shape[2] for x in LINES} == {95, 96}
    check(function, *LINES, axes=[2], strict=True)
    assert "built-in" in repr(torch._C._get_tracing_state)


def test_other_functions_still_learn_that_they_are_traced():
    answers = []

    def helper(x):
        answers.append(torch.jit.is_tracing())
        return x + 1

    def function(x):
        return helper(x) * (x.size(2).float() if torch.jit.is_tracing() else x.size(2))

    check(function, *LINES[:2], axes=[2], verify=False)
    assert answers.count(True) == 2


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("options", [{"mode": "area"}, {"mode": "linear", "recompute_scale_factor": True}])
def test_interpolate_scales_sizes_as_python_does(options, opset):
    assert int(90 * 0.7) != int(torch.tensor(90.0) * 0.7)
    check(lambda x: F.interpolate(x, scale_factor=0.7, **options), *LINES, axes=[2], opset=opset, strict=True)


@torch.jit.script_if_tracing
def _padded(x: torch.Tensor, share: float) -> torch.Tensor:
    return F.pad(x, [0, max(int(math.sqrt(len(x[0, 0]) * share)), 2)])


def test_a_function_that_is_scripted_during_the_trace_sees_the_plain_built_ins():
    check(lambda x: _padded(x, 0.5)[:, :, : int(x.shape[2] * 1.1)], *LINES, axes=[2], strict=True)
