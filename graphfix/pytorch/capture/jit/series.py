"""`range`, `enumerate` and `zip` in the head of a `for`, where a stand-in may count the items."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..control.bytecode import point_of
from ..control.flow import running_frames
from ..reads import INDEX
from .loops import Series
from .numbers import compute, example_of, is_scalar, kind_of

if TYPE_CHECKING:
    from .readings import Reader


def counted(reader: Reader, _: Any, *given: Any) -> Series | range | None:
    if not any(isinstance(x, Tensor) and reader.varies(x) for x in given):
        return None
    args = [reader.number(x) if isinstance(x, Tensor) else x for x in given]
    if not (all(map(is_scalar, args)) and _is_in_loop_header()):
        return range(*(_index(reader, x) for x in given))
    example = range(*map(example_of, args))
    start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    has_start, has_step = kind_of(start) or start, kind_of(step) or step != 1
    span = stop - start if has_start else stop
    count = compute(max, -(-span // step) if has_step else span, 0)

    def item(index: Any) -> Any:
        offset = index * step if has_step else index
        return start + offset if has_start else offset

    def plain() -> Any:
        reader.note(INDEX, count)
        return list(map(item, range(len(example)))) if kind_of(start) or kind_of(step) else example

    return Series(reader.flow, reader.note, count, item, plain)


def numbered(reader: Reader, _: Any, items: Any, start: Any = 0) -> Iterable[Any]:
    if not reader.has_rows(items) or not _is_in_loop_header():
        return enumerate(items, _index(reader, start))
    rows = reader.series(items)
    return replace(
        rows,
        item=lambda i: (i + start, rows.item(i)),
        plain=lambda: enumerate(rows.plain(), _index(reader, start)),
    )


def zipped(reader: Reader, plain: Any, *args: Any) -> Series | None:
    if not all(map(reader.has_rows, args)) or not _is_in_loop_header():
        return None
    parts = list(map(reader.series, args))
    return Series(
        reader.flow,
        reader.note,
        reduce(partial(compute, min), (part.count for part in parts)),
        lambda index: tuple(part.item(index) for part in parts),
        lambda: plain(*(part.plain() for part in parts)),
    )


def _index(reader: Reader, x: Any) -> int:
    """Asked for from here, it would be taken for the tracer's own affair."""
    if isinstance(x, Tensor):
        reader.note(INDEX, x)
    return operator.index(x)


def _is_in_loop_header() -> bool:
    return any(point_of(frame).is_in_loop_header for frame in running_frames()[:1])
