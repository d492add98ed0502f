"""`check`: what is decided now, what becomes a guard, and that a guard fails where it should."""

import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import graphfix
from graphfix.command import main
from graphfix.language import Tensor, check, cond, loop, op, pattern, rule, tensor

from ...support import fix, operators, parse, run


@rule("acme::Blocks")
def blocks(x: Tensor) -> Tensor:
    check(x.shape[-1] % 8 == 0, "the width must be whole blocks")
    return x


@rule("acme::Root")
def root(x: Tensor) -> Tensor:
    check(x >= 0, "the operand must not be negative")
    return op.Sqrt(x)


def model(node="Blocks", shape="batch,width", kind="float", opset=17):
    return parse(f"g ({kind}[{shape}] x) => ({kind}[{shape}] y) {{ y = acme.{node}(x) }}", opset)


def ones(*shape):
    return np.ones(shape, np.float32)


def assert_fails(fixed, *inputs, text):
    for optimise in (False, True):
        with pytest.raises(Exception, match=f"guard: holds for .*{text}"):
            run(fixed, *inputs, optimise=optimise)


@pytest.mark.parametrize("opset", [10, 13, 21])
@pytest.mark.parametrize("fold", [True, False])
def test_a_guard_on_a_size_fails_outside_its_domain_and_says_why(opset, fold):
    fixed = fix(model(opset=opset), rules=blocks, fold=fold)
    for batch in (0, 1, 3):
        np.testing.assert_array_equal(run(fixed, ones(batch, 16))[0], ones(batch, 16))
        assert_fails(fixed, ones(batch, 12), text=r"width % 8 == 0 \(the width must be whole blocks, at y\)")


@pytest.mark.parametrize("opset", [10, 13, 21])
def test_a_guard_on_values_is_on_every_element(opset):
    fixed = fix(model("Root", opset=opset), rules=root)
    np.testing.assert_array_equal(run(fixed, ones(2, 3) * 4)[0], ones(2, 3) * 2)
    assert run(fixed, ones(0, 3))[0].shape == (0, 3)
    assert_fails(fixed, np.float32([[1, -1]]), text="must not be negative")


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("float", np.float32([-0.0, np.nan, np.inf, 1e-42])),
        ("double", np.float64([-0.0, np.nan, -np.inf, 1e-320])),
        ("float16", np.float16([-0.0, 1, 65504, 1e-7])),
        ("int64", np.int64([-(2**63), 2**63 - 1, 0, 2**53 + 1])),
        ("uint64", np.uint64([2**64 - 1, 2**63, 0, 1])),
        ("int8", np.int8([-128, 127, 0, 1])),
        ("bool", np.bool_([1, 0, 0, 1])),
    ],
)
def test_a_guard_changes_no_bit_of_an_output(kind, values):
    fixed = fix(model(shape="width", kind=kind), rules=blocks)
    assert run(fixed, np.tile(values, 2))[0].tobytes() == np.tile(values, 2).tobytes()
    assert_fails(fixed, values, text="width")


@pytest.mark.parametrize("result", [0, False, 0.0])
def test_a_constant_result_is_guarded_too(result):
    @rule("acme::Blocks")
    def constant(x: Tensor):
        check(x.shape[0] < 4, "it must be short")
        return result

    kind = {int: "int64", bool: "bool", float: "float"}[type(result)]
    fixed = fix(parse(f"g (float[n] x) => ({kind} y) {{ y = acme.Blocks(x) }}"), rules=constant)
    assert run(fixed, ones(3))[0] == result
    assert_fails(fixed, ones(4), text="n < 4")


def test_a_static_model_has_no_guard_on_sizes_or_is_refused():
    result = graphfix.convert(model(shape="2,16"), rules=blocks)
    assert (result.report.domain, set(operators(result.model))) == ([], {"Identity"})
    with pytest.raises(graphfix.UnresolvedError, match="the width must be whole blocks"):
        graphfix.fix(model(shape="2,12"), rules=blocks)


