"""The types for which the installed onnxruntime has a CPU kernel."""

from collections import defaultdict
from functools import cache

from onnx import TensorProto
from onnxruntime.capi import _pybind_state

from ..graph.abstract import Avals
from ..graph.ir import Call
from .schemas import schema_of

_ALWAYS = (0, TensorProto.FLOAT, TensorProto.FLOAT16)
"""It computes float16 in float32 where it has to."""
_WITHOUT_KERNELS = ("Constant", "CastLike")
_LAGGING = ("MaxRoiPool", "RoiAlign")
"""A kernel that claims all later versions of these is not used for them."""
_OPEN_ENDED = 2**31


def has_kernel(call: Call, results: Avals) -> bool:
    """Of a valid call. One that it runs by ONNX's definition is only trusted in the usual floats."""
    signature = schema_of(call)
    if signature is None or call.op in _WITHOUT_KERNELS:
        return True
    if lags(call):
        return False
    typed = [(parameter.variable, value.aval) for parameter, value in signature.operands(call)]
    typed += zip((parameter.variable for parameter in signature.outputs), results, strict=False)
    used = {(name, aval.dtype) for name, aval in typed if aval.dtype not in _ALWAYS and not aval.container}
    return not used or _takes(call.op, signature.since, frozenset(used))


def lags(call: Call) -> bool:
    """Whether it has no kernel for this version of the operator, in any type."""
    signature = schema_of(call) if call.op in _LAGGING else None
    return signature is not None and all(known.start != signature.since for known, _ in _kernels()[call.op])


def has_version(op: str, version: int) -> bool:
    """Whether it has a kernel for this version. Without one it may still run ONNX's definition, slowly."""
    spans = (versions for versions, _ in _kernels()[op])
    return any(version == span.start or (version in span and span.stop < _OPEN_ENDED) for span in spans)


@cache
def _takes(op: str, version: int, used: frozenset[tuple[str | None, int]]) -> bool:
    spelt = [(name, f"tensor({TensorProto.DataType.Name(dtype).lower()})") for name, dtype in used]
    kernels = [types for versions, types in _kernels()[op] if version in versions]
    if not kernels:
        return all(dtype not in (TensorProto.DOUBLE, TensorProto.BFLOAT16) for _, dtype in used)
    return any(all(text in types.get(name or "", [text]) for name, text in spelt) for types in kernels)


@cache
def _kernels() -> dict[str, list[tuple[range, dict[str, list[str]]]]]:
    found = defaultdict(list)
    for kernel in _pybind_state.get_all_opkernel_def():  # type: ignore[attr-defined]
        if not kernel.domain and kernel.provider == "CPUExecutionProvider":
            first, last = kernel.version_range
            found[kernel.op_name].append((range(first, last + 1), kernel.type_constraints))
    return found
