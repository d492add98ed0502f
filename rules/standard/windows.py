"""Where the windows of ONNX's pools and convolutions lie."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from graphfix.language import Dim, Refusal, Tensor, arange, check, maximum, minimum, op, surely, tensor

from ..common.checks import check_lengths
from ..common.constraints import min_rank

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Images: TypeAlias = Annotated[Tensor, min_rank(3)]


class Sliding(NamedTuple):
    """The windows along one axis, and how many they are."""

    axis: int
    length: Dim
    size: int
    stride: int
    dilation: int
    before: Dim
    after: Dim
    windows: Dim

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def taps(self) -> Tensor:
        """The positions [window, tap]."""
        return arange(self.windows)[:, None] * self.stride - self.before + arange(self.size) * self.dilation

    def divisors(self, count_include_pad: bool) -> Tensor:
        """How many elements each window's mean is over."""
        first, end = (-self.before, self.length + self.after) if count_include_pad else (0, self.length)
        return maximum(((self.taps >= first) & (self.taps < end)).sum(1), 1)

    def slices(self, padded: Tensor) -> list[Tensor]:
        """For each tap, its element of every window."""
        check(padded.shape[self.axis] >= self.span, "the kernel must not be larger than the padded input")
        head = (slice(None),) * self.axis
        starts = range(0, self.span, self.dilation)
        return [padded[*head, start : start + 1 - self.span or None : self.stride] for start in starts]


@dataclass(frozen=True)
class Geometry:
    """The attributes that place the windows."""

    kernel_shape: Sequence[int]
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    auto_pad: AutoPad = "NOTSET"
    ceil_mode: bool = False

    def check(self, x: Tensor) -> None:
        steps = {name: given for name in ("strides", "dilations") if (given := getattr(self, name))}
        check_lengths(x.ndim - 2, kernel_shape=self.kernel_shape, **steps)
        check_lengths(2 * (x.ndim - 2), **({"pads": self.pads} if self.pads else {}))
        for name, numbers in {"kernel_shape": self.kernel_shape, **steps}.items():
            check(min(numbers) > 0, f"`{name}` must be at least 1")

    def axes(self, x: Tensor) -> list[Sliding]:
        self.check(x)
        ones = [1] * len(self.kernel_shape)
        strides, dilations = self.strides or ones, self.dilations or ones
        rows, found = zip(x.shape[2:], self.kernel_shape, strides, dilations, strict=True), []
        for index, (length, size, stride, dilation) in enumerate(rows):
            span = (size - 1) * dilation + 1
            before, after = self._padding(index, length, span, stride)
            room = length + before + after - span
            if self.auto_pad.startswith("SAME"):
                count = (length + stride - 1) // stride
            elif self.ceil_mode:  # The last window may not start in the padding.
                count = minimum((room + stride - 1) // stride, (length + before - 1) // stride) + 1
            else:  # onnxruntime rounds towards zero, so a kernel may overhang by less than a stride.
                count = room // stride + 1 if surely(room >= 0) else op.Div(tensor(room), stride) + 1
            if surely(count < 1):
                raise Refusal("the kernel is larger than the input")
            found.append(Sliding(2 + index, length, size, stride, dilation, before, after, count))
        return found

    def along(self, *indices: int | None) -> dict[str, Any]:
        """The attributes for just these of its axes. None stands for a new one, whose windows are 1 long."""
        rank = len(self.kernel_shape)

        def picked(numbers: Sequence[int], idle: int) -> list[int]:
            return [idle if index is None else numbers[index] for index in indices if numbers]

        return {
            "kernel_shape": picked(self.kernel_shape, 1),
            "strides": picked(self.strides, 1) or None,
            "dilations": picked(self.dilations, 1) or None,
            "pads": picked(self.pads[:rank], 0) + picked(self.pads[rank:], 0) or None,
            "auto_pad": None if self.auto_pad == "NOTSET" else self.auto_pad,
            "ceil_mode": self.ceil_mode or None,
        }

    def _padding(self, index: int, length: Dim, span: int, stride: int) -> tuple[Dim, Dim]:
        if self.auto_pad.startswith("SAME"):
            if span > self.kernel_shape[index]:
                raise Refusal("ONNX and onnxruntime pad a dilated window differently; give it `pads`")
            total = (length - 1) // stride * stride + span - length
            if span < stride - 1:  # onnxruntime crops by half of a negative total, and others do not.
                check(total >= -1 - (self.auto_pad == "SAME_LOWER"), "`auto_pad` may not crop the input")
            total = maximum(total, 0)
            before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
            return before, total - before
        pads = self.pads if self.auto_pad == "NOTSET" else ()
        if not pads:
            return 0, 0
        return pads[index], pads[len(self.kernel_shape) + index]


def padded(x: Tensor, axes: Sequence[Sliding], value: float = 0) -> Tensor:
    """By one Pad, if the windows need any."""
    pads: list[Dim] = [0] * (2 * x.ndim)
    for sliding in axes:
        pads[sliding.axis :: x.ndim] = sliding.before, sliding.after
    return x if all(surely(n == 0) for n in pads) else op.Pad(x, pads, tensor(value, x.dtype))
