"""Losses on the scores of classes, whose targets are indices."""

from typing import Annotated, Literal, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    check,
    full,
    has_control_flow,
    loop,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..common.checks import check_indices, check_shape
from ..common.constraints import min_rank, rank
from ..common.floats import log_one_plus, widened
from ..common.steps import check_fits
from .reduction import MEAN, NONE, SUM, Reduction, reduced, total

_Scores: TypeAlias = Annotated[Tensor, min_rank(1)]
_Rows: TypeAlias = Annotated[Tensor, rank(0, 1, 2)]
_Name: TypeAlias = Literal["none", "mean", "sum"]
_REDUCTIONS: dict[_Name, Reduction] = {"none": NONE, "mean": MEAN, "sum": SUM}
_FEW_CLASSES = 32
"""Up to here, all pairs of classes are compared at once."""


@rule("aten::nll_loss.default", "aten::nll_loss2d.default", "aten::nll_loss_nd.default")
def nll_loss(
    x: _Scores,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: Reduction = MEAN,
    ignore_index: int = -100,
) -> Tensor:
    """The score of each target, by GatherElements."""
    return _likelihood(widened(x), target, weight, reduction, ignore_index, 0).to(x.dtype)


@rule("aten::cross_entropy_loss.default")
def cross_entropy_loss(
    x: _Scores,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: Reduction = MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Tensor:
    """`nll_loss` of the log-softmax, or its product with a target of probabilities."""
    logs = _log_softmax(x)
    if not target.is_floating:
        return _likelihood(logs, target, weight, reduction, ignore_index, label_smoothing).to(x.dtype)
    check_shape(target.shape, x.shape, "a target of probabilities must have the shape of the scores")
    _check_weight(weight, logs)
    if label_smoothing:
        target = widened(target) * (1 - label_smoothing) + label_smoothing / _classes(logs)
    return reduced(-_weighed_sum(logs * target, weight), reduction).to(x.dtype)


@rule("NegativeLogLikelihoodLoss")
def standard_nll_loss(
    x: _Scores,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: _Name = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """`nll_loss`."""
    return nll_loss(x, target, weight, _REDUCTIONS[reduction], ignore_index)


@rule("SoftmaxCrossEntropyLoss")
def standard_cross_entropy_loss(
    x: _Scores,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: _Name = "mean",
    ignore_index: int = -100,
) -> tuple[Tensor, Tensor]:
    """`cross_entropy_loss`. The exporter writes this node for a target of probabilities too."""
    logs, reduce = _exact_log_softmax(x), _REDUCTIONS[reduction]
    if target.is_floating:
        return cross_entropy_loss(x, target, weight, reduce), logs.to(x.dtype)
    return _likelihood(logs, target, weight, reduce, ignore_index, 0).to(x.dtype), logs.to(x.dtype)


@rule("aten::multi_margin_loss.default")
def multi_margin_loss(
    x: _Rows,
    target: Tensor,
    p: int | float = 1,
    margin: float = 1,
    weight: Tensor | None = None,
    reduction: Reduction = MEAN,
) -> Tensor:
    """What the target's lead over each other class lacks of the margin."""
    check(p in (1, 2), "`p` must be 1 or 2")
    scores = _rows(widened(x))
    check_shape(target.reshape(-1).shape, scores.shape[:1], "each sample must have one target")
    label = target.reshape(scores.shape[0], 1)
    check_indices(label, scores.shape[1], "target")
    _check_weight(weight if weight is None else weight.reshape(-1), scores)
    lack = _positive_part(margin - op.GatherElements(scores, label, axis=1) + scores)
    lack = where(arange(scores.shape[1]) == label, 0, lack if p == 1 else lack * lack)
    losses = (lack if weight is None else lack * weight.reshape(-1).take(label, 0)).sum(1) / _classes(scores)
    return reduced(losses if target.ndim else losses.reshape(), reduction).to(x.dtype)


@rule("aten::multilabel_margin_loss.default")
def multilabel_margin_loss(x: _Rows, target: Tensor, reduction: Reduction = MEAN) -> Tensor:
    """What each label's lead over each class that is none lacks of 1, a label at a time if there are many."""
    scores, labels = _rows(widened(x)), _rows(target)
    rows, classes = scores.shape
    check_shape(labels.shape, scores.shape, "the target must have the shape of the scores")
    check((labels > -2) & (labels < classes), "each label must be a class, or -1")
    listed = op.CumSum((labels < 0).to(np.int64), tensor(1)) == 0
    marked = where(listed, labels, classes)
    chosen = op.ScatterElements(full([rows, classes + 1], 0), marked, listed.to(np.int64), axis=1)
    # These infinities leave out the pairs that do not count.
    rivals = where(chosen[:, :classes] == 0, scores + 1, -np.inf)
    leaders = where(listed, op.GatherElements(scores, where(listed, labels, 0), axis=1), np.inf)
    if not has_control_flow():
        check_fits(rows * classes * classes, "all pairs of classes")
    if surely(classes <= _FEW_CLASSES) or not has_control_flow():
        lack = _positive_part(rivals[:, None] - leaders[..., None]).sum(1, 2)
    else:

        def add(index: Dim, lack: Tensor) -> Tensor:
            return lack + _positive_part(rivals - leaders[:, index, None]).sum(1)

        lack = loop((listed.sum(0) > 0).sum(), add, full([rows], 0, scores.dtype))
    losses = lack / _classes(scores)
    return reduced(losses if x.ndim == 2 else losses.reshape(), reduction).to(x.dtype)


def _likelihood(
    logs: Tensor, target: Tensor, weight: Tensor | None, reduction: Reduction, ignored: int, smoothing: float
) -> Tensor:
    axis, target = _class_axis(logs), target.to(np.int64)
    target = target if axis else target.reshape()
    skipped = target == ignored
    label = where(skipped, 0, target)
    check_shape(target.shape, logs.shape[:axis] + logs.shape[axis + 1 :], "each sample must have one target")
    check_indices(label, logs.shape[axis], "target")
    _check_weight(weight, logs)
    shares = where(skipped, 0, tensor(1, logs.dtype) if weight is None else widened(weight).take(label, 0))
    gains = op.GatherElements(logs, label.unsqueeze(axis), axis=axis).squeeze(axis) * shares
    if smoothing:
        gains = gains * (1 - smoothing) + _weighed_sum(logs, weight) * (smoothing / _classes(logs))
    losses = where(skipped, 0, -gains)
    if reduction == NONE:
        return losses
    return total(losses) / total(shares) if reduction == MEAN else total(losses)


def _check_weight(weight: Tensor | None, scores: Tensor) -> None:
    if weight is not None:
        check_shape(weight.shape, [scores.shape[_class_axis(scores)]], "each class must have one weight")


def _log_softmax(x: Tensor) -> Tensor:
    """Before opset 13, LogSoftmax takes only the last axis alone."""
    shifted = widened(x) - widened(x).amax(_class_axis(x), keepdim=True)
    return shifted - op.Log(op.Exp(shifted).sum(_class_axis(x), keepdim=True))


def _exact_log_softmax(x: Tensor) -> Tensor:
    """ONNX keeps a small loss that PyTorch rounds to 0, so the largest term stays out of the sum."""
    axis = _class_axis(x)
    shifted = widened(x) - widened(x).amax(axis, keepdim=True)
    ties = (shifted == 0).to(shifted.dtype).sum(axis, keepdim=True) - 1
    return shifted - log_one_plus(where(shifted == 0, 0, op.Exp(shifted)).sum(axis, keepdim=True) + ties)


def _class_axis(x: Tensor) -> int:
    return min(x.ndim - 1, 1)


def _classes(x: Tensor) -> Tensor:
    return tensor(x.shape[_class_axis(x)], x.dtype)


def _weighed_sum(x: Tensor, weight: Tensor | None) -> Tensor:
    weighed = x if weight is None else x * weight.unsqueeze(*range(1, x.ndim - 1))
    return weighed.sum(_class_axis(x))


def _rows(x: Tensor) -> Tensor:
    return x.unsqueeze(*range(2 - x.ndim))


def _positive_part(x: Tensor) -> Tensor:
    """0 for NaN, as in PyTorch's margin losses."""
    return where(x > 0, x, 0)
