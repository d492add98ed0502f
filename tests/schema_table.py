"""Writes graphfix/aten/schemas.json from the installed PyTorch: python -m tests.schema_table"""

import json
import re
from collections import defaultdict
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "graphfix" / "aten" / "schemas.json"

_KINDS = "Tensor|Scalar|int|float|bool|str|complex|ScalarType|Layout|Device|MemoryFormat|Generator"


def table():
    """The overloads that give values rather than write them, on tensors and on what a file can hold."""
    operators = defaultdict(dict)
    schemas = [schema for schema in torch._C._jit_get_all_schemas() if _is_wanted(schema)]
    # An in-place operator goes by its functional name, and adds the overloads that only it has.
    for schema in sorted(schemas, key=lambda schema: (schema.name, schema.overload_name)):
        name = schema.name if schema.name.endswith("__") else schema.name.removesuffix("_")
        overloads, arguments = operators[name], list(map(_argument, schema.arguments))
        if name == schema.name or _types(arguments) not in map(_types, overloads.values()):
            overloads.setdefault(schema.overload_name or "default", arguments)
    lines = (f"{json.dumps(name)}: {json.dumps(overloads)}" for name, overloads in sorted(operators.items()))
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _is_wanted(schema):
    types = [_type(argument) for argument in schema.arguments]
    return (
        re.fullmatch(r"aten::(?!_foreach|_fused_).*", schema.name)
        and not any(argument.is_out for argument in schema.arguments)
        and all(re.fullmatch(rf"({_KINDS})\??(\[\])?\??", text) for text in types)
        and any("Tensor" in text for text in (*types, *map(_type, schema.returns)))
        and not schema.overload_name.endswith("hacked_twin")
    )


def _argument(argument):
    return [argument.name, _type(argument), *([argument.default_value] * argument.has_default_value())]


def _types(arguments):
    return [argument[1] for argument in arguments]


def _type(argument):
    """As ATen spells it, less the length of a list and whether an int may be symbolic."""
    text = str(argument.real_type).replace("number", "Scalar")
    while inner := re.search(r"(Optional|List)\[(.*)\]", text):
        text = text.replace(inner[0], inner[2] + ("?" if inner[1] == "Optional" else "<>"))
    return text.replace("<>", "[]")


if __name__ == "__main__":
    TABLE.write_text(table(), encoding="utf-8")
