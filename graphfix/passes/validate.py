"""Validate: ONNX's full checker and an onnxruntime session, on the skeleton. Its weights read as zeros.

Both take quadratic time, the checker's inference in subgraphs and onnxruntime in initializers. So a large
graph is given to them in excerpts.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from ..errors import GraphFixError
from ..frontends.torchscript.normalise import lacks_signal_axis
from ..graph.excerpts import excerpts, specimens
from ..graph.ir import Call, Graph, Node
from ..graph.read import default_opset, nested_nodes
from ..graph.weights import LOCATION, Home, Store
from ..report import Report
from ..standard.additions import is_retired
from ..standard.evaluation import session_options
from ..standard.schemas import schema
from ..standard.target import is_extension
from ..text import count
from . import checked_copy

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


def validate(skeleton: bytes, graph: Graph, store: Store, report: Report) -> None:
    report.extensions = _extensions(onnx.ModelProto.FromString(skeleton), graph)
    if report.problems:
        report.not_checked += [f"{_CHECKER} and {SESSION}, as nodes are unresolved"]
        return
    with (store.folder / LOCATION).open("wb") as zeros:  # Mapped, but neither read nor stored.
        zeros.truncate(max((weight.blob.size for weight in store.weights), default=0))
    checks = _Checks(skeleton, graph, store.folder / "skeleton", report)

    def passing(check: Callable[[bool], None]) -> None:
        try:
            check(False)
        except InvalidResult:
            if not store.weights:
                raise
            check(True)  # The zeros may be at fault, as a divisor or as lengths.

    try:
        passing(checks.checker)
    except InvalidResult as error:
        passing(partial(checks.checker, as_a_runtime=True))
        report.not_checked.append(f"what that checker demands and runtimes do not: {error.cause}")
    passing(checks.session)
    if any(weight.home is Home.OUTSIDE for weight in store.weights):
        report.checked.append("the size of each external weight")


def _extensions(model: onnx.ModelProto, graph: Graph) -> dict[str, int]:
    """The nodes in a function count once."""
    nodes, opset = graph.all_nodes(), default_opset(model) or 0
    for proto in (proto for function in model.functions for proto in nested_nodes(function.node)):
        attributes = {attribute.name: attribute for attribute in proto.attribute}
        call = Call(proto.op_type, opset, [], attributes, domain=proto.domain)
        nodes.append(Node(call, [], proto.name))
    own = {(function.domain, function.name) for function in model.functions}
    found = (n.operator for n in nodes if is_extension(n.call) and (n.call.domain, n.call.op) not in own)
    # A move to a later opset can make one standard.
    return {name: n for name, n in Counter(found).most_common() if schema(name, opset) is None}


@dataclass
class _Checks:
    skeleton: bytes
    graph: Graph
    path: Path
    report: Report

    def checker(self, with_contents: bool, as_a_runtime: bool = False) -> None:
        nodes = self.graph.nodes
        whole = len(nodes) * sum(1 for node in nodes if node.call.graphs) <= _INFERRED_WHOLE
        spared = {node.call.op for node in self.graph.all_nodes() if lacks_signal_axis(node.call)}

        def prepared(model: onnx.ModelProto) -> onnx.ModelProto:
            if self.report.kept or spared or any("::" not in name for name in self.report.extensions):
                checked_copy.set_apart(model, spared)
            if with_contents:
                checked_copy.fill_in_some(model)
            checked_copy.densify(model)
            if as_a_runtime:
                checked_copy.overlook_formalities(model)
            return model

        model = prepared(onnx.ModelProto.FromString(self.skeleton))
        self.path.write_bytes(
            (checked_copy.fully_declared(model) if as_a_runtime else model).SerializeToString()
        )
        if whole:
            parts: Iterable[onnx.ModelProto] = [model] if as_a_runtime else []
        else:
            parts = map(prepared, excerpts(self.skeleton, self.graph, nodes))
        del model  # The checker reads a copy of its own.
        try:
            onnx.checker.check_model(self.path, full_check=whole and not as_a_runtime)
            for part in parts:
                onnx.shape_inference.infer_shapes(part, check_type=True, strict_mode=True)
        except _INVALID as error:
            raise self._invalid(_CHECKER, error) from error
        self.report.checked.append(_CHECKER)
        self.report.not_checked += [
            f"{op}, which runs but fails that checker as it was exported; without --no-fold it is repaired"
            for op in spared
        ]

    def session(self, with_contents: bool) -> None:
        report, graph = self.report, self.graph
        if report.kept or any(is_retired(operator, report.opset or 0) for operator in report.extensions):
            report.not_checked.append(f"{SESSION}, as it lacks the kept operators")
            return
        nodes = specimens(graph) if len(graph.nodes) > _OPENED_WHOLE else []
        for model in (
            excerpts(self.skeleton, graph, nodes) if nodes else [onnx.ModelProto.FromString(self.skeleton)]
        ):
            if with_contents:
                checked_copy.fill_in_some(model)
            checked_copy.unmap(model)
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
