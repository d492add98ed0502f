"""ONNX's full checker, and opening the model in onnxruntime.

Both take quadratic time, the checker's inference in subgraphs and onnxruntime in initializers. So a large
graph is given to them in excerpts.
"""

import re
from collections.abc import Collection, Iterable

import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from ...diagnostics import Checked, Kept, NotChecked, Rewritten, Tolerated, Warned
from ...errors import GraphFixError
from ...graph.excerpts import excerpts, specimens
from ...sessions import RunFailed, frugal_options, open_session, runtime_message
from ...standard.additions import is_retired
from ...text import count
from ..context import Context
from . import checked_copy

CHECKER, SESSION = "ONNX's full checker", "an onnxruntime session"
_INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError)
_RUNTIME_LIMITS = re.compile(
    r"Unsupported model IR version|official support for domain|under development"
    r"|ai\.onnx\.\S+ is not a registered"
    r"|Exception during initialization.*(are not supported|locale|bad_alloc)"
)
_OPENED_WHOLE = 5000
"""The most nodes in a main graph."""
_INFERRED_WHOLE = 4_000_000
"""The most nodes in a main graph, times those that have subgraphs."""


class InvalidResult(GraphFixError):
    def __init__(self, check: str, cause: str, advice: str) -> None:
        super().__init__(f"the result fails {check}; nothing was written\n  {cause}\n{advice}")
        self.cause = cause


class Checks:
    def __init__(self, context: Context, extensions: Collection[str]) -> None:
        self.graph, self.store, self.target = context.graph, context.store, context.target
        self.skeleton, self.path = context.serialised, context.store.folder / "skeleton"
        self.context, self.found, self.extensions = context, context.diagnostics, extensions

    def checker(self, with_contents: bool, as_a_runtime: bool = False) -> None:
        nodes = self.graph.nodes
        whole = len(nodes) * sum(1 for node in nodes if node.call.graphs) <= _INFERRED_WHOLE
        spared = {item.operator for item in self.found.of(Tolerated)}

        def prepared(model: onnx.ModelProto) -> onnx.ModelProto:
            if self.found.has(Kept) or spared or any("::" not in name for name in self.extensions):
                checked_copy.set_apart(model, spared)
            if with_contents:
                checked_copy.fill_in_some(model, self.store)
            checked_copy.densify(model)
            if as_a_runtime:
                checked_copy.overlook_formalities(model)
            return model

        model = prepared(onnx.ModelProto.FromString(self.skeleton))
        self.path.write_bytes(
            (checked_copy.fully_declared(model) if as_a_runtime else model).SerializeToString()
        )
        parts: Iterable[onnx.ModelProto] = [model] if as_a_runtime else []
        if not whole:
            parts = map(prepared, excerpts(self.skeleton, self.graph, nodes))
        del model  # The checker reads a copy of its own.
        try:
            onnx.checker.check_model(self.path, full_check=whole and not as_a_runtime)
            for part in parts:
                onnx.shape_inference.infer_shapes(part, check_type=True, strict_mode=True)
        except _INVALID as error:
            raise self._invalid(CHECKER, error) from error
        self.found.append(Checked(CHECKER))
        cause = "which runs but fails that checker as it was exported; without --no-fold it is repaired"
        self.found += [NotChecked(f"{op}, {cause}") for op in spared]

    def session(self, with_contents: bool) -> None:
        found, graph = self.found, self.graph
        if found.has(Kept) or any(is_retired(operator, self.target.opset) for operator in self.extensions):
            found.append(NotChecked(f"{SESSION}, as it lacks the kept operators"))
            return
        nodes = specimens(graph) if len(graph.nodes) > _OPENED_WHOLE else []
        for model in (
            excerpts(self.skeleton, graph, nodes) if nodes else [onnx.ModelProto.FromString(self.skeleton)]
        ):
            if with_contents:
                checked_copy.fill_in_some(model, self.store)
            checked_copy.unmap(model, self.store)
            if limit := self._open(model):
                cause = f"onnxruntime {onnxruntime.__version__} cannot run it on the CPU: {limit}"
                found += [NotChecked(SESSION), Warned(f"the model is valid, but {cause}")]
                return
        found.append(Checked(SESSION))
        self.context.is_runnable = True
        if nodes and (repeats := sum(node.operator != "Constant" for node in graph.nodes) - len(nodes)):
            alike = f"{count(repeats, 'node')} with the operator, attributes and types of another"
            found.append(NotChecked(f"in onnxruntime, {alike}"))

    def _open(self, model: onnx.ModelProto) -> str | None:
        """What onnxruntime lacks to run it, if anything."""
        self.path.write_bytes(model.SerializeToString())
        try:
            open_session(self.path, frugal_options())
        except RunFailed as error:
            cause = error.__cause__
            if isinstance(cause, runtime_errors.NotImplemented) or _RUNTIME_LIMITS.search(str(cause)):
                return str(error)
            raise self._invalid(SESSION, error) from error
        return None

    def _invalid(self, check: str, error: Exception) -> InvalidResult:
        advice = (
            "If the node is one of the model's own, check its export and any sizes from --input-shape; "
            "if a rule made it, the rule."
            if self.found.has(Rewritten) or self.target.moves
            else "No node was rewritten, so the fault is in the input or in --input-shape. Correct it there."
        )
        return InvalidResult(check, runtime_message(error), advice)
