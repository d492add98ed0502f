import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array

import graphfix
from graphfix.language import Tensor, alone, either, named, op, pattern, sizes

from ...support import fix, operators, parse, run

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32) * 100


def model_of(body, output="float[a,b,c]", opset=17, **weights):
    model = parse(f"g (float[n,3,4] x) => ({output} y) {{ {body} }}", opset)
    del model.opset_import[1:]
    model.graph.initializer.extend(from_array(array, name) for name, array in weights.items())
    return model


CASES = {
    "constants": ("a = Constant<value_float=2.5>() b = Mul(a, a) y = Add(x, b)", {"Add": 1}),
    "shape arithmetic": (
        "s = Shape<start=1>(x) p = ReduceProd(s) f = Cast<to=1>(p) y = Mul(x, f)",
        {"Mul": 1},
    ),
    "duplicates": (
        "a = Relu(x) b = Relu(x) c = Neg(a) d = Neg(b) y = Add(c, d)",
        {"Relu": 1, "Neg": 1, "Add": 1},
    ),
    "different attributes": (
        "a = Softmax<axis=0>(x) b = Softmax<axis=1>(x) y = Add(a, b)",
        {"Softmax": 2, "Add": 1},
    ),
    "dead nodes": ("a = Relu(x) b = Neg(a) y = Abs(x)", {"Abs": 1}),
    "identities": ("a = Identity(x) b = Relu(a) y = Identity(b)", {"Relu": 1}),
    "input as output": ("a = Identity(x) y = Identity(a)", {"Identity": 1}),
    "transposes cancel": (
        "a = Transpose<perm=[1,2,0]>(x) b = Transpose<perm=[2,0,1]>(a) y = Relu(b)",
        {"Relu": 1},
    ),
    "transposes merge": ("a = Transpose<perm=[1,2,0]>(x) y = Transpose(a)", {"Transpose": 1}),
    "idle cast": ("a = Cast<to=1>(x) y = Relu(a)", {"Relu": 1}),
    "cast through double": ("a = Cast<to=11>(x) b = Cast<to=1>(a) y = Relu(b)", {"Relu": 1}),
    "cast through half": ("a = Cast<to=10>(x) y = Cast<to=1>(a)", {"Cast": 2}),
    "cast through int": ("a = Cast<to=7>(x) y = Cast<to=1>(a)", {"Cast": 2}),
    "indices of a constant": (
        """m = Constant<value_ints=[1, 0, 2]>() i = NonZero(m) k = Cast<to=1>(i) t = ReduceSum(k)
        y = Add(x, t)""",
        {"Add": 1},
    ),
    "known branch": (
        """s = Shape<start=2>(x) k = Constant<value_ints=[4]>() c = Equal(s, k)
        y = If(c) <then_branch = t () => (float[a,b,c] r) { r = Relu(x) },
                   else_branch = e () => (float[a,b,c] r) { r = Neg(x) }>""",
        {"Relu": 1},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_simplifies_without_changing_the_result(name):
    model = model_of(CASES[name][0])
    fixed = fix(model)
    assert operators(fixed) == CASES[name][1]
    np.testing.assert_array_equal(run(fixed, X), run(model, X))
    assert (fixed.graph.input, fixed.graph.output) == (model.graph.input, model.graph.output)


@pytest.mark.parametrize("name", CASES)
def test_no_fold_leaves_a_standard_model_as_it_is(name):
    model = model_of(CASES[name][0])
    assert graphfix.fix(model, fold=False) == model


def test_random_nodes_are_neither_folded_nor_merged():
    body = """a = RandomNormal<shape=[4]>() b = RandomNormal<shape=[4]>() c = RandomUniformLike(w)
        on = Constant<value=bool {1}>() d = Dropout(w, "", on) y = Sum(x, a, b, c, d)"""
    model = model_of(body, w=X[0, 0])
    assert operators(fix(model)) == operators(model) - operators(model_of("y = Constant<value_int=1>()"))


def test_quantisation_is_not_folded():
    body = "q = QuantizeLinear(w, s) d = DequantizeLinear(q, s) y = Add(x, d)"
    model = model_of(body, w=X[0], s=np.array(0.5, np.float32))
    assert operators(fix(model)) == operators(model)


@pytest.mark.parametrize("ir_version", [3, 8])
def test_an_initializer_that_is_an_input_stays_overridable(ir_version):
    model = model_of(
        "k = Constant<value=float {2}>() m = Neg(k) a = Mul(w, m) y = Add(x, a)", opset=9, w=X[0]
    )
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [3, 4]))
    model.ir_version = ir_version
    fixed = fix(model)
    assert [value.name for value in fixed.graph.input] == ["x", "w"]
    assert (operators(fixed)["Mul"], operators(fixed)["Neg"]) == (1, 0)


