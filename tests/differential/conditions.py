"""Conditions on sizes, and the small Ifs that padding and windowing code puts behind them."""

from onnx import TensorProto

from . import layout
from .graphs import FLOATS, require


def condition(g, x, depth=1):
    if x.precision and x.dtype == "float32" and not g.special and g.chance(0.15):
        positive = g.add("Cast", g.add("Greater", x, g.constant(0, x.dtype)), to=TensorProto.FLOAT)
        total = g.add("ReduceSum", positive, keepdims=0, dims=[])
        return g.add("Greater", total, g.constant(2, x.dtype), dtype="bool")
    if depth and g.chance(0.3):
        op = g.pick("And", "Or", "Xor", "Not")
        return g.add(op, *(condition(g, x, depth - 1) for _ in range(1 if op == "Not" else 2)))
    n = _amount(g, x)
    if g.chance(0.15):
        return g.add("Cast", n, to=TensorProto.BOOL, dtype="bool")
    other = g.pick([0], [g.pick(1, 2, 3, 4)], _amount(g, x))
    return g.add(g.pick("Less", "Equal", "Greater"), n, other, dtype="bool")


def _amount(g, x):
    """Mostly of the tensor's own sizes, so that conditions and amounts bear on one another."""
    if not x.rank or g.chance(0.2):
        return layout.any_size(g, 1)
    n, k = layout.size(g, x, g.pick(x.rank - 1, g.axis(x))), g.constant([g.pick(2, 2, 3, 4)])
    rest = g.add("Mod", n, k)
    return g.pick(n, n, k, rest, rest, g.add("Sub", k, rest), g.add("Sub", k, n), g.add("Div", n, k))


def joined(g, test, sides, results):
    """The results of an If with these sides."""
    pairs = list(zip(*results, strict=True))
    require(g.opset > 10 or all(a.dims == b.dims for a, b in pairs))
    graphs = {
        name: side.proto([], [y.declared([None] * y.rank) for y in own])
        for name, side, own in zip(("then_branch", "else_branch"), sides, results, strict=True)
    }
    names = g.node("If", test, outputs=len(pairs), **graphs)
    return [
        g.result(
            name,
            a.dtype,
            [m if m == n else None for m, n in zip(a.dims, b.dims, strict=True)],
            a.precision,
            b.precision,
        )
        for name, (a, b) in zip(names, pairs, strict=True)
    ]


def _padded(g, x):
    require(x.dtype in FLOATS and g.opset > 10)
    widths = layout.joined(g, [*[0] * (2 * x.rank - 1), _amount(g, x)])
    mode = g.pick("constant", "constant", "edge", "reflect")
    return g.add("Pad", x, pads=widths, mode=mode, dims=layout.changed(x, [x.rank - 1]))


def _cropped(g, x):
    axis, start = g.pick(x.rank - 1, g.axis(x)), g.pick([0], [0], [-2], _amount(g, x))
    return g.add(
        "Slice", x, start, g.pick([layout.END], _amount(g, x)), [axis], dims=layout.changed(x, [axis])
    )


def _rolled(g, x):
    axis, cut = g.axis(x), _amount(g, x)
    halves = [g.add("Slice", x, *ends, [axis]) for ends in ((cut, [layout.END]), ([0], cut))]
    return g.add("Concat", *halves, axis=axis)


def resized(g, x):
    """Padded, cropped or rolled under a condition, and perhaps with a number of each side as well."""
    require(g.depth < 2 and x.rank)
    test, sides, results, counts = condition(g, x), [g.inner(), g.inner()], [], g.chance(0.5)
    for side, steps in zip(sides, g.pick((1, 0), (0, 1), (2, 0), (1, 1), (0, 0)), strict=True):
        y = x
        for _ in range(steps):
            y = g.pick(_padded, _cropped, _cropped, _rolled, layout.pad)(side, y)
        numbers = [side.add("Identity", _amount(side, g.pick(x, y)))] if counts else []
        results.append([side.add("Identity", y), *numbers])
    y, *numbers = joined(g, test, sides, results)
    g.values += numbers
    if numbers and g.chance(0.6):
        axis = g.axis(y)
        return g.add("Slice", y, [0], *numbers, [axis], dims=layout.changed(y, [axis]))
    return y


STEPS = [resized] * 5
