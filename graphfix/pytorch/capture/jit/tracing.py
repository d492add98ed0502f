"""The JIT tracer, which runs the model on real tensors and writes a TorchScript graph."""

import re
import traceback
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from ....errors import GraphFixError, MismatchError, UnresolvedError
from ....frontends.program.ir import Block, Call, Operand, Variable
from ....passes.validate.checks import InvalidResult
from ....report import Problem
from ....standard.schemas import schema
from ....standard.target import Target, in_runtime_domain
from ....text import gist
from ...arguments import Example
from ...arrays import as_real
from ...trees import Path, leaves, tensors
from ..operands import Weights
from ..packed import packed_names
from ..places import TORCH, is_in
from ..shadows import Shadows
from ..symbolics import as_values, registered, run_symbolic
from ..trace import UNSTEERED, GivesWay, Program, Steering, Trace, Tracer, Untraceable, agrees
from . import patches
from .arguments import Parameter
from .built_ins import NAMES, shadowing
from .disguise import Disguise
from .graphs import C, Graph, Node
from .importer import import_graph
from .loops import JoiningRows
from .marking import keep_alive
from .merging import MergingFlow
from .numbers import as_tensor
from .origins import Origins
from .readings import Reader
from .rows import LEAST_OPSET_FOR_LISTS, lists_as_rows
from .scripted import inlining_scripts
from .stand_ins import COMPARISON, Freezes, StandIn, choices, fewest, is_conversion, is_item
from .tracing_mode import TracingMode

_NEEDS_CONSTANT = re.compile(r"`(\w+)` must be known at conversion time")


class _UnknownNodes(GraphFixError):
    """The symbolic of an autograd Function fails, or writes a node that nothing would resolve."""


