"""Selections by rank, for runtimes that break ties otherwise than ONNX, or take only positive scores."""

import numpy as np

from ...language import Tensor, arange, cat, check, full, maximum, op, tensor, where
from ...tensors.tensor import aval_of
from .site import Results, Site, Workaround, number


def unstable_sorts(site: Site) -> Results:
    """The runtime does not put the lower index first among equal values."""
    node, k = site.node, site["K"]
    is_unread = (
        node is not None and not node.results[1].consumers and node.results[1].name not in site.outputs
    )
    if is_unread or (aval_of(k).data is not None and int(k[0]) == 0):
        return None
    axis = site.operands[0].axis(site["axis"])
    x = site.operands[0].moveaxis(axis, -1)
    values, indices = site.again({0: x}, axis=-1, sorted=1)
    n, count = x.shape[-1], k[0]
    check(n * count < 2**31, "K times the length must be below 2**31")

    def least(keys: Tensor) -> Tensor:
        return op.TopK(keys, k, largest=0, outputs=2)[0]

    # Of the elements that equal the last one taken, it may have taken any.
    last = values[..., -1:]
    is_tied, ties = values == last, least(where(x == last, arange(n), n))
    places = maximum(op.CumSum(is_tied.to(np.int64), -1) - 1, 0)
    indices = where(is_tied, op.GatherElements(ties, places, axis=-1), indices)
    # Each run of equal values gets an offset, so that one sort orders the indices within all runs.
    starts_run = values != cat([values[..., :1], values[..., :-1]], -1)
    offsets = op.CumSum(where(starts_run, n, 0), -1)
    return [y.moveaxis(-1, axis) for y in (values, least(offsets + indices) - offsets)]


def positive_scores(site: Site) -> Results:
    """The runtime drops the boxes whose scores are not positive.

    So each score is replaced by its rank, and by 0 if it does not pass the threshold.
    """
    scores, threshold = site["scores"], site["score_threshold"]
    if threshold is not None and (number(site.call.inputs[4]) or 0) > 0:
        return None
    if 0 in (aval_of(scores).shape or ()):
        return full([0, 3], 0, np.int64)
    n = scores.shape[2]
    padded = scores.pad(2, 0, 1, -np.inf)  # A TopK must take something.
    order = op.TopK(padded, tensor([n + 1]), outputs=2)[1]
    descending = (n + 1 - arange(n + 1)).to(np.float32).expand(*padded.shape)
    ranks = op.ScatterElements(padded, order, descending, axis=2)[..., :n]
    ranks = ranks if threshold is None else where(scores > threshold.reshape(), ranks, 0)
    return site.again({1: ranks, 4: full([1], 0.5, np.float32)})


WORKAROUNDS: list[Workaround] = [unstable_sorts, positive_scores]
