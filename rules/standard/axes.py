"""ONNX's operators along one axis, with what old opsets lack."""

from collections.abc import Callable
from typing import Literal

from graphfix.language import Refusal, Tensor, arange, full, op, rule, stack

from ..common.dtypes import working_type
from ..common.floats import widened


@rule("Softmax")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """Along the last axis, between two Transposes, or there by its formula."""
    if x.axis(axis) < x.ndim - 1:
        return _along_last(op.Softmax, x, axis)
    powers = op.Exp(_shifted(x))
    return (powers / powers.sum(-1, keepdim=True)).to(x.dtype)


@rule("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """Along the last axis, between two Transposes, or there by its formula."""
    if x.axis(axis) < x.ndim - 1:
        return _along_last(op.LogSoftmax, x, axis)
    return (_shifted(x) - op.Log(op.Exp(_shifted(x)).sum(-1, keepdim=True))).to(x.dtype)


@rule("Hardmax")
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """Whether each position is the ArgMax."""
    positions = arange(x.shape[x.axis(axis)]).unsqueeze(*range(1, x.ndim - x.axis(axis)))
    return (op.ArgMax(widened(x), axis=x.axis(axis)) == positions).to(x.dtype)


def _before_13(name: str) -> Callable[..., Tensor]:
    @rule(f"{name}-1", f"{name}-11")
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        """Along all the axes from `axis` on, merged into one."""
        merged: Tensor = getattr(op, name)(op.Flatten(x, axis=axis), axis=-1)
        return op.Reshape(merged, op.Shape(x), allowzero=1)

    return over_trailing_axes


softmax_11, log_softmax_11, hardmax_11 = map(_before_13, ("Softmax", "LogSoftmax", "Hardmax"))


@rule("OneHot-9")
def one_hot_9(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    """The later OneHot.

    Limits: a negative index counts from the end, as onnxruntime and ONNX's reference have it at opset 9 too.
    That opset's specification calls it out of range.
    """
    return op.OneHot(indices, depth, values, axis=axis)


@rule("ArgMax")
def arg_max(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    """In a wider type, and for the last index from the other end."""
    return _index(op.ArgMax, x, axis, keepdims, select_last_index)


@rule("ArgMin")
def arg_min(x: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
    """In a wider type, and for the last index from the other end."""
    return _index(op.ArgMin, x, axis, keepdims, select_last_index)


@rule("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Tensor:
    """A ScatterND of each sample's new tokens."""
    if cache.axis(axis) == 0:
        raise Refusal("`axis` is that of the batch")
    old, new = cache.moveaxis(axis, 1), update.moveaxis(axis, 1)
    batch = old.shape[0]
    tokens = (full([batch], 0) if starts is None else starts)[:, None] + arange(new.shape[1])
    tokens = tokens % old.shape[1] if mode == "circular" else tokens
    places = stack([arange(batch)[:, None].expand(*tokens.shape), tokens], 2)
    return op.ScatterND(old, places, new).moveaxis(1, axis)


def _along_last(function: Callable[..., Tensor], x: Tensor, axis: int) -> Tensor:
    return function(x.transpose(axis, -1), axis=-1).transpose(axis, -1)


def _shifted(x: Tensor) -> Tensor:
    wide = x.to(working_type(x.dtype))
    return wide - wide.amax(-1, keepdim=True)


def _index(function: Callable[..., Tensor], x: Tensor, axis: int, keepdims: bool, last: bool) -> Tensor:
    found = function(widened(x.flip(axis) if last else x), axis=x.axis(axis), keepdims=keepdims)
    return x.shape[axis] - 1 - found if last else found
