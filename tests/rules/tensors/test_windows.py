import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ...support import OPSETS, check, operators


@given(st.data(), st.integers(1, 3), st.sampled_from(OPSETS), st.booleans())
def test_any_axis_size_and_step(data, rank, opset, dynamic):
    axis, unit = data.draw(st.integers(-rank, rank - 1)), data.draw(st.sampled_from([1, 4]))
    size, step = unit * data.draw(st.integers(1, 4)), unit * data.draw(st.integers(1, 5))
    inputs = [torch.randn(data.draw(st.tuples(*[st.integers(size, size + 20)] * rank))) for _ in range(3)]
    check(
        lambda x: x.unfold(axis, size, step),
        *inputs,
        opset=opset,
        dynamic=dynamic,
        force=["unfold"],
        tolerance=0,
    )


def test_static_unfold_is_a_gather_and_a_transpose():
    fixed = check(lambda x: x.unfold(1, 3, 2), torch.randn(2, 90, 4), dynamic=False, force=["unfold"])
    assert operators(fixed) == {"Gather": 1, "Transpose": 1}


@pytest.mark.parametrize("dtype", [torch.int64, torch.bool, torch.uint8, torch.float16])
def test_other_types(dtype):
    check(lambda x: x.unfold(1, 8, 4), (torch.rand(2, 23) * 3).floor().to(dtype), opset=10)


def test_empty_batch():
    check(lambda x: x.unfold(1, 8, 4), torch.randn(2, 23), torch.randn(0, 16))
