"""Rewrite: keep each legal node, and apply a rule to each other one."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx
from onnx import TensorProto

from ..builder.builder import Builder
from ..engine.binding import Argument
from ..engine.lowering import Lowering, root_cause
from ..engine.rules import Rule, RuleSet
from ..engine.walk import Walk
from ..errors import ModelError, Refusal, RuleError
from ..frontends.torchscript.damage.inspection import Inspection, Walked
from ..frontends.torchscript.normalise import attributes, lacks_signal_axis
from ..frontends.torchscript.overloads import resolve, with_whole_sizes
from ..graph.abstract import AbstractValue
from ..graph.flow import prune
from ..graph.ir import Call, Graph, Node, Value
from ..language import Complex, Fusible, Tensor, op, tensor
from ..report import ProblemKind, Report
from ..standard.evaluation import SMALL_CONSTANT, evaluate
from ..standard.inference import infer_or_unknown
from ..standard.scatters import loses_updates
from ..standard.schemas import is_malformed, schema_of
from ..standard.target import COMPLEX_TYPES, Target, in_runtime_domain, is_foreign
from ..standard.versions import with_positive_axes
from ..tensors.tensor import aval_of, value_of
from .functions import Bodies, Functions
from .narrowing import narrow
from .problems import Done, Unresolved, describe, diagnose, group
from .targeting import unreliable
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
        def survey(inputs: list[AbstractValue]) -> Walked:
            wide = replace(self.target, lower=frozenset(), profile=None)
            walk = _Rewriter(self.old, self.bodies, wide, self.rule_set, self.vouched)
            walk.takes_known_branches = self.takes_known_branches
            return Walked(walk.run(inputs), walk.value_map)

        self.inspection = Inspection(self.old, self.bodies.functions, self.value_map, survey, self.vouched)

    def initializer(self, value: Value) -> Argument:
        return _complex_constant(value.aval) or super().initializer(value)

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
        why = self.target.why_illegal(node, node.call.on([*map(_stand_in, operands)]))
        if why is None:
            if is_foreign(node):
                self.events.append(Done(node.operator, kept=True))
            return [_complex_constant(aval_of(x)) or x for x in self._keep(node, operands)]
        kind: ProblemKind
        overload, known = resolve(node, operands, attributes(node)), self.rules.get(node.operator, {})
        if (rule := known.get(overload.name if overload else "") or known.get("")) is None:
            kind, reason = diagnose(node, why, self.rules)
            reason = f"no rule serves its overload {overload}" if known else reason
        else:
            try:
                return self._apply(node, operands, why)
            except Refusal as refusal:
                kind, reason = "refused", rule.explain(refusal)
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
        placeholder = Node(call, [value.clone() for value in node.results], node.label)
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
        results = [aval.refined() for aval in infer_or_unknown(call)]
        values = self.builder.add(call._replace(domain="damaged"), results, node)
        (left := self.builder.graph.nodes[-1]).operator = f"damaged::{call.op}"
        self.events.append(Unresolved(left, "lost", reason, describe(node, operands)))
        return list(map(Tensor, values))

    def _apply(self, node: Node, operands: Sequence[Argument], reason: str) -> Sequence[Argument]:
        overload, known = resolve(node, operands, attributes(node)), self.rules[node.operator]
        operands = with_whole_sizes(overload, operands) if overload else operands
        overload = overload if overload and overload.name in known else None
        rule = known[overload.name if overload else ""]
        if rule.is_built_in and is_malformed(node.call):
            raise Refusal(reason)
        results = rule.apply(operands, attributes(node), node.call.arity, overload)
        results += [None] * (node.call.arity - len(results))
        for index, (old, new) in enumerate(zip(node.results, results, strict=False)):
            if new is None and node.call.inputs and (old.consumers or old in self.exported):
                if rule.is_built_in:
                    raise Refusal(f"the model uses its output {index}, which the operator does not have")
                raise RuleError(
                    f"the rule `{rule.name}` in {rule.filename} returned nothing for output {index}"
                )
            if (
                isinstance(new, Tensor)
                and value_of(new).generated
                and value_of(new).producer
                and not old.absent
            ):
                value_of(new).name = old.name
            differs = isinstance(new, Tensor) and not rule.is_built_in and aval_of(new).contradicts(old.aval)
            if differs and not self.vouched.covers(node.operator, node.label):
                raise Refusal(
                    f"it gives {new}, but the model declares {old.aval}; correct the rule, "
                    f"or pass --vouch {node.operator} if the declaration is false"
                )
        self.events.append(Done(node.operator, reason=reason if in_runtime_domain(node.call.domain) else ""))
        self.tapped.update(self.tap(node, operands, results[: node.call.arity]) if self.tap else ())
        return results[: node.call.arity]

    def _keep(
        self,
        node: Node,
        operands: Sequence[Argument],
        trusted: bool = True,
        known: Sequence[AbstractValue] = (),
    ) -> list[Tensor]:
        call = self.with_subgraphs(node, list(map(self._as_value, operands)))
        if schema_of(call) is None:  # Only here is the declared type and rank believed.
            known = known or [value.aval.refined() for value in node.results]
        elif trusted:
            if lacks_signal_axis(call) and not self.is_verbatim:
                operands = [signal := Tensor(call.inputs[0]).unsqueeze(2), *operands[1:]]
                call = call.on([value_of(signal), *call.inputs[1:]])
            given, call = call, with_positive_axes(call)
            known = [aval.refined() for aval in infer_or_unknown(call)]
            if (not call.inputs or call.inputs[0].aval.data) and not all(aval.data for aval in known):
                known = evaluate(call, known, SMALL_CONSTANT) or known
            if self.lowers_races and loses_updates(call) and not self.target.keeps(call.op):
                return self._lower_race(node, call, known, operands)
            if self.target.is_narrow and not any(aval.dtype in COMPLEX_TYPES for aval in known):
                return list(map(Tensor, self._narrow(node, call, known, operands)))
            if call is not given and self.is_verbatim and call.op not in _MISREAD_WITH_NEGATIVE_AXES:
                call = given
        return list(map(Tensor, self.builder.add(call, known or [AbstractValue()] * call.arity, node)))

    def _lower_race(
        self, node: Node, call: Call, results: Sequence[AbstractValue], operands: Sequence[Argument]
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

    def add_control_flow(self, node: Node, call: Call, results: Sequence[AbstractValue]) -> Sequence[Value]:
        if self.target.is_narrow:
            return self._narrow(node, call, results, list(map(Tensor, call.inputs)))
        return self.builder.add(call, results, node)

    def _narrow(
        self, node: Node, call: Call, results: Sequence[AbstractValue], operands: Sequence[Argument]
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
        real = [aval_of(x) for x in results if isinstance(x, Tensor)]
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
            return value_of(operand)
        if isinstance(operand, Complex):
            call = Call(
                "view_as_complex", self.target.opset, [value_of(operand.packed())], domain="org.pytorch.aten"
            )
        elif isinstance(operand, list):
            items = list(map(self._as_value, operand))
            try:
                if all(item.aval.dtype for item in items):
                    return value_of(op.SequenceConstruct(*map(Tensor, items)))
            except Refusal:
                pass
            call = Call("ListConstruct", self.target.opset, items, domain="prim")
        else:
            return Value("")
        return self.builder.add(call, [AbstractValue()])[0]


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
        return value_of(operand)
    if isinstance(operand, list) and not any(isinstance(item, Complex) for item in operand):
        return Value("list")
    return Value("") if operand is None else Value("complex", AbstractValue(TensorProto.COMPLEX64))


def _complex_constant(aval: AbstractValue) -> Complex | None:
    if aval.dtype not in COMPLEX_TYPES or aval.data is None:
        return None
    array = aval.data.array()
    return Complex(tensor(array.real.copy()), tensor(array.imag.copy()))
