"""Making a rule for real tensors serve complex ones too."""

import functools
import inspect
import operator
import typing
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any, TypeAlias

from ..tensors.complex import Complex
from ..tensors.functions import full
from ..tensors.tensor import Dim, Tensor
from ..trees import leaves, refilled

_Function: TypeAlias = Callable[..., Any]
_Lift: TypeAlias = Callable[[Callable[[Sequence[Any]], Any], Sequence[Any]], Any]


def linear(*names: str) -> Callable[[_Function], _Function]:
    """The function is linear in these parameters taken together, so it is applied to each half.

    They may be tensors, numbers or lists of them. A real one has a zero imaginary half.
    """

    def lift(call: Callable[[Sequence[Any]], Any], operands: Sequence[Any]) -> Any:
        real = [x.real if _is_complex(x) else x for x in operands]
        a, b = call(real), call(list(map(_imaginary_half, operands)))
        return refilled(_items, a, map(Complex, _flatten(a), _flatten(b)))

    return _lifter(names, lift)


def multilinear(*names: str) -> Callable[[_Function], _Function]:
    """The function is linear in each of these parameters (or each item of a list) alone, as a product is."""

    def lift(call: Callable[[Sequence[Any]], Any], operands: Sequence[Any]) -> Any:
        index = next((index for index, x in enumerate(operands) if _is_complex(x)), None)
        if index is None:
            return call(operands)
        z, before, after = operands[index], operands[:index], operands[index + 1 :]
        a, b = (lift(call, [*before, half, *after]) for half in (z.real, z.imag))
        return Complex(a.real - b.imag, a.imag + b.real) if isinstance(a, Complex) else Complex(a, b)

    return _lifter(names, lift)


def _lifter(names: Sequence[str], lift: _Lift) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)
        if unknown := set(names) - set(signature.parameters):
            raise TypeError(f"{function.__name__} has no parameter {min(unknown)!r}")

        @functools.wraps(function)
        def lifted(*args: Any, **kwargs: Any) -> Any:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            given = [bound.arguments[name] for name in names]
            operands = _flatten(given)
            if not any(map(_is_complex, operands)):
                return function(*args, **kwargs)

            def call(halves: Sequence[Any]) -> Any:
                bound.arguments.update(zip(names, refilled(_items, given, halves), strict=True))
                return function(*bound.args, **bound.kwargs)

            return lift(call, operands)

        hints = typing.get_type_hints(function, include_extras=True)
        lifted.__annotations__ = {name: _widened(h) if name in names else h for name, h in hints.items()}
        return lifted

    return decorate


def _is_complex(x: Any) -> bool:
    return isinstance(x, Complex | complex)


def _imaginary_half(x: Any) -> Any:
    if isinstance(x, Tensor):
        return full(x.shape, 0, x.dtype)
    return x.imag if _is_complex(x) else type(x)(0)


def _items(tree: Any) -> dict[int, Any] | None:
    """An argument that is left out has no leaves."""
    return dict(enumerate(tree or ())) if isinstance(tree, list | tuple | None) else None


def _flatten(tree: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(_items, tree)]


def _widened(hint: Any) -> Any:
    """The annotation, with `Complex` allowed wherever `Tensor` is."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if hint is Tensor:
        return Tensor | Complex
    if origin is None or hint == Dim:
        return hint
    widened = tuple(map(_widened, members))
    return functools.reduce(operator.or_, widened) if origin in (typing.Union, UnionType) else origin[widened]
