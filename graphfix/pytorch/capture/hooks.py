"""Every private hook into PyTorch's exporter. Each is undone when its block ends."""

import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, Protocol, TypeAlias
from unittest import mock

import onnx
import torch
import torch.onnx
from torch.utils import _pytree as pytree

from ...errors import GraphFixError
from .jit import C, Graph, Node, all_nodes, inputs_of, outputs_of

_FALLTHROUGH = C._onnx.OperatorExportTypes.ONNX_FALLTHROUGH
_FUNCTION_BASE = torch.autograd.function._SingleLevelFunction
_APPLY = vars(C._FunctionBase)["apply"]

Opaque: TypeAlias = Callable[[], AbstractContextManager[None]]
_opening: ContextVar[tuple[Callable[[type], bool], Opaque]] = ContextVar("opening")


@cache
def _exporter() -> Any:
    """The module of the TorchScript exporter, which moved in PyTorch 2.9."""
    for name in ("torch.onnx._internal.torchscript_exporter.utils", "torch.onnx.utils"):
        with suppress(ImportError):
            module = importlib.import_module(name)
            if hasattr(module, "_optimize_graph"):
                getattr(module, "_trigger_symbolic_function_registration", lambda: None)()
                return module
    raise GraphFixError(
        f"PyTorch {torch.__version__} lacks the TorchScript exporter that graphfix.export builds on. "
        "Install a release from 2.0.1 to 2.16."
    )


def newest_opset() -> int:
    limits = _exporter()._constants
    return int(getattr(limits, "ONNX_TORCHSCRIPT_EXPORTER_MAX_OPSET", limits.ONNX_MAX_OPSET))


@contextmanager
def exporting(opset: int) -> Iterator[None]:
    """The state that `is_in_onnx_export()` and the symbolics look at, and the hook on Functions."""
    state = {
        "_export_onnx_opset_version": opset,
        "_in_onnx_export": True,
        "_training_mode": C._onnx.TrainingMode.EVAL,
        "export_training": False,
        "operator_export_type": _FALLTHROUGH,
        "onnx_shape_inference": True,
    }
    # Where `Function.apply` is Python, the hook goes below it, to catch one that was bound earlier too.
    owner = (
        torch.autograd.Function if vars(torch.autograd.Function).get("apply") is _APPLY else _FUNCTION_BASE
    )
    applying = mock.patch.object(owner, "apply", classmethod(_apply), create=True)
    with mock.patch.dict(vars(_exporter().GLOBALS), state), applying:
        yield


@contextmanager
def naming(modules: Mapping[torch.nn.Module, str]) -> Iterator[None]:
    """Have each node named after the module that it is in, as `/encoder/layers.0/Conv`."""

    def scope(module: torch.nn.Module, name: str) -> str:
        atoms = name.split(".")
        start = max((index for index, atom in enumerate(atoms) if not atom.isdigit()), default=0)
        return str(C._jit_onnx_create_full_scope_name(type(module).__name__, ".".join(atoms[start:])))

    scopes = {module: scope(module, name) for module, name in modules.items()}
    with mock.patch.object(torch.jit._trace, "_trace_module_map", scopes):
        yield


@contextmanager
def opening_functions(opens: Callable[[type], bool], opaque: Opaque) -> Iterator[None]:
    """Trace these autograd Functions through their `forward`, and the others as one node each."""
    token = _opening.set((opens, opaque))
    try:
        yield
    finally:
        _opening.reset(token)


def _apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    opens, opaque = _opening.get((lambda _: False, nullcontext))
    if not (C._get_tracing_state() and opens(function)):
        with opaque():
            return _APPLY(function, *args, **kwargs)
    if function.setup_context is not _FUNCTION_BASE.setup_context:
        return function.forward(*args, **kwargs)
    context: Any = torch.autograd.function.FunctionCtx()
    context.needs_input_grad = (False,) * len(args)
    return function.forward(context, *args, **kwargs)


def inline_functions(graph: Graph, opens: Callable[[type], bool]) -> None:
    """Put its recorded `forward` in place of each Function that got past `opening_functions`."""
    for node in graph.findAllNodes("prim::PythonOp"):
        if opens(node.pyobj().__self__) and node.hasAttribute("Subgraph"):
            with graph.insert_point_guard(node):
                results = graph.insertGraph(node.g("Subgraph"), inputs_of(node))
            for old, new in zip(outputs_of(node), results, strict=True):
                old.replaceAllUsesWith(new)
            node.destroy()