@pytest.mark.parametrize(
    "body",
    [
        "s = Constant<value_ints=[100000, 100000, 100000]>() big = ConstantOfShape(s)",
        "s = Constant<value_ints=[1000, 1000]>() big = Expand(one, s)",
        "n = Constant<value_float=1e12>() big = Range(one, n, one)",
        "s = Constant<value_ints=[9, 9, 9, 9, 9, 9, 9, 9]>() big = Tile(cube, s)",
    ],
)
def test_large_result_is_not_computed(body):
    weights = {"one": np.array(1, np.float32), "cube": np.ones((2,) * 8, np.float32)}
    model = model_of(f"{body} t = ReduceMax<keepdims=0>(big) y = Add(x, t)", **weights)
    assert fix(model).ByteSize() <= model.ByteSize() + 100


def test_weights_are_folded_only_if_the_old_copy_goes():
    w = np.arange(160_000, dtype=np.float32).reshape(4, -1)
    alone = fix(model_of("t = Transpose(w) n = Neg(t) u = Transpose(n) y = MatMul(x, u)", w=w))
    shared = fix(model_of("t = Transpose(w) a = MatMul(x, w) y = MatMul(a, t)", w=w))
    assert (operators(alone), operators(shared)["Transpose"]) == ({"MatMul": 1}, 1)
    assert max(alone.ByteSize(), shared.ByteSize()) < 1.01 * w.nbytes


def test_equal_weights_are_stored_once_but_zeros_keep_their_sign():
    zeros = np.zeros(4, np.float32)
    fixed = fix(model_of("y = Sum(x, a, b, c)", a=zeros, b=zeros, c=-zeros))
    assert [tensor.name for tensor in fixed.graph.initializer] == ["a", "c"]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_by_zero_is_left_for_run_time(dtype):
    model = model_of(
        "d = Div(a, b) f = Cast<to=1>(d) y = Add(x, f)", a=np.ones(4, dtype), b=np.zeros(4, dtype)
    )
    model.graph.initializer[1].name = "zero"
    model.graph.node.insert(0, onnx.helper.make_node("Abs", ["zero"], ["b"]))
    with warnings.catch_warnings(action="ignore"):  # onnxruntime may refuse a constant zero divisor outright.
        assert operators(graphfix.fix(model))["Div"] == 1


@pattern(lambda x: 1 / op.Sqrt(x) * x)
def plain_root(x: Tensor) -> Tensor:
    return op.Sqrt(x)


@pytest.mark.parametrize(("numerator", "left"), [(1, 1), (2, 3)])
def test_users_pattern_with_a_literal_and_swapped_operands(numerator, left):
    model = model_of("s = Sqrt(x) r = Div(k, s) y = Mul(x, r)", k=np.array(numerator, np.float32))
    assert len(fix(model, rules=plain_root).graph.node) == left


def test_pattern_needs_unmentioned_attributes_to_be_defaults():
    drop = pattern(lambda x: op.LeakyRelu(op.Relu(x)))(lambda x: op.Relu(x))
    for attribute, left in [("", 1), ("<alpha=0.5>", 2)]:
        assert len(fix(model_of(f"r = Relu(x) y = LeakyRelu{attribute}(r)"), rules=drop).graph.node) == left


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        (lambda x: x.sum(), "must keep the type and shape"),
        (lambda x: op.Relu(op.Relu(x + 0)), "never stop applying"),
        (lambda x: x.no_such_method(), "AttributeError at .*test_simplify.py"),
    ],
)
def test_faulty_pattern_is_named(replacement, message):
    with pytest.raises(graphfix.RuleError, match=message):
        graphfix.fix(model_of("y = Relu(x)"), rules=pattern(lambda x: op.Relu(x))(replacement))


def test_many_small_folds_do_not_add_up_to_bloat():
    fills = " ".join(
        f"c{i} = ConstantOfShape<value=float[1] {{{i}}}>(s) r{i} = Add(c{i}, m)" for i in range(200)
    )
    total = ", ".join(f"r{i}" for i in range(200))
    model = model_of(f"s = Constant<value_ints=[1,1,4000]>() m = ReduceMax(x) {fills} y = Sum({total})")
    assert fix(model).ByteSize() < 300_000


def test_float16_that_only_overflows_between_nodes_is_not_folded():
    model = model_of("s = Mul(h, h) r = Sqrt(s) f = Cast<to=1>(r) y = Add(x, f)", h=np.float16([300]))
    np.testing.assert_array_equal(run(fix(model), X), run(model, X))


def test_patterns_that_undo_each_other_come_to_rest():
    rules = [pattern(lambda x: x + x)(lambda x: x * 2), pattern(lambda x: x * 2)(lambda x: x + x)]
    assert operators(fix(model_of("y = Add(x, x)"), rules=rules)) == {"Add": 1}


