"""Turning one operand or attribute into what a parameter's annotation asks for."""

import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, cast

import numpy as np
from onnx import TensorProto

from ..builder.builder import current
from ..errors import Refusal
from ..graph.abstract import AbstractValue
from ..graph.data import Data
from ..language import Complex, Dim, Tensor, check, tensor
from ..standard.target import COMPLEX_TYPES
from ..tensors.tensor import aval_of, value_of

_Converter: TypeAlias = Callable[[Any], Any]

PYTHON_SCALARS: dict[int, type] = {TensorProto.BOOL: bool, TensorProto.INT64: int, TensorProto.DOUBLE: float}
"""The types of the 0-d constants that stand for Python's numbers."""


class ZeroDim(Tensor):
    """A 0-d constant that is known to have been a tensor."""


class _Mismatch(Exception):
    """A value is not of the kind that an annotation asks for."""


def coercer(hint: Any, name: str) -> _Converter:
    """For the parameter of this name. Raises TypeError for a bad annotation; the result raises `Refusal`."""
    convert = _converter(hint, name)

    def coerce(value: Any) -> Any:
        if isinstance(value, TensorProto | Data):
            contents = value if isinstance(value, Data) else Data(value)
            value = Tensor(current().constant(AbstractValue.of(contents.array())))
        try:
            return convert(value)
        except _Mismatch as mismatch:
            match value:
                case [int() | float() | str() as lone]:  # To TensorRT, a list of one is the same.
                    with suppress(_Mismatch):
                        return convert(lone)
            fault = str(mismatch) or f"must be {_spelling(hint)}, but is {shown(value)}"
            raise Refusal(f"`{name}` {fault}") from None

    return coerce


def _converter(hint: Any, name: str) -> _Converter:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if hint == Dim:
        return _dim
    if origin is Annotated:
        return partial(_constrained, _converter(_unconstrained(hint), name), members[1:], name)
    if origin in (typing.Union, UnionType):
        return _union(members, name)
    if origin in (list, Sequence) or (origin is tuple and members[1:] == (...,)):
        item, collect = _converter(members[0], name), tuple if origin is tuple else list
        return lambda value: collect(map(item, _items(value)))
    if origin is Literal:
        plain = _union(list(dict.fromkeys(map(type, members))), name)
        return lambda value: _require(plain(value), plain(value) in members)
    if hint in (bool, int, float, str):
        return lambda value: _scalar(value, hint)
    if hint in (Tensor, Complex):
        return _tensor if hint is Tensor else _complex
    if hint is NoneType:
        return lambda value: _require(value, value is None)
    if hint in (Any, object):
        return lambda value: value
    raise TypeError(f"a rule's parameter cannot have the type {_spelling(hint)}")


def _constrained(inner: _Converter, metadata: Sequence[Any], name: str, value: Any) -> Any:
    value = inner(value)
    for constraint in filter(callable, metadata):
        if (holds := constraint(value, name)) is not None:
            check(cast(bool, holds), f"`{name}` does not meet the condition in its annotation")
    return value


def has_dims(hint: Any, listed: bool = False) -> bool:
    listed |= typing.get_origin(hint) in (list, Sequence, tuple)
    members = typing.get_args(hint)
    return (listed and _unconstrained(hint) == Dim) or any(has_dims(x, listed) for x in members)


def _unconstrained(hint: Any) -> Any:
    if typing.get_origin(hint) is not Annotated:
        return hint
    return Dim if typing.get_args(hint)[:2] == typing.get_args(Dim) else typing.get_args(hint)[0]


def _union(members: Sequence[Any], name: str) -> _Converter:
    """Beside `Tensor`, a number type takes only what was a Python scalar."""
    options = {_unconstrained(member): _converter(member, name) for member in members}

    def convert(value: Any) -> Any:
        if Tensor in options and isinstance(value, Tensor):
            aval = aval_of(value)
            is_number = aval.data and aval.shape == () and not isinstance(value, ZeroDim)
            if is_number and (kind := PYTHON_SCALARS.get(aval.dtype)) in options:
                return options[kind](value)
            if aval.container is None and aval.dtype != TensorProto.STRING:
                return options[Tensor](value)
        explained = _Mismatch()
        for option in options.values():
            try:
                return option(value)
            except _Mismatch as mismatch:
                explained = mismatch if mismatch.args else explained
        raise explained

    return convert


def _require(value: Any, fits: bool) -> Any:
    if not fits:
        raise _Mismatch
    return value


def _tensor(value: Any) -> Tensor:
    is_numbers = isinstance(value, list) and all(type(x) in (int, float) for x in value)
    if is_numbers or isinstance(value, int | float):
        return tensor(value)
    if not isinstance(value, Tensor) or aval_of(value).container or aval_of(value).dtype in COMPLEX_TYPES:
        raise _Mismatch
    if not aval_of(value).dtype:  # It could even be complex.
        raise _Mismatch(
            "has no known type; declare the output type of the kept node before it "
            "(`setType` in its symbolic, or `value_info` in the file)"
        )
    return value


def _complex(value: Any) -> Complex:
    if isinstance(value, Tensor) and not aval_of(value).dtype and not aval_of(value).container:
        raise _Mismatch("must be complex, but a node that is kept cannot give a complex value")
    z: Complex = _require(value, isinstance(value, Complex))
    return z


def _scalar(value: Any, kind: type) -> Any:
    if isinstance(value, Tensor):
        if aval_of(value).data is None:
            raise _Mismatch(
                "must be known at conversion time, but is computed at run time; "
                "make it a constant in the model, or pin the size that it comes from with --input-shape"
            )
        value = _require(value.numpy(), value.numpy().size == 1).item()
    accepted = {str: str, float: int | float}.get(kind, int)
    return kind(_require(value, isinstance(value, accepted)))


def _dim(value: Any) -> Dim:
    if not isinstance(value, Tensor) or aval_of(value).data:
        return int(_scalar(value, int))
    x = _tensor(value)
    single = all(size == 1 or not isinstance(size, int) for size in aval_of(x).shape or ())
    _require(x, x.dtype.kind in "iu" and single)
    return x.to(np.int64).reshape()


def _items(value: Any) -> list[Any]:
    if not isinstance(value, Tensor):
        return value if isinstance(value, list) else [_require(value, isinstance(value, int | float | str))]
    aval, producer = aval_of(value), value_of(value).producer
    if producer is not None and producer.operator == "SequenceConstruct":
        return [None if item.absent else Tensor(item) for item in producer.call.inputs]
    if aval.shape == ():  # ATen takes a lone int for a list of them.
        return [value]
    if aval.static_shape is None:
        raise _Mismatch("must be a list whose length is known at conversion time; pin it with --input-shape")
    return list(_require(value, value.ndim == 1))


def shown(value: Any) -> str:
    constant = isinstance(value, Tensor) and aval_of(value).data and aval_of(value).shape == ()
    return repr(value.numpy().item() if constant else value)


def _spelling(hint: Any) -> str:
    if (hint := _unconstrained(hint)) == Dim:
        return "Dim"
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType, Literal):
        return " or ".join(map(repr if origin is Literal else _spelling, members))
    if origin is not None:
        return f"{_spelling(origin)}[{', '.join(map(_spelling, members))}]"
    return "None" if hint is NoneType else str(getattr(hint, "__name__", hint))
