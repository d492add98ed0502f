"""Reductions that keep or drop their axes themselves."""

from graphfix.language import Tensor, alone, constant, either, integers, op, pattern

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")


def _reduced(name: Tensor, x: Tensor, axes: Tensor, keep: Tensor) -> Tensor:
    options = (getattr(op, f"Reduce{kind}")(x, constant(axes), keepdims=keep) for kind in _REDUCTIONS)
    return alone(either(*options, operator=name))


def _restored(view: Tensor, reduced: Tensor, axes: Tensor) -> Tensor:
    return either(op.Squeeze(reduced, constant(axes)), op.Unsqueeze(reduced, constant(axes)), operator=view)


@pattern(lambda name, x, axes, keep, view, again: _restored(view, _reduced(name, x, axes, keep), again))
def choose_keepdims(
    name: str, x: Tensor, axes: Tensor, keep: bool, view: str, again: Tensor
) -> Tensor | None:
    """A reduction needs no Unsqueeze to keep its axes, and no Squeeze to drop them."""
    first, second = (sorted(x.axis(a) for a in integers(t) if isinstance(a, int)) for t in (axes, again))
    if not first or first != second or keep != (view == "Squeeze"):
        return None
    result: Tensor = getattr(op, name)(x, axes, keepdims=int(not keep))
    return result
