"""A scalar of the graph as a Python expression in the user's names: `height % 8 == 0`."""

import ast
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import reduce

from onnx import TensorProto

from .facts import AT_LEAST_ZERO, IS_ZERO
from .ir import Node, Value
from .sizes import Expr, Size, Symbol, substituted

_MAX_DEPTH = 16
_MAX_NAMED_DEPTH = 8
_MAX_LENGTH = 200
_MAX_LISTED = 8

_INTEGERS = (TensorProto.INT64, TensorProto.INT32)
_ARITHMETIC = {"Add": ast.Add, "Sub": ast.Sub, "Mul": ast.Mult}
_ARITHMETIC |= {"Div": ast.Div, "Mod": ast.Mod, "Pow": ast.Pow}
_LOGIC = {"And": ast.And, "Or": ast.Or}
_COMPARISONS = {"Equal": ast.Eq, "Less": ast.Lt, "Greater": ast.Gt}
_COMPARISONS |= {"Xor": ast.NotEq, "LessOrEqual": ast.LtE, "GreaterOrEqual": ast.GtE}
_OPPOSITES: dict[type, type] = {ast.Eq: ast.NotEq, ast.Lt: ast.GtE, ast.Gt: ast.LtE}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}
_FUNCTIONS = ("Abs", "Ceil", "Floor", "Round", "Sqrt", "Min", "Max", "Exp", "Log", "Tanh", "IsInf", "IsNaN")
_REDUCTIONS = ("ReduceMin", "ReduceMax", "ReduceSum", "ReduceMean")
_VIEWS = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Expand")


class _NoFormula(Exception):
    """It depends on something that the user has no name for."""


def formula(
    value: Value, inputs: Sequence[Value], where: Sequence[tuple[Value, bool]] = (), *, is_lone: bool = True
) -> str:
    """That a condition holds, in all its elements, `where` these others come out so.

    Axes that share a name are told apart as `x.shape[0]`. What has no short formula is `<its node>`.
    """

    def written(writer: _Writer) -> ast.expr:
        elsewhere = [
            _negation(writer.term(test)) if outcome else writer.term(test) for test, outcome in where
        ]
        own = writer.term(value)
        return _joined(ast.Or, [*elsewhere, own if is_lone else _call("all", own)])

    tree = written(writer := _Writer(inputs, labelled=True))
    if len(set(writer.used.values())) < len(writer.used):
        tree = written(_Writer(inputs, labelled=False))
    return ast.unparse(tree)


