"""The parts of a pattern. Each gives every way to match a value or an attribute of the graph."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ..graph.data import Data
from ..graph.ir import Node, Value
from ..graph.weights import LARGE

CONSTANT = "a constant"


class Match(NamedTuple):
    variables: dict[str, Any]
    """For each a `Value`, a list of them, an attribute's contents, or None for what is left out."""
    nodes: tuple[Node, ...] = ()
    private: tuple[Value, ...] = ()
    """The values that only `nodes` may read."""

    def binding(self, variables: dict[str, Any]) -> "Match":
        return Match(self.variables | variables, self.nodes, self.private)


class Part(NamedTuple):
    matches: Callable[[Any, Match], Iterable[Match]]
    kinds: frozenset[str] | None = None
    """What `kind_of` gives for all that it matches, or None if that may be anything."""
    fits: Callable[[Node, frozenset[str]], bool] = lambda node, kinds: True
    """Whether it may match a node of this operator, opset and arity whose operands are of these kinds."""


def kind_of(value: Value) -> str:
    if value.aval.data:
        return CONSTANT
    return node.operator if (node := value.producer) else ""


def all_of(pairs: Iterable[tuple[Part, Any]], matches: list[Match]) -> list[Match]:
    for part, found in pairs:
        if not (matches := [extended for match in matches for extended in part.matches(found, match)]):
            break
    return matches


def variable(name: str) -> Part:
    def matches(found: Any, match: Match) -> Iterable[Match]:
        if name not in match.variables:
            return [match.binding({name: found})]
        return [match] if _equal(match.variables[name], found) else []

    return Part(matches)


def literal(wanted: Any) -> Part:
    return Part(lambda found, match: [match] if _equal(wanted, found) else [])


def alone(part: Part) -> Part:
    def matches(found: Any, match: Match) -> Iterable[Match]:
        private = (*match.private, found) if isinstance(found, Value) else match.private
        return part.matches(found, Match(match.variables, match.nodes, private))

    return part._replace(matches=matches)


def constant(part: Part) -> Part:
    def matches(found: Any, match: Match) -> Iterable[Match]:
        return [] if isinstance(found, Value) and not found.aval.data else part.matches(found, match)

    return Part(matches, frozenset([CONSTANT]))


def filled(number: float) -> Part:
    def matches(found: Any, match: Match) -> Iterable[Match]:
        if found is None:
            return []
        fill = fill_of(found) if isinstance(found, Value) else Data(np.asarray(found))
        return [match] if fill and fill.is_all(number) else []

    return Part(matches, frozenset([CONSTANT, "Expand", "ConstantOfShape"]))


def either(*parts: Part) -> Part:
    def matches(found: Any, match: Match) -> Iterable[Match]:
        kind = kind_of(found) if isinstance(found, Value) else CONSTANT
        fitting = [part for part in parts if part.kinds is None or kind in part.kinds]
        return [extended for part in fitting for extended in part.matches(found, match)]

    kinds = [part.kinds for part in parts if part.kinds is not None]
    return Part(
        matches,
        frozenset().union(*kinds) if len(kinds) == len(parts) else None,
        lambda node, kinds: any(part.fits(node, kinds) for part in parts),
    )


def named(part: Part, name: Part, describe: Callable[[Any], Any] = lambda found: found) -> Part:
    def matches(found: Any, match: Match) -> Iterable[Match]:
        return [last for first in part.matches(found, match) for last in name.matches(describe(found), first)]

    return part._replace(matches=matches)


def fill_of(value: Value) -> Data | None:
    """A constant that has the same numbers as the value, if that is cheap to read."""
    node = None if value.aval.data else value.producer
    if node is not None and node.operator == "ConstantOfShape":
        return Data(node.call.attribute("value", np.zeros(1, np.float32)))
    aval = (node.call.inputs[0] if node is not None and node.operator == "Expand" else value).aval
    return aval.data if aval.data and 0 < (aval.nbytes or 0) <= LARGE else None


def _equal(a: Any, b: Any) -> bool:
    """The same value, or constants that are equal once `a` is rounded to the float type of `b`."""
    if a is b:
        return True
    sides: list[Any] = [x.aval.data if isinstance(x, Value) else x for x in (a, b)]
    if any(side is None for side in sides):
        return False
    if not any(isinstance(side, Data | float) for side in sides) and sides[0] == sides[1]:
        return True
    if len({side.shape if isinstance(side, Data) else np.shape(side) for side in sides}) > 1:
        return False
    left, right = (side.array() if isinstance(side, Data) else np.asarray(side) for side in sides)
    if left.dtype.kind == right.dtype.kind == "f":
        left = left.astype(right.dtype)
        if (np.signbit(left) != np.signbit(right)).any():
            return False
    return bool(np.array_equal(left, right))
