"""Judging the suspects as the legaliser comes to them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from onnx import TypeProto

from ....diagnostics import Adjusted, Rewritten
from ....engine.binding import Argument
from ....errors import Refusal
from ....graph.abstract import AbstractValue
from ....graph.ir import Call, Graph, Node, Value
from ....graph.read import Functions, declared_aval, function_key, nested_nodes
from ....graph.sizes import UNKNOWN
from ....language import Complex, Tensor
from ....passes.context import Context
from ....passes.legalise.driver import Fixup, Legaliser
from ....standard.inference import infer_or_unknown
from ....standard.target import is_foreign
from ....tensors.tensor import aval_of
from . import behind_placeholders, is_placeholder, suspects
from .suspect import Repair, Suspect
from .trace import Trace


class Inspection:
    """A fix-up that repairs, guards or refuses each suspect, and the `Evidence` for that.

    Some evidence takes a survey: a walk to the end, with the `others` alone and without pinned sizes.
    """

    def __init__(self, context: Context, others: Sequence[Fixup]) -> None:
        self.context, self.others, self.file = context, others, context.graph
        file, functions = context.graph, context.functions
        declared = file.source.input[:] if file.source else []
        self.inputs = [declared_aval(info.type) for info in declared]
        self.is_pinned = declared != [spec.info for spec in file.input_specs]
        self.has_fixed_axes = all(
            aval.shape is not None and all(isinstance(size, int) for size in aval.shape[1:])
            for aval in self.inputs
        )
        # A placeholder anywhere may hide sizes from any function, and the reverse.
        self.has_placeholders = bool(functions) and _has_placeholders(file, functions)
        self.plain = () if self.has_placeholders else functions
        self.suspects: dict[Graph, dict[Node, Suspect]] = {}
        """In the main graph, and in the body of each function call."""

    def __call__(
        self, walk: Legaliser, node: Node, operands: Sequence[Argument]
    ) -> Sequence[Argument] | None:
        if (suspect := self._suspects_in(walk.scope).get(node)) is None:
            return None
        self.value_map, self.bodies, guards = walk.value_map, walk.bodies, len(walk.builder.graph.guards)
        try:
            if repair := self._judge(suspect):
                return _repaired(walk, suspect, repair)
        except Refusal as refusal:
            return _disabled(walk, node, operands, str(refusal))
        walk.events += [Adjusted()] * (len(walk.builder.graph.guards) - guards)
        return None

    def _suspects_in(self, scope: Graph) -> dict[Node, Suspect]:
        if scope not in self.suspects:
            seeds = scope.inputs if self.has_placeholders and scope is not self.file else ()
            self.suspects[scope] = suspects(scope, behind_placeholders(scope, self.plain, seeds))
        return self.suspects[scope]

    def _judge(self, suspect: Suspect) -> Repair | None:
        """Raises `Refusal`."""
        if suspect.was_resized(self) and not self.vouches(suspect.kind, suspect.node.label):
            raise Refusal(
                "it looks frozen by the exporter at other sizes than the file now has; convert the export as "
                f"it was, with --input-shape, or pass --vouch {suspect.kind} if the node is right"
            )
        if not self.is_pinned and suspect.is_harmless(lambda value: _aval(self.value_map.get(value))):
            return None
        if suspect.is_harmless(self.exported) or self.vouches(suspect.kind, suspect.node.label):
            return None
        return suspect.mend(self)

    def vouches(self, *names: str) -> bool:
        return self.context.vouched.covers(*names)

    def tensor(self, value: Value) -> Tensor:
        x = self.value_map.get(value)
        x = x.real if isinstance(x, Complex) else x
        return x if isinstance(x, Tensor) else Tensor(Value(value.name))

    def exported(self, value: Value) -> AbstractValue:
        return _aval(self._surveyed.value_map.get(value))

    @cached_property
    def has_opaque_nodes(self) -> bool:
        return any(map(is_foreign, self._surveyed.builder.root.all_nodes()))

    @cached_property
    def trace(self) -> Trace:
        return Trace(
            self._surveyed.builder.root, [*map(self.exported, self.file.outputs)], self.file.output_specs
        )

    @cached_property
    def _surveyed(self) -> Legaliser:
        survey = Legaliser(
            self.context, replace(self.context.target, lower=frozenset(), profile=None), self.others
        )
        survey.bodies = self.bodies  # The same values must stand for a function's in both walks.
        survey.run(self.inputs)
        return survey


def _repaired(walk: Legaliser, suspect: Suspect, repair: Repair) -> Sequence[Argument]:
    """By the rule for the placeholder that the exporter should have left."""
    node = suspect.node
    call = Call(repair.operator, node.call.opset, [], arity=node.call.arity, domain="aten")
    placeholder = Node(call, [value.clone() for value in node.results], node.label)
    given = walk.context.frontend.arguments(placeholder, repair.operands)
    rule, arguments = walk.rules.find(given)
    assert rule is not None
    try:
        results = walk.apply(rule, placeholder, arguments)
    except Refusal as refusal:
        raise suspect.unrepaired(placeholder.operator, refusal) from refusal
    reason = f"repaired: the exporter wrote a wrong {node.operator}"
    walk.events.append(Rewritten(placeholder.operator, reason, is_repair=True))
    return results


def _disabled(walk: Legaliser, node: Node, operands: Sequence[Argument], reason: str) -> Sequence[Argument]:
    """In a domain of its own, a damaged node does not run even if unresolved ones are kept."""
    results = walk.reject(node, operands, "lost", reason)
    left = walk.builder.graph.nodes[-1]
    for value, aval in zip(left.results, infer_or_unknown(left.call), strict=True):
        value.aval = aval.refined()
    left.call, left.operator = left.call._replace(domain="damaged"), f"damaged::{left.call.op}"
    return results


def _has_placeholders(file: Graph, functions: Functions) -> bool:
    return any(is_foreign(node) and function_key(node) not in functions for node in file.all_nodes()) or any(
        is_placeholder(node) for function in functions.values() for node in nested_nodes(function.node)
    )


def _aval(x: Argument) -> AbstractValue:
    if isinstance(x, Complex):
        with suppress(Refusal):
            return AbstractValue(shape=(UNKNOWN,) * x.ndim)
    if isinstance(x, list):
        return AbstractValue(container=TypeProto())
    return aval_of(x) if isinstance(x, Tensor) else AbstractValue()
