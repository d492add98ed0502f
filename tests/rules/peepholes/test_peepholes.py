"""Each built-in pattern, run before and after, with the cases in which it must decline."""

from collections import Counter

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

from ...support import error_of, fix, operators, parse, session

END = 2**63 - 1


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).uniform(0.5, 2, shape).astype(dtype)


WEIGHTS = {
    "zero": np.float32(0),
    "one": np.float32(1),
    "two": np.float32(2),
    "yes": np.True_,
    "no": np.False_,
    "first": np.int64(0),
    "last": np.int64(-1),
    "three": np.int64(3),
    "zeros": np.zeros(4, np.float32),
    "ones": np.ones((2, 1, 1, 4), np.float32),
    "minus": -np.zeros(4, np.float32),
    "nearly": np.float32([1, 1, 1, 2]),
    "w": noise(6, 4, 3, 3) - 1,
    "grouped": noise(6, 2, 3, 3) - 1,
    "back": noise(4, 3, 2, 2) - 1,
    "wide": noise(4, 6, 2, 2) - 1,
    "m": noise(4, 6) - 1,
    "mt": noise(6, 4) - 1,
    "table": noise(3, 6),
    "channels": noise(6, 1, 1),
    "holed": np.float32([1, 2, 0, 4, 5, 6]).reshape(6, 1, 1),
    "row": noise(3),
    **dict(zip(["b", "g", "h", "mean", "var"], noise(5, 6), strict=True)),
}
IMAGE, ROWS, CUBE = "float[n,4,5,5]", "float[n,4]", "float[n,3,4]"
NORM = "y = BatchNormalization<epsilon=0.1>(a, g, h, mean, var)"


def model_of(x, body, opset=17, outputs=("y",), **weights):
    """`[1,2]` after a comma is an int64 constant. The outputs get their types from a run."""
    while ", [" in body:
        start = body.index(", [")
        name, end = f"list{len(weights)}", body.index("]", start)
        weights[name] = np.int64([int(item) for item in body[start + 3 : end].split(",")])
        body = f"{body[:start]}, {name}{body[end + 1 :]}"
    model = parse(f"g ({x} x) => ({', '.join(outputs)}) {{ {body} }}", opset)
    del model.opset_import[1:]
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    model.graph.initializer.extend(
        from_array(np.asarray(array), name) for name, array in (WEIGHTS | weights).items() if name in words
    )
    for output, array in zip(model.graph.output, results(model, 2), strict=True):
        dtype = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        output.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, [None] * array.ndim))
    return model


