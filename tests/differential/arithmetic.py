"""Steps that compute: elementwise operators, casts and reductions."""

from onnx import numpy_helper

from .graphs import FLOATS, INTEGERS, Precision, code, require
from .layout import changed, shape_of

ROUNDED, VALUE, BITS = Precision


def exactly(x):
    """onnxruntime keeps float32 between float16 nodes, so where they round depends on the graph."""
    return ROUNDED if x.dtype == "float16" else BITS


def companion(g, x):
    """A value of the same type that broadcasts to `x`."""
    fitting = [y for y in g.values if y.dtype == x.dtype and y.dims == x.dims[x.rank - y.rank :] and y.rank]
    if fitting and g.chance(0.5):
        return g.pick(*fitting)
    dims = [dim if isinstance(dim, int) and g.chance(0.6) else 1 for dim in x.dims]
    return g.weight(dims[g.random.randint(0, x.rank) :], x.dtype)


def filled(g, x, number):
    k = g.constant(g.pick(number, *[[number]] * bool(x.rank)), x.dtype)
    if g.chance(0.15):
        return g.add("Expand", k, shape_of(g, x), dims=x.dims)
    if g.chance(0.15):
        value = numpy_helper.from_array(numpy_helper.to_array(g.initializers[-1]).reshape(1))
        return g.add("ConstantOfShape", shape_of(g, x), value=value, dims=x.dims, dtype=x.dtype)
    return k


def idle(g, x):
    if x.dtype == "bool":
        return g.add(g.pick("And", "Or"), x, filled(g, x, g.pick(0, 1)))
    op = g.pick("Add", "Add", "Sub", "Mul", "Div", *["Pow"] * (x.dtype in FLOATS))
    k = filled(g, x, g.pick(0.0, 0.0, -0.0) if op in ("Add", "Sub") else 1)
    operands = (k, x) if op in ("Add", "Mul", "Sub") and g.chance(0.3) else (x, k)
    return g.add(op, *operands, dims=x.dims)


def binary(g, x):
    y = companion(g, x)
    if x.dtype == "bool":
        return g.add(g.pick("And", "Or", "Xor"), x, y)
    if g.chance(0.2) and not g.special and (x.dtype in FLOATS or g.opset >= 12):
        return g.add(g.pick("Min", "Max"), x, y, precision=VALUE)
    if g.chance(0.15):
        op, k = g.pick("Div", "Mod"), g.constant(g.pick(2, -2, 4), x.dtype)
        require(op == "Div" or x.precision)
        fmod = {"fmod": int(x.dtype in FLOATS or g.chance(0.5))} if op == "Mod" else {}
        return g.add(op, x, k, precision=exactly(x), **fmod)
    op = g.pick("Add", "Sub", "Mul", *["Sum", "Mean"] * (x.dtype == "float32"))
    return g.add(op, *g.pick((x, y), (y, x)), dims=x.dims, precision=VALUE if op == "Mean" else exactly(x))


def broadcast(g, x):
    """With any other value. The sizes often fit, since many are 1 or alike."""
    y = g.pick(*g.values)
    require(y.dtype == x.dtype != "bool" and y.rank <= x.rank)
    pairs = list(zip(x.dims, (1,) * (x.rank - y.rank) + y.dims, strict=True))
    require(all(a == b or 1 in (a, b) or str in (type(a), type(b)) for a, b in pairs))
    dims = [b if a == 1 else a if b in (1, a) else None for a, b in pairs]
    return g.add("Add", x, y, dims=dims, precision=exactly(x))


def unary(g, x):
    op = "Not" if x.dtype == "bool" else g.pick("Neg", "Abs", "Identity", "Relu", "Dropout")
    require(op not in ("Relu", "Dropout") or (x.dtype == "float32" and not g.special))
    for _ in range(g.pick(1, 2)):
        x = g.add(op, x, precision=VALUE if op == "Relu" else BITS)
    return x


def smooth(g, x):
    require(x.dtype == "float32")
    if g.special:
        return g.add(g.pick("Sin", "Cos", "Atan", "Softsign"), x, precision=ROUNDED)
    later = {"HardSwish": 14, "Celu": 12, "Mish": 18, "Gelu": 20}
    ops = ["Sigmoid", "Tanh", "Erf", "Softplus", "LeakyRelu", "Elu", "Selu", "HardSigmoid", "Softsign"]
    return g.add(g.pick(*ops, *(op for op in later if g.opset >= later[op])), x, precision=ROUNDED)


def reciprocal(g, x):
    """It tells the zeros apart."""
    require(g.special and x.dtype in FLOATS and x.precision == BITS)
    one = g.constant(1, x.dtype)
    op, *operands = g.pick(("Reciprocal", x), ("Div", one, x), ("Pow", x, g.constant(-1, x.dtype)))
    return g.add(op, *operands, dims=x.dims, precision=exactly(x))


