"""Exporting a formula, simplifying it at an opset that has its operator, and comparing the two files."""

import numpy as np
import torch

import graphfix

from ...support import error_of, export, operators, run


def randn(*shape, dtype=torch.float32):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape)).to(dtype)


def simplified(source, *examples, tolerance=2e-6, opset=23, **options):
    """The operators of the result, which gives what the source does, its NaNs included."""
    fixed = graphfix.fix(source, opset=opset, **options)
    assert graphfix.fix(fixed, **options).SerializeToString() == fixed.SerializeToString()
    expected = [run(source, *inputs, optimise=False) for inputs in examples]
    for inputs, outputs in zip(examples, expected, strict=True):
        for actual, wanted in zip(run(fixed, *inputs), outputs, strict=True):
            assert error_of(actual, wanted) <= tolerance
    return operators(fixed)


def fused(function, *examples, dynamic=False, **options):
    """The same for a function, as the TorchScript exporter writes it."""
    examples = [x if isinstance(x, tuple) else (x,) for x in examples]
    axes = {"dynamic_axes": dynamic} if isinstance(dynamic, dict) else {"dynamic": dynamic}
    return simplified(export(function, *examples[0], opset=14, **axes), *examples, **options)