@contextmanager
def unrolling_vmap() -> Iterator[None]:
    """The tracer cannot follow `vmap`'s wrapped tensors, so it is shown a loop."""

    def loop(
        function: Any, _: Any, axes: Any, flat: Any, spec: Any, out_dims: Any, __: Any, **kwargs: Any
    ) -> Any:
        slices = {index: flat[index].unbind(axis) for index, axis in enumerate(axes) if axis is not None}
        results = []
        for row in zip(*slices.values(), strict=True):
            arguments = dict(enumerate(flat)) | dict(zip(slices, row, strict=True))
            result = function(*pytree.tree_unflatten([*arguments.values()], spec), **kwargs)
            results.append(pytree.tree_flatten(result))
        columns, shape = zip(*(leaves for leaves, _ in results), strict=True), results[0][1]
        new_axes = pytree._broadcast_to_and_flatten(out_dims, shape) or out_dims
        return pytree.tree_unflatten(list(map(torch.stack, columns, new_axes)), shape)

    with mock.patch.object(importlib.import_module("torch._functorch.vmap"), "_flat_vmap", loop):
        yield


class Translator(Protocol):
    """What graphfix does at each point where it steps into the exporter's passes."""

    def before_numbers_go(self, graph: Graph) -> None: ...

    def before_translation(self, graph: Graph) -> None: ...

    def operator(self, node: Node, symbolic: Callable[[], Any]) -> Any:
        """The new values of a node's outputs, or None to leave it as a placeholder."""

    def function(self, function: type, graph: Graph, symbolic: Callable[[], Any]) -> Any:
        """The new values of an autograd Function's outputs."""


def to_onnx(graph: Graph, opset: int, dynamic_axes: Mapping[str, Any], translator: Translator) -> Graph:
    """The exporter's passes, on a graph whose inputs bear the names in `dynamic_axes`."""
    exporter = _exporter()

    def before(name: str, step: Callable[[Graph], None]) -> tuple[Any, str, Callable[..., Any]]:
        original = getattr(C, name)

        def both(graph: Graph, *args: Any) -> Any:
            step(graph)
            return original(graph, *args)

        return C, name, both

    for_operator, for_function = exporter._run_symbolic_function, exporter._run_symbolic_method

    def operator(graph: Graph, block: Any, node: Node, *args: Any) -> Any:
        return translator.operator(node, lambda: for_operator(graph, block, node, *args))

    def function(graph: Graph, name: str, *args: Any) -> Any:
        return translator.function(functions[name], graph, lambda: for_function(graph, name, *args))

    replacements = [
        before("_jit_pass_erase_number_types", translator.before_numbers_go),
        before("_jit_pass_onnx", translator.before_translation),
        (C, "_jit_pass_onnx_graph_shape_type_inference", lambda *_: None),  # It fails on placeholders.
        *((owner, "_run_symbolic_function", operator) for owner in (exporter, torch.onnx, torch.onnx.utils)),
        *((owner, "_run_symbolic_method", function) for owner in (exporter, torch.onnx, torch.onnx.utils)),
    ]
    with exporting(opset), ExitStack() as stack:
        functions = {node.pyname(): node.pyobj().__self__ for node in graph.findAllNodes("prim::PythonOp")}
        for owner, name, replacement in replacements:
            if hasattr(owner, name):
                stack.enter_context(mock.patch.object(owner, name, replacement))
        names = [value.debugName() for value in graph.inputs()]
        graph = exporter._optimize_graph(graph, _FALLTHROUGH, dynamic_axes=dynamic_axes, input_names=names)
    C._jit_pass_onnx_assign_scoped_names_for_node_and_value(graph)
    for node in all_nodes(graph):  # A script's nodes have no scope, but know their module.
        found = re.findall(r"([^.()]+)\([^()]*\)", node.getModuleHierarchy())
        if modules := [name for name in found if name not in ("SELF", "UNKNOWN_INSTANCE")]:
            node.s_("onnx_name", f"/{'.'.join(modules)}/{node.kind().partition('::')[2]}")
    return graph


def serialise(graph: Graph, opset: int) -> onnx.ModelProto:
    encoded = graph._export_onnx({}, opset, {}, False, _FALLTHROUGH, True, False, {}, True, "", {})[0]
    return onnx.ModelProto.FromString(encoded)