def test_a_later_run_knows_a_guard_and_decides_it_by_pinned_sizes():
    first = graphfix.convert(model(), rules=blocks)
    assert first.report.domain == ["holds for width % 8 == 0 (the width must be whole blocks, at y)"]
    for options in ({}, {"opset": 11}, {"opset": 23}, {"target": "opencv"}):
        again = graphfix.convert(first.model, **options)
        assert again.report.domain == first.report.domain
        assert_fails(again.model, ones(1, 4), text="width")
    pinned = graphfix.convert(first.model, input_shapes={"x": (None, 24)})
    assert (pinned.report.domain, set(operators(pinned.model))) == ([], {"Identity"})
    with pytest.raises(graphfix.GraphFixError, match=r"only holds for width % 8 == 0 .* never so"):
        graphfix.fix(first.model, input_shapes={"x": (None, 12)})


def test_guards_are_shared_and_none_displaces_another():
    text = "g (float[a,b] x) => (float[a,b] y) { p = acme.Blocks(x) q = acme.Root(p) y = acme.Blocks(q) }"
    result = graphfix.convert(fix(parse(text), rules=[blocks, root]))
    assert operators(result.model)["Reshape"] == len(result.report.domain) == 2
    assert_fails(result.model, ones(1, 3), text="b % 8")
    assert_fails(result.model, -ones(1, 8), text="negative")


def test_a_guard_in_a_branch_or_a_loop_acts_only_where_that_runs():
    @rule("acme::Blocks")
    def nested(x: Tensor) -> Tensor:
        y = cond(x.shape[0] > 1, lambda: blocks(x), lambda: x)
        return loop(x.shape[0], lambda _, state: root(state - 1), y)

    result = graphfix.convert(fix(model(), rules=nested))
    in_branch, in_loop = sorted(result.report.domain, key=lambda text: "loop" in text)
    assert in_branch.startswith("holds for batch <= 1 or width % 8 == 0 (")
    assert in_loop.endswith("), in each step of its loop")
    assert graphfix.guards(result.model) == result.report.domain
    np.testing.assert_array_equal(run(result.model, ones(1, 3) * 5)[0], ones(1, 3) * 2)
    np.testing.assert_array_equal(run(result.model, ones(2, 8) * 5)[0], ones(2, 8))
    assert_fails(result.model, ones(2, 3) * 5, text="width")
    assert_fails(result.model, ones(4, 8) * 5, text="negative")


def test_a_guard_in_a_function_is_inlined_with_it():
    text = """g (float[n] x) => (float[n] y) { y = local.f(x) }
    <domain: "local", opset_import: ["": 17, "acme": 1]> f (a) => (b) { b = acme.Blocks(a) }"""
    assert_fails(fix(parse(text), rules=blocks), ones(3), text="n % 8")


def test_an_index_from_the_back_that_is_out_of_range_fails():
    fixed = fix(
        parse("g (float[n] x) => (float y) { y = acme.F(x) }"), rules=rule("acme::F")(lambda x: x[-3])
    )
    assert run(fixed, np.float32([1, 2, 3, 4]))[0] == 2
    with pytest.raises(Exception, match="out of data bounds"):
        run(fixed, np.float32([1, 2]))


def test_a_constant_takes_a_run_time_shape():
    column = rule("acme::F")(lambda x: tensor(np.arange(4.0, dtype=np.float32)).reshape(x.shape[0], 1))
    fixed = fix(parse("g (float[n] x) => (float[n,1] y) { y = acme.F(x) }", 13), rules=column)
    assert run(fixed, ones(4))[0].tolist() == [[0], [1], [2], [3]]


def test_a_pattern_declines_where_it_would_need_a_guard():
    @pattern(lambda x: op.Abs(x))
    def positive(x: Tensor) -> Tensor:
        check(x >= 0, "it must not be negative")
        return x

    assert "Abs" in operators(fix(parse("g (float[n] x) => (float[n] y) { y = Abs(x) }"), rules=positive))


