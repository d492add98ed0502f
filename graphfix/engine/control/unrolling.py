"""A Loop or a Scan as all the steps that it can take.

A step beyond the last real one repeats that one, on the same operands. So it cannot fail, and its results are
the loop's.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...builder.builder import current
from ...errors import Refusal
from ...graph.abstract import AbstractValue
from ...graph.ir import Call, Graph, Value
from ...graph.sizes import Expr, Symbol, interval
from ...language import Dim, Tensor, greatest, maximum, minimum, op, stack, surely, tensor, where
from ...limits import MAX_UNROLLED_NODES
from ...standard.control import loop_header
from ...standard.evaluation import is_random
from ...standard.inference import infer
from ...standard.schemas import RULE_OPSET
from ...tensors.regions import Operand, build_body, graph_attributes, halves
from ...tensors.tensor import aval_of, value_of
from .choosing import choose
from .replay import Rehearsal, Replay, rehearsing
from .speculation import made_safe

_NO_LIMIT = 2**31 - 1
"""A count from here on stands for "until the condition is false"."""
_HALVINGS = 64
"""By then, a number that is halved or doubled in each step has met any limit."""


def unrolled(loop: Call) -> list[Tensor]:
    body, initial = loop.graphs["body"], list(map(Tensor, loop.inputs[2:]))
    count, going = (None if value.absent else Tensor(value).reshape() for value in loop.inputs[:2])
    alive = tensor(True) if going is None else going
    runs = alive if count is None else _both(alive, count > 0)
    if surely(~runs) or not (steps := _most_steps(body, count, initial)):
        return [*initial, *(_no_rows(value.aval) for value in body.outputs[1 + len(initial) :])]
    given, (_, _, *state) = made_safe(body, [*_header(body, 0), *initial], runs)
    replay, rows = Replay(body, given, None if surely(runs) else runs), list[list[Tensor]]()
    nodes = current().graph.nodes
    index: Dim = 0
    while True:
        start = len(nodes)
        going, *results = replay([*_header(body, index), *state])
        last, built = results[: len(state)], set(nodes[start:])
        for new, old, output, taken in zip(last, state, body.outputs[1:], body.inputs[2:], strict=False):
            if value_of(new).producer in built:
                _keep_sizes(value_of(new), aval_of(old), output.aval, taken.aval)
        rows.append(results[len(state) :])
        alive = _both(alive, going.reshape())
        is_real = alive if count is None else _both(alive, count > len(rows))
        if len(rows) == steps or surely(~is_real):
            break
        _check_random(body, repeats=not surely(is_real))
        state = [choose(is_real, new, old) for new, old in zip(last, state, strict=True)]
        if surely(is_real):
            index = len(rows)
        elif count is not None and surely(alive):
            index = minimum(maximum(count - 1, 0), len(rows))
        else:
            index = where(is_real, len(rows), index)
    trips = maximum(count, 0) if count is not None and surely(alive) else where(runs, index + 1, 0)
    stacked = (_cut(stack(column), trips, runs) for column in zip(*rows, strict=True))
    return [*(choose(runs, new, old) for new, old in zip(last, initial, strict=True)), *stacked]


def lower_scan(scan: Call) -> list[Tensor]:
    """As a Loop over the places of its operands. That is unrolled, or else stays if the target takes it."""
    builder, body, many = current(), scan.graphs["body"], scan.attribute("num_scan_inputs")
    state, scanned = (list(map(Tensor, part)) for part in (scan.inputs[:-many], scan.inputs[-many:]))
    axes, backward = (scan.attribute(f"scan_input_{name}", [0] * many) for name in ("axes", "directions"))
    count = scanned[0].shape[axes[0]]

    def step(inputs: Sequence[Operand]) -> Sequence[Operand]:
        index, _, *carried = map(Tensor, halves(inputs))
        places = (count - 1 - index if is_backward else index for is_backward in backward)
        return [tensor(True), *Replay(body)([*carried, *map(Tensor.take, scanned, places, axes)])]

    graph, initial, _ = build_body(step, state, None, loop_header(greatest(count)))
    inputs, arity = halves([tensor(count), tensor(True), *initial]), len(body.outputs)
    loop = Call("Loop", RULE_OPSET, inputs, graph_attributes("body"), arity, graphs={"body": graph})
    try:
        with builder.tentatively():
            results = unrolled(loop)
    except Refusal:
        if builder.target.legal_form(loop, infer(loop)) is None:
            raise
        results = list(map(Tensor, builder.emit(loop)))
    ys = results[len(state) :]
    axes, backward = (scan.attribute(f"scan_output_{name}", [0] * len(ys)) for name in ("axes", "directions"))
    ys = [y.flip(0) if is_backward else y for y, is_backward in zip(ys, backward, strict=False)]
    return [*results[: len(state)], *(y.moveaxis(0, axis) for y, axis in zip(ys, axes, strict=False))]


def _most_steps(body: Graph, count: Tensor | None, state: Sequence[Tensor]) -> int:
    """By its count, or by where its condition is sure to be false. Raises `Refusal` if they are too many."""
    size = sum(node.operator not in ("Identity", "Constant") for node in body.all_nodes()) + len(state) + 1
    room, most = max(MAX_UNROLLED_NODES // size, 1), None if count is None else greatest(count)
    most = None if most is None or most >= _NO_LIMIT else max(most, 0)
    if (found := _last_step(body, state, room if most is None else min(most, room))) is not None:
        return found
    if most is None:
        raise Refusal(
            "nothing bounds its number of steps; pin the model's sizes with --input-shape, or bound the "
            "sizes that it follows from"
        )
    if most > room:
        raise Refusal(
            f"up to {most:,} steps of {size} nodes are more than the {MAX_UNROLLED_NODES:,} nodes that "
            f"graphfix unrolls; give a tighter bound with --input-shape, for at most {room:,} steps"
        )
    return most


def _last_step(body: Graph, state: Sequence[Tensor], limit: int) -> int | None:
    """After how many steps the condition is false, as a counter's is, if that is sure within the limit."""
    with rehearsing(current().facts):
        rehearsal, state = Rehearsal(body), [Tensor(value_of(x).clone()) for x in state]
        if surely(rehearsal(_any_step(body))[0]):
            return None
        for index in range(limit):
            try:
                going, *results = rehearsal([*_header(body, index), *state])
            except Refusal:  # Such as an index beyond a static length, in a step that may never come.
                return None
            if surely(~going):
                return index + 1
            condition, state = aval_of(going).condition, results[: len(state)]
            if isinstance(condition, Expr) and not any(_may_settle(x, index) for x in condition.symbols()):
                return None
    return None


