"""Average and max pooling: adaptive, or with a kernel and a stride that come from a shape. From opset 10."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, cond, op, rule, surely, tensor, where

from ..common.checks import check_lengths
from ..common.constraints import NaturalDim, PositiveDim, length
from ..reducing.reductions import check_not_empty, extreme
from ..tensors.shapes import volume
from .pool_windows import Windows

Sizes: TypeAlias = Sequence[Dim]
_OutputSize: TypeAlias = Annotated[Sequence[NaturalDim], length(1, 2, 3)]

_DENSE_WINDOWS = 32  # Up to this many along an axis, a dense MatMul is faster than gathering them.


@dataclass(frozen=True)
class _Pool:
    """The windows along each of a tensor's last axes."""

    windows: dict[int, Windows]
    standard: dict[str, Any] | None
    """The attributes of the standard pool that has exactly these windows, if there is one."""
    whole: bool
    """Whether there is just one window, of everything."""


@rule(*(f"aten::adaptive_avg_pool{n}d.default" for n in "123"))
@rule("aten::_adaptive_avg_pool2d.default", "aten::_adaptive_avg_pool3d.default")
def adaptive_avg_pool(x: Tensor, output_size: _OutputSize) -> Tensor:
    """AveragePool where the windows are equal and evenly spaced, else a Gather and a weighted sum."""
    return _average(x, _adaptive(x, output_size))


@rule(*(f"aten::adaptive_max_pool{n}d.default" for n in "123"))
def adaptive_max_pool(x: Tensor, output_size: _OutputSize) -> tuple[Tensor, Tensor]:
    """MaxPool where the windows are equal and evenly spaced, else a Gather and a ReduceMax."""
    return _largest(x, _adaptive(x, output_size))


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
        """With a run-time kernel: a mean if it covers everything, else a Gather and a weighted sum."""
        pool = _strided(x, rank, kernel_size, stride, padding, (1,), ceil_mode)
        return _average(x, pool, count_include_pad, divisor_override)

    return avg_pool


def _max_pool(rank: int) -> Callable[..., tuple[Tensor, Tensor]]:
    @rule(f"aten::max_pool{rank}d.default", f"aten::max_pool{rank}d_with_indices.default")
    def max_pool(
        x: Tensor,
        kernel_size: Sequence[PositiveDim],
        stride: Sequence[PositiveDim] = (),
        padding: Sequence[NaturalDim] = (0,),
        dilation: Sequence[PositiveDim] = (1,),
        ceil_mode: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """With a run-time kernel: a ReduceMax, after a Gather unless it covers everything."""
        return _largest(x, _strided(x, rank, kernel_size, stride, padding, dilation, ceil_mode))

    return max_pool


avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))


def _adaptive(x: Tensor, sizes: Sizes) -> _Pool:
    axes = dict(zip(_last_axes(x, len(sizes)), sizes, strict=True))
    windows = {axis: Windows.adaptive(x.shape[axis], count) for axis, count in axes.items()}
    even = [_evenly_spaced(x.shape[axis], count) for axis, count in axes.items()]
    standard = None
    if None not in even:
        kernel, strides = zip(*filter(None, even), strict=True)
        standard = {"kernel_shape": kernel, "strides": strides, "pads": [0] * 2 * len(sizes)}
    return _Pool(windows, standard, whole=all(surely(count == 1) for count in sizes))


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
    lists = [
        [*sizes] * (rank if len(sizes) == 1 else 1) for sizes in (kernel, stride or kernel, padding, dilation)
    ]
    kernel, stride, padding, dilation = lists
    check_lengths(rank, kernel_size=kernel, stride=stride, padding=padding, dilation=dilation)
    axes = _last_axes(x, rank)
    windows = {
        axis: Windows.strided(x.shape[axis], k, s, p, d, ceil_mode)
        for axis, k, s, p, d in zip(axes, *lists, strict=True)
    }
    # Runtimes disagree about the last window of ceil_mode.
    static = not ceil_mode and all(isinstance(size, int) for sizes in lists for size in sizes)
    standard = {
        "kernel_shape": kernel,
        "strides": stride,
        "pads": [*padding, *padding],
        "dilations": dilation,
    }
    covers = all(surely(x.shape[axis] == size) for axis, size in zip(axes, kernel, strict=True))
    whole = covers and all(surely(p == 0) and surely(d == 1) for p, d in zip(padding, dilation, strict=True))
    return _Pool(windows, standard if static else None, whole)


