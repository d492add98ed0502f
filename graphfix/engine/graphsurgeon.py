"""Rules that edit an onnx-graphsurgeon graph, and the writer of such graphs. Import it only on demand."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper
from onnx_graphsurgeon.exporters.onnx_exporter import OnnxExporter

from ..builder.builder import current
from ..errors import ModelError, Refusal
from ..graph.data import Data, numpy_dtype
from ..graph.ir import Node, Spec, Value
from ..graph.read import read_graph
from ..graph.write import Names
from ..language import Complex, Tensor
from ..standard.schemas import NEWEST_OPSET, schema, schema_of
from ..standard.versions import with_positive_axes
from ..tensors.tensor import aval_of, value_of
from .binding import Argument, Arguments
from .walk import Walk

_DECLARERS = {
    "tensor_type": helper.make_tensor_value_info,
    "sequence_type": helper.make_tensor_sequence_value_info,
    "sparse_tensor_type": helper.make_sparse_tensor_value_info,
}


class Writer:
    """What `cleanup` would leave of a graph, as protobuf. It changes nothing, and raises `ModelError`.

    graphsurgeon's exporter changes its source, takes namesakes for one tensor and an unnamed one for none,
    copies weights into subgraphs, and miswrites strings, int4 and fp8.
    """

    def __init__(self, root: gs.Graph) -> None:
        self.root, self.pool, self.names = root, Names(()), dict[int, str]()
        graphs = [root, *root.subgraphs(recursive=True)]  # type: ignore[no-untyped-call]
        nodes = [node for graph in graphs for node in graph.nodes]
        read = {id(t): t for graph in graphs for t in (*graph.inputs, *graph.outputs)}
        read |= {id(t): t for node in nodes for t in node.inputs}
        constants = [t for t in read.values() if isinstance(t, gs.Constant)]
        defined = {id(t) for graph in graphs for t in graph.inputs}.union(map(id, constants))
        defined |= {id(t) for node in nodes for t in node.outputs}
        unread = {id(t): t for node in nodes for t in node.outputs if t.name}
        for key, tensor in sorted((read | unread).items(), key=lambda item: not item[1].name):
            if key in defined:  # The interface has first pick.
                self.names[key] = self.pool.unique(tensor.name or "unnamed")
        self.constants = {self.name(t): t for t in constants}
        if any(not t.name and id(t) in read for node in nodes if node.outputs[1:] for t in node.outputs):
            raise ModelError("a node's output is used, but has no name, as if it were left out; name it")
        for key, tensor in read.items():
            if key not in defined and tensor.name and self.pool.suffixes[tensor.name]:
                raise ModelError(f"several tensors are called {tensor.name!r}; give each a name of its own")

    def name(self, tensor: Any) -> str:
        """A tensor that nothing defines stands for the one of its name."""
        return self.names.get(id(tensor), tensor.name or "")

    def write(self, proto: GraphProto) -> GraphProto:
        """The constants all go in the main graph, where every subgraph sees them."""
        needed, inputs = self._graph(self.root, proto), {info.name for info in proto.input}
        if dangling := needed - self.constants.keys():
            raise ModelError(
                f"the tensor {min(dangling)!r} is used, but is no input and no constant, "
                "and no node in `graph.nodes` computes it; connect it"
            )
        for name in (name for name in self.constants if name in needed or name in inputs):
            if isinstance(contents := _contents(self.constants[name]), TensorProto):
                (stored := proto.initializer.add()).CopyFrom(contents)
            else:
                proto.sparse_initializer.append(contents)
                stored = proto.sparse_initializer[-1].values
            stored.name = name
        return proto

    def attribute(self, name: str, value: Any, op: str) -> AttributeProto:
        if isinstance(value, gs.Constant):
            return helper.make_attribute(name, _contents(value))
        if type(value) in (list, tuple) and not value:
            kinds: Any = signature.attributes if (signature := schema(op, self.root.opset)) else {}
            return AttributeProto(name=name, type=kinds.get(name, AttributeProto.INTS))
        try:
            value = _code(value) if isinstance(value, type | np.dtype) else value
            return OnnxExporter.export_attributes({name: value})[0]
        except (TypeError, ValueError) as error:
            raise ModelError(f"ONNX cannot hold the attribute {name!r} of {op}: {error}") from error

    def _graph(self, graph: gs.Graph, proto: GraphProto) -> set[str]:
        """Returns the names that it needs from outside. An input or a constant cuts off its old producer."""
        proto.name, proto.doc_string = graph.name, graph.doc_string
        proto.input.extend(map(self._info, graph.inputs))
        proto.output.extend(map(self._info, graph.outputs))
        inputs, outputs = ({info.name for info in infos} for infos in (proto.input, proto.output))
        producers, cut = dict[str, list[gs.Node]](), inputs | self.constants.keys()
        for node in graph.nodes:
            for name in {*map(self.name, node.outputs)} - cut - {""}:
                producers.setdefault(name, []).append(node)
        live, needed, pending = dict[int, NodeProto](), set(), [*outputs]
        while pending:
            match producers.get(name := pending.pop()):
                case None:
                    needed.add(name)
                case [a, b, *_]:
                    raise ModelError(
                        f"both {a.op} and {b.op} compute {name!r}; clear the old one's `outputs`"
                    )
                case [node] if id(node) not in live:
                    live[id(node)] = self._node(node, cut, pending)
        for node in (node for node in graph.nodes if id(node) in live):
            proto.node.add().CopyFrom(live[id(node)])
            infos = (self._info(t) for t in node.outputs if self.name(t) in producers)
            proto.value_info.extend(x for x in infos if x.HasField("type") and x.name not in outputs)
        return needed - inputs

    def _node(self, node: gs.Node, cut: set[str], reads: list[str]) -> NodeProto:
        outputs = [self.pool.unique(name) if name in cut else name for name in map(self.name, node.outputs)]
        inputs = list(map(self.name, node.inputs))
        proto = helper.make_node(node.op, inputs, outputs, node.name, domain=node.domain)
        reads += filter(None, inputs)
        for name, value in node.attrs.items():
            if isinstance(value, gs.Graph):
                reads += self._graph(value, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g)
            else:
                proto.attribute.append(self.attribute(name, value, node.op))
        return proto

    def _info(self, tensor: Any) -> onnx.ValueInfoProto:
        declare: Any = _DECLARERS.get(getattr(tensor, "type", "tensor_type"))
        if declare is None or tensor.dtype is None or not _code(tensor.dtype):
            return onnx.ValueInfoProto(name=self.name(tensor))
        shape = None if tensor.shape is None else [np.array(size).item() for size in tensor.shape]
        info: onnx.ValueInfoProto = declare(self.name(tensor), _code(tensor.dtype), shape)
        return info


def _code(dtype: Any) -> int:
    return dtype if isinstance(dtype, int) else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _contents(constant: Any) -> Any:
    """Its protobuf. Reading `values` would load a lazy constant for good, and a sparse one wrongly."""
    if _code(constant.export_dtype) != _code(constant.dtype):
        raise ModelError(f"the constant {constant.name!r} has an `export_dtype`; convert its values instead")
    return getattr(constant._values, "tensor", None) or numpy_helper.from_array(np.asarray(constant._values))


def apply(edit: Callable[..., Any], given: Arguments, arity: int) -> list[Argument]:
    """Give `edit` a graph of one node, and emit what it makes of it. A fault there is a `ModelError`."""
    graph, tensors = _graph_of_one_node(given, arity)
    before = Writer(graph).write(GraphProto()).node[:]
    graph = graph if (returned := edit(graph)) is None else returned
    if not isinstance(graph, gs.Graph):
        raise ModelError(f"it returned {type(graph).__name__}; return the graph, or nothing")
    if len(graph.outputs) != arity:
        raise ModelError(f"`graph.outputs` has {len(graph.outputs)} tensors, but the node has {arity}")
    operands = {t.name: Tensor(value) for value, t in tensors.items() if isinstance(t, gs.Variable)}
    graph.inputs = [t for t in graph.inputs if t.name in operands and isinstance(t, gs.Variable)]
    proto, builder = Writer(graph).write(GraphProto()), current()
    if proto.node[:] == before and all(
        Data(_contents(tensors[value])) == value.aval.data for value in tensors if value.aval.data
    ):
        raise ModelError(f"it leaves the {given.operator} node in place; replace it, or raise Refusal")
    assert builder.store is not None
    body, origin = read_graph(proto, graph.opset, builder.store), builder.name_prefix
    for inner in body.graphs():  # The rule's names may be in use, and its declarations false.
        inner.input_specs, inner.output_specs = ([Spec() for _ in xs] for xs in (inner.inputs, inner.outputs))
        for value in inner.defines():
            value.generated = True
        for node in inner.nodes:
            node.name = origin
    splice = _Splice(body, builder)
    splice.weights = {value.aval.data: value for value in tensors if value.aval.data}
    return splice.contents(body, [operands[value.name] for value in body.inputs])


def _graph_of_one_node(given: Arguments, arity: int) -> tuple[gs.Graph, dict[Value, Any]]:
    """With the tensor of each operand. Sizes have one name only if they are equal."""
    names, labels, sizes, tensors = Names(()), Names(()), dict[object, str](), dict[Value, Any]()
    for index, x in enumerate(given.operands):
        if x is not None and (not isinstance(x, Tensor) or aval_of(x).container or not aval_of(x).dtype):
            what = "complex" if isinstance(x, Complex) else "a list, or of no known type"
            raise Refusal(f"input {index} is {what}, but a rule on a gs.Graph takes only real tensors")
    for value in dict.fromkeys(value_of(x) for x in given.operands if isinstance(x, Tensor)):
        name, aval = names.unique(value.name), value.aval
        for size in (size for size in aval.shape or () if not isinstance(size, int) and size not in sizes):
            sizes[size] = labels.unique(size.label or "size")
        shape: Any = None if aval.shape is None else [sizes.get(size, size) for size in aval.shape]
        variable = gs.Variable(name, numpy_dtype(aval.dtype), shape)
        tensors[value] = gs.Constant(name, aval.data.array().copy()) if aval.data else variable
    attrs = dict(given.attributes)
    for name, value in attrs.items():
        if isinstance(value, GraphProto):
            raise Refusal("the node has a subgraph, which a rule on a gs.Graph cannot take")
        if isinstance(value, TensorProto | Data):
            contents = value if isinstance(value, Data) else Data(value)
            attrs[name] = gs.Constant(name, contents.array().copy())
    inputs = [tensors[value_of(x)] if isinstance(x, Tensor) else gs.Variable("") for x in given.operands]
    outputs: list[Any] = [gs.Variable(names.unique("output")) for _ in range(arity)]
    domain, _, op = given.operator.rpartition("::")
    node = gs.Node(op, current().name_prefix, attrs, inputs, outputs, domain or None)  # type: ignore[arg-type]
    variables = [tensor for tensor in tensors.values() if isinstance(tensor, gs.Variable)]
    return gs.Graph([node], variables, outputs, opset=given.opset), tensors


class _Splice(Walk[None]):
    weights: dict[Data, Value]
    """The node's constant operands. One that is passed on keeps its name and its place on disk."""

    def initializer(self, value: Value) -> Argument:
        if value.aval.data is None:
            raise ModelError(f"the constant {value.name!r} is sparse; give it an array")
        return Tensor(self.weights.get(value.aval.data) or self.builder.constant(value.aval))

    def visit(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        call = node.call.on([value_of(x) if isinstance(x, Tensor) else Value("") for x in operands])
        if (signature := schema_of(call)) is None or call.graphs:
            later = next((n for n in range(call.opset + 1, NEWEST_OPSET + 1) if schema(call.op, n)), None)
            step = f"set `graph.opset = {later}`" if later else "build it of standard operators"
            step = "set its `domain` to None" if call.domain and schema(call.op, NEWEST_OPSET) else step
            raise ModelError(f"it leaves a {node.operator}, which opset {call.opset} does not have; {step}")
        if why := signature.why_illegal(call):
            fault = ModelError if signature.malformation(call) else Refusal
            raise fault(f"the {call.op} of opset {call.opset} {why}")
        self.builder.budget.spend()
        values = call.inputs if call.op == "Identity" else self.builder.emit(with_positive_axes(call))
        return list(map(Tensor, values))
