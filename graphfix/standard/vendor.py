"""What the installed onnxruntime knows of its own operators: their signatures, and their results' types."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto, helper
from onnx.defs import OpSchema
from onnxruntime.capi import _pybind_state

from ..graph.abstract import AbstractValue
from ..graph.ir import Call
from ..graph.sizes import UNKNOWN
from ..sessions import RunFailed, frugal_options, open_session
from .schemas import Schema

_IR_VERSION = 10


@cache
def vendor_schema(operator: str) -> Schema | None:
    """The newest signature that onnxruntime has for it."""
    if (own := _schemas().get(operator)) is None:
        return None

    kinds = {kind.value: kind for kind in OpSchema.AttrType.__members__.values()}  # type: ignore[attr-defined]

    def formal(x: Any) -> OpSchema.FormalParameter:
        option = getattr(OpSchema.FormalParameterOption, x.option.name)
        return OpSchema.FormalParameter(
            x.name, x.typeStr, param_option=option, is_homogeneous=x.isHomogeneous
        )

    def attribute(x: Any) -> OpSchema.Attribute:
        if (default := AttributeProto.FromString(x._default_value)).type:
            return OpSchema.Attribute(x.name, default)
        return OpSchema.Attribute(x.name, kinds[int(x.type)], required=x.required)

    with suppress(ValueError, RuntimeError, onnx.defs.SchemaError):  # It may know types that onnx does not.
        return Schema(
            OpSchema(
                own.name,
                own.domain,
                own.since_version,
                inputs=list(map(formal, own.inputs)),
                outputs=list(map(formal, own.outputs)),
                type_constraints=[(x.type_param_str, x.allowed_type_strs, "") for x in own.type_constraints],
                attributes=list(map(attribute, own.attributes.values())),
            )
        )
    return None


def lone_model(call: Call, used: Sequence[bool] = ()) -> onnx.ModelProto:
    """A model of just this call, from x0, x1, ... to those of y0, y1, ... that are `used`, untyped."""
    inputs = ["" if value.absent else f"x{index}" for index, value in enumerate(call.inputs)]
    outputs = [f"y{index}" if not used or used[index] else "" for index in range(call.arity)]
    node, graph = helper.make_node(call.op, inputs, outputs, domain=call.domain), onnx.GraphProto(name="node")
    node.attribute.extend(call.attrs.values())
    for name, value in zip(node.input, call.inputs, strict=True):
        if name and value.aval.data:
            graph.initializer.append(value.aval.data.proto())
            graph.initializer[-1].name = name
        elif name:
            graph.input.append(helper.make_value_info(name, value.aval.type_proto()))
    graph.node.append(node)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    imports = [helper.make_opsetid("", call.opset)]
    imports += [] if call.in_default_domain else [helper.make_opsetid(call.domain, 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)


def inferred_by_runtime(call: Call) -> list[AbstractValue] | None:
    """The types and static sizes that onnxruntime expects of the results, if it takes the call."""
    # Its inference reads shapes that may not be there, and trusts the number of operands.
    if call.graphs or any(value.aval.shape is None and not value.absent for value in call.inputs):
        return None
    try:
        session = open_session(lone_model(call).SerializeToString(), frugal_options())
    except RunFailed:
        return None
    codes = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}
    return [  # It shows an unknown rank as it does a scalar.
        AbstractValue(
            codes.get(x.type, 0), tuple(n if isinstance(n, int) else UNKNOWN for n in x.shape) or None
        )
        for x in session.get_outputs()
    ]


@cache
def _schemas() -> dict[str, Any]:
    found = sorted(_pybind_state.get_all_operator_schema(), key=lambda x: x.since_version)  # type: ignore[attr-defined]
    return {f"{x.domain}::{x.name}".removeprefix("::"): x for x in found if not x.deprecated}