def _may_settle(clause: Symbol, index: int) -> bool:
    """Whether a later step may decide it. Not if it follows from data, or counts up to an unbounded size."""
    ends = [end for operand in clause.definition[1:] for end in interval(operand)]
    return bool(ends) and (index < _HALVINGS or all(map(math.isfinite, ends)))


def _any_step(body: Graph) -> list[Tensor]:
    inputs = [Tensor(value.clone()) for value in body.inputs]
    return [inputs[0], _header(body, 0)[1], *inputs[2:]]


def _header(body: Graph, index: Dim) -> list[Tensor]:
    """The step's number and its condition, in the ranks that the body takes."""
    ranks = (len(value.aval.shape or ()) for value in body.inputs)
    return [tensor(x).reshape(*[1] * rank) for x, rank in zip((index, True), ranks, strict=False)]


def _both(a: Tensor, b: Tensor) -> Tensor:
    return b if surely(a) else a if surely(b) else a & b


def _keep_sizes(state: Value, before: AbstractValue, output: AbstractValue, taken: AbstractValue) -> None:
    """Give it the sizes from before the step, where the body's output has those that it takes."""
    shapes = [aval.shape or () for aval in (state.aval, before, output, taken)]
    if state.aval.shape and len(set(map(len, shapes))) == 1:
        kept = tuple(old if a == b else new for new, old, a, b in zip(*shapes, strict=True))
        state.aval = replace(state.aval, shape=kept).refined(state.aval)


def _cut(rows: Tensor, trips: Dim, runs: Tensor) -> Tensor:
    """Without a step, onnxruntime has 0 for each size that is not static."""
    if surely(runs):
        return rows[:trips]
    dynamic = [axis for axis, size in enumerate(aval_of(rows).shape or ()) if isinstance(size, Expr)]
    ends = [trips, *(where(runs, rows.shape[axis], 0) for axis in dynamic)]
    return op.Slice(rows, [0] * len(ends), tensor(ends), [0, *dynamic])


def _no_rows(row: AbstractValue) -> Tensor:
    if row.shape is None:
        raise Refusal("it stacks a result whose rank is not known")
    shape = [0, *(size if isinstance(size, int) else 0 for size in row.shape)]
    return tensor(np.zeros(shape, Tensor(Value("", row)).dtype))


def _check_random(body: Graph, repeats: bool) -> None:
    """A repeated step would draw other numbers, and each copy of a node with a seed the same ones."""
    for node in body.all_nodes():
        if is_random(node.call) and (repeats or "seed" in node.call.attrs):
            raise Refusal(f"its steps draw random numbers, at {node.label!r}")
