"""How values flow through If, Loop and Scan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from onnx import TensorProto

from ..errors import EXPORT_AGAIN, ModelError
from ..graph.abstract import AbstractValue
from ..graph.facts import NO_FACTS, Facts
from ..graph.ir import Call, Graph, Spec, Value
from ..graph.piecewise import select
from ..graph.sizes import UNKNOWN, Size, is_positive, symbol

IF_SHAPES_MAY_DIFFER_SINCE = 11
VEIL = "graphfix::veil"
"""The `Node.operator` of a copy that hides sizes from an older If's inference, so no pattern drops it."""


def is_control_flow(call: Call) -> bool:
    """The Scan of opset 8 is another operator."""
    return (call.op in ("If", "Loop") or (call.op == "Scan" and call.opset > 8)) and call.in_default_domain


def malformation(call: Call) -> str | None:
    """How the node and its subgraphs fail to fit one another, if they do."""
    if set(call.graphs) != ({"then_branch", "else_branch"} if call.op == "If" else {"body"}):
        return "lacks a subgraph"
    given = len(call.inputs)
    if call.op == "If":
        first, last = call.graphs.values()
        if given != 1 or call.inputs[0].absent or first.inputs or last.inputs:
            return "must have one input, and its branches none"
        fits = call.arity <= len(first.outputs) == len(last.outputs)
        return None if fits else "has another number of outputs than its branches"
    body, is_loop = call.graphs["body"], call.op == "Loop"
    stateless = 2 if is_loop else call.attribute("num_scan_inputs")
    if not isinstance(stateless, int) or not 0 < stateless <= given or given != len(body.inputs):
        return "has another number of inputs than its body"
    fits = max(call.arity, given - stateless) <= len(body.outputs) - is_loop
    return None if fits else "has more outputs or states than its body gives"


def taken_branch(call: Call) -> Graph | None:
    """The side of an If whose condition is known, ready to be moved out of it."""
    known = call.inputs[0].aval.data if call.op == "If" and call.in_default_domain else None
    if known is None:
        return None
    taken = call.graphs["then_branch" if known.array().all() else "else_branch"]
    for value in taken.defines():
        value.generated = True  # Its name may be in use outside.
    return taken


def unveiled(value: Value) -> Value:
    return node.call.inputs[0] if (node := value.producer) and node.operator == VEIL else value


def loop_header(most: int | None) -> list[AbstractValue]:
    """The step's number and the condition that a body takes, in a Loop of at most so many steps."""
    index = symbol(bounds=(0, math.inf if most is None else max(most - 1, 0)))
    return [AbstractValue.of_elements(TensorProto.INT64, index), AbstractValue(TensorProto.BOOL, ())]


def body_inputs(call: Call) -> tuple[list[AbstractValue], list[AbstractValue]]:
    """The inputs of a Loop's or Scan's body that come before its state, and those that come after."""
    if call.op == "Loop":
        count, going = ((1,) * len(value.aval.shape or ()) for value in call.graphs["body"].inputs[:2])
        return [AbstractValue(TensorProto.INT64, count), AbstractValue(TensorProto.BOOL, going)], []
    scanned = call.inputs[-call.attribute("num_scan_inputs") :]
    axes = _axes(call, "scan_input_axes", [value.aval for value in scanned])
    return [], [_unstack(value.aval, axis) for value, axis in zip(scanned, axes, strict=True)]


