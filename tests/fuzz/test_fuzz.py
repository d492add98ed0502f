"""A quick run of the fuzzer, and proof that it sees each kind of fault."""

from collections import Counter
from types import SimpleNamespace

import pytest

import graphfix

from ..support import SAMPLES, parse
from . import oracle
from .cases import make_case
from .worker import Worker

MODEL = parse("g (float[2] x) => (float[2] y) { y = acme.Fault(x) }")
RULE = """
import os
import numpy as np
from graphfix.language import rule

@rule("acme::Fault")
def fault(x):
    {}
"""


@pytest.fixture(scope="module")
def worker():
    with Worker() as worker:
        yield worker


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("return x.missing", "bug"),
        ("return np.empty(2**32, np.uint8)", "memory"),
        ("os.abort()", "crash"),
        ("while True: pass", "hang"),
        ("return x", "valid"),
    ],
)
def test_a_fault_is_caught_and_the_run_goes_on(worker, tmp_path, body, kind):
    (path := tmp_path / "rules.py").write_text(RULE.format(body))
    seconds = 1 if kind == "hang" else 30
    assert worker.judge(MODEL.SerializeToString(), {"rules": [str(path)]}, seconds).kind == kind


def test_a_bug_that_graphfix_wraps_is_caught(monkeypatch):
    monkeypatch.setattr("graphfix.passes.read.normalise", lambda *_: {}["key"])
    assert oracle.judge(MODEL.SerializeToString(), {}).kind == "bug"


def test_an_invalid_result_is_caught(monkeypatch):
    invalid = parse("g (float[2] x) => (float[3] y) { y = Relu(x) }")
    result = SimpleNamespace(model=invalid, report=graphfix.Report())
    monkeypatch.setattr(graphfix, "convert", lambda _: result)
    assert oracle.judge(MODEL.SerializeToString(), {}).kind == "invalid"


def test_a_seed_gives_one_case():
    assert [make_case(seed, quick=True) for seed in range(8)] == [make_case(s, quick=True) for s in range(8)]


def test_quick_run(worker, request):
    kinds = Counter()
    for seed in range(2000 if request.config.getoption("--exhaustive") else 100):
        case = make_case(seed, quick=True)
        outcome = worker.judge(case.model, case.options)
        assert outcome.kind in oracle.GOOD, f"python -m tests.fuzz 1 --quick --seed {seed}\n{outcome.detail}"
        kinds[outcome.kind] += 1
    assert min(kinds["valid"], kinds["refused"]) > kinds.total() / 10  # The mutations reach the rules.


def test_running_out_of_memory_outside_a_rule_is_a_finding(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr("graphfix.passes.read.read_graph", exhausted)
    outcome = oracle.judge((SAMPLES / "fourier_unit.onnx").read_bytes(), {})
    assert outcome.kind == "memory" and "in exhausted" in outcome.detail
