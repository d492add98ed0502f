"""How much work it is to compute a call on constants, and how much of it one conversion may do.

Work is counted in steps of about a nanosecond in onnxruntime, or a byte of its scratch memory.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from .. import limits
from ..graph.abstract import AbstractValue
from ..graph.ir import Call
from .schemas import Malformed, argument, require, schema_of

Shape = tuple[int, ...]
Formula = Callable[[Call, Sequence[Shape], Shape], float]
"""The steps beyond reading and writing, from the shapes of the operands and of the first result."""

_FREE_STEPS = 2**18
"""A call may always take so many, which is about what it costs to hand it to onnxruntime."""
_HOPELESS = 2**64
"""Below so many, no formula overflows a float."""
_STEPS_PER_ELEMENT = 4
"""To read or write it."""
_PRODUCTS_PER_STEP = 16
"""In a product of float matrices."""

_LINEAR_NAMES = """
Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh BatchNormalization BitCast BitShift
BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike Ceil Celu CenterCropPad Clip Col2Im
Compress Concat Constant ConstantOfShape Cos Cosh CumProd CumSum DepthToSpace Div Elu Equal Erf Exp Expand
Expm1 EyeLike Flatten Floor Gather GatherElements GatherND GeGLU Gelu GlobalAveragePool GlobalLpPool
GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid
HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LayerNormalization LeakyRelu Less LessOrEqual
Log Log1p LogSoftmax LpNormalization MaxUnpool MeanVarianceNormalization MelWeightMatrix Mish Mod Mul Neg
NegativeLogLikelihoodLoss NonZero Not OneHot Or PRelu Pack Pad Pow RMSNormalization Range Reciprocal
ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
ReduceSumSquare Relu Reshape ReverseSequence RotaryEmbedding Round Scatter ScatterElements ScatterND Selu
Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus Softsign SpaceToDepth
Split Sqrt Squeeze Sub SwiGLU Swish Tan Tanh TensorScatter ThresholdedRelu Tile TopK Transpose Trilu Unique
Unpack Unsqueeze Upsample Where Xor
"""
_LINEAR = frozenset(_LINEAR_NAMES.split())
"""The operators that do a bounded amount of work for each element of their operands and results."""


class WorkBudget:
    """What all folds of one conversion may take together. A model of more bytes may take more."""

    def __init__(self, model_size: int = 0) -> None:
        self.steps: float = limits.MAX_FOLDING_WORK + limits.FOLDING_WORK_PER_BYTE * model_size

    def affords(self, call: Call, results: Sequence[AbstractValue]) -> bool:
        """Whether the call may be computed. If so, its work is taken from the budget."""
        excess = max(_steps(call, results) - _FREE_STEPS, 0)
        if affordable := excess <= min(self.steps, limits.MAX_FOLDING_WORK):
            self.steps -= excess
        return affordable


def _steps(call: Call, results: Sequence[AbstractValue]) -> float:
    """Infinite for an operator whose work is not known, and for a malformed call."""
    tensors = [*(value.aval for value in call.inputs), *results]
    # A kernel may loop over the other axes of an empty tensor.
    shapes = [tuple(max(size, 1) for size in aval.static_shape or ()) for aval in tensors]
    passes = _STEPS_PER_ELEMENT * sum(map(math.prod, shapes))
    if call.op not in _FORMULAS or passes > _HOPELESS:
        return passes if call.op in _LINEAR else math.inf
    try:
        if signature := schema_of(call):
            signature.check(call)
        return passes + abs(_FORMULAS[call.op](call, shapes[: len(call.inputs)], shapes[len(call.inputs)]))
    except Malformed:
        return math.inf


def _products(call: Call, count: int) -> float:
    is_float = call.inputs[0].aval.dtype in (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
    return count / _PRODUCTS_PER_STEP if is_float else count


def _matmul(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    require(operands[0], "a factor has no axes")
    return _products(call, math.prod(result) * operands[0][0 if call.attribute("transA") else -1])


def _einsum(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    """Every combination of indices. The axes of an ellipsis are labelled from its end."""
    sizes: dict[str | int, int] = {}
    terms = call.attribute("equation", "").replace(" ", "").partition("->")[0].split(",")
    require(len(terms) == len(operands), "the terms and the operands differ in number")
    for term, shape in zip(terms, operands, strict=True):
        before, _, after = term.partition("...")
        labels = [*before, *range(len(before + after) - len(shape), 0), *after]
        require(len(labels) == len(shape), "a term has more letters than axes")
        for label, size in zip(labels, shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 1))
    return len(operands) * math.prod(sizes.values())


def _convolution(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    """The patches are laid out as a matrix, which is multiplied by the weights."""
    x, weights = operands[0], operands[3 if call.op == "QLinearConv" else 1]
    require(min(len(x), len(result)) > 1, "an image lacks its batch or its channels")
    if call.op == "ConvTranspose":
        x, result = result, x
    positions = result[0] * math.prod(result[2:])
    patches = positions * x[1] * math.prod(weights[2:])
    return patches * (32 if call.op == "DeformConv" else 4) + _products(call, positions * math.prod(weights))


def _pool(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    window: int = math.prod(call.attribute("kernel_shape", ()))
    return math.prod(result) * window * (32 if call.op == "LpPool" else 2)


def _roi_align(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    """Without a sampling ratio, a box is sampled once for each unit of its area."""
    samples = float(max(argument(call, "sampling_ratio"), 0)) ** 2
    if not samples and (boxes := call.inputs[1].aval.data):
        require(boxes.shape[1:] == (4,) and len(result) == 4, "a box must have 4 numbers")
        with np.errstate(all="ignore"):
            corners = boxes.array().astype(np.float64) * argument(call, "spatial_scale")
            bins = abs(corners[:, 2:] - corners[:, :2])[:, ::-1] / result[2:]
            samples = float(np.nan_to_num((bins + 1).prod(axis=1), nan=np.inf).max(initial=1))
    return 64 * math.prod(result) * samples


def _resize(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    """Antialiasing filters one axis at a time, so it may enlarge one before it shrinks another."""
    return 32 * math.prod(map(max, operands[0], result)) if call.attribute("antialias") else 0


def _recurrent(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    x, weights, recurrent = operands[:3]
    return math.prod(x[:2]) * (math.prod(weights) + math.prod(recurrent) + 256)


def _attention(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    """Each element of a query or a result meets each key, past ones included."""
    keys = sum(math.prod(shape[-2:-1]) for shape in (operands[1], *operands[4:5]) if shape)
    return 4 * (math.prod(operands[0]) + math.prod(result)) * keys


def _transform(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    """Bluestein's method, on a length that the result's size bounds."""
    return 64 * math.prod(result) * math.log2(2 * max(result, default=1))


def _by_rows(call: Call, operands: Sequence[Shape], result: Shape) -> float:
    """Each element may meet all the others of its row."""
    return math.prod(operands[0]) * max(operands[0], default=1)


_FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(["Max", "Mean", "Min", "Sum"], lambda _, xs, result: len(xs) * math.prod(result)),
    **dict.fromkeys(["Gemm", "MatMul", "MatMulInteger", "QLinearMatMul"], _matmul),
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose", "DeformConv", "QLinearConv"], _convolution),
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _pool),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], _recurrent),
    **dict.fromkeys(["DFT", "STFT"], _transform),
    **dict.fromkeys(["Det", "LogCumSumExp"], _by_rows),
    "Attention": _attention,
    "Einsum": _einsum,
    "LRN": lambda call, _, result: 4.0 * math.prod(result) * int(call.attribute("size")),
    "MaxRoiPool": lambda _, operands, result: math.prod(result) * math.prod(operands[0][2:]),
    "Resize": _resize,
    "RoiAlign": _roi_align,
}
