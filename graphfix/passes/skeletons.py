"""The start of a rule for an operator that has none.

The file is not trusted, so its text enters the code only as a string literal, or as a plain ASCII name.
"""

import keyword
import re
from collections.abc import Sequence
from itertools import count, zip_longest
from typing import Any

from onnx import TensorProto

from ..engine.binding import Argument, Arguments
from ..graph.data import Data
from ..language import Complex
from ..standard.vendor import vendor_schema

_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_RESERVED = {"rule", "Tensor", "Complex", "NotImplementedError"}
_ATEN_TYPES = {"int": "int", "SymInt": "Dim", "float": "float", "bool": "bool", "str": "str"}
_ATEN_TYPES |= {"Scalar": "float", "ScalarType": "int"}
_MAX_PARAMETERS = 32
_WIDTH = 100


def skeleton(operator: str, nodes: Sequence[Arguments], arity: int) -> str:
    """Its signature takes all of these nodes, of which the largest has `arity` outputs."""
    names = sorted({name for node in nodes for name in node.attributes})
    plain = [name for name in names if _is_plain(name)][:_MAX_PARAMETERS]
    odd, taken = [name for name in names if name not in plain], {*names}
    parameters = _operands(operator, nodes, taken)
    parameters += ["*"] * bool(plain and not any(text.startswith("*") for text in parameters))
    for name in plain:
        values = [node.attributes.get(name) for node in nodes]
        parameters.append(_parameter(name, set(map(_attribute_type, values))))
    body = ["raise NotImplementedError"]
    if odd:
        parameters.append(f"**{(rest := _unused('attributes', taken))}")
        body.insert(0, f"# `{rest}` holds {', '.join(map(_quoted, odd[:_MAX_PARAMETERS]))}.")
    items = ["Tensor"] * arity if 0 < arity < 9 else ["Tensor", "..."]
    results = "Tensor" if arity == 1 else f"tuple[{', '.join(items)}]"
    name = _function_name(operator)
    head = f"def {name}({', '.join(parameters)}) -> {results}:"
    if len(head) > _WIDTH:
        head = "\n".join([f"def {name}(", *(f"    {text}," for text in parameters), f") -> {results}:"])
    types = [
        word for word in ("Complex", "Dim") if any(word in text.partition(":")[2] for text in parameters)
    ]
    lines = [f"from graphfix.language import {', '.join([*types, 'Tensor', 'rule'])}", "", ""]
    return "\n".join([*lines, f"@rule({_quoted(operator)})", head, *(f"    {line}" for line in body), ""])


def _operands(operator: str, nodes: Sequence[Arguments], taken: set[str]) -> list[str]:
    """Named and typed by ATen's or onnxruntime's schema where there is one."""
    columns = list(zip_longest(*(node.operands for node in nodes)))
    if len(columns) > _MAX_PARAMETERS:
        return [f"*{_unused('inputs', taken)}"]
    overloads, signature = {node.overload and node.overload.name for node in nodes}, vendor_schema(operator)
    formals = nodes[0].overload.formals if nodes[0].overload and len(overloads) == 1 else ()
    names = [x.name.lower() for x in (formals or (signature.inputs if signature else ()))]
    parameters: list[str] = []
    for index, column in enumerate(columns):
        name = names[index] if index < len(names) and _is_plain(names[index]) else f"x{index or ''}"
        formal = formals[index].type if index < len(formals) else ""
        types = {_operand_type(x, formal) for x in column}
        if (parameters and parameters[-1].endswith("= None")) or types == {"None"}:
            types |= {"None", *[_operand_type_of(formal)] * (types == {"None"})}
        parameters.append(_parameter(_unused("x" if name == "self" else name, taken), types))
    return parameters


def _operand_type(x: Argument, formal: str) -> str:
    if isinstance(x, list) and not formal.startswith(tuple(_ATEN_TYPES)):
        return f"list[{' | '.join(sorted({_operand_type(item, '') for item in x})) or 'Tensor'}]"
    return "None" if x is None else "Complex" if isinstance(x, Complex) else _operand_type_of(formal)


def _operand_type_of(formal: str) -> str:
    """By ATen's spelling of its type, such as `int[]?`."""
    item, is_list, _ = formal.removesuffix("?").partition("[")
    return (
        f"list[{_ATEN_TYPES[item]}]" if is_list and item in _ATEN_TYPES else _ATEN_TYPES.get(item, "Tensor")
    )


def _attribute_type(value: Any) -> str:
    if isinstance(value, list):
        return f"list[{_attribute_type(value[0]) if value else 'object'}]".replace("list[Tensor]", "object")
    if isinstance(value, TensorProto | Data):
        return "Tensor"
    return "None" if value is None else type(value).__name__ if type(value) in (int, float, str) else "object"


def _parameter(name: str, types: set[str]) -> str:
    spelt = " | ".join(sorted(types, key=lambda text: (text == "None", text)))
    return f"{name}: {'object' if 'object' in types else spelt}" + " = None" * ("None" in types)


def _function_name(operator: str) -> str:
    """With the domain, so that the skeletons of several operators can share a file."""
    words = re.findall(r"(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+)[0-9]*", operator[:200])
    name = "_".join(words).lower()[:56].rstrip("_")
    return name if "_" in name and _is_plain(name) else f"rewrite_{name}".rstrip("_")


def _is_plain(name: str) -> bool:
    return bool(_PLAIN.fullmatch(name)) and not keyword.iskeyword(name) and name not in _RESERVED


def _unused(wish: str, taken: set[str]) -> str:
    taken.add(name := next(x for n in count() if (x := f"{wish}_{n}" if n else wish) not in taken))
    return name


def _quoted(text: str) -> str:
    return '"' + text.encode("unicode_escape").decode("ascii").replace('"', '\\"') + '"'
