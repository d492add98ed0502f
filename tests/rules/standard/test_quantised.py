"""The standard quantised operators, lowered."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import graphfix
from graphfix.testing import check_rule

from ...support import exhaustively, operators, run
from ..onnxruntime.quantised.conftest import seeded_operands  # noqa: F401
from ..onnxruntime.quantised.support import floats, integers, model_of, scales, standardised, weights

TYPES = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]


def exact_product(a, b, a_zero=0, b_zero=0):
    """onnxruntime has no zero point for each row, and on AVX2 it saturates."""
    a_zero = np.reshape(a_zero, (-1, 1)) if np.ndim(a_zero) == 1 else a_zero
    return ((a.astype(np.int64) - a_zero) @ (b.astype(np.int64) - b_zero)).astype(np.int32)


@pytest.mark.parametrize(("left", "right"), TYPES)
def test_matmul_integer(left, right):
    rest = [weights(right, 40, 9), integers(left), weights(right, 9)]
    examples = ([integers(left, 2, n, 40), *rest] for n in (3, 1, 0))
    models = check_rule("MatMulInteger", *examples, constants=[1, 3], opsets=(11, 21))
    assert "ReduceSum" not in operators(models[21])


@pytest.mark.parametrize("constants", [(), (1, 2, 3)])
@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 1100), (1100, 4), (3,), (4,)],
        [(2, 1, 3, 600), (5, 600, 4), (2, 1, 3, 1), (5, 1, 4)],
        [(2001,), (2001,), (), ()],
    ],
)
def test_sums_beyond_float32(shapes, constants):
    a, b, a_zero, b_zero = (integers(np.uint8, *shape) // 16 for shape in shapes)
    example = [255 - a, 255 - b, a_zero, b_zero]
    assert exact_product(*example).min() > 2**24
    check_rule("MatMulInteger", example, constants=constants, reference=exact_product, opsets=[11])


@pytest.mark.parametrize("count", [0, 2])
def test_zero_points_that_do_not_fit(count):
    example = [integers(np.uint8, 2, 5), integers(np.uint8, 5, 3), None, np.zeros(count, np.uint8)]
    with pytest.raises(graphfix.UnresolvedError):
        check_rule("MatMulInteger", example, constants=[1, 3], reference=lambda a, b, *_: exact_product(a, b))


def test_any_number_of_terms():
    examples = ([integers(np.uint8, 2, n), integers(np.int8, n, 3)] for n in (5, 0, 256, 257, 5000))
    check_rule("MatMulInteger", *examples, reference=exact_product, opsets=(11, 18))


@pytest.mark.parametrize(
    "attributes",
    [
        {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
    ],
)
@pytest.mark.parametrize("constants", [(), (1, 2, 3)])
def test_conv_integer(attributes, constants):
    rest = [integers(np.uint8, 6, 2, 3, 2), integers(np.uint8), integers(np.uint8)]
    examples = ([integers(np.uint8, 2, 4, n, 6), *rest] for n in (5, 8))
    check_rule(
        "ConvInteger", *examples, attributes={"group": 2, **attributes}, constants=constants, opsets=[10]
    )


@pytest.mark.parametrize(("channels", "count"), [(50, 1), (400, 2), (1500, 3), (4000, 4), (9000, 8)])
def test_convolutions_beyond_float32(channels, count):
    x, w = 255 - integers(np.uint8, 1, channels, 5) // 16, 255 - integers(np.uint8, 2, channels, 3) // 16
    examples = [x, w, np.uint8(7)], [255 - x, w, np.uint8(250)]
    options = {"attributes": {"pads": [1, 1]}, "constants": [1], "opsets": [13], "dynamic": False}
    assert operators(check_rule("ConvInteger", *examples, **options)[13])["Conv"] == count


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize("channels", [(), (6,)])
def test_qlinear_operators(left, right, channels):
    """The results are equal, since the sums are exact and are scaled in the kernel's own order."""

    def operands(x, w):
        grids = [scales(), integers(left)], [scales(*channels), np.full(channels, 3, right)]
        return [x, *grids[0], w, *grids[1], scales(around=1), integers(left)]

    options = {"constants": range(1, 9), "opsets": [11]}
    check_rule("QLinearMatMul", operands(integers(left, 2, 50, 70), weights(right, 70, 6)), **options)
    example = operands(integers(left, 2, 8, 9, 7), weights(right, 6, 8, 3, 3))
    bias = [integers(np.int16, 6).astype(np.int32)] if channels else []
    check_rule("QLinearConv", example + bias, attributes={"pads": [1, 1, 0, 2]}, **options)


def test_qlinear_matmul_of_8_bit_floats():
    """onnxruntime has no kernel for these."""
    dtype = ml_dtypes.float8_e4m3fn
    a, b, zero = floats(3, 8, dtype=dtype), floats(8, 4, dtype=dtype), np.zeros((), dtype)
    example = [a, np.float32(0.5), zero, b, np.float32(0.25), zero, np.float32(1 / 64), np.int8(3)]

    def reference(*_):
        return np.clip(np.rint(a.astype(float) @ b.astype(float) * 8) + 3, -128, 127).astype(np.int8)

    check_rule("QLinearMatMul", example, constants=range(8), reference=reference, opsets=[21])


def test_dynamic_quantize_linear():
    x = floats(4, 50)
    examples = [x], [abs(x)], [-abs(x)], [x[:1] * 0], [x[:0]], [np.float32([[-2.5, 0.5, 252.5]])]
    check_rule("DynamicQuantizeLinear", *examples, outputs=3, opsets=(11, 21), tolerance=0)


@pytest.mark.parametrize("opset", [11, 19, exhaustively(13)])
@pytest.mark.parametrize(
    ("dtype", "has_zero", "shape", "blocks", "attributes", "scale_type"),
    [
        (ml_dtypes.int4, False, (256, 256), (8, 256), {"axis": 0, "block_size": 32}, "f4"),
        (ml_dtypes.uint4, True, (255, 301), (255, 19), {"axis": -1, "block_size": 16}, "f2"),
        (ml_dtypes.uint4, True, (301, 256), (301,), {"axis": 0}, "f4"),
        (ml_dtypes.uint2, True, (4, 256, 256), (4, 4, 256), {"block_size": 64}, "f4"),
        (np.int8, True, (128, 256), (128, 1), {"block_size": 2**40}, "f4"),
        (ml_dtypes.float8_e4m3fn, False, (128, 256), (), {}, "f4"),
    ],
)
def test_weights_at_older_opsets(opset, dtype, has_zero, shape, blocks, attributes, scale_type):
    q = floats(*shape, dtype=dtype) if "float" in np.dtype(dtype).name else integers(dtype, *shape)
    constants = {"q": q, "s": scales(*blocks, dtype=scale_type)}
    constants |= {"z": integers(dtype, *blocks)} if has_zero else {}
    node = helper.make_node("DequantizeLinear", list(constants), ["y"], **attributes)
    model = model_of([node], {}, {"y": (scale_type, shape)}, constants, 25, 13)
    np.testing.assert_array_equal(run(standardised(model, opset=opset)), run(model))


@pytest.mark.parametrize("attributes", [{"axis": 1, "block_size": 4}, {"block_size": 4, "output_dtype": 3}])
def test_quantize_in_blocks(attributes):
    zero = None if "output_dtype" in attributes else integers(np.uint8, 3, 3)
    check_rule("QuantizeLinear", [floats(3, 10), scales(3, 3), zero], attributes=attributes, opsets=[21])
