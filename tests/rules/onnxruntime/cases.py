"""Tables of nodes, each of which is converted, run, and compared with its reference."""

import numpy as np
import pytest

from graphfix.testing import check_rule

_RANDOM = np.random.default_rng(0)
OPSETS = 11, 13, 18, 23


def floats(*shape, dtype=np.float32):
    return _RANDOM.standard_normal(shape).astype(dtype)


def integers(least, limit, *shape, dtype=np.int64):
    return _RANDOM.integers(least, limit, shape).astype(dtype)


def int32(values):
    return np.array(values, np.int32)


def case(
    operator, *examples, constants=(), outputs=1, reference=None, dynamic=True, opsets=None, **attributes
):
    """A name in the default domain starts with `::`."""
    name = operator[2:] if operator.startswith("::") else f"com.microsoft::{operator}"
    options = {"constants": constants, "outputs": outputs, "reference": reference, "dynamic": dynamic}
    return name, examples, opsets or OPSETS, {"attributes": attributes, **options}


def table(*cases):
    """A test of them all. Without --exhaustive, each operator's first case runs, at one opset."""
    parameters, seen = [], set()
    for index, (name, examples, opsets, options) in enumerate(cases):
        for opset in opsets:
            is_quick = name not in seen and opset == opsets[len(seen) % len(opsets)]
            marks, label = (
                () if is_quick else pytest.mark.exhaustive,
                f"{name.split('::')[-1]}-{index}-{opset}",
            )
            parameters.append(pytest.param(name, examples, opset, options, marks=marks, id=label))
        seen.add(name)

    @pytest.mark.parametrize(("name", "examples", "opset", "options"), parameters)
    def test(name, examples, opset, options):
        model = check_rule(name, *examples, opsets=[opset], **options)[opset]
        assert {node.domain for node in model.graph.node} <= {""}

    return test
