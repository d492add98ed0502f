"""An ONNX model changes nothing, so what a program overwrites goes in as an input and out as an output."""

from collections.abc import Mapping
from dataclasses import replace

from ..ir import Block, Operand, Variable
from ..memory.strides import without_strides
from ..memory.writes import without_writes


def with_new_values(
    block: Block, targets: Mapping[int, Variable] | None = None
) -> tuple[Block, list[Variable]]:
    """The block with the new value of each input that it changes after its own outputs, and those inputs.

    A functionalised program has such outputs among its own. `targets` are their inputs, by position.
    """
    targets = targets or {}
    own = [x for index, x in enumerate(block.outputs) if index not in targets]
    finals: dict[Variable, Operand] = {x: x for x in block.inputs}
    finals |= {x: block.outputs[index] for index, x in targets.items()}
    pure = without_writes(without_strides(replace(block, outputs=[*own, *finals.values()])))
    changed = [x for x, new in zip(finals, pure.outputs[len(own) :], strict=True) if new is not x]
    return replace(block, outputs=[*own, *(finals[x] for x in changed)]), changed
