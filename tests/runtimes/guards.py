"""Guards in another runtime: each must pass inside its domain, and make the run fail outside it."""

import numpy as np

import graphfix
from graphfix.language import Tensor, check, cond, rule
from graphfix.runtimes import Failure

from ..support import parse


def _on_a_size(x):
    check(x.shape[2] % 8 == 0, "the width must be whole blocks")
    return x


def _on_values(x):
    check(x > 0, "the values must be positive")
    return x


def _on_both(x):
    return _on_values(_on_a_size(x))


def _in_a_branch(x):
    return cond(x.sum() < 100, lambda: _on_values(x), lambda: x)


_GOOD = np.ones((2, 3, 8), np.float32)
# The guarded function, the input's shape, the output's type, and inputs outside the domain.
CASES = {
    "on a size": (_on_a_size, "n,3,w", "float", [np.ones((2, 3, 9), np.float32)]),
    "of an empty tensor": (_on_a_size, "n,3,w", "float", [np.ones((0, 3, 9), np.float32)]),
    "on values": (_on_values, "n,3,w", "float", [-_GOOD]),
    "on values, static": (_on_values, "2,3,8", "float", [-_GOOD]),
    "two, of integers": (_on_both, "n,3,w", "int64", [-_GOOD, _GOOD[..., :5].copy()]),
    "of booleans": (_on_a_size, "n,3,w", "bool", [_GOOD[..., :5].copy()]),
    "in a branch": (_in_a_branch, "2,3,8", "float", [-_GOOD]),
}


def fault(case, target, host):
    """What went wrong, if anything did."""
    function, shape, kind, outside = CASES[case]

    @rule("acme::F")
    def guarded(x: Tensor) -> Tensor:
        return function(x).to(np.float32 if kind == "float" else kind)

    source = parse(f"g (float[{shape}] x) => ({kind}[{shape}] y) {{ y = acme.F(x) }}", 13)
    model = graphfix.fix(source, rules=guarded, target=target)
    try:
        if not np.array_equal(host.run(model, [{"x": _GOOD}])[0][0], _GOOD):
            return "it changes the result"
    except Failure as failure:
        return str(failure)
    for x in outside:
        try:
            host.run(model, [{"x": _GOOD}, {"x": x}])
        except Failure:
            continue
        return "it lets an input outside its domain through"
    return None
