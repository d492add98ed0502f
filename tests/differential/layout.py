"""Steps that move elements, and the arithmetic on sizes that steers them."""

import math

import numpy as np

from .graphs import FLOATS, Precision, require

END = 2**63 - 1


def size(g, x, axis):
    """One size as a vector, in one of the ways that exporters write it."""
    if isinstance(x.dims[axis], int) and g.chance(0.5):
        return g.constant([x.dims[axis]])
    if g.opset >= 15 and g.chance(0.3):
        return g.add("Shape", x, start=axis, end=axis + 1, dims=[1], dtype="int64")
    if g.chance(0.3):
        return g.add("Slice", shape_of(g, x), [axis], [axis + 1], dims=[1])
    return g.add("Unsqueeze", g.add("Gather", shape_of(g, x), axis, dims=[]), axes=[0], dims=[1])


def shape_of(g, x):
    return g.result(*g.node("Shape", x), "int64", [x.rank], Precision.BITS)


def any_size(g, depth=2):
    """A small integer that is computed from sizes. It may be negative."""
    if depth == 0 or g.chance(0.3):
        x = g.pick(*g.values)
        return size(g, x, g.axis(x)) if x.rank and g.chance(0.8) else g.constant([g.random.randint(-2, 3)])
    a, b = any_size(g, depth - 1), any_size(g, depth - 1)
    op = g.pick("Add", "Sub", "Mul", "Div", "Mod", "Where", "Neg", *["Min", "Max"] * (g.opset >= 12))
    if op == "Where":
        test = g.add(g.pick("Less", "Equal", "Greater"), a, g.pick(b, [0]), dtype="bool")
        return g.add("Where", test, *g.pick((b, a), (a, b), ([-1], a)), dtype="int64")
    return g.add(op, a, *([] if op == "Neg" else [[g.pick(2, 3, -2)]] if op in ("Div", "Mod") else [b]))


def joined(g, sizes):
    return g.add(
        "Concat", *(g.constant([n]) if isinstance(n, int) else n for n in sizes), axis=0, dims=[len(sizes)]
    )


