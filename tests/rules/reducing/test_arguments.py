"""Overloads whose operands look alike, and what the reductions refuse."""

import pytest
import torch

from ...support import check
from ..elementwise.misuses import assert_refused

EXPORTED = ["sum", "mean", "prod", "norm", "linalg_norm"]
"""The exporter leaves no placeholder for these unless it is forced to."""
FORMS = {
    "sum": lambda x: (x.sum(), x.sum(dtype=torch.float64), x.sum(1), x.sum((0, 1), True)),
    "mean": lambda x: (x.mean(), x.mean(dtype=torch.float64), x.mean(1, dtype=torch.float64)),
    "prod": lambda x: (x.prod(), x.prod(dtype=torch.float64), x.prod(0), x.prod(-1, True)),
    "norm": lambda x: (torch.ops.aten.norm(x, 3), torch.ops.aten.norm(x, 3, dtype=torch.float64)),
    "nuclear_norm": lambda x: (torch.nuclear_norm(x, True), torch.nuclear_norm(x, (1, 0))),
    "linalg_norm": lambda x: [torch.linalg.norm(x, order) for order in (None, 1, -2, "fro", "nuc")],
    "trapezoid": lambda x: (torch.trapezoid(x, dx=2), torch.trapezoid(x, x[0]), torch.trapezoid(x, x * x)),
    "gradient": lambda x: (*torch.gradient(x, dim=[1]), *torch.gradient(x, spacing=2, dim=0)),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_overload(name):
    force = [name] if name in EXPORTED else []
    check(FORMS[name], torch.rand(3, 4) + 1, torch.rand(5, 3) + 1, force=force)


@pytest.mark.parametrize("name", ["var", "std", "var_mean", "std_mean"])
@pytest.mark.parametrize(
    "options",
    [{}, {"unbiased": False}, {"dim": 1, "unbiased": False}, {"dim": 0, "correction": 1.5, "keepdim": True}],
    ids=str,
)
def test_unbiased_and_correction(name, options):
    check(lambda x: getattr(torch, name)(x, **options), torch.randn(3, 4), torch.randn(5, 2), force=[name])


def test_the_gradient_of_integers_is_float32():
    check(lambda x: torch.gradient(x, spacing=0.5), torch.randint(9, (3, 4)), torch.randint(9, (5, 2)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("diff(x, minus)", "`n` must be at least 0"),
        ("trapezoid(x, labels)", "`x` must have one place for each sample"),
        ('gradient(x, steps, "", one)', "`spacing` must have one item for each axis"),
        ('gradient(x, "", "", three)', "`edge_order` must be 1 or 2"),
        ("sum_to_size(x, triple)", "`size` must not have more axes"),
        ("linalg_matrix_norm(x, three)", "`ord` must be 1, 2 or inf, or minus that"),
        ("linalg_matrix_norm(x, word)", "must be 'fro' or 'nuc'"),
        ("linalg_matrix_norm(x, one, first)", "`dim` must be two different axes"),
        ("linalg_norm(cube, fro)", "`dim` must be two different axes"),
        ("nuclear_norm(x, twice)", "`dim` must be two different axes"),
        ("nuclear_norm(ints)", "`x` must be float16, float32 or float64"),
        ("linalg_cond(row)", "`a` must have rank 2 or more"),
        ("linalg_cond(x, three)", "`p` must be 1, 2 or inf, or minus that"),
    ],
)
def test_a_misuse_is_refused_by_name(call, cause):
    assert_refused(call, cause)
