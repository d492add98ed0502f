import pytest
import torch

import graphfix

from ..support import ATEN_FALLBACK, FALLTHROUGH, assert_matches, export, fix, script
from .cases.scripted import ComplexControlFlow, Flagged, TurningLoop


@pytest.mark.parametrize("dialect", [FALLTHROUGH, ATEN_FALLBACK])
@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64, torch.float32])
@pytest.mark.parametrize("shape", [(), (1,)])
def test_not_of_an_item(shape, dtype, opset, dialect):
    flags = [torch.full(shape, value).to(dtype) for value in (0, 3)]
    model = export(script(Flagged()), torch.randn(1, 2, 3, 4), flags[0], opset=opset, dialect=dialect)
    for flag in flags:
        assert_matches(fix(model), Flagged(), torch.randn(2, 1, 5, 3), flag)


@pytest.mark.parametrize("opset", [10, 17])
def test_not_of_an_item_with_static_sizes(opset):
    x = torch.randn(1, 2, 3, 4)
    fixed = fix(export(script(Flagged()), x, torch.tensor(1), opset=opset, dynamic=False))
    for flag in (0, 1):
        assert_matches(fixed, Flagged(), x, torch.tensor(flag))


@pytest.mark.parametrize("opset", [11, 17])
def test_complex_values_cross_if_and_loop(opset):
    fixed = fix(export(script(ComplexControlFlow()), torch.randn(2, 8), torch.tensor(True), opset=opset))
    assert [len(node.output) for node in fixed.graph.node if node.name == "/Loop"] == [2]
    for flag in (True, False):
        assert_matches(fixed, ComplexControlFlow(), torch.randn(3, 5), torch.tensor(flag))


def test_loop_whose_state_changes_shape():
    x = torch.randn(1, 2, 3, 5)
    fixed = fix(export(script(TurningLoop()), x, torch.tensor(2)))
    for count in (0, 1, 3):
        assert_matches(fixed, TurningLoop(), x, torch.tensor(count))


def test_mismatched_operands_are_promoted():
    class Scaled(torch.nn.Module):
        def forward(self, x):
            y = torch.fft.irfft(x) * 3 + 1
            return y.clamp(0, 2), y > 0, y**2

    assert_matches(fix(export(script(Scaled()), torch.randn(2, 5))), Scaled(), torch.randn(1, 8))


def test_cast_that_would_drop_an_imaginary_half_is_refused():
    class Halved(torch.nn.Module):
        def forward(self, x):
            return (torch.fft.fft(x) / 2).imag

    with pytest.raises(graphfix.UnresolvedError, match="casts a complex value to a real type"):
        graphfix.fix(export(script(Halved()), torch.randn(2, 5)))
