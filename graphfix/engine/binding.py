"""Turning a node's operands and attributes into a rule's arguments, as its annotations ask."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias

import numpy as np
from onnx import TensorProto

from ..errors import Refusal
from ..graph.data import Data
from ..graph.facts import Facts
from ..language import Complex, Dim, Tensor, tensor
from ..language.builder import current
from ..standard.target import COMPLEX_TYPES

Argument: TypeAlias = "Tensor | Complex | list[Argument] | None"
_Converter: TypeAlias = Callable[[Any], Any]

_PYTHON_SCALARS = {bool: TensorProto.BOOL, int: TensorProto.INT64, float: TensorProto.DOUBLE}


class _Mismatch(Exception):
    """A value is not of the kind that an annotation asks for."""


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises TypeError for an annotation that cannot be bound."""
        self.parameters = inspect.signature(function).parameters
        self.hints = typing.get_type_hints(function, include_extras=True)
        self.converters = {name: _converter(self.hints.get(name, Any)) for name in self.parameters}

    def bind(
        self, operands: Sequence[Argument], named: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """Positional parameters take the operands in order; any parameter without one takes an attribute."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        rest, unused = list(operands), dict(named)
        for name, parameter in self.parameters.items():
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += [self._convert(name, operand) for operand in rest]
                rest = []
            elif parameter.kind is parameter.VAR_KEYWORD:
                kwargs |= {key: self._convert(name, value) for key, value in unused.items()}
                unused = {}
            else:
                given = bool(rest) and parameter.kind is not parameter.KEYWORD_ONLY
                value = rest.pop(0) if given else None
                if value is None and name in unused:
                    given, value = True, unused.pop(name)
                value = self._argument(parameter, value, given)
                if parameter.kind is parameter.KEYWORD_ONLY:
                    kwargs[name] = value
                else:
                    args.append(value)
        if any(operand is not None for operand in rest):
            raise Refusal(
                f"the node has {len(operands)} inputs, but the rule takes {len(operands) - len(rest)}"
            )
        if unused:  # Ignoring it could change the result without a word.
            raise Refusal(f"the rule does not take the node's attribute {min(unused)!r}")
        return args, kwargs

    def _argument(self, parameter: inspect.Parameter, value: Any, given: bool) -> Any:
        if value is None and parameter.default is not parameter.empty:
            return parameter.default
        if not given:
            raise Refusal(f"the node has no input or attribute for the rule's parameter `{parameter.name}`")
        return self._convert(parameter.name, value)

    def _convert(self, name: str, value: Any) -> Any:
        if isinstance(value, TensorProto):
            value = Tensor(current().constant(Facts.of(Data(value).array())))
        try:
            return self.converters[name](value)
        except _Mismatch as mismatch:
            wanted = _spelling(self.hints[name])
            raise Refusal(
                f"`{name}` {str(mismatch) or f'must be {wanted}, but is {_shown(value)}'}"
            ) from None


def _converter(hint: Any) -> _Converter:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if hint == Dim:
        return _dim
    if origin in (typing.Union, UnionType):
        return _union(members)
    if origin in (list, Sequence) or (origin is tuple and members[1:] == (...,)):
        item, collect = _converter(members[0]), tuple if origin is tuple else list
        prepare = _whole if members[0] == Dim else lambda value: value
        return lambda value: collect(map(item, _items(prepare(value))))
    if origin is Literal:
        plain = _union(list(dict.fromkeys(map(type, members))))
        return lambda value: _require(plain(value), plain(value) in members)
    if hint in (bool, int, float, str):
        return lambda value: _scalar(value, hint)
    if hint is Complex:
        return _complex
    if hint is NoneType:
        return lambda value: _require(value, isinstance(value, hint))
    if hint is Tensor:
        return _tensor
    if hint in (Any, object):
        return lambda value: value
    raise TypeError(f"a rule's parameter cannot have the type {_spelling(hint)}")


def _union(members: Sequence[Any]) -> _Converter:
    """Beside `Tensor`, a number type takes only what the exporter makes of a Python scalar."""
    options = [(member, _converter(member)) for member in members]

    def convert(value: Any) -> Any:
        if Tensor in members and isinstance(value, Tensor):
            facts = value._value.facts
            for kind, code in _PYTHON_SCALARS.items():
                if kind in members and facts.data and facts.shape == () and facts.dtype == code:
                    return _scalar(value, kind)
            if facts.container is None and facts.dtype != TensorProto.STRING:
                return _tensor(value)
        explained = _Mismatch()
        for _, option in options:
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
    if isinstance(value, int | float) or (
        isinstance(value, list) and all(type(x) in (int, float) for x in value)
    ):
        return tensor(value)
    if (
        not isinstance(value, Tensor)
        or value._value.facts.container
        or value._value.facts.dtype in COMPLEX_TYPES
    ):
        raise _Mismatch
    if not value._value.facts.dtype:  # It could even be complex.
        raise _Mismatch(
            "has no known type; declare the output type of the kept node before it "
            "(`setType` in its symbolic, or `value_info` in the file)"
        )
    return value


def _complex(value: Any) -> Complex:
    if isinstance(value, Tensor) and not value._value.facts.dtype and not value._value.facts.container:
        raise _Mismatch("must be complex, but a node that is kept cannot give a complex value")
    z: Complex = _require(value, isinstance(value, Complex))
    return z


def _scalar(value: Any, kind: type) -> Any:
    if isinstance(value, Tensor):
        if value._value.facts.data is None:
            raise _Mismatch(
                "must be known at conversion time, but is computed at run time; "
                "make it a constant in the model, or pin the size that it comes from with --input-shape"
            )
        value = _require(value.numpy(), value.numpy().size == 1).item()
    accepted = {str: str, float: int | float}.get(kind, int)
    return kind(_require(value, isinstance(value, accepted)))


def _dim(value: Any) -> Dim:
    if not isinstance(value, Tensor) or value._value.facts.data:
        return int(_scalar(value, int))
    x = _tensor(value)
    single = all(size == 1 or not isinstance(size, int) for size in x._value.facts.shape or ())
    _require(x, x.dtype.kind in "iu" and single)
    return x.to(np.int64).reshape()


def _whole(value: Any) -> Any:
    """The exporter drops the conversion of traced floats to a list of sizes, as in `floor(height * 0.7)`."""
    if not isinstance(value, Tensor) or value._value.facts.dtype != TensorProto.FLOAT:
        return value
    is_fractional = value._value.facts.data and (value.numpy() != np.trunc(value.numpy())).any()
    return value if is_fractional else value.to(np.int64)


def _items(value: Any) -> list[Any]:
    if not isinstance(value, Tensor):
        return value if isinstance(value, list) else [_require(value, isinstance(value, int | float | str))]
    facts, producer = value._value.facts, value._value.producer
    if producer is not None and producer.operator == "SequenceConstruct":
        return [None if item.absent else Tensor(item) for item in producer.call.inputs]
    if facts.shape == ():  # ATen takes a lone int for a list of them.
        return [value]
    if facts.static_shape is None:
        raise _Mismatch("must be a list whose length is known at conversion time; pin it with --input-shape")
    return list(_require(value, value.ndim == 1))


def _shown(value: Any) -> str:
    constant = isinstance(value, Tensor) and value._value.facts.data and value._value.facts.shape == ()
    return repr(value.numpy().item() if constant else value)


def _spelling(hint: Any) -> str:
    if hint == Dim:
        return "Dim"
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, UnionType, Literal):
        return " or ".join(map(repr if origin is Literal else _spelling, members))
    if origin is not None:
        return f"{_spelling(origin)}[{', '.join(map(_spelling, members))}]"
    return "None" if hint is NoneType else str(getattr(hint, "__name__", hint))
