"""If, Loop and Scan as straight code, for a target that lacks them."""

from collections.abc import Sequence

from ...builder.builder import current
from ...graph.abstract import Avals
from ...graph.ir import Call, Value
from ...language import Tensor, surely
from ...tensors.tensor import value_of
from .choosing import choose
from .replay import Replay
from .speculation import made_safe
from .unrolling import lower_scan, unrolled


def lower_control(call: Call, results: Avals) -> Sequence[Value]:
    """The outputs of an If, a Loop or a Scan whose subgraphs are legal. Raises `Refusal`."""
    builder, lower = current(), {"If": _both_sides, "Loop": unrolled, "Scan": lower_scan}[call.op]
    start = len(builder.graph.nodes)
    with builder.budget.for_one_node(), builder.tentatively():
        values = list(map(value_of, lower(call)[: call.arity]))
    built = set(builder.graph.nodes[start:])
    for value, aval in zip(values, results, strict=True):
        if value.producer in built:  # The subgraphs knew more than the new nodes show.
            value.aval = aval.refined(value.aval)
    return values


def _both_sides(call: Call) -> list[Tensor]:
    test = Tensor(call.inputs[0]).reshape()
    sides = {call.graphs["then_branch"]: test, call.graphs["else_branch"]: ~test}
    if taken := next((side for side, runs in sides.items() if surely(runs)), None):
        return Replay(taken)([])
    results = [Replay(side, made_safe(side, [], runs)[0], runs)([]) for side, runs in sides.items()]
    return [choose(test, a, b) for a, b in zip(*results, strict=True)][: call.arity]
