"""The pieces of `chunk`, `split` and `unbind`, each by a formula that needs none of the others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..reads import PIECES, step_and_axis
from .lists import Items, Pieces
from .loops import Series
from .numbers import as_number, as_tensor, compute, is_integer
from .readings import Reader

CUTS = "chunk", "split", "unbind"


def lazy_pieces(
    reader: Reader, cut: Callable[[], Sequence[Tensor]], name: str, x: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """`cut` makes the call itself. Nothing reads its result, unless the model needs all pieces at once."""
    step, axis = step_and_axis(name, *args, **kwargs)
    is_even = (type(step) is int and step > 0) or (name == "split" and is_integer(step))
    if type(axis) is not int or not (is_even or type(step) is Items):
        return cut()
    count = _count(x, axis, name, step)

    def all_of_them() -> Sequence[Tensor]:
        if name != "chunk":  # Its rule guards their number, which few inputs change.
            reader.note(PIECES, count)
        return cut()

    if not (reader.varies(count) and reader.may_stand_in(f"the pieces of {name}")):
        return all_of_them()

    def joined(how: str, along: int) -> Tensor | None:
        if not -x.ndim <= along < x.ndim or (how == "stack") != (name == "unbind"):
            return None
        return x.movedim(axis, along).clone() if how == "stack" or (along - axis) % x.ndim == 0 else None

    item: Callable[[Any], Tensor] = partial(_piece, x, axis, name, step)
    if name == "unbind":
        item = partial(x.select, axis)
    elif type(step) is Items:
        item = _by_lengths(x, axis, step.tensor)
    return Pieces.of(cut(), Series(reader.flow, reader.note, count, item, all_of_them), joined=joined)


def _count(x: Tensor, axis: int, name: str, given: Any) -> Any:
    if type(given) is Items:
        return given.series.count
    length = as_number(x.shape[axis])  # type: ignore[arg-type]
    if name == "unbind":
        return length
    if name == "split":
        step = given if type(given) is int else as_number(as_tensor(given))
        return compute(max, (length + (step - 1)) // step, 1)
    length = compute(max, length, 1) + (length == 0) * (given - 1)  # An empty axis has all its chunks.
    step = (length + (given - 1)) // given
    return (length + step - 1) // step


def _piece(x: Tensor, axis: int, name: str, given: Any, index: Any) -> Tensor:
    length = as_number(x.shape[axis] + 0)  # type: ignore[arg-type]
    given = given if type(given) is int else as_number(as_tensor(given))
    step = (length + (given - 1)) // given if name == "chunk" else given
    if type(index) is not int or index:
        count = _count(x, axis, name, given)
        index = index + count * (index < 0) if type(index) is not int or index < 0 else index
        is_missing = (index < 0) + (index >= count)  # `narrow` fails at a size below 0.
        start = step * index
        return x.narrow(axis, start, compute(min, step, length - start) * (1 - is_missing) - is_missing)
    return x.narrow(axis, 0, compute(min, step, length))


def _by_lengths(x: Tensor, axis: int, lengths: Tensor) -> Callable[[Any], Tensor]:
    starts = lengths.cumsum(0) - lengths

    def piece(index: Any) -> Tensor:
        torch._check(as_number(lengths.sum()) == x.shape[axis])  # type: ignore[no-untyped-call]
        bounds: Any = as_number(starts[index]), as_number(lengths[index])
        return x.narrow(axis, *bounds)

    return piece
