"""Gradients of distances, from which forces come."""

import math

from graphfix.language import Tensor, op, rule, where


@rule("aten::_cdist_backward.default")
def cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    """The sum over the other points of sign(d) (|d| / distance) ** (p - 1), which is 0 where d is."""
    differences, distances = x1.unsqueeze(-2) - x2.unsqueeze(-3), cdist.unsqueeze(-1)
    if p == 2:
        slopes = differences / distances
    elif p == math.inf:
        slopes = op.Sign(differences) * (abs(differences) == distances)
    else:
        slopes = op.Sign(differences) * ((abs(differences) / distances) ** (p - 1) if p else 0)
    return (where(differences == 0, 0, slopes) * grad.unsqueeze(-1)).sum(-2)
