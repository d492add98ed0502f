"""Choosing between two tensors at run time without an If, whatever their shapes."""

from collections.abc import Sequence

import numpy as np

from ...builder.builder import current
from ...errors import Refusal
from ...language import Dim, Tensor, cat, maximum, op, stack, surely, tensor, where
from ...tensors.tensor import aval_of, product, size_of, value_of

_ALLOWS_ZERO_SINCE = 14


def choose(test: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """`a if test else b`, for a scalar test."""
    if value_of(a) is value_of(b) or surely(test):
        return a
    if surely(~test):
        return b
    if any(aval.container is not None or not aval.dtype for aval in map(aval_of, (a, b))):
        raise Refusal("it would have to choose between two sequences or optionals")
    first, second = aval_of(a).shape, aval_of(b).shape
    if first is None or second is None or len(first) != len(second):
        return _of_other_ranks(test, a, b)
    equal = map(current().facts.are_equal, first, second)
    differing = [axis for axis, is_equal in enumerate(equal) if not is_equal]
    if not differing:
        return _of_one_shape(test, a, b)
    if len(differing) == 1:
        (axis,) = differing
        return _part(test, a, b, axis, a.shape[axis], b.shape[axis])
    flat = _part(test, a.reshape(-1), b.reshape(-1), 0, product(a.shape), product(b.shape))
    return _shaped(flat, [_size(test, m, n) for m, n in zip(a.shape, b.shape, strict=True)])


def _of_one_shape(test: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """onnxruntime's Where turns -0.0 into 0.0, which a later division would show."""
    profile = current().target.profile
    if a.is_floating and (profile is None or (profile.runtime or "").startswith("onnxruntime")):
        return stack([b, a]).take(test.to(np.int64), 0)
    return where(test, a, b)


def _shaped(flat: Tensor, shape: Sequence[Dim]) -> Tensor:
    """An older Reshape cannot give several axes a run-time 0."""
    if current().opset >= _ALLOWS_ZERO_SINCE or sum(not surely(n > 0) for n in shape) < 2:
        return flat.reshape(*shape)
    filled = [maximum(n, 1) for n in shape]
    whole = flat.pad(0, 0, product(filled) - flat.shape[0]).reshape(*filled)
    return whole[tuple(slice(n) for n in shape)]


def _part(test: Tensor, a: Tensor, b: Tensor, axis: int, m: Dim, n: Dim) -> Tensor:
    """Of the two in a row, which have these lengths."""
    return op.Slice(cat([a, b], axis), tensor([_size(test, 0, m)]), tensor([_size(test, m, m + n)]), [axis])


def _size(test: Tensor, m: Dim, n: Dim) -> Dim:
    return m if size_of(m) == size_of(n) else where(test, m, n)


def _of_other_ranks(test: Tensor, a: Tensor, b: Tensor) -> Tensor:
    profile = current().target.profile
    if profile and not profile.dynamic_control:
        raise Refusal("its result has a rank that is known only at run time")
    flat, shape = choose(test, a.reshape(-1), b.reshape(-1)), choose(test, op.Shape(a), op.Shape(b))
    return op.Reshape(flat, shape, allowzero=1)
