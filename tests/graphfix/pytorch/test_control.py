"""Python's branches on sizes, and its loops, are followed: right at every size, with no warning."""

import itertools
import sys
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphfix
from graphfix import GraphFixWarning

from ...support import operators
from .support import assert_fails, assert_same, check, is_right, place_of

pytestmark = pytest.mark.usefixtures("only_jit")

SIZES = [1, 2, 3, 4, 6, 8, 9, 16, 17, 33, 300]


def rows(count):
    return torch.randn(count, 4, generator=torch.Generator().manual_seed(count))


def follows(function, traced=5, **options):
    return check(function, rows(traced), *map(rows, SIZES), axes=[0], **options)


def threshold(x):
    return x * 2 if x.shape[0] > 256 else x + 1


def padded(x):
    pad = 0
    if x.shape[0] % 8:
        pad = 8 - x.shape[0] % 8
        x = F.pad(x, (0, 0, 0, pad))
    y = x.view(-1, 8, 4).softmax(1).view(-1, 4)
    if pad > 0:
        y = y[:-pad]
    return y


def to_multiple(x, k):
    if x.shape[0] % k == 0:
        return x
    return F.pad(x, (0, 0, 0, k - x.shape[0] % k))


def residual(x):
    """The helper may return the very tensor that its caller also holds."""
    for k in (2, 3, 4, 5, 3, 2):
        x = to_multiple(x, k).view(-1, k, 4).softmax(1).flatten(0, 1)[: len(x)] + x
    return x


def only_at_one(x):
    y = x.view(4).sin()[None] if x.shape[0] == 1 else x.cumsum(0)
    return y * 2


def squeezed(x):
    return (x.squeeze(0).softmax(0)[None] if len(x) == 1 else x.cumsum(0)) * 2


def optional(x):
    mean = None if x.shape[0] == 1 else x.mean(0)
    for _ in range(3):
        x = x.sin() if mean is None else x.sin() + mean
    return x


def in_place(x):
    y, flags = x * 2, torch.zeros(3)
    column = y[:, 0]
    if x.shape[0] > 4:
        y += 1
    if x.shape[0] > 8:
        flags[0] = 1
    if flags.sum() > 0:
        y = y * 3
    return y, column


def written_afterwards(x):
    y = z = x * 2
    if x.shape[0] > 4:
        z = z + 1
    z += 1
    return y, z


def unless_short(x, count):
    if x.shape[0] == 1:
        return x.to(x.dtype)
    return x + x if count > 3 else x


def itself_at_other_strides(x):
    """Only one side needs the count, and the example of the other has its own strides."""
    y = x.mT * 1
    z = unless_short(y.mT, x.shape[0])
    y *= 0
    return z + 1


def reshaped_in_place(x):
    y, z = x * 2, x + 1
    if len(x) > 4:
        y.unsqueeze_(0).add_(1)
        z.t_()
    return y.sum(-1).flatten(), z.flatten()


def transposed_in_place(x):
    y = x * 2
    row = y[0]
    if len(x) > 4:
        y.t_()
    return y.flatten(), row + 1


def shifted(x):
    shift = [2, 1]
    if x.shape[0] <= 4:
        shift[0] = 0
    if x.shape[0] <= 2:
        shift[1] = 0
    if sum(shift) > 0:
        x = x.roll(shift, (0, 1))
    return x.cumsum(0)


def as_index(x):
    k = 0
    if x.shape[0] > 4:
        k = 1
    return x * [2.0, 3.0][k]


def dependent(x):
    """Each branch alone would show too little of the other."""
    factor = 2 if x.shape[0] % 2 else 3
    if x.shape[0] > 8:
        x = x * factor
    return x


def flags(x):
    tall, taller = bool(x.shape[0] > 4), bool(x.shape[0] > 8)
    return x * 2 if tall and taller is True else x


def chosen_function(x):
    activation = torch.sin if x.shape[0] % 2 else torch.cos
    return activation(x) + 1


def through_a_closure(x):
    scale = 1.0

    def apply(y):
        return y * scale

    if x.shape[0] > 8:
        scale = 0.5
    return apply(x)


@dataclass
class Box:
    held: torch.Tensor

    def fill(self, x):
        if x.shape[0] % 3 == 0:
            self.held = x.mean(0)


def through_an_object(x):
    box = Box(x[0])
    box.fill(x)
    return x + box.held


