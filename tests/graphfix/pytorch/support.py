"""Calling `graphfix.export`, and comparing its result with eager apart from its own verification."""

import inspect

import numpy as np
import pytest
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import graphfix
from graphfix.pytorch.arrays import to_array

from ...support import error_of, run

IMAGE = {0: "batch", 2: "height", 3: "width"}


def outputs_of(model, *inputs):
    return run(model, *map(to_array, inputs))


def assert_same(model, function, *inputs, tolerance=1e-4):
    with torch.no_grad():
        expected = function(*(x.clone() for x in inputs))
    expected = expected.values() if isinstance(expected, dict) else expected
    expected = [expected] if isinstance(expected, torch.Tensor) else list(expected)
    for actual, wanted in zip(outputs_of(model, *inputs), expected, strict=True):
        assert (
            error_of(actual, to_array(wanted) if isinstance(wanted, torch.Tensor) else np.asarray(wanted))
            <= tolerance
        )


def assert_fails(model, *inputs, text=""):
    with pytest.raises(Exception, match=f"guard: holds for .*{text}"):
        outputs_of(model, *inputs)


def is_right(model, function, *inputs):
    """False if the model fails on these inputs. If it gives numbers, they must be eager's."""
    try:
        outputs_of(model, *inputs)
    except (Fail, InvalidArgument, RuntimeException):
        return False
    assert_same(model, function, *inputs)
    return True


def check(function, traced, *others, axes=None, **options):
    """Export with these axes of every input dynamic, and compare on the traced inputs and the others."""
    traced, *others = (inputs if isinstance(inputs, tuple) else (inputs,) for inputs in (traced, *others))
    names = [f"x{index}" for index in range(len(traced))]
    dynamic = {
        name: {a: f"n{a}" for a in axes or () if a < x.ndim} for name, x in zip(names, traced, strict=True)
    }
    model = graphfix.export(function, traced, input_names=names, dynamic_axes=dynamic, **options)
    for inputs in (traced, *others):
        assert_same(model, function, *inputs)
    return model


def names(values):
    return [value.name for value in values]


def place_of(function, text):
    """The file and the first line of this function that holds the text, as a regular expression."""
    lines, first = inspect.getsourcelines(function)
    line = first + next(index for index, line in enumerate(lines) if text in line)
    return rf"{inspect.getsourcefile(function).rpartition('/')[2]}:{line}:"
