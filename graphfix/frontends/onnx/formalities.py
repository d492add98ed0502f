"""Mending the faults of form that only ONNX's checker minds, where the meaning is clear."""

from collections.abc import Sequence

import onnx

from ...graph.data import Data
from ...graph.read import bodies_of
from ...graph.weights import Store

_ALIAS = "ai.onnx"
"""Of the default domain. The checker takes it among the imports, but not on a node."""


def mend(model: onnx.ModelProto, store: Store) -> None:
    _keep_last_metadata(model)
    _mend_graph(model.graph, "main", store)
    for function in model.functions:
        if function.domain == _ALIAS:
            function.domain = ""
        _mend_nodes(function.node, store)


def _mend_graph(graph: onnx.GraphProto, name: str, store: Store) -> None:
    if not graph.name:
        graph.name = name
    weights = {tensor.name: tensor for tensor in graph.initializer[:]}
    if len(weights) < len(graph.initializer):
        _drop_repeated_weights(graph, store)
    for info in graph.input[:]:
        if not info.HasField("type") and (default := weights.get(info.name)):
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(default.data_type, default.dims[:]))
    _mend_nodes(graph.node, store)


def _mend_nodes(nodes: Sequence[onnx.NodeProto], store: Store) -> None:
    for node in nodes[:]:
        if node.domain == _ALIAS:
            node.domain = ""
        for body in bodies_of(node):
            _mend_graph(body, "body", store)


def _drop_repeated_weights(graph: onnx.GraphProto, store: Store) -> None:
    """Two that share only their name stay, to be refused."""
    first = {(t.name, Data(t, store)): index for index, t in reversed([*enumerate(graph.initializer)])}
    for index in sorted(set(range(len(graph.initializer))).difference(first.values()), reverse=True):
        del graph.initializer[index]


def _keep_last_metadata(model: onnx.ModelProto) -> None:
    """As onnxruntime reads a repeated key."""
    entries = {entry.key: entry for entry in model.metadata_props}
    if len(entries) < len(model.metadata_props):
        model.ClearField("metadata_props")
        model.metadata_props.extend(entries.values())