def axis_names(inputs: Sequence[Value], value: Value) -> dict[int, str]:
    """What the user calls each dynamic axis of one of the inputs."""
    axes, shape = _Writer(inputs, labelled=True).axes, value.aval.shape or ()
    names = {axis: axes[next(size.symbols())] for axis, size in enumerate(shape) if isinstance(size, Expr)}
    are_distinct = len(set(names.values())) == len(names)
    return names if are_distinct else {axis: f"{value.name}.shape[{axis}]" for axis in names}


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
        self.written: dict[Value, ast.expr | None] = {}
        self.terms: dict[tuple[Value, int], ast.expr] = {}

    def term(self, value: Value, depth: int = _MAX_NAMED_DEPTH) -> ast.expr:
        """Its formula, or else as much of one as is short, over values that are named by their nodes."""
        if (value, depth) not in self.terms:
            form: ast.expr | None = None
            with suppress(_NoFormula):
                form = self.value(value, _MAX_DEPTH)
            if form is None and value.producer and depth:
                with suppress(_NoFormula):
                    form = _short(self.operation(value.producer, lambda x: self.term(x, depth - 1)))
            name = value.producer.label if value.producer else value.name
            self.terms[value, depth] = form or ast.Name(f"<{name}>")
        return self.terms[value, depth]

    def value(self, value: Value, depth: int) -> ast.expr:
        """The shorter of how it is computed and what is known of it as a size."""
        if value not in self.written:
            forms, elements = [], value.aval.elements
            with suppress(_NoFormula):
                forms.append(_short(self.computation(value, depth)))
            if (
                elements is not None
                and elements.size == 1
                and not (forms and value.aval.condition is not None)
            ):
                with suppress(_NoFormula):
                    write = self.size if value.aval.condition is None else self.condition
                    forms.append(_short(write(elements.item(), depth)))
            self.written[value] = min(forms, key=_length, default=None)
        if (form := self.written[value]) is None:
            raise _NoFormula
        return form

    def computation(self, value: Value, depth: int) -> ast.expr:
        if value in self.inputs:
            return ast.Name(value.name)
        if value.aval.data and sum(value.aval.data.shape) == len(value.aval.data.shape):
            return _number(value.aval.data.array().item())
        if value.aval.data and len(value.aval.data.shape) == 1 and value.aval.data.shape[0] <= _MAX_LISTED:
            return ast.List(list(map(_number, value.aval.data.array().tolist())))
        if (node := value.producer) is None or not depth:
            raise _NoFormula
        return self.operation(node, lambda operand: self.value(operand, depth - 1))

    def operation(self, node: Node, write: Callable[[Value], ast.expr]) -> ast.expr:
        op, inputs, result = node.operator, node.call.inputs, node.results[0].aval
        if op in _VIEWS or op == "Cast":
            x, was = write(inputs[0]), inputs[0].aval.dtype
            if result.dtype == TensorProto.BOOL != was:
                return ast.Compare(x, [ast.NotEq()], [ast.Constant(0)])
            return _call("int", x) if result.dtype in _INTEGERS and was not in _INTEGERS else x
        if op in _REDUCTIONS and result.shape == ():
            return _call(op.removeprefix("Reduce").lower(), write(inputs[0]))
        if op == "Shape" and not node.call.attrs:
            return ast.Attribute(write(inputs[0]), "shape")
        if op == "Gather" and inputs[1].aval.shape == () and not node.call.attribute("axis"):
            return ast.Subscript(write(inputs[0]), write(inputs[1]))
        if op in _FUNCTIONS:
            return _call(op.lower(), *map(write, inputs))
        if op in _LOGIC:
            return _joined(_LOGIC[op], list(map(write, inputs)))
        if op in ("Not", "Neg"):
            return _negation(write(inputs[0])) if op == "Not" else ast.UnaryOp(ast.USub(), write(inputs[0]))
        if op == "Where":
            return ast.IfExp(*map(write, inputs))
        if op in _COMPARISONS:
            return ast.Compare(write(inputs[0]), [_COMPARISONS[op]()], [write(inputs[1])])
        if op in _ARITHMETIC:
            is_whole = op == "Div" and result.dtype in _INTEGERS
            return ast.BinOp(
                write(inputs[0]), ast.FloorDiv() if is_whole else _ARITHMETIC[op](), write(inputs[1])
            )
        raise _NoFormula

    def condition(self, size: Size, depth: int) -> ast.expr:
        if isinstance(size, int):
            return ast.Constant(bool(size))
        if size.atom:
            return self.symbol(size.atom, depth)
        if not depth:
            raise _NoFormula
        first = min(size.symbols())
        if not first.is_binary:
            return self.size(size, depth)
        test, cases = self.symbol(first, depth), [substituted(size, {first: x}) for x in (1, 0)]
        if isinstance(cases[0], int):
            test, cases = _negation(test), cases[::-1]
        if isinstance(cases[0], int):
            return test if cases[0] else _negation(test)
        then, otherwise = (self.condition(case, depth - 1) for case in cases)
        if isinstance(cases[1], Expr):
            return ast.IfExp(test, then, otherwise)
        return _joined(ast.Or, [_negation(test), then]) if cases[1] else _joined(ast.And, [test, then])

    def size(self, size: Size, depth: int) -> ast.expr:
        """With a remainder for a quotient, where that leaves fewer terms."""
        if isinstance(size, int):
            return ast.Constant(size)
        parts: list[tuple[int, list[ast.expr]]] = []
        for quotient in sorted(set(size.symbols()), reverse=True):
            if isinstance(size, Expr) and (found := _remainder_in(size, quotient)):
                times, size = found
                a, b = (self.size(operand, depth - 1) for operand in quotient.definition[1:])
                parts.append((times, [ast.BinOp(a, ast.Mod(), b)]))
        terms: dict[tuple[Symbol, ...], int] = (
            size.terms if isinstance(size, Expr) else {(): size} if size else {}
        )
        parts[:0] = [(terms[factors], [self.symbol(x, depth) for x in factors]) for factors in sorted(terms)]
        total: ast.expr | None = None
        for times, factors in sorted(parts, key=lambda part: (part[0] < 0, not part[1])):
            shown = times if total is None else abs(times)
            factors += [ast.Constant(shown)] if shown != 1 or not factors else []
            term = reduce(lambda a, b: ast.BinOp(a, ast.Mult(), b), factors)
            total = term if total is None else ast.BinOp(total, ast.Add() if times > 0 else ast.Sub(), term)
        assert total is not None
        return _short(total)

    def symbol(self, symbol: Symbol, depth: int) -> ast.expr:
        if symbol in self.axes:
            return ast.Name(self.used.setdefault(symbol, self.axes[symbol]))
        if symbol.label:
            return ast.Name(symbol.label)
        function, *operands = symbol.definition if symbol.definition and depth > 0 else (None,)

        def size(x: Size) -> ast.expr:
            return self.size(x, depth - 1)

        match function:
            case "//":
                return ast.BinOp(size(operands[0]), ast.FloorDiv(), size(operands[1]))
            case "Div":
                return _call("int", ast.BinOp(size(operands[0]), ast.Div(), size(operands[1])))
            case ("scale", float(factor)):
                return _call("int", ast.BinOp(size(operands[0]), ast.Mult(), _number(factor)))
            case "or":
                return ast.BoolOp(ast.Or(), list(map(size, operands)))
            case "min" | "max" | "broadcast":
                return _call(function, *map(size, operands))
            case "where":
                return ast.IfExp(self.condition(operands[0], depth - 1), *map(size, operands[1:]))
        if function not in (AT_LEAST_ZERO, IS_ZERO):
            raise _NoFormula
        (margin,) = operands
        negative = sum(-c * math.prod(map(Expr.of, factors)) for factors, c in margin.terms.items() if c < 0)
        return ast.Compare(
            size(margin + negative), [ast.Eq() if function == IS_ZERO else ast.GtE()], [size(negative)]
        )


