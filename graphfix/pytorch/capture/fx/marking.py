"""Marks in this tracer's graph. Their operands leave it as further outputs, which shows where they belong."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....frontends.program.ir import Block, Call, positional, variables
from ..control.flow import Flow
from ..control.marks import MARK
from ..control.plans import Plans
from ..trace import Trace


class OutputFlow(Flow):
    def __init__(self, trace: Trace, plans: Plans) -> None:
        super().__init__(trace, plans)
        self.witnesses: list[Any] = []

    def write(self, index: int, operands: Sequence[Any], like: Sequence[Any]) -> list[Any]:
        self.witnesses += operands
        return []


def with_marks(block: Block, count: int) -> Block:
    """In place of its last so many outputs. Each stands as early as it can, in their order."""
    start, calls, defined = len(block.outputs) - count, [], set(block.inputs)
    pending = deque(enumerate(block.outputs[start:]))
    for call in (None, *block.calls):
        calls += [call] if call else []
        defined.update(variables(call.results) if call else ())
        while pending and all(x in defined or x.data is not None for x in variables(pending[0][1])):
            index, witness = pending.popleft()
            calls.append(Call(MARK, positional([witness]), attributes={"index": index}))
    return replace(block, calls=calls, outputs=block.outputs[:start])
