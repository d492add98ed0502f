"""What a workaround sees of a node. It gives the node's new results, or None if the fault cannot occur.

The first line of its docstring starts with "The runtime", and goes into the report.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...builder.builder import current
from ...graph.abstract import Avals
from ...graph.ir import Call, Node, Value
from ...language import Tensor, op
from ...standard.guards import GUARD
from ...standard.schemas import NotKnown, argument, integers, make_attribute, schema_of
from ...tensors.tensor import aval_of, value_of

Results: TypeAlias = Tensor | Sequence[Tensor] | None
Workaround: TypeAlias = "Callable[[Site], Results]"


@dataclass
class Site:
    call: Call
    """In the form of the target's opset."""
    results: Avals
    node: Node | None
    """As it was before this pass, unless a workaround has emitted it."""
    selected: Collection[Value]
    outputs: Collection[str]
    """The names of the model's outputs."""

    @property
    def operands(self) -> list[Tensor]:
        return [Tensor(value) for value in self.call.inputs if not value.absent]

    def __getitem__(self, name: str) -> Any:
        """An input or an attribute, else its default, else None."""
        found = argument(self.call, name)
        return Tensor(found) if isinstance(found, Value) else found

    def again(self, operands: Mapping[int, Tensor | None] | None = None, **attributes: Any) -> list[Tensor]:
        """The same operator, with other operands at these positions, and these attributes."""
        signature, inputs = schema_of(self.call), dict(enumerate(self.call.inputs))
        assert signature is not None
        inputs |= {index: Value("") if x is None else value_of(x) for index, x in (operands or {}).items()}
        last = max((index for index, value in inputs.items() if not value.absent), default=-1)
        attrs = {name: make_attribute(name, x, signature.attributes[name]) for name, x in attributes.items()}
        call = self.call.on([inputs.get(index, Value("")) for index in range(last + 1)])
        return list(map(Tensor, current().emit(call._replace(attrs={**call.attrs, **attrs}))))

    def fenced(self, x: Tensor) -> list[Tensor]:
        """The same node, out of reach of a fusion with what computes its operand `x`."""
        return self.again(
            {index: copied(x) for index, value in enumerate(self.call.inputs) if value is value_of(x)}
        )

    def behind(self, *operators: str) -> tuple[Tensor, list[Node]] | None:
        """An operand that a chain of these operators leads to, and the chain's nodes."""
        found = ((x, chain(x, *operators)) for x in self.operands)
        return next(((x, nodes) for x, nodes in found if nodes), None)


def copied(x: Tensor) -> Tensor:
    """Converters drop an Identity before they fuse, but none looks into an Expand."""
    return op.Expand(x, [1]) if aval_of(x).shape else op.Identity(x)


def chain(x: Tensor, *operators: str) -> list[Node]:
    """Nodes of these operators, each an operand of the next, of which the last computes `x`. Or none."""
    if (node := value_of(x).producer) is None or node.operator != operators[-1]:
        return []
    if len(operators) == 1:
        return [node]
    earlier = (chain(Tensor(value), *operators[:-1]) for value in node.call.inputs)
    return next(([*nodes, node] for nodes in earlier if nodes), [])


def is_from_guards(value: Value) -> bool:
    node = value.producer
    return node is not None and (
        node.operator == GUARD or (node.operator == "Concat" and is_from_guards(node.call.inputs[0]))
    )


def number(value: Value) -> float | None:
    """Of a constant with one element."""
    data = value.aval.data
    return float(data.array().item()) if data is not None and set(data.shape) <= {1} else None


def reduced_axes(call: Call) -> list[int] | None:
    """In ascending order, if they are known."""
    try:
        axes = integers(call, "axes")
    except NotKnown:
        return None
    if (shape := call.inputs[0].aval.shape) is None:
        return None
    if not axes:
        return [] if argument(call, "noop_with_empty_axes") else list(range(len(shape)))
    return sorted(axis % len(shape) for axis in axes)
