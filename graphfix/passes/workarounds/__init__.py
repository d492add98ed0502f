"""Work around a runtime's faults that no limit describes, as its profile asks.

This comes after simplifying, which would undo most of it.
"""

from collections.abc import Sequence

from ...builder.builder import Builder
from ...diagnostics import Adjusted, Rewritten
from ...engine.binding import Argument
from ...engine.lowering import Lowering
from ...engine.walk import Walk
from ...errors import OptionError, Refusal
from ...graph.abstract import Avals
from ...graph.flow import prune
from ...graph.ir import Call, Node, Value
from ...language import Tensor
from ...standard.guards import GUARD
from ...standard.profile import Profile
from ...standard.schemas import is_malformed, schema_of
from ...tensors.tensor import value_of
from ...text import suggestion
from ..context import Context
from ..legalise.standard import leave
from ..problems import Event, Unresolved, report_problems
from . import arguments, corners, emptiness, fusions, infinities, ordering, positions, ranges, values
from .site import Site, Workaround

MODULES = (arguments, corners, infinities, emptiness, fusions, ordering, positions, ranges, values)
WORKAROUNDS: dict[str, Workaround] = {
    function.__name__: function for module in MODULES for function in module.WORKAROUNDS
}
_SELECTING = ("Compress", "NonMaxSuppression", "NonZero")


def work_around(context: Context) -> None:
    if (profile := context.target.profile) is None or not (profile.workarounds or profile.misfuses):
        return
    walk = _Rebuild(context.graph, _Wary(context, profile))
    context.graph = walk.run()
    walk.old.dismantle()
    if context.folds:
        prune(context.graph)
    context.diagnostics += (event for event in walk.events if not isinstance(event, Unresolved))
    report_problems([event for event in walk.events if isinstance(event, Unresolved)], context)


class _Wary(Builder):
    """Offers each node to the workarounds, also those that a workaround emits."""

    def __init__(self, context: Context, profile: Profile) -> None:
        lowering = Lowering(context.settings.rules, context.target)
        super().__init__(context.graph.blank(), context.target, lowering, context.store, context.work)
        self.profile, self.table = profile, _by_operator(profile)
        self.outputs = {value.name for value in context.graph.outputs}
        self.selected: set[Value] = set()
        """What is computed from a selection, and so may be empty although no input is."""
        self.applying: list[Workaround] = []
        self.applied: Workaround | None = None
        self.is_paused = False

    def add(self, call: Call, results: Avals, like: Node | None = None) -> Sequence[Value]:
        outputs = self._worked_around(call, results, like) or super().add(call, results, like)
        if call.op in _SELECTING or not self.selected.isdisjoint(call.inputs):
            self.selected.update(outputs)
        return outputs

    def _worked_around(self, call: Call, results: Avals, like: Node | None) -> Sequence[Value] | None:
        listed = (*self.table.get(call.op, ()), *self.table.get("*", ()))
        due = [function for function in listed if function not in self.applying]
        if (
            not due
            or self.is_paused
            or self.target.keeps(call.op)
            or not schema_of(call)
            or is_malformed(call)
        ):
            return None
        if like and like.operator == GUARD:
            due = [function for function in due if function is values.guards_by_scatter]
        site = Site(call, results, like, self.selected, self.outputs)
        for function in due:
            self.applying.append(function)
            try:
                found = function(site)
            except Refusal as refusal:
                raise Refusal(f"{self.reason(function)}, and {refusal}") from refusal
            finally:
                self.applying.pop()
            if found is not None:
                self.applied = function
                outputs = [value_of(x) for x in ([found] if isinstance(found, Tensor) else found)]
                for value, aval in zip(outputs, results, strict=True):
                    if value.generated and value.producer and not self.sides:
                        value.aval = aval.refined(value.aval)
                return outputs
        return None

    def reason(self, function: Workaround) -> str:
        fault = (function.__doc__ or "").partition("\n")[0].removeprefix("The runtime ").removesuffix(".")
        return f"{self.profile.name} {fault}"


class _Rebuild(Walk[Event]):
    builder: _Wary
    takes_known_branches = False

    def visit(self, node: Node, operands: Sequence[Argument]) -> Sequence[Argument]:
        builder, results = self.builder, [value.aval for value in node.results]
        call = self.with_subgraphs(
            node, [value_of(x) if isinstance(x, Tensor) else Value("") for x in operands]
        )
        builder.applied = None
        try:
            with builder.tentatively():
                outputs = builder.add(call, results, node)
        except Refusal as refusal:
            builder.is_paused = True
            outputs = leave(self, node, call, results, "illegal", str(refusal)).results
            builder.is_paused = False
        if (function := builder.applied) is not None:
            is_own = node.source is not None and node.operator != GUARD
            self.events.append(Rewritten(node.operator, builder.reason(function)) if is_own else Adjusted())
            for old, new in zip(node.results, outputs, strict=True):
                if new.generated and new.producer and not old.absent:
                    new.name = old.name
        return list(map(Tensor, outputs))

    def add_control_flow(self, node: Node, call: Call, results: Avals) -> Sequence[Value]:
        return self.builder.add(call, results, node)


def _by_operator(profile: Profile) -> dict[str, list[Workaround]]:
    table: dict[str, list[Workaround]] = {chain[-1]: [fusions.misfused_chains] for chain in profile.misfuses}
    for name, operators in profile.workarounds.items():
        if name not in WORKAROUNDS:
            raise OptionError(
                f"the profile {profile.name} names the workaround {name!r}{suggestion(name, WORKAROUNDS)}, "
                "which does not exist. docs/workarounds.md lists them."
            )
        for operator in operators:
            table.setdefault(operator, []).append(WORKAROUNDS[name])
    return table
