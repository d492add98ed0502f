"""The tensors that stand in for Python's numbers while tracing, so that sizes and items stay dynamic.

`kind_of` tells whether a tensor is one, `as_number` makes one, and `as_tensor` undoes that.
"""

import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...trees import tensors
from ..places import GRAPHFIX, is_in
from . import arithmetic
from .graphs import C, plainly, untraced

_DTYPES: dict[type, torch.dtype] = {bool: torch.bool, int: torch.int64, float: torch.float64}
_KINDS = {dtype: kind for kind, dtype in _DTYPES.items()}
_INT64 = range(-(2**63), 2**63)
_MAX_FACTOR = 2**10
_DOUBLES = (torch.float64, torch.complex128, float)
_KEEPING = ("double", "clone", "detach")
_PROMOTING = {"add", "sub", "mul", "div", "truediv", "floordiv", "floor_divide", "mod", "remainder", "pow"}
_PROMOTING |= {f"r{name}" for name in _PROMOTING} | {"fmod", "where", "clamp", "clamp_min", "clamp_max"}


class Number(Tensor):
    """A 0-d tensor of bool, int64 or float64, with Python's arithmetic.

    It has a tensor's methods too, since libraries call those on sizes while they are traced.
    """

    ratio: tuple[Tensor, int] | None = None
    """The whole numbers of which a float is the quotient. Rounding that is then a formula of sizes."""
    single: Tensor | None = None
    """A float as float32, if that can be had without float64, which many runtimes are slow at or lack."""
    is_single = False
    """Whether that is all of it."""
    is_natural = False
    """Whether it cannot be negative, for a reason that the engine would not find."""
    is_users = False
    """Whether it is a comparison that the model made, rather than PyTorch."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` asks this too, and so answers the model as in eager."""
        return Number if is_in(sys._getframe(1), GRAPHFIX) else kind_of(self) or Number

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        with C.DisableTorchFunctionSubclass():
            return _call_weakly(func, args, kwargs or {})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc.__name__ in arithmetic.FORMULAS:
            return compute(ufunc, *inputs)
        return getattr(ufunc, method)(*map(frozen, inputs), **kwargs)

    def __round__(self, digits: Any = None) -> Any:
        if digits is None:
            return compute(round, self)
        if kind_of(self) is float and not 0 <= frozen(digits) <= arithmetic.MAX_DIGITS:
            return round(frozen(self), digits)
        formula = partial(arithmetic.round_to_digits, digits=frozen(digits))
        return compute(lambda x: round(x, frozen(digits)), self, formula=formula)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def bit_length(self) -> Any:
        return compute(int.bit_length, self)

    def astype(self, dtype: Any) -> Any:
        """For what is a NumPy scalar in eager."""
        if np.dtype(dtype) in (np.int64, np.float64):
            return compute(int if np.dtype(dtype) == np.int64 else float, self)
        return np.asarray(frozen(self)).astype(dtype)[()]

    def __copy__(self) -> "Number":
        return self

    def __deepcopy__(self, memo: Any) -> "Number":
        return self

    def is_integer(self) -> Any:
        return self % 1 == 0


def kind_of(x: object) -> type | None:
    """`bool`, `int` or `float` if it stands in for such a number, and else None."""
    if type(x) is not Number:
        return None
    with C.DisableTorchFunction():
        return _KINDS[x.dtype]


def as_number(x: Tensor) -> Number:
    """A stand-in for this traced 0-d tensor, which must not be written to afterwards."""
    with C.DisableTorchFunction():
        kind = bool if x.dtype == torch.bool else float if x.is_floating_point() else int
        number: Number = _alias(_cast(as_tensor(x), _DTYPES[kind]), Number)
        if x.dtype == torch.float32:
            number.single, number.is_single = x, True
        return number


def as_tensor(x: Tensor) -> Tensor:
    """A stand-in as a plain tensor, which is the same value in the trace. Any other is left as it is."""
    return _alias(x, Tensor) if type(x) is Number else x


def example_of(x: Any) -> Any:
    """The number that a stand-in is in this run. No reading is noted, so nothing may depend on it."""
    with untraced(), C.DisableTorchFunction():
        return x.item() if type(x) is Number else x


def frozen(x: Any) -> Any:
    """The number that a stand-in is in this run, which becomes a guard or, for a bool, a branch."""
    return kind(x) if (kind := kind_of(x)) else x


def is_integer(x: object) -> bool:
    """Whether it is a tensor that PyTorch takes for an integer, as a stand-in for one is."""
    return isinstance(x, Tensor) and x.ndim == 0 and x.dtype in (torch.int32, torch.int64)


def is_scalar(x: object) -> bool:
    """Whether it is a real number in eager."""
    return isinstance(x, Number | int | float | np.integer | np.floating | np.bool_)


def compute(function: Callable[..., Any], *args: Any, formula: arithmetic.Formula | None = None) -> Any:
    """Python's function of these numbers, by its formula. What no tensor can hold is frozen."""
    examples = list(map(example_of, args))
    kinds = list(map(_kind, [*examples, function(*examples)]))
    if None in kinds or not C._get_tracing_state():
        return function(*map(frozen, args))
    name, kind = function.__name__, kinds[-1] or float
    common = _DTYPES[float if float in kinds else int if int in kinds else bool]
    with C.DisableTorchFunction():
        if (ratio := getattr(args[0], "ratio", None)) and name in arithmetic.OF_RATIOS:
            whole = arithmetic.OF_RATIOS[name](*ratio)
            number = as_number(_cast(whole, _DTYPES[kind]))
            number.ratio = (whole, 1) if kind is float else None
            return number
        formula = formula or arithmetic.FORMULAS[name]
        if name == "truediv" and type(args[0]) is not Number and args[0] == 1:
            formula = arithmetic.reciprocal
        number = as_number(_cast(formula(*(_operand(x, common) for x in args)), _DTYPES[kind]))
        number.is_natural = _is_natural(name, *args)
        if kind is float:
            number.ratio = _ratio(name, *args)
        if kind is float and name in arithmetic.ROUNDED_ONCE and all(map(_is_single, args)):
            number.single = arithmetic.FORMULAS[name](*(_operand(x, torch.float32) for x in args))
            number.is_single = number.ratio is not None and number.ratio[1].bit_count() == 1
        return number


