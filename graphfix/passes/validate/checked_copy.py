"""Changes to the copy of a skeleton that is checked, where a check would misjudge it or take too much."""

import copy

import onnx
from onnx import TensorProto, helper

from ...files.writing import fill, references
from ...graph.read import all_nodes, default_opset, nested_graphs
from ...graph.weights import Store
from ...standard.schemas import schema

_PRIVATE_DOMAIN = "graphfix.kept"
_MAX_BYTES = 2**28
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def set_apart(model: onnx.ModelProto, spared: set[str]) -> None:
    """The checker skips the nodes of a domain that it does not know, so kept and `spared` ones go in one."""
    opset, own = default_opset(model) or 0, {f.name for f in model.functions if not f.domain}
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        imports.add(domain=_PRIVATE_DOMAIN, version=1)
    for node in all_nodes(model):
        unknown = node.op_type not in own and schema(node.op_type, opset) is None
        if not node.domain and (unknown or node.op_type in spared):
            node.domain = _PRIVATE_DOMAIN


def densify(model: onnx.ModelProto) -> None:
    """Runtimes take a sparse initializer for a tensor, but the checker lets no operator read one."""
    graph = model.graph
    _add_inputs(graph, [(t.values.name, t.values.data_type, t.dims[:]) for t in graph.sparse_initializer])
    graph.ClearField("sparse_initializer")


def overlook_formalities(model: onnx.ModelProto) -> None:
    """Runtimes take a negative size for an unknown one, and any element type at any IR version."""
    if model.ir_version > 0:
        model.ir_version = onnx.IR_VERSION
    for graph in nested_graphs(model.graph):
        for info in (*graph.input, *graph.output, *graph.value_info):
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_value < 0:
                    dim.ClearField("dim_value")


def fully_declared(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with made-up ranks and output types where the checker demands them. Not for inference."""
    model = copy.deepcopy(model)
    for info in model.graph.output:
        if not info.type.WhichOneof("value"):
            info.type.tensor_type.elem_type = TensorProto.FLOAT
    for info in (*model.graph.input, *model.graph.output):
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.shape.SetInParent()
    return model


def unmap(model: onnx.ModelProto, store: Store) -> None:
    """Mapped weights are not in memory, but count towards a limit on it. Past a point they become inputs."""
    graph, tensors = model.graph, model.graph.initializer[:]
    weights = [tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL]
    if sum(store.find(tensor).blob.size for tensor in weights) > _MAX_BYTES:
        _add_inputs(graph, [(tensor.name, tensor.data_type, tensor.dims[:]) for tensor in weights])
        graph.ClearField("initializer")
        graph.initializer.extend(tensor for tensor in tensors if tensor.data_location != TensorProto.EXTERNAL)


def fill_in_some(model: onnx.ModelProto, store: Store) -> None:
    """Give weights their contents while there is room, first what may be indices, lengths or divisors."""
    room = _MAX_BYTES
    for tensor in sorted(references(model), key=lambda t: (t.data_type in _FLOATS, store.find(t).blob.size)):
        if (size := store.find(tensor).blob.size) <= room:
            room -= size
            fill(tensor, store)


def _add_inputs(graph: onnx.GraphProto, tensors: list[tuple[str, int, list[int]]]) -> None:
    present = {info.name for info in graph.input}
    missing = [tensor for tensor in tensors if tensor[0] not in present]
    graph.input.extend(helper.make_tensor_value_info(*tensor) for tensor in missing)
