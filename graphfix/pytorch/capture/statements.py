"""What a line of the user's does with a number that it reads, as far as its source tells."""

import ast
import linecache
from contextlib import suppress
from functools import lru_cache

PRINTERS = ("print", "pprint", "debug", "info", "warning", "warn", "error")


def bare_call(place: str) -> str | None:
    """The function's name, if the statement at `file:line` is a call whose result is not used."""
    file, _, line = place.rpartition(":")
    return _bare_calls("".join(linecache.getlines(file))).get(int(line)) if line.isdecimal() else None


@lru_cache(maxsize=32)
def _bare_calls(source: str) -> dict[int, str]:
    """By line. One that a call shares with another statement is left out."""
    with suppress(SyntaxError):
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
        calls = {
            node: getattr(node.value.func, "attr", getattr(node.value.func, "id", ""))
            for node in statements
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
        }
        shared = {node.lineno for node in statements if node not in calls}
        return {
            line: name
            for node, name in calls.items()
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
            if line not in shared and not any(isinstance(inner, ast.Lambda) for inner in ast.walk(node))
        }
    return {}