def results(model, length):
    declared = model.graph.input[0].type.tensor_type
    shape = [dim.dim_value or length for dim in declared.shape.dim]
    x = (noise(*shape) * 200 - 200).astype(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
    return session(model, optimise=False).run(None, {"x": x})


def assert_simplifies(model, left, lengths=(0, 1, 2), **options):
    """`left` names the operators that remain. None means all."""
    fixed = fix(model, **options)
    assert operators(fixed) == (operators(model) if left is None else Counter(left.split()))
    assert (fixed.graph.input, fixed.graph.output) == (model.graph.input, model.graph.output)
    for length in lengths:
        for actual, expected in zip(results(fixed, length), results(model, length), strict=True):
            assert error_of(actual, expected) < 1e-5
    return fixed


CASES = [
    # Idle nodes
    (CUBE, "a = Add(minus, x) c = Mul(a, one) d = Div(c, one) e = Sub(d, zero) y = Pow(e, one)", "Identity"),
    (CUBE, "s = Shape(x) z = ConstantOfShape(s) a = Sub(x, z) k = Expand(one, s) y = Mul(k, a)", "Identity"),
    (CUBE, "y = Mul(x, ones)", None),
    ("float[3,n]", "k = Unsqueeze(one, [0]) a = Mul(x, k) y = Abs(a)", "Abs"),
    ("float[3,1]", "y = Add(x, zeros)", None),
    (CUBE, "y = Mul(x, nearly)", None),
    (CUBE, "a = Sub(zero, x) y = Div(one, a)", None),
    (CUBE, "y = Mul(x, zero)", None),
    (CUBE, "a = Less(x, two) c = And(a, yes) y = Or(no, c)", "Less"),
    (CUBE, "a = Abs(x) c = Where(yes, a, x) y = Where(no, two, c)", "Abs"),
    (CUBE, "y = Where(yes, two, x)", None),
    (CUBE, "a = Expand(x, [1,3,1]) c = Tile(a, [1,1,1]) y = Reshape(c, [-1,3,4])", "Identity"),
    (CUBE, "y = Expand(x, [1,1,3,4])", None),
    (CUBE, f"a = Slice(x, [0,0], [{END},3]) y = Slice(a, [-9], [9], [2], [1])", "Identity"),
    (CUBE, "y = Slice(x, [0], [1])", None),
    (CUBE, "y = Slice(x, [-1], [-9], [1], [-1])", None),
    (CUBE, "y = Pad(x, [0,0,0,0,0,0], two)", "Identity"),
    (CUBE, "y = Pad(x, [0,0,1,0,0,-1])", None),
    (CUBE, "y = Gather<axis=1>(x, [0,1,2])", "Identity"),
    (CUBE, "y = Gather<axis=1>(x, [0,2,1])", None),
    (CUBE, "a = Concat<axis=1>(x) c = Split<axis=1>(a) y = Sum(c)", "Identity"),
    (CUBE, "a = Dropout(x) c, mask = Dropout(a, zero, no) y = Abs(c)", "Abs"),
    (CUBE, "a, mask = Dropout(x) y = Where(mask, a, two)", None),
    (CUBE, "y = Dropout(x, zero, yes)", None),
    (CUBE, "a = Neg(x) c = Neg(a) d = Relu(c) y = Relu(d)", "Relu"),
    (CUBE, "a = Less(x, two) c = Not(a) y = Where(c, x, two)", "Less Where"),
    # Casts
    ("int32[n,4]", "a = Cast<to=7>(x) y = Cast<to=1>(a)", "Cast"),
    ("int32[n,4]", "a = Cast<to=11>(x) y = Cast<to=3>(a)", None),
    ("int32[n,4]", "a = Cast<to=3>(x) y = Cast<to=7>(a)", None),
    (CUBE, "k = CastLike(three, x) y = Add(x, k)", "Add"),
    # Views and transposes
    (CUBE, "a = Unsqueeze(x, [0]) y = Unsqueeze(a, [-1])", "Unsqueeze"),
    (CUBE, "a = Unsqueeze(x, [0,2]) y = Squeeze(a, [2,0])", "Identity"),
    (CUBE, "a = Flatten(x) c = Unsqueeze(a, [1]) y = Reshape(c, [0,4,3])", "Reshape"),
    ("float[3,n,4]", "a = Reshape(x, [-1,4]) y = Reshape(a, [0,2,2])", "Reshape"),
    ("float[n,n,4]", "a = Unsqueeze(x, [0]) y = Reshape(a, [0,0,0,2,2])", None),
    (CUBE, "s = Shape<end=1>(x) t = Concat<axis=0>(s, [12]) y = Reshape(x, t)", "Reshape"),
    (CUBE, "s = Shape<end=1>(x) t = Concat<axis=0>(s, [2], [6]) y = Reshape<allowzero=1>(x, t)", "Reshape"),
    (
        "float[n,n,2,2]",
        "s = Shape<end=2>(x) p = ReduceProd(s) t = Concat<axis=0>(p, [4]) y = Reshape(x, t)",
        "Reshape",
    ),
    (CUBE, "a = Unsqueeze(x, [0]) y = Transpose<perm=[1,2,0,3]>(a)", "Unsqueeze"),
    ("float[n,1,4]", "a = Transpose<perm=[0,2,1]>(x) y = Reshape(a, [0,2,2])", "Reshape"),
    (CUBE, "a = Transpose<perm=[0,2,1]>(x) y = Reshape(a, [0,12])", None),
    (
        CUBE,
        "a = Transpose<perm=[0,2,1]>(x) c = Reshape(a, [0,2,2,3]) y = Transpose<perm=[2,3,0,1]>(c)",
        "Reshape Transpose",
    ),
    (CUBE, "a = Transpose<perm=[0,2,1]>(x) c = Reshape(a, [0,2,6]) y = Transpose<perm=[0,2,1]>(c)", None),
    # Pieces
    (CUBE, "a = Slice(x, [1], [9]) y = Slice(a, [-1], [0], [-1], [-2])", "Slice"),
    (CUBE, "a = Slice(x, [1], [9], [2]) y = Slice(a, [0], [-1], [-1], [2])", "Slice"),
    (CUBE, "a = Slice(x, [1], [9]) y = Slice(a, [0], [-1])", None),
    (CUBE, "a = Abs(x) c = Concat<axis=2>(x, a) y = Concat<axis=-1>(a, c) z = Neg(c)", "Abs Concat"),
    (CUBE, "c = Concat<axis=2>(x, x) a = Abs(c) y = Concat<axis=2>(a, c)", None),
    (CUBE, "a = Abs(x) c = Concat<axis=2>(x, a) y = Concat<axis=-1>(a, c, x)", "Abs Concat"),
    (CUBE, "a = Concat<axis=1>(x, x) y = Concat<axis=2>(a, a)", None),
    (CUBE, "a = Slice(x, [0], [0], [1]) y = Concat<axis=1>(a, x)", "Identity"),
    (
        CUBE,
        "s = SplitToSequence<axis=2>(x, three) a = SequenceAt(s,first) c = SequenceAt(s,last) y = Sub(a, c)",
        "Split Sub",
    ),
    (CUBE, "s = SplitToSequence<axis=1>(x) y = SequenceAt(s, last)", None),
    # Reductions
    (CUBE, "a = ReduceMean<axes=[-1], keepdims=0>(x) y = Unsqueeze(a, [2])", "ReduceMean"),
    (CUBE, "a = ReduceSum(x, [1,2]) y = Squeeze(a, [-1,1])", "ReduceSum"),
    (CUBE, "a = ReduceSum<keepdims=0>(x, [1]) y = Unsqueeze(a, [2])", None),
    # Scales and shifts
    (IMAGE, f"a = Conv<pads=[1,0,1,0], strides=[2,1]>(x, w, b) {NORM}", "Conv"),
    (IMAGE, f"a = Conv<group=2>(x, grouped) {NORM}", "Conv"),
    (IMAGE, f"a = ConvTranspose<strides=[2,2]>(x, wide, b) {NORM}", "ConvTranspose"),
    (IMAGE, f"a = ConvTranspose<group=2>(x, back) {NORM}", "ConvTranspose"),
    (ROWS, f"a = Gemm<alpha=2.0, beta=3.0, transB=1>(x, mt, b) {NORM}", "Gemm"),
    (ROWS, f"a = MatMul(x, m) {NORM}", "Gemm"),
    ("float[n,6,4]", f"a = MatMul(x, m) {NORM}", None),
    (
        IMAGE,
        "a = Conv(x, w) c = Mul(channels, a) d = Sub(c, channels) e = Div(d, two) y = Add(e, one)",
        "Conv",
    ),
    (
        "float[n,6,2,2]",
        "a = BatchNormalization(x, g, h, mean, var) c = Mul(a, holed) y = Add(c, channels)",
        "BatchNormalization",
    ),
    (IMAGE, "a = Conv(x, w) y = Mul(a, row)", None),
    (IMAGE, "a = Conv(x, w) y = Div(a, holed)", None),
    (IMAGE, "a = Conv(x, w) y = Sub(channels, a)", None),
    (IMAGE, "a = Conv(x, w) c = Mul(a, two) y = Add(a, c)", None),
    (IMAGE, "a = Conv(x, w) c = Mul(a, two) d = Abs(x) e = Conv(d, w) y = Add(e, c)", None),
    (IMAGE, "a = Conv(x, w) c = Mul(a, two) s = Shape<start=1>(a) y = Expand(c, s)", "Conv"),
    (
        IMAGE,
        "q = QuantizeLinear(w, one) k = DequantizeLinear(q, one) a = Conv(x, k) y = Add(a, channels)",
        None,
    ),
    (CUBE, "a = MatMul(x, m) c = Add(b, a) d = Mul(c, g) y = Mul(two, d)", "MatMul Add"),
    (CUBE, "a = MatMul(x, m) c = Add(b, a) y = Mul(c, table)", None),
    # Layers
    (IMAGE, "a = Pad(x, [0,0,1,2,0,0,0,3]) y = Conv<pads=[1,0,0,1], strides=[2,2]>(a, w, b)", "Conv"),
    (IMAGE, 'a = Pad(x, [0,0,1,1,0,0,1,1], zero) y = Conv<auto_pad="VALID">(a, w)', "Conv"),
    (IMAGE, 'a = Pad(x, [0,0,1,1,0,0,1,1]) y = Conv<auto_pad="SAME_UPPER">(a, w)', None),
    (IMAGE, "a = Pad(x, [0,0,1,1,0,0,1,1], two) y = Conv(a, w)", None),
    (IMAGE, "a = Pad(x, [0,0,1,1,0,0,1,-1]) y = Conv(a, w)", None),
    (IMAGE, "a = Pad(x, [1,0,0,0,0,0,0,0]) y = Conv(a, w)", None),
    ("float[1,4,5,5]", 'a = Pad<mode="edge">(x, [0,0,1,1,0,0,1,1]) y = Conv(a, w)', None),
    (IMAGE, "a = Pad(x, [0,0,1,0,0,0,1,2]) y = AveragePool<kernel_shape=[3,3]>(a)", "AveragePool"),
    (IMAGE, "a = Pad(x, [0,0,1,1,0,0,1,1]) y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)", None),
    ("float[1,1,n]", "a = Pad(x, [0,0,1,0,0,1]) y = AveragePool<kernel_shape=[2]>(a)", None),
    ("float[1,4,n,n]", "a = Pad(x, [0,0,2,2,0,0,2,2]) y = Conv(a, w, b)", "Conv"),
    (IMAGE, "a = Pad(x, [0,0,2,2,0,0,2,2]) y = AveragePool<kernel_shape=[2,2]>(a)", None),
    (IMAGE, "a = Pad(x, [0,0,1,1,0,0,1,1]) y = MaxPool<kernel_shape=[2,2]>(a)", None),
    (ROWS, "a = MatMul(x, m) y = Add(b, a)", "Gemm"),
    ("float[4,n]", "t = Transpose<perm=[1,0]>(x) a = MatMul(t, m) y = Add(a, b)", "Gemm"),
    ("float[3,4]", "t = Transpose<perm=[1,0]>(x) y = Gemm(x, t)", "Gemm"),
    ("float[1,4]", "a = MatMul(x, m) y = Add(a, table)", None),
    (CUBE, "a = MatMul(x, m) y = Add(a, b)", None),
    (
        "int32[3,4]",
        "t = Transpose(x) a = MatMul(x, t) k = Cast<to=6>(two) y = Add(a, k)",
        "Transpose MatMul Add",
    ),
    ("float[2,3,4]", "a = MatMul(x, m) c = Add(b, a) y = Reshape(c, [2,3,2,3])", "Reshape Gemm Reshape"),
]


@pytest.mark.parametrize(("x", "body", "left"), CASES, ids=[body for _, body, _ in CASES])
def test_pattern(x, body, left):
    assert_simplifies(model_of(x, body), left)


@pytest.mark.parametrize(
    ("opset", "x", "body", "left"),
    [
        (7, IMAGE, f"p = Pad<pads=[0,0,1,1,0,0,1,1]>(x) a = Conv(p, w) {NORM}", "Conv"),
        (9, IMAGE, "p = Pad<pads=[0,0,1,1,0,0,1,1], value=1.0>(x) y = Conv(p, w)", None),
        (9, CUBE, "a = Slice<starts=[1], ends=[9]>(x) y = Slice<starts=[1], ends=[3], axes=[2]>(a)", "Slice"),
        (9, CUBE, "a = Pad<pads=[0,0,0,0,0,0]>(x) y, mask = Dropout<ratio=0.3>(a)", "Identity"),
        (9, ROWS, "a = MatMul(x, m) y = Mul(a, b)", "MatMul"),
        (11, CUBE, "a = ReduceSum<axes=[1], keepdims=0>(x) y = Unsqueeze<axes=[1]>(a)", "ReduceSum"),
        (11, CUBE, "a = Unsqueeze<axes=[0]>(x) y = Unsqueeze<axes=[2]>(a)", "Unsqueeze"),
        (18, IMAGE, 'a = Pad(x, [1,2], "", [-1]) y = Conv(a, w)', "Conv"),
    ],
)
def test_other_opsets(opset, x, body, left):
    assert_simplifies(model_of(x, body, opset), left)


def test_no_minus_one_stands_beside_a_size_that_may_be_zero():
    body = """s = Shape<end=1>(x) t = Shape<start=1>(x) p = ReduceProd(t)
        u = Concat<axis=0>(s, p) y = Reshape(x, u)"""
    assert_simplifies(model_of("float[n,n,4]", body), None)


def test_a_layer_whose_result_is_an_output_stays():
    assert_simplifies(model_of(IMAGE, f"a = Conv(x, w) {NORM}", outputs=("a", "y")), None)


@pytest.mark.parametrize("read", ["r = Neg(a)", "r = Mul(a, two)"])
def test_a_layer_that_a_subgraph_reads_stays_outside_it(read):
    sides = (
        f"then_branch = t () => (float[] r) {{ {read} }}, else_branch = e () => (float[] s) {{ s = Abs(x) }}"
    )
    body = f"a = Conv<pads=[1,1,1,1]>(x, w) k = ReduceMax(x) c = Less(k, two) y = If(c) <{sides}>"
    assert_simplifies(model_of(IMAGE, body, w=noise(4, 4, 3, 3)), None, lengths=[1])


def test_a_weight_that_is_an_input_is_not_scaled():
    model = model_of(IMAGE, f"a = Conv(x, w) {NORM}")
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, WEIGHTS["w"].shape))
    assert_simplifies(model, None)


