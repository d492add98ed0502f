"""Rare forms of common operators, which a limit could only bar together with the usual ones."""

import math

import numpy as np
from onnx import helper, numpy_helper

from ...builder.builder import current
from ...graph.abstract import AbstractValue
from ...graph.ir import Call
from ...language import Tensor, check, full, maximum, op, stack, surely, tensor
from ...standard.profile import extremes
from ...standard.schemas import argument, schema_of
from ...tensors.tensor import aval_of, value_of
from .site import Results, Site, Workaround, chain

_FAR_BACK = 1 - 2**31


def late_windows(site: Site) -> Results:
    """The runtime keeps a last window of `ceil_mode` that starts beyond the input."""
    if not site["ceil_mode"]:
        return None
    rank = len(kernel := site["kernel_shape"])
    pads, ones = site["pads"] or [0] * 2 * rank, [1] * rank
    sizes = (aval_of(site.operands[0]).shape or [None] * (2 + rank))[2:]
    rows = zip(sizes, kernel, site["strides"] or ones, site["dilations"] or ones, strict=True)
    for axis, (size, taps, stride, dilation) in enumerate(rows):
        overhang = pads[rank + axis] - (taps - 1) * dilation - 1
        rounding = -(size + pads[axis] + overhang) % stride if isinstance(size, int) else stride - 1
        if overhang + rounding >= 0:
            return _lowered(site)
    return None


def diagonals(site: Site) -> Results:
    """The runtime fails on a term that repeats a letter."""
    terms = site["equation"].partition("->")[0].replace(".", "").replace(" ", "").split(",")
    return _lowered(site) if any(len(set(term)) < len(term) for term in terms) else None


def resized_batches(site: Site) -> Results:
    """The runtime does not resize the first axis of an image or a volume."""
    x, before, after = site.operands[0], site.call.inputs[0].aval.shape, site.results[0].shape
    if before is None or after is None or len(before) < 4 or before[0] == after[0]:
        return None
    axes = [x.axis(axis) for axis in site["axes"] or range(x.ndim)]
    if 0 not in axes:
        return None
    given, unchanged = (site["scales"], 1) if site["sizes"] is None else (site["sizes"], x.shape[0])
    if surely(given[axes.index(0)] != unchanged):
        return _lowered(site)
    check(given[axes.index(0)] == unchanged, "a Resize must keep the first axis")
    return site.again()


def pad_axes(site: Site) -> Results:
    """The runtime moves a Transpose through a Pad without regard to its `axes`."""
    if site["axes"] is None:
        return None
    return _lowered(site) if aval_of(site["axes"]).data else site.fenced(site.operands[0])


def wide_pads(site: Site) -> Results:
    """The runtime takes a Pad into a pool, and then refuses a width that is not below the kernel's."""
    if (found := site.behind("Pad")) is None:
        return None
    x, (padding,) = found
    widest = extremes(argument(padding.call, "pads"))[1] + max(site["pads"] or [0])
    return site.again({0: op.Max(x, x)}) if min(site["kernel_shape"]) <= widest < math.inf else None


def padded_maxima(site: Site) -> Results:
    """The runtime takes a Pad of zeros into a MaxPool, whose own padding never wins."""
    if (found := site.behind("Pad")) is None or site.behind("Relu", "Pad"):
        return None
    x, (padding,) = found
    least, greatest = extremes(argument(padding.call, "constant_value"))
    may_be_zero = least <= 0 <= greatest or least > greatest  # A value that is left out has no elements.
    return site.again({0: op.Max(x, x)}) if may_be_zero else None


def deep_crops(site: Site) -> Results:
    """The runtime crashes where a negative width exceeds the size."""
    x, pads = site.operands[0], site["pads"]
    if not isinstance(pads, Tensor) or aval_of(pads).data is None or extremes(value_of(pads))[0] >= 0:
        return None
    if site["mode"] != "constant" or aval_of(x).static_shape is not None:
        return None
    (y,) = site.again({1: maximum(pads, 0)})
    axes = range(x.ndim) if site["axes"] is None else site["axes"].numpy().tolist()
    for axis, before, after in zip(axes, *np.maximum(-pads.numpy(), 0).reshape(2, -1).tolist(), strict=True):
        y = y.narrow(axis, before, y.shape[axis] - before - after) if before or after else y
    return y


def uneven_splits(site: Site) -> Results:
    """The runtime cannot make `num_outputs` parts of a run-time size."""
    x, count = site.operands[0], site["num_outputs"]
    if count is None or isinstance(size := x.shape[site["axis"]], int):
        return None
    most = (size + count - 1) // count
    sizes = stack([*[most] * (count - 1), size - most * (count - 1)], 0)
    attrs = {name: attribute for name, attribute in site.call.attrs.items() if name != "num_outputs"}
    return list(map(Tensor, current().emit(site.call._replace(attrs=attrs).on([*map(value_of, (x, sizes))]))))


def broadcast_weights(site: Site) -> Results:
    """The runtime needs a normalisation's weights in the whole normalised shape."""
    x, *weights = site.operands
    whole = (aval_of(x).shape or ())[site["axis"] :]
    shapes = [aval_of(weight).shape or () for weight in weights]
    if not any(len(shape) < len(whole) or (1 in shape and shape != whole) for shape in shapes):
        return None
    return site.again({1 + i: weight.expand(*x.shape[site["axis"] :]) for i, weight in enumerate(weights)})


