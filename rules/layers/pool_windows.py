"""The windows of a pool along one axis, and their means and maxima, by Gather."""

from dataclasses import dataclass

from graphfix.language import Dim, Tensor, arange, check, maximum, minimum, surely, where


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
        index, divisor = arange(count), maximum(count, 1)  # A runtime may refuse 0 even for no elements.
        starts = index * length // divisor
        counts = ((index + 1) * length + (divisor - 1)) // divisor - starts
        width: Dim = maximum(counts.amax(), 1)  # So an empty axis fails in the Gather.
        width = int(width) if isinstance(length, int) and surely(counts > 0) else width
        return Windows(starts, counts, width, 1, counts)

    @staticmethod
    def strided(
        length: Dim, kernel: Dim, stride: Dim, padding: Dim, dilation: Dim, ceil_mode: bool
    ) -> "Windows":
        room = length + 2 * padding - (dilation * (kernel - 1) + 1)
        room += stride - 1 if ceil_mode else 0
        check(room >= 0, "the kernel must not be larger than the padded input")
        check(2 * padding <= kernel, "the padding must be at most half of the kernel")
        count = room // stride + 1
        if ceil_mode:  # The last window may not start in the padding.
            count = minimum(count, (length + padding - 1) // stride + 1)
        firsts = arange(count) * stride - padding
        skipped = (maximum(-firsts, 0) + (dilation - 1)) // dilation
        counts = minimum((length - 1 - firsts) // dilation + 1, kernel) - skipped
        if not (surely(padding == 0) or surely(dilation == 1)):
            check(counts > 0, "no dilated window may lie wholly in the padding")
        padded_counts = minimum(length + padding - firsts, kernel)
        return Windows(firsts + skipped * dilation, counts, kernel, dilation, padded_counts)

    @property
    def indices(self) -> Tensor:
        """[window, width]. A short window repeats its last element."""
        return self.starts[:, None] + minimum(arange(self.width), self.counts[:, None] - 1) * self.dilation

    @property
    def repeats(self) -> Tensor:
        """How often each index occurs. Repeats share their weight, as 0 would make NaN of an infinity."""
        last = self.counts[:, None] - 1
        return where(arange(self.width) < last, 1, self.width - last)

    def gather(self, x: Tensor, axis: int) -> Tensor:
        """`axis` becomes [window, width]."""
        return x.take(self.indices, axis)

    def sum(self, x: Tensor, axis: int, divisors: Tensor) -> Tensor:
        """Each window's sum over its divisor. Only the elements of a window touch its result."""
        return weighted_sum(x, self.indices, 1 / (self.repeats * divisors[:, None]).to(x.dtype), axis)

    def dense_sum(self, x: Tensor, axis: int, divisors: Tensor) -> Tensor:
        """The same by one MatMul, which copies nothing. But an infinity or NaN reaches every window."""
        offsets = arange(x.shape[axis]) - self.starts[:, None]
        matrix = ((offsets > -1) & (offsets < self.counts[:, None])).to(x.dtype) / divisors[:, None]
        if axis == x.ndim - 1:
            return x @ matrix.transpose(0, 1)
        return (matrix @ x.flatten(axis + 1)).unflatten(-1, *x.shape[axis + 1 :])


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """`x.take` of a vector of indices. Gather copies whole rows far faster than single elements."""
    if axis < x.ndim - 1 or x.ndim == 1:
        return x.take(indices, axis)
    return x.transpose(-1, -2).take(indices, -2).transpose(-1, -2)


def weighted_sum(x: Tensor, indices: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Along the axis, result i is the sum over j of weights[i, j] · x[indices[i, j]]."""
    if x.ndim == 1:
        return (x.take(indices, 0) * weights).sum(1)
    rows = x.transpose(axis, -2).take(indices, -2)
    return (weights[:, None] @ rows).squeeze(-2).transpose(axis, -2)
