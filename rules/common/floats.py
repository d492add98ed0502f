"""What the elementwise rules share: the type to compute in, signs, and the functions that ONNX lacks near 0.

The sign of a zero is applied by a product, since onnxruntime's Where can drop it.
"""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias, TypeGuard, TypeVar

import numpy as np

from graphfix.language import Complex, Tensor, maximum, minimum, op, promote, tensor

from ..elementwise.complex import AnyTensor
from .dtypes import working_type

Real: TypeAlias = Tensor | bool | int | float
Operands = ParamSpec("Operands")
Result = TypeVar("Result", bound=AnyTensor)


def floating(function: Callable[..., Result]) -> Callable[..., Result]:
    """The function gets its tensors in one type, float32 or float64, and its result has PyTorch's type.

    A number may stand for any of them.
    """
    signature, hints = inspect.signature(function), typing.get_type_hints(function, include_extras=True)
    names = [name for name in signature.parameters if hints[name] in (Tensor, Tensor | None, AnyTensor)]

    @functools.wraps(function)
    def promoted(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        given = {name: x for name in names if (x := bound.arguments.get(name)) is not None}
        if not any(isinstance(x, Tensor | Complex) for x in given.values()):
            # One of them was a 0-d constant, which reads as a number if it is float64.
            given = {name: tensor(np.array(x)) for name, x in given.items()}
        dtype = promote(*(x.real if isinstance(x, Complex) else x for x in given.values()), floating=True)[
            0
        ].dtype
        working = working_type(dtype)
        for name, x in given.items():
            bound.arguments[name] = x.to(working) if isinstance(x, Complex) else tensor(x, working)
        return function(*bound.args, **bound.kwargs).to(dtype)

    promoted.__annotations__ = {name: hint | Real if name in names else hint for name, hint in hints.items()}
    return promoted


def rounded_once(function: Callable[Operands, AnyTensor]) -> Callable[Operands, AnyTensor]:
    """A half result is computed in float32, as by PyTorch's kernel, since a step on the way may overflow."""

    @functools.wraps(function)
    def wrapped(*args: Operands.args, **kwargs: Operands.kwargs) -> AnyTensor:
        given = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor | Complex)]
        real = [x for x in given if isinstance(x, Tensor)]
        if len(real) < len(given) or not any(map(is_half, real)) or not is_half(like := promote(*real)[0]):
            return function(*args, **kwargs)

        def wide(x: Any) -> Any:
            return x.to(np.float32) if isinstance(x, Tensor) else x

        return function(*map(wide, args), **{name: wide(x) for name, x in kwargs.items()}).to(like.dtype)

    return wrapped


def widened(x: Tensor) -> Tensor:
    """In a type of at least 32 bits. Old opsets and onnxruntime lack many operators for narrower ones."""
    return x if x.dtype.itemsize >= 4 else x.to(np.float32 if x.is_floating else np.int32)


def is_half(x: object) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.is_floating and x.dtype.itemsize == 2


def is_finer_scalar(other: object, x: Tensor) -> TypeGuard[Real]:
    """Whether PyTorch multiplies or divides this half tensor by it in float32, rather than round it first."""
    if isinstance(other, Tensor):
        return other.ndim == 0 and other.dtype != x.dtype and (x.ndim > 0 or not other.is_floating)
    return isinstance(other, int | float)


def clip(x: Tensor, least: float, most: float) -> Tensor:
    """onnxruntime has no float64 Clip before opset 12."""
    return minimum(maximum(x, least), most)


def is_finite(x: Tensor) -> Tensor:
    return abs(x) < np.inf


def has_minus(x: Tensor) -> Tensor:
    """The sign bit, but for that of NaN. Only the reciprocal shows that of a zero."""
    return x + 1 / x < 0


def unit_sign(x: Tensor) -> Tensor:
    """1 or -1, by the sign bit."""
    return 1 - 2 * has_minus(x).to(x.dtype)


def reflected(part: Tensor, flip: Tensor, whole: float) -> Tensor:
    """`whole - part` where `flip` holds, for a part from 0 to `whole`. It is far quicker than a Where."""
    return abs(flip.to(part.dtype) * whole - part)


def log_one_plus(x: Tensor) -> Tensor:
    """log(1 + x). The second term makes up for what rounding took from the sum, and is 0 for a large x."""
    small = clip(x, -0.5, 1)
    rounded = 1 + small
    return op.Log(1 + x) + (small - (rounded - 1)) / rounded


def exp_less_one(x: Tensor) -> Tensor:
    """exp(x) - 1. The second term makes up for what rounding took from the power, and is 0 for a large x."""
    small = clip(x, -1, 1) * (abs(x) < 1)
    rounded = op.Exp(small)
    return op.Exp(x) - 1 + (small - op.Log(rounded)) * rounded


def times_exp(x: Tensor, exponent: Tensor) -> Tensor:
    """x · exp(exponent), in two steps since the power alone may overflow."""
    root = op.Exp(exponent / 2)
    return x * root * root
