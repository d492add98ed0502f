"""Faults in how a runtime counts a loop's steps, and takes the places to scatter to."""

import numpy as np

from ...builder.builder import current
from ...graph.ir import Call, Node, Value
from ...language import maximum, surely, where
from .site import Results, Site, Workaround


def scalar_counters(site: Site) -> Results:
    """The runtime gives a Loop's body the number of the step as a vector."""
    body = site.call.graphs["body"]
    counter = body.inputs[0]
    readers = [node for node in body.all_nodes() if counter in node.call.inputs]
    if not readers or counter.aval.shape != ():
        return None
    scalar, no_axes = Value(counter.name, counter.aval, generated=True), np.zeros(0, np.int64)
    for node in readers:
        node.rewire([scalar if value is counter else value for value in node.call.inputs])
    call = Call("Reshape", site.call.opset, [counter, current().literal(no_axes)])
    body.nodes.insert(0, Node(call, [scalar], f"{current().name_prefix}/Reshape"))
    return site.again()


def longer_indices(site: Site) -> Results:
    """The runtime takes no more updates along the axis than the data has places."""
    x, indices, _ = site.operands
    axis = x.axis(site["axis"])
    length, count = x.shape[axis], indices.shape[axis]
    if surely(count <= length):
        return None
    # What is out of range stays so.
    places = where(indices < 0, indices + length, where(indices < length, indices, indices + count))
    (y,) = site.again({0: x.pad(axis, 0, maximum(count - length, 0)), 1: places.to(indices.dtype)})
    return y.narrow(axis, 0, length)


WORKAROUNDS: list[Workaround] = [scalar_counters, longer_indices]
