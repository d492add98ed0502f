"""Covariances and correlations of variables, which are rows."""

from typing import Annotated, TypeAlias

from graphfix.language import Tensor, check, full, op, promote, rule, where

from ..common.checks import check_shape
from ..common.constraints import rank
from ..elementwise.complex import AnyTensor, real
from ..tensors.indexing import diagonal
from ..tensors.layout import adjoint
from ..tensors.shapes import squeeze, with_rank
from .products import matmul
from .stacks import each, real_type, total

_Variables: TypeAlias = Annotated[AnyTensor, rank(0, 1, 2)]


@rule("aten::cov.default")
def cov(
    x: _Variables, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> AnyTensor:
    """The weighted products of the deviations from the mean."""
    result: AnyTensor = squeeze(_covariances(x, correction, fweights, aweights))
    return result


@rule("aten::corrcoef.default")
def corrcoef(x: _Variables) -> AnyTensor:
    """The covariances over the standard deviations."""
    covariances = _covariances(x, 1, None, None)
    deviations = op.Sqrt(real(diagonal(covariances)))
    ratios = covariances / deviations[:, None] / deviations
    result: AnyTensor = squeeze(each(ratios, lambda half: where(abs(half) > 1, op.Sign(half), half)))
    return result


def _covariances(
    x: AnyTensor, correction: int, fweights: Tensor | None, aweights: Tensor | None
) -> AnyTensor:
    x = each(x, lambda half: promote(with_rank(half, 2), floating=True)[0])
    weights = full(x.shape[1:], 1, real_type(x))
    for given in (fweights, aweights):
        if given is not None:
            check_shape(given.shape, weights.shape, "each observation must have one weight")
            check(given >= 0, "no weight may be negative")
            weights = weights * given
    count = weights.sum()
    freedom = count - (correction if aweights is None else correction * (weights * aweights).sum() / count)
    deviations = x - each(total(x * weights, 1), lambda half: half[:, None]) / count
    result: AnyTensor = matmul(deviations, adjoint(deviations * weights)) / where(freedom < 0, 0, freedom)
    return result
