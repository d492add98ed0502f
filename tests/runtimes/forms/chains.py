"""Chains that runtimes fuse, each also in forms that only resemble what is fused, and control flow."""

from itertools import product

import numpy as np

from .form import data, graph, weight


def _reduce(op, x, axes, opset, more=""):
    """A reduction as this opset spells it. From opset 18, and 13 for a sum, it reads the constant `axes`."""
    if opset >= (13 if op == "ReduceSum" else 18):
        return f"{op} {f'<{more}>' if more else ''} ({x}, axes)"
    return f"{op} <axes = {axes}{more and ', '}{more}> ({x})"


def activations():
    x, other = data(2, 3, 4, 4), data(2, 3, 4, 4, low=-2)
    for c in 1.0, 2.0, data(4, low=1):
        yield graph("e = Exp(x) s = Add(e, c) y = Log(s)", x=x, c=c)
    for z in "xz":
        yield graph(f"s = Sigmoid(x) y = Mul({z}, s) y2 = Neg(z)", x=x, z=other)
        yield graph(f"s = Softplus(x) t = Tanh(s) y = Mul({z}, t) y2 = Neg(z)", x=x, z=other)
        yield graph(
            f"s = HardSigmoid <alpha = 0.16666667, beta = 0.5> (x) y = Mul({z}, s) y2 = Neg(z)", x=x, z=other
        )
        for root, half in (2**0.5, 0.5), (2.0, 0.5), (2**0.5, 0.7), (2**0.5, data(4)):
            text = f"d = Div(x, r) e = Erf(d) a = Add(e, one) m = Mul({z}, a) y = Mul(m, h) y2 = Neg(z)"
            yield graph(text, x=x, z=other, r=root, one=1.0, h=half)
        for top in 6.0, 5.0:
            text = f"a = Add(x, three) c = Clip(a, zero, top) m = Mul({z}, c) y = Div(m, six) y2 = Neg(z)"
            yield graph(text, x=x, z=other, three=3.0, zero=0.0, top=top, six=6.0)
    for cube, k in product(("q = Mul(x, x) c = Mul(x, q)", "c = Pow(x, three)"), (0.044715, 0.01)):
        text = f"{cube} u = Mul(k, c) v = Add(x, u) w = Mul(r, v) t = Tanh(w)"
        text += " a = Add(one, t) m = Mul(x, a) y = Mul(h, m)"
        yield graph(text, x=x, k=k, r=0.7978846, one=1.0, h=0.5, **({"three": 3.0} if "Pow" in cube else {}))
    yield graph("d = Div(x, a) e = Elu(d) y = Mul(a, e)", x=x, a=2.0)
    for k, op in product((2.0, -2.0), ("Softmax", "Relu", "Sigmoid")):
        yield graph(f"m = Mul(x, k) y = {op}(m)", x=x * 30, k=k)
    yield graph("m = Mul(x, k) y = Max(x, m)", x=x, k=2.0)
    yield graph("y = Add(x, x) y2 = Relu(y)", x=x)
    for rounding, divisor in product(("Floor", "Ceil", "Cast <to = 7>"), (41.0, np.array(41, "f"))):
        yield graph(f"d = Div(x, c) y = {rounding} (d)", x=np.arange(-99, 99, dtype="f") * 41, c=divisor)
    yield graph("h = Cast <to = 10> (x) y = Cast <to = 1> (h)", x=x + 2000)
    for to in 6, 7, 9:
        yield graph(f"i = Cast <to = {to}> (x) y = Cast <to = 1> (i)", x=x)
        yield graph(f"i = Cast <to = {to}> (x) f = Cast <to = 1> (i) y = Mul(f, x)", x=x)


