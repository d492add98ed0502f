"""Building a result again once the whole graph is legal, when all that feeds it and reads it is known."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

from ..builder.builder import current
from ..graph.sizes import Size
from ..standard.schemas import RULE_OPSET
from ..standard.versions import convert_version
from ..tensors.tensor import Dim, Tensor, value_of

Readers: TypeAlias = Callable[[Tensor], list[Tensor | None]]
"""The results, of those that are needed, of the nodes that read a tensor. None is an output or a subgraph."""
Offer: TypeAlias = tuple[Tensor, Callable[[], Tensor]]
"""A tensor of the graph, and a function that computes the same from tensors that come before it."""


class Step(NamedTuple):
    """A standard node, in the form that `op` takes."""

    operator: str
    inputs: list[Tensor]
    """Up to the last one that is given. One that is left out before that has no type."""
    attributes: dict[str, Any]
    results: list[Tensor]


def reconsider(x: Tensor, function: Callable[[Readers], Iterable[Offer]]) -> None:
    """If the model needs `x` in the end, call the function, and take its offers. It may only make constants.

    The graph must be right without them: an offer that raises `Refusal` is dropped. `--no-fold` takes none.
    """
    current().reconsidered.setdefault(value_of(x), (function, current().facts))


def reconsidering(x: Tensor) -> Callable[[Readers], Iterable[Offer]] | None:
    """The function that `reconsider` was given for this tensor."""
    function, _ = current().reconsidered.get(value_of(x), (None, None))
    return function


def step_of(x: Tensor) -> Step | None:
    """The node that computes `x`, if that is a standard one without subgraphs."""
    node = value_of(x).producer
    if node is None or node.operator != node.call.op or node.call.graphs:
        return None
    if (call := convert_version(node.call, RULE_OPSET)) is None:
        return None
    inputs = list(current().adopt(call, node.call).inputs)
    while inputs and inputs[-1].absent:
        inputs.pop()
    return Step(call.op, list(map(Tensor, inputs)), call.attributes(), list(map(Tensor, node.results)))


def edge_of(x: Tensor) -> Hashable:
    """A key that is equal for one and the same tensor of the graph, since `==` compares elements."""
    return value_of(x)


def held(size: Size) -> Dim | None:
    """This size as a number, or as a scalar that the graph has already. It emits nothing."""
    if isinstance(size, int):
        return size
    value = current().holding(size)
    return None if value is None else Tensor(value)