@pytest.mark.parametrize(("opset", "mode", "extra"), [(15, "<training_mode=1>", 2), (9, "", 4)])
def test_batch_norm_in_training_stays(opset, mode, extra):
    statistics = ", ".join(f"s{index}" for index in range(extra))
    body = f"a = Conv(x, w) y, {statistics} = BatchNormalization{mode}(a, g, h, mean, var)"
    assert_simplifies(model_of(IMAGE, body, opset), None, lengths=[2])


@pytest.mark.parametrize(("weight", "factor", "left"), [(1, 4, 1), (300, 300, 2), (1e-3, 1e-3, 2)])
def test_float16_weights_stay_in_range(weight, factor, left):
    weights = {"w": np.full((1, 1, 1), weight, np.float16), "k": np.float16(factor)}
    assert len(fix(model_of("float16[1,1,2]", "a = Conv(x, w) y = Mul(a, k)", **weights)).graph.node) == left


def test_a_layer_keeps_its_name_and_notes():
    model = model_of(IMAGE, f"p = Pad(x, [0,0,1,1,0,0,1,1]) a = Conv(p, w) c{NORM[1:]} y = Relu(c)")
    model.ir_version, conv = 10, model.graph.node[1]
    conv.name, conv.doc_string = "stem", "the first layer"
    conv.metadata_props.add(key="source", value="net.py")
    kept = assert_simplifies(model, "Conv Relu").graph.node[0]
    assert (kept.name, kept.doc_string, kept.metadata_props) == ("stem", conv.doc_string, conv.metadata_props)
    assert (kept.input[1], kept.output) == ("w", ["c"])


