"""The checks within a graph."""

from ...ir import Call, Operand, Operands
from .rewriter import Handler, Rewriter

_REASON = "an assertion of the program"


def _assert(
    out: Rewriter, _call: Call, condition: Operand, assert_msg: str = "", dep_token: Operand = None
) -> Operands:
    # A generated message speaks of symbols and nodes that mean nothing to the user.
    is_generated = not assert_msg or str(assert_msg).startswith("Runtime assertion failed")
    out.require(condition, _REASON if is_generated else str(assert_msg))
    return [dep_token]


def _constrain(
    out: Rewriter,
    call: Call,
    size: Operand,
    min: Operand = None,
    max: Operand = None,
    dep_token: Operand = None,
) -> Operands:
    least = 0 if min is None and call.operator.endswith("for_size") else min
    for comparison, bound in (("ge", least), ("le", max)):
        if bound is not None:
            out.require(out.python(comparison, size, bound), _REASON)
    return [dep_token]


def _drop(_out: Rewriter, call: Call, /, *_args: Operand, **_kwargs: Operand) -> Operands:
    return [None] * len(call.results)


_ASSERTS = ("assert_scalar", "assert_async")
_RANGES = ("sym_constrain_range", "sym_constrain_range_for_size")
_IDLE = (
    "aten::_assert_tensor_metadata",
    "aten::_make_dep_token",
    "aten::_print",
    "higher_order::print",
    "prims::_make_token",
    "prims::_sink_tokens",
    "profiler::_record_function_enter",
    "profiler::_record_function_enter_new",
    "profiler::_record_function_exit",
)
HANDLERS: dict[str, Handler] = {
    **{f"aten::{prefix}{name}": _assert for prefix in ("_", "_functional_") for name in _ASSERTS},
    **{f"aten::{prefix}{name}": _constrain for prefix in ("", "_functional_") for name in _RANGES},
    **dict.fromkeys(_IDLE, _drop),
}
