"""Saying a call in the terms of the next or the previous version of its operator. None means it cannot be."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np
from onnx import TensorProto

from ..graph.ir import Call, Value
from ..graph.sizes import UNKNOWN, Size
from .editing import constant, contents, with_attributes, with_inputs, without_attributes
from .reshaping import is_literal
from .schemas import NotKnown, argument, integers, sizes
from .shapes import attention_shapes, dims

_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
_COORDINATES = "coordinate_transformation_mode"


def never(call: Call) -> None:
    return None


def unless(name: str, *values: str) -> Callable[[Call], Call | None]:
    return lambda call: None if argument(call, name) in values else call


def without(name: str) -> Callable[[Call], Call]:
    return lambda call: without_attributes(call, name)


def one_output(call: Call) -> Call | None:
    return call if call.arity == 1 else None


def explicit_axis(call: Call) -> Call:
    """The default differs."""
    axis = argument(call, "axis")
    return call if isinstance(axis, Value) else with_attributes(call, axis=-2 if axis is None else axis)


def along_last_axis(call: Call) -> Call | None:
    """Before opset 13 these work on all the axes from `axis` on, together."""
    axis, shape = argument(call, "axis"), call.inputs[0].aval.shape
    last = axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:]))
    return with_attributes(call, axis=axis) if last else None


def whole_mask(call: Call) -> Call | None:
    """Since opset 24 a mask may be shorter than the keys."""
    mask = argument(call, "attn_mask")
    with suppress(NotKnown):
        return call if mask is None or dims(mask)[-1:] == [attention_shapes(call)[3][3]] else None
    return None


def count_as_vector(call: Call) -> Call:
    return with_attributes(without_attributes(call, "k"), K=[call.attribute("k")])


def count_as_attribute(call: Call) -> Call | None:
    count = contents(call.inputs[1])
    return (
        None
        if count is None or count.size != 1
        else with_attributes(call.on(call.inputs[:1]), k=count.item())
    )


def without_broadcasting(call: Call) -> Call | None:
    first, *others = (value.aval.shape for value in call.inputs)
    return (
        call
        if all(first is not None and UNKNOWN not in first and shape == first for shape in others)
        else None
    )


def without_steps(call: Call) -> Call | None:
    if (given := argument(call, "steps")) is None:
        return call
    steps = contents(given)
    return with_inputs(call, steps=None) if steps is not None and (steps == 1).all() else None


def reducing(call: Call) -> Call | None:
    """No axes used to mean all of them, always."""
    axes = argument(call, "axes")
    if axes is None or axes.aval.shape == (0,):
        return None if argument(call, "noop_with_empty_axes") else with_inputs(call, axes=None)
    return without_attributes(call, "noop_with_empty_axes")


def copying_zeros(call: Call) -> Call | None:
    """Without `allowzero`, a 0 stands for the input's size."""
    if not argument(call, "allowzero"):
        return call
    with suppress(NotKnown):
        wanted, own = sizes(call, "shape") or [], call.inputs[0].aval.shape
        if all(is_literal(own, axis, size) for axis, size in enumerate(wanted)):
            return without_attributes(call, "allowzero")
    return None


def counted_split(call: Call) -> Call:
    return call if argument(call, "split") else with_attributes(call, num_outputs=call.arity)