@pytest.mark.parametrize(
    ("rest", "factor", "left"),
    [
        ("y = Mul(k, p)", 3, {"MatMul": 1}),
        ("y = Mul(p, k)", [[[3]]], {"MatMul": 1, "Mul": 1}),
        ("q = Mul(p, k) y = Sub(q, p)", 3, {"MatMul": 1, "Mul": 1, "Sub": 1}),
        ("q = Mul(p, k) y = MatMul(q, w)", 3, {"MatMul": 2, "Mul": 1}),
    ],
)
def test_the_documented_pattern(tmp_path, rest, factor, left):
    page = (Path(__file__).parents[3] / "docs" / "rules.md").read_text(encoding="utf-8")
    (example,) = (
        code for code in re.findall("```python\n(.*?)```", page, re.DOTALL) if "scale_weight" in code
    )
    (file := tmp_path / "mine.py").write_text(example)
    model = model_of(f"p = MatMul(x, w) {rest}", w=X.reshape(6, 4)[:4], k=np.float32(factor))
    fixed = fix(model, rules=[file])
    assert operators(fixed) == left
    np.testing.assert_allclose(run(fixed, X), run(model, X), rtol=1e-4)


def test_what_a_patterns_variables_get():
    seen = []

    @pattern(
        lambda first, last, x, y, kind, **rest: op.Sum(
            *first, named(y, alone(either(op.Elu(x, **rest), op.Selu(x, **rest), operator=kind))), *last
        )
    )
    def watch(
        first: list[Tensor], last: list[Tensor], x: Tensor, y: Tensor, kind: str, **rest: float
    ) -> None:
        seen.append((len(first), len(last), sizes(x) == sizes(y), kind, rest))

    graphfix.fix(model_of("a = Elu(x) b = Selu<gamma=2.0>(x) c = Selu(x) y = Sum(a, c, c, b)"), rules=watch)
    assert seen == [
        (0, 3, True, "Elu", {}),
        (1, 2, True, "Selu", {}),
        (2, 1, True, "Selu", {}),
        (3, 0, True, "Selu", {"gamma": 2}),
    ]


def test_a_pattern_that_declines_leaves_nothing_behind():
    idle = pattern(lambda x: op.Relu(x))(lambda x: [op.Neg(op.Neg(x)), None][1])
    model = model_of("a = Relu(x) b = Neg(x) c = Neg(b) y = Add(a, c)")
    assert fix(model, rules=idle) == fix(model)


@pytest.mark.parametrize(("opset", "axis", "left"), [(11, 2, 1), (11, 1, 2), (13, 2, 1)])
def test_pattern_matches_an_older_operator_only_where_it_means_the_same(opset, axis, left):
    fused = pattern(lambda x, axis: op.Log(op.Softmax(x, axis=axis)))(
        lambda x, axis: op.LogSoftmax(x, axis=axis)
    )
    model = model_of(f"a = Softmax<axis={axis}>(x) y = Log(a)", opset=opset)
    fixed = fix(model, rules=fused)
    assert len(fixed.graph.node) == left
    np.testing.assert_allclose(run(fixed, X / 100), run(model, X / 100), rtol=1e-5)


@pytest.mark.parametrize(("columns", "left"), [(2**15, 1), (2**18, 0)])
def test_a_larger_model_has_room_for_larger_folds(columns, left):
    body = """s = Constant<value_ints=[2000, 1, 4]>() big = Expand(row, s) m = ReduceMax(x)
        a = Mul(big, m) y = MatMul(a, w)"""
    model = model_of(body, row=X[0, 0], w=np.ones((4, columns), np.float32))
    fixed = fix(model)
    assert operators(fixed)["Expand"] == left
    assert fixed.ByteSize() < 1.01 * model.ByteSize()


def test_a_size_that_only_the_matched_node_knows():
    model = parse("""g (float[2,3] x, float[m] e) => (float[?,?] y) <int64[1] three = {3}> {
        s = Shape(e) t = Concat<axis = 0>(s, three) a = Reshape(x, t) y = Relu(a) }""")
    x = np.ones((2, 3), np.float32)
    np.testing.assert_array_equal(run(graphfix.fix(model), x, x[:, 0])[0], x)


def test_a_model_that_is_valid_only_unsimplified():
    model = parse(
        """g (float[n,4] x, bool c) => (float[?,?] y) <int64[1] first = {0}, int64[1] two = {2}> {
        s = Shape(x) n = Gather(s, first) t = Concat<axis = 0>(n, two, two) v = Reshape(x, t)
        y = If(c) <then_branch = t () => (float[] a) { a = Flatten(v) },
                   else_branch = e () => (float[] b) { b = Gemm(v, x, x) }> }""",
        opset=13,
    )
    with pytest.warns(graphfix.GraphFixWarning, match="not simplified"):
        assert graphfix.fix(model) == model
