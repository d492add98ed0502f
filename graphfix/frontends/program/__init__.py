"""A captured PyTorch program, from whichever capture, and its translation into placeholders."""

from collections.abc import Sequence

from onnx import TensorProto

from ...aten import overloads
from ...engine.binding import Argument, Arguments
from ...engine.coercion import ZeroDim
from ...engine.packs import canonical
from ...graph.data import numpy_dtype
from ...graph.ir import Graph, Node
from ...language import Tensor
from ...passes.context import Context
from ...passes.legalise.driver import Fixup, Legaliser
from ...passes.read import distrust_specs
from ...tensors.tensor import aval_of, value_of
from ..onnx import OnnxModel
from ..torchscript.overloads import resolve

_OUT_OF_SEQUENCES = ("graphfix::Item", "graphfix::Join")
"""A sequence does not know the rank of its items."""


class Captured(OnnxModel):
    """A model that `translation` has written. It declares the type that PyTorch gave each result."""

    def normalise(self, graph: Graph, context: Context) -> None:
        rules, keeps = context.settings.rules.rules, context.target.keeps
        for inner in graph.graphs():
            for node in inner.nodes:
                node.operator = canonical(node.operator)
                if node.call.graphs or (node.operator in rules and not keeps(node.operator)):
                    for value in node.results:  # Only a node that stays needs its declaration in the file.
                        inner.value_info.pop(value.name, None)
        graph.has_stale_values = True
        distrust_specs(graph)

    def fixups(self, context: Context) -> list[Fixup]:
        return [_as_declared]

    def arguments(self, node: Node, operands: Sequence[Argument]) -> Arguments:
        given = super().arguments(node, operands)
        if given.overload or not overloads(node.operator):
            return given
        return given._replace(overload=resolve(node, operands, given.attributes))


def _as_declared(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Sequence[Argument] | None:
    """A rule cannot tell a number from a 0-d tensor, nor `half += float` from a sum. The capture has."""
    if (
        not node.operator.startswith(("aten::", "graphfix::"))
        or (why := walk.why_illegal(node, operands)) is None
    ):
        return None
    doubles = [
        aval_of(x) for x in operands if isinstance(x, Tensor) and aval_of(x).dtype == TensorProto.DOUBLE
    ]
    if node.results[0].aval.dtype == TensorProto.DOUBLE and all(x.data and x.shape == () for x in doubles):
        operands = [
            ZeroDim(value_of(x)) if type(x) is Tensor and aval_of(x) in doubles else x for x in operands
        ]
    start, results = len(walk.builder.graph.nodes), list(walk.rewrite(node, operands, why))
    for index, (old, new) in enumerate(zip(node.results, results, strict=True)):
        if isinstance(new, Tensor) and old.aval.dtype and aval_of(new).dtype not in (0, old.aval.dtype):
            results[index] = new.to(numpy_dtype(old.aval.dtype))
        if node.operator in _OUT_OF_SEQUENCES and isinstance(new, Tensor) and aval_of(new).shape is None:
            value_of(new).aval = aval_of(new).refined(old.aval)
    if len(built := walk.builder.graph.nodes[start:]) == 1 and built[0].source is None:
        built[0].name = f"{node.label.rpartition('/')[0]}/{built[0].call.op}"  # As in `/encoder/Conv`.
    return results
