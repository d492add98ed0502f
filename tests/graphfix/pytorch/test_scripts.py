"""TorchScript's own constructs: control flow, containers, numbers and writes."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import graphfix

from ...support import operators, script
from .support import assert_fails, check

TRACED = torch.randn(3, 4), torch.tensor(True)
OTHERS = [(torch.randn(5, 4), torch.tensor(False)), (torch.randn(1, 4), torch.tensor(True))]


def collects(x, flag):
    state, outputs = torch.zeros_like(x[0]), []
    for row in range(x.shape[0]):
        state = torch.tanh(state + x[row])
        outputs.append(state)
    return torch.stack(outputs).flip(1), torch.cat(outputs), outputs[-1] * len(outputs)


def iterates(x, flag):
    total = x[0]
    for row in x.unbind(0):
        total = total * row
    for column in x.unbind(1):
        total = total + column.sum()
    for index, piece in enumerate([x[0], x[-1] * 2]):
        total = total - piece * index
    return total


def carries_containers(x, flag):
    pair, levels, named = (x[0], x[0] * 2), [x[0], x[0] + 1], {"sum": x[0]}
    for row in x:
        pair = pair[1], pair[0] + row
        levels[1] = levels[0] * row + levels[1]
        named["sum"] = named["sum"] + row
    return pair[0], pair[1], levels[1], named["sum"]


def optional_state(x, flag):
    state: Tensor | None = None
    for row in range(x.shape[0]):
        state = x[row] if state is None else state * 0.5 + x[row]
    extra = x.sum() if bool(flag) else None
    assert state is not None
    return state + extra if extra is not None else state


def leaves_early(x, flag):
    total = torch.zeros(4)
    for row in range(x.shape[0]):
        if row == 1:
            continue
        if row > 3:
            break
        total = total + x[row]
    if not bool(flag):
        return -total
    while bool(total.abs().max() < 50):
        total = total * 2 + 1
    return total


def numbers(x, flag):
    rows, scale = x.size(0), 0.1
    for step in range(1, rows, 2):
        scale = scale * 1.5 + step % 3
    size = max(min(rows, 4), 2) // 2 + int(rows * 1.5) - (-rows // 2) + math.ceil(rows / 4) + len(x)
    return x * scale / math.sqrt(size) + float(x.max()) + (rows > 2 and not bool(flag))


def writes(x, flag):
    y, out = x * 1, torch.zeros_like(x)
    first = y[0]
    if bool(flag):
        y += 1
    else:
        y[:, 0] = 5.0
    for row in range(x.shape[0]):
        out[row] = y[row] + first
        first.mul_(2)
    return y, out, first


def lists_by_branch(x, flag):
    parts, shape = [x], [-1, 2] if bool(flag) else [-1, 4]
    if bool(flag):
        parts.append(x * 2)
    return torch.cat(parts).reshape(shape + [1]) + (x.shape == (3, 4))  # noqa: RUF005


def pieces(x, flag):
    doubled, sums = [piece * 2 for piece in x.split(2)], [x[0], x[0]]
    doubled[-1] = doubled[0]
    for row in range(x.size(0)):
        doubled += [x[row : row + 1]]
        sums[row % 2] = sums[row % 2] + x[row]
    positions: list[int] = x.argmax(1).tolist()
    return torch.cat(doubled), x.chunk(2)[0], sums[0] - sums[1] * positions[-1] + len(positions)


def layers(x, flag):
    image = x[None, None]
    if not bool(flag):  # The example does not come here, so nothing has a type.
        image = F.interpolate(F.pad(image, [1, 1, 0, 0], mode="reflect"), scale_factor=2.0, mode="nearest")
        image = F.layer_norm(image.to(x.dtype), image.shape[3:]).view(image.shape[:2] + (-1, 12))  # noqa: RUF005
    a, b = F.dropout(image, 0.5, False).chunk(2, -1)
    return F.softmax(a * b, -1)


SCRIPTS = [collects, iterates, carries_containers, optional_state, leaves_early, numbers, writes]


@pytest.mark.parametrize("function", [*SCRIPTS, lists_by_branch, pieces, layers])
def test_a_script_is_right_at_other_sizes_and_flags(function):
    check(script(function), TRACED, *OTHERS, axes=[0], verify=False)


@pytest.mark.parametrize("opset", [10, 11])
@pytest.mark.parametrize("function", SCRIPTS)
def test_a_static_script_needs_no_sequence(function, opset):
    check(script(function), TRACED, (-TRACED[0], torch.tensor(False)), opset=opset, verify=False)


def test_a_scripted_network_has_no_control_flow_and_no_guard():
    blocks = (
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(True),
        nn.MaxPool2d(2),
        nn.Upsample(scale_factor=2),
    )
    network = script(nn.Sequential(*blocks, nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval())
    model = check(network, torch.randn(1, 2, 8, 8), torch.randn(3, 2, 12, 9), axes=[0, 2, 3])
    assert {"If", "Loop"}.isdisjoint(operators(model))
    assert not any("script" in condition for condition in graphfix.analyze(model).domain)


def test_a_rank_that_a_branch_changes_is_not_taken_from_the_example():
    def ranked(x, flag):
        y = x if bool(flag) else x[0]
        return y.sum() * y.dim()

    try:
        model = graphfix.export(script(ranked), TRACED, verify=False)
    except graphfix.UnresolvedError as error:
        assert "rank" in str(error)
    else:
        assert_fails(model, TRACED[0], torch.tensor(False))


def test_what_onnx_has_no_value_for_is_refused_by_its_line():
    def by_text(x, flag):
        return F.gelu(x, approximate="tanh" if bool(flag) else "none")

    with pytest.raises(graphfix.GraphFixError, match=r"test_scripts.py:\d+: .*only a run decides"):
        graphfix.export(script(by_text), TRACED)


def appends_to_either(x, flag):
    first = [x]
    either = first if bool(flag) else [x * 2]
    either.append(x + 1)
    return torch.cat(first)


def appends_within_either(x, flag):
    first = [x]
    either = (first, 1) if bool(flag) else ([x * 2], 2)
    either[0].append(x + 1)
    return torch.cat(first)


def compares_a_possible_copy(x, flag):
    return x + 1 if x.contiguous() is x else x - 1


def compares_either(x, flag):
    either = x if bool(flag) else x * 2
    return x + 1 if either is x else x - 1


def compares_a_target(x, flag):
    target = x * 2
    return x + 1 if target.add_(1) is target else x - 1


@pytest.mark.parametrize(
    "function",
    [appends_to_either, appends_within_either, compares_a_possible_copy, compares_either, compares_a_target],
)
def test_what_depends_on_whether_two_names_are_one_object_is_refused(function):
    with pytest.raises(graphfix.GraphFixError, match="only a run decides"):
        graphfix.export(script(function), TRACED, verify=False)


def test_a_list_may_change_once_its_other_name_is_no_longer_read():
    def rebinds(x, flag):
        items = [x]
        if bool(flag):
            items = items + [x * 2]  # noqa: RUF005
        items.append(x + 1)
        return torch.cat(items)

    check(script(rebinds), TRACED, *OTHERS, axes=[0], verify=False)


def test_a_size_can_be_looked_up_and_be_a_negative_exponent():
    def numbers(x, flag):
        rows = x.shape[0]
        return x * 2**-rows + int(rows in [3, 5]) + 2 * int(rows in {1: 0.5})

    check(script(numbers), TRACED, *OTHERS, axes=[0], verify=False)


def test_a_write_to_a_tensor_that_may_have_another_name_is_refused():
    def aliased(x, flag):
        y = x if bool(flag) else x * 2
        y += 1
        return x + y

    with pytest.raises(graphfix.GraphFixError, match="another name"):
        graphfix.export(script(aliased), TRACED)


def filters(x, flag):
    rows = []
    for row in range(x.size(0)):
        if row % 2 == 0:
            rows.append(x[row])
    return torch.stack(rows)


def appends_under_two_conditions(x, flag):
    parts = [x]
    if x.size(0) > 1:  # noqa: SIM102
        if bool(flag):
            parts.append(x * 2)
    return torch.cat(parts)


def inserts(x, flag):
    rows = []
    for row in range(x.size(0)):
        rows.insert(0, x[row])
        rows.insert(-3, x[row] + 1)
        rows.insert(4, x[row] + 2)
    return torch.stack(rows)


def collects_numbers(x, flag):
    positions: list[int] = []
    for row in range(x.size(0)):
        positions.append(int(x[row].argmax()) + row)
    return torch.tensor(positions)


@pytest.mark.parametrize("function", [filters, appends_under_two_conditions, inserts, collects_numbers])
def test_a_list_changes_within_branches_and_loops(function):
    check(script(function), TRACED, *OTHERS, axes=[0], verify=False)


def test_a_loop_fills_a_list_at_opset_11():
    check(script(collects), TRACED, *OTHERS, axes=[0], opset=11, verify=False)


@pytest.mark.parametrize("function", [filters, appends_under_two_conditions, inserts])
def test_any_other_list_names_the_opset_that_it_needs(function):
    with pytest.raises(graphfix.GraphFixError, match="needs opset 13"):
        check(script(function), TRACED, axes=[0], opset=11)


def test_a_script_without_forward_is_refused():
    with pytest.raises(graphfix.GraphFixError, match="has no `forward`"):
        graphfix.export(script(nn.GRU(4, 2)), TRACED[0])


def test_sides_of_different_types_are_refused():
    def widening(x, flag):
        y = x if bool(flag) else x.double()
        return y / 3 + (1 if y.dtype == torch.float32 else 2)

    with pytest.raises(graphfix.UnresolvedError, match="the type that it has on the example"):
        graphfix.export(script(widening), TRACED, verify=False)
