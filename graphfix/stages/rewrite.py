"""Rewrite: keep each legal node, and apply a rule to each other one."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx
from onnx import TensorProto

from ..engine.binding import Argument
from ..engine.lowering import Lowering, root_cause
from ..engine.rules import Rule, RuleSet
from ..engine.walk import Walk
from ..errors import ModelError, Refusal, RuleError
from ..graph.facts import Facts
from ..graph.flow import prune
from ..graph.ir import Call, Graph, Node, Value
from ..language import Complex, Fusible, Tensor, op, tensor
from ..language.builder import Builder
from ..report import ProblemKind, Report
from ..standard.evaluation import SMALL_CONSTANT, evaluate
from ..standard.inference import infer_or_unknown
from ..standard.scatters import loses_updates
from ..standard.schemas import is_malformed, schema_of
from ..standard.target import COMPLEX_TYPES, Target, in_runtime_domain, is_foreign
from ..standard.versions import with_positive_axes
from .bodies import Bodies, Functions
from .damage.inspection import Inspection, Walked
from .narrowing import narrow
from .normalise import attributes, lacks_signal_axis
from .problems import Done, Unresolved, describe, diagnose, group
from .retarget import unreliable
from .vouching import Vouched

Tap = Callable[[Node, Sequence[Argument], Sequence[Argument]], Iterable[Value]]
"""Sees each rewritten node with its operands and results, and returns the values to keep."""

_MISREAD_WITH_NEGATIVE_AXES = ("Squeeze", "Unsqueeze")
_RACES = "onnxruntime loses its updates to one place on several threads"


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
    vouched: Vouched | None = None,
    round_trip: bool = False,
) -> Graph:
    """The graph with every node legal, but for those that go into `report.problems`.

    `from_pytorch` has it inspected for the exporter's damage. A `round_trip` keeps what only a runtime gets
    wrong, if nothing else has to change.
    """
    if fold:
        prune(graph)
    unused = set() if fold else {v.name for v in _values(graph) if not v.consumers}
    walk = _Rewriter(graph, Bodies(functions), target, rules, vouched or Vouched())
    walk.takes_known_branches = fold or stale  # With new sizes, the side that is not taken may be invalid.
    walk.lowers_races = not (round_trip and walk.is_verbatim) and not target.profile
    walk.tap = tap
    if from_pytorch:
        walk.inspect()
    graph = walk.run()
    walk.inspection = None  # It refers back to the walk, which would then wait for the collector.
    walk.old.dismantle()
    prune(
        graph,
        walk.tapped | {v for v in (_values(graph) if unused else ()) if v.name in unused and not v.generated},
    )
    done = [event for event in walk.events if isinstance(event, Done)]
    report.rewritten = dict(Counter(event.operator for event in done if not event.kept).most_common())
    report.reasons = {event.operator: event.reason for event in done[::-1] if event.reason}
    report.kept = dict(Counter(event.operator for event in done if event.kept).most_common())
    report.problems = group([event for event in walk.events if isinstance(event, Unresolved)], graph)
    return graph


class _Rewriter(Walk[Done | Unresolved]):
    def __init__(
        self, graph: Graph, bodies: Bodies, target: Target, rules: RuleSet, vouched: Vouched
    ) -> None:
        super().__init__(graph, Builder(graph.blank(), target, Lowering(rules, target)))
        self.bodies, self.target, self.rule_set, self.rules = bodies, target, rules, rules.rules
        self.vouched = vouched
        self.respelt = 0
        self.lowers_races = False
        self.inspection: Inspection | None = None
        self.tap: Tap | None = None
        self.tapped: set[Value] = set()

    @property
    def is_verbatim(self) -> bool:
        """Nothing has to change, so neither do the exporter's malformed nodes that runtimes take."""
        return not (self.takes_known_branches or self.target.is_narrow)

    def inspect(self) -> None:
        def survey(inputs: list[Facts]) -> Walked:
            wide = replace(self.target, lower=frozenset(), profile=None)
            walk = _Rewriter(self.old, self.bodies, wide, self.rule_set, self.vouched)
            walk.takes_known_branches = self.takes_known_branches
            return Walked(walk.run(inputs), walk.successors)

        self.inspection = Inspection(self.old, self.bodies.functions, self.successors, survey, self.vouched)

    def initializer(self, value: Value) -> Argument:
        return _complex_constant(value.facts) or super().initializer(value)

    def visit(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        if (function := self.bodies.function(node)) is not None:
            return self._call(node, operands, function)
        if self.inspection and node in self.inspection.suspects:
            guards = len(self.builder.graph.guards)
            try:
                if (repaired := self._repair(node, self.inspection)) is not None:
                    return repaired
            except Refusal as refusal:
                return self._disable(node, operands, str(refusal))
            self.respelt += len(self.builder.graph.guards) - guards
        if self.builder.has_fusibles and (fused := _fused(node, operands)):
            return fused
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

    def _repair(self, node: Node, inspection: Inspection) -> Sequence[Argument] | None:
        """By the rule for the placeholder that the exporter should have left."""
        if (repair := inspection.judge(node)) is None:
            return None
        call = Call(repair.operator, node.call.opset, [], arity=node.call.arity, domain="aten")
        placeholder = Node(call, [value.twin() for value in node.results], node.label)
        try:
            results = self._apply(placeholder, repair.operands, "")
        except Refusal as refusal:
            raise inspection.suspects[node].unrepaired(placeholder.operator, refusal) from refusal
        self.events[-1] = Done(
            placeholder.operator, reason=f"repaired: the exporter wrote a wrong {node.operator}"
        )
        return results

    def _disable(self, node: Node, operands: Sequence[Argument], reason: str) -> Sequence[Argument]:
        """In a domain of its own, a damaged node does not run even if unresolved ones are kept."""
        call = node.call.on(list(map(self._as_value, operands)))
        results = [facts.refined() for facts in infer_or_unknown(call)]
        values = self.builder.add(call._replace(domain="damaged"), results, node)
        (left := self.builder.graph.nodes[-1]).operator = f"damaged::{call.op}"
        self.events.append(Unresolved(left, "lost", reason, describe(node, operands)))
        return list(map(Tensor, values))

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
            differs = (
                isinstance(new, Tensor) and not rule.is_built_in and new._value.facts.contradicts(old.facts)
            )
            if differs and not self.vouched.covers(node.operator, node.label):
                raise Refusal(
                    f"it gives {new}, but the model declares {old.facts}; correct the rule, "
                    f"or pass --vouch {node.operator} if the declaration is false"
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
            if self.lowers_races and loses_updates(call) and not self.target.keeps(call.op):
                return self._lower_race(node, call, known, operands)
            if self.target.is_narrow and not any(facts.dtype in COMPLEX_TYPES for facts in known):
                return list(map(Tensor, self._narrow(node, call, known, operands)))
            if call is not given and self.is_verbatim and call.op not in _MISREAD_WITH_NEGATIVE_AXES:
                call = given
        return list(map(Tensor, self.builder.add(call, known or [Facts()] * call.arity, node)))

    def _lower_race(
        self, node: Node, call: Call, results: Sequence[Facts], operands: Sequence[Argument]
    ) -> list[Tensor]:
        try:
            values = self.builder.lower(call, results)
        except Refusal as refusal:
            reason = f"{_RACES}, and it cannot be lowered: {root_cause(refusal) or refusal}"
            values = self.builder.add(call, results, node)
            self.events.append(
                Unresolved(self.builder.graph.nodes[-1], "illegal", reason, describe(node, operands))
            )
        else:
            self.events.append(Done(node.operator, reason=_RACES))
        return list(map(Tensor, values))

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
        body = self.bodies.body(node)
        mark, taken, respelt = len(self.events), self.branches_taken, self.respelt
        if self.inspection:
            self.inspection.enter(body)
        self.exported.update(value for inner in body.graphs() for value in inner.outputs)
        with self.builder.inside(Graph(function.name)) as inlined:
            results = self.contents(body, [*operands, *[None] * (len(body.inputs) - len(operands))])
        results = results[: node.call.arity]
        untouched = all(isinstance(event, Done) and event.kept for event in self.events[mark:])
        untouched &= self.respelt == respelt and self.target.takes_function(function)
        untouched &= not (self.target.profile and unreliable(inlined, self.target))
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


def _complex_constant(facts: Facts) -> Complex | None:
    if facts.dtype not in COMPLEX_TYPES or facts.data is None:
        return None
    array = facts.data.array()
    return Complex(tensor(array.real.copy()), tensor(array.imag.copy()))