def short_masks(site: Site) -> Results:
    """The runtime does not pad an attention mask that is shorter than the keys."""
    keys, past, mask = site["K"], site["past_key"], site["attn_mask"]
    if mask is None or site["nonpad_kv_seqlen"] is None:
        return None
    lack = keys.shape[-2] + (0 if past is None else past.shape[-2]) - mask.shape[-1]
    if surely(lack == 0):
        return None
    return site.again({3: mask.pad(-1, 0, lack, -np.inf if mask.is_floating else 0)})


def equal_overlaps(site: Site) -> Results:
    """The runtime also suppresses a box whose overlap equals the threshold, and needs the boxes' width."""
    boxes, given = site["boxes"], site["iou_threshold"]
    threshold = tensor([0], np.float32) if given is None else given
    count = tensor([0]) if site["max_output_boxes_per_class"] is None else site["max_output_boxes_per_class"]
    boxes = boxes if isinstance(boxes.shape[2], int) else boxes.reshape(*boxes.shape[:2], 4)
    return site.again({0: boxes, 2: count, 3: threshold + maximum(threshold * (3 * 2.0**-25), 2.0**-126)})


def cropped_data(site: Site) -> Results:
    """The runtime needs indices as large as the data on the other axes, and drops a Slice from 0 to that."""
    x, indices = site.operands
    own, theirs = aval_of(x).shape or (), aval_of(indices).shape or ()
    axes = [axis for axis in range(x.ndim) if axis != x.axis(site["axis"]) and own[axis] != theirs[axis]]
    if not axes:
        return None
    return site.again(
        {0: op.Slice(x, [_FAR_BACK] * len(axes), tensor([indices.shape[i] for i in axes]), axes)}
    )


def batched_weights(site: Site) -> Results:
    """The runtime cannot broadcast an operand of run-time sizes against a stack of constant matrices."""
    a, b = site.operands
    own, weights = aval_of(a).shape, aval_of(b).static_shape
    if own is None or weights is None or aval_of(b).data is None or aval_of(a).static_shape is not None:
        return None
    if (
        len(own) < 2
        or len(weights) < 3
        or own[-len(weights) : -2] == weights[:-2]
        or set(weights[:-2]) == {1}
    ):
        return None
    return site.again({0: a.expand(*weights[:-2], 1, 1)})


def column_biases(site: Site) -> Results:
    """The runtime takes a constant for a product's bias if it has as many elements, whatever its shape."""
    if (found := site.behind("MatMul")) is None:
        return None
    index = int(site.call.inputs[0] is value_of(found[0]))
    other, width = site.call.inputs[index].aval, (aval_of(found[0]).shape or ())[-1:]
    shape = other.static_shape
    if other.data is None or not shape or shape[-1:] == width or (math.prod(shape),) != width:
        return None
    return site.again({index: site.operands[index].expand(math.prod(shape))})


def empty_gathers(site: Site) -> Results:
    """The runtime crashes on indices that it can tell are empty."""
    x, indices = site.operands
    reshaping = chain(indices, "Reshape")
    if 0 not in ((reshaping[0].call.inputs[0].aval if reshaping else aval_of(indices)).shape or ()):
        return None
    axis = x.axis(site["axis"])
    return full([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]], 0, x.dtype)


def empty_products(site: Site) -> Results:
    """The runtime fails on a sum of no products."""
    a, b = site.operands
    if (0,) not in ((aval_of(a).shape or ())[-1:], (aval_of(b).shape or ())[-2:][:1]):
        return None
    return op.MatMul(a.pad(-1, 0, 1), b.pad(max(b.ndim - 2, 0), 0, 1))


def empty_constants(site: Site) -> Results:
    """The runtime reads an empty constant as a scalar, so the model makes it as it runs."""
    signature, builder, made = schema_of(site.call), current(), {}
    assert signature is not None
    if site.call.graphs:
        return None
    data = {
        x
        for parameter, x in signature.operands(site.call)
        if len(parameter.dtypes) > 1 and parameter.name != "roi"
    }
    for index, value in enumerate(site.call.inputs):
        if value in data and value.aval.data is not None and 0 in (shape := value.aval.static_shape or ()):
            fill = helper.make_attribute("value", numpy_helper.from_array(np.zeros(1, Tensor(value).dtype)))
            making = Call("ConstantOfShape", builder.opset, [value_of(tensor(list(shape)))], {"value": fill})
            (made[index],) = builder.add(making, [AbstractValue(value.aval.dtype, shape)])
    if not made:
        return None
    call = site.call.on([made.get(index, value) for index, value in enumerate(site.call.inputs)])
    return list(map(Tensor, builder.add(call, [AbstractValue(x.dtype, x.shape) for x in site.results])))


def _lowered(site: Site) -> Results:
    return list(map(Tensor, current().lower(site.call, site.results)))


WORKAROUNDS: list[Workaround] = [
    late_windows,
    diagonals,
    resized_batches,
    pad_axes,
    wide_pads,
    padded_maxima,
    deep_crops,
    uneven_splits,
    broadcast_weights,
    short_masks,
    equal_overlaps,
    cropped_data,
    batched_weights,
    column_biases,
    empty_gathers,
    empty_products,
    empty_constants,
]
