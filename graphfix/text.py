"""Formatting for messages. Names come from untrusted files, so they pass through `printable`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import pairwise

_NUMBERED = re.compile(r"(\D*)([0-9]{1,9})(.*)")


def printable(text: str) -> str:
    """Spell out line breaks, terminal escapes and other invisible characters."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def suggestion(name: str, known: Iterable[str], likeness: float = 0.7) -> str:
    """The known name that was probably meant, in brackets, or nothing."""
    spellings = {item.lower(): item for item in sorted(known)}
    close = get_close_matches(name.lower(), spellings, 1, likeness)
    return f" (did you mean {spellings[close[0]]}?)" if close else ""


def listing(names: Iterable[str]) -> str:
    """With commas. Many that differ only in a number are given as one: `layers_{0..29}_keys`."""
    names, series = list(names), defaultdict[tuple[str, str], list[str]](list)
    for found in filter(None, map(_NUMBERED.fullmatch, names)):
        series[found[1], found[3]].append(found[2])
    short = {
        f"{head}{number}{tail}": f"{head}{{{_span(numbers)}}}{tail}"
        for (head, tail), numbers in series.items()
        for number in numbers
        if len(numbers) > 3
    }
    return ", ".join(dict.fromkeys(short.get(name, name) for name in names))


def _span(numbers: Sequence[str]) -> str:
    is_whole = all(int(b) == int(a) + 1 for a, b in pairwise(numbers))
    return f"{numbers[0]}..{numbers[-1]}" if is_whole else ",".join(numbers)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented lines with aligned columns. Nothing is wrapped or cut, so names can be copied."""
    from rich.console import Console  # These imports would slow `--help`.
    from rich.table import Table

    grid = Table.grid(padding=(0, 0, 0, 2), collapse_padding=False, pad_edge=True)
    for row in rows:
        grid.add_row(*map(printable, row))
    lines = Console(width=2**31, markup=False, emoji=False).render_lines(grid, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def gist(error: BaseException) -> str:
    """An exception's type and the first line of its message. TorchScript puts that last."""
    lines = str(error).strip().split("\n")
    return f"{type(error).__name__}: {shorten(lines[-1 if 'TorchScript' in lines[0] else 0], 300)}"
