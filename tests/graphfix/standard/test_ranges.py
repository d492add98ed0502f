"""Range analysis, by the guards that it asks for."""

import onnx.parser

import graphfix


def test_a_fraction_that_is_cast_to_bool_counts_as_one(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        graph (float[3] x) => (int64[3] y)
        <float low = {0}, float high = {0.25}, int64 factor = {2000000000}> {
            fraction = Clip(x, low, high)
            flag = Cast<to = 9>(fraction)
            one = Cast<to = 7>(flag)
            large = Mul(one, factor)
            y = Add(large, large)
        }
    """)
    (profile := tmp_path / "device.toml").write_text('opsets = [11, 18]\ncomputes_in = { int64 = "int32" }')
    assert graphfix.guards(graphfix.fix(model, target=profile))