def _remainder_in(size: Expr, quotient: Symbol) -> tuple[int, Size] | None:
    """How often the size holds the remainder that goes with this quotient, and what is left beside that."""
    match quotient.definition:
        case ("//", Expr() as a, int(b)) if b > 0 and (c := size.terms.get((quotient,), 0)) and c % b == 0:
            rest = size + (a - Expr.of(quotient) * b) * (c // b)
            if isinstance(rest, int) or len(rest.terms) < len(size.terms):
                return -c // b, rest
    return None


def _length(tree: ast.expr) -> int:
    return len(ast.unparse(tree))


def _short(tree: ast.expr) -> ast.expr:
    if _length(tree) > _MAX_LENGTH:
        raise _NoFormula
    return tree


def _number(x: float) -> ast.expr:
    return ast.Constant(float(f"{x:.7g}") if isinstance(x, float) else x)


def _joined(logic: type[ast.boolop], operands: Sequence[ast.expr]) -> ast.expr:
    parts = (x.values if isinstance(x, ast.BoolOp) and isinstance(x.op, logic) else [x] for x in operands)
    return ast.BoolOp(logic(), [x for part in parts for x in part]) if len(operands) > 1 else operands[0]


def _plain(label: str | None) -> str | None:
    """An axis that is called `past + new` would make its own condition read as a truism."""
    return None if re.search(r"[+*/]| - ", label or "") else label


def _call(name: str, *operands: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name), list(operands), [])


def _negation(x: ast.expr) -> ast.expr:
    if isinstance(x, ast.Compare):
        return ast.Compare(x.left, [_OPPOSITES[type(x.ops[0])]()], x.comparators)
    if isinstance(x, ast.BoolOp):
        return _joined(ast.And if isinstance(x.op, ast.Or) else ast.Or, list(map(_negation, x.values)))
    return (
        x.operand if isinstance(x, ast.UnaryOp) and isinstance(x.op, ast.Not) else ast.UnaryOp(ast.Not(), x)
    )
