"""Losses at sizes other than the traced one, and where a plain formula would fail."""

import math

import pytest
import torch
import torch.nn.functional as F

from ...support import assert_matches, check, export, fix, operators

REDUCTIONS = ["none", "mean", "sum"]
# The exporter has inexact forms of these, or raises.
FORCE = ["binary_cross_entropy_with_logits", "cross_entropy_loss", "nll_loss_nd", "kl_div", "mse_loss"]


def each_reduction(*losses):
    return lambda *inputs: [loss(*inputs, reduction=how) for loss in losses for how in REDUCTIONS]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.half, 4e-3), (torch.float, 1e-5), (torch.double, 1e-13)]
)
@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.filterwarnings("ignore:reduction")
def test_pointwise(dtype, tolerance, opset):
    function = each_reduction(
        *(F.l1_loss, F.mse_loss, F.kl_div, F.soft_margin_loss, F.hinge_embedding_loss),
        *(F.binary_cross_entropy, F.binary_cross_entropy_with_logits),
        lambda x, y, **how: F.huber_loss(x, y, delta=0.3, **how),
        lambda x, y, **how: F.smooth_l1_loss(x, y, beta=0.3, **how),
        lambda x, y, **how: F.smooth_l1_loss(x, y, beta=0, **how),
        lambda x, y, **how: F.poisson_nll_loss(x, 3 * y, full=True, **how),
        lambda x, y, **how: F.margin_ranking_loss(x, y, x - 0.5, margin=0.1, **how),
        lambda x, y, **how: F.triplet_margin_loss(x, y, x * y, p=1, swap=True, **how),
    )
    inputs = [tuple(torch.rand(2, *shape, dtype=dtype)) for shape in [(3, 4), (50, 7), (0, 2)]]
    check(function, *inputs, opset=opset, tolerance=tolerance, force=FORCE)


def test_certain_predictions():
    target = torch.tensor([0.0, 1, 0, 1])
    check(each_reduction(F.binary_cross_entropy), (torch.tensor([0.0, 0, 1, 1]), target))
    logits = torch.tensor([-200.0, -200, 200, 200])
    weighed = lambda x, y, **how: F.binary_cross_entropy_with_logits(x, y, y + 1, pos_weight=y + 2, **how)  # noqa: E731
    check(each_reduction(weighed), (logits, target), opset=11, force=FORCE)


def test_nan_is_kept():
    function = each_reduction(F.huber_loss, F.smooth_l1_loss, F.hinge_embedding_loss)
    check(function, (torch.tensor([math.nan, math.inf, 1]), torch.tensor([-1.0, 1, 1])), opset=11)


@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("shapes", [[(5,), (7,)], [(4, 5), (9, 3)], [(2, 5, 3, 2), (3, 4, 1, 5)]])
def test_cross_entropy(shapes, smoothing):
    def inputs(shape):
        axis = min(1, len(shape) - 1)
        labels = torch.randint(shape[axis], shape[:axis] + shape[axis + 1 :])
        return torch.randn(shape) * 50, torch.where(labels == 1, -100, labels), torch.rand(shape[axis])

    function = each_reduction(
        F.nll_loss,
        lambda x, y, w, **how: F.cross_entropy(x, y, label_smoothing=smoothing, **how),
        lambda x, y, w, **how: F.cross_entropy(x, y, w, label_smoothing=smoothing, **how),
        lambda x, y, w, **how: F.cross_entropy(x, x.cos().abs(), w, label_smoothing=smoothing, **how),
    )
    check(function, *map(inputs, shapes), opset=11, force=FORCE)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("classes", [6, 40])
def test_margins_between_classes(classes, dynamic):
    def inputs(rows, classes):
        return torch.randn(rows, classes), torch.randint(-1, classes, (rows, classes))

    function = each_reduction(
        F.multilabel_margin_loss,
        lambda x, y, **how: F.multi_margin_loss(x, y[:, 0].abs(), p=2, weight=x[0], **how),
        lambda x, y, **how: F.cosine_embedding_loss(x, x.cos(), y[:, 0].sign(), margin=-0.2, **how),
    )
    model = check(function, inputs(5, classes), inputs(3, 9), opset=11, dynamic=dynamic)
    assert ("Loop" in operators(model)) == (dynamic or classes > 32)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("zero_infinity", [False, True])
def test_ctc(padded, zero_infinity):
    def inputs(durations, lengths):
        shape = [len(lengths), max(lengths) + 1] if padded else [sum(lengths)]
        log_probs = torch.randn(max(durations), len(lengths), 4).log_softmax(2)
        return log_probs, torch.randint(3, shape), torch.tensor(durations), torch.tensor(lengths)

    function = each_reduction(lambda *xs, **how: F.ctc_loss(*xs, blank=3, zero_infinity=zero_infinity, **how))
    cases = [([9, 7], [3, 2]), ([30, 2, 5, 0, 0], [11, 4, 0, 0, 1]), ([3], [0])]
    check(function, *(inputs(*case) for case in cases), opset=11)


@pytest.mark.parametrize("p", [1, 2, math.inf])
def test_pairwise_distance(p):
    inputs = [tuple(torch.randn(2, *shape)) for shape in [(3, 4), (5, 2)]]
    check(
        lambda a, b: F.pairwise_distance(a, b, p, eps=0.1, keepdim=True), *inputs, force=["pairwise_distance"]
    )


def test_standard_node_with_a_target_of_probabilities():
    inputs = [(torch.randn(shape), torch.rand(shape), torch.rand(shape[1])) for shape in [(3, 4), (5, 2)]]
    check(each_reduction(F.cross_entropy), *inputs)


@pytest.mark.parametrize("loss", [F.nll_loss, F.cross_entropy])
def test_standard_nodes_that_are_too_new(loss):
    inputs = torch.randn(6, 4), torch.tensor([0, 1, 2, 3, 1, 2]), torch.rand(4)
    function = each_reduction(lambda *xs, **how: loss(*xs, ignore_index=1, **how))
    model = export(function, *inputs, opset=12)
    model.opset_import[0].version = 11
    assert_matches(fix(model), function, *inputs)
