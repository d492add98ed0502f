"""Element types that a profile lacks, or takes but computes in 32 bits."""

from functools import partial
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest
import torch
from onnx import TensorProto

import graphfix
from graphfix.graph.abstract import AbstractValue
from graphfix.graph.ir import Call, Value
from graphfix.runtimes import Failure, Runtime
from graphfix.standard.kernels import has_kernel
from graphfix.standard.schemas import schema
from graphfix.targets import load_profile, standard_arguments

from ...support import assert_matches, exhaustively, operators, session
from .support import assert_same, computing_in, parse, profile, run, tensors


@pytest.fixture
def npu(tmp_path):
    return profile(tmp_path, 'dtypes = ["float32", "int32", "bool"]')


def binary(op, result="int64[n]"):
    return parse(f"(int64[n] a, int64[n] b) => ({result} y) {{ y = {op}(a, b) }}")


def pair(a, b):
    return {"a": np.array([a, 1]), "b": np.array([b, 1])}


# int64


def test_sizes_token_ids_and_indices_need_no_guard(npu):
    table = torch.randn(50, 8)

    def function(ids):
        batch, length = ids.shape
        x = table[ids] + table[torch.arange(length)]
        x = x[:, 1:].reshape(batch * (length - 1), 2, 4)
        return x.gather(2, x.argmax(2, keepdim=True)), x.topk(2).indices + length // 2

    axes = {"ids": {0: "batch", 1: "length"}}
    model = graphfix.export(function, torch.randint(50, (2, 5)), dynamic_axes=axes, target=npu)
    assert not computing_in(model, TensorProto.INT64)
    assert not [text for text in graphfix.guards(model) if "npu" in text]
    assert_matches(model, function, torch.randint(50, (3, 9)))


OVERFLOWS = [
    ("Add", (2**30, 2**29), (2**40, 2**40)),
    ("Add", (-(2**30), 5), (2**30, 2**30)),
    ("Sub", (-(2**30), 2**29), (-(2**30) - 9, 2**30)),
    ("Mul", (40001, -40003), (2**16, 2**16)),
    ("Max", (2**30 + 1, 2**30), (2**32 + 1, 5)),
    ("Div", (16000001, -3), (2**33, 2)),
    ("Pow", (3, 15), (3, 21)),
]


@pytest.mark.parametrize(("op", "inside", "outside"), OVERFLOWS)
def test_int64_in_int32_is_right_or_fails(npu, op, inside, outside):
    fixed = graphfix.fix(model := binary(op), target=npu)
    assert not computing_in(fixed, TensorProto.INT64)
    assert_same(fixed, model, **pair(*inside))
    with pytest.raises(Exception, match="npu holds int64 in 32 bits"):
        run(fixed, **pair(*outside))


@pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO is not installed")
def test_the_guards_fire_in_openvino():
    rounded = [("Div", (16000001, -3), (2**30 + 1, 3)), ("Mod", (2**24 - 1, 7), (2**24 + 1, 7))]
    with Runtime("openvino") as openvino:
        for op, inside, outside in OVERFLOWS + rounded:
            fixed = graphfix.fix(model := binary(op), target="openvino")
            ((actual,),) = openvino.run(fixed, [pair(*inside)])
            np.testing.assert_array_equal(actual, run(model, **pair(*inside))[0])
            with pytest.raises(Failure, match="guard: holds for"):
                openvino.run(fixed, [pair(*outside)])


def test_a_second_run_adds_no_guard():
    once = graphfix.fix(binary("Mul"), target="openvino")
    assert graphfix.guards(graphfix.fix(once, target="openvino")) == graphfix.guards(once) != []


