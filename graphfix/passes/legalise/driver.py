"""The walk that decides, node by node, whether to keep it, rewrite it or leave it unresolved."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeAlias

from onnx import FunctionProto, TensorProto

from ...builder.builder import Builder
from ...diagnostics import Kept, Rewritten, Tolerated
from ...engine.binding import Argument, Arguments
from ...engine.lowering import Lowering
from ...engine.rules import Rule
from ...engine.walk import Walk
from ...errors import ModelError, Refusal, RuleError
from ...graph.abstract import AbstractValue, Avals
from ...graph.ir import Call, Graph, Node, Value
from ...graph.read import function_key, read_function
from ...language import Complex, Fusible, Tensor, op, tensor
from ...report import ProblemKind
from ...standard.additions import is_namesake
from ...standard.evaluation import SMALL_CONSTANT, evaluate
from ...standard.inference import infer_or_unknown
from ...standard.scatters import loses_updates
from ...standard.schemas import is_malformed, schema_of
from ...standard.target import COMPLEX_TYPES, Target, is_extension, is_foreign
from ...standard.versions import with_positive_axes
from ...tensors.tensor import aval_of, value_of
from ..bounds.guards import guard_bounds
from ..context import Context
from ..control import barred
from ..problems import Event, Rejection, Unresolved, diagnose
from ..read import normalise
from . import sequences
from .opaque import declared, results_of
from .standard import fit_to_target, leave, lower_race

Fixup: TypeAlias = "Callable[[Legaliser, Node, Sequence[Argument]], Sequence[Argument] | None]"
"""A front end's pattern for a node that its source writes wrongly. It gives the results or None, or raises
`Rejection`."""
Tap: TypeAlias = Callable[[Node, Sequence[Argument], Sequence[Argument]], Iterable[Value]]
"""Sees each rewritten node with its operands and results, and returns the values to keep."""

_MISREAD_WITH_NEGATIVE_AXES = ("Squeeze", "Unsqueeze")


class Legaliser(Walk[Event]):
    def __init__(
        self, context: Context, target: Target, fixups: Sequence[Fixup], tap: Tap | None = None
    ) -> None:
        graph, self.rules = context.graph, context.settings.rules
        lowering = Lowering(self.rules, target)
        super().__init__(graph, Builder(graph.blank(), target, lowering, context.store, context.work))
        self.context, self.target, self.fixups, self.tap = context, target, fixups, tap
        # With new sizes, the side that is not taken may be invalid.
        self.takes_known_branches = context.folds or graph.has_stale_values
        self.bodies: dict[Node, Graph] = {}
        """For each call of a function, a body of its own."""
        self.scope = graph
        """The main graph, or the body of the function that the walk is in."""
        self.tapped: set[Value] = set()

    def initializer(self, value: Value) -> Argument:
        return _complex_constant(value.aval) or super().initializer(value)

    def contents(self, old: Graph, inputs: Sequence[Argument]) -> list[Argument]:
        for value in self.builder.root.inputs if old is self.old else ():
            self.builder.name_prefix = "bounds"
            guard_bounds(value, self.context.bounds.get(value.name, {}), f"the bounds given for {value.name}")
        return super().contents(old, inputs)

    def visit(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        if self.context.functions and (function := self.context.functions.get(function_key(node))):
            return self._call(node, operands, function)
        try:
            for fixup in self.fixups:
                if (converted := fixup(self, node, operands)) is not None:
                    return converted
        except Rejection as rejection:
            return self._reject(node, operands, rejection.kind, rejection.reason, rejection.is_damaged)
        if fused := self.fuse(node, operands):
            return fused
        if node.operator in sequences.OPERATORS and (
            lists := sequences.on_lists(self, self.rules, node, operands)
        ):
            return lists
        if (why := self.why_illegal(node, operands)) is not None:
            return self.rewrite(node, operands, why)
        if is_foreign(node):
            self.events.append(Kept(node.operator))
        return [_complex_constant(aval_of(x)) or x for x in self._carry_over(node, operands)]

    def certain_failure(self, events: Sequence[Event]) -> str | None:
        first = next((event for event in events if isinstance(event, Unresolved)), None)
        is_here = first and first.is_failed_guard and first.node in self.builder.graph.nodes
        return first.node.call.attribute("reason") if first and is_here else None

    def why_illegal(self, node: Node, operands: Sequence[Argument]) -> str | None:
        return self.target.why_illegal(node, node.call.on([*map(_typed, operands)]))

    def rewrite(self, node: Node, operands: Sequence[Argument], why: str) -> Sequence[Argument]:
        """By its rule. `why` it is illegal."""
        given = self.context.frontend.arguments(node, operands)
        rule, arguments = self.rules.find(given)
        if rule and rule.is_built_in and is_namesake(node.call) and not self.target.lowers(node.operator):
            hint = f"if it means what onnxruntime's {node.operator} does, pass --lower {node.operator}"
            return self._reject(node, operands, "missing", hint)
        if rule is None and node.operator in self.rules.rules:
            return self._reject(node, operands, "missing", f"no rule serves its overload, {given.overload}")
        if rule is None:
            return self._reject(node, operands, *diagnose(node, why, self.rules.rules))
        try:
            if rule.is_built_in and is_malformed(node.call):  # A user's may be for a namesake of ONNX's.
                raise Refusal(why)
            results = self.apply(rule, node, arguments, self.unread(node))
        except Refusal as refusal:
            return self._reject(node, operands, "refused", rule.explain(refusal))
        except RuleError as error:
            return self._reject(node, operands, "failed", str(error))
        self.events.append(Rewritten(node.operator, why if is_extension(node.call) else ""))
        return results

    def unread(self, node: Node) -> list[int]:
        return [i for i, old in enumerate(node.results) if not (old.consumers or old in self.graph_outputs)]

    def apply(
        self, rule: Rule, node: Node, arguments: Arguments, unread: Sequence[int]
    ) -> Sequence[Argument]:
        """The rule's results for the node's outputs, under their names. Raises `Refusal`."""
        if not self.tap:  # Verifying needs them all, to judge a choice such as the signs of singular vectors.
            arguments = arguments._replace(unread=unread)
        results = [*rule.apply(arguments, node.call.arity), *[None] * node.call.arity][: node.call.arity]
        if rule.is_built_in and arguments.overload is None and is_foreign(node):
            results = list(map(_in_declared_width, results, node.results))
        for index, (old, new) in enumerate(zip(node.results, results, strict=True)):
            if new is None and node.call.inputs and index not in unread:
                if all(x is None for x in results):
                    raise RuleError(f"{rule} returned nothing")
                raise Refusal(f"the model uses its output {index}, which the rule does not give")
            if isinstance(new, Tensor):
                if (value := value_of(new)).generated and value.producer and not old.absent:
                    value.name = old.name
                # A built-in rule has been tested against PyTorch, so there the declaration is at fault.
                differs = not rule.is_built_in and value.aval.contradicts(old.aval)
                if differs and not self.context.vouched.covers(node.operator, node.label):
                    raise Refusal(
                        f"it gives {new}, but the model declares {old.aval}; correct the rule, "
                        f"or pass --vouch {node.operator} if the declaration is false"
                    )
        self.tapped.update(self.tap(node, arguments.operands, results) if self.tap else ())
        return results

    def _reject(
        self, node: Node, operands: Sequence[Argument], kind: ProblemKind, reason: str, disable: bool = False
    ) -> list[Tensor]:
        given = self.context.frontend.arguments(node, operands)
        call = self.with_subgraphs(node, list(map(self._as_value, operands)))
        results = [AbstractValue()] * call.arity if schema_of(call) else declared(node)
        if disable:
            results = [aval.refined() for aval in infer_or_unknown(call)]
        left = leave(self, node, call, results, kind, reason, given)
        if disable:  # No runtime has this domain.
            left.call, left.operator = call._replace(domain="damaged"), f"damaged::{call.op}"
        return list(map(Tensor, left.results))

    def fuse(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument] | None:
        """The node's result, if the rule that made one of its operands takes it in."""
        for position, x in enumerate(map(Fusible.of, operands if self.builder.has_fusibles else ())):
            if x is not None and (function := x.fusion(node.operator, position)):
                fusing = [*operands[:position], x, *operands[position + 1 :]]
                given = self.context.frontend.arguments(node, fusing)._replace(overload=None)
                with suppress(Refusal):
                    results = Rule(function, type(x).__module__).apply(given, 1)
                    if results[0] is not None:
                        return results
        return None

    def _carry_over(self, node: Node, operands: Sequence[Argument], known: Avals = ()) -> list[Tensor]:
        """A node that is valid, or that the user's runtime has. Only the target can still object."""
        given, context = self.with_subgraphs(node, list(map(self._as_value, operands))), self.context
        if schema_of(given) is None or (self.target.keep and is_malformed(given)):
            known = known or (declared(node) if schema_of(given) else results_of(node, given, self.rules))
            return list(map(Tensor, self.builder.add(given, known, node)))
        call = with_positive_axes(given)
        known = [aval.refined() for aval in infer_or_unknown(call, self.builder.facts)]
        if (not call.inputs or call.inputs[0].aval.data) and not all(aval.data for aval in known):
            known = evaluate(call, known, SMALL_CONSTANT, context.work) or known
        if loses_updates(call) and self._lowers_races():
            values = lower_race(self, node, call, known)
        elif self.target.is_restricted and not any(aval.dtype in COMPLEX_TYPES for aval in known):
            values = self._fit(node, call, known)
        else:
            stays = context.is_verbatim and call.op not in _MISREAD_WITH_NEGATIVE_AXES
            values = self.builder.add(given if stays else call, known, node)
        return list(map(Tensor, values))

    def _lowers_races(self) -> bool:
        """A profile has its own word on them, and a round trip keeps what only a runtime gets wrong."""
        is_round_trip = self.context.is_verbatim and not self.context.settings.fold
        return not (is_round_trip or self.target.profile or self.target.keeps("ScatterND"))

    def add_control_flow(self, node: Node, call: Call, results: Avals) -> Sequence[Value]:
        target = self.target
        if not target.is_restricted:
            return self.builder.add(call, results, node)
        if target.legal_form(call, results) is None and (converted := target.converted(call, results)):
            return self.builder.add(converted, results, node)  # A later pass lowers it.
        return self._fit(node, call, results)

    def _fit(self, node: Node, call: Call, results: Avals) -> Sequence[Value]:
        mark, values = len(self.events), fit_to_target(self, node, call, results)
        if self.tap and any(isinstance(event, Rewritten) for event in self.events[mark:]):
            self.tapped.update(self.tap(node, Arguments.of(call).operands, list(map(Tensor, values))))
        return values

    def _call(self, node: Node, operands: Sequence[Argument], function: FunctionProto) -> Sequence[Argument]:
        """A function has no types of its own, so a call that needs rewriting is inlined. Others stay."""
        if len(operands) > len(function.input) or node.call.arity > len(function.output):
            raise ModelError(f"the call of the function {node.operator} has too many inputs or outputs")
        if (body := self.bodies.get(node)) is None:
            body = self.bodies[node] = read_function(function, node.call, node.label, self.context.store)
            normalise(body, body.inputs, self.context)
        mark, taken = len(self.events), self.branches_taken
        self.graph_outputs.update(value for inner in body.graphs() for value in inner.outputs)
        outer, self.scope = self.scope, body
        with self.builder.inside(Graph(function.name)) as inlined:
            results = self.contents(body, [*operands, *[None] * (len(body.inputs) - len(operands))])
        self.scope, results = outer, results[: node.call.arity]
        untouched = all(isinstance(event, Kept | Tolerated) for event in self.events[mark:])
        untouched &= self.target.takes_function(function) and not any(barred(inlined, self.target))
        if self.branches_taken > taken:  # The other side may hold a placeholder, or an illegal node.
            untouched &= not self.target.is_restricted and not any(map(is_foreign, body.all_nodes()))
        real = [aval_of(x) for x in results if isinstance(x, Tensor)]
        if untouched and len(real) == len(results) and all(isinstance(x, Tensor | None) for x in operands):
            return self._carry_over(node, operands, real)
        self.builder.graph.nodes += inlined.nodes
        self.builder.graph.initializers += inlined.initializers
        self.builder.graph.guards |= inlined.guards
        return results

    def _as_value(self, operand: Argument) -> Value:
        """An operand for a node that stays. What ONNX has no value for becomes a placeholder again."""
        if isinstance(operand, Tensor):
            return value_of(operand)
        if isinstance(operand, Complex):
            domain, name, items = "org.pytorch.aten", "view_as_complex", [value_of(operand.packed())]
        elif isinstance(operand, list):
            domain, name, items = "prim", "ListConstruct", list(map(self._as_value, operand))
            with suppress(Refusal):
                if all(item.aval.dtype for item in items):
                    return value_of(op.SequenceConstruct(*map(Tensor, items)))
        else:
            return Value("")
        return self.builder.add(Call(name, self.target.opset, items, domain=domain), [AbstractValue()])[0]


def _in_declared_width(result: Argument, declared: Value) -> Argument:
    """A plugin's runtime has one type of index, so only the file says which the nodes behind it expect."""
    widths: dict[int, str] = {TensorProto.INT32: "int32", TensorProto.INT64: "int64"}
    if isinstance(result, Tensor) and aval_of(result).dtype in widths and declared.aval.dtype in widths:
        return result.to(widths[declared.aval.dtype])
    return result


def _typed(operand: Argument) -> Value:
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
