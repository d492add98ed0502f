"""How many windows a convolution or a pool has along each axis, as onnxruntime counts them."""

from collections.abc import Sequence

from ..graph.facts import NO_FACTS
from ..graph.ir import Call
from ..graph.piecewise import maximum, minimum
from ..graph.sizes import UNKNOWN, Size, at_least, is_natural
from .schemas import argument, require

POOLS = ("AveragePool", "MaxPool", "LpPool")
_NO_IDLE_WINDOW_SINCE = 22


def geometry(call: Call, lengths: Sequence[Size], kernel: Sequence[Size]) -> tuple[list[int], ...]:
    """The strides, the dilations and the explicit pads."""
    rank, is_explicit = len(kernel), argument(call, "auto_pad") == "NOTSET"
    strides, dilations = (call.attribute(name, [1] * rank) for name in ("strides", "dilations"))
    pads = call.attribute("pads", [0] * 2 * rank) if is_explicit else [0] * 2 * rank
    fits = len(lengths) == len(strides) == len(dilations) == len(pads) / 2 == rank
    require(fits, "the input, kernel, strides, dilations and pads differ in their number of axes")
    require(min(strides, default=1) > 0, "the strides must be positive")
    return strides, dilations, pads


def overhangs(pool: Call) -> bool:
    """Whether a window is larger than the padded input, of static size. Few runtimes take that."""
    lengths, kernel = (pool.inputs[0].aval.static_shape or ())[2:], pool.attribute("kernel_shape")
    _, dilations, pads = geometry(pool, lengths, kernel)
    padded = (n + sum(pads[axis :: len(kernel)]) for axis, n in enumerate(lengths))
    return any(n <= step * (size - 1) for n, step, size in zip(padded, dilations, kernel, strict=True))


def window_counts(call: Call, lengths: Sequence[Size], kernel: Sequence[Size]) -> list[Size]:
    rank, mode = len(kernel), argument(call, "auto_pad")
    strides, dilations, pads = geometry(call, lengths, kernel)
    counts: list[Size] = []
    for axis, (length, size) in enumerate(zip(lengths, kernel, strict=True)):
        stride, before = strides[axis], pads[axis]
        room = length + before + pads[axis + rank] - dilations[axis] * (size - 1) - 1
        if mode.startswith("SAME"):
            agreed = dilations[axis] == 1 and not call.attribute("ceil_mode")
            counts.append((length + stride - 1) // stride if agreed else UNKNOWN)
        elif isinstance(room, int) and room < 0:
            counts.append(UNKNOWN)
        elif call.op not in POOLS:  # A convolution fails unless its kernel fits.
            counts.append(at_least(room // stride + 1, 1))
        elif call.attribute("ceil_mode"):
            counts.append(_rounded_up(call, room, length + before, stride))
        else:
            counts.append(_rounded_to_zero(room, stride))
    return counts


def _rounded_up(call: Call, room: Size, end: Size, stride: int) -> Size:
    """No window starts at the `end` of the input or beyond. ONNX's inference knows that from opset 22."""
    count = (room + stride - 1) // stride + 1
    if is_natural(end - 1 - (count - 1) * stride):
        return count
    return minimum(count, (end - 1) // stride + 1) if call.opset >= _NO_IDLE_WINDOW_SINCE else UNKNOWN


def _rounded_to_zero(room: Size, stride: int) -> Size:
    """So a kernel that overhangs the input by less than a stride still gives one window."""
    if stride == 1 or NO_FACTS.is_natural(room):
        return room // stride + 1
    return maximum(room // stride + 1, minimum((room + stride - 1) // stride + 1, 1))
