"""A captured PyTorch program, from whichever capture, and its translation into placeholders."""

from collections.abc import Sequence
from dataclasses import replace

from onnx import TensorProto

from ...engine.binding import Argument, Arguments
from ...engine.coercion import ZeroDim
from ...graph.data import numpy_dtype
from ...graph.ir import Graph, Node
from ...language import Tensor
from ...passes.context import Context
from ...passes.legalise.driver import Fixup, Legaliser
from ...passes.read import distrust_specs
from ...tensors.tensor import aval_of, value_of
from ..onnx import OnnxModel
from ..torchscript.normalise import normalise
from ..torchscript.overloads import arguments_of
from .bounds import assume_bounds, guard_bound

_DOUBLE = TensorProto.DOUBLE
_OUT_OF_SEQUENCES = ("graphfix::Item", "graphfix::Join")
"""A sequence does not know the rank of its items."""


class Captured(OnnxModel):
    """A model that `translation` has written. It declares the type that PyTorch gave each result."""

    def normalise(self, graph: Graph, context: Context) -> None:
        rules, keeps = context.settings.rules.rules, context.target.keeps
        # Unlike a file's nodes, these have not been chosen for any runtime, and they are to be verified.
        if (profile := context.target.profile) is None or profile.name.startswith("onnxruntime"):
            context.target = replace(context.target, needs_kernels=True)
        normalise(graph)  # A symbolic writes the exporter's dialect.
        for inner in graph.graphs():
            for node in inner.nodes:
                if node.call.graphs or (node.operator in rules and not keeps(node.operator)):
                    for value in node.results:  # Only a node that stays needs its declaration in the file.
                        inner.value_info.pop(value.name, None)
        if graph is context.graph:
            assume_bounds(graph)
        graph.has_stale_values = True
        distrust_specs(graph)

    def fixups(self, context: Context) -> list[Fixup]:
        return [guard_bound, _as_declared]

    def arguments(self, node: Node, operands: Sequence[Argument]) -> Arguments:
        given = super().arguments(node, operands)
        return given if given.overload else arguments_of(node, operands)


def _as_declared(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Sequence[Argument] | None:
    """A rule cannot tell `half += float` from a sum, but the capture has the type of each result."""
    why = walk.why_illegal(node, operands) if node.operator.startswith(("aten::", "graphfix::")) else None
    walk.builder.place = node.source.doc_string if why is not None and node.source else ""
    if why is None:
        return None
    start = len(walk.builder.graph.nodes)
    results = list(walk.fuse(node, operands) or walk.rewrite(node, _as_tensors(node, operands), why))
    for index, (old, new) in enumerate(zip(node.results, results, strict=True)):
        if isinstance(new, Tensor) and old.aval.dtype and aval_of(new).dtype not in (0, old.aval.dtype):
            results[index] = new.to(numpy_dtype(old.aval.dtype))
        if node.operator in _OUT_OF_SEQUENCES and isinstance(new, Tensor) and aval_of(new).shape is None:
            value_of(new).aval = aval_of(new).refined(old.aval)
    if len(built := walk.builder.graph.nodes[start:]) == 1 and built[0].source is None:
        built[0].name = f"{node.label.rpartition('/')[0]}/{built[0].call.op}"  # As in `/encoder/Conv`.
    return results


def _as_tensors(node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
    """If only 0-d constants account for a float64 result, they were tensors rather than Python's floats."""
    doubles = {i: x for i, x in enumerate(operands) if isinstance(x, Tensor) and aval_of(x).dtype == _DOUBLE}
    are_scalars = all(aval_of(x).data and aval_of(x).shape == () for x in doubles.values())
    if node.results[0].aval.dtype != _DOUBLE or not are_scalars:
        return operands
    return [ZeroDim(value_of(doubles[i])) if i in doubles else x for i, x in enumerate(operands)]
