"""Passing values into and out of subgraphs. A complex value crosses in halves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from onnx import AttributeProto

from ..builder.builder import current
from ..graph.abstract import AbstractValue, Avals
from ..graph.data import numpy_dtype
from ..graph.ir import Call, Graph, Spec, Value
from ..graph.sizes import UNKNOWN, Size
from ..standard.control import IF_SHAPES_MAY_DIFFER_SINCE, VEIL
from ..standard.versions import FIRST_FULL_OPSET
from .complex import Complex
from .guards import guarded, guards_zero
from .operators import op
from .promotion import Strength, result_type
from .tensor import Tensor

Operand: TypeAlias = Tensor | Complex


def halves(operands: Iterable[Operand]) -> list[Value]:
    return [half._value for x in operands for half in ((x.real, x.imag) if isinstance(x, Complex) else (x,))]


def wholes(values: Iterable[Value], like: Sequence[object]) -> list[Operand]:
    """The inverse of `halves`, for values that are complex where `like` is."""
    tensors = map(Tensor, values)
    return [_pair(next(tensors), next(tensors)) if isinstance(x, Complex) else next(tensors) for x in like]


def graph_attributes(*names: str) -> dict[str, AttributeProto]:
    return {name: AttributeProto(name=name, type=AttributeProto.GRAPH) for name in names}


def build_branches(
    condition: Tensor,
    sides: Sequence[Callable[[], Sequence[Operand]]],
    models: Sequence[Graph | None],
    *,
    returns_guards: bool = False,
) -> tuple[list[Graph], Sequence[Operand]]:
    """A graph for each side of an If, with outputs of the same types, and one side's results.

    `models` are the graphs that they replace, if any, and give them their names. With `returns_guards`, any
    guards are carried by a further result rather than by the others.
    """
    builder = current()
    graphs = [model.blank() if model else Graph("branch") for model in models]
    origin, results = builder.name_prefix, list[list[Operand]]()
    for graph, side in zip(graphs, sides, strict=True):
        with builder.on_side(graph, condition._value, not results):
            results.append([*side()])
    if returns_guards and any(graph.guards for graph in graphs):
        for graph, own in zip(graphs, results, strict=True):
            with builder.inside(graph):
                own.append(guards_zero())
    changed = any(model is None or any(spec.stale for spec in model.output_specs) for model in models)
    for index, (graph, model) in enumerate(zip(graphs, models, strict=True)):
        with builder.inside(graph):
            builder.name_prefix, others = origin, results[1 - index]
            outputs = [_widen(x, other) for x, other in zip(results[index], others, strict=True)]
            if changed:
                outputs = [veiled(x, other, condition) for x, other in zip(outputs, others, strict=True)]
            set_outputs(outputs, model)
    return graphs, outputs


def build_body(
    step: Callable[[Sequence[Operand]], Sequence[Operand]],
    initial: Sequence[Operand],
    model: Graph | None,
    before: Avals = (),
    after: Avals = (),
    resizes: bool = False,
) -> tuple[Graph, Sequence[Operand], Sequence[Operand]]:
    """The body of a Loop or Scan, its initial state and its results.

    It takes `before`, the state and `after`. The state is first assumed to keep its type and sizes, and the
    body is built again with less assumed until that is so.
    """
    builder = current()
    offset = min(len(before), 1)  # A Loop's body returns its condition first.
    assumed = [value.aval.common(value.aval) for value in halves(initial)]
    if resizes:
        assumed = [replace(f, shape=f.shape and (UNKNOWN,) * len(f.shape)) for f in assumed]
    while True:
        with builder.inside(model.blank() if model else Graph("body")) as graph:
            like = [*before, *initial, *after]
            results = list(step(set_inputs([*before, *assumed, *after], like, model)))
            carried = slice(offset, offset + len(initial))
            results[carried] = [_widen(*pair) for pair in zip(results[carried], initial, strict=True)]
            set_outputs(results, model)
            final = halves(results[carried])
        widened = [_widen(*pair) for pair in zip(initial, results[carried], strict=True)]
        if any(a is not b for a, b in zip(initial, widened, strict=True)):
            initial, assumed = widened, [value.aval.common(value.aval) for value in halves(widened)]
            continue
        common = [aval.common(value.aval) for aval, value in zip(assumed, final, strict=True)]
        if [(f.shape, f.container) for f in common] == [(f.shape, f.container) for f in assumed]:
            return graph, initial, results
        assumed = common


def set_inputs(aval: Avals, like: Sequence[object], model: Graph | None) -> list[Operand]:
    graph = current().graph
    specs = _specs(like, (model.inputs, model.input_specs) if model else None)
    for known, (old, spec) in zip(aval, specs, strict=True):
        graph.inputs.append(old.clone(known.refined()))
        graph.input_specs.append(spec)
    return wholes(graph.inputs, like)


def set_outputs(results: Sequence[Operand], model: Graph | None) -> None:
    """Make these the outputs of the current graph. Each must be computed in it, and have its own name."""
    builder, values = current(), guarded(halves(results))
    graph = builder.graph
    local, free = set(graph.defines()), {value for node in graph.nodes for value in node.results}
    specs = _specs(results, (model.outputs, model.output_specs) if model else None)
    free -= {value for value, (old, _) in zip(values, specs, strict=True) if _is_clone(value, old)}
    for value, (old, spec) in zip(values, specs, strict=True):
        if value in free:
            free.remove(value)
        elif not (value in local and _is_clone(value, old)):
            like = old.producer if old.producer and old.producer.operator == "Identity" else None
            builder.name_prefix = builder.name_prefix if old.generated else old.name
            (value,) = builder.add(Call("Identity", builder.opset, [value]), [value.aval], like)
        value.name, value.generated = old.name, old.generated
        graph.outputs.append(value)
        graph.output_specs.append(spec)


def _is_clone(value: Value, old: Value) -> bool:
    return value.name == old.name and not value.generated


def _specs(
    operands: Sequence[object], old: tuple[Sequence[Value], Sequence[Spec]] | None
) -> list[tuple[Value, Spec]]:
    """The value whose name each half is to take, and its declaration."""
    specs = []
    for index, operand in enumerate(operands):
        old = old if old and index < len(old[0]) else None
        name = old[0][index].name if old else "state"
        if isinstance(operand, Complex):
            specs += [(Value(f"{name}_{half}", generated=True), Spec()) for half in ("real", "imag")]
        else:
            specs.append((old[0][index], old[1][index]) if old else (Value(name, generated=True), Spec()))
    return specs


def _pair(real: Tensor, imag: Tensor) -> Complex:
    imag._value.aval = replace(imag._value.aval, shape=real._value.aval.shape)
    return Complex(real, imag)


def _widen(x: Operand, other: Operand) -> Operand:
    """`x`, in a type that holds `other` too. It emits nothing for `other`, which is in another scope."""
    codes = [(z._form[0] if isinstance(z, Complex) else z)._value.aval.dtype for z in (x, other)]
    if all(codes) and codes[0] != codes[1]:
        dtype = result_type((numpy_dtype(code), Strength.TENSOR) for code in codes)
        if dtype != numpy_dtype(codes[0]):
            x = x.to(dtype)
    return Complex.of(x) if isinstance(other, Complex) else x


def veiled(x: Operand, other: Operand, condition: Tensor) -> Operand:
    """`x`, hidden from an old If's inference by a Slice from a run-time 0, if `other` has other sizes.

    That inference takes either side's sizes for both, or fails on them, though runtimes run the If.
    """
    builder = current()
    if builder.opset >= IF_SHAPES_MAY_DIFFER_SINCE:
        return x
    if isinstance(x, Complex):
        return x.map(lambda half: Tensor(halves([veiled(half, other, condition)])[0]))
    pairs = enumerate(zip(_sizes(x), _sizes(other), strict=False))
    visible = (axis for axis, (a, b) in pairs if a != b and (isinstance(a, int) or a.label))
    axis, has_other_rank = next(visible, None), _rank(x) not in (None, _rank(other))
    if axis is None and not has_other_rank:
        return x
    zero = (condition.to(np.float32) * 0).to(np.int64).reshape(1)  # As an integer it would be folded.
    if builder.opset < FIRST_FULL_OPSET:  # Its Slice has no run-time bounds.
        hidden: Tensor = op.Reshape(x, op.Shape(x) + zero)
    elif has_other_rank:
        return op.Reshape(x, op.Slice(op.Shape(x), zero, [2**63 - 1]))
    else:
        hidden = op.Slice(x, zero, [2**63 - 1], [axis])
    if (node := hidden._value.producer) and node.call.inputs[0] is x._value:
        node.operator, hidden._value.aval = VEIL, AbstractValue(x._value.aval.dtype, x._value.aval.shape)
    return hidden


def _rank(x: Operand) -> int | None:
    return None if halves([x])[0].aval.shape is None else len(_sizes(x))


def _sizes(x: Operand) -> list[Size]:
    held, packed = (x._form[0], x.packed_axis) if isinstance(x, Complex) else (x, None)
    return [size for axis, size in enumerate(held._value.aval.shape or ()) if axis != packed]
