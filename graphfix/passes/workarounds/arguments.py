"""Giving a node its arguments in the one form that a runtime reads rightly."""

from functools import reduce
from itertools import zip_longest

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ...builder.builder import current
from ...errors import Refusal
from ...graph.flow import reads_values
from ...graph.ir import Call
from ...language import Tensor, check, full, maximum, minimum, op, tensor, where
from ...standard.profile import extremes
from ...standard.schemas import schema_of
from ...tensors.tensor import aval_of, product, value_of
from .site import Results, Site, Workaround

_EXACT_IN_FLOAT32 = 2**24
_MOVING = ("Expand", "Gather", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze")
_FINDING = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK")


def defaults(site: Site) -> Results:
    """The runtime needs the attributes written out that ONNX has defaults for."""
    signature = schema_of(site.call)
    assert signature is not None
    known = dict(signature.defaults)
    if "kernel_shape" in signature.attributes:
        kernel = site["kernel_shape"] or list(site["W"].shape[2:])
        known["strides"] = [1] * len(kernel)
        known |= {"kernel_shape": kernel} if all(isinstance(size, int) for size in kernel) else {}
    if site.call.op == "ConstantOfShape":
        known["value"] = numpy_helper.from_array(np.zeros(1, np.float32))
    missing = {name: x for name, x in known.items() if name in signature.attributes.keys() - site.call.attrs}
    return site.again(**missing) if missing else None


def absent_inputs(site: Site) -> Results:
    """The runtime counts an input that is left out at the end, or is not used, as given."""
    if site.call.op == "Pad" and site["mode"] != "constant" and site["constant_value"] is not None:
        return site.again({2: None})
    if (
        site.call.op.startswith("Reduce")
        and site.call.inputs[-1].aval.shape == (0,)
        and len(site.operands) == 2
    ):
        return site.again({1: None})
    return site.again() if site.call.inputs[-1].absent else None


def negative_axes(site: Site) -> Results:
    """The runtime does not count this axis from the back."""
    return site.again(axis=site.operands[0].axis(site["axis"])) if site["axis"] < 0 else None


def negative_indices(site: Site) -> Results:
    """The runtime does not count these indices from the back."""
    x, indices = site.operands[:2]
    if is_natural(indices):
        return None
    if site.call.op.endswith("ND"):
        first = site["batch_dims"] or 0
        sizes = tensor(x.shape[first:]).narrow(0, 0, indices.shape[-1])
    else:
        sizes = tensor(x.shape[site["axis"]]).to(indices.dtype)
    return site.again({1: where(indices < 0, indices + sizes, indices)})


def lone_indices(site: Site) -> Results:
    """The runtime fails to gather a scalar."""
    return (
        site.again({1: site.operands[1].unsqueeze(0)})[0].squeeze(0) if site.results[0].shape == () else None
    )


def flat_scatters(site: Site) -> Results:
    """The runtime scatters rightly only into the rows of a matrix."""
    x, indices, updates = site.operands
    depth = int(indices.shape[-1])
    check(product(x.shape) <= _EXACT_IN_FLOAT32, "the data must have at most 2**24 elements")
    if indices.ndim - 1 == depth:
        return None
    rows, width, count = product(x.shape[:depth]), product(x.shape[depth:]), product(indices.shape[:-1])
    sizes, strides = tensor(x.shape[:depth]), tensor([product(x.shape[k + 1 : depth]) for k in range(depth)])
    places = (indices if is_natural(indices) else where(indices < 0, indices + sizes, indices)) * strides
    flat = {0: x.reshape(rows, width), 1: places.sum(-1).reshape(count, 1), 2: updates.reshape(count, width)}
    return site.again(flat)[0].reshape(*x.shape)


def last_broadcasts(site: Site) -> Results:
    """The runtime does not broadcast the last operand unless it broadcasts the one before."""
    _, a, b = site.operands
    if set(aval_of(b).shape or ()) <= {1} or aval_of(b).shape in (aval_of(a).shape, site.results[0].shape):
        return None
    return site.again({2: b.expand(*a.shape)})


def broadcasts(site: Site) -> Results:
    """The runtime broadcasts these operands rightly only if the second is one number."""
    (a, b), shape = site.operands, site.results[0].shape
    changed = {0: _tied(a, b)} if aval_of(a).shape != shape else {}
    changed |= {1: b.expand(*a.shape)} if aval_of(b).shape not in (shape, ()) else {}
    return site.again(changed) if changed else None


def outer_comparisons(site: Site) -> Results:
    """The runtime compares the bits of floats where it broadcasts both operands."""
    (a, b), shape = site.operands, site.results[0].shape
    shapes = [aval_of(x).shape for x in (a, b)]
    if not a.is_floating or any(own == shape or set(own or ()) <= {1} for own in shapes):
        return None
    return site.again({0: a.expand(*b.shape)})


def scalar_operands(site: Site) -> Results:
    """The runtime computes nothing for a scalar here."""
    (x,) = site.operands
    return site.again({0: x.unsqueeze(0)})[0].squeeze(0) if aval_of(x).shape == () else None


def vectors(site: Site) -> Results:
    """The runtime multiplies only matrices."""
    a, b = site.operands
    if aval_of(a).shape is None or aval_of(b).shape is None or min(a.ndim, b.ndim) > 1:
        return None
    (y,) = site.again({0: a.unsqueeze(0) if a.ndim == 1 else a, 1: b.unsqueeze(1) if b.ndim == 1 else b})
    return y.squeeze(*[-2] * (a.ndim == 1), *[-1] * (b.ndim == 1))


def batch_broadcasts(site: Site) -> Results:
    """The runtime keeps the plan of a product without broadcasts when later sizes need them."""
    batches = [(aval_of(x).shape or ())[:-2] for x in site.operands]
    if any(set(batch) <= {1} for batch in batches) or all(
        isinstance(n, int) for n in (*batches[0], *batches[1])
    ):
        return None
    sizes = zip_longest(*(batch[::-1] for batch in batches), fillvalue=1)
    if not any((m == 1) != (n == 1) for m, n in sizes):
        return None
    a, b = site.operands
    return site.again({0: a.expand(*b.shape[:-2], 1, 1), 1: b.expand(*a.shape[:-2], 1, 1)})


def scalar_thresholds(site: Site) -> Results:
    """The runtime needs the count and the thresholds as vectors."""
    scalars = {index: x for index, x in enumerate(site.call.inputs) if x.aval.shape == () and not x.absent}
    return site.again({index: Tensor(x).unsqueeze(0) for index, x in scalars.items()}) if scalars else None


def pairs(site: Site) -> Results:
    """The runtime takes exactly two operands here."""
    return None if len(site.operands) == 2 else reduce(getattr(op, site.call.op), site.operands)


def first_axes(site: Site) -> Results:
    """The runtime does not normalise over the first axis."""
    x = site.operands[0]
    return (
        [y.squeeze(0) for y in site.again({0: x.unsqueeze(0)}, axis=1)] if x.axis(site["axis"]) == 0 else None
    )


def channel_slopes(site: Site) -> Results:
    """The runtime takes a constant slope to be one for each channel."""
    x, slope = site.operands
    shape = aval_of(slope).static_shape
    if aval_of(slope).data is None or shape is None:
        return None
    axes = {x.ndim - len(shape) + axis for axis, size in enumerate(shape) if size != 1}
    return None if axes <= {1} else where(x < 0, x * slope, x)


def absent_outputs(site: Site) -> Results:
    """The runtime needs all outputs of a recurrent layer."""
    arity = 3 if site.call.op == "LSTM" else 2
    if site.call.arity == arity and not (site.node and any(value.absent for value in site.node.results)):
        return None
    return [Tensor(value) for value in current().emit(site.call._replace(arity=arity))[: site.call.arity]]


def constant_states(site: Site) -> Results:
    """The runtime fails on a batch whose initial states it can work out beforehand."""
    x, weight, recurrence = site.operands[:3]
    states = {index: site[name] for index, name in ((5, "initial_h"), (6, "initial_c"))}
    known = {index: h for index, h in states.items() if h is None or not reads_values(value_of(h))}
    if not known or site["layout"] or aval_of(x).shape[1:2] == (1,):  # type: ignore[index]
        return None
    zeros = full([weight.shape[0], 1, recurrence.shape[2]], 0, x.dtype)
    columns = {5: x[:1, :, :1], 6: -x[:1, :, :1]}  # The two must not be one tensor either.
    return site.again({index: _tied(zeros if h is None else h, columns[index]) for index, h in known.items()})


def byte_casts(site: Site) -> Results:
    """The runtime crashes on a Cast of an input to uint8."""
    (x,) = site.operands
    if site["to"] != TensorProto.UINT8:
        return None
    if 0 in (aval_of(x).shape or ()):
        raise Refusal("on that of an empty tensor")
    return site.again({0: op.Neg(-x.to(np.int32))}) if value_of(x).producer is None else None


def narrow_constants(site: Site) -> Results:
    """The runtime crashes on an output that is an empty constant of 16 bits or less."""
    (x,), builder = site.operands, current()
    if aval_of(x).data is None or 0 not in x.shape or x.dtype.itemsize > 2:
        return None
    if x.dtype.kind in "bu":
        raise Refusal(f"it cannot cast an empty tensor to {x.dtype} either")
    wide, to = tensor(x.numpy().astype(np.float32)), helper.make_attribute("to", aval_of(x).dtype)
    return Tensor(builder.add(Call("Cast", builder.opset, [value_of(wide)], {"to": to}), site.results)[0])


def _tied(x: Tensor, other: Tensor) -> Tensor:
    """`x`, broadcast with the other in a way that no optimiser undoes."""
    return maximum(x, minimum(x, other))


def is_natural(indices: Tensor) -> bool:
    value = value_of(indices)
    while (node := value.producer) and node.operator in _MOVING:
        value = node.call.inputs[0]
    is_found = node is not None and node.operator in _FINDING and value is node.results[-1]
    return is_found or extremes(value)[0] >= 0 or extremes(value_of(indices))[0] >= 0


WORKAROUNDS: list[Workaround] = [
    defaults,
    absent_inputs,
    negative_axes,
    negative_indices,
    lone_indices,
    flat_scatters,
    last_broadcasts,
    outer_comparisons,
    broadcasts,
    scalar_operands,
    vectors,
    batch_broadcasts,
    scalar_thresholds,
    pairs,
    first_axes,
    channel_slopes,
    absent_outputs,
    constant_states,
    byte_casts,
    narrow_constants,
]
