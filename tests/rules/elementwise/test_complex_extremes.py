"""Zeros, the branch cut and extreme magnitudes, element by element, and properties of padding and einsum."""

import math
import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from ...support import check, export, fix, run

parts = torch.view_as_real

# Each function, and whether its argument may be of any size.
FUNCTIONS = {
    "angle": (lambda z: torch.complex(z.angle(), z.real * 0), True),
    "sgn": (torch.sgn, True),
    "sqrt": (torch.sqrt, True),
    "log": (torch.log, True),
    "exp": (torch.exp, False),
    "sin": (torch.sin, False),
    "cos": (torch.cos, False),
    "tanh": (torch.tanh, False),
    "pow 0": (lambda z: z**0, True),
    "pow 0.5": (lambda z: z**0.5, True),
    "pow 2": (lambda z: z**2, False),
    "pow 0.3": (lambda z: z**0.3, False),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-11)])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_element_is_accurate(name, dtype, tolerance):
    function, unbounded = FUNCTIONS[name]
    limits = torch.finfo(dtype)
    sizes = [0, 1e-12, 1e-4, 1, 2.5, 40]
    sizes += (
        [limits.tiny, limits.tiny**0.6, limits.max**0.6, limits.max / 2]
        if unbounded
        else [math.log(limits.max) + 0.2]
    )
    values = torch.tensor(sizes, dtype=dtype)
    x = torch.cartesian_prod(*[torch.cat([values, -values])] * 2)
    model = fix(export(lambda x: parts(function(torch.view_as_complex(x))), x, opset=11, dynamic=[0]))
    (actual,) = run(model, x)
    expected = parts(function(torch.view_as_complex(x))).numpy()
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    actual, expected = np.where(finite, actual, 0), np.where(finite, expected, 0)
    wrong = ~(abs(actual - expected) <= tolerance * abs(expected).max(-1, keepdims=True) + limits.tiny).all(
        -1
    )
    assert not wrong.any(), (x[wrong][:4], actual[wrong][:4], expected[wrong][:4])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", ["angle", "log", "sqrt"])
def test_infinities(name, dtype):
    function = getattr(torch, name)
    values = torch.tensor([0, 1, math.inf], dtype=dtype)
    x = torch.cartesian_prod(*[torch.cat([values, -values])] * 2)
    check(
        lambda x: (y := function(torch.view_as_complex(x)), parts(y) if y.is_complex() else y)[1],
        x,
        dynamic=False,
    )


def test_sign_of_a_zero_picks_the_side_of_the_cut_after_a_root():
    x = torch.tensor([[4.0, 0.0], [4.0, -0.0], [-4.0, 0.0], [-4.0, -0.0]])
    (actual,) = run(fix(export(lambda x: parts(torch.view_as_complex(x).sqrt()), x, dynamic=False)), x)
    assert np.signbit(actual[:, 1]).tolist() == [False, True, False, True]


def test_powers_of_zero():
    def function(x, y):
        return parts(torch.complex(x, x) ** y), parts(torch.complex(x, x) ** torch.complex(y, y))

    check(function, (torch.zeros(3), torch.tensor([0.5, 2.0, 3.0])))


@settings(max_examples=40)
@given(
    st.sampled_from(["constant", "reflect", "replicate", "circular"]),
    st.lists(st.integers(-2, 3), min_size=4, max_size=4),
    st.booleans(),
)
def test_any_padding(mode, widths, dynamic):
    def function(x):
        return parts(F.pad(torch.complex(x, x * x), widths, mode))

    check(function, torch.randn(1, 2, 5, 6), torch.randn(2, 1, 7, 5), opset=11, dynamic=dynamic)


@settings(max_examples=40)
@given(
    st.lists(st.text("abcD", max_size=3), min_size=1, max_size=3),
    st.data(),
    st.sampled_from([11, 18]),
    st.booleans(),
)
def test_any_einsum(terms, data, opset, dynamic):
    letters = data.draw(st.permutations(sorted(set("".join(terms)))))
    equation = f"{','.join(terms)}->{''.join(letters[: data.draw(st.integers(0, len(letters)))])}"
    single = [data.draw(st.sets(st.sampled_from("abcD"), max_size=1)) for _ in terms]

    def operands(sizes, broadcast):
        shapes = [
            [1 if c in ones else sizes["abcD".index(c)] for c in term]
            for term, ones in zip(terms, broadcast, strict=True)
        ]
        return tuple(torch.rand(shape, dtype=torch.float64) for shape in shapes)

    def function(*xs):
        return parts(torch.einsum(equation, *(torch.complex(x, x.cos()) for x in xs)))

    check(
        function,
        operands([2, 3, 4, 2], single),
        operands([3, 2, 2, 5], single[::-1]),
        opset=opset,
        dynamic=dynamic,
        tolerance=1e-11,
    )


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_gives_pytorchs_zeros_and_infinities(function):
    def all_forms(x):
        z, w = torch.complex(x[:, 0], x[:, 1]), torch.complex(x[:, 2], x[:, 3])
        operands = [(z, w), (z, w.real), (z.real, w), (z, 2), (z, -2), (2, z), (-2, z)]
        return parts(torch.stack([function(a, b) for a, b in operands]))

    x = torch.cartesian_prod(*[torch.tensor([0.0, -0.0, 2, -2])] * 4)
    (actual,), expected = run(fix(export(all_forms, x, dynamic=[0])), x), all_forms(x).numpy()
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("length", [8, 400, 1031])
@pytest.mark.parametrize("transform", [torch.fft.fft, torch.fft.rfft, torch.fft.ifft])
def test_a_negative_mean_has_pytorchs_angle(transform, length):
    check(lambda x: transform(x).angle()[:, 0], torch.randn(8, length) - 3, dynamic=False)
