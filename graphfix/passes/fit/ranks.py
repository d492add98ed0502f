"""Holding every tensor above the target's greatest rank with axes merged."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx import TensorProto

from ...engine.ranks import HANDLERS, Folded, folded_call
from ...errors import Refusal, UnresolvedError
from ...graph.abstract import AbstractValue, Shape
from ...graph.ir import Graph, Node, Spec, Value
from ...graph.sizes import UNKNOWN, Size
from ...language import Tensor, tensor
from ...standard.schemas import schema_of
from ...tensors.tensor import value_of
from ..context import Context
from .editing import Editor

_LENGTH = AbstractValue(TensorProto.INT64, ())


class RankFolding(Editor):
    """A value crosses into or out of a subgraph flat, and each of its run-time sizes as a further one."""

    def __init__(self, context: Context, max_rank: int) -> None:
        super().__init__(context)
        self.max_rank = max_rank
        self.folded: dict[Value, Folded] = {}
        self.crossing: dict[Graph, dict[int, Shape]] = {}
        """The shape of each output that leaves a subgraph flat."""
        self.states: dict[Graph, int] = {}
        """Where the run-time sizes go among its outputs: in a Loop's body, before those that are stacked."""

    def is_high(self, value: Value) -> bool:
        return len(value.aval.shape or ()) > self.max_rank

    def operand(self, value: Value) -> Folded:
        if value in self.folded:
            return self.folded[value]
        return replace(Folded.of(Tensor(value)), sizes=value.aval.shape or ())

    def visit(self, node: Node) -> None:
        call, results = node.call, [value.aval for value in node.results]
        if node.operator in ("If", "Loop"):
            (self._if if node.operator == "If" else self._loop)(node)
            return
        for graph in call.graphs.values():
            self.subgraph(graph)
        is_folded = not self.folded.keys().isdisjoint(call.inputs)
        is_high = is_folded or any(map(self.is_high, (*call.inputs, *node.results)))
        is_free = self.target.keeps(node.operator) or not self.profile.max_rank
        if not is_high or node.operator == "Constant":
            self.builder.remember(call, node.results)
        elif schema_of(call) and call.op in HANDLERS and not self.target.keeps(call.op):
            why = f"{self.profile.name} has no tensors above rank {self.max_rank}"
            try:
                operands = [self.operand(value) for value in call.inputs if not value.absent]
                found = folded_call(call, operands, results, self.max_rank)
                for old, new in zip(node.results, found, strict=True):
                    self._give(old, new)
            except Refusal as refusal:
                raise Refusal(f"{why}, and its axes cannot be merged: {refusal}") from refusal
            self.note(node, why)
        elif not is_free:
            raise Refusal(f"{self.profile.name} has no tensors above rank {self.max_rank}")
        else:
            node.rewire([self._whole(value) for value in call.inputs])
        self.keep(node)

    def enter(self, graph: Graph) -> None:
        if graph is self.context.graph and self.profile.max_rank:
            for kind, values in (("input", graph.inputs), ("output", graph.outputs)):
                if high := next(filter(self.is_high, values), None):
                    raise UnresolvedError(
                        f"the {kind} {high.name!r} is {high.aval}, but {self.profile.name} has no tensors "
                        f"above rank {self.max_rank}; nothing was written. Merge some of its axes in the "
                        "model, and split them again inside it."
                    )

    def outputs(self, graph: Graph) -> list[Value]:
        values, crossing, lengths = super().outputs(graph), self.crossing.get(graph, {}), []
        for index, value in enumerate(values):
            if index in crossing:
                x = self.operand(value)
                values[index] = value_of(x.flat())
                lengths += _run_time_lengths(x, crossing[index])
            else:
                values[index] = self._whole(value)
        place = self.states.get(graph, len(values))
        graph.outputs[place:place] = [Value("length", generated=True) for _ in lengths]
        graph.output_specs[place:place] = [Spec() for _ in lengths]
        return [*values[:place], *lengths, *values[place:]]

    def _give(self, old: Value, new: Folded) -> None:
        if len(new.shape) > self.max_rank:
            self.folded[old] = new
            return
        count, whole = len(self.builder.graph.nodes), new.whole()
        if len(self.builder.graph.nodes) > count:
            value_of(whole).aval = old.aval.refined(value_of(whole).aval)
        self.replace(old, whole)

    def _whole(self, value: Value) -> Value:
        """For a reader that the target takes at any rank. The Reshape is the last, so none has to read it."""
        if (x := self.folded.get(value)) is None:
            return value
        lenient = self.builder.target
        self.builder.target = replace(lenient, keep=lenient.keep | {"Reshape"})
        try:
            return value_of(x.whole())
        finally:
            self.builder.target = lenient

    def _if(self, node: Node) -> None:
        shapes = {i: x.aval.shape or () for i, x in enumerate(node.results) if self.is_high(x)}
        for graph in node.call.graphs.values():
            if any(self.is_high(x) and index not in shapes for index, x in enumerate(graph.outputs)):
                raise Refusal(f"a side gives a tensor above rank {self.max_rank}, and the other does not")
        for graph in node.call.graphs.values():
            self.crossing[graph], self.states[graph] = shapes, len(node.results)
            self.subgraph(graph)
        self._finish(node, shapes, {}, len(node.results))

    def _loop(self, node: Node) -> None:
        body, inputs = node.call.graphs["body"], list(node.call.inputs)
        count = len(inputs) - 2
        shapes = {i: x.aval.shape or () for i, x in enumerate(body.inputs[2:]) if self.is_high(x)}
        stacked = {i: x for i, x in enumerate(node.results[count:], count) if self.is_high(x)}
        if shapes and len(node.results) < count:
            raise Refusal("it leaves out some of its outputs")
        rows = {index: body.outputs[1 + index].aval.shape or () for index in stacked}
        for index, shape in shapes.items():
            initial = self.operand(inputs[2 + index])
            inputs[2 + index] = value_of(initial.flat())
            inputs += _run_time_lengths(initial, shape)
        inputs += [value_of(tensor(0)) for row in rows.values() for size in row if not isinstance(size, int)]
        lengths = [Value("length", _LENGTH.refined(), generated=True) for _ in inputs[2 + count :]]
        body.inputs += lengths
        body.input_specs += [Spec() for _ in lengths]
        given = map(Tensor, lengths)
        for index, shape in shapes.items():
            old = body.inputs[2 + index]
            body.inputs[2 + index], body.input_specs[2 + index] = _flat(old), Spec()
            self.folded[old] = _unflattened(body.inputs[2 + index], shape, given)
        self.crossing[body] = {1 + index: shape for index, shape in (shapes | rows).items()}
        self.states[body] = 1 + count
        self.subgraph(body)
        node.rewire(inputs)
        self._finish(node, shapes, rows, count)

    def _finish(self, node: Node, shapes: dict[int, Shape], rows: dict[int, Shape], place: int) -> None:
        """Give the node a flat result for each of these, and further ones at `place` for their lengths."""
        self.keep(node)
        olds, news = node.results, list(node.results)
        sizes = [size for shape in (shapes | rows).values() for size in shape if not isinstance(size, int)]
        lengths = [Value("length", _LENGTH.refined(), generated=True) for _ in sizes]
        given = map(Tensor, lengths)
        for index, shape in shapes.items():
            news[index] = _flat(olds[index])
            self.folded[olds[index]] = _unflattened(news[index], shape, given)
        for index, row in rows.items():
            steps = (olds[index].aval.shape or ())[0]
            news[index] = olds[index].clone(AbstractValue(olds[index].aval.dtype, (steps, UNKNOWN)).refined())
            x = _unflattened(news[index], row, given)
            self.folded[olds[index]] = Folded.of(x.data, [x.data.shape[0], *x.shape])
        news[place:place] = lengths
        node.call, node.results = node.call._replace(arity=len(news)), tuple(news)
        for value in news:
            value.producer = node


def _run_time_lengths(x: Folded, shape: Sequence[Size]) -> list[Value]:
    return [value_of(tensor(n)) for n, size in zip(x.shape, shape, strict=True) if not isinstance(size, int)]


def _flat(value: Value) -> Value:
    size = value.aval.nbytes and value.aval.nbytes // Tensor(value).dtype.itemsize
    return value.clone(AbstractValue(value.aval.dtype, (UNKNOWN if size is None else size,)).refined())


def _unflattened(flat: Value, shape: Sequence[Size], lengths: Iterator[Tensor]) -> Folded:
    return Folded(Tensor(flat), [size if isinstance(size, int) else next(lengths) for size in shape], shape)
