"""What the exporter has already broken."""

import pytest
import torch
import torch.nn.functional as F

import graphfix

from ..support import assert_matches, check, export, fix, script

X = torch.randn(1, 2, 8, 12)
FROZEN = {
    "unfold": lambda x: x.unfold(2, 4, 4).unfold(3, 4, 4),
    "adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(torch.fft.fft(x).real, (4, 3)),
    "adaptive_max_pool2d": lambda x: F.adaptive_max_pool2d(torch.fft.fft(x).real, (4, 3)),
}


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("name", FROZEN)
class TestFrozenSize:
    def test_warns_with_both_cures(self, name, opset):
        cures = rf'register_custom_op_symbolic\("aten::{name}", .*, {opset}\).*--input-shape'
        with pytest.warns(graphfix.GraphFixWarning, match=cures):
            graphfix.fix(export(FROZEN[name], X, opset=opset))

    def test_is_cured_by_the_recipe(self, name, opset):
        check(FROZEN[name], X, torch.randn(2, 1, 13, 22), opset=opset, force=[name])

    def test_is_cured_by_pinning_the_traced_size(self, name, opset):
        fixed = fix(export(FROZEN[name], X, opset=opset), input_shapes={"x0": (3, 2, 8, 12)})
        assert_matches(fixed, FROZEN[name], torch.randn(3, 2, 8, 12))

    def test_is_not_cured_by_pinning_another_size(self, name, opset):
        with pytest.warns(graphfix.GraphFixWarning, match="a size other than"):
            graphfix.fix(export(FROZEN[name], X, opset=opset), input_shapes={"x0": (1, 2, 16, 24)})

    def test_a_dynamic_batch_is_harmless(self, name, opset):
        check(FROZEN[name], X, torch.randn(3, 2, 8, 12), opset=opset, dynamic=[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.avg_pool2d(x, 2) + F.max_pool2d(x, 2),
        lambda x: torch.stack([x[..., 0:2], x[..., 2:4]], -1),
        lambda x: torch.stack(x.chunk(2, -1), -1),
    ],
)
def test_lookalikes_give_no_warning(function):
    check(lambda x: function(torch.fft.fft(x).real), X, torch.randn(2, 1, 6, 10))


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("axis", [-1, -2])
def test_static_unfold_on_a_negative_axis_is_exported_wrongly(axis, opset):
    with pytest.warns(graphfix.GraphFixWarning, match="negative axis"):
        graphfix.fix(export(lambda x: x.unfold(axis, 4, 2), X, opset=opset, dynamic=False))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
def test_resize_of_opset_10_is_not_pytorchs(mode):
    def function(x):
        return F.interpolate(F.adaptive_avg_pool2d(x, 13), x.shape[2:], mode=mode)

    with pytest.warns(graphfix.GraphFixWarning, match="samples other points.*opset 11"):
        graphfix.fix(export(function, X, opset=10))
    check(function, X, opset=11)


def test_pinning_warns_unless_the_file_shows_the_traced_size():
    pool, dense = FROZEN["adaptive_avg_pool2d"], torch.nn.Linear(24, 3).requires_grad_(False)
    with pytest.warns(graphfix.GraphFixWarning, match="unless the pinned size is the traced one"):
        graphfix.fix(export(lambda x: pool(x).amax((2, 3)), X), input_shapes={"x0": (1, 2, 16, 24)})
    fixed = fix(export(lambda x: dense(pool(x).flatten(1)), X), input_shapes={"x0": X.shape})
    assert_matches(fixed, lambda x: dense(pool(x).flatten(1)), X)


def test_function_without_a_symbolic_gets_advice_on_exporting():
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

    with pytest.raises(graphfix.UnresolvedError, match="give it a `symbolic`") as raised:
        graphfix.fix(export(Doubled.apply, X))
    assert "Write a rule" not in str(raised.value)


@pytest.mark.parametrize("is_complex", [False, True])
def test_scripted_t_that_the_exporter_drops(is_complex):
    class OfComplex(torch.nn.Module):
        def forward(self, x):
            return torch.fft.fft(x).t().real

    class OfReal(torch.nn.Module):
        def forward(self, x):
            return torch.fft.fft(x).real.t()

    module = OfComplex() if is_complex else OfReal()
    with pytest.warns(graphfix.GraphFixWarning, match=r"`t\(\)` that the exporter dropped"):
        graphfix.fix(export(script(module), X[0, 0]))
    check(module, X[0, 0])
