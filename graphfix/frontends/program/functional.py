"""Which overload in the table of schemas a call is, or would be if it did not write in place."""

from collections.abc import Mapping

from ...aten import Formal, Overload, overloads
from .ir import Operand, Variable

_NUMBERS = ("Scalar", "int", "float", "bool", "complex")


def functional_name(operator: str) -> str:
    """`aten::add` for `aten::add_`, and `aten::__and__` for `aten::__iand__`."""
    if operator.startswith("aten::__i") and overloads(plain := operator.replace("__i", "__", 1)):
        return plain
    return operator if operator.endswith("__") else operator.removesuffix("_")


def matching(operator: str, arguments: Mapping[str, Operand]) -> Overload | None:
    """The one with these arguments. Its name will not do: `pow_.Scalar` is `pow.Tensor_Scalar`."""

    def misfits(overload: Overload) -> tuple[int, int]:
        wrong = sum(not _takes(f, arguments[f.name]) for f in overload.formals if f.name in arguments)
        return wrong, len(overload.formals)

    return min(
        (o for o in overloads(operator).values() if has_names(o, arguments)), key=misfits, default=None
    )


def has_names(overload: Overload, arguments: Mapping[str, Operand]) -> bool:
    required = {formal.name for formal in overload.formals if formal.is_required}
    return required <= arguments.keys() <= {formal.name for formal in overload.formals}


def _takes(formal: Formal, x: Operand) -> bool:
    if x is None:
        return formal.type.endswith("?")
    kind = formal.type.removesuffix("?")
    if isinstance(x, list | tuple) or kind.endswith("[]"):
        return isinstance(x, list | tuple) and kind.endswith("[]")
    is_tensor = isinstance(x, Variable) and not x.is_number
    return is_tensor == (kind == "Tensor") and not (isinstance(x, str) and kind in _NUMBERS)
