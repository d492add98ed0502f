"""One seeded sample of each operator, in one of its types. With --exhaustive, every sample in every type."""

import itertools
import random

import pytest
import torch

from .database import DTYPES, comparable_samples, operators
from .table import REFUSED
from .trial import OPSETS, drawn_setting, try_sample

SETTINGS = list(itertools.product(OPSETS, [False, True]))
PARTS = 16
"""The operators are not parameters, since collecting them would make every test run load OpInfo."""


def faults(name, count):
    dtypes = random.Random(name).sample(DTYPES, len(DTYPES))
    cases = ((dtype, *case) for dtype in dtypes for case in comparable_samples(name, getattr(torch, dtype)))
    for dtype, index, sample in itertools.islice(cases, count):
        opset, dynamic = drawn_setting(name, index, SETTINGS)
        kind, detail = try_sample(name, sample, opset, dynamic)
        if kind != "right" and not (kind == "refused" and name in REFUSED and REFUSED[name] in detail):
            yield f"{name}, {dtype} sample {index}, {opset=}, {dynamic=} is {kind}: {detail[:300]}"


@pytest.mark.parametrize("part", range(PARTS))
def test_each_operator_is_right_or_refused_for_a_known_reason(part, request):
    count = None if request.config.getoption("--exhaustive") else 1
    assert [fault for name in list(operators())[part::PARTS] for fault in faults(name, count)] == []


def test_few_operators_are_refused():
    assert REFUSED.keys() <= operators().keys()
    assert len(REFUSED) <= 0.03 * 570
