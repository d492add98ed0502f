"""The windows of a pool along one axis, and their means and maxima, by Gather."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, arange, maximum, minimum, surely, where


@dataclass(frozen=True)
class Windows:
    """Window i has `counts[i]` elements from `starts[i]` on, `dilation` apart. No count exceeds `width`."""

    starts: Tensor
    counts: Tensor
    width: Dim
    dilation: Dim
    padded_counts: Tensor
    """The counts with the padding included."""

    @staticmethod
    def adaptive(length: Dim, count: Dim) -> "Windows":
        """Window i runs from floor(i·length/count) to ceil((i+1)·length/count)."""
        index = arange(count)
        starts = index * length // count
        counts = ((index + 1) * length + (count - 1)) // count - starts
        width = int(counts.amax()) if isinstance(length, int) and surely(counts > 0) else counts.amax()
        return Windows(starts, counts, width, 1, counts)

    @staticmethod
    def strided(
        length: Dim, kernel: Dim, stride: Dim, padding: Dim, dilation: Dim, ceil_mode: bool
    ) -> "Windows":
        room = length + 2 * padding - (dilation * (kernel - 1) + 1)
        count = (room + (stride - 1 if ceil_mode else 0)) // stride + 1
        if ceil_mode:  # The last window may not start in the padding.
            count = minimum(count, (length + padding - 1) // stride + 1)
        if surely(count < 1):
            raise Refusal("the kernel is larger than the input")
        firsts = arange(count) * stride - padding
        skipped = (maximum(-firsts, 0) + (dilation - 1)) // dilation
        counts = minimum((length - 1 - firsts) // dilation + 1, kernel) - skipped
        padded_counts = minimum(length + padding - firsts, kernel)
        return Windows(firsts + skipped * dilation, counts, kernel, dilation, padded_counts)

    def gather(self, x: Tensor, axis: int) -> Tensor:
        """`axis` becomes [window, width]. A short window repeats its last element."""
        steps = minimum(arange(self.width), self.counts[:, None] - 1)
        return x.take(self.starts[:, None] + steps * self.dilation, axis)

    def sum(self, x: Tensor, axis: int, divisors: Tensor) -> Tensor:
        """Each window's sum over its divisor. Only the elements of a window touch its result."""
        if axis == x.ndim - 1:  # Gather copies whole rows far faster than single elements.
            return self.sum(x.moveaxis(-1, 0), 0, divisors).moveaxis(0, -1)
        windows = self.gather(x, axis)
        sums = self._weights(divisors, x.dtype)[:, None] @ windows.flatten(axis + 2)
        return sums.reshape(*windows.shape[: axis + 1], *x.shape[axis + 1 :])

    def dense_sum(self, x: Tensor, axis: int, divisors: Tensor) -> Tensor:
        """The same by one MatMul, which copies nothing. But an infinity or NaN reaches every window."""
        offsets = arange(x.shape[axis]) - self.starts[:, None]
        matrix = ((offsets > -1) & (offsets < self.counts[:, None])).to(x.dtype) / divisors[:, None]
        if axis == x.ndim - 1:
            return x @ matrix.transpose(0, 1)
        return (matrix @ x.flatten(axis + 1)).unflatten(-1, *x.shape[axis + 1 :])

    def _weights(self, divisors: Tensor, dtype: np.dtype[Any]) -> Tensor:
        """The repeats share their element's weight, since a weight of zero would make NaN of an infinity."""
        last = self.counts[:, None] - 1
        repeats = where(arange(self.width) < last, 1, self.width - last)
        return 1 / (repeats * divisors[:, None]).to(dtype)
