"""Faults at the ends of a Slice or a Range, which show once a dynamic axis is short."""

from ...graph.sizes import is_positive
from ...language import Tensor, maximum, minimum, surely, tensor, where
from .arguments import is_natural
from .site import Results, Site, Workaround


def early_starts(site: Site) -> Results:
    """The runtime wraps a start before the front of its axis round, where ONNX clamps it."""
    starts = site.operands[1]
    if is_natural(starts):
        return None
    sizes = _sliced_sizes(site)
    return None if surely(starts >= -sizes) else site.again({1: where(starts < -sizes, -sizes, starts)})


def early_ends(site: Site) -> Results:
    """The runtime wraps an end before the front of its axis round, where ONNX clamps it."""
    ends, steps = site.operands[2], site["steps"]
    if is_natural(ends) or _is_filled(site) or (steps is not None and not surely(steps > 0)):
        return None
    sizes = _sliced_sizes(site)
    return None if surely(ends >= -sizes) else site.again({2: where(ends < -sizes, 0, ends)})


def empty_strides(site: Site) -> Results:
    """The runtime takes one element from an empty range if the step is above 1."""
    steps = site["steps"]
    if steps is None or surely(steps == 1) or _is_filled(site):
        return None
    starts, ends = _clamped(site)
    return None if surely(starts < ends) else site.again({4: where(starts < ends, steps, 1)})


def crossed_ranges(site: Site) -> Results:
    """The runtime counts the steps to a limit that lies behind the start, where ONNX gives no elements."""
    start, limit, delta = site.operands
    if _is_filled(site):
        return None
    if surely(delta > 0):
        return None if surely(start <= limit) else site.again({1: maximum(start, limit)})
    if surely(delta < 0):
        return None if surely(start >= limit) else site.again({1: minimum(start, limit)})
    return site.again({1: where(delta > 0, maximum(start, limit), minimum(start, limit))})


def _is_filled(site: Site) -> bool:
    return (shape := site.results[0].shape) is not None and is_positive(*shape)


def _sliced_sizes(site: Site) -> Tensor:
    x, starts = site.operands[:2]
    axes = site["axes"] if site["axes"] is not None else tensor(list(range(int(starts.shape[0]))))
    return tensor(x.shape).take(axes, 0, signed=True).to(starts.dtype)


def _clamped(site: Site) -> list[Tensor]:
    """The starts and the ends of a forward Slice, from 0 to the sizes of their axes."""
    sizes = _sliced_sizes(site)
    near = (minimum(bounds, sizes) for bounds in site.operands[1:3])
    return [x if is_natural(x) else maximum(where(x < 0, x + sizes, x), 0) for x in near]


WORKAROUNDS: list[Workaround] = [early_starts, early_ends, empty_strides, crossed_ranges]
