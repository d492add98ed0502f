"""A few types from the sweep, one of each kind of input, and the sweep's own verdicts."""

from functools import partial

import pytest
import torch

from ..support import Wrapper
from .case import Case
from .trial import UNBUILT, try_case


@pytest.mark.parametrize("name", ["distilbert", "clip_vision_model", "lasr_encoder", "kimi_k25_vision"])
def test_a_type_is_right_at_other_sizes(name):
    from .transformers import build  # It is slow to import.

    outcome = try_case(partial(build, name))
    assert (outcome.kind, outcome.detail, outcome.fixed) == ("right", "", ())


def _case(function, **options):
    class Model(Wrapper):
        def forward(self, x):
            return self.function(x)

    def inputs(length):
        return {"x": torch.arange(1.0, length + 1)}

    return Case(Model(function), inputs, {"x": {0: "length"}}, {"length": 4}, [{"length": 9}], options)


@pytest.mark.parametrize(
    ("function", "kind", "fixed"),
    [
        (lambda x: x * 2, "right", ()),
        (lambda x: x.view(2, 2), "right", ("length",)),
        (lambda x: x + x.numpy().size, "guarded", ()),
        (lambda x: x * 0, UNBUILT, ()),
    ],
)
def test_the_verdicts(function, kind, fixed):
    outcome = try_case(partial(_case, function))
    assert (outcome.kind, outcome.fixed) == (kind, fixed)


def test_a_wrong_model_is_found():
    def function(x):
        return x[:4] if torch.onnx.is_in_onnx_export() else x

    assert try_case(partial(_case, function, verify=False)).kind == "WRONG"
