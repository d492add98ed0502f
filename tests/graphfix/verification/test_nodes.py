"""`--verify` of rewritten nodes against their rules' references and onnxruntime's kernels."""

from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import graphfix
from graphfix import MismatchError
from graphfix.language import Tensor, op, rule
from graphfix.sessions import open_session, run_session, session_options

from ...support import SAMPLES, parse

MS = "com.microsoft"


@pytest.fixture(autouse=True)
def without_pytorch():
    with mock.patch("graphfix.verify.why_unusable", return_value="PyTorch is not installed"):
        yield


def report_of(model, **options):
    return graphfix.convert(model, verify=True, **options).report


def model_of(text, **weights):
    model = parse(text)
    model.opset_import.add(domain=MS, version=1)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    return model


def shift(reference, sign=1, name="acme::Shift"):
    @rule(name, reference=reference)
    def shifted(x: Tensor, *, by: float = 1):
        return x + sign * by

    return shifted


SHIFTS = """g (float[N,3] x, bool c) => (float[N,3] y) {
    a = acme.Shift(x)
    b = If(c) <then_branch = t () => (r) { r = acme.Shift<by = 2.5>(a) },
               else_branch = e () => (s) { s = Neg(a) }>
    y = Sub(b, b)
}"""


def test_a_reference_gets_each_nodes_own_operands():
    def in_place(x, by):
        x += by
        return x.astype(np.float64)

    model, inputs = model_of(SHIFTS), {"c": True}
    checked = report_of(model, rules=shift(in_place), inputs=inputs, strict=True).checked
    assert checked[-1].startswith("2 rewritten nodes against the rule's reference")
    with pytest.raises(MismatchError, match=r"the rule's reference.*\n  acme::Shift at a differs by up to 2"):
        report_of(model, rules=shift(in_place, -1), inputs=inputs)
    with pytest.raises(MismatchError, match="acme::Shift at r differs"):
        report_of(model, rules=shift(lambda x, by: x + 1), inputs=inputs)


@pytest.mark.parametrize(
    ("reference", "text"),
    [
        (lambda x, by: (x + by)[:, :1], "has the shape"),
        (lambda x, by: x + by > 0, "is float32 in place of bool"),
        (lambda x, by: None, "is not given by its reference"),
    ],
)
def test_a_result_of_another_form_is_a_mismatch(reference, text):
    with pytest.raises(MismatchError, match=text):
        report_of(model_of(SHIFTS), rules=shift(reference))


