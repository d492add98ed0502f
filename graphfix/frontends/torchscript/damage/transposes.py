"""A `t()` of a scripted model, which the exporter writes as Identity where it does not know the rank.

A hand-written `symbolic` may write an Identity too, so there is no repair.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ....graph.ir import Graph, Node, Value
from ....language import check, op
from ....tensors.tensor import aval_of
from .evidence import AvalOf, Evidence
from .suspect import Suspect, well_formed

# A symbolic's node has its scope in its name, unlike a later pass's. Before PyTorch 1.13 none has.
_NAME = re.compile(r"(.*/)?Identity(_\d+)?")


@dataclass(frozen=True)
class DroppedTranspose(Suspect):
    kind = "identity"
    is_hidden: bool

    def is_harmless(self, aval: AvalOf) -> bool:
        """Only behind a placeholder do we know a rank that the exporter did not."""
        x = aval(self.node.call.inputs[0])
        return x.container is not None if x.shape is None else len(x.shape) != 2 or not self.is_hidden

    def mend(self, evidence: Evidence) -> None:
        x = evidence.tensor(self.node.call.inputs[0])
        check(
            (op.Size(op.Shape(x)) if aval_of(x).shape is None else x.ndim) != 2,
            "on a matrix this Identity looks like a `t()` that the exporter dropped; write "
            f"`transpose(0, 1)`, or {self.advice('aten::t', 'the model has no such `t()`')}",
        )


def find(root: Graph, hidden: Collection[Value]) -> Iterator[Suspect]:
    twins = {value for node in root.all_nodes() if node.operator == "If" for value in _twins(node)}
    for graph in root.graphs():
        local, outputs = set(graph.nodes), set(graph.outputs)
        for node in well_formed(graph.nodes, "Identity"):
            x, y, is_scoped = node.call.inputs[0], node.results[0], "/" in node.name
            # The exporter also writes Identity to give an output a value of its own, in its own graph.
            is_copy = y in outputs and (x in outputs or x.producer not in local)
            if x in hidden:
                is_pointless = is_scoped if graph is root else y in twins or _is_carried(x, y, graph)
                is_suspect = not is_copy or is_pointless
            else:
                is_suspect = not is_copy and is_scoped
            if is_suspect and _NAME.fullmatch(node.name):
                yield DroppedTranspose(node, x in hidden)


def _is_carried(x: Value, y: Value, body: Graph) -> bool:
    """Whether a loop hands a state on unchanged, which a script would not carry at all."""
    return (x, y) in zip(body.inputs[1:], body.outputs, strict=False)


def _twins(branching: Node) -> Iterator[Value]:
    """Where both sides give a copy of one value, the model had no reason to branch but a `t()`."""
    for outputs in zip(*(graph.outputs for graph in branching.call.graphs.values()), strict=False):
        nodes = [value.producer for value in outputs]
        copied = [[*node.call.inputs] for node in nodes if node and node.operator == "Identity"]
        if len(copied) == 2 and copied[0] == copied[1]:
            yield outputs[0]
