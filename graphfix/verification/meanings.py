"""What a node should give, by other means than its rule: the rule's reference, or onnxruntime's kernel."""

import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import EncodeError
from onnx import TensorProto

from ..engine.binding import Arguments
from ..engine.rules import Rule, blamed_on
from ..graph.abstract import AbstractValue
from ..graph.data import Data
from ..graph.ir import Call, Value
from ..sessions import RunFailed, open_session, run_session, session_options
from ..standard.vendor import lone_model
from .runtime import make_comparable

Meaning: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
"""From a node's operands to its results: arrays, and None for one that is left out."""


class NoKernel(RunFailed):
    """onnxruntime does not take the node at all."""


def by_kernel(call: Call, constants: Collection[int], used: Sequence[bool]) -> Meaning:
    """The call's own inputs are ignored. It has only the `used` outputs. The result raises `RunFailed`."""

    def run(operands: Sequence[Any]) -> list[Any]:
        if call.graphs or any(x is not None and not isinstance(x, np.ndarray) for x in operands):
            raise NoKernel("it has a subgraph or a list")
        inputs = [_value(x, index in constants) for index, x in enumerate(operands)]
        model = lone_model(call.on(inputs), used)
        try:
            make_comparable(model)
            session = open_session(model.SerializeToString(), session_options(threads=1, literal=True))
        except (RunFailed, EncodeError) as error:
            raise NoKernel(str(error)) from error
        results = run_session(session, {x.name: operands[int(x.name[1:])] for x in model.graph.input})
        return [results.get(f"y{index}") for index in range(call.arity)]

    return run


def _value(x: Any, is_constant: bool) -> Value:
    if x is None:
        return Value("")
    aval = AbstractValue.of(x)
    return Value("x", aval if is_constant else AbstractValue(aval.dtype, aval.shape))


def by_reference(reference: Callable[..., Any], rule: Rule | None, given: Arguments, arity: int) -> Meaning:
    """The operands that are `given` are ignored. The result raises `RuleError` if the reference fails."""
    filename = getattr(getattr(reference, "__code__", None), "co_filename", "")

    def run(operands: Sequence[Any]) -> Sequence[Any]:
        args, kwargs = list(map(_copy, operands)), {name: _array(x) for name, x in given.attributes.items()}
        if rule and given.overload and not rule.edits_graph:  # Then the rule's parameters say what it takes.
            named = dict(zip((x.name for x in given.overload.formals), args, strict=False)) | kwargs
            formals = rule.signature.formals(given.overload)
            kwargs = {name: named.get(x.name, x.default) for name, x in formals.items()}
            args = [kwargs.pop(name) for name in list(rule.signature.parameters)[:1]]
        with blamed_on(f"the reference for {given.operator}", filename), np.errstate(all="ignore"):
            _fill_in(args, kwargs, reference, rule)
            returned = reference(*args, **kwargs)
        may_give_list = arity == 1 and given.operator.startswith("aten::")
        return returned if isinstance(returned, tuple if may_give_list else tuple | list) else [returned]

    return run


def _fill_in(
    args: list[Any], kwargs: dict[str, Any], reference: Callable[..., Any], rule: Rule | None
) -> None:
    """What the node leaves out gets the reference's default, or else the rule's, or else None."""
    try:
        parameters = inspect.signature(reference).parameters.values()
    except ValueError:  # A NumPy ufunc may have no signature.
        return
    rules = rule.signature.parameters if rule and not rule.edits_graph else {}
    for index, x in enumerate(parameters):
        defaults = (y.default for y in (x, rules.get(x.name, x)) if y.default is not y.empty)
        if x.kind < x.VAR_POSITIONAL and index < len(args):
            args[index] = kwargs.pop(x.name, next(defaults, None)) if args[index] is None else args[index]
        elif x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY) and x.default is x.empty:
            kwargs.setdefault(x.name, next(defaults, None))


def _array(attribute: Any) -> Any:
    contents = Data(attribute) if isinstance(attribute, TensorProto) else attribute
    return contents.array() if isinstance(contents, Data) else attribute


def _copy(x: Any) -> Any:
    """The reference may write to its operands."""
    return list(map(_copy, x)) if isinstance(x, list) else x.copy() if isinstance(x, np.ndarray) else x
