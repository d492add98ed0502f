"""The text of a size or a condition, as `python::*` calls. It may come from a file, so none of it is run.

It is Python, as in a program's guards, or sympy's `str` or `srepr`.
"""

import ast
import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeAlias

from ....errors import ModelError
from ..emitter import Emitter
from ..ir import Operand

Lookup: TypeAlias = Callable[[ast.expr], Operand]
"""The value of a symbol, an argument or an argument's size."""

_MAX_LENGTH = 20_000
_OPERATORS: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv"}
_OPERATORS |= {ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.USub: "neg", ast.UAdd: "pos"}
_OPERATORS |= {ast.LShift: "lshift", ast.RShift: "rshift", ast.BitAnd: "and_", ast.BitOr: "or_"}
_OPERATORS |= {ast.BitXor: "xor", ast.And: "and_", ast.Or: "or_", ast.Not: "not_", ast.Invert: "not_"}
_OPERATORS |= {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_INFIX = {name: kind for kind, name in _OPERATORS.items() if issubclass(kind, ast.operator)}
_REAL = "sqrt log2 sin cos tan asin acos atan sinh cosh tanh"
_SPELLINGS = {
    "add": "Add",
    "mul": "Mul",
    "truediv": "IntTrueDiv FloatTrueDiv Rational",
    "floordiv": "FloorDiv CleanDiv",
    "mod": "Mod PythonMod",
    "pow": "Pow PowByNatural FloatPow",
    "lshift": "LShift",
    "rshift": "RShift",
    "max": "max Max torch.sym_max",
    "min": "min Min torch.sym_min",
    "abs": "abs Abs",
    "floor": "math.floor floor FloorToInt",
    "ceil": "math.ceil ceiling CeilToInt",
    "trunc": "math.trunc TruncToInt",
    "round": "round RoundToInt RoundDecimal",
    "float": "float torch.sym_float ToFloat",
    "int": "int torch.sym_int cast_symbool_to_symint_guardless",
    "ite": "torch.sym_ite Where",
    "and_": "And BitwiseFn_bitwise_and",
    "or_": "Or BitwiseFn_bitwise_or",
    "xor": "BitwiseFn_bitwise_xor",
    "not_": "Not torch.sym_not",
    "eq": "Eq Equality",
    "ne": "Ne Unequality",
    "lt": "StrictLessThan",
    "le": "LessThan",
    "gt": "StrictGreaterThan",
    "ge": "GreaterThan",
} | {name: f"math.{name} torch._sym_{name} OpaqueUnaryFn_{name}" for name in _REAL.split()}
_FUNCTIONS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_ASSOCIATIVE = ("add", "mul", "max", "min", "and_", "or_")
_CONSTANTS = {"math.inf": math.inf, "inf": math.inf, "oo": math.inf, "true": True, "false": False}


def parse(text: str) -> ast.expr:
    try:
        if len(text) <= _MAX_LENGTH:
            tree: ast.expr = _Plain().visit(ast.parse(text.strip(), mode="eval").body)
            return tree
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise unreadable(text)


def symbols(tree: ast.expr) -> set[str]:
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions}


def evaluate(tree: ast.expr, lookup: Lookup, out: Emitter) -> Operand:
    def apply(name: str, *operands: ast.expr) -> Operand:
        values = [evaluate(x, lookup, out) for x in operands]
        if name in _ASSOCIATIVE and values:
            return reduce(lambda a, b: out.python(name, a, b), values)
        return out.python(name, *values)

    match tree:
        case ast.Constant(int() | float() as number) if isinstance(number, float) or number < 2**63:
            return number
        case ast.UnaryOp(op, x) if type(op) in _OPERATORS:
            return apply(_OPERATORS[type(op)], x)
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _OPERATORS:
            return apply(_OPERATORS[type(op)], a, b)
        case ast.Compare(first, [_, _, *_] as ops, rest):
            links = zip([first, *rest], ops, rest, strict=False)
            return apply("and_", *(ast.Compare(a, [op], [b]) for a, op, b in links))
        case ast.BoolOp(op, operands):
            return apply(_OPERATORS[type(op)], *operands)
        case ast.IfExp(test, then, otherwise):
            return apply("ite", test, then, otherwise)
        case ast.Call(function, operands, []) if name := _FUNCTIONS.get(ast.unparse(function)):
            return apply(name, *operands)
    return lookup(tree)


def written(tree: ast.expr, names: Mapping[str, str]) -> str:
    """A size as Python, with these names for its symbols."""

    def rewrite(node: ast.expr) -> ast.expr:
        match node:
            case ast.Name(symbol):
                return ast.Name(names[symbol])
            case ast.BinOp(a, op, b):
                return ast.BinOp(rewrite(a), op, rewrite(b))
            case ast.UnaryOp(op, x):
                return ast.UnaryOp(op, rewrite(x))
            case ast.Call(function, [_, *_] as operands):
                name, parts = _FUNCTIONS.get(ast.unparse(function)), list(map(rewrite, operands))
                if name in _INFIX:
                    return reduce(lambda a, b: ast.BinOp(a, _INFIX[name](), b), parts)
                return ast.Call(ast.Name(name) if name else function, parts, [])
        return node

    return ast.unparse(rewrite(tree))


def unreadable(text: str) -> ModelError:
    return ModelError(
        f"the program has a condition or a size that graphfix cannot read: {text[:200]}",
        ". Export it with those axes static.",
    )


class _Plain(ast.NodeTransformer):
    """Replaces sympy's spellings of symbols and numbers by Python's."""

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                return ast.Name(name)
            case ast.Call(ast.Name("Integer" | "Identity"), [x]):
                return self.visit(x)
            case ast.Call(ast.Name("Float"), [ast.Constant(str() | float() | int() as number), *_]):
                return ast.Constant(float(number))
            case ast.Name() | ast.Attribute(ast.Name()) if ast.unparse(node) in _CONSTANTS:
                return ast.Constant(_CONSTANTS[ast.unparse(node)])
        return self.generic_visit(node)
