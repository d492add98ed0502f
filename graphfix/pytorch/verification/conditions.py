"""The lengths at which a model's conditions on its sizes turn."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...frontends.program.ir import ASSERT, Block, Call, Operand, Variable, aten_names, variables
from ..capture.control.marks import MARK, Reading, Source
from ..capture.trace import Trace
from .examples import free_inputs

_REACH = 1100
"""Lengths are tried up to this, or to four times the example's."""
_OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "mul", "neg", "abs")
}
_OPERATORS |= {"floordiv": operator.floordiv, "floor_divide": operator.floordiv, "remainder": operator.mod}
_OPERATORS |= {
    "__and__": np.logical_and,
    "__or__": np.logical_or,
    "not_": np.logical_not,
    "mod": operator.mod,
}
_OPERATORS |= {"and_": np.logical_and, "or_": np.logical_or, "truediv": operator.truediv}
_OPERATORS |= {"ceil": np.ceil, "floor": np.floor, "int": np.trunc, "min": np.minimum, "max": np.maximum}
_OPERATORS |= {"minimum": np.minimum, "maximum": np.maximum}
_OPERATORS |= {
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "div": lambda a, b, mode=None: a // b if mode else a / b,
}
_NO_TURN = (LookupError, TypeError, ValueError, ArithmeticError, RuntimeError)
"""The condition is no plain arithmetic on sizes, or has one side only."""
_SIZES = aten_names("size sym_size numel sym_numel")
_COPIES = {"pos", "bool", "float", "clone", "to", "reshape", "detach", "contiguous"}


def conditions_in(trace: Trace) -> list[Operand]:
    """Those of its branches on sizes, and of its program's own."""
    keys = [isinstance(r := getattr(mark, "reading", mark), Reading) and r for mark in trace.marks]
    found = []
    for call in trace.program.block.all_calls():
        if call.operator in ("prim::If", ASSERT):
            found.append(call.arguments["condition"])
        elif call.operator == MARK and (reading := keys[call.attributes["index"]]):
            found += call.inputs[:1] if reading.outcome is not None and reading.source < Source.COUNTS else []
    return found


def from_free_values(trace: Trace) -> set[Variable]:
    """The variables that are computed from the elements of the free inputs, rather than from sizes."""
    block, free = trace.program.block, dict(free_inputs(trace.example))
    found = {x for path, x in zip(trace.example.inputs, block.inputs, strict=False) if path in free}
    for call in block.calls:
        reads = (x for inner in call.all_calls() for x in inner.inputs)
        if call.operator not in _SIZES and not found.isdisjoint(reads):
            found.update(variables([*call.results, *(call.arguments[name] for name in call.writes)]))
    return found


def turning_points(
    block: Block, conditions: Sequence[Operand], length: int, reach: int = _REACH
) -> Iterator[tuple[int, int]]:
    """For each condition on an axis of this length, the nearest length on its other side, and the one before.

    These are guesses: a size inside the model is taken to follow that axis if it divides its length.
    """
    producers = _producers(block)
    lengths = np.arange(max(reach, 4 * length))

    def following(size: int) -> Any:
        if size == length:
            return lengths
        return lengths * size // length if size > 1 and length and length % size == 0 else size

    @cache
    def evaluate(x: Operand) -> Any:
        """At each of those lengths. Raises if it is no plain arithmetic on sizes."""
        if not isinstance(x, Variable):
            return x
        if x.data is not None:
            return x.data.item()
        name, operands = producers[x].operator.rpartition("::")[2], list[Any](producers[x].arguments.values())
        if name in ("size", "sym_size", "len"):
            return following(operands[0].sizes[operands[1] if operands[1:] else 0])
        if name in ("numel", "sym_numel"):
            sizes = operands[0].sizes  # Beside the axis itself, a batch divides its length only by chance.
            return math.prod(n if length in sizes and n != length else following(n) for n in sizes)
        if producers[x].operator == MARK:
            return evaluate(operands[producers[x].results.index(x)])
        return evaluate(operands[0]) if name in _COPIES else _OPERATORS[name](*map(evaluate, operands))

    for condition in conditions:
        with suppress(*_NO_TURN), np.errstate(all="ignore"):
            sides = np.broadcast_to(evaluate(condition) != 0, lengths.shape)
            nearest = min(lengths[sides != sides[length]].tolist(), key=lambda n: (not n, abs(n - length)))
            yield nearest, nearest + (1 if nearest < length else -1)
            yield from [(0, 1)] if nearest and sides[0] != sides[length] else []


_PRODUCERS = WeakKeyDictionary[Block, dict[Variable, Call]]()


def _producers(block: Block) -> dict[Variable, Call]:
    if block not in _PRODUCERS:
        _PRODUCERS[block] = {x: call for call in block.all_calls() for x in variables(call.results)}
    return _PRODUCERS[block]
