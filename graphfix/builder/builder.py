"""The graph under construction. Every node that a rule emits passes through `Builder.emit`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto

from ..errors import Refusal, RuleError
from ..graph.abstract import AbstractValue, Avals
from ..graph.data import Array
from ..graph.facts import NO_FACTS, Facts
from ..graph.ir import Call, Graph, Node, Value
from ..graph.sizes import Size, at_least
from ..graph.weights import Store
from ..standard.evaluation import SMALL_CONSTANT, evaluate, is_pure
from ..standard.inference import infer
from ..standard.schemas import Malformed
from ..standard.target import Target
from ..standard.work import WorkBudget
from .budget import OperationBudget

FOLD_LIMIT = 2**19
"""A rule's constant of more bytes than this is left for the runtime to compute."""
UNNAMED = "constant"
"""What a constant is called that has no name of its own."""
_REARRANGING = {"Cast", "Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_HALVES = TensorProto.FLOAT16, TensorProto.BFLOAT16
_WIDE_FLOATS = TensorProto.FLOAT, TensorProto.DOUBLE

Result = TypeVar("Result")
Lower = Callable[[Call, Avals], Sequence[Value]]
"""Builds a call that the target does not take out of other operators, or raises `Refusal`."""

_current: ContextVar[Builder] = ContextVar("builder")


def current() -> Builder:
    try:
        return _current.get()
    except LookupError:
        raise RuleError("tensors exist only while a rule runs; move this code into the rule") from None


class Builder:
    def __init__(
        self, root: Graph, target: Target, lower: Lower, store: Store | None, work: WorkBudget
    ) -> None:
        self.root = self.graph = root
        self.target, self.opset = target, target.opset
        self.lower, self.store, self.work = lower, store, work
        self.budget = OperationBudget()
        self.name_prefix = ""
        """The name under which new nodes go."""
        self.place = ""
        """The user's file and line that they come from, if that is known."""
        self.has_fusibles = False
        self.reconsidered: dict[Value, tuple[Callable[..., Any], Facts]] = {}
        """The values whose rules want to see their readers, and what was known where each was built."""
        self.shared: set[Value] = set()
        """The model's weights that several kinds of operator read."""
        self.is_simplifying = False
        """Simplifying must not narrow the model's domain, nor keep it from running."""
        self.home = root
        """The graph in which a pattern is being tried. Its replacement is built apart from that."""
        self.is_private: Callable[[Value, int], bool] = lambda value, readings: False
        """Whether a value would go once so many readings of it do. Only the simplifier knows."""
        self.facts = NO_FACTS
        """What the branches that lead here, and the guards so far, make sure of."""
        self.sides: tuple[tuple[Value, bool], ...] = ()
        """The condition of each If that the current graph is in, and its outcome there."""
        self._known: dict[Hashable, Any] = {}
        """What is in scope, by call, contents or cache key. The latest entries are the innermost."""
        self._constants: dict[Hashable, Value] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    @contextmanager
    def inside(self, graph: Graph) -> Iterator[Graph]:
        """Build into a subgraph. It sees the values around it; they never see its own."""
        outer, self.graph, mark, facts = self.graph, graph, len(self._known), self.facts
        try:
            yield graph
        finally:
            self.graph, self.facts = outer, facts
            while len(self._known) > mark:
                self._known.popitem()

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """An exception undoes what was built: its nodes, its guards, and what was learnt from those."""
        graph, facts, prefix = self.graph, self.facts, self.name_prefix
        nodes, guards, known = len(graph.nodes), len(graph.guards), len(self._known)
        try:
            yield
        except Exception:
            del graph.nodes[nodes:]
            while len(graph.guards) > guards:
                graph.guards.popitem()
            while len(self._known) > known:
                self._known.popitem()
            self.facts, self.name_prefix = facts, prefix
            raise

    @contextmanager
    def on_side(self, graph: Graph, condition: Value, outcome: bool) -> Iterator[None]:
        """Build into a side of an If."""
        outer, self.sides, known = self.sides, (*self.sides, (condition, outcome)), condition.aval.condition
        try:
            with self.inside(graph):
                self.assume(known if outcome or known is None else 1 - known)
                yield
        finally:
            self.sides = outer

    def assume(self, condition: Size | None) -> None:
        """For the rest of the current graph. The caller sees to it that no result comes of it otherwise."""
        if condition is not None:
            self.facts = self.facts.given(condition) or self.facts

    def decided(self, condition: Value) -> Value:
        """A constant for a lone bool that the facts decide, and else the same value."""
        aval = condition.aval
        if (
            aval.data
            or aval.condition is None
            or not isinstance(known := self.facts.decided(aval.condition), int)
        ):
            return condition
        return self.literal(np.full(aval.static_shape or (), known, bool))

    def restate(self, value: Value, shape: Sequence[Size]) -> bool:
        """Whether the newest node's result has this shape, by the facts. It then takes these formulas."""
        own, nodes = value.aval.shape, self.graph.nodes
        if own is None or len(own) != len(shape) or not nodes or value.producer is not nodes[-1]:
            return False
        if any(isinstance(a, int) != isinstance(b, int) for a, b in zip(own, shape, strict=True)):
            return False
        if is_equal := all(map(self.facts.are_equal, own, shape)):
            value.aval = replace(value.aval, shape=tuple(at_least(size, 0) for size in shape))
        return is_equal

    def emit(self, call: Call) -> Sequence[Value]:
        """The call's outputs: values that exist already, constants, or legal new nodes."""
        values: Sequence[Value] | None = self._known.get(key := call_key(call))
        if values and not (self.is_simplifying and self.sides):  # There it may be what the If replaces.
            return values
        try:
            results = infer(call, self.facts)
        except Malformed as error:
            operands = ", ".join(str(value.aval) for value in call.inputs if not value.absent)
            raise Refusal(f"{call.op}({operands}) is not valid: {error}") from error
        is_known = all(aval.data for aval in results)
        limit = 0 if self.keeps_narrow(call) else _fold_limit(call)
        constants = results if is_known else evaluate(call, results, limit, self.work)
        values = [self.constant(aval, weight_name(call)) for aval in constants or ()]
        values = values or self._same_size(call, results) or self.legalise(call, results)
        self.remember(call, values, key)
        return values

    def keeps_narrow(self, call: Call) -> bool:
        """Whether it widens a half tensor. Folding that would double a weight for the sake of one runtime."""
        if not self.target.needs_kernels or call.op != "Cast":
            return False
        weight = call.inputs[0].aval
        return weight.dtype in _HALVES and weight.shape != () and call.attrs["to"].i in _WIDE_FLOATS

    def legalise(self, call: Call, results: Avals) -> Sequence[Value]:
        """One node in the target's form, or what the call is lowered to."""
        legal = self.target.legal_form(call, results)
        is_runnable = legal is not None and self.target.has_kernel(legal, results)
        if legal is None or not is_runnable or self.target.avoids(call):
            start = len(self.graph.nodes)
            try:
                values = self.lower(call, results)
            except Refusal:
                if legal is None or (self.is_simplifying and not is_runnable):
                    raise
            else:
                for value, aval in zip(values, results, strict=True):
                    # The facts need not hold of an earlier value.
                    if self.facts is NO_FACTS or value.producer in self.graph.nodes[start:]:
                        value.aval = aval.refined(value.aval)
                return values
        return self.add(self.adopt(legal, call), [aval.refined() for aval in results])

    def adopt(self, converted: Call, call: Call) -> Call:
        """`converted`, with the constants that were attributes of `call` put in the graph."""
        if converted.inputs is call.inputs:
            return converted
        inputs = [v if v.absent or v in call.inputs else self.constant(v.aval) for v in converted.inputs]
        return converted.on(inputs)

    def add(self, call: Call, results: Avals, like: Node | None = None) -> Sequence[Value]:
        """Append a node as it is: a new one, or a clone of `like`."""
        if like is None:
            name = f"{self.name_prefix}/{call.op}"
            node = Node(call, [Value(call.op, aval, generated=True) for aval in results], name)
        else:
            node = Node(call, list(map(Value.clone, like.results, results)), like.name, like.source)
            node.operator = like.operator if call.op == like.call.op else node.operator
        self.graph.nodes.append(node)
        return node.results

    def once(self, key: Hashable, build: Callable[[], Result]) -> Result:
        if key not in self._known:
            self._known[key] = build()
        result: Result = self._known[key]
        return result

    def built(self, key: Hashable) -> object:
        """What `once` has for this key in scope, or None."""
        return self._known.get(key)

    def constant(self, aval: AbstractValue, name: str = "") -> Value:
        """The one value with these contents. It goes in the main graph, where every subgraph sees it."""
        if (value := self._known.get(aval.data) or self._constants.get(aval.data)) is None:
            value = self._constants[aval.data] = Value(name or UNNAMED, aval, generated=True)
            self.root.initializers.append(value)
            if aval.data and self.store:
                aval.data.set_aside(self.store)
        return value

    def literal(self, array: Array) -> Value:
        """`constant`, but quick for a small array that was seen before."""
        if array.size > 64 or array.dtype == object:
            return self.constant(AbstractValue.of(array))
        key = array.dtype, array.shape, array.tobytes()
        return self.once(key, lambda: self.constant(AbstractValue.of(array)))

    def share(self, constant: Value) -> Value:
        """An earlier constant in scope that has the same contents, or else this one."""
        if (key := constant.aval.data) is None:
            return constant
        shared: Value = self._constants.get(key) or self._known.setdefault(key, constant)
        return shared

    def recall(self, call: Call, results: Avals) -> Sequence[Value] | None:
        """The outputs of an equal call, or of any node that computed the same size."""
        return self._known.get(call_key(call)) or self._same_size(call, results)

    def holding(self, size: Size, dtype: int = TensorProto.INT64) -> Value | None:
        """A scalar in scope that has this value. Not so for vectors: ONNX may not know another's length."""
        return self._known.get((dtype, size))

    def _same_size(self, call: Call, results: Avals) -> Sequence[Value] | None:
        size = results[0].symbol if call.arity == 1 and is_pure(call) else None
        value = size and self.holding(size, results[0].dtype)
        return [value] if isinstance(value, Value) else None

    def remember(self, call: Call, values: Sequence[Value], key: Hashable = None) -> None:
        if is_pure(call) and not any(value.absent for value in values):
            self._known.setdefault(key or call_key(call), values)
            if size := values[0].aval.symbol:
                self._known.setdefault((values[0].aval.dtype, size), values[0])


def weight_name(call: Call) -> str:
    """The name of the weight that the call only rearranges, if it does. Its folded result takes that."""
    return call.inputs[0].name if call.op in _REARRANGING and call.inputs[0].producer is None else ""


def _fold_limit(call: Call) -> int:
    """A larger copy of a model's weight is left to the simplifier, which knows whether the weight stays."""
    copies = call.op in ("Gather", "Transpose") and call.inputs[0].stored is not None
    return SMALL_CONSTANT if copies else FOLD_LIMIT


def call_key(call: Call) -> Hashable:
    inputs = tuple([value if value.name else None for value in call.inputs])
    attrs = call.attrs and frozenset([attribute.SerializeToString() for attribute in call.attrs.values()])
    return call.domain, call.op, call.opset, call.arity, inputs, attrs or None
