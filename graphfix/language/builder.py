"""The graph under construction. Every node that a rule emits passes through `Builder.emit`."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from ..errors import Refusal, RuleError
from ..graph.facts import Facts
from ..graph.ir import Call, Graph, Node, Value
from ..standard.evaluation import evaluate, is_pure
from ..standard.inference import MALFORMED, infer
from ..standard.versions import restate

FOLD_LIMIT = 2**20
"""A rule's constant of more bytes than this is left for the runtime to compute."""

_current: ContextVar["Builder"] = ContextVar("builder")


def current() -> "Builder":
    try:
        return _current.get()
    except LookupError:
        raise RuleError("tensors exist only while a rule runs; move this code into the rule") from None


class Builder:
    def __init__(self, root: Graph, opset: int, lower: Callable[[Call], Sequence[Value]]) -> None:
        self.root = self.graph = root
        self.opset = opset
        self.lower = lower
        """Builds a call that the opset cannot express out of other operators."""
        self.origin = ""
        """The name under which new nodes go."""
        self._known: ChainMap[Hashable, Sequence[Value]] = ChainMap()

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
        outer = self.graph, self._known
        self.graph, self._known = graph, self._known.new_child()
        try:
            yield graph
        finally:
            self.graph, self._known = outer

    def emit(self, call: Call) -> Sequence[Value]:
        """The call's outputs: values that exist already, constants, or legal new nodes."""
        if known := self._known.get(key := _call_key(call)):
            return known
        try:
            results = infer(call)
        except MALFORMED as error:
            operands = ", ".join(str(value.facts) for value in call.inputs if not value.absent)
            raise Refusal(f"{call.op}({operands}) is not valid: {error}") from error
        constants = results if all(facts.data for facts in results) else evaluate(call, results, FOLD_LIMIT)
        values = list(map(self.constant, constants)) if constants else self.recall(call, results)
        if values is None and (restated := restate(call, self.opset)):
            values = self.add(restated, [facts.refined() for facts in results])
        elif values is None:
            values = self.lower(call)
            for value, facts in zip(values, results, strict=True):
                value.facts = facts.refined(value.facts)
        self.remember(call, values, key)
        return values

    def add(self, call: Call, results: Sequence[Facts], like: Node | None = None) -> Sequence[Value]:
        """Append a node as it is: a new one, or the successor of `like`."""
        if like is None:
            name = f"{self.origin}/{call.op}"
            node = Node(call, [Value(f"{name}_output", facts, generated=True) for facts in results], name)
        else:
            node = Node(call, list(map(Value.twin, like.results, results)), like.name, like.source)
            node.operator = like.operator
        self.graph.nodes.append(node)
        return node.results

    def constant(self, facts: Facts, name: str = "") -> Value:
        """The one value with these contents. It goes in the main graph, where every subgraph sees it."""
        key = _contents_key(facts)
        if key not in self._known:
            value = Value(name or f"{self.origin}/constant", facts, generated=True)
            self.root.initializers.append(value)
            self._known.maps[-1][key] = [value]
        return self._known[key][0]

    def share(self, value: Value) -> Value:
        """An earlier value in scope that is known to have the same contents, or else this one."""
        key = _contents_key(value.facts)
        return value if key is None else self._known.setdefault(key, [value])[0]

    def recall(self, call: Call, results: Sequence[Facts]) -> Sequence[Value] | None:
        """The outputs of an equal call, or of any node that computed the same sizes."""
        same_call = self._known.get(_call_key(call))
        return same_call or (self.holding(results[0]) if call.arity == 1 and is_pure(call) else None)

    def holding(self, facts: Facts) -> Sequence[Value] | None:
        return self._known.get(_contents_key(facts))

    def remember(self, call: Call, values: Sequence[Value], key: Hashable = None) -> None:
        if is_pure(call) and not any(value.absent for value in values):
            self._known[key or _call_key(call)] = values
            self.share(values[0])


def _call_key(call: Call) -> Hashable:
    inputs = tuple(None if value.absent else value for value in call.inputs)
    attrs = frozenset(attribute.SerializeToString() for attribute in call.attrs.values())
    return call.domain, call.op, call.opset, call.arity, inputs, attrs


def _contents_key(facts: Facts) -> Hashable:
    if facts.elements is not None:
        return facts.dtype, facts.shape, tuple(facts.elements.flat)
    return facts.data.key if facts.data else None
