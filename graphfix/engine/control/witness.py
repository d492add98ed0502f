"""Finding small operands on which a subgraph runs, by running it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
from onnx import TensorProto

from ...builder.builder import current
from ...errors import Refusal
from ...graph.abstract import MAX_ELEMENTS, AbstractValue
from ...graph.data import Array, numpy_dtype
from ...graph.instances import Instance, Undefined, instances
from ...graph.ir import Call, Graph, Node, Value
from ...graph.sizes import Expr, Size, least
from ...language import Tensor, tensor
from ...standard.evaluation import computed, is_pure
from ...standard.inference import infer_or_unknown
from ...standard.schemas import schema_of
from ...standard.windows import POOLS, overhangs
from ...standard.work import WorkBudget
from ...tensors.tensor import aval_of, value_of
from ..binding import Argument
from .replay import Rehearsal, rehearsing

_TRIES = 10
"""For each choice of conditions."""
_MAX_BYTES = 2**26
_MAX_STEPS = 256
_MAX_DEPTH = 16
_UNMETERED = {"Compress", "NonMaxSuppression", "NonZero", "Unique", "Conv", "ConvTranspose", *POOLS}
"""Their results may have sizes that only a run shows, and that are not much above their operands'."""


def find_witness(
    graph: Graph, given: Mapping[Value, Tensor], inputs: Sequence[Tensor], runs: Tensor
) -> dict[Value, Array]:
    """An array in place of each of the `given` tensors, in a shape that it could have. Raises `Refusal`."""
    for value in map(value_of, given.values()):
        if value.aval.shape is None or value.aval.dtype in (TensorProto.UNDEFINED, TensorProto.STRING):
            raise Refusal(
                f"it may fail, and reads {value.name!r}, which is no numeric tensor of a known rank"
            )
    failure, doubtful = Refusal("no sizes were found at which it runs"), []
    for arrays in _attempts(given, runs):
        try:
            if _runs_plainly(graph, arrays, inputs):
                return arrays
            doubtful.append(arrays)
        except Refusal as refusal:
            failure = refusal
        if len(doubtful) == _TRIES:
            break
    if not doubtful:
        raise Refusal(f"it is not safe to compute where it would not run, since {failure}")
    return doubtful[0]


def _attempts(given: Mapping[Value, Tensor], runs: Tensor) -> Iterator[dict[Value, Array]]:
    sizes, tried = [size for x in given.values() for size in aval_of(x).shape or ()], set()
    for examples in (_Examples(instance, fill) for instance in _candidates(sizes, runs) for fill in (0, 1)):
        try:
            arrays = {value: examples.of(value_of(x)) for value, x in given.items()}
        except Undefined:
            continue
        if (key := tuple((x.shape, x.flat[:MAX_ELEMENTS].tobytes()) for x in arrays.values())) not in tried:
            tried.add(key)
            yield arrays


def _runs_plainly(graph: Graph, arrays: Mapping[Value, Array], inputs: Sequence[Tensor]) -> bool:
    """Whether it meets nothing that other runtimes may take less well. Raises `Refusal` if it fails."""
    with rehearsing(current().facts):
        given = {value: Tensor(_constant(array)) for value, array in arrays.items()}
        run = _Run(graph, given)
        run([given.get(value, x) for value, x in zip(graph.inputs, inputs, strict=True)])
    return run.is_plain


def _candidates(sizes: Sequence[Size], runs: Tensor) -> Iterator[Instance]:
    """It is likeliest to run on what it was meant for, and runtimes are least sure of empty tensors."""
    facts, condition = current().facts, aval_of(runs).condition
    outcomes = ((condition is not None and facts.given(condition)) or facts).outcomes
    free = {symbol: outcome for symbol, outcome in outcomes.items() if not symbol.definition}
    known = [Expr.of(symbol) - 1 if outcome else -Expr.of(symbol) for symbol, outcome in outcomes.items()]
    taken = [] if condition is None else [condition - 1]
    dynamic = [size for size in dict.fromkeys(sizes) if isinstance(size, Expr)]
    filled, possible = ([size - int(max(least(size), n)) for size in dynamic] for n in (1, 0))
    for conditions in ([*taken, *known, *filled], [*taken, *filled], [*taken, *possible], filled):
        yield from islice(instances(conditions, free), _TRIES)


