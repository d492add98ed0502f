"""A node that may be damaged, and the means to tell it by its form."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from ....engine.binding import Argument
from ....graph.abstract import AbstractValue
from ....graph.data import Array
from ....graph.ir import Node, Value
from ....standard.inference import infer_or_unknown
from ....standard.schemas import argument, schema_of
from ....standard.target import is_foreign
from .evidence import AvalOf, Evidence


class Repair(NamedTuple):
    """The call of an ATen operator that the exporter should have left."""

    operator: str
    operands: Sequence[Argument]


@dataclass(frozen=True)
class Suspect(ABC):
    node: Node
    kind: ClassVar[str]
    """The name under which `--vouch` clears all of its kind."""

    @abstractmethod
    def is_harmless(self, aval: AvalOf) -> bool:
        """Whether these abstract values show that the node is right as it stands."""

    def was_resized(self, evidence: Evidence) -> bool:
        """Whether the file shows that its static sizes are no longer those that the node was frozen at."""
        return False

    @abstractmethod
    def mend(self, evidence: Evidence) -> Repair | None:
        """A repair, or None once guards make the node right or loud. Raises `Refusal`."""

    def advice(self, placeholder: str, honest: str) -> str:
        return f"export with a placeholder for {placeholder}, or pass --vouch {self.kind} if {honest}"


def well_formed(nodes: Iterable[Node], *operators: str) -> Iterator[Node]:
    return (node for node in nodes if node.operator in operators and _is_well_formed(node))


def producer(value: Value, *operators: str) -> Node | None:
    node = value.producer
    return node if node and node.operator in operators and _is_well_formed(node) else None


def has_traced_sizes(value: Value, hidden: Collection[Value]) -> bool:
    """Whether the exporter took them from the trace, as it does where ONNX's inference gives it no shape."""
    if (node := value.producer) is None:
        return value in hidden
    is_squeeze = node.operator == "Squeeze" and argument(node.call, "axes") is None
    return is_squeeze or (value in hidden and (is_foreign(node) or bool(node.call.graphs)))


def constant(value: Value) -> Array | None:
    """The contents of an initializer or of a Constant node."""
    node = producer(value, "Constant")
    aval = infer_or_unknown(node.call)[0] if node else AbstractValue() if value.producer else value.aval
    return aval.data.array() if aval.data else None


def _is_well_formed(node: Node) -> bool:
    signature = schema_of(node.call)
    return signature is not None and not signature.malformation(node.call) and node.call.arity > 0