def test_a_product_of_sizes_is_guarded_unless_their_bounds_suffice(npu):
    model = parse("""(float[n] x) => (int64[1] y) <int64[1] rate = {16000}, int64[1] old = {44100}> {
        n = Shape(x)
        scaled = Mul(n, rate)
        y = Div(scaled, old)
    }""")
    fixed = graphfix.fix(model, target=npu)
    assert_same(fixed, model, x=np.zeros(100_000, "f"))
    with pytest.raises(Exception, match="npu holds int64 in 32 bits"):
        run(fixed, x=np.zeros(200_000, "f"))
    bounded = graphfix.fix(model, target=npu, input_shapes={"x": [range(100_001)]})
    assert not [text for text in graphfix.guards(bounded) if "32 bits" in text]


def test_a_huge_constant_may_be_a_bound_or_a_sentinel_but_no_operand(npu):
    text = """(float[n,4] x) => (float[a,b] rest, int64[n,1] y)
        <int64[1] start = {1}, int64[1] end = {9223372036854775807}, int64 low = {-1099511627776}> {
        rest = Slice(x, start, end, start)
        top, places = TopK(x, start)
        half = Constant <value = float {0.5}> ()
        large = Greater(top, half)
        masked = Where(large, places, low)
        y = %s
    }"""
    x = np.array([[0.1, 0.2, 0.9, 0.3], [0.1, 0.2, 0.3, 0.4]], "f")
    model = parse(text % "Max(masked, start)")
    assert_same(graphfix.fix(model, target=npu), model, x=x)
    fixed = graphfix.fix(model := parse(text % "Neg(masked)"), target=npu)
    assert_same(fixed, model, x=x[:1])
    with pytest.raises(Exception, match="npu holds int64 in 32 bits"):
        run(fixed, x=x)
    with pytest.raises(graphfix.UnresolvedError, match="needs the number -1099511627776"):
        graphfix.fix(parse(text % "Add(places, low)"), target=npu)


def test_the_state_of_a_loop_is_guarded_in_each_step(npu):
    model = parse("""(int64 n, int64 x) => (int64 y) <bool go = {1}> {
        y = Loop <body = b (int64 i, bool c, int64 s) => (bool d, int64 t) {
            d = Identity(c)
            twice = Add(s, s)
            t = Add(twice, i)
        }> (n, go, x)
    }""")
    fixed = graphfix.fix(model, target=npu)
    assert computing_in(fixed, TensorProto.INT64) == set()
    assert_same(fixed, model, n=np.array(20), x=np.array(3))
    with pytest.raises(Exception, match="npu holds int64 in 32 bits"):
        run(fixed, n=np.array(40), x=np.array(3))


@pytest.mark.parametrize(("has", "large"), [("int32", 2**16), ("float32", 2**12 + 1)])
def test_a_limit_on_the_types_of_one_operator(tmp_path, has, large):
    products = '["CumProd", "Einsum", "Gemm", "MatMul", "Mul", "PRelu", "ReduceProd"]'
    target = profile(tmp_path, f'[[limits]]\noperators = {products}\ndtypes = ["{has}", "float32"]')
    fixed = graphfix.fix(model := binary("Mul"), target=target)
    assert "Mul" not in computing_in(fixed, TensorProto.INT64)
    assert_same(fixed, model, **pair(-4000, 4001))
    with pytest.raises(Exception, match=f"npu has Mul only in {has}"):
        run(fixed, **pair(large, large))


def test_constant_sizes_and_indices_need_no_integer_type(tmp_path):
    model = parse("""(float[2,6] x) => (float[3,2] y) <int64[3] shape = {2,3,2}, int64 i = {1}> {
        z = Reshape(x, shape)
        y = Gather(z, i)
    }""")
    fixed = graphfix.fix(model, target=profile(tmp_path, 'dtypes = ["float32"]'))
    assert_same(fixed, model, x=np.random.rand(2, 6).astype("f"))


# Narrow types


