"""Which overload of an ATen operator a placeholder is. Most files do not say, so the operands tell."""

from collections.abc import Collection, Sequence

import numpy as np
from onnx import TensorProto

from ...aten import Formal, Overload, overloads
from ...engine.binding import PYTHON_SCALARS, Argument
from ...graph.ir import Node
from ...language import Complex, Tensor
from ...tensors.tensor import aval_of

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


def resolve(node: Node, operands: Sequence[Argument], attributes: Collection[str]) -> Overload | None:
    """The one that fits best. If even that does not, binding its arguments says why."""
    known = overloads(node.operator)
    if (named := node.call.attribute("overload_name")) and isinstance(named, str) and named in known:
        return known[named]
    forms = list(map(_form, operands))
    return min(known.values(), key=lambda overload: _distance(overload, forms, attributes), default=None)


def with_whole_sizes(overload: Overload, operands: Sequence[Argument]) -> list[Argument]:
    """The exporter drops the conversion of traced floats to a list of sizes, as in `floor(height * 0.7)`."""
    sizes = {index for index, formal in enumerate(overload.formals) if formal.type.startswith("int[]")}
    return [_whole(x) if index in sizes else x for index, x in enumerate(operands)]


def _distance(overload: Overload, forms: Sequence[str | None], attributes: Collection[str]) -> int:
    formals = overload.formals
    distance = sum(_LEFT_OUT if form is None else _MISFIT for form in forms[len(formals) :])
    distance += _MISFIT * len(set(attributes).difference(formal.name for formal in formals))
    distance += _MISFIT * (str(overload) in _TAKE_NO_SCALAR and "scalar" in forms)
    for index, formal in enumerate(formals):
        if index < len(forms) and (form := forms[index]):
            readings = _READINGS[form]
            distance += readings.index(kind) if (kind := _kind(formal)) in readings else _MISFIT
        elif formal.name not in attributes and not (index < len(forms) and formal.type.endswith("?")):
            distance += _MISFIT if formal.is_required else _LEFT_OUT
    return distance


def _kind(formal: Formal) -> str:
    plain = formal.type.replace("?", "")
    return "enum" if plain in _ENUMS else "list" if plain.endswith("[]") and plain != "Tensor[]" else plain


def _form(operand: Argument) -> str | None:
    if not isinstance(operand, Tensor):
        return None if operand is None else "tensor" if isinstance(operand, Complex) else "list"
    aval = aval_of(operand)
    if aval.container or aval.dtype == TensorProto.STRING:
        return "list" if aval.container else "text"
    if aval.shape == ():
        return PYTHON_SCALARS[aval.dtype].__name__ if aval.data and aval.dtype in PYTHON_SCALARS else "scalar"
    return "vector" if len(aval.static_shape or ()) == 1 else "tensor"  # A list has a known length.


def _whole(x: Argument) -> Argument:
    if not isinstance(x, Tensor) or aval_of(x).dtype != TensorProto.FLOAT:
        return x
    is_fractional = aval_of(x).data and (x.numpy() != np.trunc(x.numpy())).any()
    return x if is_fractional else x.to(np.int64)
