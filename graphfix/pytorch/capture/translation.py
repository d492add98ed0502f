"""One trace as an ONNX model, with a placeholder for all that the exporter would get wrong or fail on."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import onnx
import torch

from ...errors import GraphFixError
from ...graph.read import nested_nodes
from ...text import gist
from ..arrays import as_real, element_type, has_floats
from ..interface import TensorSpec
from . import hooks, jit
from .constant_propagation import propagate_constants
from .jit import C, Graph, JitValue, Node
from .policy import Policy
from .writes import mark_copies, remove_writes


class OpaqueFunctions(Exception):
    """The symbolics of these autograd Functions fail, or name a node that nothing would resolve."""

    def __init__(self, functions: set[type]) -> None:
        self.functions = functions


class Translation(NamedTuple):
    model: onnx.ModelProto
    weights: list[str]
    """The names of those that it takes as further inputs."""
    asserts: list[str]
    """The place of each assert in a script, whose condition it gives as a further output."""


def translate(
    traced: Graph, inputs: Sequence[TensorSpec], weights: Mapping[str, torch.Tensor], policy: Policy
) -> Translation:
    graph, asserts = traced.copy(), list[str]()
    mark_copies(graph)
    jit.forget_sizes(graph)
    for value, spec in zip(graph.inputs(), inputs, strict=True):
        sizes = [None if axis in spec.axes else n for axis, n in enumerate(value.type().sizes())]
        value.setType(jit.tensor_type(jit.dtype_of(value), sizes))
    remove_writes(graph)
    if graph.findNode("prim::If") or graph.findNode("prim::Loop") or graph.findNode("prim::DictConstruct"):
        asserts = propagate_constants(graph)
        remove_writes(graph)
    C._jit_pass_dce(graph)
    used = _lift_weights(graph, weights)
    jit.forget_sizes(graph)
    for index, value in enumerate(graph.inputs()):
        value.setDebugName(f"given_{index}")
    axes = {value.debugName(): spec.axes for value, spec in zip(graph.inputs(), inputs, strict=False)}
    translator = _Translator(policy)
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = hooks.to_onnx(graph, policy.opset, axes, translator)
            model = hooks.serialise(graph, policy.opset)
    except Exception as error:
        if not translator.unknown:
            raise GraphFixError(
                f"PyTorch's exporter failed on this model: {gist(error)}\n"
                "If the model is scripted, try its Python form. Otherwise please report this."
            ) from error
    if translator.unknown:
        raise OpaqueFunctions(translator.unknown)
    for declared, spec in zip(model.graph.input, inputs, strict=False):
        declared.type.CopyFrom(spec.declaration().type)
    _declare_placeholders(model, graph)
    return Translation(model, used, asserts)


def _lift_weights(graph: Graph, weights: Mapping[str, torch.Tensor]) -> list[str]:
    """So they keep their names and are never copied. Integers stay: an operator may need their values."""
    known = {_memory(x): name for name, x in reversed(list(weights.items())) if _is_weight(x)}
    lifted: dict[str, JitValue] = {}
    for node in graph.findAllNodes("prim::Constant"):
        x = node.t("value") if node.hasAttribute("value") and node.kindOf("value") == "t" else None
        if x is None or not _is_weight(x) or (name := known.get(_memory(x))) is None:
            continue
        if name not in lifted:
            lifted[name] = graph.addInput()
            lifted[name].inferTypeFrom(as_real(x.detach()))
        with jit.inserting_before(graph, node):
            whole = lifted[name]
            if x.is_complex():
                whole = jit.call(graph, "view_as_complex", whole, like=node.output())
        node.output().replaceAllUsesWith(whole)
        node.destroy()
    return list(lifted)


def _is_weight(x: torch.Tensor) -> bool:
    return x.layout == torch.strided and x.ndim > 0 and has_floats(x)


def _memory(x: torch.Tensor) -> tuple[object, ...]:
    return x.data_ptr(), x.dtype, x.shape, x.stride(), x.is_conj(), x.is_neg()


class _Translator:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.unknown: set[type] = set()
        self.placeholders: set[Node] = set()

    def before_numbers_go(self, graph: Graph) -> None:
        self._keep_scales(graph)
        self._split_complex_constants(graph)

    def _keep_scales(self, graph: Graph) -> None:
        """The exporter would round a `scale_factor` to float32, which can give another length."""
        for node in (node for node in jit.all_nodes(graph) if "upsample" in node.kind()):
            last = node.inputsSize() - 1
            is_placeholder = node.kind().startswith("aten::_") or self.policy.prefers_rule(node)
            if is_placeholder and isinstance(scales := node.inputsAt(last).toIValue(), list):
                with jit.inserting_before(graph, node):
                    node.replaceInput(last, graph.insertConstant(torch.tensor(scales, dtype=torch.float64)))

    def _split_complex_constants(self, graph: Graph) -> None:
        """Make each out of a real one. A Python number takes the type of its result."""
        for node in graph.findAllNodes("prim::Constant"):
            if not (jit.is_complex(node.output()) or node.output().type().kind() == "ComplexType"):
                continue
            constant = node.output().toIValue()
            for use in node.output().uses():
                z = torch.as_tensor(constant, dtype=getattr(constant, "dtype", torch.complex128))
                result = next(filter(None, map(jit.dtype_of, jit.outputs_of(use.user))), None)
                z = z.to(result) if z.ndim == 0 and result is not None and result.is_complex else z
                with jit.inserting_before(graph, use.user):
                    whole = jit.call(graph, "view_as_complex", as_real(z).clone())
                whole.inferTypeFrom(z)
                use.user.replaceInput(use.offset, whole)
            node.destroy()

    def before_translation(self, graph: Graph) -> None:
        """The exporter cannot so much as infer a complex type, so those are passed off as real."""
        self.placeholders = set(filter(_touches_complex, jit.all_nodes(graph)))
        for node in graph.findAllNodes("prim::ListUnpack") if self.policy.opset < 11 else ():
            self.placeholders |= _unpack_by_index(graph, node)
        for value in filter(jit.is_complex, list(jit.all_values(graph))):
            value.setType(value.type().with_dtype(torch.empty((), dtype=jit.dtype_of(value)).real.dtype))

    def operator(self, node: Node, symbolic: Callable[[], Any]) -> Any:
        is_operator = not node.kind().startswith(("prim::", "onnx::")) or node.kind() == "prim::ConstantChunk"
        if not is_operator:
            return symbolic()
        if node in self.placeholders or self.policy.prefers_rule(node):
            return None
        try:
            return symbolic()
        except Exception:  # Symbolics raise all sorts at an argument that they did not expect.
            return None

    def function(self, function: type, graph: Graph, symbolic: Callable[[], Any]) -> Any:
        mark, self.unknown = graph.return_node().prev(), self.unknown | {function}
        result = symbolic()
        if all(self.policy.resolves(node.kind()) for node in jit.nodes_between(mark, graph.return_node())):
            self.unknown.remove(function)
        return result


def _unpack_by_index(graph: Graph, unpack: Node) -> set[Node]:
    """At opset 10 the exporter rejects a list that it cannot see into. The rules can, so they get it."""
    items = set()
    with jit.inserting_before(graph, unpack):
        for index, value in enumerate(jit.outputs_of(unpack)):
            position = graph.insertConstant(torch.tensor(index))
            item = jit.insert(graph, "aten::__getitem__", [unpack.input(), position], value.type())
            value.replaceAllUsesWith(item)
            items.add(item.node())
    unpack.destroy()
    return items


def _touches_complex(node: Node) -> bool:
    """An operand or a result is complex, or a list with a complex item."""
    values = [*jit.inputs_of(node), *jit.outputs_of(node)]
    lists = [value.node() for value in values if value.node().kind() == "prim::ListConstruct"]
    return any(map(jit.is_complex, chain(values, *map(jit.inputs_of, lists))))


def _declare_placeholders(model: onnx.ModelProto, graph: Graph) -> None:
    """A node that is kept has no other source for its type and rank."""
    values = {value.debugName(): value for value in jit.all_values(graph) if jit.dtype_of(value)}
    model.graph.ClearField("value_info")
    for node in nested_nodes(model.graph.node):
        for name in node.output if node.domain or not onnx.defs.has(node.op_type) else ():
            if name in values and not jit.is_complex(values[name]):
                dtype, rank = element_type(values[name].type().dtype()), values[name].type().dim()
                shape = None if rank is None else [None] * rank
                model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
