"""Matrix products and other contractions."""

from collections.abc import Sequence

from graphfix.language import Tensor, multilinear, rule

from .arithmetic import add, mul
from .complex import Operand, Value, conj
from .einsum import contract
from .layout import reverse_axes, transpose


@rule("aten::matmul", "aten::linalg_matmul", "aten::mm", "aten::bmm", "aten::mv", "aten::dot", "MatMul")
@multilinear("a", "b")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """A MatMul for each pair of halves."""
    return a @ b


@rule("aten::vdot")
def vdot(a: Value, b: Value) -> Value:
    """`dot`, with the first operand conjugated."""
    product: Value = matmul(conj(a), b)
    return product


@rule("aten::outer", "aten::ger")
@multilinear("a", "b")
def outer(a: Tensor, b: Tensor) -> Tensor:
    """A column times a row."""
    return a[:, None] * b


@rule("aten::linear")
def linear_(x: Value, weight: Value, bias: Value | None = None) -> Value:
    """The product with the transposed weight, plus the bias."""
    product: Value = matmul(x, reverse_axes(weight))
    return product if bias is None else add(product, bias)


@rule("aten::addmm", "aten::addmv", "aten::baddbmm")
def addmm(x: Value, a: Value, b: Value, beta: Operand = 1, alpha: Operand = 1) -> Value:
    """beta · x + alpha · a @ b. With a beta of 0, not even a NaN in x counts."""
    product = mul(matmul(a, b), alpha)
    return product if isinstance(beta, int | float) and beta == 0 else add(product, x, beta)


@rule("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: bool = False,
    transB: bool = False,
) -> Value:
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