def stepped(g, x):
    require(x.dtype == "float32" and x.precision and not g.special)
    return g.add(g.pick("Floor", "Ceil", "Sign", *["Round"] * (g.opset >= 11)), x, precision=VALUE)


def clip(g, x):
    require(x.dtype == "float32" and not g.special)
    if g.opset < 11:
        return g.add("Clip", x, min=-1.0, max=1.5, precision=VALUE)
    bounds = (g.pick(None, g.constant(bound, x.dtype)) for bound in (-1, 1.5))
    return g.add("Clip", x, *bounds, precision=VALUE)


def compare(g, x):
    y = companion(g, x)
    require(x.dtype != "bool" and x.precision and y.precision)
    ops = [
        "Less",
        "Greater",
        *["Equal"] * (g.opset >= 11),
        *["LessOrEqual", "GreaterOrEqual"] * (g.opset >= 12),
    ]
    return g.add(g.pick(*ops), x, y, dtype="bool")


def where(g, x):
    """onnxruntime's Where turns -0.0 into 0.0 on one side."""
    test = compare(g, x)
    test = g.pick(test, g.add("Not", test), g.constant(g.pick(0, 1), "bool"))
    sides = g.pick((x, companion(g, x)), (companion(g, x), x))
    return g.add("Where", test, *sides, dims=x.dims, dtype=x.dtype, precision=VALUE)


def cast(g, x):
    for _ in range(g.pick(1, 2)):
        to = g.pick(*FLOATS, "float32", *INTEGERS, "bool", "int8", "uint8")
        if x.dtype in FLOATS and to not in FLOATS:
            require(x.precision and not g.special and "8" not in to)
        precision = ROUNDED if to == "float16" else BITS
        if g.opset >= 15 and g.chance(0.2):
            x = g.add("CastLike", x, g.constant(0, to), dtype=to, precision=precision)
        else:
            x = g.add("Cast", x, to=code(to), dtype=to, precision=precision)
    return g.add("Cast", x, to=code("int32"), dtype="int32") if "8" in x.dtype else x


def reduce(g, x):
    require(x.dtype == "float32" or (x.dtype == "int64" and g.opset >= 12))
    kinds = [
        "Sum",
        *["Mean", "L1", "L2", "SumSquare"] * (x.dtype in FLOATS),
        *["Max", "Min"] * (not g.special),
    ]
    op, axes, keep = f"Reduce{g.pick(*kinds)}", g.axes(x.rank), g.pick(0, 1)
    precision = ROUNDED if x.dtype in FLOATS else BITS
    if g.chance(0.15):
        return g.add(op, x, keepdims=keep, dims=[1] * x.rank * keep, precision=precision)
    kept, dropped = changed(x, axes, 1), [dim for axis, dim in enumerate(x.dims) if axis not in axes]
    along = [g.spelt(axis, x.rank) for axis in axes]
    y = g.add(op, x, axes=along, keepdims=keep, dims=kept if keep else dropped, precision=precision)
    if g.chance(0.5):
        return y
    return g.add("Squeeze" if keep else "Unsqueeze", y, axes=sorted(axes), dims=dropped if keep else kept)


def along_axis(g, x):
    require(x.dtype == "float32" and not g.special)
    axis, op = g.axis(x), g.pick("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "CumSum", "TopK")
    if op in ("Softmax", "LogSoftmax"):
        return g.add(op, x, axis=g.spelt(axis, x.rank), precision=ROUNDED)
    if op == "CumSum":
        require(g.opset >= 11)
        return g.add(op, x, axis, exclusive=g.pick(0, 1), reverse=g.pick(0, 1), precision=ROUNDED)
    require(x.precision)
    if op == "Hardmax":
        return g.add(op, x, axis=axis)
    if op == "TopK":
        values, _ = g.node(op, x, [1], axis=axis, outputs=2)
        return g.result(values, x.dtype, changed(x, [axis], 1), VALUE)
    last = {"select_last_index": 1} if g.opset >= 12 and g.chance(0.5) else {}
    return g.add(op, x, axis=g.spelt(axis, x.rank), dims=changed(x, [axis], 1), dtype="int64", **last)


def non_zero(g, x):
    require(x.rank and x.precision and x.dtype in ("float32", "int64", "bool"))
    return g.add("NonZero", x, dims=[x.rank, None], dtype="int64")


STEPS = [
    *[idle] * 5,
    *[binary, reciprocal] * 3,
    *[broadcast, unary, cast, reduce, along_axis] * 2,
    *[smooth, stepped, clip, compare, where, non_zero],
]
