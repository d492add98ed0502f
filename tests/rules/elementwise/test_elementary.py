"""Elementary functions near zero, near overflow, and at zeros, infinities and NaN."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from ...support import assert_matches, check, fix, parse, run
from .comparing import compare, in_float64, named, pairs

FLOATS = [torch.float16, torch.float32, torch.float64]
# The exporter has inexact forms of these.
FORCE = "atan2 log1p logit log_sigmoid sigmoid asin acos atan floor_divide remainder div nan_to_num".split()  # noqa: SIM905


def extremes(dtype):
    limits = torch.finfo(dtype)
    sizes = [
        0,
        limits.tiny * limits.eps,
        limits.tiny,
        limits.tiny**0.5,
        limits.eps,
        1e-3,
        0.3,
        0.5,
        1.5,
        2.5,
        4,
    ]
    sizes += [1 - limits.eps / 2, 1, 1 + limits.eps, 17.25, 1 / limits.eps + 1, limits.max**0.6, limits.max]
    sizes += [math.log(limits.max) - 0.1, math.inf]
    return [*sizes, *(-float(size) for size in sizes), math.nan]


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("dtype", FLOATS)
def test_relative_accuracy(dtype, opset):
    functions = named(
        "expm1 log1p exp2 sinh cosh asinh acosh atanh asin acos atan entr deg2rad rad2deg angle"
    )
    functions["log_sigmoid"] = F.logsigmoid
    x = torch.cat([torch.tensor(extremes(dtype), dtype=dtype), torch.linspace(-5, 5, 500, dtype=dtype)])
    compare(functions, x, roundings=4, reference=in_float64, opset=opset, force=FORCE)


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_functions(dtype, opset):
    x = torch.tensor(extremes(dtype), dtype=dtype)
    signed = named("trunc round signbit isposinf isneginf isreal") | {
        "mantissa": lambda x: x.frexp()[0],
        "exponent": lambda x: x.frexp()[1],
    }
    compare(signed, x, signs=True, opset=opset)
    others = named("frac sgn nan_to_num") | {"threshold": lambda x: F.threshold(x, 0.5, -3)}
    compare(others, x, opset=opset, force=FORCE)


@pytest.mark.parametrize("dtype", FLOATS)
def test_pairs_of_extremes(dtype):
    inputs = pairs(extremes(dtype), dtype)
    compare(named("copysign nextafter"), *inputs, signs=True)
    compare(named("atan2"), *inputs, roundings=3, signs=True, force=FORCE)
    close = {"loose": lambda a, b: torch.isclose(a, b, rtol=0.5, atol=0.1, equal_nan=True)}
    compare(named("fmax fmin heaviside isclose") | close, *inputs)
    compare(named("hypot xlogy xlog1py"), *inputs, roundings=3, reference=in_float64)
    compare(named("logaddexp logaddexp2"), *inputs, roundings=3, floor=1)


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_float_quotients(dtype):
    values = [0, 0.1, 1, 7.5, -0.1, -1, -3, 1e6, math.inf, -math.inf, math.nan]
    functions = named("floor_divide remainder") | {"trunc": lambda a, b: a.div(b, rounding_mode="trunc")}
    compare(functions, *pairs(values, dtype), force=FORCE)


@pytest.mark.parametrize("dtype", FLOATS)
def test_ldexp_does_not_overflow_early(dtype):
    exponents = torch.tensor([0, 1, -1, 20, -20, 130, -130, 270, -270, 1030, -1030, 2090, -2090, 10**6])
    compare(named("ldexp"), torch.tensor(extremes(dtype), dtype=dtype)[:, None], exponents, roundings=1)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int16, torch.int64])
def test_integers_and_python_scalars_are_promoted(dtype):
    functions = named("expm1 exp2 sinh asinh sinc deg2rad signbit isposinf isreal sgn erfc lgamma i0") | {
        "copysign": lambda x: torch.copysign(x, -0.0),
        "xlogy": lambda x: torch.xlogy(2.5, x),
        "float_power": lambda x: torch.float_power(x, 0.1),
        "fmax": lambda x: torch.fmax(x, x.flip(0)),
        "heaviside": lambda x: torch.heaviside(x, x.flip(0)),
        "isclose": lambda x: torch.isclose(x, x.flip(0), atol=1),
    }
    compare(functions, torch.tensor([0, 1, 2, 5]).to(dtype), roundings=4, floor=1)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0)])
def test_no_axes_and_no_elements(shape):
    functions = named("expm1 trunc erfinv lgamma digamma").values()
    binary = named("nextafter zeta igamma legendre_polynomial_p").values()
    check(
        lambda x: [*(f(x) for f in functions), *(f(x + 1, x + 2) for f in binary)],
        torch.rand(shape),
        opset=11,
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("scale", [1e-10, 0.3, 3])
def test_complex_values(dtype, tolerance, scale):
    functions = named("log1p expm1 exp2 sigmoid sinc asin acos atan asinh acosh atanh").values()

    def function(a, b):
        z = torch.complex(a, b)
        return [*(torch.view_as_real(f(z)) for f in functions), torch.view_as_real(torch.float_power(z, 2))]

    check(
        function, tuple(torch.randn(2, 200, dtype=dtype) * scale), opset=11, tolerance=tolerance, force=FORCE
    )


def test_complex_values_that_are_not_finite():
    functions = named("isfinite isinf isnan isreal") | {
        "nan_to_num": lambda z: torch.view_as_real(z.nan_to_num(2))
    }
    compare(
        {name: lambda a, b, f=f: f(torch.complex(a, b)) for name, f in functions.items()},
        *pairs([0, 1, math.inf, -math.inf, math.nan], torch.float32),
        force=[*FORCE, "isfinite", "isinf", "isnan"],
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_activations(dtype):
    functions = {
        "celu": lambda x: F.celu(x, 0.5),
        "softplus": lambda x: F.softplus(x, beta=2, threshold=3),
    }
    x = torch.tensor([0, 1e-6, 1, 2, 30, 1000, math.inf, math.nan], dtype=dtype)
    compare(functions, torch.cat([x, -x]), roundings=4, reference=in_float64, force=["softplus"])


@pytest.mark.parametrize(
    ("node", "function"),
    [
        ("Celu<alpha=2.0>", lambda x: F.celu(x, 2)),
        ("Gelu", F.gelu),
        ('Gelu<approximate="tanh">', lambda x: F.gelu(x, approximate="tanh")),
        ("HardSwish", F.hardswish),
        ("Mish", F.mish),
        ("Swish<alpha=2.0>", lambda x: F.silu(2 * x) / 2),
    ],
)
def test_standard_activations_that_are_too_new(node, function):
    model = fix(parse(f"g (float[n] x) => (float[n] y) {{ y = {node}(x) }}", opset=10))
    assert_matches(model, function, torch.linspace(-5, 5, 99), tolerance=1e-6)


def test_standard_nodes_on_integers_at_opset_11():
    text = "g (int64[n] x) => (int64[n] y, int64[n] z) <int64 most = {3}> { y = Relu(x) z = Clip(x, , most) }"
    x = torch.tensor([-(2**60) - 1, 0, 2, 2**60 + 1])
    np.testing.assert_array_equal(run(fix(parse(text, opset=11)), x), [x.relu(), x.clamp(max=3)])


def test_a_float64_constant_without_axes_keeps_its_type():
    constant = torch.tensor(0.3, dtype=torch.float64)
    compare({"sum": lambda x: x + torch.sinc(constant)}, torch.zeros(2, dtype=torch.float64), roundings=4)
