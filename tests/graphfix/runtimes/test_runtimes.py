"""Running a model in a worker, and verifying a result in its target's runtime."""

import logging
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import graphfix
from graphfix import runtimes
from graphfix.runtimes import Failure, NotInstalled, Runtime, protocol

from ...support import parse

DOUBLING = parse("g (float[n,3] x) => (float[n,3] y) { y = Add(x, x) }")
FOREVER = parse("""g (float x) => (float y) <bool yes = {1}> {
    y = Loop("", yes, x) <body = b (int64 i, bool c, float a) => (bool d, float z) {
        d = Identity(c) z = Neg(a)
    }>
}""")
FAULTY = """
import json, sys
for request in map(json.loads, sys.stdin):
    if "run" in request:
        {fault}
    print(json.dumps({{"version": "0.1", "outputs": list(request.get("run", {{}}).values())}}), flush=True)
"""
"""A worker whose every model gives back its inputs, unless it has another fault."""


@pytest.fixture
def faulty(monkeypatch):
    def install(fault="pass"):
        monkeypatch.setattr(
            runtimes, "_command", lambda _: [sys.executable, "-c", FAULTY.format(fault=fault)]
        )

    return install


def test_values_cross_as_they_are():
    values = [np.zeros((2, 0), "bfloat16"), np.array(True), np.array([["é", ""]], object), np.eye(3)[:, ::2]]
    for x, y in zip(values, protocol.decode(protocol.encode(values)), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)


def test_a_runtime_that_raises_or_hangs_takes_the_next_model():
    x = np.ones((2, 3), np.float32)
    with Runtime("onnxruntime") as runtime:
        with pytest.raises(Failure, match="invalid dimensions"):
            runtime.run(DOUBLING, [{"x": x.T}])
        runtime.load = lambda *given, load=runtime.load: (load(*given), setattr(runtime, "patience", 0.2))
        with pytest.raises(Failure, match="hangs"):
            runtime.run(FOREVER, [{"x": x[0, 0]}])
        del runtime.load
        runtime.patience = 120
        np.testing.assert_array_equal(runtime.run(DOUBLING, [{"x": x}]), [[2 * x]])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("pass", "is wrong in openvino 0.1.*\n.*'y' differs"),
        ("sys.exit(3)", "fails in openvino 0.1.*\n.*crashes"),
    ],
)
def test_a_fault_in_the_targets_runtime_writes_nothing(faulty, tmp_path, fault, message):
    faulty(fault)
    with pytest.raises(graphfix.MismatchError, match=message):
        graphfix.convert(DOUBLING, tmp_path / "a.onnx", target="openvino", verify=True)
    with pytest.raises(graphfix.MismatchError, match=message):
        graphfix.export(
            lambda x: x + x, torch.randn(3), tmp_path / "a.onnx", target="openvino", output_names=["y"]
        )
    assert not list(tmp_path.iterdir())


def test_a_profile_names_its_runtime_or_inherits_it(faulty, tmp_path):
    faulty()
    for text in ['opsets = [11, 17]\nruntime = "opencv"', 'extends = "opencv"']:
        (tmp_path / "board.toml").write_text(text)
        with pytest.raises(graphfix.MismatchError, match="is wrong in opencv"):
            graphfix.fix(DOUBLING, target=tmp_path / "board.toml", verify=True)


def test_a_runtime_that_is_not_run_is_named(monkeypatch, tmp_path, caplog):
    report = graphfix.analyze(DOUBLING, target="tensorrt", verify=True)
    assert "the result in tensorrt, which graphfix cannot run" in report.not_checked
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    with caplog.at_level(logging.INFO, "graphfix"):
        graphfix.export(torch.neg, torch.randn(3), target="onnxruntime-web")
    assert "not run in onnxruntime-web, which is not installed" in caplog.text


@pytest.mark.parametrize(("target", "module"), [("onnxruntime",) * 2, ("openvino",) * 2, ("opencv", "cv2")])
def test_a_result_is_verified_in_an_installed_runtime(target, module):
    report = graphfix.analyze(DOUBLING, target=target, verify=True)
    lines = report.checked if find_spec(module) else report.not_checked
    assert any(line.startswith(f"the result in {target}") for line in lines)


def test_no_package_is_run_from_the_working_folder(tmp_path, monkeypatch):
    (package := tmp_path / "node_modules" / "onnxruntime-web").mkdir(parents=True)
    (package / "index.js").write_text('require("fs").writeFileSync("ran", "");')
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NODE_PATH", raising=False)
    with pytest.raises(NotInstalled):
        Runtime("onnxruntime-web")
    assert not (tmp_path / "ran").exists()
