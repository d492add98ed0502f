"""A copy of the rewritten model that also gives the operands and results of each rewritten node."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..aten import Overload
from ..builder.builder import current
from ..engine.binding import Argument
from ..graph.data import Array, Data, numpy_dtype
from ..graph.ir import Call, Node, Value
from ..graph.read import bodies_of, nested_nodes
from ..language import Complex, Tensor, tensor
from ..passes.context import Context
from ..passes.unchecked import convert_unchecked
from ..sessions import RunFailed
from ..tensors.tensor import aval_of, value_of
from .meanings import Meaning, by_reference
from .runtime import Runner

_PREFIX = "graphfix/tap/"


@dataclass(frozen=True)
class _Slot:
    """A tensor that only the run gives."""

    name: str
    is_complex: bool


@dataclass(frozen=True)
class TappedNode:
    operator: str
    label: str
    ran: str
    """The name of a value that is empty unless the run reached the node."""
    operands: list[Any]
    results: list[Any]
    overload: Overload | None = None
    call: Call | None = None
    """Without its operands."""
    reference: Meaning | None = None
    """Its rule's."""

    @property
    def constants(self) -> list[int]:
        return [index for index, x in enumerate(self.operands) if isinstance(x, Data)]

    @property
    def used(self) -> list[bool]:
        return [x is not None for x in self.results]

    def filled(self, values: Mapping[str, Array]) -> tuple[list[Any], list[Any]]:
        """The operands and the results as arrays, None and lists. Raises LookupError if the run has none."""

        def fill(item: Any) -> Any:
            if isinstance(item, Data):
                return item.array()
            if not isinstance(item, _Slot):
                return list(map(fill, item)) if isinstance(item, list) else item
            if (x := values.get(item.name)) is None:
                raise LookupError("an operand is not a tensor of a known type")
            return (
                np.ascontiguousarray(x).view(np.result_type(x, np.complex64))[..., 0]
                if item.is_complex
                else x
            )

        if self.ran not in values or not values[self.ran].size:
            raise LookupError("it is in a branch or loop that the run did not show")
        return fill(self.operands), fill(self.results)


@dataclass(frozen=True)
class Tapped:
    context: Context
    nodes: list[TappedNode]
    types: dict[str, int]

    def only(self, operators: Collection[str]) -> "Tapped":
        """With only the results of the rewritten nodes of these operators, and the indices of each TopK."""
        nodes = [replace(node, operands=[]) for node in self.nodes if node.operator in operators]
        names = {x.name for node in nodes for x in node.results if isinstance(x, _Slot)}
        types = {name: self.types[name] for name in self.types.keys() & {*names, *(n.ran for n in nodes)}}
        for node in nested_nodes(self.context.model.graph.node):
            if node.op_type == "TopK" and any(indices := node.output[1:]):
                types[indices[0]] = onnx.TensorProto.INT64
                nodes.append(TappedNode("TopK", node.name, indices[0], [], [_Slot(indices[0], False)]))
        return replace(self, nodes=nodes, types=types)

    def runner(self) -> Runner:
        """An old opset's If may not let values of any shape out. Then only the main graph's are seen."""
        try:
            return Runner(self._with_outputs(nested=True), self.context.store)
        except RunFailed:
            return Runner(self._with_outputs(nested=False), self.context.store)

    def _with_outputs(self, nested: bool) -> onnx.ModelProto:
        model = onnx.ModelProto.FromString(self.context.model.SerializeToString())
        outputs = {output.name for output in model.graph.output}
        for name, inner in _lead_out(model.graph, self.types, nested).items():
            if name in outputs:
                continue
            model.graph.node.extend([helper.make_node("Identity", [inner], [name])] if inner != name else [])
            model.graph.output.append(helper.make_tensor_value_info(name, self.types[name], None))
        return model


