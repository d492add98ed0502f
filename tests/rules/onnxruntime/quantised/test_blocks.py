"""Weights in blocks, against onnxruntime's kernels."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import graphfix
from graphfix.testing import check_rule

from ....support import error_of, exhaustively, operators, run
from .support import floats, integers, model_of, scales, standardised, vendor_node

N_BITS, GATHER = "com.microsoft::MatMulNBits", "com.microsoft::GatherBlockQuantized"


def block_operands(rows, length, bits, block, zero, dtype=np.float32):
    count = -(-length // block)
    points = {
        None: None,
        "packed": integers(np.uint8, rows, -(-count * bits // 8)),
        "middle": np.full((rows, -(-count // 2)), 0x88, np.uint8),
        "float": (integers(np.uint8, rows, count) / 2 ** (8 - bits)).astype(dtype),
    }
    return [
        integers(np.uint8, rows, count, block * bits // 8),
        scales(rows, count, dtype=dtype),
        points[zero],
    ]


def check_n_bits(
    bits, zero, length, dtype=np.float32, constants=range(1, 6), groups=None, flat=False, **options
):
    b, *parameters = block_operands(24, length, bits, 16, zero, dtype)
    rest = [
        b,
        *(x.ravel() if flat and x is not None else x for x in parameters),
        groups,
        floats(24, dtype=dtype),
    ]
    examples = ([floats(*batch, length, dtype=dtype), *rest] for batch in [(2, 3), (1, 7)])
    attributes = {"K": length, "N": 24, "bits": bits, "block_size": 16}
    options = {"opsets": (11, 21), "dynamic": {0: [0, 1]}, **options}
    return check_rule(N_BITS, *examples, attributes=attributes, constants=constants, **options)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(("zero", "length"), [(None, 64), ("packed", 41)])
def test_n_bits(bits, zero, length):
    models = check_n_bits(bits, zero, length, opsets=(11, 21, 25))
    assert operators(models[25 if bits == 2 else 21])["DequantizeLinear"] == 1


@pytest.mark.parametrize(
    "case",
    [
        {"zero": "float"},
        {"zero": "packed", "flat": True},
        {"zero": "packed", "dtype": np.float16},
        {"zero": "packed", "constants": ()},
        {"zero": None, "constants": (), "dynamic": True},
        {"zero": None, "length": 9},
    ],
    ids=str,
)
def test_n_bits_in_other_forms(case):
    check_n_bits(**{"bits": 4, "length": 48, **case})


@pytest.mark.parametrize("zero", [None, "middle", "float"])
def test_n_bits_with_groups(zero):
    groups = np.random.default_rng(0).permutation(48).astype(np.int32) // 16
    check_n_bits(4, zero, 48, groups=groups)


def test_groups_with_packed_zero_points_have_no_one_meaning():
    model, x = layer(21, groups=True), floats(2, 512)
    with pytest.raises(graphfix.UnresolvedError, match="ignores the packed zero points"):
        graphfix.fix(model, lower="com.microsoft")
    (with_them,) = run(model, x)
    model.graph.node[0].input[3] = ""
    assert error_of(with_them, *run(model, x)) < 1e-5


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("bits", "zero", "length", "dtype", "constants"),
    [
        *itertools.product([2, 4, 8], [None, "packed"], [16, 40, 80], ["f4", "f2"], [(), (1,), range(1, 6)]),
        *itertools.product([4], ["float"], [16, 40, 80], ["f4", "f2"], [(), (1,), range(1, 6)]),
    ],
)
def test_n_bits_in_every_form(bits, zero, length, dtype, constants):
    check_n_bits(bits, zero, length, dtype, constants, opsets=(11, 19, 21, 25))


def test_a_projection_that_is_left_out():
    example = [floats(3, 32), np.zeros((0, 2, 8), np.uint8), scales(0, 2), None, None, floats(5)]
    check_rule(
        N_BITS, example, attributes={"K": 32, "N": 5, "block_size": 16}, constants=range(1, 6), opsets=[13]
    )


def layer(
    opset, bits=4, block=32, zero="packed", dtype=np.float32, groups=False, ir_version=10, **attributes
):
    constants = dict(zip("bsz", block_operands(256, 512, bits, block, zero, dtype), strict=True))
    constants["g"] = np.arange(512, dtype=np.int32)[::-1] // block if groups else None
    names = [name if x is not None else "" for name, x in constants.items()]
    attributes = {"K": 512, "N": 256, "bits": bits, "block_size": block, **attributes}
    node = vendor_node("MatMulNBits", ["x", *names], "y", **attributes)
    constants = {name: constants[name] for name in names if name}
    return model_of(
        [node], {"x": (dtype, ["n", 512])}, {"y": (dtype, ["n", 256])}, constants, opset, ir_version
    )


@pytest.mark.parametrize("opset", [11, 21, exhaustively(13), exhaustively(19), exhaustively(25)])
@pytest.mark.parametrize(
    "form",
    [
        {"zero": None},
        {"bits": 2, "block": 16, "dtype": np.float16},
        {"bits": 8, "zero": None},
        {"zero": "float", "dtype": np.float16, "block": 16},
        {"groups": True, "zero": "float", "dtype": np.float16},
        {"block": 128, "ir_version": 7},
    ],
    ids=str,
)
def test_the_weights_stay_quantised(opset, form):
    """With onnxruntime's optimiser on, too: it must find no layer to make less accurate."""
    model, x = layer(opset, **form), floats(3, 512, dtype=form.get("dtype", np.float32))
    (actual,), (expected,) = run(standardised(model), x), run(model, x)
    assert error_of(actual, expected) < (1e-5 if x.dtype == np.float32 else 2e-3)


def test_they_stay_so_without_dequantize_linear():
    standardised(layer(21), lower=["DequantizeLinear"])


