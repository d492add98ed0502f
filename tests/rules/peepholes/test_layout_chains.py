"""Random chains of layout operators give the same elements once they are simplified."""

import numpy as np
import onnx
import onnxruntime
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from ...support import fix, session

LENGTHS = [{"n": 5, "m": 7}, {"n": 1, "m": 2}, {"n": 2, "m": 1}, {"n": 0, "m": 3}, {"n": 3, "m": 0}]
STEPS = "reshape reshape flatten squeeze unsqueeze transpose transpose slice concat expand".split()  # noqa: SIM905


class Chain:
    """Builds the nodes, and does the same in NumPy for each choice of the dynamic lengths."""

    def __init__(self, draw, dims, opset):
        self.draw, self.opset, self.nodes, self.constants, self.last = draw, opset, [], [], "x"
        shapes = ([lengths.get(dim, dim) for dim in dims] for lengths in LENGTHS)
        self.inputs = [np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in shapes]
        self.arrays, self.history = self.inputs, {}

    @property
    def rank(self):
        return self.arrays[0].ndim

    def static(self, axis):
        sizes = {array.shape[axis] for array in self.arrays}
        return sizes.pop() if len(sizes) == 1 else None

    def pick(self, options):
        return self.draw(st.sampled_from(list(options)))

    def node(self, op, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [name := f"v{len(self.nodes)}"], **attributes))
        return name

    def constant(self, items):
        self.constants.append(numpy_helper.from_array(np.int64(items), f"k{len(self.constants)}"))
        return self.constants[-1].name

    def step(self, function, op, *inputs, **attributes):
        self.last, self.arrays = (
            self.node(op, self.last, *inputs, **attributes),
            [*map(function, self.arrays)],
        )
        self.history[self.last] = self.arrays

    def with_axes(self, function, op, axis):
        inputs, attributes = ([[axis]], {}) if self.opset >= 13 else ([], {"axes": [axis]})
        self.step(lambda x: function(x, axis), op, *inputs, **attributes)

    def length(self, axis):
        return self.node("Gather", self.node("Shape", self.last), [axis])

    def reshape(self):
        """Merge a run of axes, or split 2 off one. Each size is a number, a 0, a -1 or computed."""
        first = self.pick(range(self.rank))
        groups = [[axis] for axis in range(self.rank)]
        groups[first : first + 2] = [list(range(first, min(first + self.pick([1, 2]), self.rank)))]
        groups = sorted([*groups, *([a] for a in range(self.rank) if all(a not in g for g in groups))])
        halved = self.pick([None, *(g for g in groups if len(g) == 1 and self.static(g[0]) in (2, 4, 6))])
        literal = self.opset >= 14 and self.pick([False, True])
        inferred, items = self.pick([None, *groups]), []
        for group in groups:
            if group == halved:
                items += [[2], [self.static(group[0]) // 2]]
            elif group == inferred:
                items.append([-1])
            elif group == [len(items)] and not literal and self.pick([False, True]):
                items.append([0])
            else:
                sizes = list(map(self.length, group))
                items.append(self.node("Mul", *sizes) if sizes[1:] else sizes[0])

        def shape(x):
            sizes = [(group, int(np.prod([x.shape[axis] for axis in group]))) for group in groups]
            return [part for group, size in sizes for part in ([2, size // 2] if group == halved else [size])]

        wanted = self.node("Concat", *items, axis=0)
        self.step(lambda x: x.reshape(shape(x)), "Reshape", wanted, **({"allowzero": 1} if literal else {}))

    def flatten(self):
        axis = self.pick(range(self.rank + 1))
        parts = slice(axis), slice(axis, None)
        self.step(lambda x: x.reshape([int(np.prod(x.shape[part])) for part in parts]), "Flatten", axis=axis)

    def squeeze(self):
        if self.rank > 1 and (ones := [axis for axis in range(self.rank) if self.static(axis) == 1]):
            axis = self.pick(ones)
            self.with_axes(np.squeeze, "Squeeze", axis - self.pick([0, self.rank]))

    def unsqueeze(self):
        self.with_axes(np.expand_dims, "Unsqueeze", self.pick(range(-self.rank - 1, self.rank + 1)))

    def transpose(self):
        order = self.draw(st.permutations(range(self.rank)))
        self.step(lambda x: x.transpose(order), "Transpose", perm=order)

    def slice(self):
        axis = self.pick(range(self.rank))
        start, end, step = self.pick(
            [(0, 2**63 - 1, 1), (1, 9, 1), (0, -1, 1), (0, 99, 2), (-1, -(2**63), -1)]
        )
        index = (*[slice(None)] * axis, slice(start, end, step))
        if self.arrays[0].shape[axis] > 2:
            self.step(lambda x: x[index], "Slice", [start], [end], [axis], [step])

    def concat(self):
        axis = self.pick(range(-self.rank, self.rank))
        self.step(lambda x: np.concatenate([x, -x], axis), "Concat", self.node("Neg", self.last), axis=axis)

    def expand(self):
        shape = [self.pick([1, 2]) if self.static(axis) == 1 else 1 for axis in range(self.rank)]
        self.step(lambda x: x * np.ones(shape, np.float32), "Expand", shape)


def runs_as_meant(runner, x, expected):
    """On an empty tensor, a 0 or a -1 in a shape can fail, or stand for another size."""
    quiet = onnxruntime.RunOptions()
    quiet.log_severity_level = 4
    try:
        return all(map(np.array_equal, runner.run(list(expected), {"x": x}, quiet), expected.values()))
    except Exception:  # onnxruntime's errors share no base class.
        return False


@given(st.data())
def test_chain_of_layout_operators(data):
    dims = data.draw(st.lists(st.sampled_from([1, 2, 3, 4, 6, "n", "m"]), min_size=1, max_size=4))
    chain = Chain(data.draw, dims, data.draw(st.sampled_from([11, 13, 18])))
    for step in data.draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=7)):
        getattr(chain, step)()
    result = chain.node("Identity", chain.last)
    ports = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in [("x", dims), (result, [None] * chain.rank)]
    )
    graph = helper.make_graph(chain.nodes, "chain", *ports, chain.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", chain.opset)], ir_version=8)
    fixed = fix(model)
    assert len(fixed.graph.node) <= len(model.graph.node)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in chain.history)
    before, after = session(model, optimise=False), session(fixed, optimise=False)
    for index, (x, expected) in enumerate(zip(chain.inputs, chain.arrays, strict=True)):
        if expected.size or runs_as_meant(
            before, x, {name: row[index] for name, row in chain.history.items()}
        ):
            np.testing.assert_array_equal(after.run(None, {"x": x})[0], expected, strict=True)
