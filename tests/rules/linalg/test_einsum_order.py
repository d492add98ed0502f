"""An einsum of several operands is contracted in a cheap order."""

import pytest
import torch

import graphfix

from ...support import assert_matches, run


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("abcd,fghi,bf,eg,ch,di->aecd", [(3, 4, 5, 6), (2, 3, 2, 3), (4, 2), (5, 3), (5, 2), (6, 3)]),
        ("...i,ii,...j,j", [(3, 1, 4), (4, 4), (2, 5), (1,)]),
        ("a,b,c->cab", [(3,), (2,), (4,)]),
    ],
)
def test_any_order_gives_pytorchs_result(equation, shapes, dtype):
    others = [torch.randn(shape, dtype=dtype) for shape in shapes[1:]]

    def function(x):
        return torch.view_as_real(torch.einsum(equation, x.to(dtype), *others) * 1j)

    model = graphfix.export(function, torch.randn(shapes[0]), dynamic_axes={"x": [0]}, verify=False)
    assert_matches(model, function, torch.randn(7, *shapes[0][1:]))


def test_no_outer_product_is_built_where_a_later_operand_avoids_it():
    def function(a, b, c, d):
        return torch.einsum("i,j,i,j->", a, b, c, d)

    names = dict.fromkeys("abcd", (0,))
    model = graphfix.export(function, tuple(torch.ones(4, 3)), dynamic_axes=names, verify=False)
    assert run(model, *torch.ones(4, 2**20)) == [2.0**40]  # The outer product would take 4 TB.


def test_tensorlys_cache_of_orders_freezes_no_size():
    tensorly, plugins = map(pytest.importorskip, ["tensorly", "tensorly.plugins"])
    pytest.importorskip("opt_einsum")
    weight = torch.randn(4, 5)

    def function(x):
        return tensorly.einsum("bi,io->bo", x, weight)

    with tensorly.backend_context("pytorch"):
        plugins.use_opt_einsum()
        try:
            model = graphfix.export(function, torch.randn(2, 4), dynamic_axes={"x": [0]}, strict=True)
            assert_matches(model, function, torch.randn(7, 4))
        finally:
            plugins.use_default_einsum()