def reshape(g, x):
    """To the same sizes, shuffled, merged and split. A computed one may be 0, and then copies."""
    require(0 < x.rank < 5)
    order = g.random.sample(range(x.rank), x.rank) if g.chance(0.4) else range(x.rank)
    parts = []
    for axis in order:
        dim = x.dims[axis]
        twin = g.pick(*(y for y in (*g.values, x) if dim in y.dims))
        length = size(g, twin, twin.dims.index(dim))
        if parts and g.chance(0.25):
            other, before = parts.pop()
            static = isinstance(dim, int) and isinstance(other, int)
            parts.append((dim * other if static else None, g.add("Mul", joined(g, [before]), length)))
        elif dim in (4, 6) and g.chance(0.4):
            parts += [(2, 2), (dim // 2, dim // 2)]
        else:
            parts += [(dim, length), *[(1, 1)] * g.chance(0.15)]
    dims, sizes = map(list, zip(*parts, strict=True))
    literal = {"allowzero": 1} if g.opset >= 14 and g.chance(0.3) else {}
    for axis, dim in enumerate(dims[: x.rank]):
        if dim == x.dims[axis] and not literal and g.chance(0.3):
            sizes[axis] = 0
    inferred = g.random.randrange(len(sizes))
    others = dims[:inferred] + dims[inferred + 1 :]
    # With allowzero, the specification forbids a 0 beside -1.
    if g.chance(0.4) and (not literal or all(isinstance(dim, int) and dim for dim in others)):
        sizes[inferred] = -1
    return g.add("Reshape", x, joined(g, sizes), dims=dims, **literal)


def flatten(g, x):
    axis = g.axis(x)
    halves = x.dims[:axis], x.dims[axis:]
    dims = [math.prod(half) if all(isinstance(dim, int) for dim in half) else None for half in halves]
    return g.add("Flatten", x, axis=g.spelt(axis, x.rank), dims=dims)


def unsqueeze(g, x):
    require(x.rank < 5)
    axis = g.random.randint(0, x.rank)
    return g.add("Unsqueeze", x, axes=[g.spelt(axis, x.rank + 1)], dims=[*x.dims[:axis], 1, *x.dims[axis:]])


def squeeze(g, x):
    require(1 in x.dims)
    axis = g.pick(*(axis for axis, dim in enumerate(x.dims) if dim == 1))
    return g.add("Squeeze", x, axes=[g.spelt(axis, x.rank)], dims=x.dims[:axis] + x.dims[axis + 1 :])


def transpose(g, x):
    require(x.rank)
    if g.chance(0.1):
        return g.add("Transpose", x, dims=x.dims[::-1])
    order = g.random.sample(range(x.rank), x.rank)
    return g.add("Transpose", x, perm=order, dims=[x.dims[axis] for axis in order])


def changed(x, axes, dim=None):
    return [dim if axis in axes else own for axis, own in enumerate(x.dims)]


def slice_(g, x):
    axes = g.axes(x.rank)
    steps = [g.pick(1, 1, 1, 2, -1, -2) for _ in axes]
    starts = [g.pick(0, 0, 1, -2, -9) if step > 0 else g.pick(-1, -1, 1, 9, -9) for step in steps]
    ends = [g.pick(END, END, 9, 2, -1, 0) if step > 0 else g.pick(-END, -END, 0, -3) for step in steps]
    if g.chance(0.3):
        ends = joined(g, [any_size(g, 1) if step > 0 else end for step, end in zip(steps, ends, strict=True)])
    if g.chance(0.15):
        starts = joined(g, [any_size(g, 1) for _ in axes])
    strides = [] if set(steps) == {1} and g.chance(0.5) else [steps]
    along = [g.spelt(axis, x.rank) for axis in axes]
    return g.add("Slice", x, starts, ends, along, *strides, dims=changed(x, axes))


def concat(g, x):
    axis = g.axis(x)
    fitting = [y for y in g.values if y.dtype == x.dtype and changed(y, [axis]) == changed(x, [axis])]
    parts = [x, *(g.pick(x, *fitting) for _ in range(g.random.randint(0, 2)))]
    if g.chance(0.2):
        parts.append(g.add("Slice", x, [0], [0], [axis], dims=changed(x, [axis], 0)))
    g.random.shuffle(parts)
    lengths = [part.dims[axis] for part in parts]
    total = sum(lengths) if all(isinstance(n, int) for n in lengths) else None
    return g.add("Concat", *parts, axis=g.spelt(axis, x.rank), dims=changed(x, [axis], total))


def split(g, x):
    axis, count = g.axis(x), g.pick(1, 2, 2, 3)
    length, arguments = x.dims[axis], {"num_outputs": count} if g.opset >= 18 else {}
    if isinstance(length, int) and g.chance(0.7):
        cuts = sorted(g.random.randint(0, length) for _ in range(count - 1))
        arguments = {"split": np.diff([0, *cuts, length]).tolist()}
    names = g.node("Split", x, outputs=count, axis=g.spelt(axis, x.rank), **arguments)
    return g.result(g.pick(*names), x.dtype, changed(x, [axis]), x.precision)


def through_sequence(g, x):
    require(g.opset >= 11)
    axis = g.axis(x)
    pieces = g.add("SplitToSequence", x, g.pick(1, 2, 3), axis=axis)
    if g.chance(0.3):
        return g.add(
            "ConcatFromSequence", g.add("SequenceInsert", pieces, x), axis=axis, dims=changed(x, [axis])
        )
    return g.add("SequenceAt", pieces, g.pick(0, -1), dims=changed(x, [axis]))


def gather(g, x):
    axis = g.axis(x)
    length = x.dims[axis]
    everything = list(range(length)) if isinstance(length, int) and length else [0]
    indices = g.pick(0, everything, everything[::-1], [0, 0], *[-1] * (g.opset >= 11))
    dims = [*x.dims[:axis], *np.shape(indices), *x.dims[axis + 1 :]]
    return g.add("Gather", x, indices, axis=g.spelt(axis, x.rank), dims=dims)


def restack(g, x):
    require(2 in x.dims)
    axis, new = x.dims.index(2), g.axis(x)
    rest = x.dims[:axis] + x.dims[axis + 1 :]
    halves = [g.add("Unsqueeze", g.add("Gather", x, index, axis=axis), axes=[new]) for index in (0, 1)]
    return g.add("Concat", *halves, axis=new, dims=[*rest[:new], 2, *rest[new:]])


def by_elements(g, x):
    require(g.opset >= 11 and x.rank and all(isinstance(dim, int) and dim for dim in x.dims))
    axis, op = g.axis(x), g.pick("GatherElements", "ScatterElements", "GatherND")
    if op == "GatherND":
        return g.add(op, x, [[0], [-1]], dims=[2, *x.dims[1:]])
    places = g.constant(np.full(changed(x, [axis], 1), g.pick(0, -1)))
    if op == "GatherElements":
        return g.add(op, x, places, axis=axis, dims=places.dims)
    return g.add(op, x, places, g.weight(places.dims, x.dtype), axis=axis)


def expand(g, x):
    require(0 < x.rank < 5)
    sizes = [any_size(g, 0) if dim == 1 else g.pick(1, size(g, x, axis)) for axis, dim in enumerate(x.dims)]
    lead = g.pick([], [], [1], [2])
    return g.add("Expand", x, joined(g, lead + sizes), dims=lead + [None if n == 1 else n for n in x.dims])


def tile(g, x):
    axis, times = g.axis(x), g.pick(0, 1, 2, any_size(g, 0))
    return g.add(
        "Tile", x, joined(g, [times if a == axis else 1 for a in range(x.rank)]), dims=changed(x, [axis])
    )


def pad(g, x):
    require(x.dtype in FLOATS or (g.opset >= 11 and x.dtype != "bool"))
    axes, mode = (
        g.axes(x.rank),
        g.pick("constant", "constant", "edge", "reflect", *["wrap"] * (g.opset >= 19)),
    )
    choices = (0, 1, 2, -1) if mode == "constant" else (0, 1)
    widths = [g.pick(*choices) if axis in axes else 0 for axis in [*range(x.rank)] * 2]
    if g.opset >= 18 and g.chance(0.3):
        some = [widths[axis + side] for side in (0, x.rank) for axis in axes]
        return g.add("Pad", x, None, axes, pads=some, mode=mode, dims=changed(x, axes))
    if g.opset >= 11 and mode == "constant" and g.chance(0.3):
        widths = joined(g, [any_size(g, 0) if width else 0 for width in widths])
    return g.add("Pad", x, pads=widths, mode=mode, dims=changed(x, axes))


def trilu(g, x):
    require(g.opset >= 14 and x.rank > 1)
    return g.add("Trilu", x, g.pick(-1, 0, 1), upper=g.pick(0, 1), precision=Precision.VALUE)


def depth_to_space(g, x):
    require(x.rank == 4 and x.dims[1] == 4 and x.dtype == "float32")
    y = g.add("DepthToSpace", x, blocksize=2, dims=[x.dims[0], 1, None, None])
    return g.add("SpaceToDepth", y, blocksize=2, dims=x.dims) if g.chance(0.5) else y


def count(g, x):
    require(g.opset >= 11)
    if g.chance(0.3):
        ends = [g.pick(0, 0.1), g.pick(0.3, 0.6, 0.7, 0.9, 1.1), g.pick(0.1, 0.2, 0.3)]
        operands = [g.constant(end, "float32") for end in ends]
        return g.add("Range", *operands, dims=[None], precision=Precision.ROUNDED)
    ends = [g.add("Squeeze", any_size(g, 1), axes=[0], dims=[]) for _ in range(2)]
    return g.add("Range", *ends, g.pick(1, 1, 2, -1), dims=[None])


def sizes(g, x):
    return g.pick(shape_of(g, x), any_size(g), g.add("Size", x, dims=[], dtype="int64"))


STEPS = [
    *[reshape] * 5,
    *[transpose, slice_] * 3,
    *[unsqueeze, squeeze, concat, pad, expand] * 2,
    *[
        flatten,
        split,
        through_sequence,
        gather,
        restack,
        by_elements,
        tile,
        trilu,
        depth_to_space,
        count,
        sizes,
    ],
]
