"""A random graph under construction. It knows just enough of each value to make most nodes valid."""

import itertools
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from onnx import helper, numpy_helper

FLOATS = ("float32", "float64", "float16")
INTEGERS = ("int64", "int32")

_REDUCTIONS = ("L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
_INPUT_SINCE = {
    **{(f"Reduce{kind}", "axes"): 18 for kind in _REDUCTIONS},
    **{(op, "axes"): 13 for op in ("ReduceSum", "Squeeze", "Unsqueeze")},
    ("Split", "split"): 13,
    ("Pad", "pads"): 11,
}


class Precision(IntEnum):
    """How closely a right conversion must keep a value."""

    ROUNDED = 0
    VALUE = 1
    """Equal, but runtimes differ in the sign of a zero."""
    BITS = 2


class Unfit(Exception):
    """The step does not suit its operand or the opset."""


def require(condition):
    if not condition:
        raise Unfit


@dataclass(frozen=True)
class Var:
    name: str
    dtype: str
    dims: tuple
    """An int for a size that is known, and else a name. Equal names are equal sizes."""
    precision: Precision = Precision.BITS

    @property
    def rank(self):
        return len(self.dims)

    def declared(self, dims=None):
        dims = [dim if isinstance(dim, int) else None for dim in self.dims] if dims is None else dims
        return helper.make_tensor_value_info(self.name, code(self.dtype), dims)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def numbers(random, shape, dtype, special=False):
    """Quarters, which sum exactly, with many zeros of both signs. If `special`, also NaN and infinities."""
    draws = np.random.default_rng(random.getrandbits(32))
    if dtype not in FLOATS:
        return np.asarray(
            draws.integers(-4, 5, shape) if dtype != "bool" else draws.random(shape) < 0.5, dtype
        )
    odd = draws.choice([0.0, -0.0, -0.0, *[np.nan, np.inf, -np.inf] * special], shape)
    return np.where(draws.random(shape) < 0.25, odd, draws.integers(-8, 9, shape) / 4).astype(dtype)


class Graph:
    def __init__(self, random, opset, special, outer=None):
        self.random, self.opset, self.special = random, opset, special
        """With `special` values, no operator is used whose result for a NaN is left to the runtime."""
        self.nodes, self.initializers = [], []
        self.values = list(outer.values) if outer else []
        self.serial = outer.serial if outer else itertools.count()
        self.dtypes = outer.dtypes if outer else set()
        self.depth = outer.depth + 1 if outer else 0

    def inner(self):
        return Graph(self.random, self.opset, self.special, self)

    def fresh(self, stem="n"):
        return f"{stem}{next(self.serial)}"

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        require(x.rank)
        return self.random.randrange(x.rank)

    def axes(self, rank):
        require(rank)
        return self.random.sample(range(rank), self.random.randint(1, min(rank, 2)))

    def spelt(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance(0.3) else axis

    def constant(self, data, dtype="int64"):
        array = np.asarray(data, dtype)
        self.initializers.append(numpy_helper.from_array(array, name := self.fresh("k")))
        return Var(name, dtype, array.shape)

    def weight(self, dims, dtype):
        return self.constant(numbers(self.random, dims, dtype), dtype)

    def node(self, op, *inputs, outputs=1, **arguments):
        """The outputs' names. A list is an int64 constant, and a keyword an input if the opset says so."""
        inputs = [*inputs]
        for name in list(arguments):
            if self.opset >= _INPUT_SINCE.get((op, name), 99):
                inputs.insert(1, arguments.pop(name))
        operands = [self.constant(x) if isinstance(x, list | int) else x for x in inputs]
        names = [self.fresh("v") for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, [x.name if x else "" for x in operands], names, **arguments))
        return names

    def add(self, op, *inputs, dims=None, dtype=None, precision=Precision.BITS, **arguments):
        """One node. Its result is like its first operand by default, and a size of None is a new one."""
        (name,) = self.node(op, *inputs, **arguments)
        operands = [x for x in inputs if isinstance(x, Var)]
        dims = operands[0].dims if dims is None else dims
        return self.result(
            name, dtype or operands[0].dtype, dims, precision, *(x.precision for x in operands)
        )

    def result(self, name, dtype, dims, *precisions):
        self.dtypes.add(dtype)
        return Var(name, dtype, tuple(self.fresh() if dim is None else dim for dim in dims), min(precisions))

    def proto(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.fresh("graph"), inputs, outputs, self.initializers)
