"""Ifs on sizes: those that are decided, and those that need be no If."""

import pytest
import torch
from torch.nn import functional

import graphfix

from ...support import fix, operators, parse, script
from ..pytorch.support import assert_fails, assert_same

LENGTHS = 0, 1, 2, 3, 7, 8, 9, 16, 21


def padded(x):
    if x.size(1) % 8 != 0:
        x = functional.pad(x, (0, 8 - x.size(1) % 8))
    if x.size(1) % 4 != 0:
        x = x.exp()
    return x + 1


def padded_and_cropped(x):
    n = x.size(1)
    pad = (4 - n % 4) % 4
    if pad > 0:
        x = functional.pad(x, (0, pad))
    y = x.cumsum(1)
    if pad > 0:
        y = y[:, :n]
    if y.size(1) != n:
        y = y.exp()
    return y


def made_even(x):
    if x.size(1) % 2 == 1:
        x = functional.pad(x, (0, 1), mode="replicate")
    return x.sin() if x.size(1) % 2 == 0 else x.cos()


def mirrored(x):
    if x.size(1) > 7:
        x = functional.pad(x, (2, 3), mode="reflect")
    return x + 1


def truncated(x):
    if x.size(1) > 8:
        x = x[:, :8]
    return x.sin() if x.size(1) <= 8 else x.cos()


def last_columns(x):
    if x.size(1) > 2 and x.size(0) > 1:
        x = x[1:, -2:]
    return x + 1


def fitted(x):
    x = functional.pad(x, (0, 8 - x.size(1))) if x.size(1) < 8 else x[:, :8]
    return x.sin() if x.size(1) == 8 else x.cos()


def rolled(x):
    shift = 3 if x.size(1) > 7 else 0
    y = torch.roll(x, [-shift], [1]) if shift > 0 else x
    return y.sin() if y.size(1) == x.size(1) else y.cos()


def numbers(x):
    n = x.size(1)
    if n > 7:
        window, flag, scale = 7, True, 0.5
    else:
        window, flag, scale = n // 2 + 1, n == 3, 2.0
    return x[:, :window] * scale + float(flag) if window <= 7 else x.exp()


def same_sides(x):
    return x.add(x.sin()) if x.size(1) > 7 else x + x.sin()


def scaled(x):
    return (x.sin() * 2).cos() if x.size(1) > 7 else (x.sin() * 3).cos()


def shared_ends(x):
    if x.size(1) > 7:
        y = x.sin().exp()
        y = y.cos() + y
    else:
        y = x.sin().abs()
        y = y.cos() + y
    return y


def nested(x):
    if x.size(1) > 7:
        x = x.sin() if x.size(1) >= 4 else x.tanh()
        assert x.size(1) != 2
    elif x.size(1) == 9:
        x = x.view(5, 5, 5)[0]
    return x + 1


def divides(x):
    n = x.size(1)
    return x + (21 // n if n > 0 else 0)


def other_sizes(x):
    y = x.sum(1, keepdim=True) if x.size(1) > 7 else x
    z = x.sum(1, keepdim=True).cos() if x.size(1) >= 8 else x.cos()
    return (y + z).sin() if y.size(1) == z.size(1) else y.tanh()


def ceiling(x):
    n = -(-x.size(1) // 8) * 8
    y = functional.pad(x, (0, n - x.size(1)))
    return y.sin() if y.size(1) % 8 == 0 and n >= x.size(1) else y.cos()


def exported(function, opset=17, **options):
    options = options or {"dynamic_axes": {"x": {0: "rows", 1: "n"}}}
    return graphfix.export(script(function), torch.randn(2, 10), opset=opset, verify=False, **options)


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize(
    ("function", "branches", "absent"),
    [
        (padded, 0, "Exp"),
        (padded_and_cropped, 0, "Exp"),
        (made_even, 0, "Cos"),
        (mirrored, 0, ""),
        (truncated, 0, "Cos"),
        (last_columns, 0, ""),
        (fitted, 0, "Cos"),
        (rolled, 0, "Cos"),
        (numbers, 0, "Exp"),
        (same_sides, 0, "Shape"),
        (scaled, 0, ""),
        (shared_ends, 1, ""),
        (nested, 1, "Tanh"),
        (divides, 1, ""),
        (other_sizes, 2, "Tanh"),
        (ceiling, 0, "Cos"),
    ],
)
def test_ifs_go(function, branches, absent, opset):
    model = exported(function, opset)
    for x in (torch.randn(rows, n) for rows in (1, 3) for n in LENGTHS):
        if x.numel() or function is not made_even:
            assert_same(model, function, x)
    found = operators(model)
    assert absent not in found
    assert found["If"] == branches or (opset == 10 and "pad" in function.__code__.co_names)
    assert function is not shared_ends or (found["Sin"], found["Cos"]) == (1, 1)


def test_bounds_decide():
    def forward(x):
        return x.exp() if x.size(1) > 512 or x.size(1) // 4 == 0 or x.size(0) % 2 == 1 else x.sin()

    shapes = {"x": {0: 2 * torch.export.Dim("pairs"), 1: torch.export.Dim("n", min=8, max=256)}}
    model = exported(forward, dynamic_shapes=shapes)
    assert not {"If", "Exp"} & {*operators(model)}
    assert_same(model, forward, torch.randn(4, 8))
    assert_fails(model, torch.randn(2, 600), text="n <= 256")


def test_axes_of_one_name_may_differ():
    def forward(x, y):
        return x.sin() if x.size(0) == y.size(0) else x.cos()

    axes = {name: {0: "n"} for name in "xy"}
    model = graphfix.export(script(forward), (torch.randn(3), torch.randn(3)), dynamic_axes=axes)
    assert_same(model, forward, torch.randn(3), torch.randn(4))


@pytest.mark.parametrize("opset", [10, 17])
def test_a_side_that_always_fails_is_a_guard(opset):
    def forward(x):
        if x.size(1) > 16:
            assert x.size(1) < 12, "too long"
            x = x.exp()
        return x.sin()

    model = exported(forward, opset)
    assert "If" not in operators(model)
    assert_same(model, forward, torch.randn(2, 16))
    assert_fails(model, torch.randn(2, 17), text="n <= 16")


@pytest.mark.parametrize("opset", [10, 17])
def test_a_guard_in_a_side_stays_when_only_a_size_is_read(opset):
    def forward(x):
        k = 4
        if x.size(0) > 1:
            assert x.size(1) > 4
            k = min(x.size(1), 4)
        return x[:, :k]

    model = exported(forward, opset)
    assert_same(model, forward, torch.randn(1, 3))
    assert_same(model, forward, torch.randn(2, 5))
    assert_fails(model, torch.randn(2, 3), text="n > 4")


def test_a_file_has_its_ifs_simplified():
    model = parse("""g (float[n] x, bool c) => (float[n] y, float[n] z) {
        y, z = If (c) <
            then_branch = a () => (float[n] p, float[n] q) <float two = {2}> { p = Mul(x, two) q = Sin(x) },
            else_branch = b () => (float[n] r, float[n] s) <float two = {2}> { r = Mul(x, two) s = Cos(x) }>
    }""")
    fixed = fix(model)
    assert operators(fixed) == {"If": 1, "Mul": 1, "Sin": 1, "Cos": 1}
    for flag, function in ((True, torch.sin), (False, torch.cos)):
        assert_same(fixed, lambda x, _, f=function: (x * 2, f(x)), torch.randn(3), torch.tensor(flag))
