"""Output shapes with symbolic arithmetic, for the operators where ONNX's inference has none or is wrong."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from ..graph.abstract import Shape
from ..graph.data import Array, Data
from ..graph.ir import Call, Value
from ..graph.piecewise import collapsed, less, maximum, minimum, select
from ..graph.sizes import UNKNOWN, Expr, Size, broadcast_of, derived, is_natural
from ..graph.weights import LARGE
from .reshaping import reshaped
from .schemas import Malformed, NotKnown, argument, integers, known, require, schema_of, sizes
from .windows import POOLS, geometry, window_counts

_Function = Callable[[Call], Sequence[Size] | None]
SHAPES: dict[str, _Function] = {}
"""The shape of an operator's outputs, or None if even the rank varies.

Raises `NotKnown` to leave it to ONNX's inference, or `Malformed`. The call has passed `Schema.check`.
"""

_BEYOND_ANY_SIZE = 2**62
_FAR = 2**31 - 1
_NOT_NUMBERS = (TensorProto.STRING, TensorProto.BOOL, TensorProto.COMPLEX64, TensorProto.COMPLEX128)


def _shape(*ops: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        SHAPES.update(dict.fromkeys(ops, function))
        return function

    return register


def dims(value: Value, least_rank: int = 0) -> list[Size]:
    if value.aval.shape is None:
        raise NotKnown
    if len(value.aval.shape) < least_rank:
        raise Malformed(f"{value.aval} must have at least {least_rank} axes")
    return list(value.aval.shape)


def broadcast(*shapes: Sequence[Size]) -> Shape:
    if len(shapes) == 2 and shapes[0] == shapes[1]:
        return tuple(shapes[1])
    rank = max(map(len, shapes))
    padded = [[*[1] * (rank - len(shape)), *shape] for shape in shapes]
    return tuple(reduce(_broadcast_pair, column) for column in zip(*padded, strict=True))


def slices(call: Call) -> list[tuple[int, Size, Size, int]]:
    """A Slice's axis, start, end and step for each axis that it names."""
    starts, ends = sizes(call, "starts") or [], sizes(call, "ends") or []
    axes = integers(call, "axes") or range(len(starts))
    steps = integers(call, "steps") or [1] * len(starts)
    require(all(steps), "a step is 0")
    return list(_together("the axes, starts, ends and steps", axes, starts, ends, steps))


def indices(length: int, start: int, end: int, step: int) -> range:
    """The indices that ONNX's Slice takes. Unlike Python, it clamps a backward start to the first element."""
    if step < 0 and end >= 2**31 - 1:  # onnxruntime reads this as "all the way", against the specification.
        raise Malformed("the end of a backward Slice is ambiguous")
    return range(length)[max(start, -length) if step < 0 else start : end : step]


def _broadcast_pair(a: Size, b: Size) -> Size:
    if a == 1 or a == b:
        return b
    if b == 1:
        return a
    if isinstance(a, int) and isinstance(b, int):
        raise Malformed(f"the sizes {a} and {b} do not broadcast")
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    return broadcast_of(a, b)


def _run_time_shape(call: Call, index: int) -> list[Size]:
    return list(known(call.inputs[index].aval.elements).flat)


