"""Elementwise operators, by type, by broadcast, and at extreme values."""

from itertools import product

import numpy as np
from onnx import helper

from .form import FLOATS, INTEGERS, NUMBERS, TYPES, const, data, floats, node, weight

_SMOOTH = """Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
IsInf IsNaN LeakyRelu Log Mish Reciprocal Round Selu Shrink Sigmoid Sin Sinh Softplus Softsign Sqrt Tan Tanh
ThresholdedRelu""".split()  # noqa: SIM905
_CLAMPING = "Abs Celu Elu Exp HardSigmoid LeakyRelu Relu Selu Sigmoid Sign Softplus Tanh Max Min".split()  # noqa: SIM905
"""Their kernels clamp or compare, and ONNX leaves it to the runtime what a NaN becomes there."""
_SIGNED = ("Abs", "Neg", "Sign", "Relu")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "Mod")
_COMPARISONS = ("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
_DOMAINS = {
    "Acos": (-1, 1),
    "Asin": (-1, 1),
    "Atanh": (-0.9, 0.9),
    "Acosh": (1, 9),
    "Log": (0.1, 9),
    "Sqrt": (0, 9),
}
_BROADCASTS = [((), ()), ((), (3,)), ((2, 3), ()), ((2, 1), (3,)), ((2, 1, 3, 1, 2, 1), (4, 1, 2, 1, 3))]
_BROADCASTS += [((2, 3, 4, 5), (3, 1, 1)), ((1,), (1, 1)), ((0, 3), (3,)), ((2, 0), (1,))]
_LARGE = np.array([2**24 + 1, -(2**24) - 3, 2**30 + 7, 5])


def unary():
    for op in (*_SMOOTH, *_SIGNED):
        low, high = _DOMAINS.get(op, (None, None))
        for dtype in NUMBERS if op in _SIGNED else FLOATS:
            yield node(op, data(3, 11, dtype=dtype, low=low, high=high), opset=20)
        for shape in (), (0, 3), (2, 1, 2, 1, 2, 3):
            yield node(op, data(*shape, low=low, high=high), opset=20)
        # Nineteen copies reach both the vector loop and its tail.
        for note, values in (
            ("large", [-200, -30, 30, 200]),
            ("infinite", [-np.inf, np.inf]),
            ("NaN", [np.nan, 1]),
        ):
            if (note == "NaN" and op in _CLAMPING) or (note, op) == ("infinite", "Mish"):  # It has -inf * 0.
                continue
            yield node(op, np.tile(floats(*values), 19), opset=20, note=note)
    for op in "Round", "Floor", "Ceil":
        yield node(op, np.tile(floats(-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 3e9, -3e9), 5), note="halves")
        yield node(op, floats(-0.5, 0.5, 2.5), note="few halves")
    for op in "Sin", "Cos":
        yield node(op, data(40, low=-3e4, high=3e4), note="many turns")
    for op in "Log", "Sqrt", "Reciprocal", "Sign":
        yield node(op, np.tile(floats(0, 1), 19), note="zero")
    for op, dtype in product(_SIGNED, ("int32", "int64")):
        yield node(op, _LARGE.astype(dtype), note="large")
    x = data(3, 11)
    for op in "Celu", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Selu":
        yield node(op, x, alpha=1.5)
    yield node("Selu", x, alpha=0.5, gamma=2.0)
    yield node("HardSigmoid", x, alpha=0.5, beta=0.6)
    yield node("Shrink", x, lambd=1.5, bias=1.0)
    yield node("Gelu", x, approximate="tanh", opset=20)
    for key in "detect_negative", "detect_positive":
        yield node("IsInf", floats(np.inf, -np.inf, 1, np.nan), **{key: 0})
    yield node("Not", data(3, 5, dtype="bool"))
    yield from (node("BitwiseNot", data(3, 5, dtype=dtype), opset=18) for dtype in INTEGERS)


def binary():
    for op in (*_ARITHMETIC, *_COMPARISONS):
        options = {"fmod": 1} if op == "Mod" else {}
        for dtype in NUMBERS:
            a = data(3, 7, dtype=dtype, low=1 if op == "Pow" else None)
            yield node(op, a, data(7, dtype=dtype, low=1, high=4), **options)
        for first, second in _BROADCASTS:
            yield node(op, data(*first, low=0.5), data(*second, low=1), **options)
        yield node(op, weight(3, 1, low=0.5), data(2, 3, 4, low=1), **options)
        yield node(op, data(2, 3, 4, 4, low=0.5), weight(4, low=1), **options)
        special = np.tile(floats(np.inf, -np.inf, 0, 2), 5)
        yield node(op, special[:, None], special, note="infinite", **options)
        if op not in _CLAMPING:
            yield node(
                op, np.tile(floats(np.nan, 1), 9), np.tile(floats(1, np.nan), 9), note="NaN", **options
            )
    for op, dtype in product((*_ARITHMETIC[:6], "Mod", *_COMPARISONS), ("int32", "int64")):
        other = _LARGE + np.array([-1, 1, 0, 1]) if op in ("Min", "Max", *_COMPARISONS) else [7, 3, 1, -2]
        yield node(op, _LARGE.astype(dtype), np.array(other, dtype), note="large")
    for op, dtype in product(("Add", "Sub", "Mul"), ("int8", "uint8", "int16", "uint16", "int32")):
        limits = np.iinfo(dtype)
        yield node(op, np.array([limits.max, limits.min, 3], dtype), np.array([2, 3, 5], dtype), note="wraps")
    for dtype, fmod in product(("int64", "int32", "int8", "uint8"), (0, 1)):
        a, b = np.array([-7, 7, -7, 7, 6, 0]), np.array([3, -3, -3, 3, -3, 2])
        yield node("Mod", a.astype(dtype), b.astype(dtype), fmod=fmod, note="signs")
        yield node("Mod", a.astype(dtype), const(3, dtype), fmod=fmod, note="signs")
    for dtype, divisor in product(("int64", "int32"), (2, -2, 3)):
        yield node("Div", data(20, dtype=dtype), const(divisor, dtype))
    yield node("Mod", floats(-7.5, 7.5, -7.5, 1e6), floats(2, -2, -2, 7), fmod=1, note="signs")
    for exponent in 0.0, 1.0, 2.0, 3.0, -1.0, -2.0, 0.5, 2, 3:
        yield node("Pow", data(3, 11), exponent)
    for base, power in product(("float32", "int32", "int64"), ("float32", "int32", "int64")):
        yield node("Pow", data(9, dtype=base), np.arange(9).astype(power) % 4, note="mixed")
    yield node("Pow", np.array([8897, -3]), 2, note="large")
    for op in "And", "Or", "Xor", "Equal":
        yield node(op, data(3, 1, dtype="bool"), data(2, 1, 7, dtype="bool"))
        yield node(op, data(3, 5, dtype="bool"), True)
    for dtype in INTEGERS:
        a, b = data(3, 5, dtype=dtype), data(5, dtype=dtype, low=0, high=4)
        yield from (node(f"Bitwise{op}", a, b, opset=18) for op in ("And", "Or", "Xor"))
        yield from (node("BitShift", a, b, direction=way) for way in ("LEFT", "RIGHT"))
    for shape in (3, 1, 1), (1,), (), (5,), (3,), (2, 3, 1, 1), (1, 3, 1, 1), (5, 3):
        x = data(2, 3, 5, 5 if shape == (5,) else 3)
        yield from (node("PRelu", x, make(*shape)) for make in (data, weight))
    yield node("PRelu", data(4, 3), weight(3))
    yield node("PRelu", data(2, 3, 4), weight(3, 1))
    yield node("PRelu", data(4), weight(1))


def others():
    for op, shapes in product(
        ("Sum", "Mean", "Max", "Min"), ([(3,)], [(2, 3)] * 2, [(3,), (2, 1), (4, 1, 1)])
    ):
        yield node(op, *(data(*shape, low=-index) for index, shape in enumerate(shapes)))
    for dtype in TYPES:
        yield node("Where", data(3, 1, dtype="bool"), data(3, 4, dtype=dtype), data(4, dtype=dtype))
    for first, second in _BROADCASTS:
        yield node("Where", data(*first, dtype="bool"), data(*second), 2.0)
    yield node(
        "Where", np.array([True, False] * 9), np.tile(floats(1, np.nan), 9), np.tile(floats(np.inf, 2), 9)
    )
    for dtype in NUMBERS:
        x, low, high = data(3, 7, dtype=dtype), np.array(1, dtype), np.array(2, dtype)
        yield from (node("Clip", x, *bounds) for bounds in [(const(low), const(high)), (low, high)])
    x, low, high = data(3, 7), np.array(-1, "f"), np.array(1, "f")
    for bounds in (
        (),
        (low,),
        (None, high),
        (-1.0,),
        (None, 1.0),
        (1.0, -1.0),
        (high, low),
        (-1.0, high),
        (0.0, 6.0),
    ):
        yield node("Clip", x, *bounds)
    yield node("Clip", _LARGE, 0, 2**30 + 1, note="large")
    yield node("Clip", x, min=-1.0, opset=10)
    for source, result in product(TYPES, TYPES):
        to = helper.np_dtype_to_tensor_dtype(np.dtype(result))
        yield node("Cast", data(3, 7, dtype=source, low=0 if result[0] == "u" else None), to=to)
    yield from (
        node("Cast", floats(0.4, -0.4, 0, np.nan, 256, -1), to=9, note=note) for note in ["fractions"]
    )
    yield node("Cast", np.array([256, -1, 0, 2**16]), to=9, note="large")
    yield from (node("Cast", np.array([300, -200, 70000]), to=to, note="wraps") for to in (2, 3, 5))
    yield from (
        node("Cast", _LARGE.astype(dtype), to=to, note="large") for dtype, to in [("int32", 7), ("int64", 6)]
    )
    yield node("CastLike", x, data(2, dtype="int32"))
    for dtype in TYPES:
        yield node("Identity", data(2, 3, dtype=dtype))
    yield from (node("Dropout", x, 0.5, outputs=count) for count in (1, 2))


FAMILIES = [unary, binary, others]
