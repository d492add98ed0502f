"""Files that look odd but are models, and files that are not."""

import gzip
import io
import json
import os
import pickle
import random
import struct
import subprocess
import sys
import warnings
from pathlib import Path

import onnx
import pytest
import torch

import graphfix

from ...support import SAMPLES, error_of, parse, run
from .support import answers_as, command, contents, refusal, save_apart, two_layers

FOURIER = SAMPLES / "fourier_unit.onnx"
MODEL = two_layers()


@pytest.mark.parametrize("name", ["my model (1).onnx", "模型 副本.onnx", "MODEL.ONNX", "model", "[a]*.onnx"])
def test_names(name):
    (folder := Path(f"目录 {name}")).mkdir()
    save_apart(MODEL, folder / name)
    for output in (name, folder / name):
        command(folder / name, output)
        assert answers_as(output, MODEL)
    assert set(contents(folder)) == {name, f"{name}.data"}


@pytest.mark.parametrize("length", [100, 250])
def test_long_names_that_start_alike(length):
    command(FOURIER, f"{'m' * length}.onnx", "--report", f"{'m' * length}.json")
    assert {name[length:] for name in contents()} == {".onnx", ".json"}


@pytest.mark.parametrize("suffix", [".json", ".txtpb", ".onnxtxt"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_text_forms(suffix):
    onnx.save(MODEL, path := Path(f"in{suffix}"))
    text = path.read_text()
    for name, encoding in [(path.name.upper(), "utf-8"), ("marked.onnx", "utf-8-sig")]:
        Path(name).write_text(text, encoding, newline="\r\n")
        command(name, "out.onnx")
        assert answers_as("out.onnx", MODEL)
    for encoding in ("utf-16-le", "utf-16-be"):
        Path("wide").write_text(f"\ufeff{text}", encoding)
        assert "but UTF-16 text. Save it as UTF-8" in refusal("wide", "out.onnx")
    command(path, path)
    assert answers_as(onnx.load(path), MODEL)
    path.write_text(text[: len(text) // 2])
    assert "is not an ONNX model in" in refusal(path, "out.onnx")


def test_json_in_utf16_is_not_taken_for_damaged_and_replaced():
    Path("config.json").write_text('{"sample_rate": 22050}', "utf-16")
    assert "it is UTF-16 text, not an ONNX model" in refusal(FOURIER, "config.json")


def test_text_form_with_external_data():
    save_apart(MODEL, "in.json")
    command("in.json", "out.onnx")
    command("in.json", "in.json")
    assert answers_as("out.onnx", MODEL) and answers_as(onnx.load("in.json"), MODEL)


def test_a_text_form_that_would_lose_something_is_refused():
    model = two_layers()
    model.graph.node[2].doc_string = "The text form has no place for this."
    onnx.save(model, "in.onnx")
    assert "cannot hold all of this model" in refusal("in.onnx", "out.onnxtxt")


def test_unsorted_nodes():
    model = onnx.load(FOURIER)
    nodes = list(model.graph.node)
    random.Random(0).shuffle(nodes)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    pinned = {"x": (1, 16, 4, 6)}
    feed = torch.randn(pinned["x"])
    a, b = (run(graphfix.fix(source, input_shapes=pinned), feed)[0] for source in (model, FOURIER))
    assert error_of(a, b) < 1e-6


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "gbk"])
def test_a_console_without_utf8(encoding):
    def printed(*arguments):
        environment = os.environ | {"PYTHONIOENCODING": encoding}
        ran = subprocess.run(
            [sys.executable, "-m", "graphfix", *arguments], env=environment, capture_output=True
        )
        return ran.returncode, (ran.stdout + ran.stderr).decode(encoding)

    code, text = printed(FOURIER, "结果.onnx", "--input-shape", "x:1,16,4,4")
    assert code == 0 and "fft_rfftn" in text and " x1" in text and Path("结果.onnx").exists()
    code, text = printed("没有.onnx")
    assert code == 1 and "does not exist" in text


def test_names_that_are_not_utf8():
    model = two_layers()
    model.graph.node[2].name = model.graph.node[2].output[0] = model.graph.node[3].input[0] = "@@@@"
    Path("in.onnx").write_bytes(model.SerializeToString().replace(b"@@@@", "激活".encode("gbk")))
    assert "UTF-8" in refusal("in.onnx", "out.onnx")


def checkpoint(**options):
    torch.save({"weight": torch.ones(2)}, file := io.BytesIO(), **options)
    return file.getvalue()


def safetensors():
    index = json.dumps({"weight": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return struct.pack("<Q", len(index)) + index + bytes(4)


def broken(body, **options):
    return parse(f"g (float x) => (float y) {body}", **options).SerializeToString()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (FOURIER.read_bytes()[:3000], "cut short"),
        (MODEL.SerializeToString()[:150_000], "cut short"),
        (bytes(200_000), "is not an ONNX model"),
        (b"\x08\x07", "not a whole ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"\xef\xbb\xbf<HTML lang='en'>", "web page"),
        (checkpoint(), "PyTorch checkpoint, which has weights and no graph. Build the model in PyTorch"),
        (checkpoint(_use_new_zipfile_serialization=False), "graphfix.export"),
        (pickle.dumps({}), "pickle"),
        (safetensors(), "safetensors"),
        (gzip.compress(FOURIER.read_bytes(), mtime=0), "Unpack it"),
        (b'{"audio": {"sample_rate": 22050}}', "not an ONNX model in JSON form"),
        (b"Entry not found", "is not an ONNX model"),
        (broken("{ y = Relu(z) }"), "uses 'z', which nothing defines"),
        (broken("{ z = Relu(x) }"), "output list uses 'y'"),
        (broken("{ y = Relu(x) y = Neg(x) }"), "defines 'y' twice"),
        (broken("<float x = {1}, float x = {2}> { y = Relu(x) }"), "defines 'x' twice"),
        (broken("{ y = Relu(z) z = Neg(y) }"), "cycle"),
        (broken("{ y = Relu(y) }"), "cycle"),
        (
            parse("g (float[] x, float[2] a, float[3] b) => (float y) { y = Sum(a, b) }").SerializeToString(),
            "the fault is in the input",
        ),
        (broken("{ y = Relu(x) }", opset=999), "opset 999"),
        (broken("{ y = Relu(x) }", ir_version=999), "IR version 999"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_not_a_model(data, message):
    Path("in.onnx").write_bytes(data)
    Path("out.onnx").write_bytes(b"earlier")
    assert message in refusal("in.onnx", "out.onnx")


def test_bad_paths():
    assert "does not exist" in refusal("missing.onnx", "out.onnx")
    assert "is a directory" in refusal(".", "out.onnx")
    assert "cannot write" in refusal(FOURIER, "no/such/folder.onnx")
    assert "cannot write" in refusal(FOURIER, ".")
    assert "cannot write" in refusal(FOURIER, "new/")
    assert "cannot write" in refusal(FOURIER, "long" * 100)
    assert "cannot write" in refusal(FOURIER, "out.onnx", "--report", "no/such/report.json")
    assert "overwrite" in refusal(FOURIER, "out.onnx", "--report", "out.onnx", code=2)
    assert "overwrite" in refusal(FOURIER, "out.onnx", "--rules", "out.onnx", code=2)
    assert "IN.onnx" in refusal("--strict", code=2)


def test_damaged_bytes_give_a_model_or_a_cause(pytestconfig):
    data = graphfix.fix(FOURIER, input_shapes={"x": (1, 16, 2, 2)}, fold=False).SerializeToString()
    sources, outcomes = [data, (SAMPLES / "rot90_and_scale.onnx").read_bytes()], set()
    for seed in range(5000 if pytestconfig.getoption("--exhaustive") else 100):
        chance = random.Random(seed)
        damaged = bytearray(chance.choice(sources))
        for _ in range(chance.choice([1, 1, 3])):
            damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        Path("in.onnx").write_bytes(damaged)
        try:
            with warnings.catch_warnings(action="ignore"):
                fixed = graphfix.fix("in.onnx")
        except graphfix.GraphFixError as error:
            assert "please report" not in str(error), f"seed {seed}"
            outcomes.add("refused")
        else:
            onnx.checker.check_model(fixed, full_check=True)
            outcomes.add("fixed")
    assert outcomes == {"fixed", "refused"}
