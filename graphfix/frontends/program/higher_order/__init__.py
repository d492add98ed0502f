"""Replaces torch.export's higher-order operators and assertions by the calls that `ir.py` lists.

An importer writes `higher_order::cond` and the like literally. The positional arguments are named "0", "1"
and so on, a graph is a `Block`, and there is a result for each item of the tuple that it returns.
An operator among the arguments is a string, as `mylib::step.default`. If its schema is known, the attributes
`formals` (each argument's default, by name and in order) and `writes` give it.
"""

from ..ir import Block
from . import assertions, attention, control, wrappers
from .rewriter import Rewriter

_HANDLERS = assertions.HANDLERS | attention.HANDLERS | control.HANDLERS | wrappers.HANDLERS


def lowered(block: Block) -> Block:
    """A copy with the same inputs. An operator that is not known is refused by its name."""
    rewriter = Rewriter(handlers=_HANDLERS)
    outputs = rewriter.inline(block, block.inputs)
    return Block(block.inputs, rewriter.calls, outputs)
