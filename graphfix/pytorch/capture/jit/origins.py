"""What each value of a growing trace depends on, and which values are computed alike."""

import torch

from ....frontends.program.ir import aten_names
from ...arrays import digest, is_sparse
from ...trees import tensors
from ..control.marks import Origin, Source
from ..operands import Weights
from ..packed import fingerprint, is_packed
from ..trace import SELECTIONS
from . import graphs
from .graphs import Block, C, Graph, JitValue, Node

MARK = "prim::Print"
_SIZE_QUERIES = {"aten::size", "aten::numel", "aten::dim", "aten::stride", "aten::storage_offset"}
_SIZE_QUERIES |= {"aten::_shape_as_tensor"}
_SCATTERS = aten_names(
    "masked_scatter index_put index_add index_copy scatter scatter_add scatter_reduce copy"
)


class Origins:
    def __init__(self, graph: Graph, keys: dict[object, int], weights: Weights) -> None:
        self._graph, self._keys, self._weights = graph, keys, weights
        self._known = {x: self._origin(Source.VALUES, index) for index, x in enumerate(graph.inputs())}
        self._roots: dict[JitValue, JitValue] = {}
        self._writes: dict[JitValue, Origin] = {}
        self._seen: set[Node] = set()
        self._chances = 0
        self._selections: set[JitValue] = set()
        """The tensors whose sizes depend on values."""
        self._admitted: dict[int, torch.Tensor] = {}

    def of(self, x: torch.Tensor) -> Origin:
        self.admit(x)
        value = C._get_value_trace(x)
        self._catch_up(self._graph.block())
        return self._latest(value)

    def admit(self, tree: object, traced: bool = False) -> None:
        """The tracer refuses a constant that requires a gradient, so it is told of one that does not."""
        for x in tensors(tree).values():
            if id(x) not in self._admitted and graphs.plainly(getattr, x, "requires_grad"):
                self._admitted[id(x)] = x
                if not (traced or graphs.plainly(is_sparse, x)):
                    C._set_value_trace(x, C._get_value_trace(graphs.plainly(x.detach)))

    def _catch_up(self, block: Block) -> None:
        """While tracing, each module's nodes are in a block of their own, and the last may have grown."""
        nodes = [block.returnNode().prev()]
        while nodes[-1] not in self._seen and nodes[-1] is not block.paramNode():
            nodes.append(nodes[-1].prev())
        for node in reversed(nodes):
            if node.kind() == "prim::TracedModuleForward":
                self._catch_up(graphs.blocks_of(node)[0])
            elif node is not nodes[-1]:
                self._visit(node)
        self._seen.update(nodes)

    def _latest(self, value: JitValue) -> Origin:
        if value not in self._known:  # The tracer puts the conversion of a size right behind its source.
            self._visit(value.node())
        own, write = self._known[value], self._writes.get(self._roots.get(value, value))
        return own if write is None else self._origin(max(own.source, write.source), own, write)

    def _visit(self, node: Node) -> None:
        inputs, outputs = graphs.inputs_of(node), graphs.outputs_of(node)
        operands = tuple(map(self._latest, inputs))
        if node.kind() == MARK:  # Each result has its own operand, and the first decides.
            for value, given, operand in zip(outputs, inputs, operands, strict=False):
                self._known[value] = self._origin(
                    max(operands[0].source, operand.source), node.i("index"), operand
                )
                self._selections.update([value] if given in self._selections else [])
            return
        source = max((operand.source for operand in operands), default=Source.NOTHING)
        detail = _details(node, self._weights)
        if node.kind() in _SIZE_QUERIES:
            source = min(source, Source.COUNTS if node.inputsAt(0) in self._selections else Source.SIZES)
        elif node.isNondeterministic() or node.kind() == "prim::PythonOp" or graphs.blocks_of(node):
            source, detail, self._chances = Source.VALUES, self._chances, self._chances + 1
        if source == Source.VALUES and (
            _selects(node) or not self._selections.isdisjoint(_shaping(node, inputs))
        ):
            self._selections.update(x for x in outputs if not graphs.is_tensor(x) or x.type().dim())
        target = graphs.written_input(node)
        for value in outputs:
            self._known[value] = self._origin(source, node.kind(), str(detail), operands, value.offset())
            if (parent := graphs.viewed_input(value) if target is None else target) is not None:
                self._roots[value] = self._roots.get(parent, parent)
        if target is not None:
            self._writes[self._roots.get(target, target)] = self._origin(source, node.kind(), operands)

    def _origin(self, source: Source, *description: object) -> Origin:
        return Origin(source, self._keys.setdefault(description, len(self._keys)))


def _shaping(node: Node, inputs: list[JitValue]) -> list[JitValue]:
    """The inputs whose sizes may become the result's."""
    return inputs[:1] if node.kind().removesuffix("_") in _SCATTERS else inputs


def _selects(node: Node) -> bool:
    if node.kind() == "aten::index":
        return torch.bool in map(graphs.dtype_of, graphs.inputs_of(node.inputsAt(1).node()))
    return node.kind() in SELECTIONS or (node.kind() == "aten::where" and node.inputsSize() == 1)


def _details(node: Node, weights: Weights) -> object:
    if node.kind() != "prim::Constant":
        return [node.i(name) for name in node.attributeNames() if node.kindOf(name) == "i"]
    if not isinstance(x := node.output().toIValue(), torch.Tensor):
        return graphs.plainly(fingerprint, x) if is_packed(x) else x
    with graphs.untraced():
        if name := weights.name_of(x):
            return name
        return x.dtype, x.shape, digest(x)
