"""A scalar of the graph as a Python expression in the user's names: `height % 8 == 0`."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from onnx import TensorProto

from .ir import Node, Value
from .sizes import Expr, Size, Symbol

_MAX_DEPTH = 16
_MAX_LENGTH = 200

_INTEGERS = (TensorProto.INT64, TensorProto.INT32)
_ARITHMETIC = {"Add": ast.Add, "Sub": ast.Sub, "Mul": ast.Mult}
_ARITHMETIC |= {"Div": ast.Div, "Mod": ast.Mod, "Pow": ast.Pow}
_LOGIC = {"And": ast.And, "Or": ast.Or}
_COMPARISONS = {"Equal": ast.Eq, "Less": ast.Lt, "Greater": ast.Gt}
_COMPARISONS |= {"LessOrEqual": ast.LtE, "GreaterOrEqual": ast.GtE}
_OPPOSITES: dict[type, type] = {ast.Eq: ast.NotEq, ast.Lt: ast.GtE, ast.Gt: ast.LtE}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}
_FUNCTIONS = ("Abs", "Ceil", "Floor", "Round", "Sqrt", "Min", "Max")
_REDUCTIONS = ("ReduceMin", "ReduceMax", "ReduceSum", "ReduceMean")
_VIEWS = ("Identity", "Reshape", "Squeeze", "Unsqueeze")


class _NoFormula(Exception):
    """It depends on something that the user has no name for."""


def formula(value: Value, inputs: Sequence[Value]) -> str | None:
    """None if there is no short one. Axes that share a name are told apart as `x.shape[0]`."""
    with suppress(_NoFormula):
        writer = _Writer(inputs, labelled=True)
        tree = writer.value(value, _MAX_DEPTH)
        if len(set(writer.used.values())) < len(writer.used):
            tree = _Writer(inputs, labelled=False).value(value, _MAX_DEPTH)
        return ast.unparse(tree)
    return None


class _Writer:
    def __init__(self, inputs: Sequence[Value], labelled: bool) -> None:
        self.inputs = set(inputs)
        self.axes = {
            next(size.symbols()): (labelled and _plain(size.label)) or f"{value.name}.shape[{axis}]"
            for value in inputs
            for axis, size in enumerate(value.aval.shape or ())
            if isinstance(size, Expr)
        }
        self.used: dict[Symbol, str] = {}
        self.written: dict[Value, ast.expr] = {}

    def value(self, value: Value, depth: int) -> ast.expr:
        """The shorter of how it is computed and what is known of it as a size."""
        if value not in self.written:
            forms, elements = [], value.aval.elements
            with suppress(_NoFormula):
                forms.append(self.computation(value, depth))
            if elements is not None and elements.size == 1:
                with suppress(_NoFormula):
                    forms.append(self.size(elements.item(), depth))
            form = min(forms, key=lambda form: len(ast.unparse(form)), default=None)
            if form is None or len(ast.unparse(form)) > _MAX_LENGTH:
                raise _NoFormula
            self.written[value] = form
        return self.written[value]

    def computation(self, value: Value, depth: int) -> ast.expr:
        if value in self.inputs:
            return ast.Name(value.name)
        if value.aval.data and sum(value.aval.data.shape) == len(value.aval.data.shape):
            number = value.aval.data.array().item()
            return ast.Constant(float(f"{number:.7g}") if isinstance(number, float) else number)
        if (node := value.producer) is None or not depth:
            raise _NoFormula
        return self.operation(node, depth - 1)

    def operation(self, node: Node, depth: int) -> ast.expr:
        op, inputs, result = node.operator, node.call.inputs, node.results[0].aval

        def operands() -> list[ast.expr]:
            return [self.value(value, depth) for value in inputs]

        if op in _VIEWS or op == "Cast":
            x, was = self.value(inputs[0], depth), inputs[0].aval.dtype
            if result.dtype == TensorProto.BOOL != was:
                return ast.Compare(x, [ast.NotEq()], [ast.Constant(0)])
            return _call("int", x) if result.dtype in _INTEGERS and was not in _INTEGERS else x
        if op in _REDUCTIONS and result.shape == ():
            return _call(op.removeprefix("Reduce").lower(), self.value(inputs[0], depth))
        if op in _FUNCTIONS:
            return _call(op.lower(), *operands())
        if op in _LOGIC:
            return ast.BoolOp(_LOGIC[op](), operands())
        if op == "Not":
            return _negation(*operands())
        if op in _COMPARISONS:
            a, b = operands()
            return ast.Compare(a, [_COMPARISONS[op]()], [b])
        if op in _ARITHMETIC:
            a, b = operands()
            is_whole = op == "Div" and result.dtype in _INTEGERS
            return ast.BinOp(a, ast.FloorDiv() if is_whole else _ARITHMETIC[op](), b)
        raise _NoFormula

    def size(self, size: Size, depth: int) -> ast.expr:
        if isinstance(size, int):
            return ast.Constant(size)
        total: ast.expr | None = None
        terms = sorted(size.terms.items(), key=lambda term: (term[1] < 0, not term[0], term[0]))
        for monomial, times in terms:
            factors = [self.symbol(symbol, depth) for symbol in monomial]
            shown = times if total is None else abs(times)
            factors += [ast.Constant(shown)] if shown != 1 or not factors else []
            term = reduce(lambda a, b: ast.BinOp(a, ast.Mult(), b), factors)
            total = term if total is None else ast.BinOp(total, ast.Add() if times > 0 else ast.Sub(), term)
        assert total is not None
        return total

    def symbol(self, symbol: Symbol, depth: int) -> ast.expr:
        if symbol in self.axes:
            return ast.Name(self.used.setdefault(symbol, self.axes[symbol]))
        if symbol.label:
            return ast.Name(symbol.label)
        function: Any = symbol.definition[0] if symbol.definition and depth else None
        if function not in ("//", "or", "min", "max", "broadcast"):
            raise _NoFormula
        operands = [self.size(operand, depth - 1) for operand in symbol.definition[1:]]
        if function == "//":
            return ast.BinOp(operands[0], ast.FloorDiv(), operands[1])
        return ast.BoolOp(ast.Or(), operands) if function == "or" else _call(function, *operands)


def _plain(label: str | None) -> str | None:
    """An axis that is called `past + new` would make its own condition read as a truism."""
    return None if re.search(r"[+*/]| - ", label or "") else label


def _call(name: str, *operands: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name), list(operands), [])


def _negation(x: ast.expr) -> ast.expr:
    if isinstance(x, ast.Compare):
        return ast.Compare(x.left, [_OPPOSITES[type(x.ops[0])]()], x.comparators)
    return x.operand if isinstance(x, ast.UnaryOp) else ast.UnaryOp(ast.Not(), x)
