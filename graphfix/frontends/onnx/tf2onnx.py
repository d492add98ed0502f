"""Fix-ups for what tf2onnx makes of complex values, which it converts as if they were real."""

import re
from collections.abc import Sequence
from itertools import product

from ...diagnostics import Rewritten
from ...engine.binding import Argument
from ...graph.data import Data, numpy_dtype
from ...graph.ir import Graph, Node
from ...language import Complex, op, surely, tensor
from ...passes.legalise.driver import Fixup, Legaliser
from ...passes.problems import Rejection
from ...standard.editing import without_attributes
from ...standard.schemas import is_malformed, schema_of
from ...standard.target import COMPLEX_TYPES

PRODUCER = "tf2onnx"

_Results = Sequence[Argument] | None
_COMPLEX = "it has a complex operand"
_MAGNITUDE = "Squeeze", "Add", "Pow", "Gather"
"""What comes before the Sqrt of a `ComplexAbs`, backwards."""


def normalise(graph: Graph) -> None:
    """An Einsum that it could not convert still has TensorFlow's count of its operands."""
    for node in graph.all_nodes():
        if node.operator == "Einsum" and "N" in node.call.attrs:
            node.call = without_attributes(node.call, "N")


def fix_up(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> _Results:
    fixup, rule = _FIXUPS.get(node.operator), walk.rules.bare(node.operator)
    if (
        fixup is None
        or (rule and not rule.is_built_in)
        or schema_of(node.call) is None
        or is_malformed(node.call)
    ):
        return None
    mark, results = len(walk.events), fixup(walk, node, operands)
    if results is not None and len(walk.events) == mark:
        walk.events.append(Rewritten(node.operator, ""))
    return results


def _cast(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> _Results:
    """TensorFlow's takes the real half. One that tf2onnx adds, as before a Pad, must lose nothing."""
    match operands, node.call.attribute("to"):
        case [Complex() as z], code if code not in COMPLEX_TYPES:
            if not node.name:
                raise Rejection(
                    "lost", "only its name would tell whether it is TensorFlow's cast or tf2onnx's"
                )
            return [z if re.search(r"__\d+$", node.name) else z.real.to(numpy_dtype(code))]
    return None


def _constant_of_shape(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> _Results:
    fill = node.call.attribute("value")
    if fill is None or fill.data_type not in COMPLEX_TYPES or (number := Data(fill).array()).size != 1:
        return None
    return [Complex(*(op.Expand(half.reshape(()), operands[0]) for half in (number.real, number.imag)))]


def _mat_mul(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> _Results:
    """A batched product that transposes a complex operand is left as a plain one, without its attributes."""
    match operands:
        case [Complex() as a, Complex() as b] if min(a.ndim, b.ndim) > 1 and max(a.ndim, b.ndim) > 2:
            pairs = set(product((-1, -2), repeat=2)) - {(-1, -2)}
            is_open = not all(surely(a.shape[i] != b.shape[j]) for i, j in pairs)
            if is_open and not walk.context.vouched.covers("MatMul", node.label):
                reason = (
                    "tf2onnx drops the transposes and adjoints of a batched complex product; write it with "
                    "tf.einsum, or pass --vouch MatMul if it has none"
                )
                raise Rejection("lost", reason)
    return None


def _mul(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> _Results:
    """From this exporter, a square is nothing else."""
    return walk.rewrite(node, operands, _COMPLEX) if isinstance(operands[0], Complex) else None


def _split(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> _Results:
    """Before opset 18, only the number of outputs tells the equal parts."""
    match operands:
        case [Complex() as z] if not node.call.attrs.keys() & {"split", "num_outputs"}:
            size = tensor(z.shape[z.axis(node.call.attribute("axis", 0))] // node.call.arity)
            return walk.rewrite(node, [z, [size] * node.call.arity], _COMPLEX)
    return None


def _sqrt(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> _Results:
    """If the first axis of a complex value has length 2, `ComplexAbs` takes its two rows for the halves."""
    if not isinstance(operands[0], Complex) or not node.name.startswith("ComplexAbs"):
        return None
    value = node.call.inputs[0]
    for operator in _MAGNITUDE:
        if value.producer is None or value.producer.operator != operator:
            raise Rejection("lost", "tf2onnx has taken two rows of a complex value for its halves")
        value = value.producer.call.inputs[0]
    z = walk.value_map[value]
    return [abs(z)] if isinstance(z, Complex) else None


_FIXUPS: dict[str, Fixup] = {
    "Cast": _cast,
    "ConstantOfShape": _constant_of_shape,
    "MatMul": _mat_mul,
    "Mul": _mul,
    "Split": _split,
    "Sqrt": _sqrt,
}