def _last_axes(x: Tensor, rank: int) -> range:
    if x.ndim - rank not in (1, 2):
        raise Refusal(f"a {rank}-D pool takes {rank + 1} or {rank + 2} axes, not {x.ndim}")
    return range(x.ndim - rank, x.ndim)


def _average(x: Tensor, pool: _Pool, include_pad: bool = False, divisor: Dim | None = None) -> Tensor:
    if not x.is_floating:
        raise Refusal("an average pool of integers is not supported; cast to float first")
    if divisor is None and pool.standard and _has_pool_kernel(x):
        attributes = {name: sizes for name, sizes in pool.standard.items() if name != "dilations"}
        return _batched(op.AveragePool, x, **attributes, count_include_pad=include_pad)
    wide = x if x.dtype == np.float64 else x.to(np.float32)
    if divisor is None and pool.whole:
        return wide.mean(*pool.windows, keepdim=True).to(x.dtype)

    def by(window_sum: Callable[[Windows, Tensor, int, Tensor], Tensor], order: int = 1) -> Tensor:
        result = wide
        for axis, windows in list(pool.windows.items())[::order]:
            counts = windows.padded_counts if include_pad else windows.counts
            result = window_sum(windows, result, axis, counts if divisor is None else tensor([1]))
        return result if divisor is None else result / divisor

    # A static graph stays free of If, which many accelerators lack.
    few = all(surely(windows.starts.shape[0] <= _DENSE_WINDOWS) for windows in pool.windows.values())
    if not few or all(isinstance(x.shape[axis], int) for axis in pool.windows):
        return by(Windows.sum).to(x.dtype)
    quick = by(Windows.dense_sum, order=-1)  # The last axis first is one large MatMul, not many small ones.
    is_right = (abs(quick.sum()) < np.inf) & (volume([x.shape[axis] for axis in pool.windows]) > 0)
    return cond(is_right, lambda: quick, lambda: by(Windows.sum), shortcut=True).to(x.dtype)


def _largest(x: Tensor, pool: _Pool) -> tuple[Tensor, Tensor]:
    """The maxima and their indices. Whichever the model does not use is dropped."""
    if pool.whole:
        check_not_empty(x, [*pool.windows])
        values = extreme(Tensor.amax, x, *pool.windows, keepdim=True)
    elif pool.standard and _has_pool_kernel(x):
        values = _batched(op.MaxPool, x, **{"dilations": [1] * len(pool.windows), **pool.standard})
    else:
        values = x
        for axis, windows in pool.windows.items():
            values = extreme(Tensor.amax, windows.gather(values, axis), axis + 1)
    return values, _argmax(x, pool)


def _argmax(x: Tensor, pool: _Pool) -> Tensor:
    """Where each window's first maximum or last NaN is, counted within its plane as PyTorch does."""
    first = min(pool.windows)
    total = x.flatten(first).shape[-1]
    places = arange(total).reshape(*[1] * first, *x.shape[first:])
    for axis, windows in pool.windows.items():
        candidates, origins = windows.gather(x, axis), windows.gather(places, axis)
        x = extreme(Tensor.amax, candidates, axis + 1)
        places = where(candidates < x.unsqueeze(axis + 1), total, origins).amin(axis + 1)
        if x.is_floating:
            places = where(op.IsNaN(x), where(op.IsNaN(candidates), origins, 0).amax(axis + 1), places)
    return places


def _has_pool_kernel(x: Tensor) -> bool:
    return x.dtype in (np.float32, np.float16)


def _batched(pool: Callable[..., Tensor], x: Tensor, **attributes: Any) -> Tensor:
    """ONNX's pools need a batch axis."""
    has_batch = x.ndim == len(attributes["kernel_shape"]) + 2
    return pool(x, **attributes) if has_batch else pool(x[None], **attributes).squeeze(0)
