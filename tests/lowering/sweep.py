"""Converting a model under a profile that lacks operators, and judging the result in onnxruntime."""

import json
import tempfile
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import graphfix
from graphfix.graph.read import nested_nodes
from graphfix.sessions import RunFailed, open_session, run_session, session_options

CACHE = Path.home() / ".cache" / "graphfix" / "lowering"
SAMPLES = Path(__file__).parents[2] / "samples"
TOLERANCE = 1e-4
"""Of an output's largest magnitude."""
CORE = {"Cast", "Reshape", "Shape"}
"""The operators that nothing else can build."""
NPU = """Add AveragePool Cast Clip Concat Conv Div Exp Gather Greater MatMul Max MaxPool Mul Pad
ReduceMax ReduceMean Relu Reshape Resize Sigmoid Slice Softmax Sqrt Sub Tanh Transpose"""
NPU_LIMITS = """
[[limits]]
operators = ["AveragePool", "Conv", "MaxPool", "Resize"]
ranks = [4]

[[limits]]
operators = ["AveragePool", "MaxPool"]
attributes = { ceil_mode = [0], dilations = [1] }

[[limits]]
operators = ["Pad"]
attributes = { mode = ["constant"] }
least = { pads = 0 }
"""


class Outcome(NamedTuple):
    kind: str
    """One of "right", "refused", "broken" and "wrong"."""
    note: str = ""


class Subject(NamedTuple):
    model: onnx.ModelProto
    feeds: list
    expected: list

    @staticmethod
    def of(model, feeds):
        return Subject(model, feeds, _results(model, feeds))

    def without(self, lacking):
        return self._judged(f"without = {json.dumps(sorted(lacking))}", set(lacking).isdisjoint)

    def on_npu(self, name=""):
        """With the sizes of the first feed, as such a device needs them, and a sample from its own file."""
        allowed, shapes = NPU.split(), {key: x.shape for key, x in self.feeds[0].items()}
        source = path if (path := SAMPLES / f"{name}.onnx").exists() else self.model
        pinned = Subject(source, self.feeds[:1], self.expected[:1])
        text = f"operators = {json.dumps(allowed)}\n{NPU_LIMITS}"
        return pinned._judged(
            text, set(allowed).issuperset, input_shapes=shapes, rules=SAMPLES / "custom_rules.py"
        )

    def _judged(self, profile, takes, **options):
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "device.toml")).write_text(f"opsets = [11, 23]\n{profile}")
            try:
                fixed = graphfix.fix(self.model, target=path, **options)
            except graphfix.UnresolvedError as error:
                first = error.report.problems[0]
                return Outcome("refused" if first.kind != "failed" else "broken", first.reason)
            except graphfix.GraphFixError as error:
                return Outcome("broken", str(error))
        if not takes(operators(fixed)):
            return Outcome("broken", "it keeps an operator that the profile lacks")
        try:
            found = _results(fixed, self.feeds)
        except RunFailed as error:
            return Outcome("broken", str(error))
        error = max(map(_error, chain(*found), chain(*self.expected)))
        nodes = sum(1 for _ in nested_nodes(fixed.graph.node))
        return Outcome("right" if error <= TOLERANCE else "wrong", f"off by {error:.0e}, with {nodes} nodes")


@cache
def subject(name):
    """Each is exported once. Delete the cache to see what a change to `export` does."""
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        from . import models

        model, feeds = models.build(name)
        CACHE.mkdir(parents=True, exist_ok=True)
        for index, feed in enumerate(feeds):
            np.savez(path.with_suffix(f".{index}.npz"), **feed)
        onnx.save(model, path)
    return Subject.of(onnx.load(path), [dict(np.load(path.with_suffix(f".{index}.npz"))) for index in (0, 1)])


def operators(model):
    return {node.op_type for node in nested_nodes(model.graph.node)}


def _results(model, feeds):
    options = session_options(threads=1)
    options.log_severity_level = 4
    session = open_session(model.SerializeToString(), options)
    return [list(run_session(session, feed).values()) for feed in feeds]


def _error(actual, expected):
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    finite = np.isfinite(expected)
    if expected.dtype.kind != "f" or not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return 0 if np.array_equal(actual, expected) else np.inf
    gap = np.nan_to_num(abs(actual[finite] - expected[finite]), nan=np.inf).max(initial=0)
    return gap / (abs(expected[finite]).max(initial=0) or 1)
