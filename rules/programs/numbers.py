"""Python's operations on numbers that are known only at run time. A number is int64, float64 or bool."""

import operator
from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np

from graphfix.language import Refusal, Tensor, check, maximum, minimum, op, rule, tensor, where

from ..elementwise import bitwise, elementary, trigonometry


def _int(x: Tensor) -> Tensor:
    return x.to(np.int64)


def _number(x: Tensor) -> Tensor:
    return x.to(np.float64) if x.is_floating else _int(x)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    check(b != 0, "a number must not be divided by 0")
    return a / b


def _by_name(module: object, names: str) -> dict[str, Callable[..., Any]]:
    return {name: getattr(module, name) for name in names.split()}


_OF_FLOATS: dict[str, Callable[..., Any]] = {"truediv": _divide, "float": tensor}
_OF_FLOATS |= _by_name(elementary, "sqrt exp log log2 log10")
_OF_FLOATS |= _by_name(trigonometry, "sin cos tan asin acos atan sinh cosh tanh")
_OF_NUMBERS = _by_name(operator, "add sub mul floordiv mod neg abs eq ne lt le gt ge")
_OF_NUMBERS |= {
    "pos": tensor,
    "pow": elementary.pow_,
    "min": minimum,
    "max": maximum,
    "int": _int,
    "trunc": _int,
    "floor": lambda x: _int(op.Floor(x) if x.is_floating else x),
    "ceil": lambda x: _int(op.Ceil(x) if x.is_floating else x),
    "round": lambda x: _int(op.Round(x) if x.is_floating else x),
    "range_length": lambda start, stop, step: maximum(-((start - stop) // step), 0),
    "range_item": lambda index, start, step: start + index * step,
    "lshift": bitwise.left_shift,
    "rshift": bitwise.right_shift,
}
_OF_ANY: dict[str, Callable[..., Any]] = {
    "bool": lambda x: x.to(bool),
    "not_": lambda x: ~x.to(bool),
    "and_": bitwise.bitwise_and,
    "or_": bitwise.bitwise_or,
    "xor": bitwise.bitwise_xor,
    "ite": where,
}


@rule("graphfix::Python")
def python(*operands: Tensor | None, function: str) -> Tensor:
    """That function of `operator`, `math` or the built-ins. A tensor of one element counts as a number."""
    numbers = [x.reshape() for x in operands if x is not None]
    check(function != "round" or len(numbers) == 1, "a run-time number can only be rounded to an integer")
    if known := (_OF_FLOATS | _OF_NUMBERS | _OF_ANY).get(function):
        try:
            signature(known).bind(*numbers)
        except TypeError:
            raise Refusal(f"`{function}` does not take {len(numbers)} numbers") from None
    if function in _OF_FLOATS:
        return tensor(_OF_FLOATS[function](*(x.to(np.float64) for x in numbers)))
    if function in _OF_NUMBERS:
        return tensor(_OF_NUMBERS[function](*map(_number, numbers)))
    if function in _OF_ANY:
        return tensor(_OF_ANY[function](*numbers))
    raise Refusal(f"it cannot compute `{function}` of a number that is known only at run time")
