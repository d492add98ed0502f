"""NaN, infinities, huge integers and empty axes: PyTorch's result, or a guard where that is arbitrary."""

from functools import partial
from math import inf, nan

import numpy as np
import pytest
import torch
from torch.nn import functional

import graphfix
from graphfix.pytorch.arrays import to_array

from ..graphfix.pytorch.support import check, outputs_of

ROWS = torch.tensor([[3.0, 1, 3], [0, 2, 2], [3, 1, 3], [5, 4, 4]])
WILD = torch.tensor([[inf, 1, 2], [0, -inf, 2], [inf, 5, nan], [nan, 1, 4], [1, 2, inf], [1, 2, 3]])
HUGE = torch.tensor([[2**40, 1, 3], [2**60 + 7, -(2**53) - 3, 2], [2**31, 5, -1], [1, 2, 3]])


def assert_exact_at(function, traced, other, opset):
    """Element by element, so that neither a huge value nor NaN hides the rest."""
    model = check(function, traced, axes=[0, 1], opset=opset, verify=False)
    for actual, expected in zip(outputs_of(model, other), function(other), strict=True):
        np.testing.assert_allclose(actual, to_array(expected), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (lambda x: x.mode(1).values, nan, "must get no NaN"),
        (lambda x: x.unique(dim=0), nan, "must get no NaN"),
        (lambda x: torch.var_mean(x, 1), inf, "must not be infinite"),
        (lambda x: torch.std_mean(x, 1), -inf, "must not be infinite"),
    ],
)
def test_an_arbitrary_result_is_guarded(function, value, message):
    model = check(function, ROWS, axes=[0])
    with pytest.raises(Exception, match=message):
        outputs_of(model, ROWS.where(ROWS != 1, value))


@pytest.mark.parametrize("opset", [11, 20])
def test_nan_and_infinities(opset):
    def function(x):
        numbers, orders = x.nan_to_num(0, inf, -inf), (0, 1, 2, inf)
        return (
            *(functional.pdist(x, p) for p in orders),
            *(torch.cdist(x, x[1:], p) for p in orders),
            torch.trapezoid(x, dx=3),
            x.var(1),
            x.std(1),
            *torch.var_mean(x.clamp(-9, 9), 1),
            numbers.mode(1).values,
            numbers.unique(dim=0),
        )

    assert_exact_at(function, ROWS, WILD, opset)


@pytest.mark.parametrize("opset", [11, 20])
def test_integers_wrap_round_before_they_become_floats(opset):
    def function(x):
        signs = x[:, 2].sign()
        return (
            functional.margin_ranking_loss(x, x.flip(0), x.flip(1), reduction="none"),
            functional.cosine_embedding_loss(x, x.flip(0), signs, reduction="none"),
            functional.cosine_embedding_loss(x, x.flip(0).float(), signs.double(), reduction="none"),
            torch.trapezoid(x * 4, dim=0),
        )

    assert_exact_at(function, ROWS.long(), HUGE, opset)


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
def test_a_composed_mean_of_nothing_is_nan(opset):
    def function(x):
        labels, signs = x[:, 0].long() % 3, x[:, 0].sign()
        pointwise = "l1_loss mse_loss huber_loss smooth_l1_loss soft_margin_loss hinge_embedding_loss"
        return (
            *(reduce(x, dim) for reduce in (torch.nanmean, torch.var, torch.std) for dim in (0, None)),
            *torch.var_mean(x, 0),
            *torch.std_mean(x),
            *(getattr(functional, name)(x, x / 2) for name in pointwise.split()),
            functional.binary_cross_entropy_with_logits(x, x / 9),
            functional.cross_entropy(x, labels),
            functional.cross_entropy(x, labels, label_smoothing=0.1),
            functional.cross_entropy(x, x / 9),
            functional.nll_loss(x, labels),
            functional.margin_ranking_loss(x, -x, x),
            functional.cosine_embedding_loss(x, -x, signs),
            functional.triplet_margin_loss(x, -x, x * 2),
        )

    assert_exact_at(function, ROWS, ROWS[:0], opset)


@pytest.mark.parametrize(
    ("function", "example", "other", "message"),
    [
        (torch.cholesky, torch.zeros(0, 0), torch.zeros(1, 0), "must be square"),
        (
            partial(functional.pad, pad=(-1, 1), mode="circular"),
            ROWS[None],
            ROWS[None, :, :1],
            "must not wrap round",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:torch.cholesky is deprecated")
def test_a_size_that_pytorch_fails_to_refuse_is_guarded(function, example, other, message):
    model = graphfix.export(
        lambda x: function(x), (example,), input_names=["x"], dynamic_axes={"x": list(range(example.ndim))}
    )
    with pytest.raises(Exception, match=message):
        outputs_of(model, other)


@pytest.mark.parametrize("shape", [(0, 5, 0), (2, 0), ()])
def test_an_empty_or_single_draw_is_verified(shape):
    model = graphfix.export(lambda x: torch.rand_like(x), (torch.zeros(shape),), opset=10)
    assert outputs_of(model, *[torch.zeros(shape)] * len(model.graph.input))[0].shape == shape


def test_an_empty_batch_is_padded_circularly():
    check(lambda x: functional.pad(x, (1, 2), mode="circular"), torch.zeros(0, 3, 3), opset=20)


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_sorting_nothing(dtype):
    model = graphfix.export(lambda x: x.sort(0, True), torch.zeros(0, dtype=dtype), opset=13)
    assert [len(x) for x in outputs_of(model, torch.zeros(0, dtype=dtype))] == [0, 0]