def tapped(context: Context) -> Tapped:
    taps = _Taps(context)
    fork = convert_unchecked(context.fork(fold=True, keep_unresolved=True), taps)
    written = {name for node in nested_nodes(fork.model.graph.node) for name in node.output}
    nodes = [node for node in taps.nodes if node.ran in written]  # A loop's body may have been built twice.
    return Tapped(fork, nodes, {value.name: value.aval.dtype for value in taps.values})


class _Taps:
    def __init__(self, context: Context) -> None:
        self.frontend, self.rules = context.frontend, context.settings.rules
        self.nodes: list[TappedNode] = []
        self.values: list[Value] = []

    def __call__(self, node: Node, operands: Sequence[Argument], results: Sequence[Argument]) -> list[Value]:
        mark = len(self.values)
        if not node.operator.startswith(("prim::", "graphfix::")):  # Those make lists, numbers and guards.
            given = self.frontend.arguments(node, operands)
            rule, taken = self.rules.find(given)
            function = rule and rule.reference(node.operator, taken.overload)
            present = [None if old.absent else x for old, x in zip(node.results, results, strict=False)]
            seen = self._slots(list(operands)), self._slots(present)
            self.nodes.append(
                TappedNode(
                    node.operator,
                    node.label,
                    self._copy(tensor([1])),
                    *seen,
                    given.overload,
                    node.call.on([]),
                    by_reference(function, rule, taken, node.call.arity) if function else None,
                )
            )
        return self.values[mark:]

    def _slots(self, x: Argument) -> Any:
        if isinstance(x, Complex):
            return _Slot(
                self._copy(x.packed() if x.real_dtype.itemsize > 2 else x.packed().to(np.float32)), True
            )
        if not isinstance(x, Tensor):
            return None if x is None else list(map(self._slots, x))
        if (producer := value_of(x).producer) is not None and producer.operator == "SequenceConstruct":
            return [None if item.absent else self._slots(Tensor(item)) for item in producer.call.inputs]
        if (data := aval_of(x).data) is not None:
            return data
        return _Slot(self._copy(x) if aval_of(x).dtype else "", False)

    def _copy(self, x: Tensor) -> str:
        (value,) = current().add(Call("Identity", current().opset, [value_of(x)]), [aval_of(x)])
        value.name, value.generated = f"{_PREFIX}{len(self.values)}", False
        self.values.append(value)
        return value.name


def _lead_out(graph: onnx.GraphProto, types: Mapping[str, int], nested: bool) -> dict[str, str]:
    """For each tap in or below this graph, the value of this graph that holds it."""
    found, blanks = dict[str, str](), list[onnx.NodeProto]()
    for node in graph.node:
        found |= {name: name for name in node.output if name in types}
        bodies = bodies_of(node)
        for body in bodies if nested and node.op_type in ("If", "Loop") else ():
            for tap, inner in _lead_out(body, types, nested).items():
                found[tap] = f"{inner}/out"
                blanks += _pass_out(node, bodies, body, inner, types[tap])
    for blank in reversed(blanks):
        graph.node.insert(0, blank)
    return found


def _pass_out(
    node: onnx.NodeProto, bodies: Sequence[onnx.GraphProto], body: onnx.GraphProto, inner: str, dtype: int
) -> Iterator[onnx.NodeProto]:
    """One more output of an If or a Loop. It is empty on the other side, and before the first turn."""
    empty = numpy_helper.from_array(np.zeros(0, numpy_dtype(dtype)))
    blank = helper.make_node("Constant", [], [f"{inner}/blank"], value=empty)
    if node.op_type == "If":
        for side in bodies:
            side.node.extend([] if side is body else [blank])
            side.output.append(
                helper.make_tensor_value_info(inner if side is body else blank.output[0], dtype, None)
            )
        node.output.append(f"{inner}/out")
    else:
        carried = len(body.input) - 2
        body.input.append(helper.make_tensor_value_info(f"{inner}/in", dtype, None))
        body.output.insert(1 + carried, helper.make_tensor_value_info(inner, dtype, None))
        node.input.append(blank.output[0])
        node.output.insert(carried, f"{inner}/out")
        yield blank
