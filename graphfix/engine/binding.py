"""Turning a node's operands and attributes into a rule's arguments, as its annotations ask."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np
from onnx import TensorProto

from ..aten import Formal, Overload
from ..builder.builder import current
from ..errors import Refusal
from ..graph.abstract import AbstractValue
from ..graph.data import Data
from ..graph.ir import Call
from ..language import Complex, Dim, Tensor, check, tensor
from ..standard.target import COMPLEX_TYPES
from ..tensors.tensor import aval_of, value_of

Argument: TypeAlias = "Tensor | Complex | list[Argument] | None"
_Converter: TypeAlias = Callable[[Any], Any]

PYTHON_SCALARS: dict[int, type] = {TensorProto.BOOL: bool, TensorProto.INT64: int, TensorProto.DOUBLE: float}
"""The types of the 0-d constants that stand for Python's numbers."""
IMMATERIAL = {"layout", "device", "pin_memory", "memory_format", "non_blocking", "generator"}
"""ATen's arguments that mean nothing to an ONNX model."""


class Arguments(NamedTuple):
    """What a node gives a rule."""

    operands: Sequence[Argument]
    attributes: Mapping[str, Any]
    operator: str = ""
    opset: int = 0
    overload: Overload | None = None
    """With one, they are bound by the names in its schema."""

    @staticmethod
    def of(call: Call) -> "Arguments":
        operands = [None if value.absent else Tensor(value) for value in call.inputs]
        return Arguments(operands, call.attributes(), call.op, call.opset)


class _Mismatch(Exception):
    """A value is not of the kind that an annotation asks for."""


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises TypeError for an annotation that cannot be bound."""
        self.parameters = inspect.signature(function).parameters
        self.hints = typing.get_type_hints(function, include_extras=True)
        self.converters = {name: _converter(self.hints.get(name, Any), name) for name in self.parameters}

    def bind(self, arguments: Arguments) -> tuple[list[Any], dict[str, Any]]:
        if arguments.overload:
            return [], self._bind_by_name(arguments.overload, arguments.operands, arguments.attributes)
        return self._bind_by_position(arguments.operands, arguments.attributes)

    def formals(self, overload: Overload) -> dict[str, Formal]:
        """For each parameter, the argument of its name. The first may call the first argument anything."""
        by_name = {formal.name.lower(): formal for formal in overload.formals}
        found = {name: by_name[key] for name in self.parameters if (key := name.removesuffix("_")) in by_name}
        for name, formal in zip(list(self.parameters)[:1], overload.formals, strict=False):
            if name not in found and formal not in found.values():
                found[name] = formal
        return found

    def misfit(self, overload: Overload) -> str | None:
        """Why no node of this overload could be bound."""
        formals = self.formals(overload)
        for name, parameter in self.parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                return f"`{name}` cannot be passed by name"
            if name not in formals and parameter.default is parameter.empty:
                return f"it has no argument `{name}`"
        left = (f for f in overload.formals if f not in formals.values() and f.name not in IMMATERIAL)
        return next((f"the rule does not take `{f.name}`" for f in left if f.is_required), None)

    def size_lists(self, overload: Overload | None) -> set[int]:
        """The positions of the operands that it takes as lists of `Dim`."""
        names = [name for name, hint in self.hints.items() if _has_dims(hint) and name in self.parameters]
        if overload is None:
            return set(map(list(self.parameters).index, names))
        return {overload.formals.index(f) for name, f in self.formals(overload).items() if name in names}

    def _bind_by_name(
        self, overload: Overload, operands: Sequence[Argument], named: Mapping[str, Any]
    ) -> dict[str, Any]:
        """An argument that the rule does not name must have its default."""
        if any(operand is not None for operand in operands[len(overload.formals) :]):
            raise Refusal(
                f"the node has {len(operands)} inputs, but {overload} takes {len(overload.formals)}"
            )
        given = dict(zip((formal.name for formal in overload.formals), operands, strict=False))
        if twice := [name for name in named if given.get(name) is not None]:
            raise Refusal(
                f"the node has `{twice[0]}` as an attribute, but {overload} has an input in that place"
            )
        given, formals, kwargs = given | dict(named), self.formals(overload), {}
        for name, parameter in self.parameters.items():
            formal = formals.get(name, Formal(name, ""))
            if formal.name in given:
                kwargs[name] = self._argument(parameter, given.pop(formal.name), given=True)
            elif not formal.is_required and parameter.default is parameter.empty:
                kwargs[name] = self._convert(name, formal.default)
            else:
                kwargs[name] = self._argument(parameter, None, given=False)
        defaults = {formal.name: formal.default for formal in overload.formals}
        for name, value in given.items():
            if value is not None and name not in IMMATERIAL and not _equals(value, defaults.get(name)):
                raise Refusal(f"the rule does not take `{name}`, which is {_shown(value)}")
        return kwargs

    def _bind_by_position(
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
        if isinstance(value, TensorProto | Data):
            contents = value if isinstance(value, Data) else Data(value)
            value = Tensor(current().constant(AbstractValue.of(contents.array())))
        try:
            return self.converters[name](value)
        except _Mismatch as mismatch:
            wanted = _spelling(self.hints[name])
            raise Refusal(
                f"`{name}` {str(mismatch) or f'must be {wanted}, but is {_shown(value)}'}"
            ) from None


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
    if hint is Complex:
        return _complex
    if hint is NoneType:
        return lambda value: _require(value, isinstance(value, hint))
    if hint is Tensor:
        return _tensor
    if hint in (Any, object):
        return lambda value: value
    raise TypeError(f"a rule's parameter cannot have the type {_spelling(hint)}")


def _constrained(inner: _Converter, metadata: Sequence[Any], name: str, value: Any) -> Any:
    value = inner(value)
    for constraint in filter(callable, metadata):
        if (holds := constraint(value, name)) is not None:
            check(cast(bool, holds), f"`{name}` does not meet the condition in its annotation")
    return value


def _has_dims(hint: Any, listed: bool = False) -> bool:
    listed |= typing.get_origin(hint) in (list, Sequence, tuple)
    return (listed and _unconstrained(hint) == Dim) or any(
        _has_dims(x, listed) for x in typing.get_args(hint)
    )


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
            if aval.data and aval.shape == () and (kind := PYTHON_SCALARS.get(aval.dtype)) in options:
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
    if isinstance(value, int | float) or (
        isinstance(value, list) and all(type(x) in (int, float) for x in value)
    ):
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


def _equals(value: Any, default: Any) -> bool:
    if not isinstance(value, Tensor):
        return not isinstance(value, Complex) and bool(value == default)
    return bool(aval_of(value).data and value.ndim < 2 and value.numpy().tolist() == default)


def _shown(value: Any) -> str:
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
