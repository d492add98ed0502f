"""Matrix products and other contractions."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np

from graphfix.language import Tensor, arange, check, maximum, multilinear, op, promote, rule, surely, tensor

from ..common.checks import check_broadcasts, check_shape
from ..common.constraints import not_empty, rank
from ..common.floats import rounded_once
from ..common.positions import unraveled
from ..elementwise.arithmetic import add, mul
from ..elementwise.complex import AnyTensor, Operand, conj
from ..reducing.reductions import exact_sum, sum_
from ..tensors.layout import reverse_axes, transpose
from ..tensors.shapes import with_rank
from .einsum import contract


@rule("aten::matmul.default", "aten::linalg_matmul.default", "MatMul")
@multilinear("a", "other")
def matmul(a: Tensor, other: Tensor) -> Tensor:
    """A MatMul for each pair of halves."""
    return a @ other


@rule("aten::mm.default")
def mm(a: AnyTensor, mat2: AnyTensor) -> AnyTensor:
    """`matmul`."""
    product: AnyTensor = matmul(a, mat2)
    return product


@rule("aten::mv.default")
def mv(a: AnyTensor, vec: AnyTensor) -> AnyTensor:
    """`matmul`."""
    product: AnyTensor = matmul(a, vec)
    return product


@rule("aten::dot.default")
def dot(a: AnyTensor, tensor_: AnyTensor) -> AnyTensor:
    """`matmul`."""
    product: AnyTensor = matmul(a, tensor_)
    return product


@rule("aten::bmm.default")
def bmm(a: AnyTensor, mat2: AnyTensor) -> AnyTensor:
    """A MatMul for each pair of halves."""
    check_shape(a.shape[:-2], mat2.shape[:-2], "the batches must be equally large")
    product: AnyTensor = matmul(a, mat2)
    return product


@rule("aten::vdot.default")
def vdot(a: AnyTensor, other: AnyTensor) -> AnyTensor:
    """`dot`, with the first operand conjugated."""
    product: AnyTensor = matmul(conj(a), other)
    return product


@rule("aten::outer.default", "aten::ger.default")
@multilinear("a", "vec2")
def outer(a: Annotated[Tensor, rank(1)], vec2: Tensor) -> Tensor:
    """A column times a row."""
    a, vec2 = promote(a, vec2)
    return a[:, None] & vec2 if a.dtype == bool else a[:, None] * vec2


@rule("aten::linalg_vecdot.default")
def vecdot(x: AnyTensor, y: AnyTensor, dim: int = -1) -> AnyTensor:
    """The sum of the products along an axis, with the first operand conjugated."""
    return sum_(conj(x) * y, [dim], False)


@rule("aten::inner.default")
def inner(a: AnyTensor, other: AnyTensor) -> AnyTensor:
    """`tensordot` over the last axes."""
    if not a.ndim or not other.ndim:
        return a * other
    check_shape(a.shape[-1:], other.shape[-1:], "the last axes must be equally long")
    product: AnyTensor = tensordot(a, other, [-1], [-1])
    return product


@rule("aten::kron.default")
@multilinear("a", "other")
def kron(a: Tensor, other: Tensor) -> Tensor:
    """A product with the operands' axes interleaved, and each pair of axes merged."""
    ndim = max(a.ndim, other.ndim)
    a, other = promote(with_rank(a, ndim), with_rank(other, ndim))
    left, right = a.unsqueeze(*range(1, 2 * ndim, 2)), other.unsqueeze(*range(0, 2 * ndim, 2))
    product = left & right if a.dtype == bool else left * right
    return unraveled(product.reshape(-1), [p * q for p, q in zip(a.shape, other.shape, strict=True)])


@rule("aten::linalg_cross.default")
@multilinear("a", "other")
def linalg_cross(a: Tensor, other: Tensor, dim: int = -1) -> Tensor:
    """Two products of the components, rotated against each other."""
    check_shape([x.shape[x.axis(dim)] for x in (a, other)], [3, 3], "a cross product is of vectors of 3")
    after, before = tensor([1, 2, 0]), tensor([2, 0, 1])
    return a.take(after, dim) * other.take(before, dim) - a.take(before, dim) * other.take(after, dim)


