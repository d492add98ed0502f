"""Giving a node its arguments in the one form that a runtime reads rightly."""

import numpy as np
from onnx import numpy_helper

from ...language import Tensor, check, surely, tensor, where
from ...standard.profile import extremes
from ...standard.schemas import schema_of
from ...tensors.tensor import aval_of, product, value_of
from .site import Results, Site, Workaround

_EXACT_IN_FLOAT32 = 2**24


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
    return site.again() if site.call.inputs[-1].absent else None


def negative_axes(site: Site) -> Results:
    """The runtime does not count this axis from the back."""
    return site.again(axis=site.operands[0].axis(site["axis"])) if site["axis"] < 0 else None


def negative_indices(site: Site) -> Results:
    """The runtime does not count these indices from the back."""
    x, indices = site.operands[:2]
    if _is_natural(indices):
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


def smaller_indices(site: Site) -> Results:
    """The runtime needs indices as large as the data on the other axes."""
    x, indices = site.operands
    own, theirs = aval_of(x).shape or (), aval_of(indices).shape or ()
    axes = [axis for axis in range(x.ndim) if axis != x.axis(site["axis"]) and own[axis] != theirs[axis]]
    for axis in axes:
        x = x.narrow(axis, 0, indices.shape[axis])
    return site.again({0: x}) if axes else None


def flat_scatters(site: Site) -> Results:
    """The runtime scatters rightly only into the rows of a matrix."""
    x, indices, updates = site.operands
    depth = int(indices.shape[-1])
    check(product(x.shape) <= _EXACT_IN_FLOAT32, "the data must have at most 2**24 elements")
    if indices.ndim - 1 == depth:
        return None
    rows, width, count = product(x.shape[:depth]), product(x.shape[depth:]), product(indices.shape[:-1])
    sizes, strides = tensor(x.shape[:depth]), tensor([product(x.shape[k + 1 : depth]) for k in range(depth)])
    places = (indices if _is_natural(indices) else where(indices < 0, indices + sizes, indices)) * strides
    flat = {0: x.reshape(rows, width), 1: places.sum(-1).reshape(count, 1), 2: updates.reshape(count, width)}
    return site.again(flat)[0].reshape(*x.shape)


def early_starts(site: Site) -> Results:
    """The runtime wraps a start before the front of its axis round, where ONNX clamps it."""
    x, starts = site.operands[:2]
    if _is_natural(starts):
        return None
    axes = site["axes"] if site["axes"] is not None else tensor(list(range(int(starts.shape[0]))))
    sizes = tensor(x.shape).take(axes, 0, signed=True).to(starts.dtype)
    return None if surely(starts >= -sizes) else site.again({1: where(starts < -sizes, -sizes, starts)})


def last_broadcasts(site: Site) -> Results:
    """The runtime does not broadcast the last operand unless it broadcasts the one before."""
    _, a, b = site.operands
    if set(aval_of(b).shape or ()) <= {1} or aval_of(b).shape in (aval_of(a).shape, site.results[0].shape):
        return None
    return site.again({2: b.expand(*a.shape)})


def broadcasts(site: Site) -> Results:
    """The runtime broadcasts these operands rightly only if the second is one number."""
    (a, b), shape = site.operands, site.results[0].shape
    changed = {0: a.expand(*b.shape)} if aval_of(a).shape != shape else {}
    changed |= {1: b.expand(*a.shape)} if aval_of(b).shape not in (shape, ()) else {}
    return site.again(changed) if changed else None


def norm_weights(site: Site) -> Results:
    """The runtime does not broadcast the scale and the bias."""
    x, *weights = site.operands
    axis, shape = x.axis(site["axis"]), aval_of(x).shape or ()
    lesser = {index: w for index, w in enumerate(weights, 1) if aval_of(w).shape != shape[axis:]}
    return site.again({index: w.expand(*x.shape[axis:]) for index, w in lesser.items()}) if lesser else None


def scalar_operands(site: Site) -> Results:
    """The runtime computes nothing for a scalar here."""
    (x,) = site.operands
    return site.again({0: x.unsqueeze(0)})[0].squeeze(0) if aval_of(x).shape == () else None


def _is_natural(indices: Tensor) -> bool:
    return extremes(value_of(indices))[0] >= 0


WORKAROUNDS: list[Workaround] = [
    defaults,
    absent_inputs,
    negative_axes,
    negative_indices,
    lone_indices,
    smaller_indices,
    flat_scatters,
    early_starts,
    last_broadcasts,
    broadcasts,
    norm_weights,
    scalar_operands,
]
