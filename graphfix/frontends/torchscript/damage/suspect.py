"""A node that may be damaged, and what there is to judge it by."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from ....engine.binding import Argument
from ....errors import Refusal
from ....graph.abstract import AbstractValue
from ....graph.data import Array
from ....graph.ir import Graph, Node, Value
from ....graph.sizes import UNKNOWN, Size
from ....language import Dim, Tensor, op
from ....standard.inference import infer_or_unknown
from ....standard.schemas import argument, schema_of
from ....standard.target import is_foreign
from ....tensors.tensor import aval_of
from .trace import Trace

AvalOf = Callable[[Value], AbstractValue]


class Repair(NamedTuple):
    """The call of an ATen operator that the exporter should have left."""

    operator: str
    operands: Sequence[Argument]


class Evidence(Protocol):
    def tensor(self, value: Value) -> Tensor:
        """What stands for a value of the file in the graph that is being built."""

    def exported(self, value: Value) -> AbstractValue:
        """What holds of it at all sizes that the file admits, whichever are pinned now."""

    def vouches(self, *names: str) -> bool: ...

    @property
    def trace(self) -> Trace: ...

    @property
    def has_fixed_axes(self) -> bool:
        """Whether the file's inputs are static, but for a batch."""

    @property
    def has_opaque_nodes(self) -> bool:
        """Whether a node stays without a rule, so that no size is known behind it."""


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

    def unrepaired(self, operator: str, cause: Refusal) -> Refusal:
        return Refusal(
            f"it looks like an {operator} that the exporter got wrong, and cannot be repaired, as {cause}. "
            f"Pass --vouch {self.kind} if the node is right as it stands"
        )

    def advice(self, placeholder: str, honest: str) -> str:
        return f"export with a placeholder for {placeholder}, or pass --vouch {self.kind} if {honest}"


def nodes(graph: Graph, *operators: str) -> Iterator[Node]:
    """Its own well-formed nodes of these operators."""
    return (node for node in graph.nodes if node.operator in operators and _is_well_formed(node))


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


def written_integers(node: Node, name: str) -> list[int]:
    """An attribute or a constant input, or nothing if it is computed."""
    given = argument(node.call, name)
    if not isinstance(given, Value):
        return list(given or ())
    array = constant(given)
    return array.ravel().tolist() if array is not None and array.dtype.kind == "i" else []


def length(aval: AbstractValue, axis: int) -> Size:
    shape = aval.shape or ()
    return shape[axis] if -len(shape) <= axis < len(shape) else UNKNOWN


def run_time_length(x: Tensor, axis: int) -> Dim:
    return op.Shape(x).take(axis, 0) if aval_of(x).shape is None else x.shape[x.axis(axis)]


def _is_well_formed(node: Node) -> bool:
    signature = schema_of(node.call)
    return signature is not None and not signature.malformation(node.call) and node.call.arity > 0
