"""Which overload in the table of schemas a call is, or would be if it did not write in place."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...aten import Formal, Overload, overloads
from .ir import ATEN_CODES, Call, Operand, Variable, variables

_NUMBERS = ("Scalar", "int", "float", "bool", "complex")


def functional_name(operator: str) -> str:
    """`aten::add` for `aten::add_`, and `aten::__and__` for `aten::__iand__`."""
    if operator.startswith("aten::__i") and overloads(plain := operator.replace("__i", "__", 1)):
        return plain
    return operator if operator.endswith("__") else operator.removesuffix("_")


def pure(call: Call) -> tuple[Call, bool]:
    """Its form that writes nothing, and whether its results are its targets. If not, those are added."""
    operator, is_aten = functional_name(call.operator), call.operator.startswith("aten::")
    if not is_aten:
        return replace(call, writes=()), operator != call.operator and len(call.results) <= len(call.writes)
    if (operator, call.overload) == ("aten::set", "source_Tensor"):
        return Call("aten::alias", {"self": call.arguments["source"]}, call.results, scope=call.scope), True
    is_in_place = operator != call.operator or call.overload not in overloads(operator)
    arguments = call.arguments
    if is_in_place and operator == call.operator:  # The targets are `out=`.
        arguments = {name: x for name, x in arguments.items() if name not in call.writes}
    overload = matching(operator, arguments)
    out, takes_type = call.arguments.get("out"), overload and any(f.name == "dtype" for f in overload.formals)
    if isinstance(out, Variable) and takes_type and arguments.get("dtype") is None:
        arguments = arguments | {"dtype": ATEN_CODES.get(out.dtype)}  # A sum is computed in that type.
    name = overload.name if overload else ""
    return replace(call, operator=operator, overload=name, arguments=arguments, writes=()), is_in_place


def unrolled(call: Call) -> Iterator[Call]:
    """A `_foreach_add_` as an `add_` for each tensor, and any other call as it is."""
    if not (call.operator.startswith("aten::_foreach_") and list(call.writes) == ["self"]):
        yield call
        return
    operator = call.operator.replace("_foreach_", "")
    operator = operator.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    for index, _ in enumerate(variables(call.arguments["self"])):
        operands = [x[index] if isinstance(x, list) else x for x in call.arguments.values()]
        bindings = (
            (o, dict(zip((f.name for f in o.formals), operands, strict=False)))
            for o in overloads(functional_name(operator)).values()
            if len(o.formals) >= len(operands)
        )
        _, arguments = min((b for b in bindings if has_names(*b)), key=lambda b: _misfits(*b))
        yield replace(call, operator=operator, arguments=arguments)


def matching(operator: str, arguments: Mapping[str, Operand]) -> Overload | None:
    """The one with these arguments. Its name will not do: `pow_.Scalar` is `pow.Tensor_Scalar`."""
    candidates = (o for o in overloads(operator).values() if has_names(o, arguments))
    return min(candidates, key=lambda o: _misfits(o, arguments), default=None)


def has_names(overload: Overload, arguments: Mapping[str, Operand]) -> bool:
    required = {formal.name for formal in overload.formals if formal.is_required}
    return required <= arguments.keys() <= {formal.name for formal in overload.formals}


def _misfits(overload: Overload, arguments: Mapping[str, Operand]) -> tuple[int, int]:
    wrong = sum(not _takes(f, arguments[f.name]) for f in overload.formals if f.name in arguments)
    return wrong, len(overload.formals)


def _takes(formal: Formal, x: Operand) -> bool:
    if x is None:
        return formal.type.endswith("?")
    kind = formal.type.removesuffix("?")
    if isinstance(x, list | tuple) or kind.endswith("[]"):
        return isinstance(x, list | tuple) and kind.endswith("[]")
    is_tensor = isinstance(x, Variable) and not x.is_number
    return is_tensor == (kind == "Tensor") and not (isinstance(x, str) and kind in _NUMBERS)