@pytest.mark.parametrize("opset", [14, 21])
def test_tied_embeddings_stay_one_weight(opset):
    b, s, _ = block_operands(512, 256, 4, 32, None)
    nodes = [
        helper.make_node("Reshape", ["b", "shape"], ["table"]),
        vendor_node("GatherBlockQuantized", ["table", "x", "s"], "h", block_size=32),
        vendor_node("MatMulNBits", ["h", "b", "s"], "y", K=256, N=512, block_size=32),
    ]
    constants = {"b": b, "s": s, "shape": [512, 128]}
    model = model_of(nodes, {"x": (np.int64, ["n"])}, {"y": (np.float32, ["n", 512])}, constants, opset)
    assert error_of(*run(standardised(model), [3, 511]), *run(model, [3, 511])) < 1e-5


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"weight_prepacked": 1}, "layout of one GPU's kernel"),
        ({"bits": 2, "groups": True}, "only for 4 bits"),
        ({"N": 2**40}, "N rows of whole blocks"),
        ({"K": 2**62}, "N rows of whole blocks"),
        ({"block_size": 2**50}, "N rows of whole blocks"),
        ({"block_size": 0}, "at least 1"),
    ],
)
def test_malformed_n_bits(change, reason):
    with pytest.raises(graphfix.UnresolvedError, match=reason):
        graphfix.fix(layer(21, **change), lower="com.microsoft")


@pytest.mark.parametrize(
    ("quant_type", "rows", "length", "constants"), [(0, 24, 64, [1, 2]), (1, 23, 37, [1, 2]), (1, 6, 16, [])]
)
def test_bnb4(quant_type, rows, length, constants):
    rest = [integers(np.uint8, (rows * length + 1) // 2), scales(-(-rows * length // 32))]
    examples = ([floats(n, 2, length), *rest] for n in (3, 1))
    attributes = {"K": length, "N": rows, "block_size": 32, "quant_type": quant_type}
    check_rule(
        "com.microsoft::MatMulBnb4", *examples, attributes=attributes, constants=constants, opsets=[11]
    )


def test_bnb4_stays_quantised():
    node = vendor_node("MatMulBnb4", ["x", "b", "s"], "y", K=128, N=256, block_size=64, quant_type=1)
    constants = {"b": integers(np.uint8, 128 * 128), "s": scales(512)}
    standardised(model_of([node], {"x": ("f4", ["n", 128])}, {"y": ("f4", ["n", 256])}, constants, 13))


def check_gather(data, scale, zero, length, constants=(0, 2, 3), opsets=(11, 21), **attributes):
    """The indices include negative ones, and ones out of range, which give zeros."""
    places = [[0, length - 1, -1], [length, -length, -length - 1]], [[2]], 1
    examples = ([data, np.array(x, dtype), scale, zero] for x, dtype in zip(places, "qqi", strict=True))
    return check_rule(GATHER, *examples, attributes=attributes, constants=constants, opsets=opsets)


@pytest.mark.parametrize(
    ("bits", "zero", "dtype"), [(2, "packed", "f4"), (4, None, "f4"), (4, "packed", "f2"), (8, None, "f4")]
)
def test_gather_of_bytes(bits, zero, dtype):
    data, scale, points = block_operands(40, 48, bits, 16, zero, dtype)
    check_gather(data.reshape(40, -1)[:, :-1], scale, points, 40, opsets=[11], bits=bits, block_size=16)


@pytest.mark.parametrize(
    ("dtype", "has_zero", "shape", "axis", "blocked"),
    [
        (ml_dtypes.int4, False, (20, 48), 0, 1),
        (ml_dtypes.uint4, True, (21, 41), 0, 1),
        (ml_dtypes.int4, True, (3, 40, 6), 1, 1),
        (ml_dtypes.uint4, False, (20, 3, 6), -1, 0),
        *(
            exhaustively(dtype, has_zero, (18, 33, 20), *axes)
            for dtype, has_zero in [(ml_dtypes.int4, True), (ml_dtypes.uint4, False)]
            for axes in itertools.product(range(3), range(-3, 0))
        ),
    ],
)
def test_gather_of_nibbles(dtype, has_zero, shape, axis, blocked):
    blocks = list(shape)
    blocks[blocked] = -(-shape[blocked] // 16)
    operands = integers(dtype, *shape), scales(*blocks), integers(dtype, *blocks) if has_zero else None
    check_gather(*operands, shape[axis], gather_axis=axis, quantize_axis=blocked, block_size=16)


@pytest.mark.parametrize(
    ("dtype", "blocks", "size"),
    [
        ("float8_e4m3fn", (12, 2), 16),
        ("float4_e2m1fn", (1, 1), 0),
        exhaustively("float8_e5m2", (12, 1), 0),
        exhaustively("float8_e4m3fnuz", (1, 2), 16),
    ],
)
def test_gather_of_small_floats(dtype, blocks, size):
    check_gather(floats(12, 32, dtype=dtype), scales(*blocks), None, 12, opsets=[13], block_size=size)


def test_only_the_gathered_rows_are_unpacked():
    node = vendor_node("GatherBlockQuantized", ["table", "x", "s", "z"], "y", block_size=128)
    constants = {"table": integers(ml_dtypes.uint4, 500, 384), "s": scales(500, 3)}
    constants["z"] = integers(ml_dtypes.uint4, 500, 3)
    fixed = standardised(model_of([node], {"x": ("i8", ["n"])}, {"y": ("f4", ["n", 384])}, constants, 21))
    (table,) = (x for x in fixed.graph.initializer if x.name == "table")
    assert table.data_type == TensorProto.UINT8
    assert [node.op_type for node in fixed.graph.node if "table" in node.input] == ["Gather"]