def in_a_with(x):
    with torch.no_grad():
        for y in [x * 2, x * 3] if x.shape[0] > 6 else [x]:
            x = x + y
    return x


def in_a_comprehension(x):
    return torch.stack([x * k if x.shape[0] > k else -x for k in (2, 6)])


def other_ranks(x):
    return (x[0] if x.shape[0] == 1 else x).softmax(0).flatten()


BRANCHES = [threshold, padded, residual, only_at_one, squeezed, optional, in_place, written_afterwards]
BRANCHES += [shifted, as_index, dependent, flags, chosen_function, through_a_closure, through_an_object]
BRANCHES += [in_a_with, in_a_comprehension, other_ranks, itself_at_other_strides]
BRANCHES += [reshaped_in_place, transposed_in_place]


@pytest.mark.parametrize("function", BRANCHES)
def test_a_branch_on_a_size(function):
    follows(function)


@pytest.mark.parametrize("function", BRANCHES)
def test_a_branch_from_an_axis_of_one_at_the_oldest_opset(function):
    follows(function, traced=1, opset=10 if function is not in_place else 11, verify=False)


def test_forty_branches_add_up():
    def many(x):
        for k in range(2, 42):
            x = x.sin() + k if x.shape[0] % k == 0 else x - 1
        return x

    assert operators(follows(many, verify=False))["Sin"] == 40


def test_a_branch_that_bounds_decide_costs_nothing():
    shapes = {"x": {0: torch.export.Dim("n", max=200)}}
    assert "If" not in operators(graphfix.export(threshold, rows(5), dynamic_shapes=shapes))


def test_a_branch_whose_sides_compute_the_same_disappears():
    def same(x):
        return x.sin() if x.shape[0] > 8 else torch.sin(x)

    assert operators(follows(same, fold=False)).keys() <= {"Sin", "Identity"}


class Table(nn.Module):
    """It lengthens its table on demand."""

    def __init__(self):
        super().__init__()
        self.length, self.table = 8, torch.arange(8.0)

    def forward(self, x):
        if x.shape[0] > self.length:
            self.length, self.table = x.shape[0], torch.arange(x.shape[0]).float()
        return x + self.table[: x.shape[0], None]


def test_a_side_that_changes_its_module():
    model = graphfix.export(module := Table(), rows(5), dynamic_axes={"x": [0]})
    assert (type(module.length), len(module.table)) == (int, 8)
    for count in SIZES:
        assert_same(model, Table(), rows(count))


def test_a_side_that_raises_only_with_another():
    def picky(x):
        if x.shape[0] > 20 and x.shape[0] % 2:
            raise ValueError("long and odd")
        torch._check(x.shape[0] < 100)
        return x + 1

    model = check(picky, rows(5), rows(22), axes=[0])
    assert_fails(model, rows(21), text=place_of(picky, "if"))
    assert_fails(model, rows(100), text=place_of(picky, "_check"))


def test_a_message_behind_a_branch_needs_no_guard():
    def insist(condition, message):
        assert condition, message

    def checked(x):
        x = x.sin() if len(x) > 8 else x
        insist(len(x) < 999, f"{len(x)} rows")
        return x

    follows(checked)


