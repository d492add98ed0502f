"""Proving that a subgraph of light operators runs on whatever it gets where it would not have run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from onnx import TensorProto

from ...builder.builder import current
from ...errors import Refusal
from ...graph.abstract import Shape
from ...graph.data import numpy_dtype
from ...graph.ir import Call, Graph, Node, Value
from ...graph.sizes import Expr, Size
from ...language import Tensor
from ...standard.reshaping import is_literal
from ...standard.schemas import argument, integers
from ...tensors.tensor import aval_of, value_of
from ..binding import Argument
from .replay import Rehearsal, captures, rehearsing

_UNARY_NAMES = """
Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu
HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Sigmoid Sign
Sin Sinh Softplus Softsign Sqrt Tan Tanh
"""
_REDUCTION_NAMES = "ArgMax ArgMin ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
_BROADCASTING_NAMES = """
Add And BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul
Or Pow Sub Sum Where Xor
"""
UNARY, BROADCASTING = frozenset(_UNARY_NAMES.split()), frozenset(_BROADCASTING_NAMES.split())
REDUCTIONS = frozenset(_REDUCTION_NAMES.split())
_ARRANGING = {"Constant", "Flatten", "Shape", "Size", "Transpose", "Unsqueeze"}

_MODEST = 2**16
"""So many elements are no burden."""
_MODEST_PAD = 2**8


def is_total(graph: Graph, inputs: Sequence[Tensor], runs: Tensor) -> bool:
    """False where that is not proved. A heavy operator is better run on a witness, so none is looked at."""
    facts, condition = current().facts, aval_of(runs).condition
    with rehearsing((condition is not None and facts.given(1 - condition)) or facts):
        proof = _Proof(graph)
        proof.seen += [value.aval.shape or () for value in (*captures(graph), *map(value_of, inputs))]
        try:
            proof([Tensor(value_of(x).clone()) for x in inputs])
        except Refusal:
            return False
    return True


class _Proof(Rehearsal):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.facts = self.builder.facts
        self.seen: list[Shape] = []
        """The shapes of tensors that are in memory anyway, or not much larger than those."""

    def control_flow(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        raise Refusal("it is not looked into")

    def emit(self, node: Node, call: Call) -> Sequence[Value]:
        values = super().emit(node, call)
        if not all(value.aval.data for value in values):
            avals = [value.aval for value in (*call.inputs, *values) if not value.absent]
            is_known = all(x.shape is not None and x.dtype not in (0, TensorProto.STRING) for x in avals)
            if not (is_known and call.in_default_domain and self._runs(call, avals[-1].shape or ())):
                raise Refusal("it may fail")
            self.seen.append(avals[-1].shape or ())
        return values

    def _runs(self, call: Call, result: Shape) -> bool:
        shapes = [value.aval.shape or () for value in call.inputs]
        later = [value for value in call.inputs[1:] if not value.absent]
        are_constant = all(value.aval.data for value in later)
        match call.op:
            case "Clip":
                return not any(shapes[1:])
            case name if name in UNARY or name in _ARRANGING:
                return are_constant
            case name if name in REDUCTIONS or name in ("Softmax", "LogSoftmax"):
                return are_constant and (name == "ReduceSum" or self._above(0, shapes[0]))
            case name if name in BROADCASTING:
                divides = name in ("Div", "Mod") and numpy_dtype(later[0].aval.dtype).kind in "iu"
                return self._broadcast(shapes, result) and (not divides or self._lies(later[0], 1))
            case "Concat":
                axis = call.attribute("axis") % len(result)
                others = (
                    pair for x in shapes for i, pair in enumerate(zip(x, result, strict=True)) if i != axis
                )
                return all(self.facts.are_equal(*pair) for pair in others)
            case "Expand" | "ConstantOfShape" if self._lies(call.inputs[-1], 0):
                return self._broadcast([*shapes[:-1], _sizes(call.inputs[-1]) or ()], result)
            case "Gather":
                length = shapes[0][argument(call, "axis")]
                return self._lies(later[0], 0 if call.opset < 11 else -length, length - 1)
            case "Pad" if argument(call, "mode") == "constant" and later:
                return self._lies(later[0], 0, _MODEST_PAD) and not any(shapes[2:3]) and len(shapes) < 4
            case "Range":
                return bool(later[1].aval.data) and bool(Tensor(later[1])) and self._is_modest(result)
            case "Reshape" if (wanted := _sizes(later[0])) is not None:
                return self._reshapes(shapes[0], wanted, result, bool(call.attribute("allowzero")))
            case "Slice":
                return all(value.aval.data for value in later[2:]) and all(map(_is_followed, later))
            case "Squeeze" if are_constant:
                return all(self.facts.are_equal(shapes[0][axis], 1) for axis in integers(call, "axes") or ())
        return False

    def _broadcast(self, shapes: Sequence[Sequence[Size]], result: Shape) -> bool:
        equal = self.facts.are_equal
        for place in range(1, len(result) + 1):
            sizes = [shape[-place] for shape in shapes if len(shape) >= place and not equal(shape[-place], 1)]
            if not all(equal(size, sizes[0]) for size in sizes):
                return False
        return self._is_modest(result)

    def _reshapes(self, shape: Shape, wanted: Sequence[Size], result: Shape, allows_zero: bool) -> bool:
        if -1 in wanted:
            others = [size for axis, size in enumerate(result) if axis != wanted.index(-1)]
            if wanted.count(-1) > 1 or not self._above(0, others):
                return False
        for axis, size in enumerate(wanted):
            is_plain = isinstance(size, int) or allows_zero or is_literal(shape, axis, size)
            if size != -1 and not self._above(-1 if is_plain else 0, [size]):
                return False
        return self.facts.are_equal(math.prod(shape), math.prod(result))

    def _lies(self, value: Value, low: Size, high: Size | None = None) -> bool:
        """Whether all its elements do."""
        if (sizes := _sizes(value)) is None:
            return False
        margins = [size - low for size in sizes] + [high - size for size in sizes if high is not None]
        return all(map(self.facts.is_natural, margins))

    def _above(self, bound: int, sizes: Sequence[Size]) -> bool:
        return all(self.facts.is_natural(size - bound - 1) for size in sizes)

    def _is_modest(self, shape: Shape) -> bool:
        """Whether it is small, or grows with the inputs no faster than a tensor that is there anyway."""
        own = _dynamic(shape)
        if not own or any(own <= _dynamic(other) for other in self.seen):
            return True
        most = self.facts.greatest(math.prod(shape))
        return most is not None and most <= _MODEST


def _dynamic(shape: Shape) -> Counter[Expr]:
    return Counter(size for size in shape if isinstance(size, Expr))


def _is_followed(value: Value) -> bool:
    return value.aval.data is not None or value.aval.elements is not None


def _sizes(value: Value) -> list[Size] | None:
    """Its elements, or for a large constant its extremes."""
    if value.aval.elements is not None:
        return [*value.aval.elements.flat]
    array = value.aval.data.array() if value.aval.data else None
    return [int(array.min()), int(array.max())] if array is not None and array.size else None
