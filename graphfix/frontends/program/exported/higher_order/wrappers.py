"""The operators that only wrap a graph, or another operator."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..... import aten
from ...ir import Block, Call, Operand, Operands, Variable, positional
from .rewriter import Handler, HiddenCalls, Rewriter


def _grad_mode(out: Rewriter, _call: Call, _enabled: bool, body: Block, *xs: Operand) -> Operands:
    return out.inline(body, xs)


def _autocast(
    out: Rewriter,
    call: Call,
    _device: str,
    _dtype: int,
    enabled: bool,
    _cache: bool,
    body: Block,
    *xs: Operand,
) -> Operands:
    if enabled:
        raise HiddenCalls(call.operator, out.scope)
    return out.inline(body, xs)


def _subgraph(out: Rewriter, _call: Call, body: Block, _name: str, *xs: Operand) -> Operands:
    return out.inline(body, xs)


def _hinted(
    out: Rewriter, _call: Call, body: Block, xs: Operands, _kwargs: Operand, **_hints: Any
) -> Operands:
    return out.inline(body, xs)


def _with_effects(
    out: Rewriter, call: Call, token: Operand, name: str, /, *args: Operand, **kwargs: Any
) -> Operands:
    """The token only keeps calls in order, as a block does anyway."""
    names = list(_formals(call, name)) or list(map(str, range(len(args))))
    given = dict(zip(names, args, strict=False)) | kwargs
    return [token, *out.emit(_wrapped(call, name, given, call.results[1:])), None]


def _functionalized(out: Rewriter, call: Call, name: str, /, **kwargs: Any) -> Operands:
    """It calls an operator that writes in place on copies, and returns those after the operator's results."""
    if not isinstance(name, str) or "writes" not in call.attributes:
        advice = "Load the program in Python and pass it to graphfix.export, or save it before decomposing."
        raise out.refusal(call, "it is not known what its operator overwrites", advice)

    def copy(x: Any) -> Any:
        if isinstance(x, Variable):
            return out.call("aten::clone", {"self": x}, x.like())
        return x and list(map(copy, x))

    if (bases := kwargs.get("_all_bases")) is None:
        written = {key: copy(kwargs.get(key)) for key in call.attributes["writes"]}
        copies = list(written.values())
    else:
        copies = copy(bases)
        written = {key: _view(out, f"_{key}", kwargs, copies) for key in call.attributes["writes"]}
    given = {key: x for key, x in kwargs.items() if key in call.attributes["formals"]} | written
    own = call.results[: len(call.results) - len(copies)]
    # An operator that returns nothing still has a place among the results.
    results = out.emit(_wrapped(call, name, given, [x for x in own if isinstance(x, list) or x.dtype]))
    return [*(results or [None] * len(own)), *copies]


def _view(out: Rewriter, prefix: str, kwargs: Mapping[str, Any], bases: Operands) -> Operand:
    """The argument that these keywords describe as a view of one of the bases."""

    def read(*keys: str) -> dict[str, Operand]:
        return {key.removeprefix("slice_"): kwargs[f"{prefix}_{key}"] for key in keys}

    if (length := kwargs.get(f"{prefix}_length")) is not None:
        return [_view(out, f"{prefix}_{index}", kwargs, bases) for index in range(length)]
    index: int | None = kwargs.get(f"{prefix}_base_index")
    if index is None:
        return None
    if f"{prefix}_slice_dim" in kwargs:
        return out.aten("slice.Tensor", bases[index], **read("slice_dim", "slice_start", "slice_end"))
    if f"{prefix}_storage_offset" in kwargs:
        return out.aten("as_strided", bases[index], **read("size", "stride", "storage_offset"))
    return bases[index]


def _formals(call: Call, name: str) -> Mapping[str, Operand]:
    if "formals" in call.attributes:
        return dict(call.attributes["formals"])
    operator, _, overload = name.partition(".")
    schema = aten.overloads(operator).get(overload or "default")
    return {x.name: None if x.is_required else x.default for x in schema.formals} if schema else {}


def _wrapped(
    call: Call, name: str, given: Mapping[str, Operand], results: Sequence[Variable | list[Variable]]
) -> Call:
    operator, _, overload = name.partition(".")
    arguments = {**_formals(call, name), **given}
    return Call(operator, arguments, results, overload or "default", writes=call.attributes.get("writes", ()))


def _symbolic(out: Rewriter, call: Call, *, inputs: Operands, op_type: str, **encoded: Any) -> Operands:
    """`torch.onnx.ops.symbolic` holds the attributes in three lists, with each one's kind and span."""
    pools = {"i": encoded["attr_ints"], "f": encoded["attr_floats"], "s": encoded["attr_strs"]}
    spans = zip(encoded["attr_keys"], encoded["attr_types"], encoded["attr_pos"], strict=True)
    attributes = {
        key: pools[kind[0]][start] if len(kind) == 1 else pools[kind[0]][start:end]
        for key, kind, (start, end) in spans
    }
    (result,) = call.results
    results = [x.like() for x in (result if isinstance(result, list) else [result])]
    operator = f"{encoded.get('domain') or 'onnx'}::{op_type}"
    out.calls.append(Call(operator, positional(inputs), results, scope=out.scope, attributes=attributes))
    return [results] if isinstance(result, list) else results


def _standard(out: Rewriter, call: Call, /, *_args: Operand, **_kwargs: Operand) -> Operands:
    """`torch.onnx.ops` has these with the node's inputs, and then its attributes, where 0 is the default."""
    if call.overload == "default":  # It is a node already.
        return out.copy(call)
    inputs = {key: x for key, x in call.arguments.items() if x is None or isinstance(x, Variable)}
    while list(inputs.values())[-1:] == [None]:
        inputs.popitem()
    numbers = {key: x for key, x in call.arguments.items() if isinstance(x, int | float)}
    attributes = {key: x + 0 for key, x in numbers.items() if x or key == "scale"}
    return out.copy(Call(call.operator, dict(inputs), call.results, attributes=attributes))


HANDLERS: dict[str, Handler] = {
    "higher_order::wrap_with_set_grad_enabled": _grad_mode,
    "higher_order::wrap_with_autocast": _autocast,
    "higher_order::invoke_subgraph": _subgraph,
    "higher_order::hints_wrapper": _hinted,
    "higher_order::with_effects": _with_effects,
    "higher_order::auto_functionalized": _functionalized,
    "higher_order::auto_functionalized_v2": _functionalized,
    "onnx::Attention": _standard,
    "onnx::RotaryEmbedding": _standard,
    "onnx_symbolic::_symbolic": _symbolic,
    "onnx_symbolic::_symbolic_multi_out": _symbolic,
}
