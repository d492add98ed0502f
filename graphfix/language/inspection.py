"""Reading the graph backwards from a tensor, for forms that have too many spellings to list in a pattern."""

from typing import Any, NamedTuple

import numpy as np

from ..builder.builder import current
from ..graph.data import Data
from ..standard.schemas import RULE_OPSET, schema_of
from ..standard.versions import convert_version
from ..tensors.tensor import Tensor, aval_of, tensor, value_of


class Step(NamedTuple):
    """A standard node in its opset-28 form, with the defaults of its attributes."""

    operator: str
    operands: list[Tensor]
    attributes: dict[str, Any]
    output: int = 0
    """Which of its results the tensor is."""


def step_of(x: Tensor) -> Step:
    """The node that computes `x`. Its operator is "" for a constant, an input and a node of another form.

    A `ConstantOfShape` is given as the `Expand` of a number.
    """
    value = value_of(x)
    node = None if value.aval.data else value.producer
    call = convert_version(node.call, RULE_OPSET) if node and node.operator == node.call.op else None
    if node is None or call is None or (signature := schema_of(call)) is None:
        return Step("", [], {})
    inputs = list(current().adopt(call, node.call).inputs)
    while inputs and inputs[-1].absent:
        inputs.pop()
    if any(operand.absent for operand in inputs):
        return Step("", [], {})
    if call.op == "ConstantOfShape":
        fill = Data(call.attribute("value", np.zeros(1, np.float32))).array()
        return Step("Expand", [tensor(fill).reshape(), Tensor(inputs[0])], {})
    attributes = {**signature.defaults, **call.attributes()}
    return Step(call.op, list(map(Tensor, inputs)), attributes, node.results.index(value))


def is_constant(x: Tensor) -> bool:
    """Whether `numpy()` would give its contents."""
    return aval_of(x).data is not None


def is_same(x: Tensor, y: Tensor) -> bool:
    """Whether the two are one edge of the graph."""
    return value_of(x) is value_of(y)


def is_alone(x: Tensor) -> bool:
    """In a pattern's function: whether `x` is read only once, so that it goes with its reader."""
    return current().is_private(value_of(x), 1)


def is_nested() -> bool:
    """In a pattern's function: whether the match is inside an If or a Loop."""
    return current().home is not current().root
