"""The one definition of a legal node."""

from dataclasses import dataclass

from onnx import TensorProto

from ..graph.ir import Call, Node
from .schemas import schema_of

COMPLEX_TYPES = (TensorProto.COMPLEX64, TensorProto.COMPLEX128)
_RUNTIME_DOMAINS = ("ai.onnx.ml", "ai.onnx.preview", "ai.onnx.training", "com.microsoft", "com.ms.internal")


@dataclass(frozen=True)
class Target:
    """What the user's runtime takes."""

    opset: int
    keep: frozenset[str] = frozenset()

    def keeps(self, node: Node) -> bool:
        """Whether the user has named this operator or its domain as one that their runtime has."""
        domain, _, name = node.operator.rpartition("::")
        spellings = {node.operator, name, domain, node.call.domain, f"{node.call.domain}::{node.call.op}"}
        return not self.keep.isdisjoint(spellings - {""})

    def objection(self, node: Node, call: Call) -> str | None:
        """Why the node is not legal with the operands in `call`, or None if it is."""
        if any(value.facts.dtype in COMPLEX_TYPES for value in call.inputs):
            return "it has a complex operand"
        if self.keeps(node) or is_built_in(node):
            return None
        if (signature := schema_of(call)) is None:
            return ""
        if call.op == "Cast" and call.attribute("to") in COMPLEX_TYPES:
            return "its result is complex"
        objection = signature.objection(call)
        return objection and f"the standard {call.op} of opset {call.opset} {objection}"


def is_built_in(node: Node) -> bool:
    """Whether it is in one of the other domains that onnxruntime runs."""
    return f"{node.call.domain}.".startswith(tuple(f"{domain}." for domain in _RUNTIME_DOMAINS))


def is_foreign(node: Node) -> bool:
    """Whether neither ONNX at this opset nor onnxruntime defines the operator."""
    return schema_of(node.call) is None and not is_built_in(node)
