"""Models with weights in files, and the command on them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from click.testing import CliRunner
from onnx import numpy_helper

from graphfix.command import main

from ...support import parse

WIDTH = 160
X = np.linspace(-1, 1, WIDTH, dtype=np.float32)


def weight(name, seed, shape=(WIDTH, WIDTH)):
    return numpy_helper.from_array(np.random.default_rng(seed).normal(0, 0.1, shape).astype(np.float32), name)


def two_layers(seed=0):
    """Folding transposes one weight, and leaves the other as it is."""
    model = parse(
        f"""g (float[{WIDTH}] x) => (float[{WIDTH}] y) {{
            t = Transpose(first) a = MatMul(x, t) b = Tanh(a) y = MatMul(b, second) }}"""
    )
    model.graph.initializer.extend([weight("first", seed), weight("second", seed + 100)])
    return model


def save_apart(model, path, location=None, **options):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    location = location or f"{Path(path).name}.data"
    onnx.save(copy, path, save_as_external_data=True, location=location, **options)


def answer(model):
    """As both onnx and onnxruntime read it."""
    if not isinstance(model, onnx.ModelProto):
        from_file = onnxruntime.InferenceSession(model).run(None, {"x": X})[0]
        np.testing.assert_array_equal(from_file, answer(onnx.load(model)))
        return from_file
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})[0]


def answers_as(path, model):
    return np.allclose(answer(path), answer(model), atol=1e-5)


def command(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def contents(folder="."):
    return {path.name: path.is_file() and path.read_bytes() for path in Path(folder).iterdir()}


def refusal(*arguments, code=1):
    """The message of a run that leaves the working directory as it was."""
    before = contents()
    output = command(*arguments, code=code)
    assert contents() == before and "please report" not in output
    return output
