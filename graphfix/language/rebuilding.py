"""Building a result again once the whole graph is legal, when all that feeds it and reads it is known."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias

from ..builder.builder import current
from ..graph.sizes import Size
from ..tensors.tensor import Dim, Tensor, value_of

Readers: TypeAlias = Callable[[Tensor], list[Tensor | None]]
"""The results, of those that are needed, of the nodes that read a tensor. None is an output or a subgraph."""
Offer: TypeAlias = tuple[Tensor, Callable[[], Tensor]]
"""A tensor of the graph, and a function that computes the same from tensors that come before it."""


def reconsider(x: Tensor, function: Callable[[Readers], Iterable[Offer]]) -> None:
    """If the model needs `x` in the end, call the function, and take its offers.

    Of what the function itself builds, only constants stay. The graph must be right without the offers: one
    that raises `Refusal` is dropped, and `--no-fold` takes none.
    """
    current().reconsidered.setdefault(value_of(x), (function, current().facts))


def reconsidering(x: Tensor) -> Callable[[Readers], Iterable[Offer]] | None:
    """The function that `reconsider` was given for this tensor."""
    function, _ = current().reconsidered.get(value_of(x), (None, None))
    return function


def edge_of(x: Tensor) -> Hashable:
    """A key that is equal for one and the same tensor of the graph, since `==` compares elements."""
    return value_of(x)


def held(size: Size) -> Dim | None:
    """This size as a number, or as a scalar that the graph has already. It emits nothing."""
    if isinstance(size, int):
        return size
    value = current().holding(size)
    return None if value is None else Tensor(value)
