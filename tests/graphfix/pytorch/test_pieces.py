import copy
import warnings

import pytest
import torch

import graphfix

from .support import assert_fails, assert_same, check, is_right


def written(x):
    x = x * 2
    x.chunk(2)[0].add_(1)
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.chunk(3)[0],
        lambda x: x.chunk(3)[1],
        lambda x: torch.chunk(x, 3, dim=0)[-1],
        lambda x: x.split(2)[-1],
        lambda x: torch.split(x, 2)[2],
        lambda x: x.split((x.shape[0] + 1) // 2, 0)[1],
        lambda x: x.unbind(0)[-2],
        written,
    ],
)
def test_one_piece_is_right_wherever_there_is_one(function):
    model = check(function, torch.randn(6, 2), axes=[0], strict=True)
    for x in (torch.randn(n, 2) for n in range(10)):
        try:
            function(x)
        except (IndexError, RuntimeError):
            assert not is_right(model, function, x)
        else:
            assert is_right(model, function, x)


def attend_within(x, lengths):
    """As the vision towers of language models keep their frames apart."""
    splits = [torch.split(part, lengths.tolist(), dim=0) for part in (x, x.sin())]
    results = [(q @ k.T).softmax(1) @ k for q, k in zip(*splits)]  # noqa: B905
    return torch.cat(results, dim=0)


def positions(x, lengths):
    found = []
    for index, (start, stop) in enumerate(torch.stack([lengths, lengths * 2], 1).tolist()):
        found.append(torch.arange(start, stop) + index)
    return x + torch.cat(found)[:, None]


def between_bounds(x, lengths):
    bounds, total = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).tolist(), x[0] * 0
    for start, stop in zip(bounds[:-1], bounds[1:]):  # noqa: B905, RUF007
        total = total * 2 + x[start:stop].amax(0)
    return total


def by_index(x, lengths):
    sizes, pieces = lengths.tolist(), x.split(lengths.tolist())
    return torch.stack([pieces[i].sum(0) / sizes[i] for i in range(len(sizes))])


def summed_up(x, lengths):
    sizes = lengths.tolist()
    return x[: max(sizes)] * sum(sizes) + sizes[-1] + torch.tensor(sizes).float().mean()


def rejoined(x, lengths):
    return torch.cat(x.split(lengths.tolist())) + torch.stack(x.unbind(0), 1).T


def blocks_backwards(x, lengths):
    total = x[0]
    for block in reversed(x.split(2)):
        total = total.tanh() + block.sum(0)
    return total


def scaled_rows(x, lengths):
    x = x.clone()
    for row in x.unbind(0):
        row /= row.norm()
    return x


def extended(x, lengths):
    bounds = [0]
    for factor in (1, 2):
        bounds.extend((lengths.cumsum(0) * factor + bounds[-1]).tolist())
    return torch.tensor([len(x)] + bounds + [7]) * x[0, 0]  # noqa: RUF005


def by_windows(x, lengths):
    windows, sizes, unread = [(0, 1)], [], []
    for start in range(0, len(x), 2):
        windows.append((start, min(len(x), start + 3)))
        sizes.append(min(len(x) - start, 2))
        unread.append(None)
    results = []
    for start, stop in windows:
        results.append(x[start:stop].softmax(0))
    return torch.cat(results) * len(windows), torch.stack([part.sum(0) for part in x.split(sizes)])


def ragged(*lengths):
    return torch.randn(sum(lengths), 3), torch.tensor(lengths)


def exported(function, **options):
    axes = {"x": {0: "length"}, "lengths": {0: "count"}}
    examples = [ragged(1, 4, 2)]
    return graphfix.export(function, ragged(3, 2), dynamic_axes=axes, examples=examples, **options)


@pytest.mark.usefixtures("only_jit")
@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize(
    "function",
    [
        by_windows,
        extended,
        attend_within,
        positions,
        between_bounds,
        by_index,
        summed_up,
        rejoined,
        blocks_backwards,
        scaled_rows,
    ],
)
def test_a_list_of_run_time_length_is_followed(function, opset):
    model = exported(function, opset=opset, strict=True)
    for lengths in ([1], [7], [2, 2], [5, 1, 1, 3, 9, 2]):
        assert_same(model, function, *ragged(*lengths))


def appended(x, lengths):
    sizes = lengths.tolist()
    sizes.append(1)
    return x * len(sizes)


def extended_under_two_names(x, lengths):
    sizes = alias = [1]
    sizes.extend(lengths.tolist())
    return x * len(alias)


@pytest.mark.usefixtures("only_jit")
@pytest.mark.parametrize(
    "function",
    [
        appended,
        extended_under_two_names,
        lambda x, lengths: x * len([*lengths.tolist()]),
        lambda x, lengths: x * len([0.5] + lengths.tolist()),  # noqa: RUF005
        lambda x, lengths: x * len(copy.deepcopy(lengths.tolist())),
        lambda x, lengths: x * len(list(x.split(lengths.tolist()))),
        lambda x, lengths: x.new_ones(lengths.tolist()).flatten(),
        lambda x, lengths: x[[0] * len(lengths.tolist() * 2), :],
        lambda x, lengths: sum(piece.sum() for piece in x.split(lengths.tolist())),
    ],
)
def test_any_other_use_of_such_a_list_guards_its_length(function):
    axes = {"x": {0: "length"}, "lengths": {0: "count"}}
    with pytest.warns(graphfix.GraphFixWarning, match="count == 2"):
        model = graphfix.export(function, ragged(3, 2), dynamic_axes=axes, verify=False)
    assert_same(model, function, *ragged(4, 3))
    assert_fails(model, *ragged(1, 1, 3))


def test_unpacking_fails_where_the_model_does_and_draws_no_warning():
    def function(x, lengths):
        height, width = lengths.tolist()
        return x * height - width

    axes = {"lengths": {0: "count"}}
    model = graphfix.export(function, ragged(3, 2), dynamic_axes=axes, strict=True, verify=False)
    assert_same(model, function, *ragged(1, 4))
    assert_fails(model, *ragged(1, 1, 3))


def test_lengths_that_do_not_add_up_fail():
    assert not is_right(exported(attend_within), attend_within, torch.randn(9, 3), torch.tensor([2, 3]))


def added_in_place(x):
    found = alias = [0]
    found += x[x > 1000].tolist()
    return x * len(alias)


def clamped(x):
    rows = x.tolist()
    rows[0][0] = min(rows[0][0], 1000)
    return torch.tensor(rows)


def clamped_in_a_branch(x):
    rows = x.tolist()
    for row in rows:
        if row[0] > 1000:
            row[0] = 1000
    return torch.tensor(rows)


@pytest.mark.parametrize(
    "function",
    [
        added_in_place,
        clamped,
        clamped_in_a_branch,
        lambda x: torch.tensor(x[x > 1000].tolist()),
        lambda x: torch.tensor(x[x[:, 0] < 1000].tolist()),
    ],
)
def test_a_list_that_is_changed_or_empty_is_right_or_loud(function):
    example = torch.tensor([[1, 2], [3, 4]])
    with warnings.catch_warnings(action="ignore"):
        model = check(function, example, axes=[0], verify=False)
    others = [example + 2000, example + 16_777_216, example[:1], example.repeat(2, 1)]
    outcomes = [is_right(model, function, x) for x in others]  # It asserts that any result is eager's.
    assert outcomes[0] or function not in (clamped, clamped_in_a_branch)
