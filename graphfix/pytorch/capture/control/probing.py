"""Which readings come out alike in every run. The engine is asked, since it infers the sizes."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from ....builder.builder import current
from ....diagnostics import Diagnostics
from ....engine.rules import BUILT_IN, Rule, RuleSet
from ....frontends.program import Captured
from ....frontends.program.ir import FROZEN, Call
from ....graph.ir import Value
from ....graph.sizes import Size
from ....language import Tensor
from ....passes.context import Context, Settings
from ....passes.legalise import legalise
from ....passes.read import read
from ....standard.evaluation import RANDOM
from ....standard.target import TargetOptions
from ....tensors.tensor import value_of
from .marks import Reading
from .tree import Test


def probe(test: Test) -> Call:
    """It stands where the guard would."""
    return Call(FROZEN, {"witness": test.witness}, attributes={"reason": str(test.reading.key)})


def constants(
    model: onnx.ModelProto, inputs: int, given: Settings, readings: dict[int, Reading]
) -> dict[int, Any]:
    """By key, what each probe of the model always finds, or None. It has weights after so many inputs."""
    found: dict[int, Any] = {}
    varies: dict[Value, bool] = {}

    def tie_axes(context: Context) -> None:
        named: dict[str, Size] = {}  # Axes of one name are expected to be equal. A guard still makes sure.
        for value in context.graph.inputs[:inputs]:
            sizes = (
                n if isinstance(n, int) else named.setdefault(n.label, n) for n in value.aval.shape or ()
            )
            value.aval = replace(value.aval, shape=tuple(sizes))

    def note(x: Tensor, *, reason: str) -> bool:
        key, value = int(reason), value_of(x)
        contents = x.numpy() if value.aval.data is not None else _decided(value, readings[key])
        if contents is None and not _varies(value, weights, varies):
            contents = readings[key].witness
        found[key] = None if key in found and found[key] is None else contents
        return True

    weights = {declared.name for declared in model.graph.input[inputs:]}
    rules = RuleSet({**given.rules.rules, FROZEN: {"": Rule(note, BUILT_IN)}}, [], given.rules.lowerings)
    settings = Settings(
        rules=rules,
        target=TargetOptions(keep=given.target.keep),
        keep_unresolved=True,
        input_shapes=given.input_shapes,
    )
    with Context.open(Captured(model), settings, Diagnostics()) as context:
        context.run(read, tie_axes, legalise)
    return {key: found.get(key) for key in readings}


def _decided(value: Value, reading: Reading) -> Any:
    """What the branches around it leave of a condition or a size, which may be computed outside them."""
    facts, aval = current().facts, value.aval
    if aval.condition is not None:
        outcome = facts.decided(aval.condition)
        return np.array(bool(outcome)) if isinstance(outcome, int) else None
    if aval.elements is None or aval.shape != () or reading.witness.is_floating_point():
        return None
    return reading.witness if facts.are_equal(aval.elements.item(), int(reading.witness)) else None


def _varies(value: Value, weights: set[str], known: dict[Value, bool]) -> bool:
    """A constant may be too large to fold, or come from weights."""
    seen, pending = set[Value](), [value]
    while pending:
        x = pending.pop()
        if x in seen or x.absent or x.aval.data is not None or known.get(x) is False:
            continue
        seen.add(x)
        if x.name not in weights if x.producer is None else x.producer.operator in RANDOM:
            return True
        pending += x.producer.reads() if x.producer else ()
    known |= dict.fromkeys(seen, False)
    return False