@pytest.mark.parametrize("stride", [257, exhaustively(1)])
def test_bfloat16_is_rounded_as_it_would_be(npu, stride):
    model = parse("(float[n] x) => (float[n] y) { z = Cast <to = 16> (x)  y = Cast <to = 1> (z) }")
    fixed = graphfix.fix(model, target=npu)
    assert TensorProto.BFLOAT16 not in {dtype for dtype, _ in tensors(fixed).values()}
    high = np.array([*range(0, 2**16, stride), 0x7F7F, 0x7F80, 0xFF80, 0x8000], np.uint32) << 16
    x = (high[:, None] | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view("f").ravel()
    with np.errstate(invalid="ignore"):
        x = x[(x == 0) | ~(abs(x) < np.finfo("f").tiny)]
        np.testing.assert_array_equal(run(fixed, x=x)[0], x.astype(ml_dtypes.bfloat16).astype("f"))


def test_each_step_in_bfloat16_is_rounded(npu):
    weight = torch.randn(64).bfloat16()

    def function(x):
        y = x.bfloat16() * weight
        return ((y + 16) - 16).float()

    model = graphfix.export(function, x := torch.randn(9, 64), target=npu, verify=False)
    assert TensorProto.BFLOAT16 not in {dtype for dtype, _ in tensors(model).values()}
    assert_matches(model, function, x, tolerance=0)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_small_integers_wrap_round_in_int32(npu, dtype):
    model = parse(f"({dtype}[n] a, {dtype}[n] b) => ({dtype}[n] y) {{ c = Mul(a, b)  y = Div(c, b) }}")
    fixed, limits = graphfix.fix(model, target=npu), np.iinfo(dtype)
    assert not computing_in(fixed, model.graph.input[0].type.tensor_type.elem_type)
    a = np.array([limits.min, limits.max, 100, 3], dtype)
    assert_same(fixed, model, a=a, b=np.array([3, 7, 100, 5], dtype))


# float64


def scaled_size(factor, op="Mul"):
    return parse(f"""(float[n] x) => (int64[1] y) <double factor = {{{factor}}}> {{
        n = Shape(x)
        wide = Cast <to = 11> (n)
        scaled = {op}(wide, factor)
        y = Cast <to = 7> (scaled)
    }}""")


@pytest.mark.parametrize(("factor", "op"), [(1.5, "Mul"), (8.0, "Div"), (7.0, "Div")])
def test_float64_arithmetic_on_sizes_is_exact_in_float32(npu, factor, op):
    fixed = graphfix.fix(model := scaled_size(factor, op), target=npu)
    assert TensorProto.DOUBLE not in {dtype for dtype, _ in tensors(fixed).values()}
    for n in (0, 7, 48, 49, 1_000_001):
        assert_same(fixed, model, x=np.zeros(n, "f"))


@pytest.mark.parametrize("factor", [0.7, 0.29, 1.1, 1 / 3, 2.3])
def test_a_size_times_a_decimal_is_rounded_as_in_float64(npu, factor):
    runner = session(graphfix.fix(scaled_size(factor), target=npu))
    lengths = [*range(200), *range(0, 30_000, 30), *range(0, 30_000, 100)]
    found = [runner.run(None, {"x": np.empty(n, "f")})[0].item() for n in lengths]
    assert found == [int(n * factor) for n in lengths]


def test_a_rounded_float64_fails_at_the_edge_of_an_integer(npu):
    fixed = graphfix.fix(model := scaled_size(0.7, "Div"), target=npu)
    assert_same(fixed, model, x=np.zeros(20, "f"))
    with pytest.raises(Exception, match="npu has no float64"):
        run(fixed, x=np.zeros(21, "f"))


def doubles(steps, result="float"):
    text = (
        f"(float[n] x) => ({result}[n] y) <double c = {{100000001.0}}> {{ w = Cast <to = 11> (x) {steps} }}"
    )
    return parse(text)


def test_float64_that_ends_in_float32_is_right_to_rounding(npu):
    model = doubles("a = Mul(w, w)  b = Add(a, a)  d = Div(a, c)  y = Cast <to = 1> (d)")
    fixed = graphfix.fix(model, target=npu)
    assert_same(fixed, model, 1e-6, x=np.array([0, 3.3, -1e9], "f"))
    with pytest.raises(Exception, match="npu has no float64"):  # The square is beyond float32.
        run(fixed, x=np.array([1e20], "f"))


@pytest.mark.parametrize("target", [None, "openvino", "tensorrt"])
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (doubles("a = Add(w, c)  b = Sub(a, c)  y = Cast <to = 1> (b)"), "it may cancel"),
        (doubles("y = Sqrt(w)", "double"), "it would round a float64 output"),
        (doubles("a = Mul(w, c)  b = Sin(a)  y = Cast <to = 1> (b)"), "nothing bounds the error"),
    ],
    ids=["cancellation", "output", "large angle"],
)
def test_float64_that_float32_cannot_stand_in_for_is_refused(npu, target, model, cause):
    with pytest.raises(graphfix.UnresolvedError, match=f"float32 is not exact here, as {cause}"):
        graphfix.fix(model, target=target or npu)


