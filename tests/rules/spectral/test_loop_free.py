"""Transforms of run-time length without an If or a Loop."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphfix
from samples import make_samples

from ...support import SAMPLES, assert_matches, costly, exhaustively, export, operators, run
from .test_fft import transforms

CONTROL = {"If", "Loop", "Scan"}
ALONG_AN_AXIS = {
    "fft": lambda x: torch.view_as_real(torch.fft.fft(torch.complex(x, x * x))),
    "rfft": lambda x: torch.view_as_real(torch.fft.rfft(x.T, dim=0)),
    "irfft": lambda x: torch.fft.irfft(torch.complex(x, x * x), n=x.shape[1]),
}


def test_bounds_leave_the_fourier_sample_small():
    sides = range(1, 2049)
    model = graphfix.fix(SAMPLES / "fourier_unit.onnx", input_shapes={"x": (None, 16, sides, sides)})
    assert operators(model).total() < 150
    assert not CONTROL & set(operators(model))
    unit = make_samples.SAMPLES["fourier_unit"].build()
    for size in [(1, 2), (67, 100), (2048, 3), (2, 2047)]:
        assert_matches(model, unit, torch.randn(1, 16, *size))
    with pytest.raises(Exception, match="2048"):
        run(model, torch.randn(1, 16, 2049, 2))


@costly
@given(transforms(), st.sampled_from(["openvino", "opencv", "tensorrt"]), st.sampled_from([None, 5000]))
def test_any_transform_meets_a_target_without_control_flow(transform, target, most):
    function, shapes = transform
    inputs = [(torch.randn(shape), torch.randn(shape)) for shape in shapes]
    bounds = most and dict.fromkeys(["x0", "x1"], (range(1, most),) * len(shapes[0]))
    model = graphfix.fix(export(function, *inputs[0]), target=target, input_shapes=bounds)
    assert not CONTROL & set(operators(model))
    assert_matches(model, function, *inputs[1])


def test_an_unbounded_length_is_guarded_before_its_matrix_outgrows_memory():
    function = ALONG_AN_AXIS["rfft"]
    model = graphfix.fix(export(function, torch.randn(2, 8)), target="openvino")
    assert_matches(model, function, torch.randn(2, 1009))
    with pytest.raises(Exception, match="give the axis an upper bound"):
        run(model, torch.randn(2, 1_000_000))


@pytest.mark.parametrize("opset", [13, exhaustively(10)])
@pytest.mark.parametrize("name", ALONG_AN_AXIS)
def test_a_long_bounded_transform_is_exact_at_every_length(name, opset):
    function = ALONG_AN_AXIS[name]
    exported = export(function, torch.randn(2, 8), opset=opset)
    model = graphfix.fix(exported, lower=["If", "Loop"], input_shapes={"x0": (None, range(1, 100_004))})
    assert not CONTROL & set(operators(model))
    for n in [1, 2, 3, 16, 17, 122, 4096, 100_003]:
        assert_matches(model, function, torch.randn(2, n))


def test_a_lower_bound_drops_the_dense_matrix():
    function = ALONG_AN_AXIS["rfft"]
    exported = export(function, torch.randn(2, 8))
    model = graphfix.fix(exported, input_shapes={"x0": (None, range(2000, 10**6))})
    assert operators(model).total() < operators(graphfix.fix(exported)).total()
    for n in [2000, 2003]:
        assert_matches(model, function, torch.randn(2, n))
