"""A fix-up for experts that may have been packed for CUDA, as onnxruntime-genai's builder does."""

from collections.abc import Sequence

from onnx import TensorProto

from ...engine.binding import Argument
from ...graph.ir import Node
from ...language import Tensor
from ...passes.legalise.driver import Legaliser
from ...passes.problems import Rejection
from ...tensors.tensor import aval_of

PRODUCER = "onnxruntime-genai"

_OPERATOR = "com.microsoft::QMoE"
_TYPES_OF_CUDA = TensorProto.FLOAT16, TensorProto.BFLOAT16
_WEIGHTS = 2, 5, 8
"""Their positions. The scales of each come next."""


def fix_up(walk: Legaliser, node: Node, operands: Sequence[Argument]) -> None:
    """Unless `weights_prepacked` is 0, each kernel reads a layout of its own. The rule reads the CPU's."""
    if node.operator != _OPERATOR or node.call.attribute("weights_prepacked") == 0:
        return
    rule, avals = (
        walk.rules.bare(_OPERATOR),
        [aval_of(x) if isinstance(x, Tensor) else None for x in operands],
    )
    if not (rule and rule.is_built_in) or walk.why_illegal(node, operands) is None:
        return
    if not avals or avals[0] is None or avals[0].dtype not in _TYPES_OF_CUDA:
        return
    rows = [aval.shape[1:2] if aval and aval.shape else () for aval in avals]
    is_turned = any(len(set(rows[index : index + 2]) - {()}) > 1 for index in _WEIGHTS)
    # Some of the builder's releases give CUDA's weights the shapes of the CPU's.
    is_suspect = is_turned or walk.context.model.producer_name == PRODUCER
    if is_suspect and not walk.context.vouched.covers(_OPERATOR, "QMoE", node.label):
        reason = (
            "its weights may be packed for CUDA, which the file does not say; build the model for the CPU, "
            "or pass --vouch QMoE if it was built for the CPU or WebGPU"
        )
        raise Rejection("refused", reason)
