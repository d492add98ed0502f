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

    def keeps(self, operator: str) -> bool:
        """Whether the user has named this operator or its domain as one that their runtime has."""
        domain, _, name = operator.rpartition("::")
        written = f"org.pytorch.{domain}" if domain in ("aten", "prim") else domain
        return not self.keep.isdisjoint({operator, name, domain, written, f"{written}::{name}"} - {""})

    def objection(self, node: Node, call: Call) -> str | None:
        """Why the node is not legal with the operands in `call`, or None if it is."""
        if any(value.facts.dtype in COMPLEX_TYPES for value in call.inputs):
            return "it has a complex operand"
        if self.keeps(node.operator) or self.keeps(node.call.op) or in_runtime_domain(node.call.domain):
            return None
        if (signature := schema_of(call)) is None:
            return ""
        if call.op == "Cast" and call.attribute("to") in COMPLEX_TYPES:
            return "its result is complex"
        objection = signature.objection(call)
        return objection and f"the standard {call.op} of opset {call.opset} {objection}"


def in_runtime_domain(name: str) -> bool:
    """Whether it is one of the other domains that onnxruntime runs."""
    return f"{name}.".startswith(tuple(f"{domain}." for domain in _RUNTIME_DOMAINS))


def is_foreign(node: Node) -> bool:
    """Whether neither ONNX at this opset nor onnxruntime defines the operator."""
    return schema_of(node.call) is None and not in_runtime_domain(node.call.domain)
