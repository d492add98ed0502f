"""Exporting from PyTorch, running in onnxruntime, and comparing the two."""

import io
import tempfile
import warnings
from collections import Counter
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
from hypothesis import settings
from torch.onnx._internal.torchscript_exporter import registration, utils

import graphfix
from graphfix.graph.read import nested_nodes
from graphfix.sessions import outputs_of

SAMPLES = Path(__file__).parents[1] / "samples"
FALLTHROUGH = torch.onnx.OperatorExportTypes.ONNX_FALLTHROUGH
ATEN_FALLBACK = torch.onnx.OperatorExportTypes.ONNX_ATEN_FALLBACK
SYMBOLICS = registration.registry._registry
utils._trigger_symbolic_function_registration()  # Else the first export does, and `own_symbolics` undoes it.
OPSETS = [10, 13, 20]


def exhaustively(*values, **options):
    """Parameters that only repeat a costly test in another setting."""
    return pytest.param(*values, marks=pytest.mark.exhaustive, **options)


def costly(test):
    """A property test that gets a third of the usual examples."""
    return settings(max_examples=settings().max_examples // 3)(test)


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def own_symbolics(names=SYMBOLICS):
    """Undoes what is registered for these. Unregistering leaves an empty entry that fails later exports."""
    return mock.patch.dict(
        SYMBOLICS, {name: deepcopy(SYMBOLICS[name]) for name in names if name in SYMBOLICS}
    )


def export(function, *inputs, opset=17, dynamic=True, dialect=FALLTHROUGH, force=(), **options):
    """A real export. `dynamic` is a bool or the dynamic axes of every input; `force` names placeholders."""
    names = [f"x{index}" for index in range(len(inputs))]
    axes = {
        name: {axis: f"{name}_{axis}" for axis in (range(x.ndim) if dynamic is True else dynamic or ())}
        for name, x in zip(names, inputs, strict=True)
    }
    module = function if isinstance(function, torch.nn.Module) else Wrapper(function)
    file = io.BytesIO()
    forced = [f"aten::{name}" for name in force]
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), own_symbolics(forced):
        for name in forced:
            torch.onnx.register_custom_op_symbolic(name, lambda g, *args: None, opset)
        options = {"input_names": names, "dynamic_axes": axes if dynamic else None, **options}
        torch.onnx.export(
            module, inputs, file, dynamo=False, opset_version=opset, operator_export_type=dialect, **options
        )
    return onnx.load_from_string(file.getvalue())


def dynamo_export(function, *inputs, opset=20, dynamic=()):
    """By PyTorch's newer exporter, which needs onnxscript. `dynamic` is the dynamic axes of every input."""
    shapes = tuple(dict.fromkeys(dynamic, torch.export.Dim.DYNAMIC) for _ in inputs)
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(
            Wrapper(function).eval(),
            inputs,
            dynamo=True,
            opset_version=opset,
            dynamic_shapes=[shapes] if dynamic else None,
            verbose=False,
        ).model_proto


def script(function):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit._script.script(function)  # PyTorch 2.16 has dropped the public name.


def parse(text, opset=17, ir_version=8):
    """A model from ONNX's text form, for what PyTorch does not write."""
    imports = f'"": {opset}, "org.pytorch.aten": 1, "acme": 1, "local": 1'
    return onnx.parser.parse_model(f"<ir_version: {ir_version}, opset_import: [{imports}]>\n{text}")


def session(model, threads=1, optimise=True):
    return _open(model.SerializeToString(), threads, optimise)


def _open(encoded, threads, optimise):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(encoded, options)


_reopen = lru_cache(maxsize=1)(_open)
"""Opening a model takes far longer than running it, and most tests run theirs at several sizes."""


def run(model, *inputs, optimise=True):
    """The outputs, each checked against the shape that the model declares for it."""
    runner = _reopen(model.SerializeToString(), 1, optimise)
    feed = {i.name: np.asarray(x) for i, x in zip(runner.get_inputs(), inputs, strict=True)}
    outputs = outputs_of(runner, feed)
    for declared, output in zip(model.graph.output, outputs, strict=True):
        for dim, size in zip(declared.type.tensor_type.shape.dim, output.shape, strict=True):
            assert not dim.HasField("dim_value") or dim.dim_value == size
    return outputs


def error_of(actual, expected):
    """The largest difference, relative to the output's scale. NaN and infinities must match exactly."""
    expected = np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    a, b = actual[finite].astype(np.float64), expected[finite].astype(np.float64)
    return np.abs(a - b).max(initial=0) / (np.abs(b).max(initial=0) or 1)


def assert_matches(model, function, *inputs, tolerance=1e-5):
    with torch.no_grad():
        expected = function(*inputs)
    expected = expected if isinstance(expected, tuple | list) else [expected]
    for actual, wanted in zip(run(model, *inputs), expected, strict=True):
        assert error_of(actual, wanted) <= tolerance


def fix(model, **options):
    """`graphfix.fix`, with the promises that hold for every model checked."""
    before = model.SerializeToString()
    fixed = graphfix.fix(model, **options)
    assert model.SerializeToString() == before
    assert (fixed.opset_import[0], fixed.ir_version) == (model.opset_import[0], model.ir_version)
    assert graphfix.fix(fixed, **options).SerializeToString() == fixed.SerializeToString()
    return fixed


def check(function, traced, *others, tolerance=1e-5, rules=(), **options):
    """Export, fix and compare with eager, on the traced inputs and, if dynamic, on the others."""
    traced, *others = (inputs if isinstance(inputs, tuple) else (inputs,) for inputs in (traced, *others))
    fixed = fix(export(function, *traced, **options), rules=rules)
    for inputs in [traced, *others] if options.get("dynamic", True) else [traced]:
        assert_matches(fixed, function, *inputs, tolerance=tolerance)
    return fixed


def optimised(model):
    """As onnxruntime's session runs it, but for the layouts that depend on the processor."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "optimised.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath)


def operators(model):
    return Counter(node.op_type for node in nested_nodes(model.graph.node))


def dims(value_info):
    return [dim.dim_param or dim.dim_value for dim in value_info.type.tensor_type.shape.dim]
