"""Each operator of the table on a seeded few of its samples, and with --exhaustive on all of them."""

import itertools
import random

import pytest

from .table import NEED_THE_FRONT_DOOR, OPERATORS, UNTRACEABLE
from .trial import samples, try_sample

SETTINGS = list(itertools.product([11, 17], [False, True]))


@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name, request):
    trials = list(itertools.product(enumerate(samples(name)), SETTINGS))
    assert trials
    if not request.config.getoption("--exhaustive"):
        trials = random.Random(name).sample(trials, 2)
    for (index, sample), (opset, dynamic) in trials:
        outcome = try_sample(name, sample, opset, dynamic, front_door=name in NEED_THE_FRONT_DOOR)
        rejected = (
            outcome.kind == "unexportable" and name in UNTRACEABLE and UNTRACEABLE[name] in outcome.detail
        )
        assert outcome.kind == "right" or rejected, f"sample {index}, {opset=}, {dynamic=}: {outcome.detail}"
