"""Python's and NumPy's functions of numbers, as formulas on 0-d tensors of bool, int64 or float64."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import torch
from torch import Tensor

Formula: TypeAlias = Callable[..., Tensor]

MAX_DIGITS = 11
"""A greater power of ten has too many bits for an exact product with half of a float."""
_HALVING = 2.0**27 + 1


def _extreme(of_integers: Formula, wins: Formula, *numbers: Tensor) -> Tensor:
    """Python keeps the first unless another beats it, so a NaN stays only if it comes first."""
    if not numbers[0].is_floating_point():
        return reduce(of_integers, numbers)
    return reduce(lambda best, x: torch.where(wins(x, best), x, best), numbers)


def _logarithm(base: float, x: Tensor) -> Tensor:
    """A runtime has only the natural one, whose quotient misses the whole numbers."""
    near = x.log() / math.log(base)
    return torch.where(base ** near.round() == x, near.round(), near)


def _isqrt(n: Tensor) -> Tensor:
    near = n.double().sqrt().long()
    return near - (near * near > n).long()


def _bit_length(n: Tensor) -> Tensor:
    near = n.abs().double().clamp(min=1).log2().round().long()
    return near + (2**near <= n.abs()).long()


def reciprocal(one: Tensor, x: Tensor) -> Tensor:
    """onnxruntime would make `y / x` of `1 / x * y`, which rounds otherwise."""
    return (one * 2) / (x * 2)


def round_to_digits(x: Tensor, digits: int) -> Tensor:
    """Python rounds the exact product. So what seems a tie is decided by the product's error (Dekker's)."""
    if not x.is_floating_point():
        return (x.double() / 10**-digits).round().long() * 10**-digits if digits < 0 else x
    scale, spread = 10.0**digits, x * _HALVING
    product, high = x * scale, spread - (spread - x)
    error = (high * scale - product) + (x - high) * scale
    is_tie = product - product.floor() == 0.5
    return torch.where(is_tie, product + error.sign() / 4, product).round() / scale


def _by_name(module: Any, names: str) -> dict[str, Formula]:
    return {name: getattr(module, name) for name in names.split()}


BINARY = _by_name(operator, "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor")
OTHER_OPERATORS = _by_name(operator, "eq ne lt le gt ge neg pos abs invert")
ROUNDINGS = _by_name(torch, "ceil floor trunc round")
MATH = _by_name(torch, "sqrt exp expm1 log1p sin cos tan asin acos atan atan2 sinh cosh tanh hypot erf")
MATH |= _by_name(torch, "pow fmod copysign isnan isinf isfinite")
MATH |= {
    "fabs": torch.abs,
    "log": lambda x, base=None: x.log() if base is None else x.log() / base.log(),
    "log2": partial(_logarithm, 2.0),
    "log10": partial(_logarithm, 10.0),
    "isqrt": _isqrt,
    "gcd": lambda *numbers: reduce(torch.gcd, numbers).abs(),
    "lcm": lambda *numbers: reduce(torch.lcm, numbers).abs(),
}
FORMULAS = MATH | BINARY | OTHER_OPERATORS | ROUNDINGS
FORMULAS |= {
    "int": lambda x: x,
    "float": lambda x: x,
    "min": partial(_extreme, torch.minimum, torch.lt),
    "max": partial(_extreme, torch.maximum, torch.gt),
    "bit_length": _bit_length,
}
"""By the function's name. The operands have one type, and the result is cast to the one that Python gives."""

ROUNDED_ONCE = {"add", "sub", "mul", "truediv", "pow", "sqrt", "neg", "abs", "min", "max", "float"}
"""Of operands that float32 holds, these give in float32 what Python's result rounds to."""

OF_RATIOS: dict[str, Formula] = {
    "ceil": lambda a, b: (a + (b - 1)) // b,
    "floor": operator.floordiv,
    **dict.fromkeys(("int", "trunc"), partial(torch.div, rounding_mode="trunc")),
}
"""The roundings of a quotient of integers, whose divisor is a positive constant."""

_UFUNCS = {"subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv"}
_UFUNCS |= {"remainder": "mod", "power": "pow", "negative": "neg", "absolute": "abs", "rint": "round"}
_UFUNCS |= {"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt"}
_UFUNCS |= {"greater_equal": "ge", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2"}
FORMULAS |= {name: FORMULAS[own] for name, own in _UFUNCS.items()}
FORMULAS |= _by_name(torch, "minimum maximum square sign")
