"""Products of integers, against onnxruntime's kernels. Integer results must be equal."""

import numpy as np
import pytest

import graphfix
from graphfix.testing import check_rule

from .support import floats, integers, scales, weights

TYPES = [(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]
OPSETS = (10, 21)


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize("columns", [(), (5,)])
def test_integer_to_float(left, right, columns):
    rest = [weights(right, 40, 5), scales(), scales(*columns)]
    rest += [integers(left), weights(right, *columns), floats(5)] if columns else []
    examples = ([integers(left, *batch, 40), *rest] for batch in [(2, 3), (1, 1)])
    check_rule(
        "com.microsoft::MatMulIntegerToFloat", *examples, constants=[1, 3, 5, 6], opsets=[13], tolerance=1e-6
    )


@pytest.mark.parametrize(("a_scale", "b_scale"), [((5,), (1,)), ((2, 3, 1), (2, 1, 5)), ((), (3, 1))])
def test_scales_that_a_fusion_has_swapped_or_that_are_for_rows(a_scale, b_scale):
    example = [integers(np.uint8, 2, 3, 8), integers(np.uint8, 2, 8, 5), scales(*a_scale), scales(*b_scale)]
    check_rule("com.microsoft::MatMulIntegerToFloat", example, opsets=[13], tolerance=1e-6)


def test_a_bias_beside_a_scale_for_rows_has_no_one_meaning():
    example = [
        integers(np.uint8, 3, 8),
        integers(np.uint8, 8, 5),
        scales(3, 1),
        scales(),
        None,
        None,
        floats(5),
    ]
    with pytest.raises(graphfix.UnresolvedError, match="scales the bias too"):
        check_rule("com.microsoft::MatMulIntegerToFloat", example)


@pytest.mark.parametrize(("dtype", "columns"), [(np.uint8, (5,)), (np.int8, ()), (np.int8, (1,))])
def test_dynamic_matmul(dtype, columns):
    rest = [
        weights(dtype, 40, 5),
        scales(*columns),
        *([weights(dtype, *columns), floats(5)] if columns else []),
    ]
    examples = (
        [x, *rest] for x in (floats(2, 3, 40), abs(floats(1, 9, 40)), floats(1, 1, 40) * 0, floats(40))
    )
    check_rule(
        "com.microsoft::DynamicQuantizeMatMul",
        *examples,
        constants=range(1, 5),
        opsets=OPSETS,
        tolerance=1e-6,
    )


def test_16_bits():
    examples = ([integers(np.int16, 2, n, 30), integers(np.int16, 30, 20)] for n in (3, 1))
    check_rule("com.microsoft::MatMulInteger16", *examples, constants=[1], opsets=OPSETS)


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize(
    ("attributes", "columns", "bias", "rounds"),
    [
        ({"transB": 1}, (9,), (9,), True),
        ({"transA": 1, "alpha": 0.7}, (), (6, 1), True),
        ({}, (1,), None, False),
    ],
)
def test_gemm(left, right, attributes, columns, bias, rounds):
    a, b = integers(left, 6, 300), weights(right, 300, 9)
    example = [a.T if "transA" in attributes else a, scales(), integers(left)]
    example += [b.T if "transB" in attributes else b, scales(*columns), weights(right, *columns)]
    example += [
        bias and integers(np.int16, *bias).astype(np.int32),
        *([scales(around=9), integers(left)] * rounds),
    ]
    check_rule(
        "com.microsoft::QGemm",
        example,
        attributes=attributes,
        constants=range(1, 9),
        opsets=[11],
        tolerance=1e-6,
    )


@pytest.mark.parametrize("channels_last", [0, 1])
def test_convolution(channels_last):
    rest = [scales(), integers(np.uint8), weights(np.int8, 6, 2, 3, 3), scales(6), np.zeros(6, np.int8)]
    rest += [scales(around=0.2), integers(np.uint8), integers(np.int16, 6).astype(np.int32)]
    examples = ([integers(np.uint8, 2, 4, n, 4), *rest] for n in (5, 9))
    examples = ([x.transpose(0, 2, 3, 1) if channels_last else x, *rest] for x, *rest in examples)
    attributes = {"channels_last": channels_last, "group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1]}
    check_rule(
        "com.microsoft::QLinearConv", *examples, attributes=attributes, constants=range(1, 9), opsets=OPSETS
    )
