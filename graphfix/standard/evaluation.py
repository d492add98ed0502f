"""Computing a call on constants, in onnxruntime."""

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnxruntime import InferenceSession

from ..graph.abstract import AbstractValue
from ..graph.data import Array
from ..graph.ir import Call
from ..limits import MAX_FOLDED
from ..sessions import RunFailed, frugal_options, open_session, run_session
from .schemas import as_proto, schema, schema_of
from .versions import convert_version
from .work import WorkBudget

SMALL_CONSTANT = 2**14
"""The most bytes by which computing one of the model's own nodes may grow it."""

_COMMON_OPSET = 21  # The installed onnxruntime may be older than the installed onnx.
RANDOM = {"Bernoulli", "Dropout", "Multinomial"}
RANDOM |= {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_NUMPY_TYPES = set(range(TensorProto.FLOAT, TensorProto.UINT64 + 1)) - {TensorProto.STRING} | {
    TensorProto.BFLOAT16
}
_QUANTISED_TYPES = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16)
_TINY_WEIGHT = 256


def is_pure(call: Call) -> bool:
    """Whether the call may be replaced by its result, or by an equal call.

    Quantisation nodes are deterministic, but runtimes need them in place to pick integer kernels.
    """
    return not call.graphs and call.in_default_domain and _is_pure(call.op, call.opset)


def is_random(call: Call) -> bool:
    """A Dropout is so only with the input that can ask for training."""
    return call.op in RANDOM and (call.op != "Dropout" or len(call.inputs) > 2)


@cache
def _is_pure(op: str, opset: int) -> bool:
    return "quantize" not in op.lower() and op not in RANDOM and schema(op, opset) is not None


def evaluate(
    call: Call, results: Sequence[AbstractValue], limit: int, work: WorkBudget
) -> list[AbstractValue] | None:
    """The call's outputs as constants, if its operands are constant and `results` fit in `limit` bytes.

    None also if it would take too much work.
    """
    if not all(value.aval.data or value.absent for value in call.inputs) or not is_pure(call):
        return None
    if _widens_quantised_weight(call, results[0]):
        return None
    sizes = [aval.nbytes for aval in results]
    dtypes = {aval.dtype for aval in results} | {
        value.aval.dtype for value in call.inputs if not value.absent
    }
    written, read = sum(filter(None, sizes)), sum(value.aval.nbytes or 0 for value in call.inputs)
    if None in sizes or written > limit or max(written, read) > MAX_FOLDED or not dtypes <= _NUMPY_TYPES:
        return None
    call = _in_common_form(call)
    values = computed(call) if work.affords(call, results) else None
    if not values:  # The node stays, to fail at run time.
        return None
    # At run time onnxruntime keeps float32 between float16 nodes, so these need not overflow there.
    overflows = any(array.dtype == np.float16 and not np.isfinite(array).all() for array in values)
    return None if overflows else list(map(AbstractValue.of, values))


def computed(call: Call) -> list[Array] | None:
    """Its outputs for its constant operands, or None if it fails. The caller sees to it that they are few."""
    call = _in_common_form(call)
    known = {f"i{index}": value.aval.data for index, value in enumerate(call.inputs) if value.aval.data}
    feeds = {name: data.array() for name, data in known.items()}
    if _would_trap(call, feeds):
        return None
    opset = signature.since if (signature := schema_of(call)) else call.opset
    types = tuple((name, data.dtype) for name, data in known.items())
    session = _session(as_proto(call).SerializeToString(), opset, types)
    try:
        return list(map(np.asarray, run_session(session, feeds).values())) if session else None
    except RunFailed:
        return None


def _in_common_form(call: Call) -> Call:
    return convert_version(call, _COMMON_OPSET) or call if call.opset > _COMMON_OPSET else call


def _widens_quantised_weight(call: Call, result: AbstractValue) -> bool:
    """Such a Cast is how a weight stays small in the file where there is no DequantizeLinear for it."""
    if call.op != "Cast" or (weight := call.inputs[0].aval).dtype not in _QUANTISED_TYPES:
        return False
    return len(weight.shape or ()) > 1 and _TINY_WEIGHT < (weight.nbytes or 0) < (result.nbytes or 0)


def _would_trap(call: Call, feeds: dict[str, Array]) -> bool:
    """An integer division by zero, or of the least integer by -1, can kill the process."""
    if call.op not in ("Div", "Mod") or feeds["i1"].dtype.kind not in "iu":
        return False
    a, b = feeds["i0"], feeds["i1"]
    if (b == 0).any():
        return True
    return bool(b.dtype.kind == "i" and (b == -1).any() and (a == np.iinfo(a.dtype).min).any())


@lru_cache(maxsize=256)
def _session(node: bytes, opset: int, types: tuple[tuple[str, int], ...]) -> InferenceSession | None:
    proto = onnx.NodeProto.FromString(node)
    inputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types]
    outputs = [onnx.ValueInfoProto(name=name) for name in proto.output]
    graph = helper.make_graph([proto], "fold", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", max(opset, 7))], ir_version=8)
    try:
        return open_session(model.SerializeToString(), frugal_options())
    except RunFailed:  # No kernel for these types.
        return None
