import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from ...support import OPSETS, check, operators
from ..cases.operators import FORCED


def sizes(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


@given(st.data(), st.integers(1, 3), st.sampled_from(["avg", "max"]), st.sampled_from(OPSETS), st.booleans())
def test_adaptive_pool_of_any_size(data, rank, kind, opset, dynamic):
    lead, wanted = data.draw(st.sampled_from([(2,), (2, 3)])), data.draw(sizes(rank, 1, 9))
    inputs = [torch.randn(*lead, *data.draw(sizes(rank, 1, 14))) for _ in range(2)]
    pool = getattr(F, f"adaptive_{kind}_pool{rank}d")
    extra = [True] * (kind == "max")
    check(lambda x: pool(x, wanted, *extra), *inputs, opset=opset, dynamic=dynamic, force=FORCED)


@given(st.data(), st.integers(1, 3), st.sampled_from(["avg", "max"]), st.sampled_from(OPSETS), st.booleans())
def test_pool_with_any_arguments(data, rank, kind, opset, dynamic):
    """The kernel is the shape of a second input."""
    kernels = [data.draw(sizes(rank, 2, 5)) for _ in range(2)]
    stride, padding, dilation = (data.draw(sizes(rank, *bounds)) for bounds in [(1, 4), (0, 1), (1, 2)])
    ceil_mode, flag = data.draw(st.booleans()), data.draw(st.booleans())
    divisor = [data.draw(st.none() | st.integers(1, 7))] * (rank > 1)

    def function(x, kernel):
        if kind == "max":
            return getattr(F, f"max_pool{rank}d")(x, kernel.shape, stride, padding, dilation, ceil_mode, flag)
        return getattr(F, f"avg_pool{rank}d")(x, kernel.shape, stride, padding, ceil_mode, flag, *divisor)

    inputs = [(torch.randn(2, 2, *data.draw(sizes(rank, 9, 14))), torch.ones(kernel)) for kernel in kernels]
    names = [f"{kind}_pool{rank}d", f"max_pool{rank}d_with_indices"]
    # A static kernel drops the second input, so it is closed over instead.
    traced = function if dynamic else lambda x: function(x, inputs[0][1])
    check(traced, *(inputs if dynamic else [inputs[0][0]]), opset=opset, dynamic=dynamic, force=names)


@pytest.mark.parametrize("dynamic", [False, True])
def test_infinity_and_nan_stay_in_their_windows(dynamic):
    x = torch.randn(1, 3, 11, 13)
    x[0, 0, 0, 0], x[0, 1, 10, 12], x[0, 2, 3, 5] = np.inf, -np.inf, np.nan
    check(lambda x: F.adaptive_avg_pool2d(x, (4, 5)), x, dynamic=dynamic)


def test_maximum_of_minus_infinity():
    check(lambda x: F.adaptive_max_pool2d(x, (2, 3), True), torch.full((1, 1, 5, 7), -np.inf))
    check(lambda x: F.max_pool2d(x, x.shape[2:]), torch.full((1, 1, 5, 7), -np.inf), dynamic=[0])


@pytest.mark.parametrize(("kind", "operator"), [("avg", "AveragePool"), ("max", "MaxPool")])
def test_standard_pool_only_where_the_windows_are_even(kind, operator):
    pool = getattr(F, f"adaptive_{kind}_pool2d")
    even = check(lambda x: pool(x, (2, 3)), torch.randn(1, 2, 7, 7), dynamic=False)
    uneven = check(lambda x: pool(x, (4, 3)), torch.randn(1, 2, 10, 8), dynamic=False)
    assert operators(even) == {operator: 1}
    assert not operators(uneven).keys() & {operator, "If"}


def test_global_kernel_is_one_reduction():
    assert operators(check(lambda x: F.avg_pool2d(x, x.shape[2:]), torch.randn(1, 2, 5, 6))) == {
        "ReduceMean": 1
    }


def test_float16():
    check(lambda x: F.adaptive_avg_pool2d(x, 3), (torch.rand(1, 2, 50, 70) * 6e4).half(), tolerance=1e-3)


@pytest.mark.parametrize(("opset", "dynamic"), [(10, True), (13, False), (20, True)])
@pytest.mark.parametrize("size", [(3, 4), 1])
def test_a_composed_maximum_is_the_last_nan_of_its_window(size, opset, dynamic):
    x = torch.randn(24, 3, 4, 6)
    x[:, 0].view(24, 24).fill_diagonal_(np.nan)
    x[:, 1][torch.rand(24, 4, 6) < 0.4] = np.nan
    x[:, 2][torch.rand(24, 4, 6) < 0.9] = -np.inf
    check(lambda x: F.adaptive_max_pool2d(x, size, True), x, opset=opset, dynamic=dynamic, force=FORCED)
