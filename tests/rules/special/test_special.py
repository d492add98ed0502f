"""Special functions, to the accuracy that their rules state."""

import math

import mpmath
import numpy as np
import pytest
import torch

import graphfix

from ...support import export
from ..elementwise.comparing import compare, in_float64, named, pairs

both_types = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
EDGES = [0.0, -0.0, 1, 2, -1, -2, math.inf, -math.inf, math.nan]


def positive(dtype, most, count=60):
    tiny = torch.logspace(math.log10(torch.finfo(dtype).tiny), -1, 8, dtype=dtype)
    return torch.cat([tiny, most ** torch.rand(count, dtype=dtype), 3 * torch.rand(count, dtype=dtype)])


def signed(dtype, most):
    return torch.cat([positive(dtype, most), -positive(dtype, most)])


def exactly(function):
    """A reference in 30 digits, since some of PyTorch's functions lose half of theirs."""

    def reference(_, *inputs):
        with mpmath.workdps(30):
            each = np.vectorize(lambda *xs: float(function(*(mpmath.mpf(float(x)) for x in xs))))
            return torch.tensor(each(*(x.numpy() for x in inputs)))

    return reference


def log_ndtr(x):
    return mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x))


# The function in mpmath, where it is tried, the roundings allowed, and the least value that they are of.
ACCURACY = {
    "erfc": (mpmath.erfc, signed, 26, 10, 0),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), signed, 26, 10, 0),
    "ndtr": (mpmath.ncdf, signed, 37, 10, 0),
    "log_ndtr": (log_ndtr, signed, 1000, 10, 0),
    "lgamma": (mpmath.loggamma, positive, 1e30, 10, 0),
    "digamma": (mpmath.digamma, positive, 1e30, 10, 1),
    "i0": (lambda x: mpmath.besseli(0, x), signed, 91, 10, 0),
    "i1": (lambda x: mpmath.besseli(1, x), signed, 91, 10, 0),
    "i0e": (lambda x: mpmath.besseli(0, x) / mpmath.exp(abs(x)), signed, 1000, 10, 0),
    "i1e": (lambda x: mpmath.besseli(1, x) / mpmath.exp(abs(x)), signed, 1000, 10, 0),
    "modified_bessel_k0": (lambda x: mpmath.besselk(0, x), positive, 10, 20, 0),
    "scaled_modified_bessel_k1": (lambda x: mpmath.besselk(1, x) * mpmath.exp(x), positive, 10, 20, 0),
    "bessel_j0": (mpmath.j0, signed, 1e6, 20, 0.3),
    "bessel_j1": (mpmath.j1, signed, 1e6, 20, 0.3),
    "bessel_y0": (lambda x: mpmath.bessely(0, x), positive, 10, 20, 0.3),
    "bessel_y1": (lambda x: mpmath.bessely(1, x), positive, 10, 20, 0.3),
    "airy_ai": (mpmath.airyai, signed, 10, 32, 0.3),
}


@both_types
@pytest.mark.parametrize("name", ACCURACY)
def test_accuracy(name, dtype):
    function, points, most, roundings, floor = ACCURACY[name]
    nodes = compare(
        named(name), points(dtype, most), roundings=roundings, floor=floor, reference=exactly(function)
    )
    assert not nodes.keys() & {"If", "Loop"}


@both_types
def test_edges(dtype):
    functions = named(" ".join(ACCURACY) + " erfinv ndtri modified_bessel_k1 spherical_bessel_j0")
    compare(functions, torch.tensor(EDGES, dtype=dtype), roundings=1e-5 / torch.finfo(dtype).eps, floor=1)


@both_types
def test_inverses(dtype):
    limits = torch.finfo(dtype)
    small = torch.logspace(math.log10(limits.tiny * limits.eps), 0, 2000, dtype=torch.float64).to(dtype)
    x = torch.cat([small, 1 - small, torch.rand(2000, dtype=dtype)])
    compare(named("erfinv"), torch.cat([x, -x]), roundings=10, reference=in_float64)
    compare(named("ndtri"), x, roundings=10, reference=in_float64)


@both_types
def test_reflections(dtype):
    x = -20 * torch.rand(100, dtype=dtype)
    compare(named("lgamma"), x, roundings=10, floor=4, reference=exactly(lambda x: mpmath.loggamma(x).real))
    compare(named("digamma"), x, roundings=10, floor=4, reference=exactly(mpmath.digamma))
    for n in 1, 2, 5:
        function = {n: lambda x, n=n: torch.polygamma(n, x)}
        compare(
            function,
            x,
            roundings=12,
            floor=(n % 2 == 0) * 32,
            reference=exactly(lambda x, n=n: mpmath.psi(n, x)),
        )


@both_types
def test_zeta(dtype):
    s, q = 1 + positive(dtype, 20, 20)[8:, None], positive(dtype, 1e6, 20)[8:]
    compare(named("zeta"), s, q, roundings=25, reference=in_float64)
    compare(named("zeta"), *pairs([0, 0.5, 1, 2, 2.5, 3, -1, -2.25, math.nan], dtype), roundings=25)


def test_a_factorial_that_overflows_is_refused():
    with pytest.raises(graphfix.GraphFixError, match="factorial"):
        graphfix.fix(export(lambda x: torch.polygamma(35, x), torch.rand(2)))


@both_types
def test_incomplete_gamma(dtype):
    a = torch.tensor([1e-3, 0.1, 0.5, 1, 1.9, 2.1, 3, 7.9, 8.1, 30, 100, 1e3], dtype=dtype)
    x = torch.cat([a, a * 1.1, a / 3])
    roundings = max(2, 3e-13 / torch.finfo(dtype).eps)
    lower = exactly(lambda a, x: mpmath.gammainc(a, 0, x, regularized=True))
    upper = exactly(lambda a, x: mpmath.gammainc(a, x, regularized=True))
    compare(named("igamma"), a[:, None], x, roundings=roundings, floor=1e-30, reference=lower)
    compare(named("igammac"), a[1:, None], x, roundings=roundings, floor=1e-30, reference=upper)
    compare(named("igamma igammac"), *pairs(EDGES, dtype), roundings=roundings)


def test_incomplete_gamma_of_large_arguments():
    a = torch.logspace(4, 12, 9)[:, None]
    x = a + a.sqrt() * torch.linspace(-4, 4, 9)
    compare(named("igamma igammac"), a, x, roundings=2, reference=in_float64)


def test_polynomials_of_any_degree():
    names = [f"{shifted}chebyshev_polynomial_{kind}" for shifted in ("", "shifted_") for kind in "tuvw"]
    names += [
        "hermite_polynomial_h",
        "hermite_polynomial_he",
        "laguerre_polynomial_l",
        "legendre_polynomial_p",
    ]
    functions = named(" ".join(names))
    x = torch.tensor([-1.5, -1, -0.7, 0, 0.2, 0.9, 1, 2], dtype=torch.float64)
    compare(functions, x[:, None], torch.tensor([-1, -0.5, 0, 1, 2, 2.7, 9, 30]), roundings=1e3, floor=1)
    for degree in 0, 5:
        fixed = {name: lambda x, f=f, n=degree: f(x, n) for name, f in functions.items()}
        assert "Loop" not in compare(fixed, x, roundings=100, floor=1)
