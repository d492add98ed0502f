"""The rows of `tests/rules/cases`, exported with placeholders, and PyTorch's results."""

import warnings

import numpy as np
import torch

from ..rules.cases import complex as complex_cases
from ..rules.cases import operators
from ..support import export
from .corpus import Case

_TOLERANCE = 1e-5
"""Of an output's largest value."""


def cases():
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    for name, (function, shapes) in operators.CASES.items():
        yield from _forms(name, function, [(torch.randn(shape),) for shape in shapes], operators.FORCED)
    for name, case in complex_cases.CASES.items():
        calls = complex_cases.inputs(complex_cases.SHAPES)
        yield from _forms(f"complex {name}", complex_cases.on_complex(case), calls, ())


def _forms(name, function, calls, forced):
    for form, given in {"static": calls[:1], "dynamic": calls}.items():
        model = export(function, *given[0], dynamic=form == "dynamic", force=forced)
        names = {x.name for x in model.graph.input}
        runs = [
            ({f"x{i}": x.numpy() for i, x in enumerate(call) if f"x{i}" in names}, _results(function(*call)))
            for call in given
        ]
        used = frozenset(node.op_type for node in model.graph.node)
        yield Case(name, form, used, model.SerializeToString(), runs, None, _TOLERANCE)


def _results(results):
    return [np.asarray(x) for x in (results if isinstance(results, tuple | list) else [results])]
