"""Making a quantised model comparable.

A value's last digit can decide to which step it is rounded, and that step moves all that follows. So the
reference is also run with other last digits before each rounding, which shows how far its own outputs move.
"""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from ..graph.data import Array
from ..graph.read import all_nodes
from .gaps import Trial
from .insertion import insert_nodes
from .saturation import avoid_saturation

_AMPLITUDE, _PHASE = "graphfix/noise/amplitude", "graphfix/noise/phase"
_ROUNDING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm")
"""How the names of the operators that round begin."""
_OUTPUT_SCALES = dict.fromkeys(("QLinearAdd", "QLinearMul", "QLinearConv", "QLinearMatMul"), 6)
_OUTPUT_SCALES |= {"QLinearConcat": 0, "QLinearWhere": 7, "QGemm": 7}
"""Its position, where that is not 3. It takes the noise for an operator whose data are integers."""


def use_full_precision(model: onnx.ModelProto) -> bool:
    """Keep the kernels from their shortcuts. Returns if the model has changed.

    `accuracy_level` lets a kernel round its activations, but does not ask it to.
    """
    nodes = (node for node in all_nodes(model) if node.domain == "com.microsoft")
    levels = [x for node in nodes for x in node.attribute if x.name == "accuracy_level" and x.i > 1]
    for level in levels:
        level.i = 0
    return avoid_saturation(model) or bool(levels)


def is_quantised(model: onnx.ModelProto) -> bool:
    """Whether it rounds values to steps as it runs."""
    return any(map(_rounds, all_nodes(model)))


def with_noise(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that also takes the inputs from `noise`."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    insert_nodes(model, "noise", lambda node, prefix: _nudge(node, prefix) if _rounds(node) else ())
    model.graph.input.extend(
        helper.make_tensor_value_info(x, TensorProto.FLOAT, []) for x in (_AMPLITUDE, _PHASE)
    )
    return model


def noise(trial: Trial) -> dict[str, Array]:
    amplitude = trial.amplitude(np.dtype(np.float32), float(np.finfo(np.float32).eps))
    phase = np.random.default_rng(trial.seed).uniform(1e5, 1e6)
    return {_AMPLITUDE: np.array(amplitude, np.float32), _PHASE: np.array(phase, np.float32)}


def _rounds(node: NodeProto) -> bool:
    return node.op_type.startswith(_ROUNDING) and any(node.input[_position(node) :][:1])


def _position(node: NodeProto) -> int:
    return 0 if "Quantize" in node.op_type else _OUTPUT_SCALES.get(node.op_type, 3)


def _nudge(node: NodeProto, prefix: str) -> Iterator[NodeProto]:
    """x + amplitude * x * sin(phase * x), which gives each value a noise of its own."""
    x = last = node.input[_position(node)]
    steps = [("Mul", [_PHASE]), ("Sin", []), ("Mul", [_AMPLITUDE]), ("Mul", [x]), ("Add", [x])]
    for index, (op, others) in enumerate(steps):
        yield helper.make_node(op, [last, *others], [last := f"{prefix}{index}"])
    node.input[_position(node)] = last