def output_avals(call: Call, facts: Facts) -> list[AbstractValue]:
    """From the subgraphs, whose own abstract values hold on every path and in every iteration."""
    if call.op == "If":
        pairs = zip(call.graphs["then_branch"].outputs, call.graphs["else_branch"].outputs, strict=True)
        return [chosen(call.inputs[0].aval.condition, a.aval, b.aval, facts) for a, b in pairs]
    body = call.graphs["body"]
    if call.op == "Loop":
        initial, final = call.inputs[2:], body.outputs[1:]
    else:
        initial, final = call.inputs[: -call.attribute("num_scan_inputs")], body.outputs
    carried = [first.aval.common(last.aval) for first, last in zip(initial, final, strict=False)]
    stacked = [value.aval for value in final[len(initial) :]]
    if call.op == "Loop" and not _surely_runs(call):
        stacked = list(map(_as_declared, stacked, body.output_specs[1 + len(initial) :]))
    axes = _axes(call, "scan_output_axes", stacked, added=1)
    return carried + [_stack(aval, axis, _trips(call)) for aval, axis in zip(stacked, axes, strict=True)]


def chosen(
    condition: Size | None, a: AbstractValue, b: AbstractValue, facts: Facts = NO_FACTS
) -> AbstractValue:
    """What holds of `a if condition else b`."""
    common = a.common(b)
    if condition is None or a.shape is None or b.shape is None or common.shape is None:
        return common
    if isinstance(facts.decided(condition), int):  # The other side is still there for ONNX's inference.
        return common
    choose = partial(select, condition, facts=facts)
    if a.elements is not None and b.elements is not None and (a.dtype, a.shape) == (b.dtype, b.shape):
        return AbstractValue.of_elements(a.dtype, np.frompyfunc(choose, 2, 1)(a.elements, b.elements))
    sizes = (UNKNOWN if UNKNOWN in pair else choose(*pair) for pair in zip(a.shape, b.shape, strict=True))
    return replace(common, shape=tuple(sizes))


def _surely_runs(loop: Call) -> bool:
    limits = [value.aval.elements for value in loop.inputs[:2] if not value.absent]
    return all(limit is not None and is_positive(*limit.flat) for limit in limits)


def _trips(call: Call) -> Size:
    """Those of a Loop that only a constant count ends."""
    if call.op != "Loop" or not _surely_runs(call) or call.inputs[0].aval.data is None:
        return UNKNOWN
    going = call.graphs["body"].outputs[0].aval.elements
    return (
        UNKNOWN
        if going is None or not is_positive(*going.flat)
        else int(call.inputs[0].aval.data.array().item())
    )


def _as_declared(aval: AbstractValue, spec: Spec) -> AbstractValue:
    """Without an iteration, onnxruntime goes by the body's declaration, and takes 0 for the rest."""
    if aval.shape is None:
        return aval
    declared = {axis: dim.dim_value for axis, dim in enumerate(spec.info.type.tensor_type.shape.dim)}
    shape = [n if spec.stale or declared.get(axis) == n else UNKNOWN for axis, n in enumerate(aval.shape)]
    return AbstractValue(aval.dtype, tuple(shape)).fixed_part


def _axes(call: Call, name: str, values: Sequence[AbstractValue], added: int = 0) -> list[int]:
    """An axis of each value, once it has `added` more."""
    axes = list(call.attrs[name].ints) if name in call.attrs else [0] * len(values)
    ranks = [math.inf if aval.shape is None else len(aval.shape) + added for aval in values]
    if len(axes) != len(ranks) or not all(-n <= axis < n for axis, n in zip(axes, ranks, strict=True)):
        raise ModelError(f"a {call.op} node has {name} {axes}, which its tensors lack", EXPORT_AGAIN)
    return axes


def _stack(aval: AbstractValue, axis: int, length: Size) -> AbstractValue:
    if aval.shape is None:
        return AbstractValue(aval.dtype)
    shape = [dim if isinstance(dim, int) or dim.follows_input else UNKNOWN for dim in aval.shape]
    shape.insert(range(len(shape) + 1)[axis], length)
    return AbstractValue(aval.dtype, tuple(shape))


def _unstack(aval: AbstractValue, axis: int) -> AbstractValue:
    if aval.shape is None:
        return AbstractValue(aval.dtype)
    shape = list(aval.shape)
    del shape[axis]
    return AbstractValue(aval.dtype, tuple(shape))
