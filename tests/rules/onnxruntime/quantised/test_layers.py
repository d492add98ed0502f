"""Layers on quantised values, against onnxruntime's kernels.

Those round in an order of their own, which differs between CPUs. So a value that is all but halfway between
two integers may go to either: at most 1 element in 200 may differ, and by one step.
"""

import itertools

import ml_dtypes
import numpy as np
import pytest

import graphfix
from graphfix.testing import check_rule

from ....support import exhaustively, run
from .support import floats, integers, model_of, scales, vendor_node

BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def grid(dtype, around=0.02):
    return [
        scales(around=around),
        integers(dtype) // 2 + dtype(64 * (dtype == np.uint8)),
    ]


def check_layer(operator, *examples, opsets=(11,), **attributes):
    """The scalars are the constants."""
    constants = {f"x{i}": x for i, x in enumerate(examples[0]) if x is not None and np.size(x) == 1}
    places = [int(name[1:]) for name in constants]
    options = {"attributes": attributes, "constants": places, "opsets": opsets, "steps": 1}
    models = check_rule(f"com.microsoft::{operator}", *examples, **options)
    names = ["" if x is None else f"x{i}" for i, x in enumerate(examples[-1])]
    feed = {name: x for name, x in zip(names, examples[-1], strict=True) if name and name not in constants}
    inputs = {name: (x.dtype, x.shape) for name, x in feed.items()}
    for fixed in models.values():
        (actual,) = run(fixed, *feed.values(), optimise=False)
        node = vendor_node(operator, names, "y", **attributes)
        source = model_of([node], inputs, {"y": (actual.dtype, actual.shape)}, constants, 13)
        assert (actual != run(source, *feed.values())[0]).mean() <= 1 / 200
        assert len(np.unique(actual)) > 3


@BYTES
@pytest.mark.parametrize(
    ("operator", "has_zero"), [("QLinearAdd", True), ("QLinearAdd", False), ("QLinearMul", True)]
)
def test_arithmetic(dtype, operator, has_zero):
    first, second, result = grid(dtype), grid(dtype), grid(dtype, 0.04)[: 1 + has_zero]
    shapes = [((2, 1), (1, 3)), ((30, 20), (1, 20))]
    examples = ([integers(dtype, *a), *first, integers(dtype, *b), *second, *result] for a, b in shapes)
    check_layer(operator, *examples)


@BYTES
@pytest.mark.parametrize(
    ("operator", "attributes"),
    [("QLinearSigmoid", {}), ("QLinearLeakyRelu", {}), ("QLinearLeakyRelu", {"alpha": 0.3})],
)
def test_activations(dtype, operator, attributes):
    check_layer(operator, [np.arange(256).astype(dtype), *grid(dtype), *grid(dtype, 0.01)], **attributes)


@BYTES
@pytest.mark.parametrize(
    "attributes", [{"opset": 13}, {"opset": 13, "axis": 1}, {"opset": 11, "axis": 1}, {"opset": 11}], ids=str
)
def test_softmax(dtype, attributes):
    rest = [*grid(dtype), np.float32(1 / 200.5), dtype(np.iinfo(dtype).min + 3)]
    check_layer("QLinearSoftmax", *([integers(dtype, n, 4, 5), *rest] for n in (1, 20)), **attributes)


@BYTES
def test_where(dtype):
    operands = [integers(dtype, 20, 30), *grid(dtype), integers(dtype, 30), *grid(dtype)]
    check_layer("QLinearWhere", [floats(20, 1) > 0, *operands, *grid(dtype)])


@BYTES
@pytest.mark.parametrize("axis", [0, -1])
def test_concat(dtype, axis):
    result = grid(dtype)
    operands = ([integers(dtype, 10, 20), *own] for own in (grid(dtype), result, grid(dtype)))
    check_layer("QLinearConcat", [*result, *itertools.chain(*operands)], axis=axis)


@pytest.mark.parametrize(
    ("dtype", "channels_last", "shape"), [(np.uint8, 0, (4, 60, 5, 3)), (np.int8, 1, (4, 7, 60))]
)
def test_global_pool(dtype, channels_last, shape):
    example = [integers(dtype, *shape), *grid(dtype), *grid(dtype)]
    check_layer("QLinearGlobalAveragePool", example, channels_last=channels_last)


WINDOWS = [
    {"kernel_shape": [3, 2], "pads": [1, 0, 2, 1], "strides": [2, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "pads": [1, 0, 1, 0]},
    {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    exhaustively({"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    exhaustively({"kernel_shape": [2, 3], "strides": [3, 3], "auto_pad": "VALID", "ceil_mode": 1}),
    exhaustively({"kernel_shape": [2, 2], "strides": [3, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1}),
    exhaustively({"kernel_shape": [4], "pads": [1, 2]}),
    exhaustively({"kernel_shape": [2, 3, 2], "strides": [2, 2, 2], "ceil_mode": 1}),
]


def images(dtype, window, rest=()):
    rank = len(window["kernel_shape"])
    return ([integers(dtype, 3, *[size] * (rank + 1)), *rest] for size in (7, 8))


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize(("dtype", "channels_last", "counts_pads"), [(np.uint8, 0, 1), (np.int8, 1, 0)])
def test_average_pool(window, dtype, channels_last, counts_pads):
    examples = images(dtype, window, [*grid(dtype), *grid(dtype)])
    attributes = {"channels_last": channels_last, "count_include_pad": counts_pads, **window}
    check_layer("QLinearAveragePool", *examples, opsets=(11, 22), **attributes)


@pytest.mark.parametrize("window", [*WINDOWS, {"kernel_shape": [2, 2], "dilations": [2, 3]}], ids=str)
def test_max_pool(window):
    check_rule("com.microsoft::NhwcMaxPool", *images(np.int8, window), attributes=window, opsets=(11, 22))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, exhaustively(np.int8), exhaustively(np.uint16)])
@pytest.mark.parametrize(("channels", "attributes"), [((), {}), ((4,), {"axis": 0}), ((6,), {})])
def test_quantize(dtype, channels, attributes):
    example = [floats(4, 6), scales(*channels), integers(dtype, *channels)]
    check_rule(
        "com.microsoft::QuantizeLinear", example, attributes=attributes, constants=[1, 2], opsets=(11, 21)
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("channels", "attributes"), [((), {}), ((5,), {"axis": -2})])
def test_dequantize(dtype, channels, attributes):
    example = [
        integers(dtype, 5, 7),
        scales(*channels),
        None if dtype == np.int32 else integers(dtype, *channels),
    ]
    constants = [1, 2] if np.dtype(dtype).kind in "iu" else [0, 2]
    check_rule(
        "com.microsoft::DequantizeLinear",
        example,
        attributes=attributes,
        constants=constants,
        opsets=(11, 21),
    )


def test_4_bit_activations_need_their_opset():
    nodes = [
        vendor_node("QuantizeLinear", ["x", "s", "z"], "q"),
        vendor_node("DequantizeLinear", ["q", "s", "z"], "y"),
    ]
    constants, x = {"s": np.float32(0.3), "z": integers(ml_dtypes.int4)}, floats(50)
    model = model_of(nodes, {"x": ("f4", [50])}, {"y": ("f4", [50])}, constants, 17)
    with pytest.raises(graphfix.UnresolvedError, match="21"):
        graphfix.fix(model, lower="com.microsoft")
    np.testing.assert_array_equal(run(graphfix.fix(model, lower="com.microsoft", opset=21), x), run(model, x))
