"""The ways in which users spell a call of their model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..errors import GraphFixError
from .arrays import is_sparse
from .state import State
from .trees import Path, at, hidden_tensor, leaves, map_tensors, private, put, tensors

_Parameter = inspect.Parameter
_ANYTHING = inspect.signature(lambda *input, **keywords: None)


@dataclass(frozen=True)
class Example:
    """The arguments of one call. Its tensors and its state are the inputs; all else is constant."""

    signature: inspect.Signature
    arguments: dict[str, Any]
    keywords: frozenset[str]
    """Those that were passed by name, and are again: a wrapper around `forward` may mind."""
    state: State = field(default_factory=State)
    numbers: dict[Path, torch.Tensor] = field(default_factory=dict)
    """The values of the state's Python numbers, which replace those in the arguments."""

    @property
    def inputs(self) -> dict[Path, torch.Tensor]:
        """The numbers come last, since the user names the tensors by position."""
        return tensors(self.arguments) | self.numbers

    @property
    def constants(self) -> dict[Path, Any]:
        found = (pair for pair in leaves(self.arguments) if pair[0] not in self.numbers)
        return {path: x for path, x in found if not isinstance(x, torch.Tensor)}

    def with_state(self, state: State) -> "Example":
        values = {path: torch.tensor(at(self.arguments, path), dtype=t) for path, t in state.numbers.items()}
        return replace(self, state=state, numbers=values)

    def with_inputs(self, inputs: Sequence[torch.Tensor]) -> "Example":
        """All else is copied, since a model may change its arguments."""
        remaining, own = iter(inputs), {name: private(value) for name, value in self.arguments.items()}
        arguments = map_tensors(lambda _: next(remaining), own)
        return replace(self, arguments=arguments, numbers=dict(zip(self.numbers, remaining, strict=False)))

    def with_input(self, path: Path, new: torch.Tensor) -> "Example":
        return self.with_inputs(list((self.inputs | {path: new}).values()))

    def passed_to(self, model: Callable[..., Any]) -> Any:
        """The result, with all of the state in it. This changes the arguments."""
        for path, x in self.numbers.items():
            put(self.arguments, path, x.item())  # Each tracer follows that.
        named = {name: value for name, value in self.arguments.items() if name in self.keywords}
        others = {name: value for name, value in self.arguments.items() if name not in named}
        bound = inspect.BoundArguments(self.signature, others)
        try:
            result = model(*bound.args, **bound.kwargs, **named)
        except SystemExit as request:
            raise RuntimeError(f"the model calls exit({request.code!r})") from request
        return self.state.added_to(result, self.arguments)


def bind(model: Callable[..., Any], args: Any, kwargs: Mapping[str, Any] | None = None) -> Example:
    signature, failures = signature_of(model), []
    for positional, named in _readings(args, signature, kwargs):
        try:
            bound = signature.bind(*positional, **named)
        except TypeError as error:
            failures.append(error)
        else:
            plain = (name for name in named if name in bound.arguments and _is_named(signature, name))
            example = Example(signature, dict(bound.arguments), frozenset(plain))
            _refuse_encoded(example)
            # A tensor may also be known under one name, and be used under another.
            replaced = example.with_inputs([x.detach() for x in example.inputs.values()])
            for arguments in (example.arguments, replaced.arguments):
                refuse_hidden_tensors(arguments, "input")
            return example
    raise GraphFixError(
        f"the example does not fit the model's parameters ({', '.join(signature.parameters)}): "
        f"{failures[0]}. Give a tuple of positional arguments, which may end in a dict of keywords."
    )


def _refuse_encoded(example: Example) -> None:
    for path, x in example.inputs.items():
        name = ".".join(map(str, path))
        if is_sparse(x):
            raise GraphFixError(
                f"the input {name!r} is sparse, but an ONNX model takes dense tensors; nothing was written\n"
                "If it never changes, make it a buffer of the model. Else pass its indices and values, and "
                "call `torch.sparse_coo_tensor(indices, values, size)` in `forward`."
            )
        if x.is_quantized:
            raise GraphFixError(
                f"the input {name!r} is quantised, but an ONNX tensor carries no scale; nothing was written\n"
                "Pass floats, and quantise them in the model, as with a `QuantStub`."
            )


def refuse_hidden_tensors(tree: Any, kind: str) -> None:
    if found := hidden_tensor(tree):
        path, holder = found
        name = ".".join(map(str, path if kind == "input" else ("result", *path)))
        raise GraphFixError(
            f"{name!r} ({type(holder).__name__}) holds a tensor that cannot be made an {kind}; nothing was "
            "written\nPut it in a tuple, a list, a dict or an attribute of a plain object, by a wrapper if "
            "need be."
        )


def is_scripted(model: Callable[..., Any]) -> bool:
    function = model.forward if isinstance(model, torch.nn.Module) else model
    return isinstance(function, torch.ScriptMethod | torch.ScriptFunction)


def signature_of(model: Callable[..., Any]) -> inspect.Signature:
    if isinstance(model, torch.nn.Module) and not hasattr(model, "forward"):
        raise GraphFixError(
            "the TorchScript module has no `forward`, as a lone LSTM or GRU has none; nothing was written\n"
            "Export its Python form, or a function that calls the method you mean."
        )
    function = model.forward if isinstance(model, torch.nn.Module) else model
    if isinstance(function, torch.ScriptMethod | torch.ScriptFunction):
        formals = function.schema.arguments[isinstance(function, torch.ScriptMethod) :]  # type: ignore[union-attr]
        defaults = [f.default_value if f.has_default_value() else _Parameter.empty for f in formals]
        return inspect.Signature(
            [
                _Parameter(formal.name.replace(".", "_"), _Parameter.POSITIONAL_OR_KEYWORD, default=default)
                for formal, default in zip(formals, defaults, strict=True)
            ]
        )
    with suppress(ValueError):  # A built-in function has none.
        return inspect.signature(function)
    return _ANYTHING


def _readings(
    args: Any, signature: inspect.Signature, kwargs: Mapping[str, Any] | None
) -> list[tuple[Sequence[Any], Mapping[str, Any]]]:
    """What the user may have meant, the likeliest first."""
    positional = args if type(args) is tuple else (args,)
    readings: list[tuple[Sequence[Any], Mapping[str, Any]]] = [(positional, kwargs or {})]
    if kwargs is None and positional and isinstance(last := positional[-1], Mapping):
        places = sum(p.kind <= p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values())
        matches = not last or len(positional) > places or any(_is_named(signature, key) for key in last)
        readings.insert(0 if matches else 1, (positional[:-1], last))
    if isinstance(args, list | tuple) and positional is not args:
        readings.append((args, kwargs or {}))
    return readings


def _is_named(signature: inspect.Signature, key: Any) -> bool:
    kinds = _Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY
    return key in signature.parameters and signature.parameters[key].kind in kinds
