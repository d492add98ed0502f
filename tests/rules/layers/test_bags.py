import pytest
import torch
import torch.nn.functional as F

import graphfix

from ...graphfix.pytorch.support import assert_same, check, is_right
from ...support import Wrapper, operators

T = torch.tensor
TABLE = torch.randn(7, 3)
MODES = ["sum", "mean", "max"]
RAGGED = [
    (T([1, 2, 4, 1, 6, 0]), T([0, 2, 3])),
    (T([5, 1, 1, 3]), T([0, 0, 1, 3, 3, 4])),
    (T([], dtype=torch.int64), T([0, 0])),
]


def exported(function, inputs, **options):
    names = [f"x{index}" for index in range(len(inputs))]
    axes = {name: [0] for name in names}
    return graphfix.export(function, inputs, input_names=names, dynamic_axes=axes, **options)


@pytest.mark.parametrize(("mode", "opset"), [("mean", 10), ("max", 17), *((mode, 18) for mode in MODES)])
def test_bags_by_offsets(mode, opset):
    def function(indices, offsets):
        closed = torch.cat([offsets, torch.ones_like(indices).sum()[None]])
        return (
            F.embedding_bag(indices, TABLE, offsets, mode=mode),
            F.embedding_bag(indices, TABLE, closed, mode=mode, include_last_offset=True, padding_idx=-6),
        )

    model = exported(function, RAGGED[0], opset=opset)
    assert opset < 18 or "Loop" not in operators(model)
    for inputs in RAGGED:
        assert_same(model, function, *inputs)


@pytest.mark.parametrize("padding_idx", [None, 1])
@pytest.mark.parametrize("mode", MODES)
def test_the_rows_of_a_matrix_need_no_scatter(mode, padding_idx):
    def function(indices):
        return F.embedding_bag(indices, TABLE, mode=mode, padding_idx=padding_idx)

    traced, other = T([[1, 2, 4], [1, 1, 1]]), T([[0, 6], [3, 1], [5, 5]])
    for model in check(function, traced, other, axes=[0, 1], opset=13), check(function, traced.int()):
        assert not operators(model).keys() & {"Loop", "ScatterElements"}


def test_evenly_spaced_offsets_with_a_short_last_bag():
    def function(indices):
        offsets = torch.arange(0, indices.shape[0], 3)
        return [F.embedding_bag(indices, -TABLE.abs(), offsets, mode=mode) for mode in MODES]

    check(function, T([1, 2, 3, 4, 5, 6]), T([1, 2, 3, 4]), axes=[0])


def test_weights_of_samples():
    def function(indices, offsets, weights):
        return F.embedding_bag(indices, TABLE, offsets, mode="sum", per_sample_weights=weights, padding_idx=1)

    cases = [(*inputs, torch.randn(len(inputs[0]))) for inputs in RAGGED]
    model = exported(function, cases[0])
    for inputs in cases:
        assert_same(model, function, *inputs)


@pytest.mark.parametrize("padding_idx", [None, 2])
def test_a_maximum_keeps_only_a_leading_nan(padding_idx):
    def function(table, indices, offsets):
        return F.embedding_bag(indices, table, offsets, mode="max", padding_idx=padding_idx)

    table = TABLE.index_fill(0, T([1]), torch.nan)
    check(function, (TABLE, *RAGGED[0]), (table, T([1, 0, 2, 1, 3, 1]), T([0, 2, 4])), opset=18)


def test_bad_offsets_and_indices_fail():
    def function(indices, offsets):
        return F.embedding_bag(indices, TABLE, offsets)

    model, (indices, offsets) = exported(function, RAGGED[0]), RAGGED[0]
    for inputs in (-indices, offsets), (indices, T([1, 2])), (indices, T([0, 3, 2])), (indices, T([0, 7])):
        assert not is_right(model, function, *inputs)


def test_the_core_form():
    def function(indices, offsets):
        return [F.embedding_bag(indices, TABLE, offsets, mode=mode) for mode in MODES]

    program = torch.export.export(Wrapper(function), RAGGED[0]).run_decompositions()
    assert_same(graphfix.export(program), function, T([6, 6, 0, 1, 2, 3]), T([0, 0, 5]))


@pytest.mark.parametrize("opset", [10, 17])
def test_a_limit_on_the_norm(opset):
    def function(table, indices):
        table = table.clone()
        return F.embedding(indices, table, max_norm=1.0, norm_type=1.5), table

    check(function, (TABLE, T([[1, 1], [4, 0]])), (TABLE * 0.5, T([[6, 2], [2, 3]])), opset=opset)
