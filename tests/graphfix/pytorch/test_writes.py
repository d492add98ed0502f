"""Writes in place reach all that shares their memory, at every size, and nothing else."""

from collections import Counter

import numpy as np
import pytest
import torch

import graphfix
from graphfix.aten import overloads
from graphfix.frontends.program.memory.views import VIEWS

from ...support import script
from .support import assert_fails, assert_same, check

SHAPES = [(2, 3, 4), (1, 3, 4), (3, 1, 4), (2, 4, 1), (1, 1, 1), (3, 2, 2)]


def numbers(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape) - 3


def everywhere(function, example=SHAPES[0], shapes=SHAPES, **options):
    inputs = [numbers(*shape) for shape in (example, *shapes)]
    return check(function, *inputs, axes=range(3), verify=False, **options)


def operators(model):
    return Counter(node.op_type for node in model.graph.node if node.op_type != "Constant")


VIEWS_AND_COPIES = {
    "contiguous": lambda x: x.transpose(1, 2).contiguous(),
    "contiguous batch": lambda x: x.transpose(0, 1).contiguous(),
    "contiguous slice": lambda x: x[:, :2].contiguous(),
    "flatten": lambda x: x.permute(2, 0, 1).flatten(),
    "flatten a stride": lambda x: x[..., ::2].flatten(1),
    "reshape": lambda x: x[:, :, :2].reshape(x.shape[0], -1),
    "reshape twice": lambda x: x.mT.reshape(x.shape[0], -1).t().reshape(-1),
    "reshape a column": lambda x: x.select(1, 0).unsqueeze(0).reshape(-1),
    "reshape a diagonal": lambda x: x.diagonal(0, 1, 2).ravel(),
    "reshape an expansion": lambda x: x[:, :1].expand(-1, x.shape[1], -1).reshape(-1)[:1],
    "sum_to_size": lambda x: x.sum_to_size(1, *x.shape[1:]),
    "movedim": lambda x: x.movedim([0, 1], [2, 0]),
    "narrow": lambda x: x.narrow(2, -1, 1),
    "split": lambda x: x.split([1, x.shape[2] - 1], 2)[1],
    "tensor_split": lambda x: x.tensor_split([1], 1)[0],
    "einsum": lambda x: torch.einsum("abc->cab", x),
    "einsum that sums": lambda x: torch.einsum("abc->ca", x),
    "dropout": lambda x: torch.nn.functional.dropout(x, training=False),
    "atleast_3d": lambda x: torch.atleast_3d(x[0]),
    "broadcast_tensors": lambda x: torch.broadcast_tensors(x, x[0])[1][0],
    "meshgrid": lambda x: torch.meshgrid(x[0, 0], x[0, :, 0], indexing="ij")[1][0],
    "cartesian_prod": lambda x: torch.cartesian_prod(x[0, 0]),
    "type_as": lambda x: x.type_as(x),
    "to another type": lambda x: x.double(),
    "conj_physical": lambda x: x.conj_physical(),
    "a row of an expansion": lambda x: x.expand(3, -1, -1, -1)[1],
    "one of overlapping windows": lambda x: x.flatten().unfold(0, x.numel() // 2 + 1, 1)[0],
}


@pytest.mark.parametrize("name", VIEWS_AND_COPIES)
def test_a_write_reaches_the_other_side_exactly_where_pytorch_shares_memory(name):
    def function(x):
        y = VIEWS_AND_COPIES[name](x)
        y += 100
        between = x.clone()
        x *= 2
        return between, x, y

    everywhere(function, opset=13)


@pytest.mark.parametrize("example", [(1, 3, 4), (2, 1, 4), (1, 1, 1)])
def test_an_example_that_shares_memory_by_an_axis_of_1_does_not_decide(example):
    def function(x):
        turned = x.transpose(1, 2)
        y = turned.contiguous()
        y += 1
        return turned, y, x

    everywhere(function, example)


def test_a_result_keeps_the_layout_of_its_operand():
    def function(x):
        y = x.transpose(1, 2) * 2
        y.flatten(1).add_(1)
        return y

    everywhere(function, (1, 3, 4))
    model = everywhere(function, (2, 1, 4), [(3, 1, 2)])
    assert_fails(model, numbers(2, 3, 4), text="layout in memory")


def test_sharing_costs_nothing_where_the_sizes_decide_it_or_nothing_reads_the_other_side():
    def function(x):
        y = x.transpose(1, 2).contiguous()
        y += 1
        return y, x

    model = check(function, numbers(2, 3, 4), numbers(1, 3, 4), axes=[0])
    assert operators(model).keys() <= {"Transpose", "Add", "Identity"}
    assert operators(everywhere(lambda x: function(x)[0])) == {"Transpose": 1, "Add": 1}


def test_a_shape_that_changes_in_place_may_be_that_of_two_names():
    def function(x):
        turned = x.mT
        return turned.contiguous().unsqueeze_(0), turned

    assert_fails(everywhere(function, shapes=[(1, 2, 2)]), numbers(2, 1, 4), text="contiguous")


def increment(x):
    x[x.shape[0] // 2, 1:] += 1
    return x


def assign(x):
    x[:, 1:3] = x[:, :2] * 2
    return x


@pytest.mark.parametrize(("function", "joins"), [(increment, 2), (assign, 1)])
def test_an_assignment_joins_its_pieces_once(function, joins):
    model = check(function, numbers(3, 4, 2))
    assert operators(model)["Concat"] == joins
    assert operators(model).keys() <= {"Slice", "Gather", "Unsqueeze", "Concat", "Add", "Mul"}


def resized(x):
    grown, cut = x.clone(), x.clone()
    grown.resize_(2, x.numel())[1] = 1
    return grown, cut.resize_as_(x[0])


def set_to_another(x):
    y = x + 1
    y.set_(x[0])
    y += 1
    return x, y


def given_other_data(x):
    y, z = x + 1, x * 2
    y.data = z
    y.unsqueeze_(0).mul_(3)
    return y, z


def turned_in_place(x):
    row = x[0]
    x.transpose_(0, 2).unsqueeze_(1)
    x[0] += 1
    return x, row


def with_two_outs(x):
    values, indices = x[0] * 0, torch.empty(0, dtype=torch.int64)
    torch.max(x, 0, out=(values[:], indices))
    return values, indices


def for_each(x):
    y = x * 2
    torch._foreach_add_([x[0], y], [y[0], x * 3], alpha=2)
    torch._foreach_mul_([x, y], 3)
    return x, y


def by_a_flag(x):
    flag = x.sum() > 0
    x[..., flag, :] += 1
    x[~flag] = 5
    return x, x[:, flag]


def with_sizes_as_numbers(x):
    x[[-1], -1] = x.shape[0] / 2
    return x.roll(x.shape[1] // 2, 2), x.split([x.shape[0], 0])[0]


def into_another_type(x):
    return torch.cumsum(x / 2, 0, out=x.long()), torch.sum(x / 2, 1, out=x[:, 0].int())


def to_constants(x):
    made, converted = torch.tensor([1.0, -2.0]), torch.from_numpy(np.array([-1.0, 3.0], np.float32))
    before = made * 1
    made[0] += x.sum()
    made *= 2
    return before, made, converted * x.sum(), torch.nn.functional.relu(converted[:], inplace=True)


def with_a_size_as_a_mask(x):
    return x.long().bitwise_and_(x.shape[1])


@pytest.mark.parametrize(
    "function",
    [
        resized,
        set_to_another,
        given_other_data,
        turned_in_place,
        with_two_outs,
        for_each,
        by_a_flag,
        into_another_type,
        to_constants,
        with_a_size_as_a_mask,
        with_sizes_as_numbers,
    ],
)
def test_other_writes(function):
    everywhere(function)


@pytest.mark.filterwarnings("ignore:.*number of pieces")
def test_the_size_of_a_piece_may_vary():
    everywhere(lambda x: x.split((x.shape[2] + 1) // 2, dim=2), shapes=[(1, 1, 2), (2, 2, 7)])


def test_a_program_writes_for_each():
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, x: for_each(x + 1)})()
    assert_same(graphfix.export(torch.export.export(module, (numbers(2, 3),))), module, numbers(2, 3) * 2)


def test_a_script_writes_to_a_possible_copy_and_to_pieces_in_a_loop():
    def function(x):
        y = x.transpose(1, 2).contiguous()
        for index in range(x.shape[0]):
            y[index] += index + 1
            if index == 1:
                x.tensor_split(2)[0].mul_(2)
        return x, y

    inputs = [numbers(*shape) for shape in SHAPES]
    check(script(function), *inputs, axes=range(3), verify=False)


def test_a_scripts_list_holds_its_tensors_and_not_their_values():
    def before(x):
        rows = []
        for index in range(x.shape[0]):
            rows.append((x[index] * 2).add_(1))
        return torch.stack(rows)

    def afterwards(x):
        rows, total = [], x[0] * 0
        for index in range(x.shape[0]):
            rows.append(total.add_(x[index]))
        return torch.stack(rows)

    check(script(before), numbers(2, 3), numbers(4, 3), axes=[0])
    with pytest.raises(graphfix.GraphFixError, match="another name"):
        graphfix.export(script(afterwards), numbers(2, 3), dynamic_axes={"x": [0]}, verify=False)


def test_a_resized_view_is_refused():
    with pytest.raises(graphfix.GraphFixError, match="resizes a view"):
        graphfix.export(lambda x: x[1:].resize_(2), numbers(4))


def test_every_operator_that_pytorch_says_may_alias_is_known():
    unrelated = """
        _fw_primal _make_dual _unpack_dual _grad_sum_to_size _ncf_unsqueeze _ncf_view slice_inverse copy dict
        sorted _test_autograd_multiple_dispatch_view _nested_get_values _nested_view_from_buffer
        _nested_view_from_jagged _sparse_broadcast_to coalesce indices values _indices _values crow_indices
        col_indices ccol_indices row_indices batch_norm _batch_norm_impl_index
    """
    declared = set()
    for schema in torch._C._jit_get_all_schemas():
        if (name := schema.overload_name or "default") in overloads(schema.name) and schema.arguments:
            first, call = schema.arguments[0], getattr(getattr(torch.ops.aten, schema.name[6:]), name)
            aliases = first.alias_info and not first.alias_info.is_write and "Tensor" in str(first.type)
            if aliases or torch.Tag.maybe_aliasing_or_mutating in call.tags:
                declared.add(schema.name)
    assert "aten::select" in declared
    assert declared - VIEWS <= {f"aten::{name}" for name in unrelated.split()}