def test_no_pattern_brings_in_an_operator_that_the_target_lacks():
    assert_simplifies(model_of(ROWS, "a = MatMul(x, m) y = Add(a, b)"), None, lower=["Gemm"])


def test_a_large_constant_is_not_read_to_see_whether_it_is_zero():
    assert_simplifies(model_of("float[200,200]", "y = Add(x, k)", k=np.zeros((200, 200), np.float32)), None)


def test_a_long_chain_of_concats_is_joined_in_stretches():
    links = " ".join(f"c{index + 1} = Concat<axis=1>(c{index}, x)" for index in range(310))
    assert_simplifies(model_of(ROWS, f"c0 = Abs(x) {links} y = Neg(c310)"), "Abs Neg" + " Concat" * 10)


def test_an_empty_tensor_takes_any_size_beside_its_zero():
    body = """s = Shape<start=1>(x) k = Min(s, [1]) far = Mul(k, [-4])
        rows = Add(far, [7]) t = Concat<axis=0>(rows, [0]) y = Reshape(x, t)"""
    assert_simplifies(model_of("float[3,n]", body), None)


def test_a_size_is_inferred_beside_multiples_of_the_others():
    body = """s = Shape<end=1>(x) t = Shape<start=2>(x) rows = Mul(s, [2]) columns = Mul(t, [2])
        u = Concat<axis=0>(rows, [2,2], columns) a = Reshape(x, u)
        v = Concat<axis=0>(rows, [-1,2,1], columns) y = Reshape(a, v)"""
    left = "Shape Shape Mul Mul Concat Reshape"
    assert_simplifies(model_of("float[n,16,n]", body), left, lengths=[1, 2])
