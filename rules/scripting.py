"""What TorchScript's own constructs leave in an export."""

from graphfix.language import Complex, Tensor, rule, tensor


@rule("aten::__not__", "Not")
def not_(x: Tensor) -> Tensor:
    """Python's `not`, as in `if not flag.item()`."""
    return ~x.to(bool)


@rule("prim::Constant")
def constant(*, value: str | Tensor | None = None) -> Tensor | None:
    """None, or the name of a device."""
    return None if value is None else tensor(value)


@rule("prim::ListConstruct")
def list_construct(*items: Tensor | Complex | None) -> list[Tensor | Complex | None]:
    """A list, for the operator that takes it."""
    return list(items)
