"""From a seed: a model that splits its input into many axes, works on those, and merges them again."""

import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FEEDS = [{"a": 2, "b": 3}, {"a": 1, "b": 2}, {"a": 3, "b": 1}]


class Chain:
    """`dims` has a number for each static axis, and a name for each dynamic one."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.opset, self.nodes, self.weights = self.pick(11, 13, 17, 18, 21), [], []
        self.dims = [self.pick(1, 2, 2, 3) for _ in range(self.random.randint(5, 7))]
        self.is_dynamic = self.random.random() < 0.6
        places = sorted(self.random.sample(range(len(self.dims)), 2))
        inner = int(np.prod([n for axis, n in enumerate(self.dims) if axis not in places]))
        self.input = ["a", "b", inner] if self.is_dynamic else [2, 3, inner]
        for place, n in zip(places, self.input, strict=False):
            self.dims[place] = n
        self.x = self.add(
            "Reshape",
            "x",
            self.vector([self.pick(n, n, -1) if i == 0 else n for i, n in enumerate(self.dims)]),
        )

    def pick(self, *options):
        return self.random.choice(options)

    def axis(self):
        return self.random.randrange(len(self.dims))

    def axes(self):
        return sorted(
            self.random.sample(range(len(self.dims)), self.random.randint(1, min(4, len(self.dims))))
        )

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def weight(self, shape):
        return self.constant(
            np.random.default_rng(self.random.getrandbits(32)).normal(size=shape).astype("f")
        )

    def add(self, op, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        operands = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, operands, names, **attributes))
        return names[0] if outputs == 1 else names

    def with_axes(self, op, x, axes, since, **attributes):
        if self.opset >= since:
            return self.add(op, x, axes, **attributes)
        return self.add(op, x, axes=axes, **attributes)

    def vector(self, dims):
        parts = [
            self.add("Gather", self.add("Shape", "x"), ["ab".index(n)]) if n in ("a", "b") else [n]
            for n in dims
        ]
        return self.add("Concat", *parts, axis=0)

    def static(self):
        """The shape of a weight that broadcasts against it."""
        return [self.pick(n, n, 1) if isinstance(n, int) else 1 for n in self.dims]


def transpose(c):
    order = c.random.sample(range(len(c.dims)), len(c.dims))
    c.x, c.dims = c.add("Transpose", c.x, perm=order), [c.dims[axis] for axis in order]


def broadcast(c):
    other = c.weight(c.static()[c.pick(0, 0, 2) :])
    if c.pick(0, 1):
        c.x = c.add(c.pick("Add", "Mul", "Max"), *c.pick((c.x, other), (other, c.x)))
    else:
        c.x = c.add("Where", c.add("Less", other, c.weight(c.static())), c.x, c.add("Tanh", other))


def centre(c):
    op = c.pick("ReduceMean", "ReduceMax", "ReduceL2", "ReduceSum")
    c.x = c.add("Sub", c.x, c.with_axes(op, c.x, c.axes(), 13 if op == "ReduceSum" else 18))


def reduce(c):
    axes = c.axes()[: max(len(c.dims) - 4, 1)]
    if len(c.dims) > 4:
        c.x = c.with_axes("ReduceMin", c.x, axes, 18, keepdims=0)
        c.dims = [n for axis, n in enumerate(c.dims) if axis not in axes]


def cut(c):
    axes = c.axes()
    rows = [c.pick((0, 1, 1), (-1, -(2**63), -1), (0, 2**63 - 1, 2), (-2, 9, 1)) for _ in axes]
    starts, ends, steps = map(list, zip(*rows, strict=True))
    c.x = c.add("Slice", c.x, starts, ends, axes, steps)
    for axis, row in zip(axes, rows, strict=True):
        c.dims[axis] = len(range(c.dims[axis])[slice(*row)]) if isinstance(c.dims[axis], int) else None


def pad(c):
    pads = [c.pick(0, 0, 1) for _ in c.dims * 2]
    c.x = c.add("Pad", c.x, pads, mode=c.pick("constant", "edge"))
    grown = [sum(pads[axis :: len(c.dims)]) for axis in range(len(c.dims))]
    c.dims = [n + k if isinstance(n, int) else None if k else n for n, k in zip(c.dims, grown, strict=True)]


def tile(c):
    repeats = [c.pick(1, 1, 2) for _ in c.dims]
    c.x = c.add("Tile", c.x, repeats)
    c.dims = [
        n * k if isinstance(n, int) else None if k > 1 else n for n, k in zip(c.dims, repeats, strict=True)
    ]


def expand(c):
    if len(c.dims) < 8:
        axis, length = c.axis(), c.pick(2, "b" if c.is_dynamic else 3)
        c.x = c.with_axes("Unsqueeze", c.x, [axis], 13)
        c.dims.insert(axis, length)
        c.x = c.add("Expand", c.x, c.vector([length] + [1] * (len(c.dims) - axis - 1)))


def gather(c):
    axis, indices = c.axis(), np.array(c.pick(-1, [0, -1], [[0, 0], [-1, 0]]))
    if 4 < len(c.dims) + indices.ndim < 9:
        c.x = c.add("Gather", c.x, indices, axis=axis)
        c.dims[axis : axis + 1] = indices.shape


def join_and_split(c):
    axis = c.axis()
    joined = c.add("Concat", c.x, c.add("Sin", c.x), axis=axis)
    c.x = c.add(
        "Mul", *c.add("Split", joined, outputs=2, axis=axis, **({"num_outputs": 2} if c.opset >= 18 else {}))
    )


def along(c):
    op = c.pick("Softmax", "CumSum", "LogSoftmax")
    c.x = c.add(op, c.x, c.axis()) if op == "CumSum" else c.add(op, c.x, axis=c.axis())


def product(c):
    order = [*range(len(c.dims) - 2), len(c.dims) - 1, len(c.dims) - 2]
    if isinstance(c.dims[-1], int) and c.pick(0, 1):
        c.x, c.dims[-1] = (
            c.add("MatMul", c.x, c.weight([*c.static()[c.pick(0, 1, -2) : -2], c.dims[-1], 2])),
            2,
        )
    else:
        c.x, c.dims[-1] = c.add("MatMul", c.x, c.add("Transpose", c.add("Tanh", c.x), perm=order)), c.dims[-2]


def by_elements(c):
    axis = c.axis()
    noisy = c.add("Add", c.x, c.weight(c.static()))
    places = c.add("Mul", c.add("ArgMax", noisy, axis=axis), 0) if c.pick(0, 1) else None
    places = places or c.add("Sub", c.add("Mul", c.add("TopK", noisy, [1], axis=axis, outputs=2)[1], 0), 1)
    if c.pick(0, 1):
        places = c.add("Slice", places, [0], [1], [c.axis()])
    c.x = c.add(
        "ScatterElements",
        c.x,
        places,
        c.add("Neg", c.add("GatherElements", c.x, places, axis=axis)),
        axis=axis,
    )


def by_rows(c):
    depth = c.random.randint(1, len(c.dims))
    places = np.array([c.pick(0, -1) for _ in range(depth)]).reshape(*[1] * c.pick(1, 3), depth)
    c.x = c.add("ScatterND", c.x, places, c.add("Cos", c.add("GatherND", c.x, places)))


def regroup(c):
    if len(c.dims) > 4:
        axis = c.random.randrange(len(c.dims) - 1)
        shape = c.add("Shape", c.x)
        front = [0] * axis if axis and c.pick(0, 1) else c.add("Slice", shape, [0], [axis])
        c.x = c.add(
            "Reshape", c.x, c.add("Concat", front, [-1], c.add("Slice", shape, [axis + 2], [9]), axis=0)
        )
        a, b = c.dims[axis : axis + 2]
        c.dims[axis : axis + 2] = [a * b if isinstance(a, int) and isinstance(b, int) else None]


def _declared(name, dtype=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, dtype, shape)


def _subgraph(c, build):
    outer, c.nodes = c.nodes, [None] * 1000 * (1 + len(c.nodes))  # So that the names differ.
    inputs, outputs = build()
    graph, c.nodes = helper.make_graph([*filter(None, c.nodes)], "inner", inputs, outputs), outer
    return graph


def branch(c):
    sides = [_subgraph(c, lambda op=op: ([], [_declared(c.add(op, c.x))])) for op in ("Neg", "Cos")]
    total = c.add("ReduceSum", "x", keepdims=0)
    c.x = c.add("If", c.add("Less", total, np.float32(0)), then_branch=sides[0], else_branch=sides[1])


def repeat(c):
    i, going, state = (f"{name}{len(c.nodes)}" for name in "igs")

    def body():
        inputs = [
            _declared(i, TensorProto.INT64, []),
            _declared(going, TensorProto.BOOL, []),
            _declared(state),
        ]
        results = _declared(c.add("Sin", state)), _declared(c.add("Neg", state))
        return inputs, [_declared(c.add("Identity", going), TensorProto.BOOL, []), *results]

    last, stacked = c.add("Loop", 2, True, c.x, body=_subgraph(c, body), outputs=2)
    c.x = c.add("Add", last, c.add("Gather", stacked, 1))


STEPS = [transpose, transpose, broadcast, broadcast, centre, reduce, cut, pad, tile, expand, gather]
STEPS += [join_and_split, along, product, by_elements, by_rows, regroup, branch, repeat]


def make_case(seed):
    """The model, its feeds, and the names of its steps."""
    c = Chain(seed)
    steps = [c.pick(*STEPS) for _ in range(c.random.randint(1, 4))]
    for step in steps:
        step(c)
    outputs = [_declared(c.add("Flatten", c.x, axis=2), shape=[None, None])]
    outputs.append(_declared(c.add("Shape", c.x), TensorProto.INT64, [None]))
    graph = helper.make_graph(c.nodes, "g", [_declared("x", shape=c.input)], outputs, c.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", c.opset)], ir_version=10)
    draws = np.random.default_rng(seed)
    shapes = [[feed.get(n, n) for n in c.input] for feed in (FEEDS if c.is_dynamic else FEEDS[:1])]
    return model, [draws.normal(size=shape).astype("f") for shape in shapes], [x.__name__ for x in steps]