def test_a_failed_index_leaves_nothing_to_the_next_trace():
    def middle(x):
        y = x[x.shape[0] // 2 + 1] if len(x) > 2 else x[len(x) - 1]
        return y + x[len(x) - 1]

    follows(middle, traced=2)


def test_a_side_that_only_an_empty_input_takes():
    def padded_if_empty(x):
        return x * 2 if len(x) > 1 or len(x) == 1 else x.new_ones(1, 4)

    check(padded_if_empty, rows(5), rows(1), rows(0), axes=[0])


def test_a_side_without_a_rule_is_guarded():
    def exotic(x):
        return torch.linalg.eigvals(x[:4]).real if x.shape[0] > 8 else x[0]

    with pytest.warns(GraphFixWarning, match="does not convert with its other side.*n0 <= 8"):
        assert_fails(check(exotic, rows(5), rows(2), axes=[0]), rows(9))


def test_state_that_no_frame_shows():
    """The sides differ only in how far a generator has come."""

    def hidden(x):
        factors = (k for k in (2, 3, 4))
        if x.shape[0] > 8:
            next(factors)
        return x * next(factors)

    follows(hidden, verify=False)


def test_a_debuggers_trace_function_is_put_back():
    def debugger(*_):
        return None

    former = sys.gettrace()
    sys.settrace(debugger)
    try:
        graphfix.export(threshold, rows(5), dynamic_axes={"x": [0]}, verify=False)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(former)


def scan(x):
    state, states = torch.zeros(4), []
    for index in range(x.shape[0]):
        state = (state * 0.5 + x[index]).tanh()
        states.append(state)
    return torch.stack(states, 1), state


def written(x):
    state, out = torch.zeros(4), torch.zeros_like(x)
    for index in reversed(range(len(x))):
        state = (state * 0.5 + x[index]).tanh()
        out[index] = state
    return out


def chunks(x):
    pieces = [x[:1]]
    for start in range(0, x.shape[0], 4):
        pieces.append(x[start : start + 4].softmax(0))
    pieces.append(x[:2])
    return torch.cat(pieces)


def alternating(x):
    """Its first step is unlike the others."""
    total = 0
    for index, row in enumerate(x):
        total = total + row * index if index % 2 else total - row
    return total


def first_is_none(x):
    state, states = None, []
    for a, b in zip(x, x.flip(0)):  # noqa: B905
        state = a if state is None else state.tanh() + b
        states.append(state)
    return torch.stack(states)


def no_step_on_the_example(x):
    for index in range(x.shape[0] // 8):
        x = x.sin() + index
    return x


def nested(x):
    total = x.new_zeros(4)
    for outer in range(min(len(x), 9)):
        for inner in range(outer):
            total = total + x[outer] * x[inner]
    return total


def fresh_in_each_step(x):
    total = x[0]
    for row in x[: len(x) // 4]:
        own = torch.tensor([1.0, 2, 3, 4])
        own += row
        total = total + own
    return total


def selected(x):
    out = torch.zeros_like(x)
    for (index,) in (x[:, 0] > 0).nonzero():
        out[index] = x[index] * 2
    return out


def halving(x):
    steps = 0
    while not x.abs().max() < 0.5:
        x, steps = x / 2, steps + 1
    return x + steps


def until_the_end(x):
    start, pieces = 0, []
    while start < x.shape[0]:
        pieces.append(x[start : start + 4].softmax(0))
        start += 4
    return torch.cat(pieces)


def comprehended(x):
    return torch.stack([row.cumsum(0) * index for index, row in enumerate(x)], 1)


def comprehended_in_pieces(x):
    pieces = [x[start : start + 3].softmax(0) for start in range(0, len(x), 3)]
    return torch.cat(pieces)


LOOPS = [scan, written, chunks, alternating, first_is_none, no_step_on_the_example, nested]
LOOPS += [fresh_in_each_step, selected, halving, until_the_end, comprehended, comprehended_in_pieces]


@pytest.mark.parametrize("function", LOOPS)
def test_a_loop(function):
    assert "Loop" in operators(follows(function))


@pytest.mark.parametrize("function", [scan, written, alternating, first_is_none, halving, until_the_end])
def test_a_loop_from_one_step_at_an_old_opset(function):
    follows(function, traced=1, opset=11, verify=False)


def counted(x):
    items = []
    for row in x:
        items.append(row * 2)
    return torch.stack(items) / len(items)


def looking_back(x):
    items = [x[0]]
    for row in x:
        items.append(items[-1] + row)
    return torch.stack(items[:4])


def same_tensor_in_each_row(x):
    state, items = torch.zeros(4), []
    for row in x:
        state += row
        items.append(state)
    return torch.stack(items)


def comprehended_and_cut(x):
    return torch.stack([row * 2 for row in x][:5])


def one_tensor_repeated(x):
    total = x.sum(0)
    return torch.stack([total for _ in range(len(x))])


@pytest.mark.parametrize("traced", [1, 5])
@pytest.mark.parametrize(
    "function", [counted, looking_back, same_tensor_in_each_row, comprehended_and_cut, one_tensor_repeated]
)
def test_a_loop_whose_list_is_read_otherwise_is_guarded(function, traced):
    with pytest.warns(GraphFixWarning, match=f"{place_of(function, 'for')}.*torch.while_loop"):
        model = check(function, rows(traced), axes=[0], verify=False)
    assert not any(is_right(model, function, rows(count)) for count in (2, 6))


def test_a_side_is_found_behind_a_check_that_no_generated_input_passes():
    def forward(x):
        torch._check_tensor_all((x > 100).sum() == 4)
        return x.view(2) if x.shape[1] == 1 else x.sum(1)

    def marked(length):
        return F.pad(torch.full((2, 2), 101.0), (0, length - 2))

    check(forward, marked(5), marked(9), axes=[1])


class Counter:
    steps = 0

    def __call__(self):
        self.steps += 1
        return 1.0 if self.steps <= 20 else 0.1


def by_a_callable(x):
    rate, total = Counter(), x[0]
    for row in x:
        total = total + row * rate()
    return total


def by_a_class(x):
    Counter.steps, total = 0, x[0]
    for row in x:
        total, Counter.steps = total + row, Counter.steps + 1
    steps, Counter.steps = Counter.steps, 0
    return total / steps


def by_a_generator(x):
    rates, total = (1.0 if k < 3 else 0.1 for k in itertools.count()), x[0]
    for row in x:
        total = total + row * next(rates)
    return total


def by_a_cycle(x):
    signs, total = itertools.cycle([1, -1]), x[0]
    for row in x:
        total = total + row * next(signs)
    return total


def by_a_local_module(x):
    activation = nn.LeakyReLU(0.1)
    if len(x) % 2 == 0:
        activation.negative_slope = 0.5
    return activation(x) if len(x) > 8 else x


def by_identity(x):
    y = F.pad(x, (0, 0, 0, 1)) if len(x) % 2 else x
    z = y.cumsum(0)
    return z if y is x else z[:-1]


def by_a_later_write(x):
    y, items = x * 1, []
    for index in range(len(y)):
        items += [y[index]]
    if len(x) > 100:
        y.mul_(2)
    return torch.stack(items)


def by_a_write_in_the_next_step(x):
    state, items = x[0] * 1, []
    for row in x:
        state += 1
        state = state * row
        items.append(state)
    return torch.stack(items)


def by_a_caught_error(x):
    try:
        y = x[7]
    except IndexError:
        y = x[0]
    try:
        return y + x.view(-1, 8).sum()
    except RuntimeError:
        return y


HIDDEN = [by_a_callable, by_a_class, by_a_generator, by_a_cycle, by_a_local_module, by_identity]
HIDDEN += [by_a_later_write, by_a_write_in_the_next_step, by_a_caught_error]


@pytest.mark.filterwarnings("ignore::graphfix.GraphFixWarning")
@pytest.mark.parametrize("function", HIDDEN)
def test_state_beside_the_locals_is_never_frozen_in_silence(function):
    model = check(function, rows(1), axes=[0], verify=False)
    for count in SIZES:
        is_right(model, function, rows(count))


def test_no_stand_in_is_left_in_a_closure():
    steps = 0

    def counting(x):
        nonlocal steps
        steps = 0
        for row in x:
            x, steps = x + row, steps + 1
        return x / steps

    graphfix.export(counting, rows(5), dynamic_axes={"x": [0]}, verify=False)
    assert type(steps) is int


def beyond_a_loop(x):
    """Unrolled, the loop would show that there are at least as many rows as in the example."""
    total = x[0] * 0
    for index in range(len(x)):
        total = total + x[index]
    return total * 2 if len(x) > 2 else total


def after_an_empty_side(x):
    y = x[:0] if len(x) > 4 else x
    return y + 1 if len(y) < 2 else y.flip(0)


def filled_on_one_side(x):
    y = x * 2
    z = y if len(x) == 1 else y.clone()
    torch.neg(x, out=z)
    return y, z


@pytest.mark.parametrize("function", [beyond_a_loop, after_an_empty_side, filled_on_one_side])
def test_what_one_path_shows_is_not_held_against_the_others(function):
    follows(function, strict=True)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.unflatten(1, (x.shape[1] // 2, 2)),
        lambda x: x.unflatten(1, (1, -1)),
        lambda x: x.repeat_interleave(2, 1),
        lambda x: x.repeat_interleave(3, 0),
    ],
)
def test_beside_an_empty_axis(function, opset):
    others = [torch.randn(size) for size in ((0, 4), (3, 0), (0, 0), (5, 6))]
    check(function, torch.randn(2, 4), *others, axes=[0, 1], opset=opset)


def test_a_flag_that_is_its_own_test_leaves_no_branch():
    def attention(x, mask=0):
        is_causal = len(x) > 1 and mask is None
        return F.scaled_dot_product_attention(x[None], x[None], x[None], is_causal=is_causal)

    assert "If" not in operators(follows(attention, strict=True))