def _axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Malformed(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def _together(what: str, *lists: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    if len({*map(len, lists)}) > 1:
        raise Malformed(f"{what} differ in number")
    return zip(*lists, strict=True)


@_shape("Abs", "Cos", "Erf", "Exp", "Neg", "Not", "Relu", "Sigmoid", "Sin", "Sqrt")
@_shape("Cast", "Clip", "Identity")
def _unchanged(call: Call) -> Sequence[Size]:
    return dims(call.inputs[0])


@_shape("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Min", "Max", "Sum", "Mean", "And", "Or", "Xor", "Where")
@_shape("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "PRelu")
def _elementwise(call: Call) -> Sequence[Size]:
    return broadcast(*map(dims, call.inputs))


@_shape("Expand")
def _expand(call: Call) -> Sequence[Size]:
    return broadcast(dims(call.inputs[0]), _run_time_shape(call, 1))


@_shape("ConstantOfShape")
def _constant_of_shape(call: Call) -> Sequence[Size]:
    return _run_time_shape(call, 0)


@_shape("Tile")
def _tile(call: Call) -> Sequence[Size]:
    pairs = _together("the axes and the repeats", dims(call.inputs[0]), _run_time_shape(call, 1))
    return [dim * times for dim, times in pairs]


@_shape("Range")
def _range(call: Call) -> Sequence[Size]:
    for aval in (value.aval for value in call.inputs):
        require(aval.static_shape in (None, (), (1,)), "each operand must be one number")
        require(aval.dtype not in _NOT_NUMBERS, "each operand must be a real number")
    if all(value.aval.data for value in call.inputs):
        require(len({value.aval.dtype for value in call.inputs}) == 1, "the operands differ in type")
        return [_constant_range(*(_numbers(value).flat[0] for value in call.inputs))]
    (start,), (limit,), (step,) = (_run_time_shape(call, index) for index in range(3))
    if isinstance(step, Expr) or step == 0:
        return [UNKNOWN]
    span = limit - start if step > 0 else start - limit
    return [maximum((span + (abs(step) - 1)) // abs(step), 0)]


def _constant_range(start: Any, limit: Any, step: Any) -> Size:
    """ONNX's inference divides in the operands' own precision, and onnxruntime in float64."""
    if not isinstance(step.item(), float):
        return max(-((start.item() - limit.item()) // step.item()), 0) if step else UNKNOWN
    with np.errstate(all="ignore"):
        spans = np.array([limit]) - start, np.array([limit], np.float64) - start
        counts = np.ceil([span.astype(kind) / step for span in spans for kind in (span.dtype, np.float64)])
    return max(int(counts[0, 0]), 0) if np.isfinite(counts).all() and (counts == counts[0]).all() else UNKNOWN


@_shape("Reshape")
def _reshape(call: Call) -> Sequence[Size]:
    return reshaped(call.inputs[0].aval.shape, _run_time_shape(call, 1), bool(call.attribute("allowzero")))


@_shape("Shape")
def _rank(call: Call) -> Sequence[Size]:
    return [len(dims(call.inputs[0])[call.attribute("start") : call.attribute("end")])]


@_shape("Flatten")
def _flatten(call: Call) -> Sequence[Size]:
    shape, axis = dims(call.inputs[0]), argument(call, "axis")
    return [math.prod(shape[:axis]), math.prod(shape[axis:])]


@_shape("Transpose")
def _transpose(call: Call) -> Sequence[Size]:
    shape, order = call.inputs[0].aval.shape, call.attribute("perm")
    if order is None:
        return dims(call.inputs[0])[::-1]
    if sorted(order) != list(range(len(order) if shape is None else len(shape))):
        raise Malformed(f"{order} is not an order of the axes of {call.inputs[0].aval}")
    return [UNKNOWN if shape is None else shape[axis] for axis in order]


@_shape("Unsqueeze")
def _unsqueeze(call: Call) -> Sequence[Size]:
    shape, axes = dims(call.inputs[0]), integers(call, "axes") or []
    for axis in sorted(_axis(axis, len(shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return shape


@_shape("Squeeze")
def _squeeze(call: Call) -> Sequence[Size] | None:
    shape, axes = dims(call.inputs[0]), integers(call, "axes")
    if not axes:
        return None if any(isinstance(dim, Expr) for dim in shape) else [dim for dim in shape if dim != 1]
    dropped = {_axis(axis, len(shape)) for axis in axes}
    return [dim for axis, dim in enumerate(shape) if axis not in dropped]


@_shape("Concat")
def _concat(call: Call) -> Sequence[Size]:
    axis, parts = call.attribute("axis"), list(map(dims, call.inputs))
    # onnxruntime ignores the other sizes of an empty part.
    parts = [part for part in parts if part[_axis(axis, len(part))] != 0] or parts
    columns = list(_together("the operands' axes", *parts))
    shape = [next((dim for dim in column if isinstance(dim, int)), column[0]) for column in columns]
    shape[axis] = collapsed(sum(columns[axis]))
    return shape


@_shape("Gather")
def _gather(call: Call) -> Sequence[Size]:
    shape = dims(call.inputs[0])
    axis = _axis(argument(call, "axis"), len(shape))
    return shape[:axis] + dims(call.inputs[1]) + shape[axis + 1 :]


@_shape("NonZero")
def _non_zero(call: Call) -> Sequence[Size]:
    """Known for a constant, and for the tensor of ones by which old opsets count in place of Range."""
    shape, node = dims(call.inputs[0]), call.inputs[0].producer
    fill, mask = None, call.inputs[0].aval
    if shape and mask.data and 0 < (mask.nbytes or 0) < LARGE:
        return [len(shape), int(np.count_nonzero(mask.data.array()))]
    if node is None or schema_of(node.call) is None:
        raise NotKnown
    if node.operator == "Expand":
        fill = node.call.inputs[0].aval.data
    elif node.operator == "ConstantOfShape" and "value" in node.call.attrs:
        fill = Data(node.call.attribute("value"))
    if not shape or fill is None or math.prod(fill.shape) != 1 or fill.array().item() != 1:
        raise NotKnown
    return [len(shape), math.prod(shape)]


@_shape("TopK")
def _top_k(call: Call) -> Sequence[Size]:
    shape = dims(call.inputs[0])
    counts = _run_time_shape(call, 1) if len(call.inputs) > 1 else [call.attribute("k")]
    require(len(counts) == 1, "k must be one number")
    shape[_axis(argument(call, "axis"), len(shape))] = counts[0]
    return shape


@_shape("Slice")
def _slice(call: Call) -> Sequence[Size]:
    shape = dims(call.inputs[0])
    for axis, start, end, step in slices(call):
        shape[axis] = _sliced(shape[_axis(axis, len(shape))], start, end, step)
    return shape


def _sliced(length: Size, start: Size, end: Size, step: int) -> Size:
    if isinstance(length, int) and isinstance(start, int) and isinstance(end, int):
        return len(indices(length, start, end, step))
    if step == -1 and start == -1 and isinstance(end, int) and end <= -_BEYOND_ANY_SIZE:
        return length
    if isinstance(end, int) and end >= _BEYOND_ANY_SIZE:
        end = length
    if step > 0 and is_natural(start, end - start, length - end):
        return (end - start + (step - 1)) // step
    if step < 0 or any(isinstance(x, int) and abs(x) >= _FAR for x in (start, end)):
        return derived("slice", length, start, end, step, natural=True)
    first = select(less(start, 0), maximum(length + start, 0), start)
    last = select(less(end, 0), length + end, minimum(length, end))
    return (maximum(last - first, 0) + (step - 1)) // step


@_shape("Pad")
def _pad(call: Call) -> Sequence[Size]:
    shape, pads = dims(call.inputs[0]), sizes(call, "pads") or []
    axes = integers(call, "axes") or range(len(shape))
    if len({_axis(axis, len(shape)) for axis in axes}) < len(axes):
        raise Malformed(f"the axes {axes} repeat")
    befores, afters = pads[: len(axes)], pads[len(axes) :]
    for axis, before, after in _together("the axes and their pads", axes, befores, afters):
        shape[axis] += before + after
    return shape


@_shape("MatMul")
def _matmul(call: Call) -> Sequence[Size]:
    a, b = (dims(value, 1) for value in call.inputs)
    inner = a[-1], b[-2 if len(b) > 1 else 0]
    if inner[0] != inner[1] and all(isinstance(dim, int) for dim in inner):
        raise Malformed(f"{call.inputs[0].aval} cannot be multiplied by {call.inputs[1].aval}")
    return [*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else [])]


@_shape("Einsum")
def _einsum(call: Call) -> Sequence[Size]:
    """Every axis broadcasts. ONNX's inference takes the first operand's size."""
    terms, arrow, result = call.attribute("equation").replace(" ", "").partition("->")
    lettered: dict[str, Size] = {}
    batches = []
    for term, value in _together("the terms and the operands", terms.split(","), call.inputs):
        (head, dots, tail), shape = term.partition("..."), dims(value)
        spare = slice(len(head), len(shape) - len(tail) if dots else len(head))
        batches.append(shape[spare])
        del shape[spare]
        for letter, size in _together("a term's letters and its axes", head + tail, shape):
            lettered[letter] = _broadcast_pair(lettered.get(letter, 1), size)
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in lettered if terms.count(letter) == 1))
    head, dots, tail = result.partition("...")
    if not {*head, *tail} <= lettered.keys():
        raise Malformed(f"the result {result!r} has a letter that no operand has")
    batch = broadcast(*batches) if dots else ()
    return [*(lettered[c] for c in head), *batch, *(lettered[c] for c in tail)]


def attention_shapes(call: Call) -> list[Sequence[Size]]:
    """Those of all its outputs. ONNX's inference computes with a run-time size as if it were 0."""
    q, k, v = map(dims, call.inputs[:3])
    require(len(q) == len(k) == len(v) in (3, 4), "the query, key and value must all have 3 axes, or 4")
    if is_packed := len(q) == 3:
        counts = [call.attribute(name) for name in ("q_num_heads", "kv_num_heads", "kv_num_heads")]
        require(all(counts), "operands of 3 axes need `q_num_heads` and `kv_num_heads`")
        q, k, v = ([x[0], n, x[1], x[2] // n] for x, n in zip((q, k, v), counts, strict=True))
    total = k[2] + (dims(past, 4)[2] if (past := argument(call, "past_key")) else 0)
    result = [q[0], q[2], q[1] * v[3]] if is_packed else [*q[:3], v[3]]
    return [result, [*k[:2], total, k[3]], [*v[:2], total, v[3]], [*q[:3], total]]


def _split(call: Call) -> list[Sequence[Size]]:
    """Of a run-time length. Where it does not divide, the last part is shorter or the node fails."""
    shape, parts = dims(call.inputs[0]), sizes(call, "split")
    axis, count = _axis(argument(call, "axis"), len(shape)), call.arity
    if isinstance(length := shape[axis], int) and not any(isinstance(part, Expr) for part in parts or ()):
        raise NotKnown
    if not parts and "num_outputs" in call.attrs:
        each = (length + count - 1) // count
        parts = [*[each] * (count - 1), length - each * (count - 1)]
    parts = parts or [length // count] * count
    require(len(parts) == count, "it must have an output for each part")
    return [[*shape[:axis], part, *shape[axis + 1 :]] for part in parts]


SEVERAL_SHAPES: dict[str, Callable[[Call], list[Sequence[Size]]]] = {
    "Attention": attention_shapes,
    "Split": _split,
}
"""For the operators whose outputs differ in shape."""


@_shape("DepthToSpace", "SpaceToDepth")
def _blocks(call: Call) -> Sequence[Size]:
    shape, block = dims(call.inputs[0]), call.attribute("blocksize")
    if len(shape) != 4 or block < 1 or call.inputs[0].aval.static_shape:
        raise NotKnown
    if call.op == "DepthToSpace":
        return [shape[0], shape[1] // block**2, shape[2] * block, shape[3] * block]
    return [shape[0], shape[1] * block**2, shape[2] // block, shape[3] // block]


@_shape("Conv")
def _conv(call: Call) -> Sequence[Size]:
    channels, _, *kernel = dims(call.inputs[1], 2)
    if call.inputs[0].aval.shape is None:
        return [UNKNOWN, channels] + [UNKNOWN] * len(kernel)
    return [dims(call.inputs[0], 2)[0], channels, *window_counts(call, dims(call.inputs[0])[2:], kernel)]


@_shape("DeformConv")
def _deform_conv(call: Call) -> Sequence[Size]:
    return [dims(call.inputs[0], 1)[0], dims(call.inputs[1], 1)[0], *dims(call.inputs[2])[2:]]


@_shape(*POOLS)
def _pool(call: Call) -> Sequence[Size]:
    shape, kernel = call.inputs[0].aval.shape, call.attribute("kernel_shape")
    if shape is None:
        return [UNKNOWN] * (2 + len(kernel))
    return [*shape[:2], *window_counts(call, shape[2:], kernel)]


@_shape("ConvTranspose")
def _conv_transpose(call: Call) -> Sequence[Size]:
    (batch, _, *lengths), (_, channels, *kernel) = dims(call.inputs[0], 2), dims(call.inputs[1], 2)
    rank, head = len(kernel), [batch, channels * argument(call, "group")]
    if "output_shape" in call.attrs or argument(call, "auto_pad") != "NOTSET":
        return [*head, *[UNKNOWN] * rank]
    strides, dilations, pads = geometry(call, lengths, kernel)
    extra = call.attribute("output_padding", [0] * rank)
    require(len(extra) == rank, "`output_padding` must have a number for each axis of the kernel")
    return head + [
        (lengths[i] - 1) * strides[i] + dilations[i] * (kernel[i] - 1) + 1 + extra[i] - sum(pads[i::rank])
        for i in range(rank)
    ]


@_shape("Resize", "Upsample")
def _resize(call: Call) -> Sequence[Size]:
    """ONNX's inference rounds sizes differently from runtimes, so it is never asked."""
    shape, scales = dims(call.inputs[0]), argument(call, "scales")
    axes = [_axis(axis, len(shape)) for axis in call.attribute("axes", range(len(shape)))]
    resized: Sequence[Size] = [UNKNOWN] * len(axes)
    with suppress(NotKnown):
        if wanted := sizes(call, "sizes"):
            resized = wanted if argument(call, "keep_aspect_ratio_policy") in (None, "stretch") else resized
        elif call.attribute("coordinate_transformation_mode") != "tf_crop_and_resize":
            require(scales, "it needs scales or sizes")
            factors = _numbers(scales)
            require(factors.dtype == np.float32 and factors.ndim == 1, "the scales must be a float32 vector")
            require(np.isfinite(factors).all(), "the scales must be finite")
            pairs = _together("the axes and the scales", axes, [*factors])
            resized = [_scaled(shape[axis], scale) for axis, scale in pairs]
    for axis, size in _together("the axes and the sizes", axes, resized):
        shape[axis] = size
    return shape


def _numbers(given: Value | list[float]) -> Array:
    return known(given.aval.data).array() if isinstance(given, Value) else np.array(given, np.float32)


def _scaled(length: Size, scale: float) -> Size:
    if float(scale).is_integer():
        return length * int(scale)
    if isinstance(length, Expr):
        return derived(("scale", float(scale)), length, natural=True)
    single, double = int(length * scale), int(length * float(scale))  # Runtimes differ in the precision.
    return single if single == double else UNKNOWN
