"""Lists, and what else TorchScript's own constructs leave in an export."""

from contextlib import suppress
from typing import cast

from graphfix.language import (
    Complex,
    Dim,
    Refusal,
    Tensor,
    check,
    maximum,
    minimum,
    op,
    rule,
    sizes,
    stack,
    tensor,
)

from ..tensors.joining import concat_from_sequence


@rule("aten::__not__", "Not")
def not_(x: Tensor) -> Tensor:
    """Python's `not`, as in `if not flag.item()`."""
    return ~x.to(bool)


@rule("prim::Constant")
def constant(*, value: str | Tensor | None = None) -> Tensor | None:
    """None, or the name of a device."""
    return None if value is None else tensor(value)


@rule("prim::ListConstruct", "SequenceConstruct")
def list_construct(*items: Tensor | Complex | None) -> list[Tensor | Complex | None]:
    """A list, for the operator that takes it."""
    return list(items)


@rule("prim::ListUnpack")
def list_unpack(items: list[Tensor | Complex]) -> tuple[Tensor | Complex, ...]:
    """An output for each item."""
    return tuple(items)


@rule("SequenceAt", "aten::__getitem__", "graphfix::Item")
def list_item(items: list[Tensor | Complex] | object, position: Dim) -> Tensor | Complex:
    """The item itself, if the position is known."""
    if isinstance(items, list) and isinstance(position, int):
        check(-len(items) <= position < len(items), f"there is no item {position} in a list of {len(items)}")
        item: Tensor | Complex = items[position]
        return item
    if isinstance(items, list) and items and all(isinstance(x, Tensor) for x in items):
        tensors = cast(list[Tensor], items)
        if all(sizes(x) == sizes(tensors[0]) and x.dtype == tensors[0].dtype for x in tensors):
            return stack(tensors, 0)[position]
        items = op.SequenceConstruct(*tensors)
    numbers = _as_vector(items)
    return op.SequenceAt(_sequence(items), position) if numbers is None else numbers[position]


@rule("graphfix::Append")
def list_append(
    items: list[Tensor | Complex] | object, item: Tensor | Complex, position: int | None = None
) -> list[Tensor | Complex] | Tensor:
    """A longer list, or a longer sequence. As in Python, a position past an end stands for that end."""
    if isinstance(items, list):
        return list_insert(items, item, position)
    if position is None:
        return op.SequenceInsert(_sequence(items), _sequence(item))
    count = list_length(items)
    place = maximum(count + position, 0) if position < 0 else minimum(count, position)
    return op.SequenceInsert(_sequence(items), _sequence(item), place)


@rule("graphfix::Assign")
def list_assign(items: list[Tensor | Complex] | object, position: Dim, item: Tensor | Complex) -> object:
    """The list or the sequence with one item replaced."""
    count = list_length(items)
    check((position >= -count) & (position < count), "`position` must be in the list")
    if isinstance(items, list) and isinstance(position, int):
        return [item if index == position % count else old for index, old in enumerate(items)]
    whole = op.SequenceConstruct(*items) if isinstance(items, list) else _sequence(items)
    place = position % count
    return op.SequenceInsert(op.SequenceErase(whole, place), _sequence(item), place)


@rule("graphfix::Join")
def list_join(items: list[Tensor | Complex] | object, *, axis: int, stacks: bool) -> Tensor | Complex:
    """`cat` or `stack` of a list or a sequence."""
    if isinstance(items, list):
        check(bool(items), "`items` must not be empty")
        return concat_from_sequence(items, axis=axis, new_axis=stacks)
    return op.ConcatFromSequence(_sequence(items), axis=axis, new_axis=int(stacks))


@rule("graphfix::Part")
def list_part(
    items: list[Tensor | Complex], start: int | None, stop: int | None, step: int
) -> list[Tensor | Complex]:
    """A slice of a list."""
    check(step != 0, "`step` must not be 0")
    return items[start:stop:step]


@rule("graphfix::Chain")
def list_chain(first: list[Tensor | Complex], second: list[Tensor | Complex]) -> list[Tensor | Complex]:
    """One list after another."""
    return first + second


@rule("SequenceInsert")
def list_insert(
    items: list[Tensor | Complex], item: Tensor | Complex, position: int | None = None
) -> list[Tensor | Complex]:
    """A longer list."""
    return [*items, item] if position is None else [*items[:position], item, *items[position:]]


@rule("SequenceEmpty")
def empty_list(*, dtype: int | None = None) -> list[Tensor]:
    """A list of nothing."""
    return []


@rule("SequenceErase")
def list_erase(items: list[Tensor | Complex], position: int = -1) -> list[Tensor | Complex]:
    """A shorter list."""
    check(-len(items) <= position < len(items), f"there is no item {position} in a list of {len(items)}")
    return [item for index, item in enumerate(items) if index != position % len(items)]


@rule("SequenceLength", "graphfix::Length")
def list_length(items: list[Tensor | Complex] | object) -> Dim:
    """A constant, for a list."""
    if (vector := _as_vector(items)) is not None:
        return vector.shape[0]
    return len(items) if isinstance(items, list) else op.SequenceLength(_sequence(items))


@rule("graphfix::Vector")
def vector(*numbers: Tensor) -> Tensor:
    """A list of numbers, of which some are known only at run time."""
    return tensor(list(numbers))


def as_tensor(numbers: object) -> Tensor:
    """Of a number, or of a list or a sequence of them."""
    if isinstance(numbers, list):
        return tensor(numbers)
    with suppress(Refusal):
        if isinstance(numbers, Tensor) and numbers.ndim < 2:
            return numbers
    return op.ConcatFromSequence(_sequence(numbers), axis=0, new_axis=1)


def _as_vector(x: object) -> Tensor | None:
    """What `tolist()` gave, if it is that. A sequence has no rank."""
    with suppress(Refusal):
        return x if isinstance(x, Tensor) and x.ndim == 1 else None
    return None


def _sequence(x: object) -> Tensor:
    if not isinstance(x, Tensor):
        raise Refusal("a list whose length or position is known only at run time must hold real tensors")
    return x