@pytest.mark.parametrize(
    ("steps", "small", "wrong"),
    [
        ("i = Cast <to = 7> (x)  j = Mul(i, i)  a = CastLike(j, w)", 5, 4097),
        ("k = Constant <value = double {1000000}> ()  v = Cast <to = 11> (w)  a = Add(v, k)", 0.5, 0.999),
    ],
    ids=["CastLike", "idle Cast"],
)
def test_casts_that_simplifying_would_remove_are_guarded_too(tmp_path, steps, small, wrong):
    model = doubles(f"{steps}  y = Cast <to = 7> (a)", "int64")
    target = profile(tmp_path, 'computes_in = { float64 = "float32" }')
    fixed = graphfix.fix(model, target=target, fold=False)
    assert_same(fixed, model, x=np.array([small], "f"))
    with pytest.raises(Exception, match="computes float64 in float32"):
        run(fixed, x=np.array([wrong], "f"))


def test_keep_accepts_the_rounding():
    assert "Sqrt" in operators(graphfix.fix(doubles("y = Sqrt(w)", "double"), target="openvino", keep="Sqrt"))


def test_onnxruntime_gets_no_float64_grid_sample_before_opset_20():
    model = parse("(double[1,1,3,3] x, double[1,2,2,2] g) => (double[1,1,2,2] y) { y = GridSample(x, g) }")
    x, grid = torch.rand(1, 1, 3, 3).double(), torch.rand(1, 2, 2, 2).double()
    fixed = graphfix.fix(model, target="onnxruntime", strict=True)
    assert_matches(fixed, partial(torch.nn.functional.grid_sample, align_corners=False), x, grid)


def test_onnxruntime_s_profile_bars_bfloat16_wherever_it_has_no_kernel():
    limits, missed = load_profile("onnxruntime"), []
    half = AbstractValue(TensorProto.BFLOAT16)
    for name in sorted(standard_arguments().keys() - {"Cast", "CastLike"}):
        if (signature := schema(name, 21)) and signature.inputs and signature.inputs[0].holds(half):
            call = Call(name, 21, [Value("x", half)])
            if not has_kernel(call, ()) and not limits.why_illegal(call, signature, ()):
                missed.append(name)
    assert not missed
    steps = "a = Cast <to = 16> (x)  b = MatMul(a, a)  c = Tanh(b)  y = Cast <to = 1> (c)"
    fixed = graphfix.fix(parse(f"(float[2,2] x) => (float[2,2] y) {{ {steps} }}"), target="onnxruntime")
    assert_matches(
        fixed, lambda x: (x.bfloat16() @ x.bfloat16()).tanh().float(), torch.rand(2, 2), tolerance=1e-2
    )


def test_a_model_with_unresolved_nodes_is_guarded_too():
    model = parse("(int64[n] a, float[n] x) => (int64[n] y, float[n] z) { y = Add(a, a)  z = acme.Odd(x) }")
    model.opset_import.add(domain="acme", version=1)
    with pytest.warns(graphfix.GraphFixWarning, match="unresolved node"):
        result = graphfix.convert(model, target="openvino", keep_unresolved=True)
    assert [text for text in result.report.domain if "holds int64 in 32 bits" in text]
