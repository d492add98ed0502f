"""Validate: ONNX's full checker and an onnxruntime session, on the outline. Its weights read as zeros.

Both take quadratic time, the checker's inference in subgraphs and onnxruntime in initializers. So a large
graph is given to them in excerpts.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from ..errors import GraphFixError
from ..graph.excerpts import excerpts, specimens
from ..graph.ir import Graph
from ..graph.weights import LOCATION, Home, Store
from ..report import Report
from ..standard.evaluation import session_options
from ..text import count
from . import stand_ins
from .normalise import lacks_signal_axis

_CHECKER, SESSION = "ONNX's full checker", "an onnxruntime session"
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


def validate(outline: bytes, graph: Graph, store: Store, report: Report) -> None:
    if report.problems:
        report.not_checked += [f"{_CHECKER} and {SESSION}, as nodes are unresolved"]
        return
    with (store.folder / LOCATION).open("wb") as zeros:  # Mapped, but neither read nor stored.
        zeros.truncate(max((weight.blob.size for weight in store.weights), default=0))
    checks = _Checks(outline, graph, store.folder / "outline", report)
    for check in (checks.checker, checks.session):
        try:
            check()
        except InvalidResult:
            if not store.weights:
                raise
            check(with_contents=True)  # The zeros may be at fault, as a divisor or as lengths.
    if any(weight.home is Home.OUTSIDE for weight in store.weights):
        report.checked.append("the size of each external weight")


@dataclass
class _Checks:
    outline: bytes
    graph: Graph
    path: Path
    report: Report

    def checker(self, with_contents: bool = False) -> None:
        nodes = self.graph.nodes
        whole = len(nodes) * sum(1 for node in nodes if node.call.graphs) <= _INFERRED_WHOLE
        spared = {node.call.op for node in self.graph.all_nodes() if lacks_signal_axis(node.call)}

        def prepared(model: onnx.ModelProto) -> onnx.ModelProto:
            if self.report.kept or spared:
                stand_ins.set_apart(model, spared)
            if with_contents:
                stand_ins.fill_in_some(model)
            stand_ins.densify(model)
            return model

        self.path.write_bytes(prepared(onnx.ModelProto.FromString(self.outline)).SerializeToString())
        try:
            onnx.checker.check_model(self.path, full_check=whole)
            for model in () if whole else excerpts(self.outline, self.graph, nodes):
                onnx.shape_inference.infer_shapes(prepared(model), check_type=True, strict_mode=True)
        except _INVALID as error:
            raise self._invalid(_CHECKER, error) from error
        self.report.checked.append(_CHECKER)
        self.report.not_checked += [
            f"{op}, which runs but fails that checker as it was exported; without --no-fold it is repaired"
            for op in spared
        ]

    def session(self, with_contents: bool = False) -> None:
        report, graph = self.report, self.graph
        if report.kept:
            report.not_checked.append(f"{SESSION}, as it lacks the kept operators")
            return
        nodes = specimens(graph) if len(graph.nodes) > _OPENED_WHOLE else []
        for model in (
            excerpts(self.outline, graph, nodes) if nodes else [onnx.ModelProto.FromString(self.outline)]
        ):
            if with_contents:
                stand_ins.fill_in_some(model)
            stand_ins.unmap(model)
            if limit := self._open(model):
                report.not_checked.append(SESSION)
                report.warnings.append(
                    f"the model is valid, but onnxruntime {onnxruntime.__version__} cannot run it "
                    f"on the CPU: {limit}"
                )
                return
        report.checked.append(SESSION)
        if nodes and (repeats := sum(node.operator != "Constant" for node in graph.nodes) - len(nodes)):
            report.not_checked.append(
                f"in onnxruntime, {count(repeats, 'node')} with the operator, attributes and types of another"
            )

    def _open(self, model: onnx.ModelProto) -> str | None:
        """What onnxruntime lacks to run it, if anything."""
        self.path.write_bytes(model.SerializeToString())
        try:
            onnxruntime.InferenceSession(
                self.path, session_options(), ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            if isinstance(error, runtime_errors.NotImplemented) or _RUNTIME_LIMITS.search(str(error)):
                return runtime_message(error, self.path)
            raise self._invalid(SESSION, error) from error
        return None

    def _invalid(self, check: str, error: Exception) -> InvalidResult:
        advice = (
            "If the node is one of the model's own, check its export and any --input-shape; "
            "if a rule made it, the rule."
            if self.report.rewritten or self.report.opset != self.report.opset_before
            else "No node was rewritten, so the fault is in the input or an --input-shape. Correct it there."
        )
        return InvalidResult(check, runtime_message(error, self.path), advice)


def runtime_message(error: Exception, path: Path | None = None) -> str:
    text = " ".join(str(error).replace(f"Load model from {path} failed:", "").split())
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)[:600]