class _Examples:
    """What values are at these sizes, if they are a few numbers that follow from those. Others are filled."""

    def __init__(self, instance: Instance, fill: int) -> None:
        self.instance, self.fill = instance, fill
        self.known: dict[Value, Array] = {}

    def of(self, value: Value, depth: int = _MAX_DEPTH) -> Array:
        if value not in self.known:
            self.known[value] = value.aval.data.array() if value.aval.data else self._made(value, depth)
        return self.known[value]

    def _made(self, value: Value, depth: int) -> Array:
        aval, node = value.aval, value.producer
        dtype, shape = numpy_dtype(aval.dtype), [*map(self.instance, aval.shape or ())]
        numbers = [] if aval.elements is None else [*map(self.instance, aval.elements.flat)]
        if max(map(abs, numbers), default=0) >= 2**63 or math.prod(shape) * dtype.itemsize > _MAX_BYTES:
            raise Undefined
        if aval.elements is not None:
            return np.array(numbers, dtype).reshape(shape)
        if depth and node and is_pure(node.call) and all(map(_is_few, (value, *node.call.inputs))):
            with suppress(Refusal, Undefined):  # Such as a scale that is the ratio of two sizes.
                operands = [_constant(self.of(x, depth - 1)) for x in node.call.inputs]
                array = _compute(node, node.call.on(operands))[node.results.index(value)]
                if np.isfinite(array).all():
                    return array
        return np.full(shape, self.fill, dtype)


def _constant(array: Array) -> Value:
    return Value("example", AbstractValue.of(array))


def _is_few(value: Value) -> bool:
    shape, is_numeric = value.aval.static_shape, value.aval.nbytes is not None
    return is_numeric and math.prod(shape or ()) <= MAX_ELEMENTS


def _compute(node: Node, call: Call) -> list[Array]:
    results = infer_or_unknown(call)
    if schema_of(call) is None or call.graphs or any(aval.container for aval in results):
        raise Refusal(f"graphfix cannot try its {node.operator}")
    if all(aval.nbytes is not None for aval in results):
        is_heavy = is_pure(call) and not WorkBudget().affords(call, results)
        if is_heavy or sum(aval.nbytes or 0 for aval in results) > _MAX_BYTES:
            raise Refusal(f"{node.label!r} is too large to be tried")
    elif call.op not in _UNMETERED:
        raise Refusal(f"{node.label!r} fails on what was tried")
    if (arrays := computed(call)) is None:
        raise Refusal(f"{node.label!r} fails on what was tried")
    return arrays


class _Run(Rehearsal):
    """Every value is a constant."""

    is_plain = True
    """No tensor of floats was empty, and no window was larger than its image."""

    def emit(self, node: Node, call: Call) -> Sequence[Value]:
        if call.op == "Constant":
            return super().emit(node, call)
        arrays = _compute(node, call)
        if any(x.dtype.kind == "f" and not x.size for x in arrays) or (call.op in POOLS and overhangs(call)):
            self.is_plain = False
        return list(map(_constant, arrays))

    def control_flow(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        given = [x if isinstance(x, Tensor) else None for x in operands]
        if node.operator == "If":
            side = node.call.graphs["then_branch" if given[0] else "else_branch"]
            return self.contents(side, [])[: node.call.arity]
        if node.operator == "Scan":
            raise Refusal("a Scan cannot be tried")
        body, (count, going), state = node.call.graphs["body"], given[:2], list(operands[2:])
        shapes, rows = (
            [[1] * len(value.aval.shape or ()) for value in body.inputs[:2]],
            list[list[Argument]](),
        )
        while (count is None or len(rows) < int(count)) and (going is None or going):
            if len(rows) == _MAX_STEPS:
                raise Refusal(f"{node.label!r} takes too many steps to be tried")
            header = [tensor(np.full(shape, x)) for shape, x in zip(shapes, (len(rows), True), strict=True)]
            first, *rest = self.contents(body, [*header, *state])
            going, state = first if isinstance(first, Tensor) else None, rest[: len(state)]
            rows.append(rest[len(state) :])
        columns = [[x.numpy() for x in column if isinstance(x, Tensor)] for column in zip(*rows, strict=True)]
        if len(state) + len(columns) < node.call.arity or any(len({x.shape for x in c}) > 1 for c in columns):
            raise Refusal(f"{node.label!r} has nothing to stack on what was tried")
        return [*state, *(tensor(np.stack(column)) for column in columns)][: node.call.arity]
