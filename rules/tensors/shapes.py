"""Asking for a shape, and changing it while the elements keep their order."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import mul

import numpy as np

from graphfix.language import (
    Complex,
    Dim,
    Refusal,
    Tensor,
    cond,
    linear,
    op,
    rule,
    sizes,
    surely,
    tensor,
    where,
)

from ..common.checks import check_broadcasts, distinct_axes
from ..elementwise.complex import AnyTensor


@rule("aten::size.default", "aten::size.int", "aten::sym_size.default", "aten::sym_size.int")
@rule("aten::_shape_as_tensor.default")
def size(x: AnyTensor, dim: int | None = None) -> Dim:
    """The shape, or one size."""
    return tensor(x.shape, np.int64) if dim is None else x.shape[x.axis(dim)]


@rule("Shape")
def shape(x: AnyTensor, *, start: int = 0, end: int | None = None) -> Tensor:
    """The shape of a complex value, or a Slice of the whole shape."""
    return tensor(x.shape[start:end], np.int64) if isinstance(x, Complex) else op.Shape(x)[start:end]


@rule("aten::numel.default", "aten::sym_numel.default", "Size")
def numel(x: AnyTensor) -> Dim:
    """The product of the sizes."""
    return volume(x.shape)


@rule("aten::dim.default")
def ndim(x: AnyTensor) -> int:
    """The rank."""
    return x.ndim


@rule("aten::reshape.default", "aten::_reshape_from_tensor.default")
@linear("x")
def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """One Reshape. A -1 that is known is written out, since Reshape cannot work it out of an empty batch."""
    y = x.reshape(*shape)
    with suppress(Refusal):  # The rank of `x` may not be known.
        own, found = dict(enumerate(sizes(x))), sizes(y)
        known = [n if isinstance(n, int) else 0 if own.get(axis) == n else -1 for axis, n in enumerate(found)]
        if any(isinstance(n, int) and n == -1 for n in shape) and -1 not in known and 0 not in found:
            return op.Reshape(x, known)
    return y


@rule("aten::view.default", "aten::view_copy.default", "aten::_unsafe_view.default")
@rule("aten::_reshape_alias.default", "aten::_reshape_copy.default")
@linear("x")
def view(x: Tensor, size: Sequence[Dim], stride: Sequence[Dim] = ()) -> Tensor:
    """One Reshape."""
    viewed: Tensor = reshape(x, size)
    return viewed


@rule("aten::reshape_as.default", "aten::view_as.default")
@linear("x")
def reshape_as(x: Tensor, other: AnyTensor) -> Tensor:
    """One Reshape."""
    return x.reshape(*other.shape)


@rule("aten::flatten.using_ints", "aten::ravel.default")
@linear("x")
def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """One Flatten or Reshape."""
    if x.ndim > 2 and (x.axis(start_dim), x.axis(end_dim)) == (1, x.ndim - 1):
        return op.Flatten(x, axis=1)
    return x.flatten(start_dim, end_dim) if x.ndim else x[None]


@rule("aten::unflatten.int")
@linear("x")
def unflatten(x: Tensor, dim: int, sizes: Sequence[Dim]) -> Tensor:
    """One Reshape."""
    axis, given = x.axis(dim), [n for n in sizes if not (isinstance(n, int) and n == -1)]
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    is_open = len(given) == len(sizes) - 1
    if is_open and all(isinstance(n, int) and n == 1 for n in given):
        return x.unsqueeze(*(axis + index for index, n in enumerate(sizes) if n != -1))
    is_explicit = len(given) + is_open == len(sizes) and all(surely(n >= int(is_open)) for n in given)
    if isinstance(length, int) or all(surely(n > 0) for n in (*before, *after)) or not is_explicit:
        return x.unflatten(dim, *sizes)
    # Given a Concat, onnxruntime's optimiser would put in a -1, which fails beside an empty axis.
    sizes = [length // reduce(mul, given, 1) if isinstance(n, int) and n == -1 else n for n in sizes]
    copies = not after and all(surely(n > 0) for n in sizes[1:])  # Each 0 is then one of the input's.
    return op.Reshape(x, abs(tensor([*before, *sizes, *after])), allowzero=not copies)


@rule("aten::unsqueeze.default", "aten::unsqueeze_copy.default")
@linear("x")
def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """One Unsqueeze."""
    return x.unsqueeze(dim)


@rule(
    "aten::squeeze.default",
    "aten::squeeze.dim",
    "aten::squeeze.dims",
    "aten::squeeze_copy.default",
    "aten::squeeze_copy.dim",
    "aten::squeeze_copy.dims",
)
@linear("x")
def squeeze(x: Tensor, dim: Sequence[int] | None = None) -> Tensor:
    """A Squeeze of those axes that have length 1, under an If where only the run tells."""
    if dim is None:
        return op.Squeeze(x)
    if not dim or not x.ndim:
        return x
    *others, last = sorted(distinct_axes(x, dim, "dim"))
    result: Tensor = cond(
        x.shape[last] == 1, lambda: squeeze(x.squeeze(last), others), lambda: squeeze(x, others)
    )
    return result


@rule("aten::atleast_1d.default")
@linear("x")
def atleast_1d(x: Tensor) -> Tensor:
    """A scalar as a vector."""
    return with_rank(x, 1)


@rule("aten::atleast_2d.default")
@linear("x")
def atleast_2d(x: Tensor) -> Tensor:
    """A vector as a row."""
    return with_rank(x, 2)


@rule("aten::atleast_3d.default")
@linear("x")
def atleast_3d(x: Tensor) -> Tensor:
    """A matrix with a last axis of 1."""
    return x if x.ndim > 2 else with_rank(x, 2)[..., None]


@rule("aten::atleast_1d.Sequence")
def each_atleast_1d(tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
    """`atleast_1d` of each."""
    return list(map(atleast_1d, tensors))


@rule("aten::atleast_2d.Sequence")
def each_atleast_2d(tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
    """`atleast_2d` of each."""
    return list(map(atleast_2d, tensors))


@rule("aten::atleast_3d.Sequence")
def each_atleast_3d(tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
    """`atleast_3d` of each."""
    return list(map(atleast_3d, tensors))


@rule("aten::expand.default", "aten::expand_copy.default", "aten::broadcast_to.default")
@linear("x")
def expand(x: Tensor, size: Sequence[Dim], implicit: bool = False) -> Tensor:
    """One Expand, to which a size that stays is 1 rather than -1."""
    check_broadcasts(x.shape, size, "only an axis of 1 can be expanded to another size")
    return x.expand(*(abs(n) if isinstance(n, int) else where(n < 0, 1, n) for n in size))


@rule("aten::expand_as.default")
@linear("x")
def expand_as(x: Tensor, other: AnyTensor) -> Tensor:
    """One Expand."""
    expanded: Tensor = expand(x, other.shape)
    return expanded


@rule("aten::broadcast_tensors.default")
def broadcast_tensors(tensors: Sequence[AnyTensor]) -> list[AnyTensor]:
    """Each expanded against all the others."""
    results = list(tensors)
    for other in tensors:
        results = [x if x is other else _against(x, other) for x in results]
    return results


@linear("x")
def _against(x: Tensor, other: AnyTensor) -> Tensor:
    """Unlike in `expand_as`, either may be the larger."""
    return x.expand(*other.shape)


def volume(sizes: Sequence[Dim]) -> Dim:
    """The product of sizes."""
    return reduce(mul, sizes) if sizes else 1


def with_rank(x: Tensor, rank: int) -> Tensor:
    """With leading axes of length 1, if it has fewer axes than this."""
    return x.unsqueeze(*range(rank - x.ndim))