def norms():
    x = data(2, 4, 4, 4)
    for opset, axes in product((11, 17, 18), ([-1], [1], [2, 3])):

        def chain(text, opset=opset, axes=axes, x=x, **given):
            return graph(text, opset, x=x, **given, **({"axes": axes} if ", axes)" in text else {}))

        def of(op, name, more="", opset=opset, axes=axes):
            return _reduce(op, name, axes, opset, more)

        yield chain(f"n = {of('ReduceL2', 'x')} y = Div(x, n)")
        yield chain(f"n = {of('ReduceL2', 'x', 'keepdims = 0')} y = Div(x, n)", x=data(4, 4, 4, 4))
        yield chain(f"n = {of('ReduceL2', 'x')} d = Neg(x) y = Div(d, n)")
        yield chain(f"n = {of('ReduceL2', 'x')} c = Max(n, e) y = Div(x, c)", e=3.0)
        clipped = f"n = {of('ReduceL2', 'x')} c = Clip(n, e, top) s = Shape(x) w = Expand(c, s) y = Div(x, w)"
        yield chain(clipped, e=3.0, top=99.0)
        root = "m = Max(s, e) r = Sqrt(m) i = Reciprocal(r) y = Mul(x, i)"
        yield chain(f"q = Mul(x, x) s = {of('ReduceSum', 'q')} {root}", e=9.0)
        yield chain(f"e = Exp(x) s = {of('ReduceSum', 'e')} y = Div(e, s)")
        yield chain(f"e = Exp(x) s = {of('ReduceSum', 'e')} y = Div(x, s)")
        shifted = f"m = {of('ReduceMax', 'x')} d = Sub(x, m) e = Exp(d) s = {of('ReduceSum', 'e')}"
        yield chain(f"{shifted} y = Div(e, s)")
        yield chain(f"{shifted} l = Log(s) y = Sub(d, l)", x=x * 100)
        centred = f"m = {of('ReduceMean', 'x')} d = Sub(x, m) p = Pow(d, two) v = {of('ReduceMean', 'p')}"
        for shape in (4,), (4, 1, 1), ():
            text = f"{centred} a = Add(v, e) r = Sqrt(a) n = Div(d, r) t = Mul(n, w) y = Add(t, b)"
            yield chain(text, two=2.0, e=0.1, w=weight(*shape), b=weight(*shape, low=0))
            text = f"p = Pow(x, two) v = {of('ReduceMean', 'p')} a = Add(v, e) r = Sqrt(a)"
            text += " n = Div(x, r) y = Mul(n, w)"
            yield chain(text, two=2.0, e=0.1, w=weight(*shape))
    for shape in (4, 1, 1), (4,), ():
        text = "g = Reshape(x, groups) n = InstanceNormalization(g, ones, zeros) r = Reshape(n, back)"
        given = {"groups": [2, 2, -1], "ones": [1.0, 1], "zeros": [0.0, 0], "back": [2, 4, 4, 4]}
        yield graph(
            f"{text} m = Mul(r, w) y = Add(m, b)", x=x, w=weight(*shape), b=weight(*shape, low=0), **given
        )


