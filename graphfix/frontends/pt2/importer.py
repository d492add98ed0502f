"""A serialised graph as a `Block`, call for call, spelt as the FX importer spells it."""

import re
from collections.abc import Callable

from onnx import TensorProto

from ... import limits
from ...text import shorten
from ..program.ir import Block, Call, Operand, Variable, number, variables
from ..program.naming import function_name, scope
from .document import Json
from .schemas import completed
from .weights import ATEN_TYPES, dtype_of

Named = Callable[[str, Json], Variable]
"""The variable of this kind and name."""

_NUMBERS = {"sym_int": TensorProto.INT64, "sym_float": TensorProto.DOUBLE, "sym_bool": TensorProto.BOOL}
_LITERALS: dict[str, Callable[[Json], Operand]] = {
    "int": Json.integer,
    "float": Json.real,
    "bool": Json.flag,
    "string": Json.text,
    "complex": lambda x: complex(x.field("real").real(), x.field("imag").real()),
    "scalar_type": lambda x: x.among(ATEN_TYPES, "element type"),
    "operator": lambda x: ".".join(_operator(x)),
    **dict.fromkeys(("none", "device", "layout", "memory_format", "string_to_argument"), lambda _: None),
}
_ITEMS = {
    **{
        f"{kind}s": kind
        for kind in ("tensor", "optional_tensor", "int", "float", "bool", "string", *_NUMBERS)
    },
    "nested_tensors": "tensors",
    "int_lists": "ints",
    "float_lists": "floats",
}
_KEYWORD = 2
_OURS = ("graphfix", "python", "prim")
"""Namespaces that mean something else in a block, and that torch.export does not write."""


def import_graph(graph: Json, depth: int = 0) -> Block:
    """It has an input for each of the graph's, a constant one too."""
    if depth > limits.MAX_NESTING:
        raise limits.too_deep()
    if len(nodes := graph.field("nodes").items()) > limits.MAX_NODES:
        raise limits.too_many_nodes()
    importer = _Importer(graph, depth)
    inputs = list(map(importer.input, graph.field("inputs").items()))
    calls = list(map(importer.call, nodes))
    outputs = [importer.operand(x, importer.find) for x in graph.field("outputs").items()]
    if any(isinstance(x, Block) for x in outputs):
        raise graph.field("outputs").fault("has a graph, where a value belongs")
    return Block(inputs, calls, outputs)


class _Importer:
    def __init__(self, graph: Json, depth: int) -> None:
        self.graph, self.depth = graph, depth
        self.values: dict[str, Variable] = {}

    def input(self, argument: Json) -> Variable:
        x = self.operand(argument, self.define)
        return x if isinstance(x, Variable) else Variable()

    def call(self, node: Json) -> Call:
        operator, overload = _operator(node.field("target"))
        arguments, keywords = dict[str, Operand](), list[str]()
        for index, given in enumerate(node.field("inputs").items()):
            is_keyword = (kind := given.get("kind")) is not None and kind.integer() == _KEYWORD
            name = "" if operator.startswith("python::") else given.field("name").text()
            if name in arguments:
                raise given.fault("is given twice")
            arguments[name or str(index)] = self.operand(given.field("arg"), self.find)
            keywords += [name] if is_keyword and name else []
        results = list(map(self.result, node.field("outputs").items()))
        if operator.startswith(("python::", "torch::")) and not any(x.is_number for x in variables(results)):
            raise node.field("target").unknown(f"a call of the function {node.field('target').text()}")
        return completed(Call(operator, arguments, results, overload, _scope(node)), keywords)

    def result(self, argument: Json) -> Variable | list[Variable]:
        x = self.operand(argument, self.define)
        if isinstance(x, list) and len(items := list(variables(x))) == len(x):
            return items
        if x is not None and not isinstance(x, Variable):
            raise argument.fault("is a constant, where a result belongs")
        return x or Variable()

    def operand(self, argument: Json, named: Named) -> Operand:
        tag, content = argument.choice()
        return self._of_kind(tag.removeprefix("as_"), content, named)

    def find(self, _kind: str, name: Json) -> Variable:
        if name.text() not in self.values:
            raise name.fault(f"is {shorten(name.text(), 80)!r}, which nothing defines")
        return self.values[name.text()]

    def define(self, kind: str, name: Json) -> Variable:
        if name.text() in self.values:
            raise name.fault(f"is {shorten(name.text(), 80)!r}, which is defined twice")
        if kind == "tensor":
            meta = self.graph.field("tensor_values").field(name.text())
            sizes, strides = (tuple(map(_hint, meta.field(key).items())) for key in ("sizes", "strides"))
            x = Variable(dtype_of(meta), sizes, strides if len(strides) == len(sizes) else None)
        else:
            x = number(_NUMBERS[kind])
        return self.values.setdefault(name.text(), x)

    def _of_kind(self, kind: str, content: Json, named: Named) -> Operand:
        if kind in _LITERALS:
            return _LITERALS[kind](content)
        if kind in _ITEMS:
            return [self._of_kind(_ITEMS[kind], item, named) for item in content.items()]
        if kind == "tensor":
            return named(kind, content.field("name"))
        if kind in _NUMBERS or kind == "optional_tensor":
            tag, inner = content.choice()
            if tag == "as_name" and kind in _NUMBERS:
                return named(kind, inner)
            if tag in (f"as_{kind.partition('_')[2]}", "as_none"):
                return self._of_kind(tag.removeprefix("as_"), inner, named)
        if kind == "graph":
            return import_graph(content.field("graph"), self.depth + 1)
        raise content.unknown("an argument of a kind")


def _operator(target: Json) -> tuple[str, str]:
    """Its name and overload. They are only looked up, among the rules and in the table of schemas."""
    if not re.fullmatch(r"\w+(\.\w+)+", text := target.text(), re.ASCII) or len(text) > 500:
        raise target.fault(f"is {shorten(text, 80)!r}, which is no operator's name")
    match text.split("."):
        case ["torch", "ops", "higher_order", name]:
            return f"higher_order::{name}", "default"
        case ["torch", "ops", namespace, name, overload] if namespace not in _OURS:
            return f"{namespace}::{name}", overload
        case ["_operator" | "math" | "torch", _] | ["torch", "_functorch", "predispatch", _]:
            return function_name(*text.rsplit(".", 1)), "default"
    raise target.unknown(f"a call of the function {text}")


def _hint(size: Json) -> int | None:
    """What it was on the example. That is not known if it depends on values."""
    tag, content = size.choice()
    hint = size if tag == "as_int" else content.get("hint")
    return None if hint is None else hint.field("as_int").integer()


def _scope(node: Json) -> str:
    """Each module is `key,path,class`. The key of an item of a dict may hold commas within brackets."""
    stack = node.field("metadata").get("nn_module_stack")
    entries = (entry.rsplit(",", 2) for entry in stack.text().split(";")) if stack else ()
    return scope(entry[1] for entry in entries if len(entry) == 3)
