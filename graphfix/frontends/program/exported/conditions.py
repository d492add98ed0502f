"""What an exported program demands of its inputs, as assertions."""

import ast
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ....trees import Path
from ..emitter import Emitter
from ..ir import Call, Operand, Variable
from .expressions import evaluate, parse, symbols, unreadable, written

Bounds: TypeAlias = tuple[float, float]
"""Both are included, and may be infinite."""

_SCOPE, _REASON = "/inputs", "a constraint of the exported program"
_ASSUMED = 2
"""torch.export traces as if each size were at least this, but lets a program run on 0 and 1."""
_LAYOUT = ("stride", "storage_offset")


@dataclass(frozen=True)
class Argument:
    """A leaf of the program's arguments."""

    path: Path
    """The parameter's name, and then the keys, positions and fields."""
    variable: Variable
    sizes: Sequence[int | str] | None = None
    """A dynamic one is sympy's text. A symbolic integer is its own one size, and a constant has None."""

    @property
    def dynamic_sizes(self) -> dict[int, str]:
        return {axis: size for axis, size in enumerate(self.sizes or ()) if isinstance(size, str)}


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


def named_sizes(arguments: Sequence[Argument], names: Mapping[str, str]) -> dict[str, str]:
    """The names of the user's `Dim`s by the text of their sizes. They come by that of an axis in a guard."""
    found = {}
    for text, name in names.items():
        tree, axis = _axis(parse(text))
        if (x := _argument(arguments, tree)) and x.sizes and isinstance(size := x.sizes[axis or 0], str):
            found[size] = name
    return found


def axis_names(
    arguments: Sequence[Argument], inputs: Sequence[str], known: Mapping[str, str]
) -> list[dict[int, str]]:
    """For the dynamic axes of each of these arguments, which are the inputs of those names.

    A symbol that is not `known` is called after its first axis. A derived size is written out: `past + new`.
    """
    axes = [{} if x.variable.is_number else x.dynamic_sizes for x in arguments]
    firsts: dict[str, str] = {}
    for name, sizes in zip(inputs, axes, strict=False):
        for axis, size in sizes.items():
            firsts.setdefault(ast.unparse(parse(size)), known.get(size, f"{name}_dim_{axis}"))

    def label(size: str) -> str:
        tree = parse(size)
        if size in known or not symbols(tree) <= firsts.keys():
            return firsts[ast.unparse(tree)]
        return written(tree, firsts)

    return [{axis: label(size) for axis, size in sizes.items()} for sizes in axes]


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
            for axis, size in x.dynamic_sizes.items()
        ]
        while pending:
            tree, actual = min(pending, key=lambda axis: self.difficulty(axis[0]))
            pending.remove((tree, actual))
            self.axes.setdefault(ast.unparse(tree), actual)
            match sorted(symbols(tree) - self.symbols.keys()):
                case []:
                    self.demand("eq", actual, self.value(tree))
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
        self.demand("eq", actual, self.value(tree))
        self.demand("ge", actual, offset)

    def bound(self, tree: ast.expr, low: float, high: float, is_stated: bool) -> None:
        if not symbols(tree) <= self.symbols.keys():
            return  # It depends on values, and the graph itself asserts its range.
        size = self.axes.get(ast.unparse(tree)) or self.value(tree)
        is_number = isinstance(size, Variable) and any(x.variable is size for x in self.arguments)
        if math.isfinite(low) and (low != _ASSUMED or is_stated or low == high) and (low > 0 or is_number):
            self.demand("ge", size, int(low))
        if high < 2**63 - 2:
            self.demand("le", size, int(high))

    def guard(self, tree: ast.expr) -> None:
        """Strides only decide between a view and a copy, and a constant argument is no input."""
        if any(isinstance(node, ast.Attribute) and node.attr in _LAYOUT for node in ast.walk(tree)):
            return
        match tree:
            case ast.Compare(source, [ast.Eq()]) | ast.Call(ast.Attribute(_, "isnan"), [source]):
                if (x := _argument(self.arguments, source)) and x.sizes is None:
                    return
        self.out.require(self.value(tree), _REASON)

    def demand(self, comparison: str, a: Operand, b: Operand) -> None:
        self.out.require(self.out.python(comparison, a, b), _REASON)

    def value(self, tree: ast.expr) -> Operand:
        return evaluate(tree, self.lookup, self.out)

    def lookup(self, tree: ast.expr) -> Operand:
        if isinstance(tree, ast.Name) and tree.id in self.symbols:
            return self.symbols[tree.id]
        source, axis = _axis(tree)
        if (x := _argument(self.arguments, source)) is None:
            raise unreadable(ast.unparse(tree))
        return x.variable if axis is None else self.out.size(x.variable, axis)


def _axis(tree: ast.expr) -> tuple[ast.expr, int | None]:
    match tree:
        case ast.Subscript(ast.Call(ast.Attribute(x, "size"), []), ast.Constant(int(axis))):
            return x, axis
    return tree, None


def _argument(arguments: Sequence[Argument], tree: ast.AST) -> Argument | None:
    """A guard goes by position, or by the original's parameters, which may be `*args` and `**kwargs`."""
    match path := _path(tree):
        case ("flat_args", int(index)) if 0 <= index < len(arguments):
            return arguments[index]
        case (first, second, *rest):
            spellings = [path, (f"{first}_{second}", *rest), (second, *rest)]
        case _:
            spellings = [path]
    return next((x for spelling in spellings for x in arguments if x.path == spelling), None)


def _path(tree: ast.AST) -> Path:
    """Empty if it is none."""
    match tree:
        case ast.Subscript(ast.Name("L"), ast.Constant(str(name))) | ast.Name(name):
            return (name,)
        case ast.Subscript(x, ast.Constant(str() | int() as key)) | ast.Attribute(x, key):
            return (*start, key) if (start := _path(x)) else ()
    return ()