@pytest.mark.parametrize(
    ("condition", "text"),
    [
        (lambda x, y: x.shape[0] == y.shape[0], "x.shape[0] == y.shape[0]"),
        (lambda x, y: x.shape[2] != 1, "x.shape[2] != 1"),
        (lambda x, y: x.pad(1, 1, 2).shape[1] <= 2 * y.shape[0], "height + 3 <= 2 * batch"),
        (lambda x, y: x[:, ::2].shape[1] > 3, "(height + 1) // 2 > 3"),
        (lambda x, y: op.Ceil(x.shape[1] / 8) < 2.5, "ceil(height / 8.0) < 2.5"),
        (lambda x, y: (x.shape[1] > 2) | (y.amax() < 1), "height > 2 or max(y) < 1.0"),
        (lambda x, y: y > 0, "all(y > 0.0)"),
        (lambda x, y: op.Tanh(y).sum() > 0, "sum(tanh(y)) > 0.0"),
        (lambda x, y: op.Softsign(y).sum() > 0, "sum(<z/Softsign>) > 0.0"),
        (lambda x, y: op.NonZero(y).shape[1] % 2 == 0, "<z/NonZero>.shape[1] % 2 == 0"),
        (lambda x, y: x[:, 2:].shape[1] < 9, "max(height - 2, 0) < 9"),
        (lambda x, y: x[:, :64].shape[1] == y.shape[0], "min(height, 64) == batch"),
        (lambda x, y: x[:, ::2][:, ::2].shape[1] % 7 == 0, "(height + 3) // 4 % 7 == 0"),
        (lambda x, y: x.pad(1, 0, x.shape[1] % 3).shape[1] > 8, "height + height % 3 > 8"),
        (lambda x, y: ~((x.shape[1] > 2) | (x.shape[1] < y.shape[0])), "height <= 2 and height >= batch"),
        (
            lambda x, y: cond(x.shape[1] > 4, lambda: x[:, :2], lambda: x.pad(1, 1, 1)).shape[1] < 4,
            "(2 if height >= 5 else height + 2) < 4",
        ),
    ],
)
@pytest.mark.parametrize("opset", [11, 17])
def test_the_domain_is_stated_in_the_users_names(condition, text, opset):
    @rule("acme::F")
    def f(x: Tensor, y: Tensor) -> Tensor:
        check(condition(x, y), "why")
        return y

    source = parse(
        "g (float[batch,height,?] x, float[batch] y) => (float[batch] z) { z = acme.F(x, y) }", opset
    )
    assert graphfix.analyze(source, rules=f).domain == [f"holds for {text} (why, at z)"]


def test_a_broadcast_size_is_stated_alike_in_every_run():
    source = parse("""g (float[a] x, float[b] y, float[c] z) => (float[n] w) {
        s = Sum(z, x, y)
        w = acme.Blocks(s) }""")
    for _ in range(5):
        (domain,) = graphfix.analyze(source, rules=blocks).domain
        assert domain.startswith("holds for broadcast(a, b, c) % 8 == 0")


def test_the_summary_and_the_report_state_the_domain(tmp_path):
    onnx.save(model(), source := tmp_path / "in.onnx")
    (rules := tmp_path / "rules.py").write_text(
        "from graphfix.language import check, rule\n"
        "@rule('acme::Blocks')\ndef f(x):\n    check(x.shape[1] % 8 == 0, 'blocks')\n    return x\n"
    )
    arguments = [source, tmp_path / "out.onnx", "--rules", rules, "--report", report := tmp_path / "r.json"]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert (result.exit_code, "holds for width % 8 == 0 (blocks, at y)" in result.output) == (0, True)
    assert json.loads(report.read_text())["domain"] == ["holds for width % 8 == 0 (blocks, at y)"]


@pytest.mark.parametrize(
    "nodes",
    [
        "a = acme.Root(x)  y = acme.Unknown(a)",
        """y = If(c) <then_branch = t () => (r) { a = acme.Root(x)  r = acme.Unknown(a) },
                      else_branch = e () => (s) { s = Neg(x) }>""",
    ],
)
def test_an_unresolved_node_is_named_although_no_output_can_carry_the_guard(nodes):
    with pytest.raises(graphfix.UnresolvedError, match=r"has no rule.*\n  acme::Unknown"):
        graphfix.fix(parse(f"g (float[N] x, bool c) => (y) {{ {nodes} }}"), rules=[root])
