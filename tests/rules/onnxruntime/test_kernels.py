"""onnxruntime's smaller operators against its own CPU kernels."""

from itertools import product

import numpy as np

from .cases import case, floats, int32, integers, table

HALF = np.float16
BOTH = 0, 1
AUTO_PADS = "VALID", "SAME_UPPER", "SAME_LOWER"

test_activations = table(
    case("Gelu", [floats(2, 3, 8) * 3], [floats(1, 0, 5)]),
    case("BiasGelu", [floats(2, 3, 8), b := floats(8)], [floats(1, 5, 8), b], constants=[1]),
    case("FastGelu", [floats(2, 3, 8) * 3, b], [floats(1, 5, 8), b], constants=[1]),
    case("FastGelu", [floats(2, 8) * 3]),
    case("QuickGelu", [floats(2, 8) * 5], [floats(3, 1)]),
    case("QuickGelu", [floats(8) * 5], alpha=-0.5),
    case("ScaledSiLU", [floats(2, 8), np.float32(0.3)], [floats(3, 4), np.float32(-2)], alpha=5.0),
    case("ScaledSiLU", [floats(2, 8, dtype=HALF)], alpha=0.7),
)

IMAGES = [floats(2, 3, 7, 8)], [floats(1, 3, 9, 6)]
test_additions = table(
    case("::Affine", *IMAGES, alpha=2.5, beta=-1.0),
    case("::Affine", *IMAGES),
    case("::Scale", *IMAGES, scale=0.25),
    case("::ScaledTanh", *IMAGES, alpha=2.0, beta=0.5),
    case("::ParametricSoftplus", [floats(4, 9) * 60], alpha=2.0, beta=-0.5),
    case("::ImageScaler", *IMAGES, scale=0.5, bias=[1.0, 2.0, -3.0]),
    case("::Crop", *IMAGES, border=[1, 2, 0, 3]),
    case("::Crop", *IMAGES, border=[2, 1, 1, 0], scale=[4, 3]),
    case("::DynamicSlice", [floats(5, 6), [1], [-1], [1]], [floats(4, 3), [-3], [99], [0]]),
    case("::DynamicSlice", [floats(5, 6), int32([1, 0]), int32([3, -2])], constants=[1, 2]),
    case("::MemcpyFromHost", *IMAGES),
    case("::MemcpyToHost", *IMAGES),
    case("SampleOp", *IMAGES),
)

W, B = floats(4, 3, 3, 2), floats(4)
CONVOLVED = [[x, W, B] for (x,) in IMAGES]
CONV_ACTIVATIONS = {"Clip": [-1.0, 2.0], "HardSigmoid": [0.3, 0.4], "LeakyRelu": [0.2]}
GEMM_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ""),
    **dict.fromkeys(["Celu", "Elu", "LeakyRelu", "ThresholdedRelu"], "alpha"),
    **dict.fromkeys(["HardSigmoid", "ParametricSoftplus", "ScaledTanh"], "alpha beta"),
    "Selu": "alpha gamma",
}
VALUES = {"alpha": 0.7, "beta": 0.4, "gamma": 1.3}


def operand(rows, columns, is_transposed, has_rows_first):
    x = floats(2, 3, *((columns, rows) if is_transposed else (rows, columns)))
    return np.ascontiguousarray(np.moveaxis(x, -2, 0)) if has_rows_first else x


