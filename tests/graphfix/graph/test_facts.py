import itertools
import operator
import random

import pytest

from graphfix.graph.facts import NO_FACTS
from graphfix.graph.piecewise import equal, less, maximum, minimum, select
from graphfix.graph.sizes import symbol

FUNCTIONS = {"min": minimum, "max": maximum, "eq": equal, "lt": less, "pick": select}


def decided(claim, given="1"):
    names = {**FUNCTIONS, "h": symbol(), "n": symbol(), "w": symbol() + 1, "k": symbol()}
    return NO_FACTS.given(eval(given, names)).decided(eval(claim, names))


@pytest.mark.parametrize(
    ("claim", "given"),
    [
        *((f"eq((h + ({w} - h % {w}) % {w}) % {w}, 0)", "1") for w in ("2", "7", "w", "k")),
        *((f"eq((h + -h % {w}) // {w} * {w}, h + -h % {w})", "1") for w in ("2", "8", "w")),
        *((f"eq((h + {w} - 1) // {w} * {w}, h + -h % {w})", "1") for w in ("2", "8")),
        *((f"lt(h % {w}, {w}) * lt(-1, h % {w})", "1") for w in ("8", "w")),
        *((f"1 - lt(n, n // {k} * {k})", "1") for k in ("3", "k")),
        ("lt(min(n, 64), 65) * lt(min(n, 64), n + 1) * lt(63, max(n, 64))", "1"),
        ("eq(max(n - 3, 0) + min(n, 3), n)", "1"),
        ("eq(((h + 1) // 2 + 1) // 2, (h + 3) // 4)", "1"),
        ("eq(h // 2 + (h + 1) // 2, h)", "1"),
        ("lt(h // 2 % 7, 7)", "1"),
        ("eq(pick(lt(64, n), 64, n), min(64, n))", "1"),
        ("eq(pick(eq(h % 8, 0), h, h + 8 - h % 8), h + -h % 8)", "1"),
        ("eq(pick(lt(0, h % 2), h + 1, h) % 2, 0)", "1"),
        ("lt(pick(lt(h, n), 3, 5), 6)", "1"),
        ("lt(h, 513)", "lt(h, 257)"),
        ("lt(1, h // 16)", "lt(31, h)"),
        ("lt(31, h)", "lt(3, h // 8)"),
        ("lt(h, 6)", "lt(h, n) * lt(n, 7)"),
        ("lt(0, n)", "1 - eq(n, 0)"),
        ("eq(h % 4, 0) * eq(h // 2 % 2, 0)", "eq(h % 8, 0)"),
        ("eq(-h % 8, 0)", "eq(h % 8, 0)"),
        ("eq(h % 2, 0)", "eq(h, 2 * n)"),
        ("eq(min(n, 64), n)", "lt(n, 10)"),
        ("lt(5, n)", "(1 - lt(n, 6) * lt(h, 6)) * lt(h, 2)"),
    ],
)
def test_proves(claim, given):
    assert decided(claim, given) == 1


def random_size(draw, depth):
    if not depth or draw.random() < 0.2:
        return draw.choice(["a", "b", "a", draw.randint(-3, 9)])
    kind = draw.choice(["add", "sub", "mul", "floordiv", "mod", "floordiv", "mod", "min", "max", "pick"])
    x, y = random_size(draw, depth - 1), random_size(draw, depth - 1)
    if kind == "pick":
        return kind, random_condition(draw, depth - 1), x, y
    return kind, x, draw.choice([2, 3, 4, 8, y]) if kind in ("mul", "floordiv", "mod") else y


def random_condition(draw, depth):
    kind = draw.choice(["lt", "lt", "eq", "not", "and"] if depth else ["lt", "eq"])
    if kind in ("lt", "eq"):
        return kind, random_size(draw, depth), random_size(draw, draw.randint(0, depth))
    return kind, random_condition(draw, depth), *[random_condition(draw, depth - 1)] * (kind == "and")


def evaluate(tree, names, functions):
    if not isinstance(tree, tuple):
        return names.get(tree, tree)
    kind, operands = tree[0], [evaluate(part, names, functions) for part in tree[1:]]
    if kind in ("floordiv", "mod") and operands[1] == 0:
        raise ZeroDivisionError
    logic = {"not": lambda x: 1 - x, "and": operator.mul}
    return (functions.get(kind) or logic.get(kind) or getattr(operator, kind))(*operands)


def test_what_is_proved_is_true(request):
    plain = {"min": min, "max": max, "pick": lambda condition, a, b: a if condition else b}
    count, proofs = 1000 if request.config.getoption("--exhaustive") else 60, 0
    for draw in map(random.Random, range(count)):
        names, trees = {"a": symbol(), "b": symbol()}, [random_condition(draw, 2) for _ in range(4)]
        try:
            first, second, *claims = (evaluate(tree, names, FUNCTIONS) for tree in trees)
        except ZeroDivisionError:
            continue
        facts = NO_FACTS.given(first)
        facts = facts and facts.given(second)
        answers = [facts and facts.decided(claim) for claim in claims]
        for a, b in itertools.product(range(14), repeat=2):
            try:
                *premises, x, y = (evaluate(tree, {"a": a, "b": b}, plain) for tree in trees)
            except ZeroDivisionError:
                continue
            for answer, truth in zip(answers, (x, y), strict=True) if all(premises) else ():
                assert facts is not None and answer != 1 - truth, (trees, a, b)
                proofs += answer == truth
    assert proofs > count
