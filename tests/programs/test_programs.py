from collections import Counter

import pytest

from graphfix.language import Tensor, rule

from .cases import make_case
from .judging import FINDINGS, judge


@pytest.mark.parametrize(
    ("capture", "seeds", "branches"),
    [("function", range(35), False), ("function", range(1, 6), True), ("program", range(60, 66), False)],
    ids=["plain", "branches", "torch.export"],
)
def test_random_programs_keep_their_numbers(capture, seeds, branches):
    runs = Counter()
    for seed in seeds:
        outcome = judge(make_case(seed, branches), capture)
        assert outcome.kind not in FINDINGS, f"seed {seed}: {outcome}"
        runs += outcome.runs
    assert runs["right"] > 4 * len(seeds)


def test_a_seed_gives_one_case():
    assert str(make_case(7)) == str(make_case(7))


@rule("aten::slice_scatter")
def lose_the_write(x: Tensor, *_: object) -> Tensor:
    return x


def test_a_lost_write_is_found():
    assert any(
        judge(make_case(seed, branches=False), rules=lose_the_write).kind == "WRONG" for seed in range(100)
    )
