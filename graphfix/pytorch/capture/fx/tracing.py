"""torch.export's tracer, which runs the model on symbolic sizes and writes an FX graph."""

import importlib
import operator
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch
from torch import fx, nn
from torch.fx.experimental import proxy_tensor

from ....errors import GraphFixError, UnresolvedError
from ....frontends.program.ir import Variable
from ....report import Problem
from ....text import gist
from ...arguments import Example
from ...arrays import is_sparse
from ...trees import Path, leaves
from ..control.plans import Ambition
from ..jit.patches import exporting
from ..operands import Weights
from ..shadows import Namespace, Shadows, placed
from ..trace import UNSTEERED, Program, Restriction, Steering, Trace, Tracer, Untraceable, agrees
from .built_ins import BUILT_INS
from .differentiation import GradientRecorder
from .marking import OutputFlow, with_marks
from .readings import COMPARISONS, ITEMS, Reader, as_tensor
from .recording import Recorder, untraced
from .symbolic import NUMBERS, Guard

_MAX_SHADOWINGS = 3


@dataclass
class FxTracer(Tracer):
    axes: Mapping[Path, Mapping[int, str]]
    """The names of each input's dynamic axes."""
    shadows: Shadows = field(default_factory=lambda: Shadows(BUILT_INS.keys() - {"type"}))
    shadowed: list[Namespace] = field(default_factory=list)
    """Only where a built-in has frozen something, since the compiler of `torch.cond` cannot read a shadow."""
    frozen: set[str] = field(default_factory=set)
    broadcasts: bool = False
    """See `GradientRecorder`."""
    keys: dict[object, int] = field(default_factory=dict)
    """The key of each `Origin`, in all traces."""

    def first(self, example: Example, expected: Mapping[Path, Any]) -> Trace:
        """With as many built-ins shadowed as leave eager's result as it is."""
        trace = self.trace(example)
        if trace.has_items and not agrees(trace, expected):
            self.frozen.add(ITEMS)
            trace = self.trace(example)
        if trace.error is not None and self.runner.gradients.are_taken:
            self.broadcasts = True
            trace = self.trace(example)
        for _ in range(_MAX_SHADOWINGS):
            if len(former := self.shadowed) == len(self.shadows.namespaces):
                break
            self.shadowed = list(self.shadows.namespaces.values())
            if not agrees(other := self.trace(example), expected):
                self.shadowed = former
                break
            trace = other
        if trace.error is not None:
            raise Untraceable(
                f"the model runs, but fails while torch.export traces it: {gist(trace.error)}\n"
                "The traceback shows the line. Write that part in plain tensor operations."
            ) from trace.error
        if not agrees(trace, expected):
            raise Untraceable(
                "the model gives other results while torch.export traces it; nothing was written\n"
                "It may draw from NumPy or `random`, ask whether it is being exported, or test "
                "`isinstance(size, int)`."
            )
        return trace

    def learn(self, error: GraphFixError, problems: Sequence[Problem], traces: Sequence[Trace]) -> bool:
        """Some rules need a real number."""
        follows_items = ITEMS not in self.frozen and any(trace.has_items for trace in traces)
        if isinstance(error, UnresolvedError) and follows_items:
            self.frozen.add(ITEMS)
            return True
        return False

    def trace(self, example: Example, steering: Steering = UNSTEERED) -> Trace:
        """If PyTorch takes no symbol for a bool somewhere, comparisons are branches from then on."""
        error = (trace := self._trace(example, steering)).error
        if COMPARISONS in self.frozen or not (isinstance(error, TypeError) and "SymBool" in str(error)):
            return trace
        self.frozen.add(COMPARISONS)
        if self.plans.revision:
            self.plans.revise()
        return self._trace(example, steering)

    def _trace(self, example: Example, steering: Steering) -> Trace:
        trace, gradients = Trace(example, steering, self.plans.revision), self.runner.gradients
        self.plans.ambition = min(self.plans.ambition, Ambition.SIZES)  # No value can be swapped for another.
        recorder = (
            GradientRecorder(self.keys, self.broadcasts) if gradients.are_taken else Recorder(self.keys)
        )

        def run(*inputs: torch.Tensor) -> list[Any]:
            given = {recorder.origin(x): path for path, x in zip(example.inputs, inputs, strict=True)}
            reader = Reader(recorder, self.shadows, flow := OutputFlow(trace, self.plans), self.frozen)
            try:
                with (
                    reader.active(),
                    placed((x, self.shadows.replacements(x, BUILT_INS)) for x in self.shadowed),
                    self._naming(recorder.tracer),
                    _seeing_into_vmap(),
                ):
                    marked = gradients.marked(list(example.inputs), inputs)
                    result = example.with_inputs(marked).passed_to(self.runner.model)
            finally:
                flow.end()
                trace.has_items = reader.has_items
            found = {path: x for path, x in leaves(result) if isinstance(x, (torch.Tensor, *NUMBERS))}
            found = found or {path: as_tensor(x) for path, x in leaves(result) if isinstance(x, int | float)}
            origins = {path: recorder.origin(x) for path, x in found.items()}
            trace.passed = {path: given[origin] for path, origin in origins.items() if origin in given}
            trace.keys = [origin.key for origin in origins.values()]
            outputs = [x.clone() if isinstance(x, torch.Tensor) else x for x in found.values()]
            examples = list(map(recorder.example, outputs))
            with untraced():
                trace.outputs = dict(zip(found, map(as_tensor, examples), strict=True))
            return [*outputs, *flow.witnesses]

        inputs = [x.detach().clone() for x in example.inputs.values()]
        # Only the compiler finds what the body of a higher-order operator closes over.
        with self.runner.running(), torch.compiler.set_stance("default"), exporting():
            try:
                recorder.record(run, inputs, [self.axes[path] for path in example.inputs])
            except GraphFixError:
                raise
            except Exception as error:
                trace.error = error
        trace.restrictions = list(dict.fromkeys(map(_restriction, recorder.symbols.assumed)))
        trace.imports = None if trace.error else lambda: self._imported(recorder, len(trace.marks))
        return trace

    def _imported(self, recorder: Recorder, marks: int) -> Program:
        weights, known = Weights(self.runner.weights), dict[str, Variable]()
        for node in recorder.module.graph.find_nodes(op="get_attr"):
            x = operator.attrgetter(node.target)(recorder.module)
            if isinstance(x, torch.Tensor) and not is_sparse(x):
                known[node.target] = known.get(node.target) or weights.variable(x)
        block = with_marks(recorder.block(lambda guard: _restriction(guard).reason, known), marks)
        return Program(replace(block, inputs=[*block.inputs, *weights.variables.values()]), weights.used)

    @contextmanager
    def _naming(self, tracer: fx.Tracer) -> Iterator[None]:
        """Have each node know the modules that it is in."""
        create, modules = tracer.create_node, self.runner.modules

        def create_node(*args: Any, **kwargs: Any) -> fx.Node:
            frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
            running = [f.f_locals["self"] for f in frames if f.f_code is nn.Module._call_impl.__code__]
            node = create(*args, **kwargs)
            node.meta["nn_module_stack"] = {m: (modules[m], type(m)) for m in running[::-1] if m in modules}
            return node

        with mock.patch.object(tracer, "create_node", create_node):
            yield


def _restriction(guard: Guard) -> Restriction:
    if guard.is_check:
        return Restriction(guard.place, "PyTorch checks these sizes")
    cure = "Give an example of other sizes, or make the axis static."
    return Restriction(guard.place, "PyTorch's tracing of this call depends on a dynamic size", cure)


@contextmanager
def _seeing_into_vmap() -> Iterator[None]:
    """Its operators are recorded as they are after batching, which is further down in the dispatcher."""
    module = importlib.import_module("torch._functorch.vmap")
    plain = module._flat_vmap

    def flat_vmap(*args: Any, **kwargs: Any) -> Any:
        mode = proxy_tensor.get_proxy_mode()
        if mode is None or not mode.pre_dispatch:
            return plain(*args, **kwargs)
        with (
            proxy_tensor.disable_proxy_modes_tracing(),
            proxy_tensor._temp_remove_pre_dispatch_torch_function_mode(),
            proxy_tensor.ProxyTorchDispatchMode(mode.tracer, "real"),
        ):
            return plain(*args, **kwargs)

    with mock.patch.object(module, "_flat_vmap", flat_vmap):
        yield
