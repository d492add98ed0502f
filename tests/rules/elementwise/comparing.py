"""Comparing many elementwise operators with PyTorch in one export, element by element."""

import numpy as np
import torch

import graphfix

from ...support import export, operators, run


def pairs(values, dtype):
    """Every value against every other, by broadcasting."""
    values = torch.tensor(values, dtype=dtype)
    return values[:, None], values


def converted(functions, *inputs, opset=11, force=()):
    """A model with an output for each function. The operators in `force` are left as placeholders."""
    traced = [x[:2].clone() if x.ndim else x for x in inputs]
    model = export(lambda *xs: [f(*xs) for f in functions.values()], *traced, opset=opset, force=force)
    return graphfix.fix(model)


def compare(functions, *inputs, roundings=0, floor=0, signs=False, reference=None, **options):
    """Each error is within so many roundings of the expected value, or of `floor` if that is larger."""
    model = converted(functions, *inputs, **options)
    for (name, function), actual in zip(functions.items(), run(model, *inputs), strict=True):
        expected = function(*inputs).numpy()
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), name
        if reference:
            expected = reference(function, *inputs).numpy()
        with np.errstate(all="ignore"):
            expected = expected.astype(actual.dtype)
            right = actual == expected
            if actual.dtype.kind == "f":
                limits = np.finfo(actual.dtype)
                scale = np.maximum(abs(expected.astype(float)), max(floor, float(limits.tiny)))
                right |= np.isfinite(expected) & (abs(actual - expected) / scale <= roundings * limits.eps)
                right &= (np.signbit(actual) == np.signbit(expected)) | (not signs)
                right |= np.isnan(actual) & np.isnan(expected)
        assert right.all(), (name, np.argwhere(~right)[:4], actual[~right][:4], expected[~right][:4])
    return operators(model)


def in_float64(function, *inputs):
    return function(*(x.double() if x.is_floating_point() else x for x in inputs))


def named(names):
    """PyTorch's functions of these names."""
    return {name: getattr(torch, name, None) or getattr(torch.special, name) for name in names.split()}
