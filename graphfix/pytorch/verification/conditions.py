"""The lengths at which a model's conditions on its sizes turn."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch

from ..capture.jit import JitValue, inputs_of, is_tensor
from ..capture.tracing import Trace

_REACH = 1100
"""Lengths are tried up to this, or to four times the example's."""
_OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "mul", "neg", "abs")
}
_OPERATORS |= {"floordiv": operator.floordiv, "floor_divide": operator.floordiv, "remainder": operator.mod}
_OPERATORS |= {"__and__": np.logical_and, "__or__": np.logical_or, "__not__": np.logical_not}
_OPERATORS |= {"ceil": np.ceil, "floor": np.floor, "Int": np.trunc, "min": np.minimum, "max": np.maximum}
_OPERATORS |= {
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsub": lambda a, b, alpha=1: b - alpha * a,
    "div": lambda a, b, mode=None: a // b if mode else a / b,
}
_NO_TURN = (LookupError, TypeError, ValueError, ArithmeticError, RuntimeError)
"""The condition is no plain arithmetic on sizes, or has one side only."""
_COPIES = {"NumToTensor", "ScalarImplicit", "Bool", "Float", "clone", "to", "reshape", "detach", "contiguous"}


def turning_points(trace: Trace, length: int) -> Iterator[tuple[int, int]]:
    """For each condition on an axis of this length, the nearest length on its other side, and the one before.

    These are guesses: a size inside the model is taken to follow that axis if it divides its length.
    """
    results = inputs_of(next(trace.graph.outputs()).node())  # Of the tuple that it returns.
    witnesses = zip(trace.readings, results[len(trace.outputs) :], strict=False)
    conditions = [x for reading, x in witnesses if reading.outcome is not None and not reading.is_fork]
    conditions += [node.input() for node in trace.graph.findAllNodes("prim::If")]
    lengths = np.arange(1, max(_REACH, 4 * length))

    @cache
    def evaluate(value: JitValue) -> Any:
        """At each of those lengths. Raises if it is no plain arithmetic on sizes."""
        name, inputs = value.node().kind().rpartition("::")[2], inputs_of(value.node())
        if name == "Constant":
            constant = value.toIValue()
            return constant.item() if isinstance(constant, torch.Tensor) else constant
        if name in ("size", "len"):
            shape: Any = inputs[0].type().sizes() if is_tensor(inputs[0]) else None
            size = shape[inputs[1].toIValue() if inputs[1:] else 0]
            follows = size == length or (size > 1 and length % size == 0)
            return lengths * size // length if follows else size
        return evaluate(inputs[0]) if name in _COPIES else _OPERATORS[name](*map(evaluate, inputs))

    for condition in conditions if length else ():
        with suppress(*_NO_TURN), np.errstate(all="ignore"):
            sides = np.broadcast_to(evaluate(condition) != 0, lengths.shape)
            nearest = min(lengths[sides != sides[length - 1]].tolist(), key=lambda n: abs(n - length))
            yield nearest, nearest + (1 if nearest < length else -1)
