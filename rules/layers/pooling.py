"""Average and max pooling: the standard pool wherever it has the same windows, else gathers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from graphfix.language import (
    Dim,
    Refusal,
    Tensor,
    Unread,
    arange,
    check,
    cond,
    op,
    rule,
    surely,
    tensor,
    where,
)

from ..common.checks import check_if_known, check_lengths
from ..common.constraints import NaturalDim, PositiveDim, length
from ..reducing.reductions import check_not_empty, exact_sum, extreme
from ..tensors.shapes import volume
from .kernels import batched, has_kernel
from .pool_windows import Windows

Sizes: TypeAlias = Sequence[Dim]
_OutputSize: TypeAlias = Annotated[Sequence[NaturalDim], length(1, 2, 3)]

_DENSE_WINDOWS = 32  # Up to this many along an axis, a dense MatMul is faster than gathering them.


@dataclass(frozen=True)
class _Pool:
    """The windows along each of a tensor's last axes."""

    axes: range
    windows: Callable[[], dict[int, Windows]]
    """Built only where they are needed, since they take nodes and guards."""
    standard: dict[str, Any] | None
    """The attributes of the standard pool that has exactly these windows, if there is one."""
    whole: bool
    """Whether there is just one window, of everything."""
    overhangs: bool = False
    """Whether the windows overlap, and the standard pool lets one overhang an image that is too small."""


@rule(*(f"aten::adaptive_avg_pool{n}d.default" for n in "123"))
@rule("aten::_adaptive_avg_pool2d.default", "aten::_adaptive_avg_pool3d.default")
def adaptive_avg_pool(x: Tensor, output_size: _OutputSize) -> Tensor:
    """GlobalAveragePool, or AveragePool where the windows are even, else a Gather and a weighted sum."""
    pool = _adaptive(x, output_size)
    if pool.whole and has_kernel(x):
        return batched(op.GlobalAveragePool, x, len(pool.axes))
    return _average(x, pool)


@rule(*(f"aten::adaptive_max_pool{n}d.default" for n in "123"))
def adaptive_max_pool(
    x: Tensor, output_size: _OutputSize, *, unread: Unread = ()
) -> tuple[Tensor, Tensor | None]:
    """MaxPool where the windows are equal and evenly spaced, else a Gather and a ReduceMax."""
    pool = _adaptive(x, output_size)
    return _largest(x, pool), None if 1 in unread else _argmax(x, pool)


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    @rule(f"aten::avg_pool{rank}d.default")
    def avg_pool(
        x: Tensor,
        kernel_size: Sequence[PositiveDim],
        stride: Sequence[PositiveDim] = (),
        padding: Sequence[NaturalDim] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: Dim | None = None,
    ) -> Tensor:
        """AveragePool. With a run-time kernel: a mean if it covers everything, else a weighted sum."""
        pool = _strided(x, rank, kernel_size, stride, padding, (1,), ceil_mode)
        if pool.overhangs:  # The mean would count pixels that are not there, so it takes the windows' guard.
            pool.windows()
        return _average(x, pool, count_include_pad, divisor_override)

    return avg_pool


def _max_pool(rank: int, suffix: str = "") -> Callable[..., Tensor | tuple[Tensor, Tensor]]:
    @rule(f"aten::max_pool{rank}d{suffix}.default")
    def max_pool(
        x: Tensor,
        kernel_size: Sequence[PositiveDim],
        stride: Sequence[PositiveDim] = (),
        padding: Sequence[NaturalDim] = (0,),
        dilation: Sequence[PositiveDim] = (1,),
        ceil_mode: bool = False,
        *,
        unread: Unread = (),
    ) -> Tensor | tuple[Tensor, Tensor]:
        """MaxPool. With a run-time kernel: a ReduceMax, after a Gather unless it covers everything."""
        pool = _strided(x, rank, kernel_size, stride, padding, dilation, ceil_mode)
        return _with_indices(x, pool) if suffix and 1 not in unread else _largest(x, pool)

    return max_pool


avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
indexed_pool1d, indexed_pool2d, indexed_pool3d = (_max_pool(rank, "_with_indices") for rank in (1, 2, 3))


def _adaptive(x: Tensor, sizes: Sizes) -> _Pool:
    axes = _last_axes(x, len(sizes))
    counts = dict(zip(axes, sizes, strict=True))
    whole = all(surely(count == 1) for count in sizes)
    even = [None] if whole else [_evenly_spaced(x.shape[axis], count) for axis, count in counts.items()]
    standard = None
    if None not in even:
        kernel, strides = zip(*filter(None, even), strict=True)
        standard = {"kernel_shape": kernel, "strides": strides}
    return _Pool(
        axes, lambda: {a: Windows.adaptive(x.shape[a], n) for a, n in counts.items()}, standard, whole
    )


def _evenly_spaced(size: Dim, count: Dim) -> tuple[int, int] | None:
    """The kernel and the stride of adaptive windows, if they have them."""
    if not (isinstance(size, int) and isinstance(count, int) and 0 < count <= size):
        return None
    stride, rest = divmod(size, count)
    # With one element to spare every window is one longer. With more, the last one starts late.
    return (stride + rest, stride) if rest < 2 else None


def _strided(
    x: Tensor, rank: int, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> _Pool:
    is_layer = bool(stride) or all(surely(size <= 3) for size in kernel)
    lists = [
        [*sizes] * (rank if len(sizes) == 1 else 1) for sizes in (kernel, stride or kernel, padding, dilation)
    ]
    kernel, stride, padding, dilation = lists
    check_lengths(rank, kernel_size=kernel, stride=stride, padding=padding, dilation=dilation)
    axes = _last_axes(x, rank)
    rows = list(zip(axes, *lists, strict=True))

    def windows() -> dict[int, Windows]:
        return {axis: Windows.strided(x.shape[axis], k, s, p, d, ceil_mode) for axis, k, s, p, d in rows}

    whole = all(surely(x.shape[axis] == k) and surely(p == 0) and surely(d == 1) for axis, k, _, p, d in rows)
    if not all(isinstance(size, int) for sizes in lists for size in sizes):
        return _Pool(axes, windows, None, whole)
    for axis, k, s, p, d in rows:
        check(2 * p <= k, "the padding must be at most half of the kernel")
        room = 2 * p - d * (k - 1) - 1 + (s - 1 if ceil_mode else 0)
        check_if_known(x.shape[axis] >= -room, "the kernel must not be larger than the padded input")
        if p and d > 1:  # A window may lie wholly in the padding, which ONNX leaves open.
            Windows.strided(x.shape[axis], k, s, p, d, ceil_mode)
    standard: dict[str, Any] = {"kernel_shape": kernel, "strides": stride, "pads": [*padding, *padding]}
    standard |= {"dilations": dilation} if max(dilation) > 1 else {}
    standard |= {"ceil_mode": 1} if ceil_mode and max(stride) > 1 else {}
    overhangs = any(k - 2 * p > s > 1 for _, k, s, p, _ in rows)
    # `max_pool2d(x, x.shape[2:])` is a reduction, and a layer that happens to fit its image stays a layer.
    return _Pool(axes, windows, standard, whole and not is_layer, overhangs)


def _last_axes(x: Tensor, rank: int) -> range:
    if x.ndim - rank not in (1, 2):
        raise Refusal(f"a {rank}-D pool takes {rank + 1} or {rank + 2} axes, not {x.ndim}")
    return range(x.ndim - rank, x.ndim)


def _average(x: Tensor, pool: _Pool, include_pad: bool = False, divisor: Dim | None = None) -> Tensor:
    if not x.is_floating:
        return _whole_average(x, pool, include_pad, divisor)
    if divisor is None and pool.standard and has_kernel(x):
        return batched(op.AveragePool, x, len(pool.axes), **pool.standard, count_include_pad=include_pad)
    wide = x if x.dtype == np.float64 else x.to(np.float32)
    if divisor is None and pool.whole:
        return wide.mean(*pool.axes, keepdim=True).to(x.dtype)
    by_axis = pool.windows()

    def by(window_sum: Callable[[Windows, Tensor, int, Tensor], Tensor], order: int = 1) -> Tensor:
        result = wide
        for axis, windows in list(by_axis.items())[::order]:
            counts = windows.padded_counts if include_pad else windows.counts
            result = window_sum(windows, result, axis, counts if divisor is None else tensor([1]))
        return result if divisor is None else result / divisor

    # A static graph stays free of If, which many accelerators lack.
    few = all(surely(windows.starts.shape[0] <= _DENSE_WINDOWS) for windows in by_axis.values())
    if not few or all(isinstance(x.shape[axis], int) for axis in pool.axes):
        return by(Windows.sum).to(x.dtype)
    quick = by(Windows.dense_sum, order=-1)  # The last axis first is one large MatMul, not many small ones.
    is_right = (abs(quick.sum()) < np.inf) & (volume([x.shape[axis] for axis in pool.axes]) > 0)
    return cond(is_right, lambda: quick, lambda: by(Windows.sum), shortcut=True).to(x.dtype)


def _whole_average(x: Tensor, pool: _Pool, include_pad: bool, divisor: Dim | None) -> Tensor:
    """Of integers: the exact sum, and a quotient that is rounded towards zero."""
    total, count = x.to(np.int64), tensor(1)
    for axis, windows in pool.windows().items():
        is_inside = arange(windows.width) < windows.counts[:, None]
        total = exact_sum(
            windows.gather(total, axis) * is_inside.unsqueeze(*range(2, x.ndim - axis + 1)), axis + 1
        )
        count = count[..., None] * (windows.padded_counts if include_pad else windows.counts)
    return op.Div(total, count if divisor is None else divisor).to(x.dtype)


def _largest(x: Tensor, pool: _Pool) -> Tensor:
    if pool.whole:
        check_not_empty(x, [*pool.axes])
        return extreme(Tensor.amax, x, *pool.axes, keepdim=True)
    if pool.standard and has_kernel(x):
        return batched(op.MaxPool, x, len(pool.axes), **pool.standard)
    for axis, windows in pool.windows().items():
        x = extreme(Tensor.amax, windows.gather(x, axis), axis + 1)
    return x


def _with_indices(x: Tensor, pool: _Pool) -> tuple[Tensor, Tensor]:
    """MaxPool counts its indices through the whole tensor, and PyTorch within each plane."""
    if pool.standard and has_kernel(x):
        lead = [0] * (len(pool.axes) + 2 - x.ndim)
        with suppress(Refusal):  # The opset's MaxPool may lack these windows.
            values, places = op.MaxPool(x.unsqueeze(*lead), **pool.standard, outputs=2)
            places = places % volume([x.shape[axis] for axis in pool.axes])
            return values.squeeze(*lead), places.squeeze(*lead)
    return _largest(x, pool), _argmax(x, pool)


def _argmax(x: Tensor, pool: _Pool) -> Tensor:
    """Where each window's first maximum or last NaN is, counted within its plane as PyTorch does."""
    first = pool.axes[0]
    total = x.flatten(first).shape[-1]
    places = arange(total).reshape(*[1] * first, *x.shape[first:])
    for axis, windows in pool.windows().items():
        candidates, origins = windows.gather(x, axis), windows.gather(places, axis)
        x = extreme(Tensor.amax, candidates, axis + 1)
        places = where(candidates < x.unsqueeze(axis + 1), total, origins).amin(axis + 1)
        if x.is_floating:
            places = where(op.IsNaN(x), where(op.IsNaN(candidates), origins, 0).amax(axis + 1), places)
    return places