@dataclass
class JitTracer(Tracer):
    freezes: Freezes = lambda _: False
    constants: set[Parameter] = field(default_factory=set)
    """The arguments that a rule has refused to take at run time."""
    shadows: Shadows = field(default_factory=lambda: Shadows(NAMES))
    disguise: Disguise = field(default_factory=Disguise)
    holds_ranks: bool = False
    """Whether `squeeze` is a branch, whose sides have one rank each."""
    stacks_lists: bool = False
    """Whether a list that a script's loop fills is to be its rows."""
    opened: set[type] = field(default_factory=set)
    """The autograd Functions to trace through, though they have a symbolic."""
    keys: dict[object, int] = field(default_factory=dict)
    """The key of each `Origin`, in all traces."""

    stand_ins: list[StandIn] = field(default_factory=list)
    """Those of the latest trace."""
    unfit: set[StandIn] = field(default_factory=set)
    """Those that any trace has shown to be no good."""

    def first(self, example: Example, expected: Mapping[Path, Any]) -> Trace:
        """With as little frozen as it takes to get eager's result."""
        self.shadows.cover([self.runner.model, *dict.fromkeys(map(type, self.runner.modules))])
        if (trace := self.trace(example)).error is None and trace.lacks(expected):
            self.disguise.widen_until(lambda: not self.trace(example).lacks(expected))
            trace = self.trace(example)
        if not agrees(trace, expected):
            trace = self._with_real_numbers(trace, expected)
        if trace.error is not None:
            raise Untraceable(
                f"the model runs, but fails while PyTorch traces it: {gist(trace.error)}\n"
                "The traceback shows the line. Write that part in plain tensor operations, or script it."
            ) from trace.error
        return trace

    def _with_real_numbers(self, trace: Trace, expected: Mapping[Path, Any]) -> Trace:
        """The trace that agrees with the fewest stand-ins frozen, or else the first that does not fail."""
        given = self.freezes
        best = trace, given, self.stand_ins

        def suffices(choice: Freezes) -> bool:
            nonlocal best
            self.freezes = lambda x: given(x) or choice(x)
            is_right = agrees(other := self.trace(trace.example), expected)
            if is_right or (best[0].error is not None and other.error is None):
                best = other, self.freezes, self.stand_ins
            return is_right

        if choice := next(filter(suffices, choices(self.stand_ins, trace.error is not None)), None):
            fewest(list(filter(choice, self.stand_ins)), lambda some: suffices(some.__contains__))
        trace, self.freezes, self.stand_ins = best
        return trace

    def learn(self, error: GraphFixError, problems: Sequence[Problem], traces: Sequence[Trace]) -> bool:
        """Most rules need one rank, which a dynamic `squeeze` lacks, and some need a real number."""
        if isinstance(error, _UnknownNodes):
            return True
        may_be_list = isinstance(error, InvalidResult) and "seq" in str(error)
        if may_be_list and not self.stacks_lists and self.opset < LEAST_OPSET_FOR_LISTS:
            self.stacks_lists = True
            return True
        needed = {
            (p.operator, name.removesuffix("_"))
            for p in problems
            for name in _NEEDS_CONSTANT.findall(p.reason)
        }
        if not needed <= self.constants:
            self.constants |= needed
            return True
        may_be_rank = isinstance(error, MismatchError) or any(p.kind == "refused" for p in problems)
        if may_be_rank and not self.holds_ranks and any(trace.calls("aten::squeeze") for trace in traces):
            self.holds_ranks = True
            return True
        followed = [x for x in self.stand_ins if not self.freezes(x)]
        for kind in (is_item, is_conversion) if isinstance(error, UnresolvedError) else ():
            if any(map(kind, followed)):
                self._freeze(kind)
                return True
        return isinstance(error, MismatchError) and self.disguise.widen()

    def trace(self, example: Example, steering: Steering = UNSTEERED) -> Trace:
        """One that has learnt something is made again, and the others too, so that all read a line alike."""
        while True:
            lasting = set(self.runner.snapshot.containers)  # A run may make modules of its own.
            before, trace = self._knowledge(lasting), self._trace(example, steering)
            if before == self._knowledge(lasting) and not self._learns_of_a_flag(trace.error):
                return trace
            if self.plans.revision:
                self.plans.revise()

    def finished(self, block: Block) -> Block:
        return lists_as_rows(block) if self.stacks_lists else block

    def _knowledge(self, containers: set[int]) -> object:
        """What needs shadows, a disguise or a real list, and which containers a run may change."""
        changed = self.plans.revision and containers & self.runner.snapshot.changed.keys()
        return len(self.shadows.namespaces), len(self.disguise.functions), len(self.unfit), changed

    def _learns_of_a_flag(self, error: Exception | None) -> bool:
        """PyTorch takes no tensor for a bool, so the latest comparison is to be a branch."""
        is_refused = isinstance(error, TypeError) and all(word in str(error) for word in ("bool", "Number"))
        followed = [x for x in self.stand_ins if is_refused and x.what == COMPARISON and not self.freezes(x)]
        if followed:
            self._freeze(followed[-1].__eq__)
        return bool(followed)

    def _freeze(self, more: Freezes) -> None:
        former = self.freezes
        self.freezes = lambda x: former(x) or more(x)

    def _trace(self, example: Example, steering: Steering) -> Trace:
        trace, examples = Trace(example, steering, self.plans.revision), list(example.inputs.values())
        weights, started = Weights(self.runner.weights), False

        def run(*inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            nonlocal started
            started = True
            state = C._get_tracing_state()
            origins = Origins(state.graph(), self.keys, weights)
            given = [
                torch.view_as_complex(x) if like.is_complex() else x
                for x, like in zip(inputs, examples, strict=True)
            ]
            call = example.with_inputs(given)
            flow = MergingFlow(trace, self.plans, origins, self.runner.snapshot, call.arguments)
            reader = Reader(flow, lambda x: x in self.unfit or self.freezes(x), self.shadows)
            origins.admit(self.runner.weights)
            try:
                with (
                    reader.active(),
                    TracingMode(reader, self.holds_ranks, self.constants, self.disguise).active(),
                    shadowing(self.shadows, reader),
                    patches.following_numel(),
                    patches.unrolling_vmap(),
                    self.disguise.worn(),
                    inlining_scripts(origins.admit),
                    patches.opening_functions(self._opens, reader.opaque),
                    JoiningRows() if self.plans.loops else nullcontext(),
                    flow.active(),
                ):
                    returned = call.passed_to(self.runner.model)
                    found = tensors(returned) or _numbers(returned)
                    arguments = zip(example.inputs, given, strict=True)
                    untouched = {id(x): path for path, x in arguments if not x._version}
                    trace.passed = {path: untouched[id(x)] for path, x in found.items() if id(x) in untouched}
                    trace.outputs = {path: as_tensor(x).clone() for path, x in found.items()}
            except GraphFixError:
                raise
            except Exception as error:
                if not self.plans.revision or _is_from_the_compiler(error):
                    raise
                trace.error, trace.outputs = error, {}  # The sides that it has finished still serve.
                C._set_tracing_state(state)
            finally:
                self.stand_ins, trace.has_items = reader.stand_ins, any(map(is_item, reader.stand_ins))
                self.unfit |= reader.unfit
            reader.forget_cached_keys()
            trace.keys = [origins.of(x).key for x in trace.outputs.values()]
            results = tuple(map(as_real, trace.outputs.values()))
            if self.plans.revision:
                keep_alive(state.graph(), state.graph().block())
            return results

        inputs = [as_real(x.detach()).clone() for x in examples]
        with self.runner.running(), patches.exporting(), patches.naming(self.runner.modules):
            try:
                graph, _ = C._create_graph_by_tracing(run, inputs, lambda _: "", False, False)
                patches.inline_functions(graph, self._opens)
                trace.imports = lambda: self._imported(graph)
            except GraphFixError:
                raise
            except Exception as error:
                if not started or _is_from_the_compiler(error):
                    raise GivesWay(f"the JIT tracer cannot run this model: {gist(error)}") from error
                trace.error = trace.error or error
        return trace

    def _imported(self, graph: Graph) -> Program:
        weights = Weights(self.runner.weights, packed_names(self.runner.modules))
        return import_graph(graph, weights, self._symbolic)

    def _opens(self, function: type) -> bool:
        return function in self.opened or not hasattr(function, "symbolic")

    def _symbolic(
        self, node: Node, operands: list[Any], results: list[Variable], scope: str
    ) -> tuple[list[Call], list[Operand]] | None:
        if node.kind() != "prim::PythonOp":
            symbolic = registered(node.kind(), self.opset)
            if symbolic is None or (
                symbolic.__module__.startswith("torchvision") and self._resolves(node.kind())
            ):
                return None
            return run_symbolic(symbolic, as_values(operands), results, self.opset, scope)
        function, tensors, others = node.pyobj().__self__, iter(operands), iter(node.scalar_args())
        arguments = [next(tensors if code == "d" else others) for code in node.cconv()]
        with suppress(Exception):  # A symbolic may raise anything at an argument that it did not expect.
            found = run_symbolic(function.symbolic, arguments, results, self.opset, scope)
            if found and all(self._resolves(call.operator) for call in found[0]):
                return found
        self.opened.add(function)
        raise _UnknownNodes(function.__name__)

    def _resolves(self, kind: str) -> bool:
        """Whether a node would be legal or have a rule."""
        operator, target = kind.removeprefix("onnx::"), Target(self.opset, self.settings.target.keep)
        domain, _, name = operator.rpartition("::")
        is_standard = not domain and schema(name, self.opset) is not None
        has_rule = operator in self.settings.rules.rules
        return is_standard or has_rule or in_runtime_domain(domain) or target.keeps(operator)


def _is_from_the_compiler(error: Exception) -> bool:
    """It refuses to be traced, and each higher-order operator calls it."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(is_in(frame, TORCH + "_higher_order_ops", TORCH + "_dynamo") for frame in frames)


def _numbers(results: Any) -> dict[Path, torch.Tensor]:
    """As `torch.equal` gives one. It is a constant on each path."""
    return {path: torch.tensor(x) for path, x in leaves(results) if isinstance(x, int | float)}
