"""Lists, and what else TorchScript's own constructs leave in an export."""

from graphfix.language import Complex, Refusal, Tensor, rule, tensor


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


@rule("SequenceAt", "aten::__getitem__")
def list_item(items: list[Tensor | Complex], position: int) -> Tensor | Complex:
    """The item itself."""
    if not -len(items) <= position < len(items):
        raise Refusal(f"there is no item {position} in a list of {len(items)}")
    return items[position]


@rule("SequenceInsert")
def list_insert(
    items: list[Tensor | Complex], item: Tensor | Complex, position: int | None = None
) -> list[Tensor | Complex]:
    """A longer list."""
    return [*items, item] if position is None else [*items[:position], item, *items[position:]]


@rule("SequenceLength")
def list_length(items: list[Tensor | Complex]) -> int:
    """A constant."""
    return len(items)


@rule("graphfix::Vector")
def vector(*numbers: Tensor) -> Tensor:
    """A list of numbers, of which some are known only at run time."""
    return tensor(list(numbers))
