"""One seeded sample of each operator, in one of its types. With --exhaustive, every sample in every type."""

import itertools
import random

import pytest
import torch

from .database import DTYPES, comparable_samples, operators
from .table import REFUSED
from .trial import OPSETS, drawn_setting, settings_for, try_sample

SETTINGS = list(itertools.product(OPSETS, [False, True]))
PARTS = 16
"""The operators are not parameters, since collecting them would make every test run load OpInfo."""
SPREAD = """
addcmul argmax baddbmm cumsum div.floor_rounding erf index_put linalg.vector_norm nan_to_num nextafter
nn.functional.avg_pool2d nn.functional.conv2d nn.functional.cross_entropy nn.functional.pad.constant sort var
""".split()  # noqa: SIM905
"""Those that are tried in other types too."""


def faults(name, count, dtypes=DTYPES):
    dtypes = random.Random(name).sample(dtypes, len(dtypes))
    cases = ((dtype, *case) for dtype in dtypes for case in comparable_samples(name, getattr(torch, dtype)))
    for dtype, index, sample in itertools.islice(cases, count):
        opset, dynamic = drawn_setting(name, index, settings_for(dtype, SETTINGS))
        kind, detail = try_sample(name, sample, opset, dynamic)
        if kind != "right" and not (kind == "refused" and name in REFUSED and REFUSED[name] in detail):
            yield f"{name}, {dtype} sample {index}, {opset=}, {dynamic=} is {kind}: {detail[:300]}"


@pytest.mark.parametrize("part", range(PARTS))
def test_each_operator_is_right_or_refused_for_a_known_reason(part, request):
    count = None if request.config.getoption("--exhaustive") else 1
    assert [fault for name in list(operators())[part::PARTS] for fault in faults(name, count)] == []


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "uint8"])
def test_a_spread_of_operators_is_right_in_another_type(dtype):
    assert [fault for name in SPREAD for fault in faults(name, 1, [dtype])] == []


def test_few_operators_are_refused():
    assert REFUSED.keys() <= operators().keys()
    assert len(REFUSED) <= 0.01 * len(operators())
