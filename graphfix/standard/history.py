"""Every version of a standard operator that has been compared with the one before it.

A version that is listed nowhere here is never crossed: its node is lowered, or refused.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..graph.ir import Call
from . import adapters as to

Adapter = Callable[[Call], Call | None]
"""Says a call in the terms of the neighbouring version, or returns None if that cannot be done."""


class Change(NamedTuple):
    """What a move across a version needs, beyond matching inputs, attributes, defaults and types by name."""

    up: Adapter | None = None
    down: Adapter | None = None
    alters: bool = False
    """The same spelling computes something else on the other side."""


_REDUCTIONS = """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSumSquare"""
_CARRIERS = "Constant Identity If Loop Reshape Scan Shape Size"
_MORE_CARRIERS = f"{_CARRIERS} ConstantOfShape Flatten Pad Squeeze Transpose Unsqueeze"
_CONVERSIONS = "Cast CastLike DequantizeLinear QuantizeLinear"

# These versions only take more types, or more arguments whose defaults do what was done before.
# Opset 11's negative indices count as that, since nothing but a rule's own nodes goes below it.
_WIDENED = {
    8: "MaxPool",
    9: "BatchNormalization Cast Constant Flatten Gemm Greater Less MatMul PRelu Upsample",
    10: "AveragePool",
    11: f"""{_REDUCTIONS} ReduceSum ArgMax ArgMin AveragePool Clip Compress Concat Constant Conv DepthToSpace
        Equal Flatten Gather Gemm Hardmax If LogSoftmax Loop LpPool MaxPool MaxUnpool NonMaxSuppression Pad
        Scan ScatterElements Slice Softmax Split Squeeze TopK Unsqueeze""",
    12: "ArgMax ArgMin Clip Constant GatherND Max MaxPool Min Pow ReduceMax ReduceMin",
    13: f"""{_REDUCTIONS} Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace Div Dropout Equal
        Erf Exp Expand Flatten Floor Gather GatherElements GatherND Gemm Greater Identity If IsNaN LRN Less
        Log Loop MatMul Max Mean MeanVarianceNormalization Min Mod Mul Neg NegativeLogLikelihoodLoss NonZero
        Pad Pow Reciprocal Relu Reshape ScatterElements ScatterND Shape Sigmoid Sign Size Slice
        SoftmaxCrossEntropyLoss SpaceToDepth Split Sqrt Squeeze Sub Sum Tanh Tile Transpose Unsqueeze""",
    14: "Add CumSum Div GRU Identity LSTM Mul RNN Relu Sub",
    15: "BatchNormalization Pow Shape",
    16: "GreaterOrEqual Identity If LeakyRelu LessOrEqual Loop PRelu Scan ScatterElements ScatterND Where",
    18: "OptionalGetElement OptionalHasElement",
    19: f"{_CARRIERS} DequantizeLinear Equal",
    20: "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin",
    21: f"{_MORE_CARRIERS} Cast CastLike DequantizeLinear QLinearMatMul",
    22: """Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det Dropout Elu
        EyeLike GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish
        InstanceNormalization LSTM LpNormalization MaxRoiPool MaxUnpool Mish Multinomial
        NegativeLogLikelihoodLoss RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike RoiAlign
        Round Selu Sin Sinh Softplus Softsign Tan ThresholdedRelu""",
    23: f"{_MORE_CARRIERS} Cast CastLike QuantizeLinear",
    24: f"{_MORE_CARRIERS} DequantizeLinear SplitToSequence TopK",
    25: f"{_MORE_CARRIERS} {_CONVERSIONS} Attention",
    27: "Range",
    28: """Cast Celu Compress DepthToSpace DequantizeLinear Einsum OneHot Optional OptionalGetElement
        OptionalHasElement QuantizeLinear ReduceLogSum ReduceLogSumExp ReverseSequence SpaceToDepth Unique""",
    29: "CausalConvWithState GatherND",
}

_CHANGED = {
    (8, "Max Mean Min Sum"): Change(down=to.without_broadcasting),
    (10, "Dropout"): Change(to.one_output, to.one_output),  # The mask became bool.
    (10, "MaxPool"): Change(down=to.undilated),
    (10, "Slice"): Change(down=to.without_steps),
    (10, "TopK"): Change(to.count_as_vector, to.count_as_attribute),
    (11, "ConvTranspose"): Change(to.explicitly_padded, to.explicitly_padded),
    (11, "OneHot"): Change(up=to.never),  # A negative index began to count from the end.
    (11, "Resize"): Change(to.resize_11, to.resize_10, alters=True),
    (12, "Dropout"): Change(down=to.idle_dropout),
    (13, "DequantizeLinear QuantizeLinear"): Change(down=to.per_tensor),
    (13, "Hardmax LogSoftmax Softmax"): Change(to.along_last_axis, to.along_last_axis, alters=True),
    (13, "ReduceSum"): Change(down=to.reducing),
    (13, "Resize"): Change(to.without_empty_operands, to.with_empty_operands),
    (14, "BatchNormalization"): Change(to.one_output, to.one_output),  # More outputs meant training.
    (14, "Reshape"): Change(down=to.copying_zeros),
    (16, "RoiAlign"): Change(to.roi_align_16, to.roi_align_10, alters=True),
    (18, _REDUCTIONS): Change(down=to.reducing),
    (18, "LpPool"): Change(down=to.plain_windows),
    (18, "Pad"): Change(down=to.padding_every_axis),
    (18, "Resize"): Change(down=to.scaling_every_axis),
    (18, "ScatterElements ScatterND"): Change(down=to.unless("reduction", "max", "min")),
    (18, "Split"): Change(to.counted_split, to.uncounted_split, alters=True),
    (19, "AveragePool"): Change(down=to.clipping_windows),
    (19, "Cast CastLike QuantizeLinear"): Change(down=to.without("saturate")),  # It concerns only float8.
    (19, "Pad"): Change(down=to.unless("mode", "wrap")),
    (19, "Resize"): Change(down=to.unless("coordinate_transformation_mode", "half_pixel_symmetric")),
    (20, "DFT"): Change(to.explicit_axis, to.explicit_axis, alters=True),
    (20, "GridSample"): Change(to.grid_sample_20, to.grid_sample_16, alters=True),
    (21, "GroupNormalization"): Change(to.never, to.never, alters=True),
    (21, "QuantizeLinear"): Change(down=to.typed_by_zero_point),
    (22, "AveragePool LpPool MaxPool"): Change(down=to.without_idle_window),
    (23, "DequantizeLinear"): Change(down=to.typed_by_scale),
    (24, "Attention"): Change(down=to.whole_mask),
    (24, "Cast CastLike QuantizeLinear"): Change(to.same_saturation, to.same_saturation),
    (28, "BitShift"): Change(down=to.short_shift),
    (28, "Mod"): Change(down=to.no_floored_floats),
    (29, "Gemm"): Change(down=to.of_matrices),
    (29, "ScatterElements ScatterND"): Change(down=to.unless("reduction", "mean")),
}

CHANGES = {(op, version): Change() for version, ops in _WIDENED.items() for op in ops.split()}
"""By operator and the opset that brought the version."""
CHANGES |= {(op, version): change for (version, ops), change in _CHANGED.items() for op in ops.split()}
