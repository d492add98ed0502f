"""What an exported program demands of its inputs, as assertions."""

import ast
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from .emitter import Emitter
from .expressions import evaluate, parse, symbols, unreadable
from .ir import Call, Operand, Variable

Path: TypeAlias = tuple[str | int, ...]
Bounds: TypeAlias = tuple[float, float]
"""Both are included, and may be infinite."""

_SCOPE = "/constraints"
_ASSUMED = 2
"""torch.export traces as if each size were at least this, but lets a program run on 0 and 1."""
_LAYOUT = ("stride", "storage_offset")


@dataclass(frozen=True)
class Argument:
    """A leaf of the program's arguments."""

    path: Path
    """The parameter's name, and then the keys, positions and fields."""
    variable: Variable
    sizes: Sequence[int | str] = ()
    """A dynamic one is sympy's text. A symbolic integer has itself as its one size."""


def assertions(
    arguments: Sequence[Argument],
    ranges: Mapping[str, Bounds],
    guards: Sequence[str],
    stated: Collection[str] = (),
) -> list[Call]:
    """The calls that are to come before the program's own.

    `arguments` are all of the user's in order, the constant ones too. `ranges` and `guards` are the program's
    `range_constraints` and `_guards_code`. A lower bound of 2 is only demanded of the `stated` symbols.
    """
    domain = _Domain(arguments)
    try:
        domain.relate_axes()
        for text, bounds in ranges.items():
            domain.bound(parse(text), *bounds, is_stated=text in stated)
        for text in guards:
            domain.guard(parse(text))
    except RecursionError:
        raise unreadable("one that is nested too deeply") from None
    return domain.out.calls


class _Domain:
    def __init__(self, arguments: Sequence[Argument]) -> None:
        self.arguments, self.out = arguments, Emitter(_SCOPE)
        self.symbols: dict[str, Operand] = {}
        self.axes: dict[str, Operand] = {}
        """By the text of their sizes."""

    def relate_axes(self) -> None:
        """The first axis that determines a symbol gives it its value, and each other must agree."""
        pending = [
            (parse(size), x.variable if x.variable.is_number else self.out.size(x.variable, axis))
            for x in self.arguments
            for axis, size in enumerate(x.sizes)
            if isinstance(size, str)
        ]
        while pending:
            tree, actual = min(pending, key=lambda axis: self.difficulty(axis[0]))
            pending.remove((tree, actual))
            self.axes.setdefault(ast.unparse(tree), actual)
            match sorted(symbols(tree) - self.symbols.keys()):
                case []:
                    self.demand("eq", actual, self.value(tree), "the program ties these sizes together")
                case [symbol] if isinstance(tree, ast.Name):
                    self.symbols[symbol] = actual
                case [symbol]:
                    self.solve(tree, symbol, actual)
                case _:
                    raise unreadable(ast.unparse(tree))

    def difficulty(self, tree: ast.expr) -> tuple[bool, int]:
        return not isinstance(tree, ast.Name), len(symbols(tree) - self.symbols.keys())

    def solve(self, tree: ast.expr, symbol: str, actual: Operand) -> None:
        """A derived axis is `slope * symbol + offset`. Were it anything else, the demand would say so."""
        python = self.out.python
        self.symbols[symbol] = 0
        offset = self.value(tree)
        self.symbols[symbol] = 1
        slope = python("sub", self.value(tree), offset)
        self.symbols[symbol] = python("floordiv", python("sub", actual, offset), slope)
        self.demand("eq", actual, self.value(tree), "the program derives this size from another")
        self.demand("ge", actual, offset, "the program derives this size from another")

    def bound(self, tree: ast.expr, low: float, high: float, is_stated: bool) -> None:
        if not symbols(tree) <= self.symbols.keys():
            return  # It depends on values, and the graph itself asserts its range.
        size = self.axes.get(ast.unparse(tree)) or self.value(tree)
        is_number = isinstance(size, Variable) and any(x.variable is size for x in self.arguments)
        if math.isfinite(low) and (low != _ASSUMED or is_stated) and (low > 0 or is_number):
            self.demand("ge", size, int(low), "a range constraint of the program")
        if high < 2**63 - 2:
            self.demand("le", size, int(high), "a range constraint of the program")

    def guard(self, tree: ast.expr) -> None:
        # Strides decide only between a view and a copy, and an ONNX tensor has none.
        if not any(isinstance(node, ast.Attribute) and node.attr in _LAYOUT for node in ast.walk(tree)):
            self.out.require(self.value(tree), "a guard of the program")

    def demand(self, comparison: str, a: Operand, b: Operand, reason: str) -> None:
        self.out.require(self.out.python(comparison, a, b), reason)

    def value(self, tree: ast.expr) -> Operand:
        return evaluate(tree, self.lookup, self.out)

    def lookup(self, tree: ast.expr) -> Operand:
        match tree:
            case ast.Name(name) if name in self.symbols:
                return self.symbols[name]
            case ast.Subscript(ast.Call(ast.Attribute(x, "size"), []), ast.Constant(int(axis))):
                return self.out.size(self.argument(x), axis)
        return self.argument(tree)

    def argument(self, tree: ast.expr) -> Variable:
        """A guard goes by position, or by the original's parameters, which may be `*args` and `**kwargs`."""
        match path := _path(tree):
            case ("flat_args", int(index)) if 0 <= index < len(self.arguments):
                return self.arguments[index].variable
            case (first, second, *rest):
                spellings = [path, (f"{first}_{second}", *rest), (second, *rest)]
            case _:
                spellings = [path]
        by_path = {x.path: x.variable for x in self.arguments}
        if found := [by_path[spelling] for spelling in spellings if spelling in by_path]:
            return found[0]
        raise unreadable(ast.unparse(tree))


def _path(tree: ast.expr) -> Path:
    match tree:
        case ast.Subscript(ast.Name("L"), ast.Constant(str(name))) | ast.Name(name):
            return (name,)
        case ast.Subscript(x, ast.Constant(str() | int() as key)) | ast.Attribute(x, key):
            return (*_path(x), key)
    raise unreadable(ast.unparse(tree))
