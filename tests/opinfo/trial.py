"""One OpInfo sample: exported from PyTorch, fixed, run in onnxruntime and judged against eager."""

import random
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

import graphfix

from .. import support
from . import factorisations, ties

JUDGES = factorisations.JUDGES | ties.JUDGES
"""For operators whose result PyTorch leaves open: `judge(args, kwargs, actual, expected, close)`."""


@dataclass(frozen=True)
class Outcome:
    kind: str
    """right, refused, unexportable (PyTorch's exporter raised), wrong or broken."""
    detail: str = ""


@cache
def _database():
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
    return {f"{info.name}.{info.variant_test_name}".rstrip("."): info for info in op_db}


def samples(name, dtype=torch.float32):
    """The arguments and keywords of each sample, the same in every run."""
    info = _database()[name]
    if dtype not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        return [((sample.input, *sample.args), sample.kwargs) for sample in info.sample_inputs("cpu", dtype)]


def as_function(name, sample):
    """A function of the sample's tensors with real results, and those tensors."""
    leaves, structure = tree_flatten(sample)
    inputs = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = iter(tensors)
        args, kwargs = tree_unflatten(
            [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves], structure
        )
        results = tree_flatten(_database()[name].op(*args, **kwargs))[0]
        return tuple(torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in results)

    return function, inputs


def try_sample(name, sample, opset, dynamic, front_door=False):
    """By `graphfix.export`, or else by a plain export with placeholders and `graphfix.fix`."""
    function, inputs = as_function(name, sample)
    with warnings.catch_warnings(action="ignore"):
        expected = [x.detach().resolve_neg().numpy() for x in function(*(x.clone() for x in inputs))]
        names = [f"x{index}" for index in range(len(inputs))]
        try:
            if front_door:
                axes = {name: list(range(x.ndim)) for name, x in zip(names, inputs, strict=True)}
                options = {"input_names": names, "dynamic_axes": axes if dynamic else None}
                model = graphfix.export(function, tuple(inputs), opset=opset, verify=False, **options)
            else:
                try:
                    exported = support.export(function, *inputs, opset=opset, dynamic=dynamic)
                except Exception as error:
                    return Outcome("unexportable", f"{type(error).__name__}: {error}")
                model = graphfix.fix(exported)
        except graphfix.UnresolvedError as error:
            return Outcome(
                "refused", "; ".join(f"{p.operator} {p.kind}: {p.reason}" for p in error.report.problems)
            )
        except graphfix.GraphFixError as error:
            return Outcome("broken", str(error))
    feed = dict(zip(names, inputs, strict=True))
    try:
        actual = support.run(model, *(feed[value.name].detach().resolve_neg() for value in model.graph.input))
    except Exception as error:
        return Outcome("broken", f"{type(error).__name__}: {error}")
    try:
        _judge(name, sample, actual, expected)
    except AssertionError as error:
        return Outcome("wrong", str(error))
    return Outcome("right")


def _judge(name, sample, actual, expected):
    slack = 10 if name.startswith("linalg.") else 1

    def close(a, b):
        np.testing.assert_allclose(a, b, rtol=1e-3 * slack, atol=1e-4 * slack, equal_nan=True)

    forms = [[(x.shape, x.dtype) for x in side] for side in (actual, expected)]
    assert forms[0] == forms[1], f"{forms[0]} in place of {forms[1]}"
    if name in JUDGES:
        JUDGES[name](*sample, actual, expected, close)
    else:
        for a, b in zip(actual, expected, strict=True):
            close(a, b)
