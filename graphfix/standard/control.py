"""How values flow through If, Loop and Scan."""

from onnx import TensorProto

from ..graph.facts import Facts
from ..graph.ir import Call, Graph
from ..graph.sizes import UNKNOWN

IF_SHAPES_MAY_DIFFER_SINCE = 11


def is_control_flow(call: Call) -> bool:
    """The Scan of opset 8 is another operator."""
    return (call.op in ("If", "Loop") or (call.op == "Scan" and call.opset > 8)) and call.in_default_domain


def taken_branch(call: Call) -> Graph | None:
    """The side of an If whose condition is known, ready to be moved out of it."""
    known = call.inputs[0].facts.data if call.op == "If" and call.in_default_domain else None
    if known is None:
        return None
    taken = call.graphs["then_branch" if known.array().all() else "else_branch"]
    for value in taken.defines():
        value.generated = True  # Its name may be in use outside.
    return taken


def body_inputs(call: Call) -> tuple[list[Facts], list[Facts]]:
    """The inputs of a Loop's or Scan's body that come before its state, and those that come after."""
    if call.op == "Loop":
        declared = [value.facts.shape or () for value in call.graphs["body"].inputs]
        return [
            Facts(TensorProto.INT64, (1,) * len(declared[0])),
            Facts(TensorProto.BOOL, (1,) * len(declared[1])),
        ], []
    scanned = call.inputs[-call.attribute("num_scan_inputs") :]
    axes = call.attribute("scan_input_axes", [0] * len(scanned))
    return [], [_unstack(value.facts, axis) for value, axis in zip(scanned, axes, strict=True)]


def output_facts(call: Call) -> list[Facts]:
    """From the subgraphs, whose own facts hold on every path and in every iteration."""
    if call.op == "If":
        pairs = zip(call.graphs["then_branch"].outputs, call.graphs["else_branch"].outputs, strict=True)
        return [a.facts.common(b.facts) for a, b in pairs]
    body = call.graphs["body"]
    if call.op == "Loop":
        initial, final = call.inputs[2:], body.outputs[1:]
    else:
        initial, final = call.inputs[: -call.attribute("num_scan_inputs")], body.outputs
    carried = [first.facts.common(last.facts) for first, last in zip(initial, final, strict=False)]
    stacked = [value.facts for value in final[len(initial) :]]
    axes = call.attribute("scan_output_axes", [0] * len(stacked))
    return carried + [_stack(facts, axis) for facts, axis in zip(stacked, axes, strict=True)]


def _stack(facts: Facts, axis: int) -> Facts:
    if facts.shape is None:
        return Facts(facts.dtype)
    shape = [dim if isinstance(dim, int) or dim.follows_input else UNKNOWN for dim in facts.shape]
    shape.insert(range(len(shape) + 1)[axis], UNKNOWN)
    return Facts(facts.dtype, tuple(shape))


def _unstack(facts: Facts, axis: int) -> Facts:
    if facts.shape is None:
        return Facts(facts.dtype)
    shape = list(facts.shape)
    del shape[axis]
    return Facts(facts.dtype, tuple(shape))
