"""Writing a call in another opset's form, where that changes nothing but its spelling."""

from collections.abc import Callable
from typing import Any

from onnx import AttributeProto

from ..graph.ir import Call, Value, decode
from .schemas import NEWEST_OPSET, Schema, argument, make_attribute, schema, schema_of

_RENAMED = {"constant_value": "value"}
_FORMER_NAMES = {"ScatterElements": "Scatter"}
_NEGATIVE_AXES_SINCE = 11


def restate(call: Call, opset: int) -> Call | None:
    """The same call in the form of `opset`, or None if that opset's operator cannot express it."""
    name = call.op if schema(call.op, opset) else _FORMER_NAMES.get(call.op, call.op)
    new, old = schema_of(call), schema(name, opset)
    if new is None or old is None:
        return None
    if new.since == old.since:
        restated: Call | None = call._replace(opset=opset)
    elif changes_meaning(call.op, call.opset, opset):
        restated = _MEANINGS[call.op][1](call)
        restated = restated and _respell(restated, new, old, opset)
    else:
        restated = _respell(call, new, old, opset)
    if restated is None or old.objection(restated):
        return None
    return with_positive_axes(restated._replace(op=name))


def least_opset(call: Call, above: int) -> int | None:
    return next((opset for opset in range(above + 1, NEWEST_OPSET + 1) if restate(call, opset)), None)


def changes_meaning(op: str, a: int, b: int) -> bool:
    """Whether the same spelling of this operator computes something else in the other opset."""
    return op in _MEANINGS and min(a, b) < _MEANINGS[op][0] <= max(a, b)


def with_positive_axes(call: Call) -> Call:
    """Opset 10 has no negative axes. PyTorch writes them anyway, and ONNX then infers wrong shapes."""
    name = "axes" if "axes" in call.attrs else "axis"
    if call.opset >= _NEGATIVE_AXES_SINCE or name not in call.attrs or not call.inputs:
        return call
    attribute, shape = call.attrs[name], call.inputs[0].facts.shape
    axes = list(attribute.ints) if attribute.type == AttributeProto.INTS else [attribute.i]
    if shape is None or call.op == "OneHot" or min(axes, default=0) >= 0:
        return call
    rank = len(shape) + (len(axes) if call.op == "Unsqueeze" else 0)
    axes = [axis + rank if axis < 0 else axis for axis in axes]
    return _with(call, name, axes if attribute.type == AttributeProto.INTS else axes[0])


def _respell(call: Call, new: Schema, old: Schema, opset: int) -> Call | None:
    """Move constant inputs into attributes, and drop the attributes that the older form lacks."""
    attrs = {}
    for name, attribute in call.attrs.items():
        if name in old.attributes:
            attrs[name] = attribute
        elif decode(attribute) != new.defaults.get(name):
            return None
    inputs: list[Value] = []
    for index, value in enumerate(call.inputs):
        parameter = new.input(index)
        if value.absent or parameter is None:
            continue
        name = _RENAMED.get(parameter.name, parameter.name)
        if name not in old.attributes:
            position = index if parameter.variadic else old.positions.get(parameter.name, index)
            inputs += [Value("") for _ in range(position - len(inputs))] + [value]
        elif value.facts.data is not None and _is_exact(contents := value.facts.data.array().tolist()):
            attrs[name] = make_attribute(name, contents, old.attributes[name])
        else:
            return None
    return call._replace(opset=opset, inputs=inputs, attrs=attrs)


def _is_exact(contents: Any) -> bool:
    """A float attribute has only 32 bits."""
    return not isinstance(contents, float) or AttributeProto(f=contents).f == contents


def _with(call: Call, name: str, value: Any) -> Call:
    kind = {str: AttributeProto.STRING, int: AttributeProto.INT, list: AttributeProto.INTS}[type(value)]
    return call._replace(attrs={**call.attrs, name: make_attribute(name, value, kind)})


def _without(call: Call, name: str) -> Call:
    return call._replace(attrs={key: attribute for key, attribute in call.attrs.items() if key != name})


def _along_last_axis(call: Call) -> Call | None:
    """Before opset 13 these work on all the axes from `axis` on, together."""
    axis, shape = argument(call, "axis"), call.inputs[0].facts.shape
    return _with(call, "axis", axis) if axis == -1 or (shape and axis == len(shape) - 1) else None


def _grid_sample(call: Call) -> Call | None:
    if len(call.inputs[0].facts.shape or ()) != 4:
        return None
    mode = argument(call, "mode")
    return _with(call, "mode", mode if mode == "nearest" else f"bi{mode}")


def _resize(call: Call) -> Call | None:
    """At opset 10, runtimes agree only on repeating each pixel a whole number of times."""
    options = [argument(call, name) for name in ("mode", "coordinate_transformation_mode", "nearest_mode")]
    scales = argument(call, "scales")
    factors = scales.facts.data.array().tolist() if scales is not None and scales.facts.data else []
    repeats = options == ["nearest", "asymmetric", "floor"] and all(k.is_integer() for k in factors)
    if not (repeats and factors) or "axes" in call.attrs:
        return None
    return call._replace(inputs=[call.inputs[0], Value(""), scales], attrs={})


def _roi_align(call: Call) -> Call | None:
    name = "coordinate_transformation_mode"
    return _without(call, name) if argument(call, name) == "output_half_pixel" else None


def _split(call: Call) -> Call | None:
    """Before opset 18 the parts must be equal."""
    if "num_outputs" not in call.attrs:
        return call
    shape = call.inputs[0].facts.shape
    equal = shape and shape[argument(call, "axis")] % call.arity == 0
    return _without(call, "num_outputs") if equal else None


def _unless(name: str, *values: str) -> Callable[[Call], Call | None]:
    return lambda call: None if argument(call, name) in values else call


# For each operator: the opset that changed its meaning, and how to say a newer call in the older terms.
_MEANINGS: dict[str, tuple[int, Callable[[Call], Call | None]]] = {
    "DFT": (20, lambda call: call if argument(call, "axis") else _with(call, "axis", -2)),
    "GridSample": (20, _grid_sample),
    "GroupNormalization": (21, lambda call: None),
    "Hardmax": (13, _along_last_axis),
    "LogSoftmax": (13, _along_last_axis),
    "Pad": (19, _unless("mode", "wrap")),
    "Resize": (11, _resize),
    "RoiAlign": (16, _roi_align),
    "ScatterElements": (18, _unless("reduction", "max", "min")),
    "ScatterND": (18, _unless("reduction", "max", "min")),
    "Softmax": (13, _along_last_axis),
    "Split": (18, _split),
}
