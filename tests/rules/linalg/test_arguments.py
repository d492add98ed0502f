"""The overloads of linear algebra, and what it refuses."""

import pytest
import torch

from ...support import check
from ..elementwise.misuses import assert_refused

aten = torch.ops.aten
TOLERANCE = torch.tensor([0.3, 0.1])


@pytest.mark.parametrize("operator", [aten.linalg_pinv, aten.linalg_matrix_rank], ids=str)
@pytest.mark.parametrize(
    "call",
    [
        lambda operator, a: operator(a, 0.3, True),
        lambda operator, a: operator(a, TOLERANCE, True),
        lambda operator, a: operator(a, atol=0.3),
        lambda operator, a: operator(a, rtol=TOLERANCE),
    ],
)
def test_absolute_and_relative_tolerances(operator, call):
    check(lambda a: call(operator, a), torch.tensor([4, 1, 0.2]).diag().repeat(2, 1, 1), dynamic=False)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("linalg_inv(row)", "`a` must have rank 2 or more"),
        ("linalg_svdvals(ints)", "`a` must be of floats"),
        ("linalg_svdvals(brain)", "no matrix of bfloat16"),
        ("linalg_solve(x, scalar)", "`b` must have rank 1 or more"),
        ("linalg_tensorinv(cube, zero)", "`ind` must be at least 1"),
        ("linalg_cross(x, x, three)", "no axis 3"),
        ("cdist(x, row)", "`x2` must have rank 2 or more"),
        ("bilinear(x, x, x)", "`weight` must have rank 3"),
        ("tensordot(x, x, first, twice)", "`dims_self` and `dims_other` must be equally long"),
        ("tensordot(x, x, twice, twice)", "must not repeat an axis"),
        ("mm(x, x, three)", "its overload, aten::mm.dtype"),
    ],
)
def test_a_misuse_is_refused_by_name(call, cause):
    assert_refused(call, cause)