@rule("aten::cross.default")
def cross(a: AnyTensor, other: AnyTensor, dim: int | None = None) -> AnyTensor:
    """`linalg_cross`, by default along the first axis of 3."""
    axes = [axis for axis, n in enumerate(a.shape) if not surely(n != 3)] if dim is None else [dim]
    axes = axes[: 1 + next((i for i, axis in enumerate(axes) if surely(a.shape[axis] == 3)), len(axes))]
    check(bool(axes), f"{a} has no axis of 3")
    product: AnyTensor = _first_cross(a, other, axes) if axes[1:] else linalg_cross(a, other, axes[0])
    return product


@multilinear("a", "other")
def _first_cross(a: Tensor, other: Tensor, axes: Sequence[int]) -> Tensor:
    """Only the run tells along which of these axes, so the operands are rotated along each by 0 or more."""
    is_found, steps = tensor(False), {}
    for axis in axes:
        is_first = ~is_found & (a.shape[axis] == 3)
        check(~is_first | (other.shape[axis] == 3), "a cross product is of vectors of 3")
        is_found, steps[axis] = is_found | is_first, is_first.to(np.int64)
    check(is_found, "a cross product needs an axis of 3")

    def rotated(x: Tensor) -> Tensor:
        for axis, step in steps.items():
            x = x.take((arange(x.shape[axis]) + step) % maximum(x.shape[axis], 1), axis)
        return x

    return rotated(a * rotated(other) - rotated(a) * other)


@rule("aten::linalg_multi_dot.default", "aten::chain_matmul.default")
def multi_dot(matrices: Annotated[list[Annotated[AnyTensor, rank(1, 2)]], not_empty]) -> AnyTensor:
    """MatMuls, over the longest inner axis first. A dynamic one counts as long."""
    check(all(x.ndim == 2 for x in matrices[1:-1]), "only the first and last of `matrices` may be vectors")
    while len(matrices) > 1:
        inner = [n if isinstance(n, int) else math.inf for n in (x.shape[-1] for x in matrices[:-1])]
        k = inner.index(max(inner))
        matrices = [*matrices[:k], matmul(matrices[k], matrices[k + 1]), *matrices[k + 2 :]]
    return matrices[0]


@rule("aten::bilinear.default")
def bilinear(
    input1: Tensor, input2: Tensor, weight: Annotated[Tensor, rank(3)], bias: Tensor | None = None
) -> Tensor:
    """A MatMul of the first input with the weights, and a sum of products with the second."""
    outputs, _, width = weight.shape
    check_shape(
        input2.shape, [*input1.shape[:-1], width], "the inputs must have the same batch, and fit the weight"
    )
    forms = (input1 @ weight.transpose(0, 1).flatten(1)).unflatten(-1, outputs, width)
    y = exact_sum(forms * input2[..., None, :], -1)
    return y if bias is None else y + bias


@rule("aten::linear.default")
def linear_(x: AnyTensor, weight: AnyTensor, bias: AnyTensor | None = None) -> AnyTensor:
    """A Gemm of matrices. Else the product with the transposed weight, plus the bias."""
    if (whole := _gemm(x, weight, bias, transB=1)) is not None:
        return whole
    product: AnyTensor = matmul(x, reverse_axes(weight))
    return product if bias is None else add(product, bias)


@rule("aten::addmm.default")
def addmm(x: AnyTensor, mat1: AnyTensor, mat2: AnyTensor, beta: Operand = 1, alpha: Operand = 1) -> AnyTensor:
    """beta * x + alpha * mat1 @ mat2, as a Gemm. With a beta of 0, not even a NaN in x counts."""
    factors = {"alpha": alpha, "beta": beta}
    exact = {
        name: k
        for name, k in factors.items()
        if isinstance(k, int | float) and k and float(np.float32(k)) == k
    }
    if len(exact) == 2:
        whole = _gemm(mat1, mat2, x, **{name: float(k) for name, k in exact.items() if k != 1})
        if whole is not None:
            return whole
    if isinstance(alpha, int | float) and alpha == 1:
        return blend(x, bmm(mat1, mat2), beta, alpha)
    # Attention passes its scale as `alpha`, so that a product of halves does not overflow.
    return rounded_once(lambda x, a, b: blend(x, bmm(a, b), beta, alpha))(x, mat1, mat2)


