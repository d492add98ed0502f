"""Validate: ONNX's full checker and an onnxruntime session, on the outline. Its weights read as zeros.

Both take quadratic time, the checker's inference in subgraphs and onnxruntime in initializers. So a large
graph is given to them in excerpts.
"""

import re
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as runtime_errors

from ..errors import GraphFixError
from ..graph.excerpts import excerpts, specimens
from ..graph.ir import Graph
from ..graph.read import default_opset, nested_nodes
from ..graph.weights import LOCATION, Home, Store
from ..report import Report
from ..standard.evaluation import session_options
from ..standard.schemas import schema
from ..text import count
from .normalise import lacks_signal_axis

_CHECKER, SESSION = "ONNX's full checker", "an onnxruntime session"
_INVALID = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError)
_RUNTIME_LIMITS = re.compile(
    r"Unsupported model IR version|official support for domain|under development"
    r"|ai\.onnx\.\S+ is not a registered"
    r"|Exception during initialization.*(are not supported|locale|bad_alloc)"
)
_PRIVATE_DOMAIN = "graphfix.kept"
_MAPPED = 2**28
"""The most bytes of weights."""
_OPENED_WHOLE = 5000
"""The most nodes in a main graph."""
_INFERRED_WHOLE = 4_000_000
"""The most nodes in a main graph, times those that have subgraphs."""


def validate(outline: bytes, graph: Graph, store: Store, report: Report) -> None:
    if report.problems:
        report.not_checked += [f"{_CHECKER} and {SESSION}, as nodes are unresolved"]
        return
    path = store.folder / "outline"
    with (store.folder / LOCATION).open("wb") as zeros:  # Mapped, but neither read nor stored.
        zeros.truncate(max((weight.blob.size for weight in store.weights), default=0))
    _check(outline, graph, path, report)
    if report.kept:
        report.not_checked.append(f"{SESSION}, as it lacks the kept operators")
    elif len(graph.nodes) <= _OPENED_WHOLE:
        _open([onnx.ModelProto.FromString(outline)], path, report)
    else:
        nodes = specimens(graph)
        _open(excerpts(outline, graph, nodes), path, report)
        if repeats := sum(node.operator != "Constant" for node in graph.nodes) - len(nodes):
            report.not_checked.append(
                f"in onnxruntime, {count(repeats, 'node')} with the operator, attributes and types of another"
            )
    if any(weight.home is Home.OUTSIDE for weight in store.weights):
        report.checked.append("the size of each external weight")


def _check(outline: bytes, graph: Graph, path: Path, report: Report) -> None:
    whole = len(graph.nodes) * sum(1 for node in graph.nodes if node.call.graphs) <= _INFERRED_WHOLE
    spared = {node.call.op for node in graph.all_nodes() if lacks_signal_axis(node.call)}
    if report.kept or spared:
        outline = _set_apart(onnx.ModelProto.FromString(outline), spared).SerializeToString()
    path.write_bytes(outline)
    try:
        onnx.checker.check_model(path, full_check=whole)
        for model in () if whole else excerpts(outline, graph, graph.nodes):
            onnx.shape_inference.infer_shapes(_set_apart(model, spared), check_type=True, strict_mode=True)
    except _INVALID as error:
        raise _invalid(_CHECKER, error) from error
    report.checked.append(_CHECKER)
    report.not_checked += [
        f"{op}, which runs but fails that checker as it was exported; without --no-fold it is repaired"
        for op in spared
    ]


def _open(models: Iterable[onnx.ModelProto], path: Path, report: Report) -> None:
    for model in models:
        path.write_bytes(_with_little_to_map(model).SerializeToString())
        try:
            onnxruntime.InferenceSession(
                path, session_options(), ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # onnxruntime's errors share no base class.
            if not isinstance(error, runtime_errors.NotImplemented) and not _RUNTIME_LIMITS.search(
                str(error)
            ):
                raise _invalid(SESSION, error, path) from error
            report.not_checked.append(SESSION)
            report.warnings.append(
                f"the model is valid, but onnxruntime {onnxruntime.__version__} cannot run it on the CPU: "
                f"{runtime_message(error, path)}"
            )
            return
    report.checked.append(SESSION)


def _with_little_to_map(model: onnx.ModelProto) -> onnx.ModelProto:
    """Mapped weights are not in memory, but count towards a limit on it. Past a point they become inputs."""
    graph, store = model.graph, Store.current()
    weights = [tensor for tensor in graph.initializer[:] if tensor.data_location == tensor.EXTERNAL]
    if sum(store.find(tensor).blob.size for tensor in weights) > _MAPPED:
        inputs, others = (
            {info.name for info in graph.input},
            [t for t in graph.initializer[:] if not t.data_location],
        )
        graph.input.extend(
            onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims)
            for t in weights
            if t.name not in inputs
        )
        graph.ClearField("initializer")
        graph.initializer.extend(others)
    return model


def _invalid(check: str, error: Exception, path: Path | None = None) -> GraphFixError:
    return GraphFixError(
        f"the result fails {check}; nothing was written\n  {runtime_message(error, path)}\n"
        "If the node is one of the model's own, check its export and any --input-shape; "
        "if a rule made it, the rule."
    )


def runtime_message(error: Exception, path: Path | None = None) -> str:
    text = " ".join(str(error).replace(f"Load model from {path} failed:", "").split())
    return re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)[:600]


def _set_apart(model: onnx.ModelProto, spared: set[str]) -> onnx.ModelProto:
    """The checker skips the nodes of a domain that it does not know, so kept and `spared` ones go in one."""
    opset, own = (
        default_opset(model) or 0,
        {function.name for function in model.functions if not function.domain},
    )
    bodies = [(model.graph.node, model.opset_import), *((f.node, f.opset_import) for f in model.functions)]
    for nodes, imports in bodies:
        imports.add(domain=_PRIVATE_DOMAIN, version=1)
        for node in nested_nodes(nodes):
            unknown = node.op_type not in own and schema(node.op_type, opset) is None
            if not node.domain and (unknown or node.op_type in spared):
                node.domain = _PRIVATE_DOMAIN
    return model
