"""The function bodies by which ONNX defines some operators in terms of others."""

from typing import Any

import onnx

from ..graph.ir import Call, Graph
from ..graph.read import read_function
from .schemas import ONNX_ERRORS, Schema, as_proto, schema_of


def function_body(call: Call, label: str) -> Graph | None:
    """The body for these operands and attributes, with its nodes named under `label`."""
    if (signature := schema_of(call)) is None or not signature.has_body:
        return None
    function = onnx.FunctionProto.FromString(_serialised(call, signature))
    if not function.node:
        return None
    attributes = signature.source.attributes.items()
    defaults = {name: a.default_value for name, a in attributes if a.default_value.type}
    opset = next((entry.version for entry in function.opset_import if not entry.domain), call.opset)
    # A subgraph that the body takes over is in the model's opset.
    call = call._replace(opset=call.opset if call.graphs else opset, attrs={**defaults, **call.attrs})
    return read_function(function, call, label)


def _serialised(call: Call, signature: Schema) -> bytes:
    """Empty if there is none, as a body may need a type or a rank that is not known."""
    source: Any = signature.source
    if source.has_function:
        return bytes(source.get_function_with_opset_version(min(source.function_opset_versions)))
    types = [value.aval.type_proto().SerializeToString() for value in call.inputs]
    version = min(source.context_dependent_function_opset_versions)
    node = as_proto(call).SerializeToString()
    try:
        return bytes(source.get_context_dependent_function_with_opset_version(version, node, types))
    except ONNX_ERRORS:
        return b""
