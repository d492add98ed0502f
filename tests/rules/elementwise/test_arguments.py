"""The overloads of `to`, and what the elementwise rules refuse."""

import pytest
import torch

from ...support import assert_matches, check, fix, parse, script
from .misuses import assert_refused


class Conversions(torch.nn.Module):
    def forward(self, x):
        z = torch.complex(x, x + 1)
        return (
            z.to(torch.complex128).imag,
            z.to(torch.complex128, copy=True).imag,
            z.to("cpu", torch.complex128).imag,
            z.to(dtype=torch.complex128, device="cpu", non_blocking=True).imag,
            z.to(torch.complex(x.double(), x.double()), copy=True).imag,
            z.to("cpu").imag,
            z.to(copy=True).imag,
        )


@pytest.mark.parametrize("prepare", [lambda module: module, script], ids=["traced", "scripted"])
def test_each_form_of_to(prepare):
    check(prepare(Conversions()), torch.randn(2, 3), torch.randn(4, 1), force=["to"])


@pytest.mark.parametrize(
    ("operands", "function"),
    [("x, no, yes", lambda x: x.to(copy=True)), ('x, "", code, no, no', lambda x: x.to(None, torch.float64))],
)
def test_to_takes_only_the_dtype_for_a_type(operands, function):
    constants = "<bool no = {0}, bool yes = {1}, int64 code = {7}>"
    model = parse(f"g (float[3] x) => (float[3] y) {constants} {{ y = org.pytorch.aten.to({operands}) }}")
    model.graph.output[0].ClearField("type")
    assert_matches(fix(model), function, torch.randn(3))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("div(one, zero)", "`other` must not be 0"),
        ("round(x, huge)", "`decimals` must fit"),
        ("frexp(ints)", "`x` must have a float type"),
        ("nextafter(ints, ints)", "`x` must have a float type"),
        ("view_as_complex(ints)", "`x` must be float16, float32 or float64"),
        ("complex(x, brain)", "`imag` must be float16, float32 or float64"),
        ("mvlgamma(x, zero)", "`p` must be at least 1"),
        ("polygamma(minus, x)", "`n` must be at least 0"),
    ],
)
def test_a_misuse_is_refused_by_name(call, cause):
    assert_refused(call, cause)
