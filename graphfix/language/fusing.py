"""Taking neighbouring nodes into a rule's result: `operands_of` looks back, and `Fusible` ahead."""

from collections.abc import Callable
from typing import Self

from ..builder.builder import current
from ..tensors.tensor import Tensor, value_of


def operands_of(x: Tensor, operator: str) -> list[Tensor]:
    """The inputs of the node that computes `x`, if it is of this standard operator. Otherwise none."""
    node = value_of(x).producer
    return list(map(Tensor, node.call.inputs)) if node is not None and node.operator == operator else []


class Fusible(Tensor):
    """A tensor that remembers how it was made, so that what follows may be built more cheaply.

    A rule returns one in place of its result. Whatever of it no node reads in the end is dropped.
    """

    def __init__(self, result: Tensor) -> None:
        super().__init__(value_of(result))
        current().has_fusibles = True
        current().once((Fusible, value_of(self)), lambda: self)

    @classmethod
    def of(cls, x: object) -> Self | None:
        """The one of this class that stands for the tensor, if there is one in scope."""
        found = current().built((Fusible, value_of(x))) if isinstance(x, Tensor) else None
        return found if isinstance(found, cls) else None

    def fusion(self, operator: str, position: int) -> Callable[..., Tensor | None] | None:
        """A rule for a node, legal or not, that has this operand there. It may return None to decline."""
        return None
