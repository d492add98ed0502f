"""Mending the nodes that the tracer has just written for one call."""

from collections.abc import Sequence

import torch

from .graphs import (
    C,
    Graph,
    JitValue,
    Node,
    dtype_of,
    inputs_of,
    inserting_before,
    is_tensor,
    plainly,
    schema_of,
    viewed_input,
)

CONVERTERS = {"aten::Int", "aten::ScalarImplicit", "prim::ListConstruct"}


def mend_bool_scalars(graph: Graph, nodes: Sequence[Node]) -> None:
    """The tracer writes `x.fill_(True)` with a bool where the schema wants a number, and then rejects it."""
    for node in nodes:
        for index, value in enumerate(inputs_of(node)):
            if not node.kind().startswith("aten::") or not isinstance(flag := value.toIValue(), bool):
                continue
            with inserting_before(graph, node):
                if is_tensor(value):  # As in `x * True`, where the tracer has wrapped it.
                    number = plainly(torch.tensor, flag, dtype=dtype_of(node.outputsAt(0)))
                    node.replaceInput(index, graph.insertConstant(number))
                elif not schema_of(node):
                    node.replaceInput(index, graph.insertConstant(int(flag)))
                    if node.kind() == "aten::full" and node.inputsAt(2).toIValue() is None:
                        node.replaceInput(2, graph.insertConstant(torch.bool))


def unfreeze_assignment(source: JitValue, nodes: Sequence[Node]) -> None:
    """`x[i] = source` fits the source by a `view` and an `expand` at fixed sizes. The rules broadcast."""
    for node in nodes:
        if node.kind() in ("aten::view", "aten::expand") and node.inputsAt(0) is source:
            node.output().replaceAllUsesWith(source)


def preserve_constant(target: torch.Tensor) -> None:
    """A constant in the graph is the model's own tensor, so before a write the graph gets a copy."""
    value = C._get_value_trace(target)
    while (base := viewed_input(value)) is not None:
        value = base
    if value.node().kind() == "prim::Constant" and is_tensor(value):
        value.node().t_("value", plainly(value.toIValue().clone))


def consumed(nodes: Sequence[Node]) -> set[JitValue]:
    """The values that these nodes compute with, rather than only convert."""
    pending = [value for node in nodes if node.kind() not in CONVERTERS for value in inputs_of(node)]
    for value in pending:
        pending += inputs_of(value.node()) if value.node().kind() in CONVERTERS else ()
    return set(pending)
