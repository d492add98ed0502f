"""What a write in place needs to know of PyTorch's memory: who shares it, and where each element lies."""

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_

from graphfix.language import (
    Dim,
    Tensor,
    arange,
    cat,
    check,
    full,
    linear,
    maximum,
    rule,
    surely,
    tensor,
    where,
)

from ..common.positions import unraveled
from ..elementwise.complex import AnyTensor
from ..tensors.assignment import replace_slices
from ..tensors.shapes import volume

_Condition = bool | Tensor


@rule("aten::resize.default")
@linear("x")
def resize(x: Tensor, size: Sequence[Dim]) -> Tensor:
    """The elements in a row, cut or filled with zeros."""
    row, count = x.reshape(-1), volume(size)
    return unraveled(cat([row, full([count], 0, x.dtype)])[:count], size)


@rule("aten::resize_as.default")
def resize_as(x: AnyTensor, the_template: AnyTensor) -> AnyTensor:
    """`resize` to the shape of another tensor."""
    resized: AnyTensor = resize(x, the_template.shape)
    return resized


@rule("graphfix::Granted")
def granted(x: AnyTensor, condition: Tensor, reason: str) -> AnyTensor:
    """The value itself, under a guard."""
    check(condition, reason)
    return x


@rule("graphfix::Either")
@linear("then", "otherwise")
def either(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    """One of two tensors of the same shape."""
    return tensor(_choice(condition, then, otherwise)).reshape(*otherwise.shape)


@rule("graphfix::Numbered")
def numbered(x: AnyTensor) -> Tensor:
    """Each element's position among all in a row."""
    return unraveled(arange(volume(x.shape)), x.shape)


@rule("graphfix::PutChanges")
@linear("x", "source")
def put_changes(x: Tensor, index: Tensor, source: Tensor) -> Tensor:
    """`put` where a position may occur several times, and only some of those have a new value."""
    row, index, new = x.reshape(-1), index.reshape(-1), source.reshape(-1)
    old = row.take(index, 0)
    changed = new != old
    if x.is_floating:  # The reciprocal tells the sign of a zero, and a NaN that stays is no change.
        changed = (changed | (1 / new != 1 / old)) & ((new == new) | (old == old))
    spare = row.shape[0]
    return unraveled(replace_slices(row.pad(0, 0, 1), 0, where(changed, index, spare), new)[:-1], x.shape)


@rule("graphfix::HasStrides")
def has_strides(x: AnyTensor, strides: Sequence[Dim], wanted: Sequence[Dim]) -> _Condition:
    """Whether they agree on each axis that is longer than 1."""
    return _all([_any([n == 1, a == b]) for n, a, b in zip(x.shape, strides, wanted, strict=False)])


@rule("graphfix::CanView")
def can_view(x: AnyTensor, strides: Sequence[Dim], result: AnyTensor) -> _Condition:
    """Whether each gap between the axes in memory falls between two axes of the reshaped result."""
    borders, conditions = [1, *_dense(result.shape)], []
    gapless: Dim = 1
    for size, stride, inner in reversed(list(zip(x.shape, strides, _dense(x.shape), strict=False))):
        conditions.append(_any([size == 1, stride == gapless, *(inner == border for border in borders)]))
        gapless = size * gapless if surely(stride == gapless) else _choice(size == 1, gapless, size * stride)
    return _all(conditions)


@rule("graphfix::ReshapedStrides")
def reshaped_strides(x: AnyTensor, strides: Sequence[Dim], result: AnyTensor) -> tuple[Dim, ...]:
    """In a view, an axis's stride is the address of the element that is one step along it."""
    axes, is_view = list(zip(x.shape, strides, _dense(x.shape), strict=True)), can_view(x, strides, result)

    def address(length: Dim, position: Dim) -> Dim:
        for size, stride, inner in axes:
            if surely(size == length) and surely(inner == position):
                return stride
        return sum(position // maximum(inner, 1) % maximum(size, 1) * stride for size, stride, inner in axes)

    dense = _dense(result.shape)
    if surely(has_strides(x, strides, _dense(x.shape))):
        return tuple(dense)
    return tuple(
        _choice(is_view, address(n, step), step) for n, step in zip(result.shape, dense, strict=True)
    )


def _dense(shape: Sequence[Dim]) -> list[Dim]:
    return [volume(shape[axis + 1 :]) for axis in range(len(shape))]


def _choice(condition: _Condition, then: Dim, otherwise: Dim) -> Dim:
    if surely(condition):
        return then
    return otherwise if surely(~tensor(condition)) else where(condition, then, otherwise)


def _any(conditions: Sequence[_Condition]) -> _Condition:
    return any(map(surely, conditions)) or reduce(or_, _undecided(conditions) or [False])


def _all(conditions: Sequence[_Condition]) -> _Condition:
    return not any(surely(~tensor(x)) for x in conditions) and reduce(and_, _undecided(conditions) or [True])


def _undecided(conditions: Sequence[_Condition]) -> list[_Condition]:
    return [x for x in conditions if not surely(x) and not surely(~tensor(x))]
