from collections import Counter

import pytest

from graphfix.language import Tensor, filled, named, op, pattern, sizes

from .cases import make_case
from .judging import GOOD, judge


def test_random_graphs_keep_their_numbers():
    kinds = Counter()
    for seed in range(150):
        for outcome in judge(make_case(seed)):
            assert outcome.kind in GOOD, f"seed {seed}: {outcome}"
            kinds[outcome.kind] += 1
    assert kinds["right"] > 0.8 * kinds.total()


def test_a_seed_gives_one_case():
    assert make_case(7).model == make_case(7).model


@pattern(lambda x, y: named(y, op.Add(x, filled(0))))
def drop_every_zero_term(x: Tensor, y: Tensor) -> Tensor | None:
    return x if sizes(x) == sizes(y) else None


@pattern(lambda x, **rest: op.AveragePool(x, count_include_pad=1, **rest))
def forget_the_padding(x: Tensor, **rest: object) -> Tensor:
    return op.AveragePool(x, **rest)


@pytest.mark.parametrize(
    ("sabotage", "operator"),
    [(drop_every_zero_term, "Add"), (forget_the_padding, "AveragePool")],
)
def test_a_wrong_pattern_is_found(sabotage, operator):
    cases = (case._replace(conversions=[{}]) for case in map(make_case, range(2000)))
    suspects = (case for case in cases if any(node.op_type == operator for node in case.model.graph.node))
    assert any(judge(case, rules=sabotage)[0].kind == "wrong" for case in suspects)
