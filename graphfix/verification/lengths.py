"""Guesses at the lengths of a file's dynamic axes, since it has no example."""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from ..graph.bounds import ANY_SIZE, intersection, nearest, range_of
from ..graph.ir import Graph, Value

Lengths: TypeAlias = dict[str, int]
"""By the axis' name, or by `x.shape[0]` where it has none."""

# For a first axis, a second, a third and the others.
USUAL = [(2, 40, 40, 40), (1, 64, 64, 64), (1, 3, 64, 64), (1, 256, 256, 256), (1, 3, 224, 224)]
USUAL += [(1, 4096, 4096, 4096), (1, 16_000, 16_000, 16_000), (1, 1, 1, 1)]
UNEVEN = [(3, 13, 17, 11), (3, 3, 37, 29), (3, 24, 24, 56), (2, 3, 96, 160), (1, 5001, 5001, 5001)]
UNEVEN += [(11, 71, 71, 71)]  # For a domain whose nearest lengths to all others are the same.

_REACH = 4096
_OPERATORS: dict[object, Callable[..., Any]] = {ast.Add: operator.add, ast.Sub: operator.sub}
_OPERATORS |= {ast.Mult: operator.mul, ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv}
_OPERATORS |= {ast.Mod: operator.mod, ast.USub: operator.neg, ast.Not: operator.not_}
_OPERATORS |= {ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le}
_OPERATORS |= {ast.Gt: operator.gt, ast.GtE: operator.ge}
_OPERATORS |= {ast.And: lambda *x: all(x), ast.Or: lambda *x: any(x)}
_OPERATORS |= {"min": min, "max": max, "int": int, "abs": abs, "ceil": math.ceil, "floor": math.floor}
_NO_VALUE = (SyntaxError, LookupError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError)


class Axes:
    """The dynamic axes of these inputs. Those in `fixed` have their lengths from the user's arrays."""

    def __init__(self, inputs: Sequence[Value], fixed: Lengths, domain: Sequence[str]) -> None:
        self.fixed = fixed
        self.names = {value.name: names_of(value) for value in inputs}
        self.places: dict[str, int] = {}
        """Which length of a guess each free axis takes."""
        for names in self.names.values():
            for axis, name in enumerate(names):
                if isinstance(name, str) and name not in fixed:
                    self.places.setdefault(name, min(axis, 3) if len(names) > 1 else 2)
        self.ranges: dict[int | str, range] = {}
        for value in inputs:
            for name, size in zip(self.names[value.name], value.aval.shape or (), strict=True):
                self.ranges[name] = intersection(self.ranges.get(name, ANY_SIZE), range_of(size)) or ANY_SIZE
        self.conditions = [tree for text in domain if (tree := _condition(text))]

    def guessed(self, guess: Sequence[int]) -> Lengths:
        return {name: guess[place] for name, place in self.places.items()}

    def doubled(self, lengths: Lengths) -> Iterator[Lengths]:
        """One axis may be the sum of two others, as a mask's is of the past and the new tokens."""
        long = [name for name in lengths if self.places[name]]
        return ({**lengths, name: 2 * lengths[name]} for name in long if len(long) > 2)

    def shapes(self, wish: Lengths) -> dict[str, tuple[int, ...]]:
        """At the nearest lengths that are in the model's domain. An axis named `past + new` is just that."""
        lengths = wish | self.fixed
        for _ in range(2):  # One move may break an earlier condition.
            for name in wish:
                lengths[name] = self._nearest(name, lengths)
        for name in wish:
            with suppress(*_NO_VALUE):
                lengths[name] = int(_evaluate(ast.parse(name, mode="eval").body, self._spelt(lengths)))
        return {
            x: tuple(lengths.get(n, 1) if isinstance(n, str) else n for n in names)
            for x, names in self.names.items()
        }

    def _nearest(self, name: str, lengths: Lengths) -> int:
        spellings = self._spelt({name: 0}).keys()
        own = [
            tree for tree in self.conditions if any(spelling in ast.unparse(tree) for spelling in spellings)
        ]
        sizes = self.ranges[name]
        best, fewest = nearest(sizes, lengths[name]), len(own) + 1
        reach = intersection(sizes, range(1, max(sizes.start + _REACH, best + 1)))
        for n in sorted(reach, key=lambda n: abs(n - best)) if own else ():
            known = self._spelt(lengths | {name: n})
            if (failures := sum(not _holds(tree, known) for tree in own)) < fewest:
                best, fewest = n, failures
            if not fewest:
                break
        return best

    def _spelt(self, lengths: Lengths) -> Lengths:
        """In both of the ways that a guard may name an axis."""
        places = (
            (f"{x}.shape[{axis}]", n) for x, names in self.names.items() for axis, n in enumerate(names)
        )
        return lengths | {place: lengths[n] for place, n in places if isinstance(n, str) and n in lengths}


def names_of(value: Value) -> list[int | str]:
    return [
        size if isinstance(size, int) else size.label or f"{value.name}.shape[{axis}]"
        for axis, size in enumerate(value.aval.shape or ())
    ]


def implied(graph: Graph) -> Lengths:
    """The lengths of the static axes of outputs, by their names. An input may call a fixed width so too."""
    found: Lengths = {}
    for value, spec in zip(graph.outputs, graph.output_specs, strict=True):
        axes = zip(spec.info.type.tensor_type.shape.dim, value.aval.shape or (), strict=False)
        found |= {axis.dim_param: size for axis, size in axes if axis.dim_param and isinstance(size, int)}
    return found


def _condition(text: str) -> ast.expr | None:
    """That of a guard's text, which goes on with a reason in brackets."""
    text = text.removeprefix("holds for ")[:300]
    for end in (index for index in range(len(text)) if text.startswith(" (", index)):
        with suppress(*_NO_VALUE):
            return ast.parse(text[:end], mode="eval").body
    return None


def _holds(condition: ast.expr, lengths: Lengths) -> bool:
    """One on values is taken to."""
    with suppress(*_NO_VALUE):
        return bool(_evaluate(condition, lengths))
    return True


def _evaluate(tree: ast.expr, lengths: Mapping[str, int]) -> Any:
    """Plain arithmetic only, since the text is from the file."""

    def call(function: object, *operands: ast.expr) -> Any:
        return _OPERATORS[function](*(_evaluate(operand, lengths) for operand in operands))

    match tree:
        case ast.Constant(int() | float() as number):
            return number
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
            return call(type(op), a, b)
        case ast.UnaryOp(unary, a):
            return call(type(unary), a)
        case ast.BoolOp(logic, operands):
            return call(type(logic), *operands)
        case ast.IfExp(test, a, b):
            return _evaluate(a if _evaluate(test, lengths) else b, lengths)
        case ast.Call(ast.Name(name), operands):
            return call(name, *operands)
    return lengths[ast.unparse(tree)]
