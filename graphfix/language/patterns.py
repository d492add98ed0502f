"""What a pattern can ask of a match besides its operators, and what its function can ask of the tensors."""

import numpy as np

from ..builder.builder import current
from ..errors import Refusal
from ..graph.ir import Call
from ..graph.sizes import Size
from ..standard.schemas import RULE_OPSET
from ..tensors.tensor import Tensor, aval_of, tensor, value_of

MARKS = "graphfix.pattern"
"""The domain of the nodes by which a traced pattern holds these conditions."""


def alone(part: Tensor) -> Tensor:
    """In a pattern: `part`, if nothing outside the match reads it, so that it goes with the match."""
    return _mark("alone", part)


def constant(variable: Tensor) -> Tensor:
    """In a pattern: the variable, if it is a constant or left out. Its contents are not read."""
    return _mark("constant", variable)


def filled(number: float) -> Tensor:
    """In a pattern: a small constant of any shape, or one that is expanded, with this number throughout."""
    return _mark("filled", tensor(np.float64(number)))


def either(*parts: Tensor, operator: Tensor | None = None) -> Tensor:
    """In a pattern: any one of the parts. The variable `operator` gets the name of the matched operator."""
    choice = _mark("either", *parts)
    return choice if operator is None else _mark("operator", choice, operator)


def named(variable: Tensor, part: Tensor) -> Tensor:
    """In a pattern: `part`, whose result the variable gets."""
    return _mark("named", part, variable)


def sizes(x: Tensor) -> list[Size]:
    """The shape, with a symbol for each run-time size. Symbols add and multiply, and `==` means surely."""
    return list(x._sizes)


def integers(x: Tensor) -> list[Size]:
    """The elements of a short integer tensor, with symbols as in `sizes`."""
    aval = aval_of(x)
    if aval.elements is not None:
        return list(aval.elements.flat)
    if x.dtype.kind not in "iu":
        raise Refusal(f"{x} does not hold integers")
    return list(map(int, x.numpy().flat))


def _mark(name: str, *parts: Tensor) -> Tensor:
    return Tensor(current().emit(Call(name, RULE_OPSET, [value_of(part) for part in parts], domain=MARKS))[0])
