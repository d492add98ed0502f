"""A sample of `python -m tests.lowering`."""

import pytest

from . import models
from .sweep import CORE, Subject, operators


@pytest.mark.parametrize("name", ["video", pytest.param("speech", marks=pytest.mark.exhaustive)])
def test_a_network_converts_without_each_of_its_operators(name):
    subject = Subject.of(*models.build(name))
    outcomes = {operator: subject.without([operator]) for operator in operators(subject.model) - CORE}
    outcomes["npu"] = subject.on_npu()
    assert {key: outcome for key, outcome in outcomes.items() if outcome.kind != "right"} == {}


def test_a_wrong_result_is_noticed():
    subject = Subject.of(*models.build("rot90_and_scale"))
    shifted = subject._replace(expected=[[y + 0.01 for y in outputs] for outputs in subject.expected])
    assert (subject.without(["Mul"]).kind, shifted.without(["Mul"]).kind) == ("right", "wrong")
