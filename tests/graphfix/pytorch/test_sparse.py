"""Sparse matrices in a model."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphfix

from ...support import script
from .support import assert_same, check, outputs_of

pytestmark = pytest.mark.filterwarnings("ignore")
LAYOUTS = [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc]


def matrix(height=7, width=6):
    """With an empty row and a full one."""
    generator = torch.Generator().manual_seed(0)
    dense = torch.randn(height, width, generator=generator) * (
        torch.rand(height, width, generator=generator) < 0.3
    )
    dense[1], dense[2] = 0, torch.arange(width) + 1.0
    return dense


class GraphConvolution(nn.Module):
    def __init__(self, adjacency):
        super().__init__()
        self.register_buffer("adjacency", adjacency)
        self.linear = nn.Linear(4, 3)

    def forward(self, x):
        return torch.sparse.mm(self.adjacency, self.linear(x)).relu()


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_products(layout, opset):
    a = matrix().to_sparse(layout=layout)

    def function(x):
        y = torch.sparse.mm(a, x)
        products = torch.mm(a, x), a @ x, torch.spmm(a, x), a.t() @ y, y.t() @ a, (a * 2).to_dense() @ x
        return y, *products, torch.addmm(y, a, x, beta=0.5, alpha=2), torch.sparse.addmm(y, a, x) / a.shape[0]

    check(function, torch.randn(6, 3), torch.randn(6, 5), torch.randn(6, 1), axes=[1], opset=opset)


def test_a_parameter_a_vector_and_a_batch():
    module = nn.Module()
    module.weight = nn.Parameter(matrix().to_sparse())

    def function(x):
        return module.weight @ x[0, 0], F.linear(x[0], module.weight), x[0, :, :1] * module.weight.values()

    check(function, torch.randn(2, 3, 6), torch.randn(1, 5, 6), axes=[0, 1])


@pytest.mark.parametrize("compile_", [lambda m: m, script], ids=["plain", "scripted"])
def test_the_size_goes_by_the_entries(compile_):
    count = 5_000
    edges = torch.randint(count, (2, count), generator=torch.Generator().manual_seed(0))
    module = GraphConvolution(torch.sparse_coo_tensor(edges, torch.rand(count), (count, count)))
    assert check(compile_(module), torch.randn(count, 4)).ByteSize() < 32 * count


def test_an_infinity_reaches_only_the_rows_with_an_entry_for_it():
    a, x = matrix().to_sparse(), torch.ones(6, 2)
    model = graphfix.export(lambda x: a @ x, x)
    x[0] = torch.inf
    assert torch.allclose(torch.tensor(outputs_of(model, x)[0]), a @ x)


@pytest.mark.parametrize("opset", [10, 17])
def test_entries_that_the_model_computes(opset):
    edges = torch.tensor([[0, 2, 2, 2], [1, 0, 3, 0]])

    def function(x, indices, values):
        fixed, free = (torch.sparse_coo_tensor(i, values, (4, 4)) for i in (edges, indices))
        return torch.sparse.mm(fixed, x), torch.sparse.mm(free.t(), x), free.to_dense()

    model = check(function, (torch.randn(4, 3), edges.flip(1), torch.randn(4)), opset=opset)
    assert_same(
        model, function, torch.randn(4, 3), torch.tensor([[3, 3, 1, 0], [2, 2, 1, 0]]), torch.randn(4)
    )


def test_compressed_entries_and_a_tensor_that_is_made_sparse():
    rows, columns = matrix().to_sparse_csr(), matrix().to_sparse_csc()

    def function(x, values):
        a = torch.sparse_csr_tensor(rows.crow_indices(), rows.col_indices(), values, (7, 6))
        b = torch.sparse_csc_tensor(columns.ccol_indices(), columns.row_indices(), values, (7, 6))
        return a @ x, b @ x, torch.sparse.mm(x.relu().to_sparse(), x.t())

    check(function, (torch.randn(6, 3), torch.randn(rows.values().shape)))


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_program_with_a_sparse_buffer(layout):
    module, x = GraphConvolution(torch.eye(600).roll(1, 0).to_sparse(layout=layout)), torch.randn(600, 4)
    model = graphfix.export(torch.export.export(module, (x,)))
    assert model.ByteSize() < 20_000
    assert_same(model, module, x)


def test_a_sparse_input_is_refused():
    with pytest.raises(graphfix.GraphFixError, match=r"'a' is sparse(.|\n)*sparse_coo_tensor"):
        graphfix.export(lambda a, x: a @ x, (matrix().to_sparse(), torch.randn(6, 3)))
