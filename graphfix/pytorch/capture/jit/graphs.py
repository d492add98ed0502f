"""Reading and building TorchScript graphs, whose classes PyTorch does not type."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import torch

from ...arrays import entries, is_sparse

Graph: TypeAlias = Any
Block: TypeAlias = Any
Node: TypeAlias = Any
JitValue: TypeAlias = Any

C: Any = torch._C


def inputs_of(node: Node) -> list[JitValue]:
    """By index, since PyTorch's iterators end by a C++ exception, which is slow."""
    return list(map(node.inputsAt, range(node.inputsSize())))


def outputs_of(node: Node) -> list[JitValue]:
    return list(map(node.outputsAt, range(node.outputsSize())))


def blocks_of(node: Node) -> list[Block]:
    plain = node.kind().startswith(("aten::", "prim::Constant", "prim::List"))
    return [] if plain else list(node.blocks())


def all_nodes(block: Block) -> Iterator[Node]:
    for node in list(block.nodes()):
        blocks = blocks_of(node)  # The caller may destroy the node.
        yield node
        for inner in blocks:
            yield from all_nodes(inner)


def all_values(graph: Graph) -> Iterator[JitValue]:
    yield from graph.inputs()
    for node in all_nodes(graph):
        yield from outputs_of(node)
        yield from (value for block in blocks_of(node) for value in block.inputs())


def is_tensor(value: JitValue) -> bool:
    return bool(value.type().kind() == "TensorType")


def dtype_of(value: JitValue) -> torch.dtype | None:
    known = is_tensor(value) and value.type().scalarType() not in (None, "Undefined", "UNKNOWN_SCALAR")
    return value.type().dtype() if known else None


def tensor_type(dtype: torch.dtype | None, sizes: list[int | None]) -> Any:
    return C.TensorType.get().with_dtype(dtype).with_device(torch.device("cpu")).with_sizes(sizes)


def call(graph: Graph, operator: str, *arguments: Any, like: JitValue | None = None) -> JitValue:
    """Insert a call of an ATen operator on values and constants, with a result of the type of `like`."""
    values = [x if isinstance(x, C.Value) else graph.insertConstant(x) for x in arguments]
    result = graph.insert(f"aten::{operator}", values)
    return result if like is None else result.setType(like.type())


def insert(graph: Graph, kind: str, inputs: list[JitValue], result: Any) -> JitValue:
    """Insert a node as it is, with one result of this type. `call` would match it to a schema."""
    return graph.insertNode(graph.create(kind, inputs)).output().setType(result)


def constant(graph: Graph, x: Any) -> JitValue:
    """Insert a constant. A graph cannot hold a sparse one, so that is made from its entries."""
    with untraced():
        if not is_sparse(x):
            return graph.insertConstant(x)
        inputs = list(map(graph.insertConstant, [*entries(x), list(x.shape), *[None] * 5]))
        return insert(graph, "aten::sparse_coo_tensor", inputs, tensor_type(x.dtype, list(x.shape)))


def replace_by_constant(graph: Graph, node: Node, x: object) -> None:
    with graph.insert_point_guard(node):
        node.output().replaceAllUsesWith(constant(graph, x))


@contextmanager
def inserting_before(graph: Graph, node: Node) -> Iterator[None]:
    """New nodes go before this one, and are named after its module."""
    mark = node.prev()
    with graph.insert_point_guard(node):
        yield
    for added in nodes_between(mark, node):
        added.copyMetadata(node)


def nodes_between(first: Node, last: Node) -> list[Node]:
    nodes = []
    while (last := last.prev()) is not first:
        nodes.append(last)
    return nodes[::-1]


@contextmanager
def untraced() -> Iterator[None]:
    state = C._get_tracing_state()
    C._set_tracing_state(None)
    try:
        yield
    finally:
        C._set_tracing_state(state)


def plainly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with untraced():
        return function(*args, **kwargs)


def schema_of(node: Node) -> Any:
    return _parsed(node.schema())


@cache
def _parsed(text: str) -> Any:
    return C.parse_schema(text) if "::" in text else None


def is_mutating(node: Node) -> bool:
    return bool((schema := schema_of(node)) and schema.is_mutable)


def written_input(node: Node) -> JitValue | None:
    """The tensor that the node overwrites, if there is one."""
    formals = schema.arguments if (schema := schema_of(node)) else []
    pairs = zip(formals, inputs_of(node), strict=False)
    written = [x for formal, x in pairs if formal.alias_info and formal.alias_info.is_write and is_tensor(x)]
    return written[0] if len(written) == 1 else None


def viewed_input(value: JitValue) -> JitValue | None:
    """The tensor whose memory this one may share."""
    node = value.node()
    if node.kind() == "prim::ListUnpack":
        node = node.input().node()
    schema = schema_of(node)
    if not (is_tensor(value) and schema and schema.arguments and is_tensor(node.inputsAt(0))):
        return None
    alias = schema.arguments[0].alias_info
    return node.inputsAt(0) if alias and not alias.is_write else None
