"""Rewrite: keep each legal node, and apply a rule to each other one."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import onnx
from onnx import TensorProto

from ..engine.binding import Argument
from ..engine.lowering import Lowering
from ..engine.rules import Rule, RuleSet
from ..engine.walk import Walk
from ..errors import ModelError, Refusal, RuleError
from ..graph.facts import Facts
from ..graph.flow import prune
from ..graph.ir import Call, Graph, Node, Value
from ..graph.read import read_function
from ..language import Complex, Fusible, Tensor, op, tensor
from ..language.builder import Builder
from ..report import ProblemKind, Report
from ..standard.evaluation import SMALL_CONSTANT, evaluate
from ..standard.inference import infer_or_unknown
from ..standard.schemas import is_malformed, schema_of
from ..standard.target import COMPLEX_TYPES, Target, in_runtime_domain, is_foreign
from ..standard.versions import with_positive_axes
from .damage import lost_transpose, possible_transposes
from .narrowing import narrow
from .normalise import attributes, function_key, lacks_signal_axis, normalise
from .problems import Done, Unresolved, describe, diagnose, group

Functions = dict[tuple[str, str, str], onnx.FunctionProto]

Tap = Callable[[Node, Sequence[Argument], Sequence[Argument]], Iterable[Value]]
"""Sees each rewritten node with its operands and results, and returns the values to keep."""

_MISREAD_WITH_NEGATIVE_AXES = ("Squeeze", "Unsqueeze")


def rewrite(
    graph: Graph,
    functions: Functions,
    target: Target,
    rules: RuleSet,
    report: Report,
    *,
    fold: bool,
    stale: bool,
    from_pytorch: bool,
    tap: Tap | None = None,
) -> Graph:
    """The graph with every node legal, but for those that go into `report.problems`."""
    if fold:
        prune(graph)
    unused = set() if fold else {v.name for v in _values(graph) if not v.consumers}
    walk = _Rewriter(graph, functions, target, rules)
    walk.takes_known_branches = fold or stale  # With new sizes, the side that is not taken may be invalid.
    walk.suspects = possible_transposes(graph) if from_pytorch else set()
    walk.tap = tap
    graph = walk.run()
    walk.old.dismantle()
    prune(
        graph,
        walk.tapped | {v for v in (_values(graph) if unused else ()) if v.name in unused and not v.generated},
    )
    done = [event for event in walk.events if isinstance(event, Done)]
    report.rewritten = dict(Counter(event.operator for event in done if not event.kept).most_common())
    report.reasons = {event.operator: event.reason for event in done[::-1] if event.reason}
    report.kept = dict(Counter(event.operator for event in done if event.kept).most_common())
    report.warnings += dict.fromkeys(walk.doubts)
    report.problems = group([event for event in walk.events if isinstance(event, Unresolved)], graph)
    return graph


class _Rewriter(Walk[Done | Unresolved]):
    def __init__(self, graph: Graph, functions: Functions, target: Target, rules: RuleSet) -> None:
        super().__init__(graph, Builder(graph.blank(), target, Lowering(rules, target)))
        self.functions, self.target, self.rules = functions, target, rules.rules
        self.respelt = 0
        self.suspects: set[Node] = set()
        self.doubts: list[str] = []
        self.tap: Tap | None = None
        self.tapped: set[Value] = set()

    @property
    def is_verbatim(self) -> bool:
        """Nothing has to change, so neither do the exporter's malformed nodes that runtimes take."""
        return not (self.takes_known_branches or self.target.is_narrow)

    def initializer(self, value: Value) -> Argument:
        return _complex_constant(value.facts) or super().initializer(value)

    def visit(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        if self.functions and (function := self.functions.get(function_key(node))) is not None:
            return self._call(node, operands, function)
        if self.builder.has_fusibles and (fused := _fused(node, operands)):
            return fused
        if node in self.suspects and _is_matrix(operands[0]):
            self.doubts.append(lost_transpose(node))
        objection = self.target.objection(node, node.call.on([*map(_stand_in, operands)]))
        if objection is None:
            if is_foreign(node):
                self.events.append(Done(node.operator, kept=True))
            return [_complex_constant(x._value.facts) or x for x in self._keep(node, operands)]
        kind: ProblemKind
        if node.operator not in self.rules:
            kind, reason = diagnose(node, objection, self.rules)
        else:
            try:
                return self._apply(node, operands, objection)
            except Refusal as refusal:
                kind, reason = "refused", self.rules[node.operator].explain(refusal)
            except RuleError as error:
                kind, reason = "failed", str(error)
        results = self._keep(node, operands, trusted=False)
        self.events.append(Unresolved(self.builder.graph.nodes[-1], kind, reason, describe(node, operands)))
        return results

    def _apply(self, node: Node, operands: Sequence[Argument], reason: str) -> Sequence[Argument]:
        rule = self.rules[node.operator]
        if rule.is_built_in and is_malformed(node.call):
            raise Refusal(reason)
        results = rule.apply(operands, attributes(node), node.call.arity)
        results += [None] * (node.call.arity - len(results))
        for index, (old, new) in enumerate(zip(node.results, results, strict=False)):
            if new is None and node.call.inputs and (old.consumers or old in self.exported):
                if rule.is_built_in:
                    raise Refusal(f"the model uses its output {index}, which the operator does not have")
                raise RuleError(
                    f"the rule `{rule.name}` in {rule.filename} returned nothing for output {index}"
                )
            if isinstance(new, Tensor) and new._value.generated and new._value.producer and not old.absent:
                new._value.name = old.name
            if isinstance(new, Tensor) and not rule.is_built_in and new._value.facts.contradicts(old.facts):
                self.doubts.append(
                    f"the rule `{rule.name}` gives {new} at {node.label}, "
                    f"but the model declares {old.facts}. Check the rule."
                )
        self.events.append(Done(node.operator, reason=reason if in_runtime_domain(node.call.domain) else ""))
        self.tapped.update(self.tap(node, operands, results[: node.call.arity]) if self.tap else ())
        return results[: node.call.arity]

    def _keep(
        self, node: Node, operands: Sequence[Argument], trusted: bool = True, known: Sequence[Facts] = ()
    ) -> list[Tensor]:
        call = self.with_subgraphs(node, list(map(self._as_value, operands)))
        if schema_of(call) is None:  # Only here is the declared type and rank believed.
            known = known or [value.facts.refined() for value in node.results]
        elif trusted:
            if lacks_signal_axis(call) and not self.is_verbatim:
                operands = [signal := Tensor(call.inputs[0]).unsqueeze(2), *operands[1:]]
                call = call.on([signal._value, *call.inputs[1:]])
            given, call = call, with_positive_axes(call)
            known = [facts.refined() for facts in infer_or_unknown(call)]
            if (not call.inputs or call.inputs[0].facts.data) and not all(facts.data for facts in known):
                known = evaluate(call, known, SMALL_CONSTANT) or known
            if self.target.is_narrow and not any(facts.dtype in COMPLEX_TYPES for facts in known):
                return list(map(Tensor, self._narrow(node, call, known, operands)))
            if call is not given and self.is_verbatim and call.op not in _MISREAD_WITH_NEGATIVE_AXES:
                call = given
        return list(map(Tensor, self.builder.add(call, known or [Facts()] * call.arity, node)))

    def add_control_flow(self, node: Node, call: Call, results: Sequence[Facts]) -> Sequence[Value]:
        if self.target.is_narrow:
            return self._narrow(node, call, results, list(map(Tensor, call.inputs)))
        return self.builder.add(call, results, node)

    def _narrow(
        self, node: Node, call: Call, results: Sequence[Facts], operands: Sequence[Argument]
    ) -> Sequence[Value]:
        values, event, respelt = narrow(self.builder, node, call, results, operands)
        self.respelt += respelt
        self.events += [event] if event else []
        if self.tap and isinstance(event, Done) and not event.kept:
            self.tapped.update(self.tap(node, operands, list(map(Tensor, values))))
        return values

    def _call(
        self, node: Node, operands: Sequence[Argument], function: onnx.FunctionProto
    ) -> Sequence[Argument]:
        """A function has no types of its own, so a call that needs rewriting is inlined. Others stay."""
        if len(operands) > len(function.input) or node.call.arity > len(function.output):
            raise ModelError(f"the call of the function {node.operator} has too many inputs or outputs")
        body, mark, taken = (
            read_function(function, node.call, node.label),
            len(self.events),
            self.branches_taken,
        )
        respelt = self.respelt
        normalise(body, body.inputs, self.functions)
        self.exported.update(value for inner in body.graphs() for value in inner.outputs)
        with self.builder.inside(Graph(function.name)) as inlined:
            results = self.contents(body, [*operands, *[None] * (len(body.inputs) - len(operands))])
        results = results[: node.call.arity]
        untouched = all(isinstance(event, Done) and event.kept for event in self.events[mark:])
        untouched &= self.respelt == respelt and self.target.takes_function(function)
        if self.branches_taken > taken:  # The other side may hold a placeholder, or an illegal node.
            untouched &= not self.target.is_narrow and not any(
                is_foreign(inner) for inner in body.all_nodes()
            )
        real = [x._value.facts for x in results if isinstance(x, Tensor)]
        if (
            untouched
            and len(real) == len(results)
            and all(x is None or isinstance(x, Tensor) for x in operands)
        ):
            return self._keep(node, operands, known=real)
        self.builder.graph.nodes += inlined.nodes
        self.builder.graph.initializers += inlined.initializers
        self.builder.graph.guards |= inlined.guards
        return results

    def _as_value(self, operand: Argument) -> Value:
        """An operand for a node that stays. What ONNX has no value for becomes a placeholder again."""
        if isinstance(operand, Tensor):
            return operand._value
        if isinstance(operand, Complex):
            call = Call(
                "view_as_complex", self.target.opset, [operand.packed()._value], domain="org.pytorch.aten"
            )
        elif isinstance(operand, list):
            items = list(map(self._as_value, operand))
            try:
                if all(item.facts.dtype for item in items):
                    return op.SequenceConstruct(*map(Tensor, items))._value
            except Refusal:
                pass
            call = Call("ListConstruct", self.target.opset, items, domain="prim")
        else:
            return Value("")
        return self.builder.add(call, [Facts()])[0]


def _values(graph: Graph) -> list[Value]:
    return [value for inner in graph.graphs() for value in inner.defines()]


def _fused(node: Node, operands: Sequence[Argument]) -> Sequence[Argument] | None:
    """The node's result, if the rule that made one of its operands takes it in."""
    for position, x in enumerate(map(Fusible.of, operands)):
        if x is not None and (function := x.fusion(node.operator, position)):
            with suppress(Refusal):
                results = Rule(function, type(x).__module__).apply(
                    [*operands[:position], x, *operands[position + 1 :]], attributes(node), 1
                )
                if results[0] is not None:
                    return results
    return None


def _stand_in(operand: Argument) -> Value:
    """A value that has the operand's type, for judging legality."""
    if isinstance(operand, Tensor):
        return operand._value
    if isinstance(operand, list) and not any(isinstance(item, Complex) for item in operand):
        return Value("list")
    return Value("") if operand is None else Value("complex", Facts(TensorProto.COMPLEX64))


def _is_matrix(operand: Argument) -> bool:
    with suppress(Refusal):
        return isinstance(operand, Tensor | Complex) and operand.ndim == 2
    return False


def _complex_constant(facts: Facts) -> Complex | None:
    if facts.dtype not in COMPLEX_TYPES or facts.data is None:
        return None
    array = facts.data.array()
    return Complex(tensor(array.real.copy()), tensor(array.imag.copy()))
