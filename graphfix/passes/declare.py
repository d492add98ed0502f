"""Declare: write true types and shapes wherever the old declaration is stale, missing or false."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import onnx

from ..diagnostics import Kept, Rewritten, Simplified, Statistics
from ..graph.abstract import AbstractValue, without_shapes
from ..graph.ir import Graph, Spec, Value
from ..graph.read import declared_aval
from ..graph.sizes import UNKNOWN, Size
from ..standard.control import IF_SHAPES_MAY_DIFFER_SINCE
from .context import Context

_Dimension = onnx.TensorShapeProto.Dimension


def declare(context: Context) -> None:
    graph, opset, pinned, found = context.graph, context.target.opset, context.is_pinned, context.diagnostics
    rewritten, outputs = found.has(Rewritten), {}
    is_changed = rewritten or found.has(Simplified) or context.target.moves
    made_up = partial(context.frontend.made_up, outputs={value.name for value in graph.outputs})
    for inner in graph.graphs():
        for value in inner.defines() if inner.value_info else ():
            if value.name in inner.value_info and _is_false(value, inner.value_info[value.name]):
                del inner.value_info[value.name]
        wanted = _misjudged_slices(inner) if opset == 10 and rewritten else []
        wanted += _resize_targets(inner) if is_changed else []
        ends, infos = set(inner.outputs), inner.value_info
        inner.announced = [v for v in wanted if v not in ends and (v.generated or v.name not in infos)]
        if inner is not graph:
            inner.input_specs = list(map(_inner_spec, inner.inputs, inner.input_specs))
            output_spec = partial(_inner_spec, shaped=opset >= IF_SHAPES_MAY_DIFFER_SINCE)
            inner.output_specs = list(map(output_spec, inner.outputs, inner.output_specs))
    # Behind a node that we cannot infer, the declared sizes are all we have, and hold if nothing varies.
    is_static = all(value.aval.static_shape is not None for value in graph.inputs)
    as_declared = found.has(Kept) and not pinned and is_static
    for index, (value, spec) in enumerate(zip(graph.outputs, graph.output_specs, strict=True)):
        tensor = spec.info.type.tensor_type
        untyped = value.aval.container is None and not (tensor.elem_type and tensor.HasField("shape"))
        if (spec.stale and not as_declared) or _is_false(value, spec.info) or (untyped and value.aval.dtype):
            ranked = value.aval.shape is not None or tensor.HasField("shape")
            dims = _output_dims(value, tensor.shape.dim, made_up, pinned) if ranked else None
            graph.output_specs[index] = _declared(value, spec, dims)
            graph.value_info.pop(value.name, None)
        outputs[value.name] = str(declared_aval(graph.output_specs[index].info.type))
    found.append(Statistics(outputs=outputs))


def _misjudged_slices(graph: Graph) -> list[Value]:
    """Opset 10's inference lets a sliced axis keep its name, so onnxruntime reuses too small a buffer."""
    slices = [node.results[0] for node in graph.nodes if node.operator == "Slice"]
    return [v for v in slices if v.aval.dtype and v.aval.shape and v.aval.static_shape is None]


def _resize_targets(graph: Graph) -> list[Value]:
    """ONNX's inference fails on a Resize whose `sizes` has a length that it cannot work out.

    That is so in a subgraph once its constants are shared, since it reads none from outside.
    """
    resizes = (node.call for node in graph.all_nodes() if node.operator == "Resize")
    wanted = {call.inputs[3] for call in resizes if len(call.inputs) > 3}
    return [v for node in graph.nodes for v in node.results if v in wanted and v.aval.static_shape]


def _is_false(value: Value, info: onnx.ValueInfoProto) -> bool:
    return value.aval.contradicts(_fixed_part(info.type.SerializeToString()))


@lru_cache(maxsize=1024)
def _fixed_part(encoded: bytes) -> AbstractValue:
    return declared_aval(onnx.TypeProto.FromString(encoded)).fixed_part


def _inner_spec(value: Value, spec: Spec, shaped: bool = True) -> Spec:
    if not spec.stale and not _is_false(value, spec.info):
        return spec
    shape = value.aval.shape if shaped else None
    dims = [_Dimension(dim_value=size) if isinstance(size, int) else _Dimension() for size in shape or ()]
    return _declared(value, spec, None if shape is None else dims)


def _output_dims(
    value: Value, declared: Sequence[_Dimension], made_up: Callable[[str], bool], pinned: bool
) -> list[_Dimension]:
    """The checker demands a rank, so where there is no one rank the declared one stays."""
    shape: Sequence[Size] = [UNKNOWN] * len(declared) if value.aval.shape is None else value.aval.shape
    dims = []
    for axis, size in enumerate(shape):
        name = declared[axis].dim_param if axis < len(declared) else ""
        if name and not made_up(name) and not (pinned and isinstance(size, int)):
            dims.append(_Dimension(dim_param=name))
        elif isinstance(size, int):
            dims.append(_Dimension(dim_value=size))
        else:
            dims.append(_Dimension(dim_param=size.label or f"{value.name}_dim_{axis}"))
    return dims


def _declared(value: Value, spec: Spec, dims: list[_Dimension] | None) -> Spec:
    info = onnx.ValueInfoProto.FromString(spec.info.SerializeToString())
    if value.aval.container is not None or info.type.WhichOneof("value") not in ("tensor_type", None):
        info.type.CopyFrom(without_shapes(value.aval.container or info.type))
    elif dtype := value.aval.dtype or info.type.tensor_type.elem_type:
        shape = None if dims is None else onnx.TensorShapeProto(dim=dims)
        info.type.tensor_type.CopyFrom(onnx.TypeProto.Tensor(elem_type=dtype, shape=shape))
    else:
        info.ClearField("type")
    return Spec(info, stale=False)