test_products = table(
    case("FusedConv", [*CONVOLVED[0], floats(2, 4, 5, 7)], constants=[1, 2], activation="Relu"),
    *(
        case("FusedConv", *CONVOLVED, constants=[1, 2], activation=name)
        for name in ("Tanh", "Sigmoid", "HardSwish")
    ),
    *(
        case("FusedConv", *CONVOLVED, constants=[1, 2], activation=name, activation_params=parameters)
        for name, parameters in CONV_ACTIVATIONS.items()
    ),
    case("FusedConv", *CONVOLVED, auto_pad="SAME_LOWER", strides=[2, 3], constants=[1, 2]),
    case(
        "FusedConv", *CONVOLVED, auto_pad="NOTSET", pads=[1, 0, 2, 1], dilations=[2, 1], kernel_shape=[3, 2]
    ),
    case("FusedConv", [floats(2, 4, 9), floats(6, 2, 3), None, floats(2, 6, 7)], group=2, activation="Relu"),
    case(
        "FusedGemm",
        [floats(5, 3), floats(4, 5), B],
        transA=1,
        transB=1,
        alpha=0.5,
        beta=2.0,
        activation="Relu",
    ),
    *(
        case(
            "FusedGemm",
            [floats(3, 5), floats(5, 4)],
            activation=name,
            **{f"activation_{key}": VALUES[key] for key in keys.split()},
        )
        for name, keys in GEMM_ACTIVATIONS.items()
    ),
    *(
        case(
            "FusedMatMul",
            [operand(4, 5, a, c), operand(5, 6, b, d)],
            alpha=0.5,
            transA=a,
            transB=b,
            transBatchA=c,
            transBatchB=d,
        )
        for a, b, c, d in product((1, 0), repeat=4)
    ),
    case("FusedMatMul", [floats(5), floats(2, 3, 5)], transA=1, transB=1),
    case("FusedMatMul", [floats(3, 5, dtype=float), floats(5, dtype=float)], transB=1, alpha=3.0),
    # The kernel misreads a transposed matrix beside a vector.
    case("FusedMatMul", [floats(5, 3), floats(5)], transA=1, reference=lambda a, b, transA: a.T @ b),
    *(
        case(
            "ConvTransposeWithDynamicPads",
            [floats(1, 4, 5), floats(4, 3, 3), [1, 2]],
            auto_pad=name,
            strides=[2],
        )
        for name in AUTO_PADS
    ),
    case("TransposeMatMul", [floats(2, 5, 3), floats(4, 5)], transA=1, transB=1, alpha=2.0),
    case(
        "ConvTransposeWithDynamicPads",
        [floats(2, 4, 5, 6), W, [1, 0, 2, 1], floats(3)],
        [floats(1, 4, 3, 3), W, [0, 1, 0, 0], floats(3)],
        constants=[1],
        dynamic={0: [0, 2, 3]},
        strides=[2, 3],
        output_padding=[1, 0],
    ),
    case(
        "ConvTransposeWithDynamicPads",
        [floats(1, 4, 5), floats(4, 3, 3), [1, 2]],
        constants=[1, 2],
        group=2,
        dilations=[2],
    ),
    case("CDist", [floats(4, 3), floats(5, 3)], [floats(1, 7), floats(2, 7)], metric="euclidean"),
    case("CDist", [floats(4, 3, dtype=float), floats(5, 3, dtype=float)], metric="sqeuclidean"),
    case(
        "Inverse", [floats(2, 3, 3) + 3 * np.eye(3, dtype="f")], [floats(1, 5, 5) + 4 * np.eye(5, dtype="f")]
    ),
    case("Inverse", [floats(3, 3, dtype=HALF) + 4 * np.eye(3, dtype=HALF)]),
)

