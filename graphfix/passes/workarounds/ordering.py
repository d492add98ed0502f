"""Selections by rank, for runtimes that break ties otherwise than ONNX, or take only positive scores."""

import numpy as np

from ...language import Tensor, arange, cat, check, full, maximum, op, surely, tensor, where
from ...tensors.tensor import aval_of
from .site import Results, Site, Workaround, number

_INT32_END = 2**31


def unstable_sorts(site: Site) -> Results:
    """The runtime does not put the lower index first among equal values."""
    node, k = site.node, tensor([site["k"]]) if site["K"] is None else site["K"]  # An attribute before 10.
    is_unread = (
        node is not None and not node.results[1].consumers and node.results[1].name not in site.outputs
    )
    if is_unread or (aval_of(k).data is not None and int(k[0]) == 0):
        return None
    axis = site.operands[0].axis(site["axis"])
    x = site.operands[0].moveaxis(axis, -1)
    values, indices = site.again({0: x}, axis=-1, **({"sorted": 1} if site["sorted"] == 0 else {}))
    n, count = x.shape[-1], k[0]

    def least(keys: Tensor) -> Tensor:
        return op.TopK(keys, k, largest=0, outputs=2)[0]

    # Of the elements that equal the last one taken, it may have taken any.
    last = values[..., -1:]
    is_tied, ties = values == last, least(where(x == last, arange(n), n))
    places = maximum(op.CumSum(is_tied.to(np.int64), -1) - 1, 0)
    indices = where(is_tied, op.GatherElements(ties, places, axis=-1), indices)
    # Each run of equal values gets an offset, so that one sort orders the indices within all runs.
    repeats = (values == cat([values[..., :1], values[..., :-1]], -1)) & (arange(count) > 0)
    if surely(n * count < _INT32_END):
        offsets = op.CumSum(where(repeats, 0, n), -1) - n
        return [y.moveaxis(-1, axis) for y in (values, least(offsets + indices) - offsets)]
    # Too many offsets would overflow 32 bits, so lone values get none, and stay out of that sort.
    in_run = repeats | cat([repeats[..., 1:], repeats[..., :1]], -1)
    runs = op.CumSum((in_run & ~repeats).to(np.int64), -1)
    check(
        runs < (_INT32_END - 1) // maximum(n, 1),
        "a TopK's repeated values times its length must be below 2**31",
    )
    keys = least(where(in_run, runs * n + indices, _INT32_END - 1))
    ordered = op.GatherElements(keys, maximum(op.CumSum(in_run.to(np.int64), -1) - 1, 0), axis=-1)
    return [y.moveaxis(-1, axis) for y in (values, where(in_run, ordered - runs * n, indices))]


def positive_scores(site: Site) -> Results:
    """The runtime drops the boxes whose scores are not positive.

    So each score is replaced by its rank, and by 0 if it does not pass the threshold.
    """
    scores, threshold = site["scores"], site["score_threshold"]
    if threshold is not None and (number(site.call.inputs[4]) or 0) > 0:
        return None
    n = scores.shape[2]
    padded = scores.pad(2, 0, 1, -np.inf)  # A TopK must take something.
    order = op.TopK(padded, tensor([n + 1]), outputs=2)[1]
    descending = (n + 1 - arange(n + 1)).to(np.float32).expand(*padded.shape)
    ranks = op.ScatterElements(padded, order, descending, axis=2)[..., :n]
    ranks = ranks if threshold is None else where(scores > threshold.reshape(), ranks, 0)
    return site.again({1: ranks, 4: full([1], 0.5, np.float32)})


WORKAROUNDS: list[Workaround] = [unstable_sorts, positive_scores]
