"""The skeleton that is offered for an operator without a rule."""

import ast
from unittest import mock

import numpy as np
import onnx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import graphfix
from graphfix.engine.rules import RuleSet

from ...support import SAMPLES, parse, run
from ..files.support import command

NASTY = [
    "lambda",
    "None",
    "rule",
    "Tensor",
    "x",
    "attributes",
    "__debug__",
    "a b",
    "ﬁ",
    "--keep x",
    "\\",
    "\u2028",
]
NASTY += ['")\nimport os  # ', "'''", '"""', "\r", "\0", "\x1b[2J", "graphfix::Assert", "9"]
names = st.sampled_from(NASTY) | st.text(st.characters(codec="utf-8"), min_size=1, max_size=8)


def completed(skeleton, result):
    """The rule, with a body."""
    scope = {}
    exec(skeleton.replace("    raise NotImplementedError\n", f"    return {result}\n"), scope)
    return list(scope.values())[-1]


def test_it_can_be_pasted_from_the_command(tmp_path):
    for arguments in ([], [tmp_path / "out.onnx"]):
        output = command(SAMPLES / "rot90_and_scale.onnx", *arguments, code=1)
        assert "def rot90_and_scale(x: Tensor, *, clockwise: str, k: int, scale: float) -> Tensor:" in output
    code = output[output.index("# To start") :].replace("raise NotImplementedError", "return x * scale")
    (tmp_path / "mine.py").write_text(code)
    command(SAMPLES / "rot90_and_scale.onnx", "--rules", tmp_path / "mine.py")


def test_one_signature_takes_every_node_of_the_operator():
    model = parse("""g (float[2] x) => (float[2] y) {
        a, b = acme.Mix<sizes = [1, 2], gain = 2>(x, , x)
        y = acme.Mix<table = float[1] {1}, gain = 0.5, names = ["a"]>(a)
    }""")
    with pytest.raises(graphfix.UnresolvedError) as caught:
        graphfix.fix(model)
    skeleton = caught.value.report.problems[0].skeleton
    assert skeleton in caught.value.__notes__[0]
    assert ast.unparse(ast.parse(skeleton).body[1]).splitlines()[1] == (
        "def acme_mix(x: Tensor, x1: Tensor | None=None, x2: Tensor | None=None, *, gain: float | int, "
        "names: list[str] | None=None, sizes: list[int] | None=None, table: Tensor | None=None) "
        "-> tuple[Tensor, Tensor]:"
    )
    fixed = graphfix.fix(model, rules=completed(skeleton, "x * gain, x"))
    np.testing.assert_array_equal(run(fixed, np.float32([1, 3]))[0], [1, 3])


@pytest.mark.parametrize(
    ("node", "signature"),
    [
        ("com.microsoft.SparseToDenseMatMul<transA = 1>(x, x)", "(a: Tensor, b: Tensor, *, transA: int)"),
        ("org.pytorch.aten.linalg_vector_norm(x, two, axes)", "(x: Tensor, ord: float, dim: list[int])"),
    ],
)
def test_it_has_the_names_and_types_of_a_schema(node, signature):
    model = parse(
        f"g (float[2,2] x) => (float[?,?] y) <int64 two = {{2}}, int64[1] axes = {{0}}> {{ y = {node} }}"
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    with mock.patch("graphfix.api.load_rules", return_value=RuleSet()):
        assert signature in graphfix.analyze(model, lower="com.microsoft").problems[0].skeleton


@settings(deadline=None)
@given(names, st.lists(names, max_size=4, unique=True))
@example("if", NASTY)
def test_text_from_the_file_is_only_quoted(op, attributes):
    model = parse("g (float[2] x) => (float[2] y) { y = acme.Op(x) }")
    model.graph.node[0].op_type = op
    values = [1, "')\nimport os", numpy_helper.from_array(np.ones(2)), [0.5]]
    model.graph.node[0].attribute.extend(map(helper.make_attribute, attributes, values * 5))
    skeleton = graphfix.analyze(model).problems[0].skeleton
    assert skeleton.isascii() and all(line.isprintable() for line in skeleton.split("\n"))
    imports, function = ast.parse(skeleton).body
    assert imports.module == "graphfix.language" and list(map(type, function.body)) == [ast.Raise]
    assert function.decorator_list[0].args[0].value == f"acme::{op}"
    onnx.checker.check_model(graphfix.fix(model, rules=completed(skeleton, function.args.args[0].arg)))
