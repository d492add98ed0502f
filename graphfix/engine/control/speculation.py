"""Making a subgraph safe to compute where it would not have run.

If no node of it can fail or run away there, it is computed as it is. Otherwise its operands are swapped there
for a witness: small tensors on which it has just been seen to run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...builder.builder import current
from ...errors import Refusal
from ...graph.data import Array
from ...graph.ir import Graph, Node, Value
from ...graph.piecewise import select
from ...language import Dim, Tensor, maximum, op, surely, tensor, where
from ...standard.evaluation import is_random
from ...standard.guards import GUARD
from ...standard.schemas import schema_of
from ...tensors.tensor import aval_of, value_of
from .replay import captures
from .totality import BROADCASTING, REDUCTIONS, UNARY, is_total
from .witness import find_witness

_MOVES = {"Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Pad", "Reshape", "Slice", "Split"}
_MOVES |= {"Squeeze", "Tile", "TopK", "Transpose", "Unsqueeze", "CumSum", "DequantizeLinear"}
_FIRST_DECISIVE_FLOAT = {"NonMaxSuppression": 0, "NonZero": 0, "OneHot": 0, "Range": 0, "Unique": 0}
_FIRST_DECISIVE_FLOAT |= {"MelWeightMatrix": 0, "Multinomial": 0, "Bernoulli": 0}
_FIRST_DECISIVE_FLOAT |= {"Dropout": 1, "MaxRoiPool": 1, "Resize": 1, "RoiAlign": 1, "Upsample": 1}
"""From this operand on, floats bear on a size, on the work, or on whether the operator fails."""


def made_safe(
    graph: Graph, inputs: Sequence[Tensor], runs: Tensor
) -> tuple[dict[Value, Tensor], list[Tensor]]:
    """What to replay it on, for values from outside and for its inputs. They may differ unless it `runs`."""
    if surely(runs) or is_total(graph, inputs, runs):
        return {}, list(inputs)
    given = {value: Tensor(value) for value in captures(graph)} | dict(zip(graph.inputs, inputs, strict=True))
    given = {value: x for value, x in given.items() if aval_of(x).data is None}
    decisive = _decisive(graph)
    for value, array in find_witness(graph, given, inputs, runs).items():
        given[value] = _swapped(given[value], array, runs, value in decisive)
    return given, [given.get(value, x) for value, x in zip(graph.inputs, inputs, strict=True)]


def _swapped(x: Tensor, witness: Array, runs: Tensor, is_decisive: bool) -> Tensor:
    """`x` where it runs, and else the witness, or any numbers in its shape if they decide nothing."""
    sizes, builder = aval_of(x).shape or (), current()
    lengths = {axis: n for axis, n in enumerate(witness.shape) if not isinstance(sizes[axis], int)}
    if lengths:
        start, own, condition = len(builder.graph.nodes), x.shape, aval_of(runs).condition
        if cut := [axis for axis, n in lengths.items() if not surely(runs | (own[axis] <= n))]:
            x = op.Slice(x, [0] * len(cut), tensor([where(runs, own[a], lengths[a]) for a in cut]), cut)
        if short := [axis for axis, n in lengths.items() if not surely(runs | (own[axis] >= n))]:
            lacking: dict[int, Dim] = {a: where(runs, 0, maximum(lengths[a] - own[a], 0)) for a in short}
            x = op.Pad(x, tensor([*[0] * x.ndim, *(lacking.get(axis, 0) for axis in range(x.ndim))]))
        if condition is not None and value_of(x).producer in builder.graph.nodes[start:]:
            shape = (
                select(condition, a, b, builder.facts) for a, b in zip(sizes, witness.shape, strict=True)
            )
            value_of(x).aval = replace(aval_of(x), shape=tuple(shape)).refined()
    if not is_decisive or not witness.size:
        return x
    is_uniform = np.array_equal(witness, np.broadcast_to(witness.flat[0], witness.shape))
    return where(runs, x, tensor(np.array(witness.flat[0]) if is_uniform else witness))


def _decisive(graph: Graph) -> set[Value]:
    """The values whose elements bear on whether the graph fails, and on how much work it does."""
    found: set[Value] = set()
    for node in reversed(graph.nodes):
        if node.operator in ("Shape", "Size", GUARD):
            continue
        matters = not found.isdisjoint(node.results)
        if matters and is_random(node.call):
            raise Refusal(f"whether it fails may depend on the random numbers of {node.label!r}")
        found.update(node.reads() if matters or node.call.graphs else _decisive_operands(node))
    return found


def _decisive_operands(node: Node) -> Iterator[Value]:
    name = node.operator
    for index, value in enumerate(node.call.inputs):
        if schema_of(node.call) is None or not value.aval.dtype:
            is_data = False
        elif Tensor(value).is_floating:
            is_data = index < _FIRST_DECISIVE_FLOAT.get(name, index + 1)
        elif name in ("Div", "Mod"):
            is_data = index == 0
        else:
            is_data = name in UNARY | BROADCASTING | {"Concat"} or (
                index == 0 and name in _MOVES | REDUCTIONS
            )
            is_data &= Tensor(value).dtype != object
        if not is_data:
            yield value
