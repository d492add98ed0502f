"""Bitwise operators and integer division, exactly, at the ends of each type."""

import operator

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import graphfix

from ...support import check, fix, parse, run, script
from .comparing import compare, named, pairs

TYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
# The exporter raises for most of these on integers, and rounds `>>` towards zero.
FORCE = ["bitwise_and", "bitwise_or", "bitwise_not", "__and_", "__or_", "__xor_", "__lshift_", "__rshift_"]
FORCE += ["bitwise_left_shift", "bitwise_right_shift"]
LOGIC = named("bitwise_and bitwise_or bitwise_xor") | {
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "~": lambda a, b: ~a,
}
SHIFTS = named("bitwise_left_shift bitwise_right_shift") | {"<<": operator.lshift, ">>": operator.rshift}


def extremes(dtype):
    limits = torch.iinfo(dtype)
    small = [0, 1, 2, 7, 8, 15, 16, 30, 31, 32, 33, 62, 63, 64, 65, 127]
    return torch.cat(
        [
            torch.tensor([*small, *(-n for n in small), limits.min, limits.min + 1, limits.max]).to(dtype),
            torch.randint(limits.min, limits.max, [30], dtype=dtype),
        ]
    )


@pytest.mark.parametrize("opset", [10, 11, 18])
@pytest.mark.parametrize("dtype", TYPES)
def test_every_integer_type(dtype, opset):
    x = extremes(dtype)
    nodes = compare(LOGIC | SHIFTS, x[:, None], x, opset=opset, force=FORCE)
    assert ("BitwiseXor" in nodes) == (opset == 18)


@pytest.mark.parametrize("other", [torch.bool, torch.uint8, torch.int64])
def test_bool_is_promoted(other):
    compare(LOGIC, torch.tensor([[True], [False]]), torch.tensor([0, 1, 6]).to(other), force=FORCE)


@settings(max_examples=25)
@given(
    st.sampled_from(TYPES),
    st.integers(-(2**63), 2**63 - 1)
    | st.builds(lambda a, b: 2**a - 2**b, *[st.integers(0, 63)] * 2).map(lambda n: max(n, -(2**63))),
    st.integers(-1, 65),
)
def test_any_constant(dtype, mask, count):
    masks = torch.tensor([mask, mask // 3]).to(dtype)
    mask = masks[0].item()
    functions = {
        "&": lambda x: x & mask,
        "|": lambda x: mask | x,
        "^": lambda x: x ^ mask,
        "& many": lambda x: x[:, None] & masks,
        "<<": lambda x: x << count,
        ">>": lambda x: x >> count,
        "of a number": lambda x: torch.bitwise_right_shift(mask, x),
    }
    compare(functions, extremes(dtype), force=FORCE)


def test_a_constant_mask_needs_no_table_and_no_division():
    nodes = compare({"&": lambda x: x & 255}, extremes(torch.int64), force=FORCE)
    assert nodes == {"Cast": 2, "BitShift": 2, "Sub": 1}


def test_sizes_in_a_script():
    def function(x: torch.Tensor):
        return x[: (x.size(0) ^ 5) >> 1]

    check(script(function), torch.randn(9), torch.randn(14), opset=11, force=FORCE)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64", "int64"])
@pytest.mark.parametrize("constant", [False, True])
def test_standard_nodes_that_are_too_new(dtype, constant):
    limits = np.iinfo(dtype)
    a = np.array([limits.max, limits.max - 77, limits.min, limits.max // 3], dtype)
    b = np.array([1, limits.bits - 1, 3, limits.bits], dtype)
    values = f"<{dtype}[4] a = {{{', '.join(map(str, a))}}}, {dtype}[4] b = {{{', '.join(map(str, b))}}}>"
    model = parse(
        f"""g ({"" if constant else f"{dtype}[4] a, {dtype}[4] b"})
        => ({", ".join(f"{dtype}[4] {name}" for name in "pqrstu")}) {values if constant else ""} {{
            p = BitwiseAnd(a, b)  q = BitwiseOr(a, b)  s = BitwiseNot(a)  r = BitwiseXor(a, s)
            t = BitShift<direction="LEFT">(a, b)  u = BitShift<direction="RIGHT">(a, b)
        }}""",
        opset=10,
    )
    actual = run(fix(model), *(() if constant else (a, b)))
    np.testing.assert_array_equal(actual, [a & b, a | b, a ^ ~a, ~a, a << b, a >> b])


def test_floats_are_refused():
    with pytest.raises(graphfix.GraphFixError, match="integers or bool"):
        graphfix.fix(parse("g (float[2] x) => (float[2] y) { y = org.pytorch.aten.bitwise_and(x, x) }"))


@pytest.mark.parametrize("dtype", TYPES)
def test_quotients_and_divisors(dtype):
    x = extremes(dtype)
    x = x[x != torch.iinfo(dtype).min] if dtype.is_signed else x
    functions = named("floor_divide remainder fmod") | {
        mode: lambda a, b, mode=mode: torch.div(a, b, rounding_mode=mode) for mode in ("floor", "trunc")
    }
    compare(functions, x[:, None], x[x != 0], force=["floor_divide", "remainder", "fmod", "div"])
    compare(named("gcd lcm"), x[:, None], x)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16])
def test_narrow_arithmetic_before_opset_14(dtype):
    functions = {"+": operator.add, "-": operator.sub, "*": operator.mul, "neg": lambda a, b: -a}
    compare(functions, *pairs(extremes(dtype).tolist(), dtype))


@pytest.mark.parametrize("name", ["bitwise_and", "bitwise_or", "bitwise_xor"])
def test_an_empty_operand(name):
    a, b = torch.ones(1, dtype=torch.int64), torch.ones(4, 0, 2, dtype=torch.int64)
    nodes = f"y = org.pytorch.aten.{name}(a, b)"
    model = fix(parse(f"g (int64[1] a, int64[4,0,2] b) => (int64[4,0,2] y) {{ {nodes} }}"))
    np.testing.assert_array_equal(run(model, a, b)[0], getattr(torch, name)(a, b).numpy(), strict=True)