@rule("aten::addmv.default")
def addmv(x: AnyTensor, mat: AnyTensor, vec: AnyTensor, beta: Operand = 1, alpha: Operand = 1) -> AnyTensor:
    """`addmm` of a matrix and a vector."""
    return addmm(x, mat, vec, beta, alpha)


@rule("aten::baddbmm.default")
def baddbmm(
    x: AnyTensor, batch1: AnyTensor, batch2: AnyTensor, beta: Operand = 1, alpha: Operand = 1
) -> AnyTensor:
    """`addmm` of batches of matrices."""
    return addmm(x, batch1, batch2, beta, alpha)


@rule("aten::addbmm.default")
def addbmm(
    x: AnyTensor,
    batch1: Annotated[AnyTensor, rank(3)],
    batch2: Annotated[AnyTensor, rank(3)],
    beta: Operand = 1,
    alpha: Operand = 1,
) -> AnyTensor:
    """`addmm`, with the batch joined to the inner axis."""
    check_shape(batch1.shape[::2], batch2.shape[:2], "the batches and the inner axes must be equally long")
    return blend(x, tensordot(batch1, batch2, [0, 2], [0, 1]), beta, alpha)


@rule("aten::addr.default")
def addr(x: AnyTensor, vec1: AnyTensor, vec2: AnyTensor, beta: Operand = 1, alpha: Operand = 1) -> AnyTensor:
    """beta * x + alpha * outer(vec1, vec2)."""
    product = outer(vec1, vec2)
    if isinstance(x, Tensor) and isinstance(product, Tensor) and x.dtype == product.dtype == bool:
        return (x & bool(beta)) | (product & bool(alpha))
    return blend(x, product, beta, alpha)


@rule("Gemm")
def gemm(
    a: AnyTensor,
    b: AnyTensor,
    c: AnyTensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: bool = False,
    transB: bool = False,
) -> AnyTensor:
    """With complex operands."""
    a, b = transpose(a) if transA else a, transpose(b) if transB else b
    return mul(matmul(a, b), alpha) if c is None else blend(c, bmm(a, b), beta, alpha)


@rule("aten::tensordot.default")
@multilinear("a", "other")
def tensordot(a: Tensor, other: Tensor, dims_self: Sequence[int], dims_other: Sequence[int]) -> Tensor:
    """An `einsum` in which the paired axes share a label."""
    check(len(dims_self) == len(dims_other), "`dims_self` and `dims_other` must be equally long")
    shared = dict(zip(map(other.axis, dims_other), map(a.axis, dims_self), strict=True))
    check(len({*shared.values()}) == len(dims_self), "`dims_self` and `dims_other` must not repeat an axis")
    left, right = list(range(a.ndim)), [shared.get(axis, a.ndim + axis) for axis in range(other.ndim)]
    return contract(
        [a, other], [left, right], [label for label in left + right if label not in shared.values()]
    )


def _gemm(a: AnyTensor, b: AnyTensor, c: AnyTensor | None, **attributes: float) -> Tensor | None:
    """None unless they are matrices of one type in which runtimes have Gemm."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor) and isinstance(c, Tensor)):
        return None
    if (a.ndim, b.ndim) != (2, 2) or not a.is_floating or not a.dtype == b.dtype == c.dtype:
        return None
    return op.Gemm(a, b, c, **attributes)


def blend(x: AnyTensor, product: AnyTensor, beta: Operand, alpha: Operand) -> AnyTensor:
    if isinstance(product, Tensor) and not product.is_floating:  # The factors take the operands' type.
        finite = all(math.isfinite(factor) for factor in (beta, alpha) if isinstance(factor, float))
        check(finite, "`beta` and `alpha` must be finite for a product of integers")
        beta, alpha = (int(factor) if isinstance(factor, float) else factor for factor in (beta, alpha))
    check_broadcasts(x.shape, product.shape, "the addend must not be larger than the product")
    product = mul(product, alpha)
    return product if isinstance(beta, int | float) and beta == 0 else add(product, x, beta)
