"""The operators and samples that count.

They are all of PyTorch's `op_db`, less the samples that no ONNX model can be compared on: those that do not
run on a CPU, hold a sparse tensor, draw a random number, give uninitialised memory, or give nothing.
"""

import gc
import random
import warnings
from functools import cache

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

DTYPES = ["float32", "int64", "bool"]


@cache
def operators():
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
    gc.freeze()  # Each full collection would walk all of PyTorch and its database.
    return {f"{info.name}.{info.variant_test_name}".rstrip("."): info for info in op_db}


def samples(name, dtype=torch.float32):
    """The arguments and keywords of each sample, the same in every run."""
    info = operators()[name]
    if dtype not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    random.seed(0)
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        return [((sample.input, *sample.args), sample.kwargs) for sample in info.sample_inputs("cpu", dtype)]


def comparable_samples(name, dtype):
    """Those that count, each with its index, in a seeded order."""
    cases = [] if operators()[name].has_nondeterministic_output else list(enumerate(samples(name, dtype)))
    random.Random(name).shuffle(cases)
    return ((index, sample) for index, sample in cases if _is_comparable(name, sample))


def as_function(name, sample):
    """A function of the sample's tensors with real results, and those tensors."""
    leaves, structure = tree_flatten(sample)
    inputs = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def function(*tensors):
        given = iter(tensors)
        args, kwargs = tree_unflatten(
            [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves], structure
        )
        return tuple(_real(x) for x in tree_leaves(operators()[name].op(*args, **kwargs)) if x is not None)

    return function, inputs


def _real(x):
    return torch.view_as_real(x.resolve_conj()) if isinstance(x, torch.Tensor) and x.is_complex() else x


def _is_comparable(name, sample):
    function, inputs = as_function(name, sample)
    if not all(map(_is_dense, inputs)):
        return False
    try:
        with warnings.catch_warnings(action="ignore"), _Chance() as chance:
            results = function(*(x.clone() for x in inputs))
    except Exception:
        return False
    return bool(results) and all(map(_is_dense, results)) and not chance.is_involved


def _is_dense(x):
    return not isinstance(x, torch.Tensor) or x.layout == torch.strided


class _Chance(TorchDispatchMode):
    """Notices an operator that moves the random generator, or grows a tensor into new memory."""

    is_involved = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        draws = torch.Tag.nondeterministic_seeded in operator.tags
        resizes = operator.overloadpacket in (torch.ops.aten.resize_, torch.ops.aten.resize_as_)
        state, count = draws and torch.get_rng_state(), resizes and args[0].numel()
        result = operator(*args, **kwargs or {})
        self.is_involved |= draws and not torch.equal(state, torch.get_rng_state())
        self.is_involved |= resizes and result.numel() > count
        return result
