import operator

from hypothesis import given
from hypothesis import strategies as st

from graphfix.graph import sizes

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
trees = st.recursive(
    st.sampled_from("ab") | st.integers(-3, 6),
    lambda inner: st.tuples(st.sampled_from(ARITHMETIC), inner, inner),
    max_leaves=6,
)


def evaluate(tree, names):
    if isinstance(tree, tuple):
        a, b = (evaluate(part, names) for part in tree[1:])
        return tree[0](a, b if b != 0 or tree[0] in ARITHMETIC[:3] else None)
    return names.get(tree, tree)


@given(st.lists(trees, min_size=20, max_size=20), st.integers(0, 9), st.integers(0, 9))
def test_what_is_proved_of_sizes_is_true(forest, a, b):
    symbols, proved = {"a": sizes.symbol(), "b": sizes.symbol()}, {}
    for tree in forest:
        try:
            symbolic, number = evaluate(tree, symbols), evaluate(tree, {"a": a, "b": b})
        except TypeError:  # A division by zero.
            continue
        assert proved.setdefault(symbolic, number) == number
        assert not isinstance(symbolic, int) or symbolic == number
        assert number >= 0 or not sizes.is_natural(symbolic)