def _operand(x: Any, dtype: torch.dtype) -> Tensor:
    if type(x) is not Number:
        return plainly(torch.tensor, x, dtype=dtype)  # type: ignore[no-any-return]
    return x.single if dtype == torch.float32 and x.single is not None else _cast(as_tensor(x), dtype)


def _is_natural(name: str, x: Any, *others: Any) -> bool:
    """As the exponent of the next power of two is."""
    if name in ("log", "log2", "log10"):
        return kind_of(x) is int and all(type(base) is not Number and base > 1 for base in others)
    is_rounding = name == "int" or name in arithmetic.ROUNDINGS
    return name == "bit_length" or (is_rounding and getattr(x, "is_natural", False))


def _is_single(x: Any) -> bool:
    if type(x) is Number:
        return x.is_single or kind_of(x) is not float
    return bool(abs(x) < 2**24 and float(np.float32(x)) == x)


def _ratio(name: str, n: Any, constant: Any = 1, *_: Any) -> tuple[Tensor, int] | None:
    """Of a whole number's product or quotient with a constant of few bits, which is rounded only once."""
    n, constant = (constant, n) if name == "mul" and type(n) is not Number else (n, constant)
    if name not in ("float", "mul", "truediv") or type(n) is not Number or type(constant) not in (int, float):
        return None
    if not 0 < constant < math.inf:
        return None
    whole, divisor = (as_tensor(n), 1) if kind_of(n) is int else n.ratio or (n, 0)
    above, below = constant.as_integer_ratio()[:: -1 if name == "truediv" else 1]
    if divisor != 1 or above > _MAX_FACTOR or below > _MAX_FACTOR**2:
        return None
    return whole * above if above > 1 else whole, below


def map_numbers(change: Callable[[Number], Any], tree: Any) -> Any:
    """In arguments, which nest only in lists, tuples and a dict of keywords."""
    if type(tree) is Number:
        return change(tree)
    if type(tree) is dict:
        return {key: map_numbers(change, x) for key, x in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map_numbers(change, x) for x in tree)
    return tree


def _call_weakly(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A number widens no tensor, and a tensor made of floats alone has the default type."""
    name, given = getattr(func, "__name__", "").strip("_"), [*args, *kwargs.values()]
    if name == "get" or not C._get_tracing_state():
        return func(*args, **kwargs)
    others = [x for x in tensors(given).values() if type(x) is not Number]
    types = [*given, *(x.dtype for x in others)]
    is_double = name in _KEEPING or any(x is double for x in types for double in _DOUBLES)

    def weakened(n: Number) -> Tensor:
        if others and name in _PROMOTING and not any(x.ndim for x in others):  # Among those, the widest wins.
            return _operand(n, torch.result_type(others[-1], example_of(n)))
        is_narrowed = kind_of(n) is float and others and not is_double
        return _operand(n, torch.get_default_dtype()) if is_narrowed else n

    result = func(*map_numbers(weakened, tuple(args)), **map_numbers(weakened, kwargs))
    is_widened = not (others or is_double) and isinstance(result, Tensor) and result.dtype == torch.float64
    is_of_floats = is_widened and float in map(kind_of, tensors(given).values())
    return result.to(torch.get_default_dtype()) if is_of_floats else result


def _kind(value: Any) -> type | None:
    value = value.item() if isinstance(value, np.generic) else value
    kind = next((kind for kind in _DTYPES if isinstance(value, kind)), None)
    return None if kind is int and int(value) not in _INT64 else kind


def _cast(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x if x.dtype == dtype else x.to(dtype)


def _alias(x: Tensor, kind: type[Tensor]) -> Any:
    with untraced(), C.DisableTorchFunction():
        alias = x.detach().as_subclass(kind)
    if C._get_tracing_state():
        C._set_value_trace(alias, C._get_value_trace(x))
    return alias


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*args: Any) -> Any:
        args = args[::-1] if reflected else args
        if not all(map(is_scalar, args)):  # A tensor or a list then has its turn, as beside a real number.
            is_complex = any(isinstance(x, complex) for x in args)
            return function(*map(frozen, args)) if is_complex else NotImplemented
        is_power = function is operator.pow and float not in map(_kind, map(example_of, args))
        if is_power and not getattr(args[1], "is_natural", False) and args[1] < 0:
            args = compute(float, args[0]), args[1]  # The sign decides the type, so that is a branch.
        return compute(function, *args)

    return method


for _name, _function in (arithmetic.BINARY | arithmetic.OTHER_OPERATORS).items():
    setattr(Number, f"__{_name.rstrip('_')}__", _operator(_function))
for _name, _function in arithmetic.BINARY.items():
    setattr(Number, f"__r{_name.rstrip('_')}__", _operator(_function, reflected=True))
    setattr(Number, f"__i{_name.rstrip('_')}__", _operator(_function))  # It must not change its other names.
for _function in (math.ceil, math.floor, math.trunc):
    setattr(Number, f"__{_function.__name__}__", _operator(_function))
