"""From a seed: a valid model, inputs for it at several sizes, and the ways to convert it."""

import random
from contextlib import suppress
from typing import NamedTuple

import onnx
from onnx import helper

from . import arithmetic, conditions, layers, layout
from .graphs import Graph, Precision, Unfit, Var, numbers, require

_OPSETS = (10, 11, 12, 13, 14, 15, 17, 18, 19, 20, 21, 22, 23)
_LOWERED = """ArgMax ArgMin Attention AveragePool BatchNormalization CastLike Celu Clip CumSum Dropout
    Einsum Elu GatherElements GatherND Gelu Gemm GreaterOrEqual HardSigmoid HardSwish Hardmax
    LayerNormalization LeakyRelu LessOrEqual LogSoftmax LpPool MaxPool Mish PRelu Pad RMSNormalization Range
    ReduceL1 ReduceL2 ReduceSumSquare Relu Selu Softmax Softplus Softsign Trilu"""


class Case(NamedTuple):
    model: onnx.ModelProto
    precisions: list[Precision]
    """For each output."""
    tolerance: float
    feeds: list[dict]
    conversions: list[dict]
    """Options for `graphfix.fix`."""


def branch(g, x):
    """Its sides may begin and end alike."""
    require(g.depth < 2)
    test, start, end = conditions.condition(g, x), *(g.pick(None, g.random.random()) for _ in range(2))
    sides, results = [g.inner(), g.inner()], []
    for side in sides:
        y = _like(side, x, seed=start) if start else x
        y = _like(side, y, same_sizes=bool(end))
        results.append([_like(side, y, seed=end) if end else y])
    return conditions.joined(g, test, sides, results)[0]


def loop(g, x):
    """It may run no times. Its state may change its sizes, and it may also stack a value."""
    require(g.depth < 1 and g.opset > 10)
    trips = g.add("Squeeze", g.add("Mod", layout.any_size(g, 1), [3]), axes=[0], dims=[])
    body, steady = g.inner(), g.chance(0.6)
    index, going = Var(g.fresh("i"), "int64", ()), Var(g.fresh("c"), "bool", ())
    precision = x.precision if x.dtype not in arithmetic.FLOATS else Precision.ROUNDED
    state = g.result(g.fresh("s"), x.dtype, x.dims if steady else [None] * x.rank, precision)
    body.values += [state, index]
    following = _like(body, state, same_sizes=steady)
    stacked = body.add("Identity", g.pick(x, layout.any_size(body)))
    inputs = [index.declared(), going.declared(), state.declared([None] * x.rank)]
    outputs = [
        body.add("Identity", going).declared(),
        following.declared([None] * x.rank),
        stacked.declared(),
    ]
    last, stack = g.node(
        "Loop", trips, g.constant(True, "bool"), x, body=body.proto(inputs, outputs), outputs=2
    )
    # Without an iteration, the sizes that the body does not declare are left to the runtime.
    if g.chance(0.4) and all(isinstance(dim, int) for dim in stacked.dims):
        return g.result(stack, stacked.dtype, [None] * (stacked.rank + 1), stacked.precision)
    return g.result(last, x.dtype, x.dims if steady else [None] * x.rank, precision, following.precision)


_STEPS = [*layout.STEPS, *arithmetic.STEPS, *layers.STEPS, *conditions.STEPS, *[branch] * 3, *[loop] * 2]


def _step(g, x, fits=lambda y: True):
    """One more step from `x`, or `x` itself if none suits it."""
    for _ in range(20):
        nodes, initializers = len(g.nodes), len(g.initializers)
        with suppress(Unfit):
            y = g.pick(*_STEPS)(g, x)
            require(fits(y))
            g.values.append(y)
            return y
        del g.nodes[nodes:], g.initializers[initializers:]
    return x


def _like(g, x, same_sizes=False, seed=None):
    """A few steps that keep the type and the rank. One seed mostly gives the same steps."""
    y, draws = x, g.random
    g.random = random.Random(seed) if seed else draws
    for _ in range(g.pick(0, 1, 2, 3)):
        y = _step(
            g, y, lambda z: (z.dtype, z.rank) == (x.dtype, x.rank) and (z.dims == x.dims or not same_sizes)
        )
    g.random = draws
    return g.add("Identity", y)


def make_case(seed):
    draws = random.Random(seed)
    g = Graph(draws, draws.choice(_OPSETS), special=draws.random() < 0.35)
    dtype, dynamic = g.pick(*["float32"] * 8, "float64", "float16", "int64", "int32"), g.pick(0, 0.4, 0.7)
    inputs = [
        Var(
            name,
            dtype,
            tuple(g.pick(*"abc") if g.chance(dynamic) else g.pick(1, 2, 3, 4, 5, 6) for _ in range(rank)),
        )
        for name, rank in [("x", g.pick(1, 2, 2, 3, 3, 3, 4, 4)), ("y", g.pick(1, 2, 3))][: g.pick(1, 2)]
    ]
    g.values += inputs
    x = inputs[0]
    for _ in range(draws.randint(2, 8)):
        x = _step(g, x if g.chance(0.85) else g.pick(*g.values))
    outputs = [g.add("Identity", y) for y in dict.fromkeys([x, g.pick(x, *g.values)])]
    outputs += [layout.shape_of(g, y) for y in dict.fromkeys([x, g.pick(*g.values)]) if g.chance(0.6)]
    graph = g.proto([y.declared(y.dims) for y in inputs], [y.declared([None] * y.rank) for y in outputs])
    opsets = [helper.make_opsetid("", g.opset)]
    model = helper.make_model(
        graph, opset_imports=opsets, ir_version=max(helper.find_min_ir_version_for(opsets), 5)
    )

    choices = [(2, 3, 4, 5, 6, 7), (0, 1), (0, 0, 2, 3), (1, 1, 2, 4), (0,), (1,)] if dynamic else [(1,)] * 2
    feeds = []
    for lengths in choices:
        named = {name: g.pick(*lengths) for name in "abc"}
        shapes = [[named.get(dim, dim) for dim in y.dims] for y in inputs]
        feeds.append(
            {y.name: numbers(draws, s, dtype, g.special) for y, s in zip(inputs, shapes, strict=True)}
        )
    has_halves = "float16" in {dtype, *g.dtypes}
    return Case(
        model, [y.precision for y in outputs], 2e-2 if has_halves else 2e-4, feeds, _conversions(g, feeds)
    )


def _conversions(g, feeds):
    lowered = sorted({node.op_type for node in g.nodes}.intersection(_LOWERED.split()))
    other = {"lower": g.pick(*lowered)} if lowered and g.chance(0.6) else {"opset": g.pick(*_OPSETS[1:])}
    if g.chance(0.15):  # Then graphfix declares the outputs' sizes itself.
        other["input_shapes"] = {"x": tuple(g.pick(n, None) for n in feeds[0]["x"].shape)}
    if not g.chance(0.25):
        return [{}, other]
    bounds = tuple(range(min(n), max(n) + 1) for n in zip(*(feed["x"].shape for feed in feeds), strict=True))
    return [{}, other, {"input_shapes": {"x": bounds}, "lower": ["If", "Loop"]}]
