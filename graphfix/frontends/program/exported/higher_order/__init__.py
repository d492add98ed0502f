"""Replaces torch.export's higher-order operators and assertions by the calls that `ir.py` lists.

An importer writes `higher_order::cond` and the like literally. The positional arguments are named "0", "1"
and so on, a graph is a `Block`, and there is a result for each item of the tuple that it returns.
An operator among the arguments is a string, as `mylib::step.default`. If its schema is known, the attributes
`formals` (each argument's default, by name and in order) and `writes` give it.
"""

from collections.abc import Mapping
from dataclasses import replace

from ...ir import Block, Operand, Variable
from ...memory.writes import without_writes
from ...translation import needed
from . import assertions, attention, control, wrappers
from .rewriter import HiddenCalls, Rewriter

__all__ = ["HiddenCalls", "lowered"]

_VMAP = "torch._functorch.predispatch::_remove_batch_dim"
_HANDLERS = assertions.HANDLERS | attention.HANDLERS | control.HANDLERS | wrappers.HANDLERS


def lowered(block: Block, constants: Mapping[Variable, Operand] | None = None) -> Block:
    """A copy with the same inputs, and with these variables replaced. An unknown operator is refused."""
    rewriter = Rewriter(handlers=_HANDLERS, values=dict(constants or {}))
    outputs = rewriter.inline(block, block.inputs)
    block = Block(block.inputs, rewriter.calls, outputs)
    if any(call.operator == _VMAP for call in block.all_calls()):
        # One that only builds the blocks of flex_attention's mask is not needed.
        live = Block([], needed(without_writes(replace(block, outputs=[*outputs, *block.inputs]))), [])
        if call := next((call for call in live.all_calls() if call.operator == _VMAP), None):
            raise HiddenCalls("torch.vmap", call.scope)
    return block
