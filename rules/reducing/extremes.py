"""The largest and the least element, and where they are. A NaN is left to the runtime, as ONNX leaves it."""

from collections.abc import Callable

from graphfix.language import Tensor, op, rule

from ..common.floats import widened
from .reductions import amax, amin


@rule("aten::max.default")
def max_(x: Tensor) -> Tensor:
    """One ReduceMax."""
    return amax(x)


@rule("aten::min.default")
def min_(x: Tensor) -> Tensor:
    """One ReduceMin."""
    return amin(x)


@rule("aten::max.dim")
def max_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """A ReduceMax and an ArgMax."""
    return amax(x, [dim], keepdim), argmax(x, dim, keepdim)


@rule("aten::min.dim")
def min_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """A ReduceMin and an ArgMin."""
    return amin(x, [dim], keepdim), argmin(x, dim, keepdim)


@rule("aten::argmax.default")
def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """One ArgMax."""
    return _place(op.ArgMax, x, dim, keepdim)


@rule("aten::argmin.default")
def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """One ArgMin."""
    return _place(op.ArgMin, x, dim, keepdim)


def _place(find: Callable[..., Tensor], x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    x = x if x.is_floating else widened(x)
    if dim is not None and x.ndim:
        return find(x, axis=x.axis(dim), keepdims=int(keepdim))
    return find(x.reshape(-1), axis=0, keepdims=0).unsqueeze(*range(x.ndim * keepdim))
