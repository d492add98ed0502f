"""Scatters that reduce, scans, sorts, searches and reductions: at other sizes, with ties and with NaN."""

from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphfix

from ...support import assert_matches, check, error_of, export, operators, parse, run, session

FORCED = """amax aminmax argsort bucketize cumsum diagonal index_add prod scatter scatter_add scatter_reduce
sort std_mean topk var _unique2""".split()  # noqa: SIM905
NAN, INF = float("nan"), float("inf")


def awkward(*shape, dtype=torch.float32):
    """Few distinct values, so many ties. Floats include NaN and infinities, and integers need 64 bits."""
    choices = (
        [-INF, -2, -1, 0, 0, 1, 1, 2, 3, INF, NAN]
        if dtype.is_floating_point
        else [-(2**60), -1, 0, 1, 2**31, 2**60 + 1]
    )
    return torch.tensor(choices, dtype=dtype)[torch.randint(len(choices), shape)]


def sorts(x):
    k = x.shape[1] // 2
    return (
        *x.sort(stable=True, dim=0),
        *x.sort(stable=True, descending=True),
        x.topk(k)[0],
        x.topk(k, largest=False)[0],
    )


def ranks(x):
    return (*x.median(1), x.nanmedian(0, True)[0], x.median(), x.kthvalue(1)[0], (x > 0).long().mode(1)[0])


def scans(x):
    return (*x.cummax(0), *x.cummin(1), x.cumsum(0), x.cumprod(1), (x > 0).cumsum(1))


def searches(x):
    ordered = x.sort(stable=True)[0]
    return torch.searchsorted(ordered, x), torch.bucketize(x, ordered[0], right=True), torch.isin(x, x[0, :3])


def scatters(x):
    index, columns = (x > 0).long(), (x > 0).sum(0) % 2
    return (
        x.scatter(1, index, x, reduce="multiply"),
        x.scatter_add(0, columns.expand_as(x) * 0, x),
        x.scatter_reduce(1, index, x, "amax"),
        x.index_reduce(1, columns, x, "amin", include_self=False),
        x.index_reduce(1, columns, x, "mean"),
        x.put(-index, x, accumulate=True),
    )


def others(x):
    return (
        *x.aminmax(dim=1),
        x.prod(0),
        x.diagonal(1),
        x.nonzero_static(size=5),
        *x.unique_consecutive(True, True),
    )


@pytest.mark.parametrize(
    ("opset", "dynamic", "dtype"),
    [
        (10, True, torch.int64),
        (11, True, torch.float32),
        (11, False, torch.float16),
        (18, True, torch.float64),
    ],
    ids=str,
)
@pytest.mark.parametrize("function", [sorts, ranks, scans, searches, scatters, others])
def test_awkward_values_at_other_sizes(function, opset, dynamic, dtype):
    inputs = [awkward(*shape, dtype=dtype) for shape in [(5, 6), (9, 17), (1, 2), (33, 4)]]
    tolerance = {torch.int64: 0, torch.float16: 1e-3}.get(dtype, 1e-6)
    fixed = check(function, *inputs, opset=opset, dynamic=dynamic, force=FORCED, tolerance=tolerance)
    assert dynamic or not {"If", "Loop"} & set(operators(fixed))


def test_a_scan_along_an_axis_that_is_at_most_one_block():
    def function(x):
        return x[:, :8].cummax(1)[0], x[:, :4].cumprod(1)

    model = graphfix.export(function, torch.randn(3, 12, 5), dynamic_axes={"x": [0, 1, 2]}, verify=False)
    for x in (torch.randn(2, length, 3) for length in (12, 5, 1)):
        for actual, wanted in zip(run(model, x), function(x), strict=True):
            np.testing.assert_allclose(actual, wanted, rtol=1e-6)


def test_quantiles_and_sums_of_exponentials():
    def function(x):
        q = torch.tensor([0, 0.3, 0.5, 1])
        return (
            x.quantile(q, 1),
            x.nanquantile(0.7, 0, True, interpolation="nearest"),
            (x * 100).logcumsumexp(1),
        )

    check(function, awkward(5, 6), awkward(40, 3), torch.randn(2, 100), opset=11)


def test_values_on_the_edges_of_bins():
    def function(x):
        return x.histc(30, -0.9, 2.1), *torch.histogram(x, 30), (x * 10).abs().long().bincount(x, 40)

    check(function, torch.randn(9), torch.arange(-9, 22) / 10, torch.ones(3), opset=11)


def test_complex_reductions():
    def function(x):
        z = torch.complex(x, x.flip(0))
        deviation, mean = torch.std_mean(z, 1, correction=0.5, keepdim=True)
        return z.var(), deviation, *map(torch.view_as_real, (mean, z.prod(0), z.prod(), z.cumprod(1)))

    check(function, torch.randn(3, 4), torch.randn(5, 2), opset=11)


