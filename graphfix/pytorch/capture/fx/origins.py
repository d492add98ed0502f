"""What each node of a growing FX graph depends on, and which nodes are computed alike."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_arg
from torch.multiprocessing.reductions import StorageWeakRef

from ...arrays import digest
from ..control.marks import Origin, Source
from ..operands import written
from ..trace import SELECTIONS

_SIZE_QUERIES = ("aten::sym_size", "aten::sym_numel", "aten::sym_stride", "aten::sym_storage_offset")


class Origins:
    def __init__(self, keys: dict[object, int]) -> None:
        self._keys = keys
        self._known: dict[fx.Node, Origin] = {}
        self._memory: dict[fx.Node, StorageWeakRef] = {}
        self._writes: dict[StorageWeakRef | None, Origin] = {}
        self._selections: set[fx.Node] = set()
        """The tensors whose sizes depend on values."""
        self._chances = 0

    def of(self, node: fx.Node) -> Origin:
        own, write = self._known[node], self._writes.get(self._memory.get(node))
        return own if write is None else self._origin(max(own.source, write.source), own, write)

    def visit(self, node: fx.Node, example: Any) -> None:
        """Each node in its turn, with what it is on the example."""
        operands = {x: self.of(x) for x in node.all_input_nodes}
        source = max((origin.source for origin in operands.values()), default=Source.NOTHING)
        detail: object = str(node.target), repr(map_arg((node.args, node.kwargs), operands.__getitem__))
        if node.op == "get_attr":
            detail = _contents(example)
        elif node.op == "placeholder" or _is_random(node):
            source, detail, self._chances = Source.VALUES, self._chances, self._chances + 1
        elif operator_of(node) in _SIZE_QUERIES:
            source = min(source, Source.COUNTS if node.args[0] in self._selections else Source.SIZES)
        if source >= Source.COUNTS and (_selects(node) or not self._selections.isdisjoint(operands)):
            self._selections.update([node] if getattr(example, "ndim", 1) else [])
        self._known[node] = origin = self._origin(source, detail)
        if isinstance(example, torch.Tensor) and example.layout == torch.strided:
            self._memory[node] = StorageWeakRef(example.untyped_storage())  # type: ignore[no-untyped-call]
        self._writes |= {self._memory[x]: origin for x in targets(node) if x in self._memory}

    def _origin(self, source: Source, *description: object) -> Origin:
        return Origin(source, self._keys.setdefault(description, len(self._keys)))


def operator_of(node: fx.Node) -> str:
    return getattr(getattr(node.target, "_schema", None), "name", "")


def targets(node: fx.Node) -> list[fx.Node]:
    """The tensors that it overwrites."""
    if not (schema := getattr(node.target, "_schema", None)) or not schema.is_mutable:
        return []
    names = (formal.name for formal in schema.arguments)
    given: Mapping[str, Any] = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
    found: list[fx.Node] = []
    map_arg([given.get(name) for name in written(schema)], found.append)
    return found


def _is_random(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _selects(node: fx.Node) -> bool:
    if (name := operator_of(node)) == "aten::index":
        return any(x.meta["val"].dtype == torch.bool for x in node.args[1] if x is not None)  # type: ignore[union-attr]
    return name in SELECTIONS or (name == "aten::where" and len(node.args) == 1)


def _contents(x: Any) -> object:
    """A parameter is the same object in every trace."""
    if isinstance(x, fx.GraphModule):
        return tuple(module.code for module in x.modules() if isinstance(module, fx.GraphModule))
    if not isinstance(x, torch.Tensor) or x.layout != torch.strided or isinstance(x, torch.nn.Parameter):
        return id(x)
    return x.dtype, x.shape, digest(x)
