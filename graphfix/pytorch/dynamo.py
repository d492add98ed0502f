"""What PyTorch's dynamo exporter returns: an ONNX model, and the program whose guards it has dropped."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
import sympy
from onnx import helper
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ..diagnostics import Warned
from ..errors import GraphFixError
from ..frontends.program.exported.conditions import assertions, named_sizes
from ..frontends.program.ir import Block, Variable
from ..frontends.program.translation import translate
from ..frontends.torchscript import TorchScriptExport
from ..graph.read import bodies_of
from ..passes.context import Context
from .capture.fx import signature
from .capture.fx.importer import variable
from .capture.fx.program import described

_PREFIX = "unguarded/"


class DynamoExport(TorchScriptExport):
    unverifiable = "the exporter's own nodes against PyTorch; graphfix.export checks a whole program"

    def __init__(self, program: Any) -> None:
        model, self.lost = program.model_proto, list[str]()
        if (exported := program.exported_program) is not None:
            on_sizes, self.lost = _deferred(exported)
            _constrain(model, exported.module(), [*exported._guards_code, *on_sizes])
        super().__init__(model)

    def finish(self, context: Context) -> None:
        super().finish(context)
        if self.lost:
            context.diagnostics.append(
                Warned(
                    f"the exporter has dropped what the program assumes of its values ({self.lost[0]}), "
                    "so the model may be wrong on others. Convert it with graphfix.export instead."
                )
            )


def _deferred(program: Any) -> tuple[list[str], list[str]]:
    """The assertions on sizes, and those on values. The exporter makes guards such, and then removes all."""
    if (sizes := _shape_env(program)) is None:
        return [], []
    on_sizes, on_values = [], []
    for condition in (x.expr for group in sizes.deferred_runtime_asserts.values() for x in group):
        if not (unknown := free_unbacked_symbols(condition)):
            on_sizes.append(sympy.srepr(sizes.replace(condition)))
        elif getattr(condition, "canonical", None) not in [
            sympy.Ge(count, 0, evaluate=False) for count in unknown
        ]:
            on_values.append(str(condition))  # That a count is not negative goes without saying.
    return on_sizes, on_values


def _shape_env(program: Any) -> Any:
    mode = detect_fake_mode([node.meta.get("val") for node in program.graph.nodes])
    return mode and mode.shape_env


def _constrain(model: onnx.ModelProto, module: Any, guards: Sequence[str]) -> None:
    """Add the placeholders that become guards, and a reader that keeps them."""
    graph, arguments = model.graph, described(module, list(map(variable, signature.examples(module))))
    stated = set(named_sizes(arguments, signature.dim_names(module)))
    # The exporter's own trace lets sizes be 0 and 1, so there a lower bound of 2 is the model's.
    stated |= set(map(str, getattr(_shape_env(module), "size_like", signature.ranges(module))))
    if not (calls := assertions(arguments, signature.ranges(module), guards, stated)):
        return
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [x for x in graph.input if x.name not in weights]
    given = [x.variable for x in arguments if x.sizes is not None]
    if len(inputs) != len(given) or not graph.output:
        raise GraphFixError(
            "the model no longer has the inputs of its `exported_program`, whose guards therefore cannot be "
            "added. Pass its `model_proto` to go without them."
        )
    for x, declared in zip(given, inputs, strict=True):
        x.dtype = declared.type.tensor_type.elem_type  # A complex one is pairs already.
    result, passed = graph.output[0].name, Variable()
    unguarded = f"{_PREFIX}{result}"
    names = [*(x.name for x in inputs), unguarded]
    checks = translate(Block([*given, passed], calls, [passed]), names, [result])
    _rename(graph, {result: unguarded})
    _rename(checks, {name: _PREFIX + name for node in checks.node for name in node.output if name != result})
    graph.node.extend(checks.node)
    domains = {node.domain for node in checks.node} - {entry.domain for entry in model.opset_import}
    model.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Everywhere but among the graph's own inputs and outputs."""
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for body in bodies_of(node):
            _rename(body, names)
    for item in (*graph.initializer, *graph.value_info):
        item.name = names.get(item.name, item.name)  # type: ignore[attr-defined]
