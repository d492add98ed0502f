"""Operators that a runtime gets wrong only for an infinity or NaN.

A layer's result is taken to be finite, so an ordinary network pays nothing.
"""

from functools import reduce

import numpy as np
from onnx import TensorProto

from ...graph.data import numpy_dtype
from ...graph.ir import Call, Value
from ...graph.sizes import is_positive
from ...language import Tensor, check, op, tensor, where
from ...tensors.tensor import aval_of, product, value_of
from .site import Results, Site, Workaround, is_from_guards, reduced_axes

_LAYERS = {
    *("BatchNormalization", "Conv", "ConvTranspose", "DequantizeLinear", "Einsum", "Gemm", "GRU", "LSTM"),
    *("GroupNormalization", "InstanceNormalization", "LayerNormalization", "MatMul", "RNN"),
    *("Cos", "HardSigmoid", "Sigmoid", "Sin", "Softmax", "Tanh"),
}
_UNBOUNDED = {"Div", "Exp", "Log", "LogSoftmax", "Reciprocal", "Sqrt"}
_MAX_BYTES = 2**24
"""A larger constant is a weight, and is not read."""


def infinite_extremes(site: Site) -> Results:
    """The runtime gives the most extreme finite number where a maximum or minimum is infinite.

    Of the halved operand, only that number overflows when it is doubled again.
    """
    x = site.operands[0]
    if x.dtype != np.float32 or is_from_guards(value_of(x)):
        return None
    if _may_be_special(value_of(x)):
        y, *indices = site.again({0: x * 0.5})
        return [y * 2, *indices]
    axes, shape = reduced_axes(site.call) if site.call.op != "MaxPool" else [], aval_of(x).shape
    if axes is None or shape is None or all(is_positive(shape[axis]) for axis in axes):
        return None
    is_empty = tensor(product([x.shape[axis] for axis in axes])) == 0
    return site.again()[0] * where(is_empty, tensor(2, x.dtype), 1)


def lost_nans(site: Site) -> Results:
    """The runtime gives a number for NaN."""
    special = [x for x in site.operands if _may_be_special(value_of(x))]
    return reduce(lambda y, x: where(op.IsNaN(x), x, y), special, site.again()[0]) if special else None


def lost_infinities(site: Site) -> Results:
    """The runtime gives NaN for infinity, which this activation should pass on."""
    (x,) = site.operands
    return where(x == np.inf, x, site.again()[0]) if _may_be_special(value_of(x)) else None


def infinite_rectifiers(site: Site) -> Results:
    """The runtime gives NaN for the Relu of -inf."""
    (x,) = site.operands
    return where(x < 0, 0, x) if _may_be_special(value_of(x)) else None


def low_pools(site: Site) -> Results:
    """The runtime starts a MaxPool from -2**24.

    Below that, a second pool of the scaled operand serves. Its own start overflows when it is scaled back.
    """
    (x,) = site.operands
    if not _may_be_special(value_of(x)):
        return None
    (y,), (low,) = site.again(), site.again({0: x * 2.0**-105})
    return where(y > -(2.0**24), y, low * 2.0**105)


def saturated_doubles(site: Site) -> Results:
    """The runtime passes an infinite float64 in and out as the greatest float32."""
    (x,), to = site.operands, site.results[0].dtype
    if (
        not x.is_floating
        or (x.dtype == np.float64) == (to == TensorProto.DOUBLE)
        or not _may_be_special(value_of(x))
    ):
        return None
    (y,) = site.again()
    if y.is_floating:
        single = (y if x.dtype == np.float64 else x).to(np.float32)
        check(
            ~(abs(single) >= np.finfo(np.float32).max), "a float64 input or output must be finite in float32"
        )
    return y


def _may_be_special(start: Value) -> bool:
    """Whether an input, a constant or a function like Log can make it infinite or NaN."""
    pending, seen = [start], {start}
    while pending:
        aval, node = (value := pending.pop()).aval, value.producer
        if value.absent or (aval.dtype and numpy_dtype(aval.dtype).kind in "biu"):
            continue
        if aval.data is not None:
            if (aval.nbytes or 0) <= _MAX_BYTES and not np.isfinite(aval.data.array()).all():
                return True
        elif node is None or _is_unbounded(node.call):
            return True
        elif node.call.op not in _LAYERS and node.call.in_default_domain:
            pending += (x for x in node.call.inputs if x not in seen)
            seen.update(node.call.inputs)
    return False


def _is_unbounded(call: Call) -> bool:
    if call.op == "Div" and call.inputs[1].aval.data is not None:
        return not Tensor(call.inputs[1]).numpy().all()
    return call.op in _UNBOUNDED or bool(call.graphs)


WORKAROUNDS: list[Workaround] = [
    infinite_extremes,
    lost_nans,
    lost_infinities,
    infinite_rectifiers,
    low_pools,
    saturated_doubles,
]
