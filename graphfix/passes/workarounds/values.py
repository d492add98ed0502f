"""Operators that a runtime gets wrong only for some values."""

import math

import numpy as np
from onnx import TensorProto

from ...builder.builder import current
from ...graph.abstract import AbstractValue
from ...graph.data import numpy_dtype
from ...graph.flow import reads_values
from ...graph.ir import Call
from ...language import Tensor, maximum, minimum, op, surely, tensor, where
from ...standard.guards import FAILING, GUARD
from ...tensors.tensor import aval_of, value_of
from .site import Results, Site, Workaround, number

_SYMBOLIC = ("Add", "Concat", "Div", "Equal", "Gather", "Max", "Min", "Mul", "Sub", "Where")
_LINEAR_FROM = 40
"""Softplus gives its operand from here, to the last place of a float64."""


def large_softplus(site: Site) -> Results:
    """The runtime overflows in a Softplus of a large number."""
    result = site.node and site.node.results[0]
    if result and result.name not in site.outputs and all(x.operator == "Tanh" for x in result.consumers):
        return None  # This is a Mish, where it does no harm.
    (x,) = site.operands
    return maximum(x, site.again({0: minimum(x, _LINEAR_FROM)})[0])


def whole_quotients(site: Site) -> Results:
    """The runtime divides by way of a reciprocal, so that a whole quotient may be rounded to the next."""
    is_rounded = site.call.op != "Cast" or (
        Tensor(site.call.inputs[0]).is_floating and site["to"] in (2, 3, 5, 6, 7)
    )
    if not is_rounded or (found := site.behind("Div")) is None:
        return None
    quotient, (division,) = found
    if (divisor := number(division.call.inputs[1])) and abs(math.frexp(divisor)[0]) == 0.5:
        return None
    a, b = map(Tensor, division.call.inputs)
    whole = op.Round(quotient)
    return site.again({0: where(whole * b == a, whole, quotient)})


def large_exponents(site: Site) -> Results:
    """The runtime clamps the operand of an Exp, which then neither overflows nor reaches 0."""
    (root,) = site.again({0: site.operands[0] * 0.5})
    return root * root


def trivial_powers(site: Site) -> Results:
    """The runtime gives NaN for an infinity to the power of 0, unless that is the only exponent."""
    base, exponent = site.operands
    if (
        aval_of(exponent).shape == ()
        or not base.is_floating
        or (aval_of(exponent).data and exponent.numpy().all())
    ):
        return None
    return where((exponent == 0) | (base == 1), 1, site.again()[0])


def truncating_truths(site: Site) -> Results:
    """The runtime casts to bool as if that were an integer."""
    (x,) = site.operands
    return x != 0 if site["to"] == TensorProto.BOOL and x.dtype != bool else None


def integer_squares(site: Site) -> Results:
    """The runtime has no kernel for the square of an integer."""
    a, b = site.operands
    return a * (a + 1) - a if value_of(a) is value_of(b) and not a.is_floating else None


def symbolic_integers(site: Site) -> Results:
    """The runtime holds sizes, and whatever is cast to int64, in a symbolic type that few operators take.

    A CastLike gives a real int64. Sums and products of sizes stay symbolic, so that the sizes may be too.
    """
    computes_values = any(map(reads_values, site.call.inputs))
    if site.call.op == "Cast":
        return _real(site.operands[0]) if site["to"] == TensorProto.INT64 and computes_values else None
    if site.call.op in _SYMBOLIC and not computes_values:
        return None
    integers = {index: x for index, x in enumerate(site.call.inputs) if x.aval.dtype == TensorProto.INT64}
    sizes = {index: x for index, x in integers.items() if x.aval.data is None and not reads_values(x)}
    return site.again({index: _real(Tensor(x)) for index, x in sizes.items()}) if sizes else None


def _real(x: Tensor) -> Tensor:
    builder, value = current(), value_of(x)
    call = Call("CastLike", builder.opset, [value, value_of(tensor(0))])
    aval = value.aval if x.dtype == np.int64 else AbstractValue(TensorProto.INT64, value.aval.shape)
    return Tensor(builder.once(("real", value), lambda: builder.add(call, [aval]))[0])


def crossed_bounds(site: Site) -> Results:
    """The runtime does not give the upper bound where the lower one is greater."""
    low, high = site["min"], site["max"]
    if not isinstance(low, Tensor) or not isinstance(high, Tensor) or not surely(low > high):
        return None
    return minimum(maximum(site.operands[0], low), high)


def saturating_casts(site: Site) -> Results:
    """The runtime clamps an integer to a narrower type, where ONNX drops the higher bits."""
    (x,), narrow = site.operands, numpy_dtype(site["to"])
    if (
        x.dtype.kind not in "iu"
        or narrow.kind not in "iu"
        or narrow.itemsize == 8
        or np.can_cast(x.dtype, narrow)
    ):
        return None
    if narrow.itemsize == 4 and not reads_values(value_of(x)):
        return None  # A size fits.
    least = int(np.iinfo(narrow).min)
    return site.again({0: op.Mod(x.to(np.int64) - least, 256**narrow.itemsize) + least})


def guards_by_scatter(site: Site) -> Results:
    """The runtime takes no guard that is a Reshape, since it needs all shapes before it runs.

    The guard's shape serves as the indices of a ScatterND, which are out of range where it would fail.
    """
    zero, shape = site.operands
    is_guard = site.node.operator == GUARD if site.node else aval_of(zero).static_shape == (1, 1)
    if not is_guard or aval_of(zero).data is None or aval_of(shape).data is not None:
        return None
    builder, indices = current(), where(shape == FAILING[0], shape, 0)
    call = Call("ScatterND", builder.opset, [value_of(x) for x in (zero, indices, tensor(0.0))])
    (result,) = builder.add(call, site.results)
    if site.node and result.producer:
        result.producer.name, result.producer.operator = site.node.name, GUARD
    return Tensor(result)


WORKAROUNDS: list[Workaround] = [
    large_softplus,
    whole_quotients,
    large_exponents,
    trivial_powers,
    truncating_truths,
    integer_squares,
    symbolic_integers,
    crossed_bounds,
    saturating_casts,
    guards_by_scatter,
]
