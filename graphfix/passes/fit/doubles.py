"""Showing that float32 can stand in for each float64 value, with guards where that depends on the inputs.

A value is either exact in float32, or off by a few roundings. The second kind may only end in a narrower
float, or in a comparison or a rounding to an integer that a guard finds clear of the edge.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from ...engine.narrowing import SUMS, in_floats
from ...errors import Refusal
from ...graph.abstract import AbstractValue
from ...graph.data import numpy_dtype
from ...graph.ir import Node, Value
from ...language import Tensor, check
from ...standard.families import COMPARISONS, EXTREMES, MOVES
from ...standard.ranges import Ranges, is_within
from ...tensors.tensor import value_of
from ..context import Context
from .editing import Editor

_DOUBLE = TensorProto.DOUBLE
_NARROW_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
_CHOOSING = MOVES | EXTREMES | {"Abs", "Neg"}
_BY_SIGN = ("IsNaN", "NonZero", "Shape", "Sign", "Size")
_TO_INTEGERS = ("Cast", "Ceil", "Floor", "Round")
_OF_EXACT = ("ArgMax", "ArgMin", "CastLike", "If", "IsInf", "Loop", "Scan", "Unique")
_FUNCTIONS = ("Atan", "Cos", "Erf", "Exp", "Log", "Sigmoid", "Sin", "Tanh")
_FUNCTION_ERROR = 4
_MAX_ERROR = 100
_MAX_LOSS = 16
"""By what factor a sum may be smaller than its terms."""
_MAX_FRACTION = 8
_MODERATE = 2.0**60
"""A product or a quotient of two numbers within this factor of 1 is a normal float32."""


class _Form(NamedTuple):
    error: float = 0
    """How many roundings of float32 it may be off by, relative to itself."""
    fraction: int | None = None
    """If it is exact and has at most so many bits behind the point."""
    is_clear: bool = False
    """It is one rounding of a quotient or a root of small integers, which never carries it across one."""


class _Inexact(Exception):
    pass


class DoubleGuards(Editor):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.ranges = Ranges.within(context.graph, {})
        self.forms = dict.fromkeys(context.graph.inputs, _Form(1))
        self.refused: set[Value] = set()
        verb = "computes float64 in float32" if _DOUBLE in self.profile.computes_in else "has no float64"
        self.why = f"{self.profile.name} {verb}"

    def visit(self, node: Node) -> None:
        for graph in node.call.graphs.values():
            with self.ranges.in_subgraph():
                self.subgraph(graph)
        self.keep(node)
        doubles = [value for value in node.results if value.aval.dtype == _DOUBLE]
        operands = [value for value in node.call.inputs if value.aval.dtype == _DOUBLE]
        if not (doubles or operands) or self.target.keeps(node.operator) or node.operator == "Constant":
            return
        try:
            form = self._result(node, operands)
            if form.error > _MAX_ERROR:
                raise _Inexact("it would be off by too many roundings")
            if form.error and any(value in self.builder.graph.outputs for value in doubles):
                raise _Inexact("it would round a float64 output")
        except _Inexact as cause:
            self.refused.update(doubles)
            if self.refused.isdisjoint(operands):
                step = f"compute this in float32 in the model, or pass --keep {node.call.op} to accept that"
                raise Refusal(f"{self.why}, and float32 is not exact here, as {cause}; {step}") from None
        else:
            self.forms.update(dict.fromkeys(doubles, form))

    def _form(self, value: Value) -> _Form:
        if value.aval.data and value not in self.forms:
            self.forms[value] = _of_constant(value.aval)
        return self.forms.get(value, _Form())

    def _result(self, node: Node, operands: Sequence[Value]) -> _Form:
        op, result, forms = node.operator, node.results[0], [*map(self._form, operands)]
        error, fractions = max((x.error for x in forms), default=0), [x.fraction for x in forms]
        fraction = None if None in fractions else max(filter(None, fractions), default=0)
        if op == "ConstantOfShape":
            return _of_constant(AbstractValue.of(node.call.attribute("value")))
        if op in ("Cast", "CastLike") and result.aval.dtype == _DOUBLE:
            source = node.call.inputs[0]
            if numpy_dtype(source.aval.dtype or _DOUBLE).kind in "biu":
                return self._whole(node, 0)
            return self._form(source) if source.aval.dtype == _DOUBLE else _Form()
        if op in _BY_SIGN or (op == "Cast" and result.aval.dtype in (*_NARROW_FLOATS, TensorProto.BOOL)):
            return _Form(0, 0)
        if op in _CHOOSING and node.call.attribute("reduction", "none") not in ("add", "mul"):
            if error and len(node.results) > 1 and op != "Split":
                raise _Inexact("it orders numbers that float32 has rounded")
            return _Form(error, fraction, op in ("Neg", "Reshape") and forms[0].is_clear)
        if op in COMPARISONS or op in _TO_INTEGERS:
            if error and not (op in _TO_INTEGERS and forms[0].is_clear):
                self._keep_clear(node, error)
            return self._whole(node, 0) if op in _TO_INTEGERS and result.aval.dtype == _DOUBLE else _Form()
        if op in ("Add", "Sub") and self.ranges.of(operands[1]) == (0, 0):  # As a guard's zero is.
            return forms[0]
        if op in _OF_EXACT and not error:
            return _Form()
        if fraction is not None and (needed := self._fraction(node, fractions)) is not None:
            return self._whole(node, needed)
        return self._rounded(node, operands, forms)

    def _fraction(self, node: Node, fractions: Sequence[int | None]) -> int | None:
        """The bits behind the point of a result that has finitely many."""
        op, bits = node.operator, [n or 0 for n in fractions]
        if op in ("Add", "CumSum", "Mod", "Range", "ReduceSum", "Sub", "Sum") or op in MOVES:
            return max(bits) if node.call.attribute("reduction") != "mul" else None
        if op == "Div" and (divisor := node.call.inputs[1].aval.data) and divisor.array().size == 1:
            mantissa, exponent = np.frexp(abs(divisor.array().item()))
            bits = [bits[0], max(int(exponent) - 1, 0) if mantissa == 0.5 else _MAX_FRACTION + 1]
        elif op not in ("MatMul", "Mul"):
            return None
        return sum(bits) if sum(bits) <= _MAX_FRACTION else None

    def _whole(self, node: Node, fraction: int) -> _Form:
        """Such a number is exact as long as it has no more than 24 bits."""
        result, limit = node.results[0], 2.0 ** (24 - fraction)
        if not is_within(bounds := self.ranges.of(result), (-limit, limit)):
            x = in_floats(node.call) if node.operator in SUMS else Tensor(result)
            check(~((x if bounds[0] >= 0 else abs(x)) >= limit), self.why)
            self.ranges.assume(result, (-limit, limit))
        return _Form(0, fraction)

    def _rounded(self, node: Node, operands: Sequence[Value], forms: Sequence[_Form]) -> _Form:
        op, errors = node.operator, [x.error for x in forms]
        is_last = all(x.operator == "Cast" for x in node.results[0].consumers)
        if op in ("Add", "Sub"):
            bounds = [self.ranges.of(value) for value in operands]
            signs = [(low >= 0) - (high <= 0) for low, high in bounds]
            if any(errors) and signs[0] * signs[1] != (1 if op == "Add" else -1):
                return self._unless_cancelled(node, max(errors))
            error = max(errors) + 1
        elif op in ("Div", "Mul", "Reciprocal", "Sqrt"):
            error = sum(errors) + 2  # A runtime may divide by a reciprocal.
        elif op == "Pow" and operands[0] is node.call.inputs[0] and self._is_small(node.call.inputs[1]):
            error = 2 * errors[0] + _FUNCTION_ERROR
        elif (op in _FUNCTIONS or op == "Pow") and not any(errors) and (is_last or op not in ("Exp", "Pow")):
            return _Form(_FUNCTION_ERROR)
        else:
            raise _Inexact("nothing bounds the error of this operator on these operands")
        for value, form in zip(operands, forms, strict=True):
            if form.fraction is None and (form.error or not is_last):
                x = abs(Tensor(value))
                check((x == 0) | ~((x < 1 / _MODERATE) | (x > _MODERATE)), self.why)
        is_clear = op in ("Div", "Sqrt") and all(x.fraction == 0 for x in forms)
        if is_clear and not is_within(self.ranges.of(operands[0]), (-(2**22), 2**22)):
            check(abs(Tensor(operands[0])) < 2**22, self.why)
        return _Form(error, None, is_clear)

    def _unless_cancelled(self, node: Node, error: float) -> _Form:
        """Of many sums one would always be near 0, so only a lone one is worth a guard."""
        if node.results[0].aval.static_shape not in ((), (1,)):
            raise _Inexact("it may cancel numbers that float32 has rounded")
        a, b, total = (abs(Tensor(x)) for x in (*node.call.inputs, *node.results))
        check(total * _MAX_LOSS >= a + b, f"{self.why}, which is too coarse for so small a difference")
        return _Form(_MAX_LOSS * error + 1)

    def _is_small(self, exponent: Value) -> bool:
        return not self._form(exponent).error and is_within(self.ranges.of(exponent), (-2, 2))

    def _keep_clear(self, node: Node, error: float) -> None:
        """The outcome must be the same at both ends of what the true operands may be."""
        margin, tensors = (error + 2) * 2.0**-23, [*map(Tensor, node.call.inputs)]
        if any(x.aval.data and x.aval.data.is_all(0) for x in node.call.inputs):
            return  # No rounding changes a sign.

        def outcome(change: float) -> Tensor:
            a, *b = (x * (1 + sign * change) for x, sign in zip(tensors, (1, -1), strict=False))
            return a < b[0] if b else Tensor(self.builder.emit(node.call.on([value_of(a)]))[0])

        check(outcome(margin) == outcome(-margin), f"{self.why}, which cannot tell so near the edge")


def _of_constant(aval: AbstractValue) -> _Form:
    assert aval.data is not None
    array = aval.data.array().astype(np.float64)
    with np.errstate(all="ignore"):
        is_exact = np.array_equal(array.astype(np.float32), array, equal_nan=True)
        magnitudes = abs(array[(array != 0) & np.isfinite(array)])
        scaled = (array * 2**bits for bits in range(_MAX_FRACTION + 1))
        fraction = next((bits for bits, x in enumerate(scaled) if (x % 1 == 0).all()), None)
    if is_exact:
        return _Form(0, fraction if (magnitudes < 2**24).all() else None)
    normal = np.finfo(np.float32)
    if not ((normal.tiny <= magnitudes) & (magnitudes <= normal.max)).all():
        raise _Inexact("a constant is beyond its range")
    return _Form(1)
