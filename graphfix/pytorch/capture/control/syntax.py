"""What only the source shows: the use of a list that grows unseen."""

import ast
import linecache
from contextlib import suppress
from dis import Positions
from functools import lru_cache

_JOINS = ("stack", "cat", "concat", "concatenate")


def joined_at(file: str, place: Positions | None) -> ast.ListComp | None:
    """The innermost comprehension around this place, if its list only ever goes to `stack` or `cat`."""
    if place is None:
        return None
    found = _comprehensions("".join(linecache.getlines(file)))
    around = [node for node in found if _is_within(place, node)]
    innermost = max(around, key=lambda node: (node.lineno, node.col_offset), default=None)
    return innermost if innermost and found[innermost] else None


def extended_at(file: str, place: Positions | None) -> str | None:
    """The name, if the call at this place is `name.extend(items)`."""
    return (
        _extensions("".join(linecache.getlines(file))).get((place.end_lineno, place.end_col_offset))
        if place
        else None
    )


def _is_within(place: Positions, node: ast.expr) -> bool:
    start, end = (
        (place.lineno or 0, place.col_offset or 0),
        (place.end_lineno or 0, place.end_col_offset or 0),
    )
    return (node.lineno, node.col_offset) <= start and end <= (node.end_lineno or 0, node.end_col_offset or 0)


@lru_cache(maxsize=32)
def _parsed(source: str) -> ast.Module:
    with suppress(SyntaxError):
        return ast.parse(source)
    return ast.Module([], [])


@lru_cache(maxsize=32)
def _extensions(source: str) -> dict[object, str]:
    found: dict[object, str] = {}
    for node in ast.walk(_parsed(source)):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), "extend"), [_]):
                found[node.end_lineno, node.end_col_offset] = name
    return found


@lru_cache(maxsize=32)
def _comprehensions(source: str) -> dict[ast.ListComp, bool]:
    tree = _parsed(source)
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and node.args)
    joined: set[ast.AST] = {call.args[0] for call in calls if getattr(call.func, "attr", "") in _JOINS}
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        nodes = list(ast.walk(function))
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name) as target], ast.ListComp() as value):
                    uses = [x for x in nodes if isinstance(x, ast.Name) and x.id == name and x is not target]
                    joined.update([value] if len(uses) == 1 and uses[0] in joined else [])
    return {
        node: node in joined and len(node.generators) == 1 and not node.generators[0].ifs
        for node in ast.walk(tree)
        if isinstance(node, ast.ListComp)
    }