def layers():
    x, w = data(2, 4, 4, 4), weight(4, 4, 3, 3)
    conv = "Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]>"
    for op, shape, make in product(
        ("Add", "Mul", "Sub", "Div"), [(), (4,), (4, 1, 1), (2, 4, 4, 4)], (data, weight)
    ):
        k = make(*shape, low=1)
        yield graph(f"c = {conv} (x, w) y = {op}(c, k)", x=x, w=w, k=k)
        yield graph(f"c = {op}(k, x) y = {conv} (c, w)", x=x, w=w, k=k)
        yield graph(f"c = MatMul(x, w) y = {op}(k, c)", x=x, w=weight(4, 4), k=k)
    yield graph("c = MatMul(x, w) y = Add(c, k)", x=data(4, 4), w=weight(4, 4, low=0), k=weight(4, 1))
    yield graph("c = MatMul(x, w) y = Add(c, k)", x=data(4, 4), w=weight(4, 4, low=0), k=weight(3, 1, 4))
    after = ["Relu(c)", "Softmax <axis = 1> (c)", "Transpose(c)", "ReduceMax <axes = [1]> (c)", "Flatten(c)"]
    after += [
        "Concat <axis = 1> (c, x)",
        "Concat <axis = 3> (c, c)",
        "Shape(c)",
        "ArgMax <axis = 1> (c)",
        "Max(c, x)",
    ]
    after += [
        "Greater(c, x)",
        "Cast <to = 7> (c)",
        "GlobalMaxPool(c)",
        "MatMul(c, x)",
        "Sigmoid(c)",
        "Pow(c, two)",
    ]
    after += [
        "Gather <axis = 1> (c, one)",
        "Slice(c, one, three, one)",
        "CumSum(c, axis)",
        "Clip(c, two)",
        "Tile(c, n)",
    ]
    extras = {"two": 2.0, "one": [1], "three": [3], "axis": 1, "n": [1, 2, 1, 2]}
    for text in after:
        used = {name: value for name, value in extras.items() if f" {name}," in text or f" {name})" in text}
        yield graph(f"c = {conv} (x, w) y = {text}", x=x, w=w, **used)
    for mode, value in ("constant", 0.0), ("constant", 1.0), ("reflect", 0.0):
        for layer in (
            "Conv(p, w)",
            *(f"{pool} <kernel_shape = [3, 3]> (p)" for pool in ("MaxPool", "AveragePool")),
        ):
            text = f'p = Pad <mode = "{mode}"> (x, pads, v) y = {layer}'
            yield graph(text, x=x - 2, pads=[0, 0, 1, 1] * 2, v=value, **({"w": w} if "w)" in layer else {}))
    yield graph(f"n = BatchNormalization(x, s, s, s, s) y = {conv} (n, w)", x=x, w=w, s=weight(4, low=1))
    yield graph(f"y = {conv} (x, w) y2 = Relu(y)", x=x, w=w)
    yield graph("y = Relu(x) y2 = Relu(x) y3 = Identity(y)", x=x)
    yield graph("y = Relu(x) y2 = Identity(w)", x=x, w=w)
    yield graph("y = Relu(x)", x=x, unread=data(3))
    for axis, scale in product((-1, 2), (0.5, -0.5)):
        scores = "t = Transpose <perm = [0, 1, 3, 2]> (k) s = MatMul(q, t) m = Mul(s, c) a = Add(m, mask)"
        given = {name: data(2, 2, 4, 4, low=-index) for index, name in enumerate("qkv")}
        yield graph(
            f"{scores} p = Softmax <axis = {axis}> (a) y = MatMul(p, v)", c=scale, mask=data(4, 4), **given
        )


def control():
    x = data(2, 3)
    sides = "then_branch = a () => (float[2,3] p) {p = Neg(x)}, "
    sides += "else_branch = b () => (float[2,3] q) {q = Add(x, x)}"
    for flag in True, False:
        yield graph(f"i = If <{sides}> (c) y = Relu(i)", x=x, c=np.array(flag))._replace(name=f"If of {flag}")
    body = "body = b (int64 i, bool c, float[2,3] s) => (bool d, float[2,3] t{})"
    body += " {{d = Identity(c) t = Add(s, x) {}}}"
    for count, make in product((0, 3), (int, np.array)):
        yield graph(f"y = Loop <{body.format('', '')}> (n, go, x)", x=x, n=make(count), go=True)
    yield graph(f"y, y2 = Loop <{body.format(', float[2,3] u', 'u = Neg(t)')}> (n, go, x)", x=x, n=3, go=True)
    later = f"s0 = Neg(x) l = Loop <{body.format('', '')}> (n, go, s0) y = Sub(l, s0)"
    yield graph(later, x=x, n=np.array(3), go=True)
    step = "body = b (float[3] s, float[3] e) => (float[3] t, float[3] u) {t = Add(s, e) u = Neg(t)}"
    for more in "", ", scan_input_directions = [1]", ", scan_output_axes = [1]":
        yield graph(f"y, y2 = Scan <num_scan_inputs = 1{more}, {step}> (s0, x)", x=x, s0=data(3))
    yield graph("s = SplitToSequence <axis = 1> (x) y = SequenceAt(s, i)", x=x, i=1)
    yield graph(
        "s = SplitToSequence <keepdims = 0> (x) y = ConcatFromSequence <axis = 1, new_axis = 1> (s)", x=x
    )
    rows = "m = Greater(s, t) n = NonZero(m) p = Transpose(n) g = GatherND(x, p)"
    then = [
        "Exp(g)",
        "ReduceSum(g)",
        "ReduceMax <axes = [1], keepdims = 0> (g)",
        "ArgMax <axis = 1> (g)",
        "Softmax(g)",
    ]
    for last, threshold in product([*then, "MatMul(g, w)", "Concat <axis = 0> (g, x)"], (0.0, 9.0)):
        given = {"w": weight(3, 4)} if "w)" in last else {}
        yield graph(f"{rows} y = {last}", x=data(5, 3), s=data(5), t=threshold, **given)


FAMILIES = [activations, norms, layers, control]