def uncounted_split(call: Call) -> Call | None:
    """Before opset 18, parts without sizes must be equal."""
    if "num_outputs" not in call.attrs:
        return call
    if not (shape := call.inputs[0].aval.shape):
        return None
    length, call = shape[argument(call, "axis")], without_attributes(call, "num_outputs")
    if length % call.arity == 0:
        return call
    if not isinstance(length, int):
        return None
    ends = np.minimum(np.arange(call.arity + 1) * -(-length // call.arity), length)
    return with_inputs(call, split=constant(np.diff(ends), TensorProto.INT64))


def padding_every_axis(call: Call) -> Call | None:
    if argument(call, "axes") is None:
        return call
    pads, axes = (contents(argument(call, name)) for name in ("pads", "axes"))
    if pads is None or axes is None or (shape := call.inputs[0].aval.shape) is None:
        return None
    if pads.size != 2 * axes.size or not _are_axes(axes.flat, len(shape)):
        return None
    widths = np.zeros((2, len(shape)), np.int64)
    widths[:, axes] = pads.reshape(2, -1)
    return with_inputs(call, pads=constant(widths.ravel(), TensorProto.INT64), axes=None)


def _are_axes(axes: Iterable[int], rank: int) -> bool:
    return all(-rank <= axis < rank for axis in axes)


def undilated(call: Call) -> Call | None:
    return without_attributes(call, "dilations") if set(call.attribute("dilations", [1])) == {1} else None


def plain_windows(call: Call) -> Call | None:
    """Without dilations, onnxruntime has another kernel, which fails where `auto_pad` crops the input."""
    if argument(call, "auto_pad").startswith("SAME"):
        lengths, kernel = _lengths(call), call.attribute("kernel_shape")
        for length, size, stride in zip(lengths, kernel, call.attribute("strides", kernel), strict=True):
            if size < stride and not (isinstance(length, int) and (length - 1) % stride < size):
                return None
    return undilated(call)


def _lengths(pool: Call) -> Sequence[Size]:
    shape = pool.inputs[0].aval.shape
    return [UNKNOWN] * len(pool.attribute("kernel_shape")) if shape is None else shape[2:]


def clipping_windows(call: Call) -> Call | None:
    """Before opset 19, onnxruntime up to 1.28 also counts what of a last window overhangs the padding."""
    if (plain := plain_windows(call)) is None or not call.attribute("ceil_mode"):
        return plain
    if not call.attribute("count_include_pad") or argument(call, "auto_pad").startswith("SAME"):
        return plain
    if not any(pads := call.attribute("pads", [])):
        return without_attributes(plain, "count_include_pad")
    rank = len(kernel := call.attribute("kernel_shape"))
    rooms = (n + pads[axis] + pads[axis + rank] - kernel[axis] for axis, n in enumerate(_lengths(call)))
    strides = call.attribute("strides", [1] * rank)
    return plain if all(room % stride == 0 for room, stride in zip(rooms, strides, strict=True)) else None


def without_idle_window(call: Call) -> Call | None:
    """Before opset 22, `ceil_mode` may add a window that starts beyond the input."""
    if not argument(call, "ceil_mode") or argument(call, "auto_pad").startswith("SAME"):
        return call
    rank = len(kernel := call.attribute("kernel_shape"))
    strides, dilations = (np.array(call.attribute(name, [1] * rank)) for name in ("strides", "dilations"))
    before, after = np.reshape(call.attribute("pads", [0] * 2 * rank), (2, rank))
    span = dilations * (np.array(kernel) - 1) + 1
    if (strides + after <= span).all():
        return call
    lengths = (call.inputs[0].aval.shape or ())[2:]
    if not lengths or not all(isinstance(length, int) for length in lengths):
        return None
    room = np.array(lengths) + before + after - span
    idle = -(-room // strides) * strides >= np.array(lengths) + before
    if not idle.any():
        return call
    return without_attributes(call, "ceil_mode") if (idle == (room % strides != 0)).all() else None


def explicitly_padded(call: Call) -> Call | None:
    """Opset 11 moved an odd padding's larger part to the other side."""
    return None if "output_shape" in call.attrs or argument(call, "auto_pad").startswith("SAME") else call


def idle_dropout(call: Call) -> Call | None:
    """Before opset 12 it never drops anything, and runtimes differ about its mask."""
    mode = argument(call, "training_mode")
    if mode is not None and ((training := contents(mode)) is None or training.any()):
        return None
    return one_output(call._replace(inputs=call.inputs[:1], attrs={}))


def per_tensor(call: Call) -> Call | None:
    return without_attributes(call, "axis") if call.inputs[1].aval.shape in ((), (1,)) else None


def typed_by_zero_point(call: Call) -> Call:
    if not (dtype := argument(call, "output_dtype")):
        return call
    shape = call.inputs[1].aval.static_shape
    if argument(call, "y_zero_point") is None and shape is not None:
        call = with_inputs(call, y_zero_point=constant(np.zeros(shape), dtype))
    return without_attributes(call, "output_dtype") if argument(call, "y_zero_point") else call


def typed_by_scale(call: Call) -> Call:
    same = argument(call, "output_dtype") == call.inputs[1].aval.dtype
    return without_attributes(call, "output_dtype") if same else call


def same_saturation(call: Call) -> Call | None:
    """Opset 24 saturates an infinity in the float8 types that have none; before, it became NaN."""
    like = call.inputs[-1].aval.dtype if call.op != "Cast" else call.attribute("to")
    dtype = call.attribute("output_dtype") or like
    if dtype in (TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ) and argument(call, "saturate"):
        return None
    return without_attributes(call, "round_mode")  # It concerns only a type that came with it.


def short_shift(call: Call) -> Call | None:
    """Before opset 28, a shift by the whole width is not defined."""
    shifts = contents(call.inputs[1])
    return call if shifts is not None and (shifts < 8 * shifts.itemsize).all() else None


def no_floored_floats(call: Call) -> Call | None:
    integral = call.inputs[0].aval.dtype not in (*_FLOATS, TensorProto.UNDEFINED)
    return call if integral or argument(call, "fmod") else None


def of_matrices(call: Call) -> Call | None:
    return call if len(call.inputs[0].aval.shape or ()) == 2 else None


def grid_sample_20(call: Call) -> Call:
    return with_attributes(call, mode=argument(call, "mode").removeprefix("bi"))


def grid_sample_16(call: Call) -> Call | None:
    if len(call.inputs[0].aval.shape or ()) != 4:
        return None
    mode = argument(call, "mode")
    return with_attributes(call, mode=mode if mode == "nearest" else f"bi{mode}")


def roi_align_16(call: Call) -> Call:
    return with_attributes(call, **{_COORDINATES: "output_half_pixel"})


def roi_align_10(call: Call) -> Call | None:
    unshifted = argument(call, _COORDINATES) == "output_half_pixel"
    return without_attributes(call, _COORDINATES) if unshifted else None


def resize_11(call: Call) -> Call | None:
    """At opset 10, onnxruntime's `nearest` rounds down where it enlarges and up where it shrinks."""
    call = with_attributes(call, roi=np.zeros(0, np.float32), **{_COORDINATES: "asymmetric"})
    if argument(call, "mode") != "nearest":
        return call
    scales = contents(call.inputs[1])
    if scales is None or scales.min() < 1 < scales.max():
        return None
    return with_attributes(call, nearest_mode="ceil" if scales.min() < 1 else "floor")


def resize_10(call: Call) -> Call | None:
    """At opset 10, runtimes agree only on repeating each pixel a whole number of times."""
    options = [argument(call, name) for name in ("mode", _COORDINATES, "nearest_mode")]
    scales = contents(argument(call, "scales"))
    if options != ["nearest", "asymmetric", "floor"] or scales is None or not scales.size or any(scales % 1):
        return None
    return with_inputs(call._replace(attrs={}), roi=None)


def without_empty_operands(call: Call) -> Call | None:
    """From opset 13, an operand of Resize that is not used is left out."""
    if argument(call, _COORDINATES) == "tf_half_pixel_for_nn":
        return None
    if argument(call, _COORDINATES) != "tf_crop_and_resize":
        call = with_inputs(call, roi=None)
    sizes = argument(call, "sizes")
    return with_inputs(call, **{"sizes" if sizes is None or sizes.aval.shape == (0,) else "scales": None})


def with_empty_operands(call: Call) -> Call:
    missing = [name for name in ("roi", "scales") if argument(call, name) is None]
    return with_inputs(call, **dict.fromkeys(missing, constant([], TensorProto.FLOAT)))


def scaling_every_axis(call: Call) -> Call | None:
    if argument(call, "sizes") is None:
        call = without_attributes(call, "keep_aspect_ratio_policy")
    if "axes" not in call.attrs:
        return call
    shape, axes = call.inputs[0].aval.shape, integers(call, "axes") or []
    name = "scales" if argument(call, "sizes") is None else "sizes"
    given = contents(operand := argument(call, name))
    if given is None or shape is None or argument(call, _COORDINATES) == "tf_crop_and_resize":
        return None
    if given.shape != (len(axes),) or not _are_axes(axes, len(shape)):
        return None
    whole = np.array(shape if name == "sizes" else [1] * len(shape), object)
    whole[axes] = given.tolist()
    if not all(isinstance(item, int | float) for item in whole):
        return None
    call = without_attributes(call, "axes")
    return with_inputs(call, roi=None, **{name: constant(whole, operand.aval.dtype)})