def test_segments_and_grids():
    def function(x, lengths):
        return (
            torch.segment_reduce(x, "mean", lengths=lengths),
            torch.segment_reduce(x, "max", offsets=lengths.cumsum(0), initial=0.5),
            x[tuple(torch.triu_indices(x.shape[0], 2, -1))],
            torch.tril_indices(3, x.shape[0], dtype=torch.int32),
            torch.cartesian_prod(x[0], x[:, 0]),
            *torch.unique(x > 0, return_inverse=True, return_counts=True),
        )

    inputs = [(torch.randn(sum(n), 2), torch.tensor(n)) for n in [(1, 2), (2, 0, 5, 1)]]
    check(function, *inputs, opset=11, force=FORCED)


def add_rows(x, index, rows):
    return x.index_add(0, index, rows), x.scatter_add(0, index[:, None].expand_as(rows), rows)


@cache
def adder(opset):
    inputs = torch.zeros(3, 16), torch.tensor([0, 0]), torch.ones(2, 16)
    return session(graphfix.fix(export(add_rows, *inputs, opset=opset, dynamic=[0], force=FORCED)), threads=2)


@given(st.lists(st.sampled_from([0, 1, 2, 3, 50, 400]), min_size=1, max_size=30), st.sampled_from([11, 17]))
def test_runs_of_any_lengths(lengths, opset):
    index = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))[torch.randperm(sum(lengths))]
    rows = torch.randint(-9, 9, (len(index), 16)).float()
    rows[index == 0] *= 2.0**100  # A running sum over all rows would lose the others.
    inputs = torch.zeros(len(lengths), 16), index, rows
    actual = adder(opset).run(None, {f"x{i}": x.numpy() for i, x in enumerate(inputs)})
    np.testing.assert_array_equal(actual, add_rows(*inputs))


def test_no_update_is_lost_on_two_threads():
    def function(x, index):
        return x.put(index, torch.ones_like(index, dtype=x.dtype), accumulate=True)

    x, index = torch.zeros(2), torch.arange(500_000) % 2
    fixed = graphfix.fix(export(function, x, index[:9]))
    assert "ScatterND" not in operators(fixed)
    assert (
        session(fixed, threads=2).run(None, {"x0": x.numpy(), "x1": index.numpy()})[0].tolist()
        == [250_000] * 2
    )


def test_an_index_behind_the_end_is_an_error():
    feed = {"x0": np.zeros((2, 16), np.float32), "x1": np.array([2]), "x2": np.ones((1, 16), np.float32)}
    with pytest.raises(Exception, match=r"out of data bounds|must be in range"):
        adder(11).run(None, feed)


def test_empty_inputs():
    def function(x):
        index = (x > 0).long()
        return (
            x.scatter_add(1, index, x),
            x.cumprod(1),
            *x.sort(),
            x.median(),
            *x.unique_consecutive(True, True),
        )

    check(function, torch.randn(3, 4), *map(torch.zeros, [(0, 4), (4, 0), (0, 0)]), opset=11, force=FORCED)


X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) % 7 - 3
INDEX = np.array([[[0, -1], [1, 1], [0, 2]], [[-2, 0], [1, 1], [1, 1]]])
NEWER = {
    "GatherElements": "y = GatherElements<axis = -2>(x, i)",
    "GatherND": "y = GatherND<batch_dims = 1>(x, i)",
    "ScatterElements": 'u = Cast<to = 1>(i) y = ScatterElements<axis = 1, reduction = "mul">(x, i, u)',
    "ScatterND": 'u = GatherND(x, i) y = ScatterND<reduction = "add">(x, i, u)',
    "CumSum": "y = CumSum<exclusive = 1, reverse = 1>(x, last)",
    "TopK": "y, j = TopK<axis = 1, largest = 0>(x, two)",
    "ReduceMax": "b = Cast<to = 9>(x) m = ReduceMax<keepdims = 0>(b, two) y = Cast<to = 1>(m)",
    "ReduceSumSquare": "y = ReduceSumSquare<noop_with_empty_axes = 1>(x)",
}


@pytest.mark.parametrize("name", NEWER)
def test_standard_operators_that_are_too_new(name):
    rank = 2 if name in ("GatherND", "ReduceMax") else 3
    text = f"""g (float[a, b, c] x, int64[a, n, 2] i) => (float[{", ".join("?" * rank)}] y)
        <int64 last = {{-1}}, int64[1] two = {{2}}> {{ {NEWER[name]} }}"""
    (expected,) = run(parse(text, 20), X, INDEX)
    assert error_of(run(graphfix.fix(parse(text, 10)), X, INDEX)[0], expected) == 0


def test_a_search_is_linear_in_memory():
    x = torch.rand(100_000)
    fixed = graphfix.fix(export(torch.bucketize, x, x, opset=11, dynamic=False, force=FORCED))
    assert_matches(fixed, torch.bucketize, x, x.sort()[0], tolerance=0)


@pytest.mark.parametrize("length", [3, 16, 17, 250, 300, None])
def test_scans_in_blocks(length):
    """Short, in blocks with few totals or with many, and of a run-time length; along each axis."""

    def function(x):
        turned = x.transpose(1, 2)
        return x.cumprod(2), turned.cumprod(1), *(x * 9).long().cummin(2)

    inputs = [torch.rand(batch, 2, length or n) + 0.5 for batch, n in [(2, 9), (1, 1), (3, 8), (1, 777)]]
    check(function, *inputs, dynamic=[0] if length else True)
