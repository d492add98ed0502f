"""Matrix products and other contractions."""

import math
from collections.abc import Sequence

from graphfix.language import Refusal, Tensor, multilinear, promote, rule, surely, tensor

from ..common.checks import check_broadcasts, check_shape
from ..common.positions import unraveled
from ..elementwise.arithmetic import add, mul
from ..elementwise.complex import AnyTensor, Operand, conj
from ..reducing.reductions import sum_
from ..tensors.layout import reverse_axes, transpose
from ..tensors.shapes import with_rank
from .einsum import contract


@rule("aten::matmul", "aten::linalg_matmul", "aten::mm", "aten::mv", "aten::dot", "MatMul")
@multilinear("a", "b")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """A MatMul for each pair of halves."""
    return a @ b


@rule("aten::bmm")
def bmm(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """A MatMul for each pair of halves."""
    check_shape(a.shape[:-2], b.shape[:-2], "the batches must be equally large")
    product: AnyTensor = matmul(a, b)
    return product


@rule("aten::vdot")
def vdot(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """`dot`, with the first operand conjugated."""
    product: AnyTensor = matmul(conj(a), b)
    return product


@rule("aten::outer", "aten::ger")
@multilinear("a", "b")
def outer(a: Tensor, b: Tensor) -> Tensor:
    """A column times a row."""
    a, b = promote(a, b)
    return a[:, None] & b if a.dtype == bool else a[:, None] * b


@rule("aten::linalg_vecdot")
def vecdot(a: AnyTensor, b: AnyTensor, dim: int = -1) -> AnyTensor:
    """The sum of the products along an axis, with the first operand conjugated."""
    return sum_(conj(a) * b, [dim], False)


@rule("aten::inner")
def inner(a: AnyTensor, b: AnyTensor) -> AnyTensor:
    """`tensordot` over the last axes."""
    if not a.ndim or not b.ndim:
        return a * b
    check_shape(a.shape[-1:], b.shape[-1:], "the last axes must be equally long")
    product: AnyTensor = tensordot(a, b, [-1], [-1])
    return product


@rule("aten::kron")
@multilinear("a", "b")
def kron(a: Tensor, b: Tensor) -> Tensor:
    """A product with the operands' axes interleaved, and each pair of axes merged."""
    rank = max(a.ndim, b.ndim)
    a, b = promote(with_rank(a, rank), with_rank(b, rank))
    left, right = a.unsqueeze(*range(1, 2 * rank, 2)), b.unsqueeze(*range(0, 2 * rank, 2))
    product = left & right if a.dtype == bool else left * right
    return unraveled(product.reshape(-1), [p * q for p, q in zip(a.shape, b.shape, strict=True)])


@rule("aten::linalg_cross", "aten::cross")
@multilinear("a", "b")
def cross(a: Tensor, b: Tensor, dim: int | None = None) -> Tensor:
    """Two products of the components, rotated against each other. By default along the first axis of 3."""
    if dim is None:
        dim = next((axis for axis, n in enumerate(a.shape) if not surely(n != 3)), None)
        if dim is None:
            raise Refusal(f"{a} has no axis of 3")
        if dim < a.ndim - 1 and not isinstance(a.shape[dim], int):
            raise Refusal("without `dim`, the axis depends on sizes that only the run tells; pass `dim`")
    check_shape([a.shape[dim], b.shape[dim]], [3, 3], "a cross product is of vectors of 3")
    after, before = tensor([1, 2, 0]), tensor([2, 0, 1])
    return a.take(after, dim) * b.take(before, dim) - a.take(before, dim) * b.take(after, dim)


@rule("aten::linalg_multi_dot", "aten::chain_matmul")
def multi_dot(matrices: list[AnyTensor]) -> AnyTensor:
    """MatMuls, over the longest inner axis first. A dynamic one counts as long."""
    while len(matrices) > 1:
        inner = [n if isinstance(n, int) else math.inf for n in (x.shape[-1] for x in matrices[:-1])]
        k = inner.index(max(inner))
        matrices = [*matrices[:k], matmul(matrices[k], matrices[k + 1]), *matrices[k + 2 :]]
    return matrices[0]


@rule("aten::bilinear")
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A MatMul of the first input with the weights, and a sum of products with the second."""
    outputs, _, width = weight.shape
    check_shape(b.shape, [*a.shape[:-1], width], "the inputs must have the same batch, and fit the weight")
    forms = (a @ weight.transpose(0, 1).flatten(1)).unflatten(-1, outputs, width)
    y = (forms * b[..., None, :]).sum(-1)
    return y if bias is None else y + bias


@rule("aten::linear")
def linear_(x: AnyTensor, weight: AnyTensor, bias: AnyTensor | None = None) -> AnyTensor:
    """The product with the transposed weight, plus the bias."""
    product: AnyTensor = matmul(x, reverse_axes(weight))
    return product if bias is None else add(product, bias)


@rule("aten::addmm", "aten::addmv", "aten::baddbmm")
def addmm(x: AnyTensor, a: AnyTensor, b: AnyTensor, beta: Operand = 1, alpha: Operand = 1) -> AnyTensor:
    """beta · x + alpha · a @ b. With a beta of 0, not even a NaN in x counts."""
    return _blend(x, bmm(a, b), beta, alpha)


@rule("aten::addbmm")
def addbmm(x: AnyTensor, a: AnyTensor, b: AnyTensor, beta: Operand = 1, alpha: Operand = 1) -> AnyTensor:
    """`addmm`, with the batch joined to the inner axis."""
    check_shape(a.shape[::2], b.shape[:2], "the batches and the inner axes must be equally long")
    return _blend(x, tensordot(a, b, [0, 2], [0, 1]), beta, alpha)


@rule("aten::addr")
def addr(x: AnyTensor, a: AnyTensor, b: AnyTensor, beta: Operand = 1, alpha: Operand = 1) -> AnyTensor:
    """beta · x + alpha · outer(a, b)."""
    product = outer(a, b)
    if isinstance(x, Tensor) and isinstance(product, Tensor) and x.dtype == product.dtype == bool:
        return (x & bool(beta)) | (product & bool(alpha))
    return _blend(x, product, beta, alpha)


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
    return mul(matmul(a, b), alpha) if c is None else addmm(c, a, b, beta, alpha)


@rule("aten::tensordot")
@multilinear("a", "b")
def tensordot(a: Tensor, b: Tensor, dims_a: Sequence[int], dims_b: Sequence[int]) -> Tensor:
    """An `einsum` in which the paired axes share a label."""
    shared = dict(zip(map(b.axis, dims_b), map(a.axis, dims_a), strict=True))
    left, right = list(range(a.ndim)), [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return contract([a, b], [left, right], [label for label in left + right if label not in shared.values()])


def _blend(x: AnyTensor, product: AnyTensor, beta: Operand, alpha: Operand) -> AnyTensor:
    if isinstance(product, Tensor) and not product.is_floating:  # The factors take the operands' type.
        beta, alpha = (int(factor) if isinstance(factor, float) else factor for factor in (beta, alpha))
    check_broadcasts(x.shape, product.shape, "the addend must not be larger than the product")
    product = mul(product, alpha)
    return product if isinstance(beta, int | float) and beta == 0 else add(product, x, beta)
