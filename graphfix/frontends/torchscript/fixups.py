"""Fix-ups for the nodes that the exporter writes malformed, ambiguous, or without what they need."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy

import numpy as np
from onnx import TensorProto

from ...diagnostics import Adjusted, Tolerated
from ...engine.binding import Argument
from ...errors import Refusal
from ...graph.ir import Node
from ...language import Complex, Tensor, tensor
from ...passes.legalise.driver import Fixup, Legaliser
from ...passes.problems import Rejection
from ...standard.schemas import schema_of
from ...standard.target import COMPLEX_TYPES
from ...tensors.tensor import aval_of

Results = Sequence[Argument] | None


def fix_up(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Results:
    fixup = _FIXUPS.get("aten" if node.operator.startswith("aten::") else node.operator)
    try:
        return fixup(walk, node, operands) if fixup else None
    except Rejection:  # The user may know better, and keep the node or have a rule for it.
        rule = walk.rules.bare(node.operator)
        if (rule and not rule.is_built_in) or walk.why_illegal(node, operands) is None:
            return None
        raise


def _float_sizes(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Results:
    """The exporter drops the conversion of traced floats to a list of sizes, as in `floor(height * 0.7)`."""
    floats = {i: x for i, x in enumerate(operands) if isinstance(x, Tensor) and _may_be_sizes(x)}
    if not floats or (why := walk.why_illegal(node, operands)) is None:
        return None
    rule, arguments = walk.rules.find(walk.context.frontend.arguments(node, operands))
    wanted = rule.signature.size_lists(arguments.overload) if rule and not rule.edits_graph else ()
    with suppress(Refusal):
        if sizes := {i: x.to(np.int64) for i, x in floats.items() if i in wanted}:
            return walk.rewrite(node, [sizes.get(i, x) for i, x in enumerate(operands)], why)
    return None


def _may_be_sizes(x: Tensor) -> bool:
    aval = aval_of(x)
    is_list = aval.dtype == TensorProto.FLOAT and len(aval.shape or ()) < 2
    return is_list and not (aval.data and (x.numpy() != np.trunc(x.numpy())).any())


def _stft(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Results:
    """The signal lacks its last axis of 1. Only ONNX's checker minds."""
    match operands:
        case [Tensor() as signal, *rest] if len(aval_of(signal).shape or ()) == 2 and schema_of(node.call):
            if walk.why_illegal(node, operands) is not None:
                return None
            if not walk.context.is_verbatim:
                walk.events.append(Adjusted())
                return walk.visit(node, [signal.unsqueeze(2), *rest])
            walk.events.append(Tolerated("STFT"))
    return None


def _cast(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Results:
    """ONNX's Cast has no complex types."""
    if node.call.attribute("to") in COMPLEX_TYPES and not walk.target.keeps("Cast"):
        return walk.rewrite(node, operands, "its result is complex")
    match operands:
        case [Complex()] if node.call.attribute("to") not in COMPLEX_TYPES:
            reason = (
                "it casts a complex value to a real type, as the exporter does when a scripted model hides "
                "the type from it; trace the model instead, or take `.real`"
            )
            raise Rejection("refused", reason)
    return None


def _clip(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Results:
    """Before opset 11 it clips integers too, between bounds that are float attributes."""
    match operands:
        case [Tensor() as x] if node.call.attrs and aval_of(x).dtype and x.dtype.kind in "iu":
            bounds, limits = node.call.attributes(), np.iinfo(x.dtype)
            are_whole = all(isinstance(y, float) and y.is_integer() for y in bounds.values())
            if are_whole and bounds.keys() <= {"min", "max"} and (why := walk.why_illegal(node, operands)):
                least, most = (
                    tensor(min(max(int(bounds[name]), limits.min), limits.max), x.dtype)
                    if name in bounds
                    else None
                    for name in ("min", "max")
                )
                plain = copy(node)
                plain.call = node.call._replace(attrs={}, opset=12)
                return walk.rewrite(plain, [x, least, most], why)
    return None


def _mul(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Results:
    match operands:
        case [Complex() as a, b] if a is b:
            reason = (
                "it multiplies a complex value by itself, which in a scripted model the exporter also writes "
                "for the squared magnitude in `var`, `std` and `norm`; trace the model instead, "
                "or write `z ** 2`"
            )
            raise Rejection("refused", reason)
    return None


def _placeholder(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Results:
    reason = (
        f"the operands of {node.call.attribute('name', 'the operator')} are gone, so export the model again: "
        "for `x[x > 6] = 6` use opset 11 or later, or torch.where; for a complex z, assign to "
        "`v = torch.view_as_real(z)` and go on with `torch.view_as_complex(v)`, since a write does not reach "
        "z itself"
    )
    raise Rejection("lost", reason)


def _python_op(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> Results:
    reason = (
        "the file does not say which autograd.Function this is; give it a `symbolic` method that "
        'returns g.op("YourName", ...), or export without ONNX_FALLTHROUGH if its `forward` exports'
    )
    raise Rejection("lost", reason)


_FIXUPS: dict[str, Fixup] = {
    "Cast": _cast,
    "Clip": _clip,
    "Mul": _mul,
    "Placeholder": _placeholder,
    "STFT": _stft,
    "aten": _float_sizes,
    "prim::PythonOp": _python_op,
}
