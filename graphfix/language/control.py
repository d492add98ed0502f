"""`cond`, `loop` and `scan`: control flow from Python functions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..builder.builder import current
from ..errors import Refusal
from ..graph.ir import Call
from ..standard.control import loop_header
from ..standard.schemas import RULE_OPSET
from ..tensors.complex import Complex
from ..tensors.functions import greatest, stack, surely
from ..tensors.regions import Operand, build_body, build_branches, graph_attributes, halves, wholes
from ..tensors.tensor import Dim, Tensor, aval_of, size_of, tensor, value_of
from ..trees import leaves, refilled

State = TypeVar("State")
"""A `Tensor`, a `Complex` or a number, or a tuple or named tuple of states."""


def has_control_flow() -> bool:
    """Whether the target runs any If and Loop. If not, a rule should choose a form that needs neither."""
    return current().target.has_control_flow


def cond(
    condition: bool | Tensor,
    then: Callable[[], State],
    otherwise: Callable[[], State],
    *,
    shortcut: bool = False,
) -> State:
    """`then()` if the condition holds, else `otherwise()`. An If, unless the condition is known now.

    `shortcut` says that `otherwise` is always right and `then` only faster, so a target may drop the If.
    """
    test = Tensor(current().decided(value_of(tensor(condition, bool))))
    if aval_of(test).data is not None:
        return then() if test else otherwise()
    if shortcut and not has_control_flow():
        return otherwise()
    returned: list[State] = []

    def side(function: Callable[[], State]) -> Sequence[Operand]:
        returned.append(function())
        return _flatten(returned[-1])

    graphs, like = build_branches(test, [partial(side, then), partial(side, otherwise)], [None, None])
    named = dict(zip(("then_branch", "else_branch"), graphs, strict=True))
    arity = len(graphs[0].outputs)
    call = Call("If", RULE_OPSET, [value_of(test)], graph_attributes(*named), arity, graphs=named)
    return refilled(_items, returned[0], wholes(current().emit(call), like))


def loop(
    count: Dim,
    body: Callable[[Dim, State], State],
    state: State,
    *,
    until: Callable[[State], bool | Tensor] | None = None,
    unroll: int = 16,
    resizes: bool = False,
) -> State:
    """`state = body(i, state)` for i below `count`, stopping early once `until(state)` holds.

    It is a Loop, unless `count` is a constant of at most `unroll` and `until` is decided now too.
    `resizes` says that all the sizes of the state change, which saves building the body twice to find out.
    """

    def going(state: State) -> Tensor:
        return tensor(True) if until is None else ~tensor(until(state), bool).reshape()

    done, trips = 0, size_of(count)
    while isinstance(trips, int) and trips <= unroll and done < trips and surely(going(state)):
        state, done = body(done, state), done + 1
    if surely(count <= done) or surely(~going(state)):
        return state

    def step(inputs: Sequence[Operand]) -> Sequence[Operand]:
        index = Tensor(halves(inputs[:1])[0])
        following = body(index + done if done else index, refilled(_items, state, inputs[2:]))
        return [going(following), *_flatten(following)]

    graph, initial, _ = build_body(
        step, _flatten(state), None, loop_header(greatest(count - done if done else count)), resizes=resizes
    )
    inputs = halves([tensor(count - done if done else count, np.int64), going(state), *initial])
    call = Call("Loop", RULE_OPSET, inputs, graph_attributes("body"), len(inputs) - 2, graphs={"body": graph})
    return refilled(_items, state, wholes(current().emit(call), initial))


def scan(
    count: Dim, body: Callable[[Dim, State], tuple[State, Tensor]], state: State
) -> tuple[State, Tensor]:
    """`state, y = body(i, state)` for i below `count`: the last state, and each `y` stacked.

    It is a Loop, which is lowered for a target that lacks it. A constant count is then written out here.
    """
    target, trips = current().target, size_of(count)
    if not isinstance(trips, int) or trips < 1:
        return _scan_in_a_loop(count, body, state)
    if target.has("Loop") and (not target.profile or target.profile.dynamic_control):
        with suppress(Refusal):
            return _scan_in_a_loop(count, body, state)
    results = []
    for index in range(trips):
        state, y = body(index, state)
        results.append(y)
    return state, stack(results)


def _scan_in_a_loop(
    count: Dim, body: Callable[[Dim, State], tuple[State, Tensor]], state: State
) -> tuple[State, Tensor]:
    def step(inputs: Sequence[Operand]) -> Sequence[Operand]:
        following, y = body(Tensor(halves(inputs[:1])[0]), refilled(_items, state, inputs[2:]))
        return [tensor(True), *_flatten(following), y]

    graph, initial, _ = build_body(step, _flatten(state), None, loop_header(greatest(count)))
    inputs = halves([tensor(count, np.int64), tensor(True), *initial])
    call = Call("Loop", RULE_OPSET, inputs, graph_attributes("body"), len(inputs) - 1, graphs={"body": graph})
    *last, stacked = current().emit(call)
    return refilled(_items, state, wholes(last, initial)), Tensor(stacked)


def _items(state: Any) -> dict[int, Any] | None:
    return dict(enumerate(state)) if isinstance(state, tuple) else None


def _flatten(state: Any) -> list[Operand]:
    return [x if isinstance(x, Complex) else tensor(x) for _, x in leaves(_items, state)]
