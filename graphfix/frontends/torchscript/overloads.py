"""Which overload of an ATen operator a placeholder is. Most files do not say, so the operands tell."""

from collections.abc import Mapping, Sequence

from onnx import TensorProto

from ...aten import Formal, Overload, overloads
from ...engine.binding import Argument, Arguments
from ...engine.coercion import PYTHON_SCALARS
from ...graph.ir import Node
from ...language import Tensor
from ...tensors.tensor import aval_of

_ATEN_LABELS = ("operator", "overload_name")
_ENUMS = ("ScalarType", "Layout", "MemoryFormat")
_LEFT_OUT, _MISFIT = 3, 100
# A 0-d tensor and a number look alike, and mean the same but here: `x` gives places, and `dx` their distance.
_TAKE_NO_SCALAR = ("aten::trapezoid.x", "aten::trapz.x", "aten::cumulative_trapezoid.x")

# For each form of operand, the types that it can have been, the likeliest first.
_READINGS = {
    "bool": ["bool", "Scalar", "Tensor", "int"],
    "int": ["enum", "int", "Scalar", "Tensor", "float", "bool", "list"],
    "float": ["float", "Scalar", "Tensor", "complex"],
    "text": ["str", "Device"],
    "scalar": ["Tensor", "Scalar", "int", "float", "bool", "list"],
    "vector": ["list", "Tensor", "int", "Scalar", "float"],
    "tensor": ["Tensor", "Scalar", "list", "int", "float"],
    "list": ["Tensor[]", "list"],
}
_PLAIN_FORMS: dict[type, str] = {int: "int", float: "float", str: "text", list: "list"}


def arguments_of(node: Node, operands: Sequence[Argument]) -> Arguments:
    labels = _ATEN_LABELS if node.call.op == "ATen" else ()
    attributes = {name: value for name, value in node.call.attributes().items() if name not in labels}
    return Arguments(
        operands, attributes, node.operator, node.call.opset, resolve(node, operands, attributes)
    )


def resolve(node: Node, operands: Sequence[Argument], attributes: Mapping[str, object]) -> Overload | None:
    """The one that fits best. If even that does not, binding its arguments says why."""
    known = overloads(node.operator)
    # The name may be an in-place operator's, or an older release's, which the table lacks.
    if isinstance(name := node.call.attribute("overload_name"), str) and name in known:
        return known[name]
    forms, named = list(map(_form, operands)), {name: _form(x) for name, x in attributes.items()}
    return min(known.values(), key=lambda overload: _distance(overload, forms, named), default=None)


def distance(overload: Overload, operands: Sequence[Argument]) -> int:
    """How badly they fit it."""
    return _distance(overload, list(map(_form, operands)), {})


def _distance(overload: Overload, forms: Sequence[str | None], named: Mapping[str, str | None]) -> int:
    formals = overload.formals
    distance = sum(_LEFT_OUT if form is None else _MISFIT for form in forms[len(formals) :])
    distance += _MISFIT * len(set(named).difference(formal.name for formal in formals))
    distance += _MISFIT * (str(overload) in _TAKE_NO_SCALAR and "scalar" in forms)
    for index, formal in enumerate(formals):
        if form := (forms[index] if index < len(forms) else None) or named.get(formal.name):
            readings = _READINGS[form]
            distance += readings.index(kind) if (kind := _kind(formal)) in readings else _MISFIT
        elif not (index < len(forms) and formal.type.endswith("?")):
            distance += _MISFIT if formal.is_required else _LEFT_OUT
    return distance


def _kind(formal: Formal) -> str:
    plain = formal.type.replace("?", "")
    return "enum" if plain in _ENUMS else "list" if plain.endswith("[]") and plain != "Tensor[]" else plain


def _form(operand: object) -> str | None:
    """Of an operand or an attribute."""
    if not isinstance(operand, Tensor):
        return None if operand is None else _PLAIN_FORMS.get(type(operand), "tensor")
    aval = aval_of(operand)
    if aval.container or aval.dtype == TensorProto.STRING:
        return "list" if aval.container else "text"
    if aval.shape == ():
        return PYTHON_SCALARS[aval.dtype].__name__ if aval.data and aval.dtype in PYTHON_SCALARS else "scalar"
    return "vector" if len(aval.static_shape or ()) == 1 else "tensor"  # A list has a known length.
