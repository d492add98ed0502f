"""Sequences of a known length, for a target that has none."""

import numpy as np
import pytest

import graphfix
from graphfix.passes.legalise.sequences import OPERATORS

from ....support import operators, parse, run

HEAD = """g (float[n,6] x) => (float[?,?] y) <int64 one = {1}, int64 three = {3}, int64 four = {4},
    int64 last = {-1}, int64[2] parts = {2,4}, bool yes = {1}>"""
BODIES = [
    "s = SplitToSequence <axis = 1> (x, four) y = SequenceAt(s, last)",
    "s = SplitToSequence <axis = 1, keepdims = 0> (x) y = ConcatFromSequence <axis = 0, new_axis = 1> (s)",
    """s = SplitToSequence <axis = 1> (x, parts) t = SequenceInsert(s, x, one) u = SequenceErase(t)
        y = ConcatFromSequence <axis = 1> (u)""",
    """m = Neg(x) s = SequenceConstruct(x, m) k = SequenceLength(s) i = Sub(k, one)
        t = SequenceMap <body = b (float[?,?] p, float[?,?] q) => (float[?,?] r) { r = Mul(p, q) }> (s, x)
        y = SequenceAt(t, i)""",
    """e = SequenceEmpty() s = Loop <body = b (int64 i, bool c, seq(float[]) p) => (bool d, seq(float[]) q)
        { d = Identity(c) k = Cast <to = 1> (i) z = Mul(x, k) q = SequenceInsert(p, z) }> (three, yes, e)
        y = ConcatFromSequence <axis = 0> (s)""",
]


@pytest.mark.parametrize("body", BODIES)
def test_no_sequence_is_left(body):
    model = parse(f"{HEAD} {{ {body} }}")
    fixed = graphfix.fix(model, lower=OPERATORS)
    assert operators(fixed).keys().isdisjoint(OPERATORS)
    for batch in (1, 3):
        x = np.arange(6 * batch, dtype=np.float32).reshape(batch, 6)
        np.testing.assert_array_equal(run(fixed, x)[0], run(model, x)[0], strict=True)


def test_a_length_that_only_the_run_knows_is_refused():
    model = parse(f"{HEAD} {{ s = SplitToSequence(x) y = ConcatFromSequence <axis = 1> (s) }}")
    with pytest.raises(graphfix.UnresolvedError, match="SplitToSequence"):
        graphfix.fix(model, lower=["SplitToSequence"])
