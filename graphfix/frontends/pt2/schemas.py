"""What a file leaves to an operator's schema: its form, its defaults and what it overwrites."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from ...aten import overloads
from ...errors import GraphFixError
from ..program.ir import Block, Call, Operand, variables
from .document import Damaged

_IN_PLACE = re.compile(r"aten::(\w*[^_]_|__i(and|or|xor|lshift|rshift)__|set_data)")
_STATISTICS = ("running_mean", "running_var", "running_min", "running_max", "scale", "zero_point", "noise")
_UPDATING = re.compile(
    r"aten::(_native_batch_norm_legit|_batch_norm_with_update|rrelu_with_noise_?"
    r"|fused_moving_avg_obs_fake_quant|_fused_moving_avg_obs_fq_helper)"
)
"""These write to their statistics, although their names do not say so."""
_NOT_CUSTOM = re.compile(
    r"(aten|prims?|graphfix|python|higher_order|profiler|onnx|onnx_symbolic|torch(\.[\w.]+)?)::.*"
)
_FORMS = {
    "cond": "vgg[le]",
    "while_loop": "gg[le][le]",
    "scan": "g[le]l[le]",
    "map_impl": "gl[le]",
    "associative_scan": "gl[le]",
    "wrap_with_set_grad_enabled": "vgv*",
    "wrap_with_autocast": "vvvvgv*",
    "invoke_subgraph": "gv+",
    "hints_wrapper": "g[le]v*",
}
"""The arguments of higher-order operators: a graph, a list, an empty one, or any other value."""


def completed(call: Call, keywords: Sequence[str]) -> Call:
    """`keywords` are the arguments that were passed by name."""
    namespace, _, name = call.operator.partition("::")
    form = _FORMS.get(name, ".*") if namespace == "higher_order" else "[^g]*"
    if not re.fullmatch(form, "".join(map(_letter, call.arguments.values()))):
        raise Damaged(f"{call.operator} has arguments of the wrong kinds")
    if is_custom(call):
        return _custom(call, keywords)
    if namespace != "aten":
        return call
    arguments, writes = call.arguments, written(call, keywords)
    targets = len([*variables([arguments[name] for name in writes])])
    returned = 0 if _UPDATING.fullmatch(call.operator) else len([*variables(call.results)])
    if writes and targets < max(1, returned):
        raise Damaged(f"{call.operator} has too few tensors to write to")
    if schema := overloads(call.operator).get(call.overload):
        formals = (x for x in schema.formals if x.name in arguments or not x.is_required)
        arguments = {x.name: x.default for x in formals} | arguments
    return replace(call, arguments=arguments, writes=writes)


def written(call: Call, keywords: Sequence[str]) -> list[str]:
    """By ATen's conventions: `add_` writes to its first argument, and `add.out` to its last, one a result."""
    names = list(call.arguments)[:1] if _IN_PLACE.fullmatch(call.operator) else []
    if _UPDATING.fullmatch(call.operator):
        names += [name for name in call.arguments if name in _STATISTICS]
    if call.overload not in overloads(call.operator):
        tensors = [name for name in keywords if any(not x.is_number for x in variables(call.arguments[name]))]
        names += tensors[-max(len(call.results), 1) :]
    return names


def is_custom(call: Call) -> bool:
    return not _NOT_CUSTOM.fullmatch(call.operator)


def _custom(call: Call, keywords: Sequence[str]) -> Call:
    """Its keywords become attributes, since their positions are not known."""
    named = {name: call.arguments[name] for name in keywords if call.arguments[name] is not None}
    if not call.results:
        cause = "it returns nothing, and the file does not say what it overwrites"
    elif unfit := [name for name, x in named.items() if not _is_constant(x)]:
        cause = f"the file does not say where its keyword `{unfit[0]}` goes, which is no constant"
    else:
        arguments = {name: x for name, x in call.arguments.items() if name not in keywords}
        attributes = {
            k: x if isinstance(x, str) else numpy_helper.from_array(np.array(x)) for k, x in named.items()
        }
        return replace(call, arguments=arguments, attributes=attributes)
    raise GraphFixError(
        f"cannot convert {call.operator} at {call.scope or '/'}: {cause}. "
        "Pass the program to graphfix.export in Python, where the operator is registered."
    )


def _letter(x: Operand) -> str:
    return "g" if isinstance(x, Block) else "v" if not isinstance(x, list) else "l" if x else "e"


def _is_constant(x: Operand) -> bool:
    if isinstance(x, list):
        return all(isinstance(item, int | float) for item in x)
    return isinstance(x, int | float | str)
