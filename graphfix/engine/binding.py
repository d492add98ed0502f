"""Sharing out a node's operands and attributes among a rule's parameters."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ..aten import Formal, Overload
from ..errors import Refusal
from ..graph.ir import Call
from ..language import Complex, Tensor, Unread
from ..tensors.tensor import aval_of
from .coercion import coercer, has_dims, shown

Argument: TypeAlias = "Tensor | Complex | list[Argument] | None"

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
    unread: Unread = ()

    @staticmethod
    def of(call: Call) -> "Arguments":
        operands = [None if value.absent else Tensor(value) for value in call.inputs]
        return Arguments(operands, call.attributes(), call.op, call.opset)


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises TypeError for an annotation that cannot be bound."""
        self.hints = typing.get_type_hints(function, include_extras=True)
        self.parameters = dict(inspect.signature(function).parameters)
        self.unread = next((name for name in self.parameters if self.hints.get(name) == Unread), None)
        """The parameter that learns which outputs are unread. It takes nothing of the node's."""
        if self.unread and self.parameters.pop(self.unread).kind is not inspect.Parameter.KEYWORD_ONLY:
            raise TypeError(f"`{self.unread}` must be keyword-only, as it takes no input")
        self.coercers = {name: coercer(self.hints.get(name, Any), name) for name in self.parameters}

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
        names = [name for name, hint in self.hints.items() if has_dims(hint) and name in self.parameters]
        if overload is None:
            return set(map(list(self.parameters).index, names))
        return {overload.formals.index(f) for name, f in self.formals(overload).items() if name in names}

    def _bind_by_name(
        self, overload: Overload, operands: Sequence[Argument], named: Mapping[str, Any]
    ) -> dict[str, Any]:
        """An argument that the rule does not name must have its default."""
        _check_count(operands, len(overload.formals), overload)
        given = dict(zip((formal.name for formal in overload.formals), operands, strict=False))
        if twice := [name for name in named if given.get(name) is not None]:
            raise Refusal(
                f"the node has `{twice[0]}` as an attribute, but {overload} has an input in that place"
            )
        given, formals, kwargs = given | dict(named), self.formals(overload), {}
        for name, parameter in self.parameters.items():
            formal = formals.get(name, Formal(name, ""))
            if not formal.is_required and parameter.default is parameter.empty:
                given.setdefault(formal.name, formal.default)
            is_given = formal.name in given
            kwargs[name] = self._argument(parameter, given.pop(formal.name, None), is_given)
        defaults = {formal.name: formal.default for formal in overload.formals}
        for name, value in given.items():
            if value is not None and name not in IMMATERIAL and not _equals(value, defaults.get(name)):
                raise Refusal(f"the rule does not take `{name}`, which is {shown(value)}")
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
                args += [self.coercers[name](operand) for operand in rest]
                rest = []
            elif parameter.kind is parameter.VAR_KEYWORD:
                kwargs |= {key: self.coercers[name](value) for key, value in unused.items()}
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
        _check_count(operands, len(operands) - len(rest), "the rule")
        if unused:  # Ignoring it could change the result without a word.
            raise Refusal(f"the rule does not take the node's attribute {min(unused)!r}")
        return args, kwargs

    def _argument(self, parameter: inspect.Parameter, value: Any, given: bool) -> Any:
        if value is None and parameter.default is not parameter.empty:
            return parameter.default
        if not given:
            raise Refusal(f"the node has no input or attribute for the rule's parameter `{parameter.name}`")
        return self.coercers[parameter.name](value)


def _check_count(operands: Sequence[Argument], taken: int, taker: object) -> None:
    if any(operand is not None for operand in operands[taken:]):
        raise Refusal(f"the node has {len(operands)} inputs, but {taker} takes {taken}")


def _equals(value: Any, default: Any) -> bool:
    if not isinstance(value, Tensor):
        return not isinstance(value, Complex) and bool(value == default)
    return bool(aval_of(value).data and value.ndim < 2 and value.numpy().tolist() == default)