def test_a_rule_that_nothing_checks_is_named():
    report = report_of(model_of(SHIFTS), rules=shift(None), inputs={"c": True})
    assert (
        "acme::Shift x2: its rule has no reference, and onnxruntime has no kernel for it"
        in report.not_checked
    )
    with pytest.warns(
        graphfix.GraphFixWarning, match="the reference for acme::Shift raised ZeroDivisionError"
    ):
        assert (
            "rewritten node" not in report_of(model_of(SHIFTS), rules=shift(lambda x, by: 1 // 0)).checked[-1]
        )


def test_the_samples_rule_has_a_reference():
    report = report_of(SAMPLES / "rot90_and_scale.onnx", rules=SAMPLES / "custom_rules.py")
    assert "against the rule's reference" in report.checked[-1]


def test_a_reference_serves_an_aten_node():
    model = model_of("g (float[N,3] x) => (float[N,3] y) { y = org.pytorch.aten.rot90(x) }")
    with pytest.raises(MismatchError, match="aten::rot90 at y"):
        report_of(model, rules=rule("aten::rot90", reference=np.rot90)(lambda x: x.transpose(0, 1)))
    right = rule("aten::rot90", reference=np.rot90)(lambda x: x.flip(1).transpose(0, 1))
    assert "1 rewritten node" in report_of(model, rules=right).checked[-1]


@pytest.mark.parametrize("last", ["Sub(a, a)", "Neg(a)", f"{MS}.BiasAdd(a, w, a)"])
def test_a_kernel_finds_a_wrong_rule_whatever_follows(last):
    text = f"g (float[N,2,3] x) => (float[N,2,3] y) {{ a = {MS}.Gelu(x) y = {last} }}"
    model = model_of(text, w=np.ones(3, np.float32))
    assert "1 rewritten node against onnxruntime's kernel" in report_of(model, lower=MS).checked[-1]
    with pytest.raises(MismatchError, match=f"onnxruntime's kernel.*\n  {MS}::Gelu at a differs"):
        report_of(model, lower=MS, rules=rule(f"{MS}::Gelu")(lambda x: op.Relu(x)))


def test_a_quantised_node_may_round_a_tie_either_way_but_nothing_else():
    def adder(rounding):
        @rule(f"{MS}::QLinearAdd")
        def add(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
            total = (a.to(np.float32) * a_scale + b.to(np.float32) * b_scale) / scale
            return rounding(total).to(np.uint8)

        return add

    text = (
        f"g (uint8[200] a, uint8[200] b) => (uint8[200] y) {{ y = {MS}.QLinearAdd(a, s, z, b, s, z, t, z) }}"
    )
    model = model_of(text, s=np.float32(1), t=np.float32(8), z=np.uint8(0))
    inputs = dict(zip("ab", np.random.default_rng(0).integers(0, 256, (2, 200), np.uint8), strict=True))
    report = report_of(model, rules=adder(lambda x: op.Floor(x + 0.5)), inputs=inputs)
    assert "hang on a rounding" in report.not_checked[0] and "1 rewritten node" in report.checked[-1]
    with pytest.raises(MismatchError, match="QLinearAdd at y differs by up to 1"):
        report_of(model, rules=adder(op.Floor), inputs=inputs)


def test_a_step_that_flips_behind_integer_inputs_is_excused_and_stated():
    def gelu(factor):
        return rule(f"{MS}::Gelu")(lambda x: op.Gelu(x) * factor)

    text = f"""g (int64[4] ids) => (float[4,8] y) {{
        rows = Gather(table, ids) a = {MS}.Gelu(rows)
        q = QuantizeLinear(a, step) b = DequantizeLinear(q, step) y = MatMul(b, w)
    }}"""
    random = np.random.default_rng(0)  # Gelu leaves these as they are, and each lies between two steps.
    table, w = np.float32(random.integers(8, 60, (2, 8)) + 0.5), np.float32(random.uniform(0.5, 1, (8, 8)))
    model = model_of(text, table=table + 100, w=w * np.eye(8, dtype=np.float32), step=np.float32(1))
    assert "differences of up to 0.00" in report_of(model, rules=gelu(1 + 2e-7)).not_checked[0]
    with pytest.raises(MismatchError, match="Gelu at a differs"):
        report_of(model, rules=gelu(1.002))


def test_a_kernels_licence_to_round_is_not_held_against_the_rule():
    model = onnx.load(SAMPLES / "decoder_4bit.onnx")
    for node in (node for node in model.graph.node if node.op_type == "MatMulNBits"):
        attributes = [x for x in node.attribute if x.name != "accuracy_level"]
        node.ClearField("attribute")
        node.attribute.extend([*attributes, onnx.helper.make_attribute("accuracy_level", 4)])
    assert len(report_of(model, lower=MS, strict=True).not_checked) == 1


def test_token_counts_are_invented():
    model = model_of(f"""g (float[B,S,32] qkv, float[B,1,P,8] k, float[B,1,P,8] v, int64[B] last, int32 total)
        => (float[B,S,16] y, float[B,1,?,8] keys, float[B,1,?,8] values) {{
        n = Cast<to = 6>(last)
        y, keys, values = {MS}.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(qkv, , , k, v, n, total)
    }}""")
    checked = report_of(model, lower=MS).checked[-1]
    assert checked.startswith("1 rewritten node against onnxruntime's kernel, on qkv: 2x40x32")


def decoder(attributes="", counts=""):
    """As onnxruntime-genai's builder declares it: the caches' width has only a name."""
    cache = "float[B,1,P,kv_cache_dim]"
    return model_of(f"""g (float[B,S,32] qkv, {cache} k, {cache} v, int32[B] last, int32 total
                           {counts and f", int32[B] {counts}"})
        => (float[B,S,16] y, float[B,1,?,kv_cache_dim] keys, float[B,1,?,kv_cache_dim] values) {{
        y, keys, values = {MS}.GroupQueryAttention<num_heads = 2, kv_num_heads = 1 {attributes}>(
            qkv, , , k, v, last, total {counts and "," * 10 + counts})
    }}""")


@pytest.mark.parametrize("lower", [MS, ()])
def test_a_named_axis_that_can_have_one_length_gets_it(lower):
    assert any("k, v: 2x1x40x8" in text for text in report_of(decoder(), lower=lower).checked)


@pytest.mark.parametrize("last", [[0, 3], [5, 6], [7, 8], [12, 30]])
def test_rows_behind_a_windowed_cache_are_not_compared(last):
    model = decoder(", sliding_window_cache = 1, local_window_size = 3")
    cache = np.random.default_rng(0).standard_normal((2, 1, 6, 8), np.float32)
    given = {"qkv": cache.reshape(2, 1, -1)[..., :32], "k": cache, "v": -cache}
    given |= {"last": last, "total": max(last) + 1}
    assert len(report_of(model, lower=MS, inputs=given, strict=True).not_checked) == 1


def test_rows_behind_the_counts_of_queries_are_not_compared():
    assert len(report_of(decoder(counts="counts"), lower=MS, strict=True).not_checked) == 1


def test_blocked_weights_are_not_fused_into_a_kernel_that_rounds():
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[N,64] x) => (float[N,8] y) {
            w = DequantizeLinear<axis = 0, block_size = 32>(q, scales)
            y = MatMul(x, w)
        }""")
    steps = random.integers(-8, 8, (64, 8)).astype(
        onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    )
    weights = {"q": steps, "scales": random.random((2, 8), np.float32)}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    x = random.standard_normal((3, 64), np.float32)
    y = run_session(open_session(model.SerializeToString(), session_options()), {"x": x})["y"]
    np.testing.assert_allclose(y, x @ (np.float32(steps) * weights["scales"].repeat(32, 0)), atol=1e-4)
