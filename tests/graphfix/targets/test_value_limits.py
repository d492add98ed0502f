"""A profile's limits on the values and types of single arguments."""

import onnx.parser
import pytest

import graphfix
from graphfix.errors import OptionError


def reasons(tmp_path, limit, body):
    (path := tmp_path / "npu.toml").write_text(f"opsets = [11, 20]\n[[limits]]\n{limit}")
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {body}')
    return [*graphfix.analyze(model, target=path).reasons.values()]


@pytest.mark.parametrize(
    ("limit", "fault"),
    [
        ("greatest = { sample_size = 3 }", None),
        ("greatest = { sample_size = 2 }", "`sample_size` that may be above 2"),
        ("least = { sample_size = 4 }", "`sample_size` that may be below 4"),
        ("least = { seed = 0.5 }", None),
        ("least = { input = 0 }", "`input` that may be below 0"),
        ('argument_dtypes = { output = ["int32"], input = ["float32"] }', None),
        ('argument_dtypes = { output = ["int64"] }', "`output` of int32"),
    ],
)
def test_a_limit_on_one_argument(tmp_path, limit, fault):
    body = "(float[2,5] x) => (int32[2,3] y) { y = Multinomial <sample_size = 3> (x) }"
    found = reasons(tmp_path, f'operators = ["Multinomial"]\n{limit}', body)
    assert [fault in reason for reason in found] == [True] if fault else not found


def test_a_bound_must_name_an_argument(tmp_path):
    with pytest.raises(OptionError, match="'size' is not an argument of TopK"):
        reasons(tmp_path, 'operators = ["TopK"]\ngreatest = { size = 3 }', "(float x) => (float x) {}")
