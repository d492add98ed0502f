import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

import graphfix
from graphfix.command import main

from ...support import SAMPLES, dims, export, operators, parse, run

FOURIER, CUSTOM = SAMPLES / "fourier_unit.onnx", SAMPLES / "rot90_and_scale.onnx"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A working directory with an earlier output in it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "out.onnx").write_bytes(b"earlier")
    return tmp_path


def command(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def refused(folder, *arguments, code=1):
    before = sorted(folder.iterdir())
    output = command(*arguments, code=code)
    assert (folder / "out.onnx").read_bytes() == b"earlier" and sorted(folder.iterdir()) == before
    return output


def test_summary_and_report(folder):
    output = command(FOURIER, "out.onnx", "--report", "report.json")
    report, fixed = json.loads((folder / "report.json").read_text()), onnx.load("out.onnx")
    assert (folder / "out.onnx").read_bytes() == graphfix.fix(FOURIER).SerializeToString()
    assert report["ok"] and report["rewritten"]["aten::fft_rfftn"] == 1
    assert (report["nodes_after"], report["bytes_after"]) == (operators(fixed).total(), fixed.ByteSize())
    for part in (
        "aten::fft_rfftn",
        "  x1",
        f"-> {report['nodes_after']:,}",
        "kB",
        "full checker",
        "the numbers",
    ):
        assert part in output
    assert output.isascii()


def test_without_an_output_it_only_lists(folder):
    assert "aten::fft_irfftn" in refused(folder, FOURIER, code=0)
    assert "has no rule\n  Rot90AndScale" in refused(folder, CUSTOM)
    assert "Rot90AndScale" in refused(folder, CUSTOM, "--rules", SAMPLES / "custom_rules.py", code=0)


def test_list_rules():
    assert "aten::unfold" in (built_in := command("--list-rules")) and "Rot90AndScale" not in built_in
    assert "Rot90AndScale" in command("--list-rules", "--rules", SAMPLES / "custom_rules.py")


def test_quiet_verbose_and_version():
    assert command(FOURIER, "out.onnx", "-q") == ""
    assert "simplifying" in command(FOURIER, "out.onnx", "-v")
    assert command("--version") == f"graphfix {graphfix.__version__}\n"


def test_input_shape_and_no_fold():
    command(FOURIER, "out.onnx", "--input-shape", "x:?,16,9,12")
    command(FOURIER, "unfolded.onnx", "--input-shape", "x:?,16,9,12", "--no-fold")
    fixed, unfolded = onnx.load("out.onnx"), onnx.load("unfolded.onnx")
    assert dims(fixed.graph.input[0]) == dims(fixed.graph.output[0]) == ["batch", 16, 9, 12]
    assert len(fixed.graph.node) < len(unfolded.graph.node)
    x = torch.randn(2, 16, 9, 12)
    np.testing.assert_allclose(run(fixed, x), run(unfolded, x), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "code", "message"),
    [
        ("x", 2, "is not like"),
        ("x:1,big", 2, "is not like"),
        ("image:1,16,8,8", 1, "the model's inputs are x"),
        ("x:1,16", 1, "float32[batch,16,height,width]"),
        ("x:1,3,8,8", 1, "change only the dynamic ones"),
    ],
)
def test_bad_input_shape(folder, shape, code, message):
    assert message in refused(folder, FOURIER, "out.onnx", "--input-shape", shape, code=code)


def test_operator_without_a_rule(folder):
    assert "Write a rule and pass it with --rules" in refused(folder, CUSTOM, "out.onnx")
    command(CUSTOM, "out.onnx", "--report", "report.json", code=1)
    assert json.loads((folder / "report.json").read_text())["problems"][0]["operator"] == "Rot90AndScale"


@pytest.mark.parametrize(("flags", "code"), [(["--keep-unresolved"], 1), (["--keep", "Rot90AndScale"], 0)])
def test_keeping_a_node(flags, code):
    assert "Rot90AndScale" in command(CUSTOM, "out.onnx", *flags, code=code)
    assert operators(onnx.load("out.onnx")) == {"Rot90AndScale": 1}


def test_exception_in_a_rule(folder):
    (folder / "mine.py").write_text(
        (SAMPLES / "custom_rules.py").read_text().replace("x * scale", "x * sale")
    )
    assert "NameError at" in refused(folder, CUSTOM, "out.onnx", "--rules", "mine.py")


def test_strict(folder):
    onnx.save(export(torch.neg, torch.ones(4, 4)), "plain.onnx")
    arguments = "plain.onnx", "out.onnx", "--vouch", "unfold"
    assert refused(folder, *arguments, "--strict").count("matches no suspect node") == 1
    assert "warning:" in command(*arguments, "-q")


def test_in_place():
    shutil.copy(FOURIER, "model.onnx")
    command("model.onnx", "model.onnx")
    assert onnx.load("model.onnx") == graphfix.fix(FOURIER)


def test_text_from_the_model_stays_text(folder):
    model = onnx.load(CUSTOM)
    model.graph.node[0].name, model.graph.node[0].op_type = "\x1b[2J[bold]a\nerror: b", "Evil\x07"
    onnx.save(model, "in.onnx")
    output = refused(folder, "in.onnx", "out.onnx")
    assert r"\x1b[2J[bold]a\nerror: b" in output and "\x07" not in output


def test_a_name_is_not_wrapped_cut_or_replaced(folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    model = onnx.load(CUSTOM)
    model.graph.node[0].name = name = "/encoder [/b] :smile: " * 500 + "end"
    onnx.save(model, "in.onnx")
    assert f"\n  Rot90AndScale  x1  at {name}  (float32[" in refused(folder, "in.onnx")


def test_help_imports_nothing_heavy():
    program = "import sys, graphfix.command; assert not {'rich', 'numpy', 'onnx'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_same_bytes_in_every_process_and_no_pytorch(folder):
    program = "import sys, graphfix; graphfix.convert(*sys.argv[1:]); assert 'torch' not in sys.modules"
    for seed in "12":
        subprocess.run(
            [sys.executable, "-c", program, FOURIER, seed],
            env=os.environ | {"PYTHONHASHSEED": seed},
            check=True,
        )
    assert (folder / "1").read_bytes() == (folder / "2").read_bytes()


def test_misspelt_option():
    with pytest.raises(TypeError, match="no option 'input_shape'"):
        graphfix.fix(FOURIER, input_shape={})


@pytest.mark.parametrize("keep", [[], ["--keep", "Twiddle"]])
def test_large_weights_are_written_whole_and_checked(folder, keep):
    model = parse(
        f"g (float[300] x) => (float[300] y) {{ t = MatMul(x, w) y = {'Twiddle' if keep else 'Neg'}(t) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(torch.randn(300, 300).numpy(), "w"))
    onnx.save(model, "in.onnx")
    command("in.onnx", "out.onnx", *keep)
    assert onnx.load("out.onnx") == model and len(list(folder.iterdir())) == 2
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-4]
    onnx.save(model, "in.onnx")
    assert "damaged" in command("in.onnx", "out.onnx", *keep, code=1)


def test_the_list_of_rules_is_ascii():
    assert CliRunner().invoke(main, ["--list-rules"]).output.isascii()
