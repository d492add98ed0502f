"""Forms of the standard operators that have lowerings: one node each, with inputs of two sizes."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2.5, 3, 1e-3, -1e-20, 1e-40, 9.5, -30, 88, -100, 1e20, -3e38]
SPECIAL += [np.inf, -np.inf, np.nan]


class Fed(NamedTuple):
    """An input. The axes on which the two arrays differ are dynamic."""

    first: np.ndarray
    second: np.ndarray


class Form(NamedTuple):
    operator: str
    inputs: tuple
    attributes: dict
    outputs: int
    opset: int

    def model(self, dynamic, domain=""):
        names = ["" if x is None else f"x{index}" for index, x in enumerate(self.inputs)]
        outputs = [f"y{index}" for index in range(self.outputs)]
        node = helper.make_node(self.operator, names, outputs, domain=domain, **self.attributes)
        graph = helper.make_graph(
            [node], "form", [], [helper.make_empty_tensor_value_info(y) for y in outputs]
        )
        for name, x in zip(names, self.inputs, strict=True):
            if isinstance(x, Fed):
                pairs = enumerate(zip(x.first.shape, x.second.shape, strict=True))
                shape = [f"{name}_{axis}" if dynamic and a != b else a for axis, (a, b) in pairs]
                dtype = helper.np_dtype_to_tensor_dtype(x.first.dtype)
                graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
            elif x is not None:
                graph.initializer.append(numpy_helper.from_array(np.asarray(x), name))
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid("acme", 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def feeds(self, dynamic):
        return [[x[index] for x in self.inputs if isinstance(x, Fed)] for index in range(1 + dynamic)]

    def __str__(self):
        kinds = [f"{x.first.dtype}{list(x.first.shape)}" if isinstance(x, Fed) else "c" for x in self.inputs]
        return f"{self.operator}({', '.join(kinds)}) {self.attributes}"


FORMS = defaultdict(list)


def form(operators, *inputs, outputs=1, opset=20, **attributes):
    for operator in operators.split():
        FORMS[operator].append(Form(operator, inputs, attributes, outputs, opset))


def weight(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def shapes(sizes):
    """A pair stands for a dynamic size."""
    return [[size[index] if isinstance(size, tuple) else size for size in sizes] for index in (0, 1)]


def real(*sizes):
    return Fed(*(weight(*shape) for shape in shapes(sizes)))


def whole(low, high, *sizes, dtype=np.int64):
    return Fed(*(RANDOM.integers(low, high, shape).astype(dtype) for shape in shapes(sizes)))


def flags(*sizes):
    return whole(0, 2, *sizes, dtype=bool)


def given(values, dtype=np.float32):
    array = np.array(values).astype(dtype)
    return Fed(array, array[1:])


def fixed(values, dtype=np.int64):
    return Fed(np.array(values, dtype), np.array(values, dtype))


def pairs(values, others, dtype=np.float32):
    return given(np.array(values)[:, None], dtype), given(others, dtype)


def f32(*values):
    return np.array(values if len(values) > 1 else values[0], np.float32)


N, H, W = (2, 3), (7, 6), (6, 9)
IMAGE, CLIP, SIGNAL = real(N, 4, H, W), real(N, 4, (5, 4), H, W), real(N, 4, W)
SPREAD = [*SPECIAL, *np.linspace(-5, 5, 201), *np.geomspace(1e-37, 1e37, 99)]
EDGES = {
    t: [np.iinfo(t).min, np.iinfo(t).max, np.iinfo(t).max - 2, 2**24 + 1, 0, 7, -7, 6] for t in ("i4", "i8")
}

# Elementwise
form("Abs Neg Sign Floor Ceil Round Sqrt Exp Log Erf Tanh Sigmoid Reciprocal IsNaN IsInf", given(SPREAD))
form("Atan Asin Acos Sinh Cosh Asinh Acosh Atanh Relu LeakyRelu Elu Selu HardSigmoid", given(SPREAD))
form("Abs Neg Floor Sqrt Exp Log Tanh", given([*SPREAD, 1e300, 5e-324, 700, -740], np.float64))
form("Sin Cos Tan", given([0, 1e-20, np.nan, np.inf, 99_000.5, *np.linspace(-700, 900, 333)]))
form("Softsign Softplus HardSwish Mish Gelu Celu ThresholdedRelu Shrink", IMAGE)
form("Abs Neg Sign Relu", given(EDGES["i4"][1:], np.int32))
form(
    "Add Sub Mul Div Max Min Mean Sum Less Greater LessOrEqual GreaterOrEqual Equal Pow",
    *pairs(SPECIAL, SPECIAL),
)
form(
    "Add Sub Mul Max Min Less Greater LessOrEqual GreaterOrEqual Equal",
    *pairs(EDGES["i4"], EDGES["i4"], "i4"),
)
form("Add Sub", whole(0, 256, N, 3, dtype=np.uint8), whole(0, 256, 3, dtype=np.uint8))
for dtype, edges in EDGES.items():
    form("Div Mod", *pairs(edges, [1, 2, 3, -3, 7, -7, *edges[:4]], dtype))
form("Mod", *pairs(range(-9, 9), [1, 2, -3, 4], np.int64), fmod=1)
form("Mod", *pairs([*SPECIAL[:-5], *SPECIAL[-3:], 1e6], [0.3, 0, -7, 2.5, 1e-3, np.inf, np.nan]), fmod=1)
form("Mod", given(SPREAD), f32(2), fmod=1)
form("Mul Div Max Min PRelu", given(SPREAD), f32(0.3))
form("Max", given(SPREAD), f32(0))
for power in (2, 3, 0.5, -1, -1.5):
    form("Pow", given(SPECIAL), f32(power))
form("Clip", IMAGE, f32(-0.5), f32(1))
form("And Or Xor Equal", flags(N, 1, 5), flags(4, 5))
form("Not", flags(N, 5))
form("Cast", flags(N, 5), to=1)
form("Cast", given(SPECIAL), to=9)
form("Where", flags(2, 1, 1), *pairs(SPECIAL, SPECIAL))
form("Where", flags(2, 1, 1), *pairs(SPECIAL[:-1], SPECIAL[:-1]))
form("Where", flags(N, 4), f32(0), f32(-1e9))
form("Where", flags(2, 1, 1), *pairs(EDGES["i8"], EDGES["i8"], np.int64))

# Pad
for mode in ("constant", "reflect", "edge", "wrap"):
    form("Pad", IMAGE, [0, 0, 2, 1, 0, 1, 0, 3], f32(1.5), mode=mode)
    form("Pad", IMAGE, [0, 0, -2, 2, 0, 0, 1, -1], mode=mode)
    form("Pad", IMAGE, fixed([1, -2, 2, 1]), None, [-1, 2], mode=mode)
form("Pad", IMAGE, [0, 0, -1, 0, 0, 0, 0, -2])
form("Pad", whole(0, 9, W), [20, 1], mode="edge")

# Resize
for options in (
    {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
    {"mode": "nearest"},
    {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
    {"mode": "linear"},
):
    form("Resize", SIGNAL, None, f32(1, 1, 2), **options)
    form("Resize", IMAGE, None, f32(1, 2, 3, 1), **options)
    form("Resize", CLIP, None, None, [9, 5, 11], axes=[2, 3, 4], **options)
    form("Resize", real(W), None, None, [13], **options)
form("Resize", IMAGE, None, fixed([1, 1, 1.5, 0.5], np.float32), mode="cubic", exclude_outside=1)
form("Resize", IMAGE, None, None, [3, 4], axes=[2, 3], mode="linear", antialias=1)
for mode in ("nearest", "linear", "cubic"):
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0, "mode": mode}
    form("Resize", real(2, 3, H, W), f32(0, 0, 0.21, -0.3, 1, 1, 0.9, 1.2), None, [2, 3, 5, 8], **crop)
OLD = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor", "opset": 11}
form("Resize", IMAGE, np.zeros(0, np.float32), f32(1, 1, 1.5, 2), **OLD)

# Pools and convolutions
for x in (IMAGE, CLIP, SIGNAL):
    n = x.first.ndim - 2
    kernel, ones, twos = [2, 3, 3][-n:], [1] * n, [2] * n
    for options in (
        {"strides": twos, "pads": ones * 2, "ceil_mode": 1},
        {"strides": twos},
        {"strides": twos, "auto_pad": "SAME_LOWER"},
        {"dilations": twos, "pads": ones + [0] * n},
    ):
        form("AveragePool MaxPool LpPool", x, kernel_shape=kernel, **options)
        form("AveragePool", x, kernel_shape=kernel, count_include_pad=1, **options)
        form(
            "MaxPool", x, kernel_shape=kernel, outputs=2, storage_order=int("pads" not in options), **options
        )
        if "ceil_mode" not in options:
            form("Conv", x, weight(6, 2, *kernel), weight(6), group=2, **options)
            form("ConvTranspose", x, weight(4, 3, *kernel), weight(6), group=2, **options)
    form("Conv", x, real(3, 4, *ones))
    form("ConvTranspose", x, weight(4, 3, *[4] * n), weight(6), group=2, strides=twos, pads=ones * 2)
    form("ConvTranspose", x, real(4, 2, *[3] * n), strides=[3] * n, output_padding=twos, pads=[0] * n + ones)
    form("GlobalAveragePool GlobalMaxPool GlobalLpPool", x)
form("ConvTranspose", real(N, 4, 3, 3), weight(4, 2, 3, 3), strides=[3, 2], output_shape=[10, 6])

# Recurrent layers
LENGTHS = Fed(np.array([4, 0, 2], np.int32), np.array([1, 6], np.int32))
for name, gates in {"LSTM": 4, "GRU": 3, "RNN": 1}.items():
    is_lstm, x = name == "LSTM", real((4, 6), (3, 2), 5)
    for sides, direction in ((2, "bidirectional"), (1, "forward"), (1, "reverse")):
        weights = [weight(sides, 3 * gates, 5) / 2, weight(sides, 3 * gates, 3) / 2, weight(sides, 6 * gates)]
        states = [real(sides, (3, 2), 3)] * (1 + is_lstm) + [weight(sides, 9)] * is_lstm
        options = {"hidden_size": 3, "direction": direction, "outputs": 2 + is_lstm}
        own = {"LSTM": {"input_forget": 1}, "GRU": {"linear_before_reset": 1}, "RNN": {}}[name]
        form(name, x, *weights, LENGTHS, *states, **options)
        form(name, x, *weights[:2], **options)
        form(name, x, *weights, LENGTHS, **options, **own)
        form(name, x, *weights, None, *states, clip=0.7, **options, **own)
    names = ["HardSigmoid", "LeakyRelu", "Softsign"][: 1 + (gates > 1) + is_lstm]
    form(name, x, *weights, activations=names, activation_alpha=[0.3, 0.1], activation_beta=[0.4], **options)
    states = [real((3, 2), 1, 3)] * (1 + is_lstm)
    form(name, real((3, 2), (4, 6), 5), *weights, None, *states, layout=1, **options)

# Layers
form("InstanceNormalization", IMAGE, weight(4), weight(4))
form("LayerNormalization", real(N, H, 5), weight(5), weight(5))
form("BatchNormalization", IMAGE, weight(4), weight(4), weight(4), abs(weight(4)))
form("LpNormalization", IMAGE, axis=1, p=1)
form("LpNormalization Softmax LogSoftmax Hardmax", IMAGE)
form("LRN", IMAGE, size=3, alpha=0.5)
form("MatMul", real(N, H, 5), weight(5, 3))
form("MatMul", real(N, 1, H, 5), real(3, 5, W))
form("MatMul", real(5), real(5, W))
form("MatMul", real(N, 5), real(5))
form("Gemm", real(5, N), weight(3, 5), weight(3), transA=1, transB=1, alpha=0.5, beta=2.0)
form("Gemm", real(N, 5), weight(5, 3), weight(3))
form("Einsum", real(N, H, 5), real(N, 5, W), equation="bij,bjk->bki")

# Reductions and order
REDUCTIONS = "ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare"
form(f"{REDUCTIONS} ReduceLogSumExp", IMAGE, [-1, 2])
form(f"{REDUCTIONS} ReduceLogSumExp", real(3, 5, N), [1], keepdims=0)
form(REDUCTIONS, real(N, 3), keepdims=0)
form("ReduceSum ReduceMax ReduceMin ReduceMean", whole(-9, 9, N, W, dtype=np.int32), [1])
form("ReduceSum ReduceMax ReduceMin ReduceProd", real(3, (2, 0)), [1])
form("ReduceMax ReduceMin", whole(-9, 9, 3, (2, 0), dtype=np.int8), [1])
form("ReduceLogSumExp", given([1000, 999, -np.inf]), [0])
TIES = whole(0, 4, N, W, 3, dtype=np.float32)
form("ArgMax ArgMin", TIES, axis=1)
form("ArgMax ArgMin", whole(0, 4, N, W, dtype=np.int32), axis=-1, keepdims=0, select_last_index=1)
form("TopK", TIES, [5], axis=1, outputs=2)
form("TopK", TIES, [1], axis=1, largest=0, outputs=2)
form("TopK", whole(-9, 9, 2, (300, 517)), [260], largest=0, outputs=2)
form("TopK", given([2, -np.inf, 1, np.inf, -np.inf, 1]), fixed([5]), outputs=2)
form("CumSum", IMAGE, 2, exclusive=1, reverse=1)

# Layout
form("Squeeze", real(N, 1, W, 1), [1, -1])
form("Unsqueeze", SIGNAL, [-1, 1])
form("Flatten", IMAGE, axis=-2)
form("Transpose", IMAGE, perm=[2, 0, 3, 1])
form("Transpose", real(N, 1, W), perm=[1, 0, 2])
form("Slice", IMAGE, [1], [-1], [1])
form("Slice", IMAGE, fixed([-2, 1]), fixed([-99, 99]), [2, 3], [-2, 3])
form("Split", IMAGE, [1, 3], axis=1, outputs=2)
form("Split", IMAGE, axis=-1, num_outputs=2, outputs=2)
form("Concat", given(SPECIAL), f32(1, 2), real(W), axis=0)
form("Expand", real(N, 1), fixed([3, 1, 4]))
form("Expand", flags(1, W), [2, 3, 1])
form("Expand", f32(-0.5), fixed([2, 3]))
form("ConstantOfShape", fixed([2, 3]), value=numpy_helper.from_array(np.array([7])))
form("Tile", SIGNAL, [2, 1, 3])
form("Tile", SIGNAL, fixed([2, 0, 3]))
form("Range", 0, Fed(np.array(5000), np.array(-2)), 1)
form("Range", fixed(9, np.float32), fixed(-2.2, np.float32), fixed(-1.5, np.float32))
form("DepthToSpace", IMAGE, blocksize=2)
form("DepthToSpace", real(N, 8, H, W), blocksize=2, mode="CRD")
form("SpaceToDepth", real(N, 3, (4, 6), 2), blocksize=2)
form("ReverseSequence", real((4, 6), (3, 2), 2), Fed(*(x.astype(np.int64) for x in LENGTHS)))
form(
    "ReverseSequence",
    real((3, 2), (4, 6)),
    Fed(*(x.astype(np.int64) for x in LENGTHS)),
    batch_axis=0,
    time_axis=1,
)
form("EyeLike Trilu Size", real(H, W))

# Gathers and scatters
form("Gather", IMAGE, [[0, 1, 2], [-2, -1, 0]], axis=2)
form("Gather", IMAGE, fixed(-2), axis=-1)
form("Gather", weight(9, 3), whole(-9, 9, N, W, dtype=np.int32))
form("GatherElements", IMAGE, whole(-6, 6, N, 3, 2, 5), axis=2)
form("GatherND", IMAGE, whole(-4, 4, N, 5, 2), batch_dims=1)
form("ScatterElements", IMAGE, fixed([[[[0, -1, 2], [3, 1, 0]]]]), real(1, 1, 2, 3), axis=3)
for reduction in ("add", "mul", "max"):
    form("ScatterElements", real(H, 3), whole(-6, 6, W, 3), real(W, 3), reduction=reduction)
    form("ScatterND", real(H, 3), whole(-6, 6, W, 1), real(W, 3), reduction=reduction)
form("ScatterND", IMAGE, fixed([[0, 1, -1], [1, 3, 2]]), real(2, W))
form("OneHot", whole(-5, 7, N, W), 5, f32(-1, 3), axis=1)
form("Compress", IMAGE, flags(4), axis=1)
form("NonZero", whole(0, 2, N, W, dtype=np.float32))

# Selection
BOXES, SCORES = whole(0, 6, N, (9, 0), 4, dtype=np.float32), whole(-3, 3, N, 3, (9, 0), dtype=np.float32)
form("NonMaxSuppression", BOXES, SCORES, [4], f32(0.25), f32(-2))
form("NonMaxSuppression", BOXES, SCORES, [2**63 - 1], f32(0.1), center_point_box=1)
form("Unique", whole(0, 7, N, (9, 0), dtype=np.float32), outputs=4)
form("Unique", whole(0, 7, N, W), outputs=4, sorted=0)