test_tensors = table(
    case("ExpandDims", *([floats(2, 3), int32(axis)] for axis in range(-3, 3))),
    case("ExpandDims", [floats(2, 3), int32(-2)], constants=[1]),
    case("GatherND", [floats(3, 4, 5), int32([[0, -1], [2, 1]])], dynamic={0: [0, 1, 2], 1: [0]}),
    *(
        case(
            "GridSample",
            [floats(2, 3, 5, 6), floats(2, 4, 3, 2)],
            mode=mode,
            padding_mode=padding,
            align_corners=corners,
            dynamic={0: [0, 2, 3], 1: [0, 1, 2]},
        )
        for mode, padding, corners in product(
            ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"), BOTH
        )
    ),
    case("Pad", [floats(3, 4), [1, 0, 2, -1], floats(1)], [floats(2, 2), [0, 3, 0, 1], floats(1)]),
    *(case("Pad", [floats(3, 4), [[1, 0, 2, 3]]], mode=mode, constants=[1]) for mode in ("reflect", "edge")),
    case(
        "Range",
        [np.float32(1), np.float32(4.2), np.float32(0.5)],
        [np.float32(3), np.float32(-1), np.float32(-1)],
    ),
    case("Range", [int32([2]), int32([7])], [int32([2]), int32([1])]),
    case("Trilu", [floats(2, 4, 5), np.int64(1)], [floats(1, 3, 2), np.int64(-1)], upper=0),
    case("Trilu", [integers(1, 9, 4, 5)]),
    case("Trilu", [floats(4, 5), [2]]),
    case("UnfoldTensor", [floats(2, 9, 3)], [floats(1, 4, 2)], size=4, step=2, dim=1),
    case("UnfoldTensor", [integers(0, 9, 2, 5)], size=2),
    case("Unique", [integers(-3, 3, 20, dtype="f")], [floats(1)], outputs=3),
)


def boxes(count, batch):
    """Some reach outside, some are flipped, and one is the whole image."""
    corners = np.concatenate([[[0, 0, 1, 1]], floats(count - 1, 4) * 0.5 + 0.5]).astype("f")
    return corners, integers(0, batch, count, dtype=np.int32)


def masked(*shape, planes):
    return [floats(*shape), np.minimum(integers(0, 4, *planes, *shape[2:], dtype=np.int32), 1)]


test_images = table(
    *(
        case(
            "CropAndResize",
            [floats(2, 3, 6, 7), *boxes(9, 2), int32([3, 5])],
            [floats(1, 2, 4, 1), *boxes(5, 1), int32([1, 2])],
            [floats(1, 2, 4, 6), *boxes(5, 1), int32([7, 1])],
            dynamic={0: range(4), 1: [0], 2: [0]},
            mode=mode,
            extrapolation_value=-7.0,
        )
        for mode in ("bilinear", "nearest")
    ),
    case(
        "MaxpoolWithMask",
        masked(2, 3, 5, 7, planes=(1, 1)),
        masked(2, 2, 7, 5, planes=(2, 2)),
        kernel_shape=[2, 3],
        pads=[1, 1, 0, 2],
        strides=[2, 1],
    ),
    *(
        case(
            "MaxpoolWithMask",
            masked(2, 3, 5, 8, planes=(1, 1)),
            masked(1, 1, 4, 7, planes=(1, 1)),
            kernel_shape=[2, 3],
            strides=[1, 2],
            auto_pad=name,
        )
        for name in AUTO_PADS
    ),
    case("MaxpoolWithMask", masked(2, 3, 8, planes=(1, 3)), kernel_shape=[3]),
    case("MaxpoolWithMask", masked(1, 2, 3, 4, 5, planes=(1, 1)), kernel_shape=[2, 2, 2], strides=[1, 2, 2]),
)


def packed(code, elements, length, exponents):
    """Random bytes, but for the exponents of the floats among them."""
    blocks = integers(0, 256, 5, 2, length, dtype=np.uint8)
    blocks[..., exponents] &= 0xBB
    examples = (
        [blocks.reshape(5, -1), indices] for indices in (int32([[4, -1, 2], [5, 1, 3]]), int32([[2]]))
    )
    return case(
        "GatherPacked",
        *examples,
        constants=[0],
        K=2 * elements,
        packed_type=code,
        output_dtype=10 if code == 8 else 1,
    )


test_packed_embeddings = table(
    packed(13, 256, 176, [1, 3]),
    packed(14, 256, 210, [209]),
    packed(0, 1, 4, [3]),
    *(
        packed(*sizes, [1])
        for sizes in [
            (1, 1, 2),
            (2, 32, 18),
            (6, 32, 22),
            (8, 32, 34),
            (20, 32, 18),
            (23, 256, 136),
            (30, 1, 2),
            (42, 64, 18),
        ]
    ),
)
