"""Weights are streamed, go back where they came from, and may be of any size."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphfix
from graphfix import limits
from graphfix.graph import weights
from graphfix.passes.validate import checked_copy
from graphfix.passes.validate.checks import SESSION

from ...benchmarks.commands import GRAPHFIX, cost
from ...benchmarks.large import write_4_bit_model, write_large_model
from ...support import SAMPLES, operators, parse
from .support import WIDTH, answers_as, command, contents, refusal, save_apart, two_layers, weight


def stored_apart(path):
    model = onnx.load(path, load_external_data=False)
    return {tensor.name for tensor in model.graph.initializer if tensor.external_data}


@pytest.mark.parametrize(
    "options", [{}, {"size_threshold": 0}, {"all_tensors_to_one_file": False}, {"convert_attribute": True}]
)
def test_external_data_comes_out_equal(options):
    model = parse(
        f"""g (float[{WIDTH}] x, bool c) => (float[1,{WIDTH}] y) <int64[1] axes = {{0}}> {{
            k = Constant<value = float {{0}}>() a = MatMul(x, k) b = Unsqueeze(a, axes)
            y = If(c) <then_branch = t () => (float[1,{WIDTH}] p) {{ p = MatMul(b, inner) }},
                       else_branch = e () => (float[1,{WIDTH}] q) {{ q = MatMul(b, outer) }}> }}"""
    )
    model.graph.node[0].attribute[0].t.CopyFrom(weight("k", 0))
    model.graph.node[3].attribute[0].g.initializer.append(weight("inner", 1))
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.array([0]), "axes"))
    model.graph.initializer.append(weight("outer", 2))
    Path("in").mkdir()
    save_apart(model, "in/model.onnx", **options)
    result = graphfix.convert("in/model.onnx", "out.onnx", fold=False)
    assert onnx.load("out.onnx") == onnx.load("in/model.onnx") == result.model
    assert graphfix.fix("in/model.onnx", fold=False) == result.model
    assert stored_apart("out.onnx") == {"outer"} and set(contents()) == {"in", "out.onnx", "out.onnx.data"}
    assert result.report.bytes_after == sum(len(data or b"") for data in contents().values())


def test_only_what_a_fold_needs_is_read(monkeypatch):
    save_apart(model := two_layers(), "in.onnx")
    read, whole = weights.Blob.read, []
    monkeypatch.setattr(weights.Blob, "read", lambda blob: whole.append(blob.offset) or read(blob))
    command("in.onnx", "out.onnx")
    assert whole == [0] and answers_as("out.onnx", model) and stored_apart("out.onnx") == {"t", "second"}


def test_computed_weights_go_to_disk(monkeypatch):
    monkeypatch.setattr(weights, "_KEPT_IN_MEMORY", 0)
    graphfix.convert(model := two_layers(), "out.onnx")
    assert answers_as("out.onnx", model) and "Transpose" not in operators(onnx.load("out.onnx"))


def test_weights_that_differ_in_one_number_are_not_merged():
    model = two_layers()
    model.graph.node[0].op_type = "Identity"
    for change, count in [(0, 1), (1, 2)]:
        array = numpy_helper.to_array(model.graph.initializer[0]).copy()
        array[77, 77] += change
        model.graph.initializer[1].CopyFrom(numpy_helper.from_array(array, "second"))
        save_apart(model, f"{change}.onnx")
        assert len(graphfix.fix(f"{change}.onnx").graph.initializer) == count


def test_tied_weights_stay_tied():
    save_apart(two_layers(), "in.onnx")
    model = onnx.load("in.onnx", load_external_data=False)
    model.graph.initializer[1].external_data[1].value = "0"
    onnx.save(model, "in.onnx")
    command("in.onnx", "out.onnx", "--no-fold")
    assert len(contents()["out.onnx.data"]) == 4 * WIDTH**2 and onnx.load("out.onnx") == onnx.load("in.onnx")


def test_a_file_that_would_be_too_large_gets_external_data(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILE", 150_000)
    result = graphfix.convert(model := two_layers(), "out.onnx")
    assert result.report.weights_file == "out.onnx.data" and stored_apart("out.onnx") == {"t", "second"}
    assert answers_as("out.onnx", model) and answers_as(result.model, model)


def test_validating_with_the_weights_as_inputs(monkeypatch):
    monkeypatch.setattr(checked_copy, "_MAX_BYTES", 0)
    result = graphfix.convert(model := two_layers())
    assert SESSION in result.report.checked and answers_as(result.model, model)


def test_verify_with_external_data():
    save_apart(onnx.load(SAMPLES / "fourier_unit.onnx"), "in.onnx")
    assert "against PyTorch" in command("in.onnx", "out.onnx", "--verify")
    assert "against PyTorch" in command("in.onnx", "--verify")


def test_an_operators_own_tensors_stay_in_the_model():
    keys = np.arange(20_000)
    tables = {"keys_tensor": numpy_helper.from_array(keys), "values_tensor": numpy_helper.from_array(-keys)}
    model = parse("g (int64[2] x) => (int64[2] y) { y = ai.onnx.ml.LabelEncoder(x) }")
    model.opset_import.add(domain="ai.onnx.ml", version=4)
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in tables.items())
    assert graphfix.fix(model) == model


def test_an_input_that_changes_meanwhile_is_noticed():
    save_apart(two_layers(), "in.onnx")
    Path("touch.py").write_text(
        "from graphfix.language import op, pattern\n@pattern(lambda x: op.Tanh(x))\n"
        "def touch(x):\n    with open('in.onnx.data', 'ab') as file:\n        file.write(b'!')\n"
    )
    assert "changed while" in command("in.onnx", "out.onnx", "--rules", "touch.py", code=1)


@pytest.mark.parametrize(
    "body", ["y = Div(x, k)", "s = SplitToSequence(x, k) y = ConcatFromSequence<axis = 0>(s)"]
)
def test_a_weight_whose_contents_the_checks_need(body):
    model = parse(f"g (int64[9000] x) => (int64[9000] y) {{ {body} }}")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(9000, np.int64), "k"))
    assert graphfix.fix(model, fold=False) == model
    save_apart(model, "in.onnx")
    command("in.onnx", "out.onnx")
    (y,) = onnxruntime.InferenceSession("out.onnx").run(None, {"x": np.arange(9000)})
    np.testing.assert_array_equal(y, np.arange(9000))


def test_weights_beside_what_the_model_links_to():
    Path("v1").mkdir()
    save_apart(model := two_layers(), "v1/model.onnx")
    Path("latest.onnx").symlink_to("v1/model.onnx")
    assert answers_as(graphfix.fix("latest.onnx"), model)


@pytest.mark.parametrize("apart", [True, False])
def test_hugging_face_cache(apart):
    for folder in ("blobs", "snapshots/1/onnx"):
        Path(folder).mkdir(parents=True)
    save_apart(
        model := two_layers(), "model.onnx", "model.onnx_data", size_threshold=1024 if apart else 2**30
    )
    for name, blob in [("model.onnx", "aa"), ("model.onnx_data", "bb")][: 1 + apart]:
        Path(name).rename(f"blobs/{blob}")
        Path("snapshots/1/onnx", name).symlink_to(f"../../../blobs/{blob}")
    before = contents("blobs")
    for output in ("out.onnx", "snapshots/1/onnx/model.onnx"):
        command("snapshots/1/onnx/model.onnx", output)
        assert answers_as(output, model) and contents("blobs") == before


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.data"}, "gone.data is missing"),
        ({"location": "."}, "is missing"),
        ({"location": ""}, "names no file"),
        ({"location": "short.data"}, "short.data is too short"),
        ({"offset": "999999"}, "too short"),
        ({"offset": "-8"}, "not a size"),
        ({"length": "4000"}, "calls for 102,400"),
        ({"location": "../secret"}, "outside the model's folder"),
        ({"location": "..\\secret"}, "outside the model's folder"),
        ({"location": "sub/../../secret"}, "outside the model's folder"),
        ({"location": "../inner/in.onnx.data"}, "outside the model's folder"),
        ({"location": "up/../in.onnx.data"}, "outside the model's folder"),
        ({"location": "up/secret"}, "outside the model's folder"),
        ({"location": "hard"}, "hard is a hard link"),
        ({"location": "to_hard"}, "is a hard link"),
        ({"location": "link"}, "outside the model's folder"),
        ({"location": "{folder}/secret"}, "outside the model's folder"),
    ],
)
def test_bad_weights_file(folder, entries, message):
    Path("inner").mkdir()
    save_apart(two_layers(), "inner/in.onnx")
    Path("secret").write_bytes(contents("inner")["in.onnx.data"])
    Path("inner/link").symlink_to("../secret")
    Path("inner/up").symlink_to("..")
    Path("inner/hard").hardlink_to("secret")
    Path("inner/to_hard").symlink_to("hard")
    Path("inner/short.data").write_bytes(b"short")
    model = onnx.load("inner/in.onnx", load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value).format(folder=folder)
    Path("inner/in.onnx").write_bytes(model.SerializeToString())
    assert message in refusal("inner/in.onnx", "out.onnx")


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    Path(path).write_bytes(model.SerializeToString())


@pytest.mark.parametrize("location", ["sub/../w.bin", "./w.bin", "sub/./../sub//../w.bin"])
def test_a_location_by_a_detour(location):
    Path("sub").mkdir()
    save_apart(model := two_layers(), "in.onnx", "w.bin")
    relocate("in.onnx", location)
    command("in.onnx", "in.onnx")
    assert answers_as("in.onnx", model) and set(contents()) == {"in.onnx", "w.bin", "sub"}


def test_a_location_by_a_detour_is_a_claim_on_the_file():
    Path("sub").mkdir()
    save_apart(two_layers(1), "other.onnx", "out.onnx.data")
    relocate("other.onnx", "sub/../" * 20 + "out.onnx.data")
    save_apart(two_layers(2), "in.onnx")
    before = contents()
    command("in.onnx", "out.onnx")
    assert before.items() <= contents().items() and answers_as("out.onnx", two_layers(2))


def test_hard_links_that_all_lie_in_the_folder():
    save_apart(model := two_layers(), "in.onnx")
    Path("backup").hardlink_to("in.onnx.data")
    assert answers_as(graphfix.fix("in.onnx"), model)


def test_a_model_in_memory_has_no_folder():
    save_apart(two_layers(), "in.onnx")
    with pytest.raises(graphfix.ModelError, match="Pass the model's path"):
        graphfix.fix(onnx.load("in.onnx", load_external_data=False))


@pytest.mark.parametrize("apart", [False, True])
def test_a_weight_of_the_wrong_size(apart):
    model = two_layers()
    model.graph.initializer[1].raw_data += b"more"
    (save_apart if apart else onnx.save)(model, "in.onnx")
    assert "'second' is damaged" in refusal("in.onnx", "out.onnx")


@pytest.mark.real_model
@pytest.mark.skipif(os.name != "posix", reason="needs getrusage")
def test_over_two_gigabytes_in_little_memory():
    write_large_model(Path("in.onnx"), gigabytes=2.2)
    assert cost(*GRAPHFIX, "in.onnx", "out.onnx").megabytes < 600
    assert Path("out.onnx.data").stat().st_size > 2**31
    for path in Path().iterdir():
        path.unlink()


@pytest.mark.slow_model
@pytest.mark.skipif(os.name != "posix", reason="needs getrusage")
@pytest.mark.parametrize("opset", ["21", "17"])
def test_4_bit_weights_are_streamed(opset):
    write_4_bit_model(Path("in.onnx"), gigabytes=1)
    assert (
        cost(*GRAPHFIX, "in.onnx", "out.onnx", "--lower", "com.microsoft", "--opset", opset).megabytes < 500
    )
    assert Path("out.onnx.data").stat().st_size < 1.01 * Path("in.onnx.data").stat().st_size
    for path in Path().iterdir():
        path.unlink()


@pytest.mark.slow_model
def test_over_two_gigabytes_in_memory():
    model, width = parse("g (float[2,4096] x) => (float[2,4096] y) { v0 = Identity(x) }"), 4096
    for index in range(33):
        tensor = model.graph.initializer.add(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[width] * 2)
        tensor.raw_data = np.roll(np.eye(width, dtype=np.float32), index, 1).tobytes()
        model.graph.node.append(helper.make_node("MatMul", [f"v{index}", tensor.name], [f"v{index + 1}"]))
    model.graph.node.append(helper.make_node("Identity", ["v33"], ["y"]))
    fixed = graphfix.fix(model)
    assert operators(fixed) == {"MatMul": 33}
    assert all(
        a.raw_data == b.raw_data
        for a, b in zip(fixed.graph.initializer, model.graph.initializer, strict=True)
    )
    del fixed
    assert graphfix.convert(model, "out.onnx").report.weights_file == "out.onnx.data"
    x = np.arange(2 * width, dtype=np.float32).reshape(2, width)
    (y,) = onnxruntime.InferenceSession("out.onnx").run(None, {"x": x})
    np.testing.assert_array_equal(y, np.roll(x, sum(range(33)), 1))
