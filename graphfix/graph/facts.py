"""What is known of sizes at one place in a graph, and what follows from it.

An inequality is proved by refuting its opposite. Symbols are eliminated from the newest to the oldest, as by
Fourier and Motzkin, with what their definitions and the facts say of them. The effort is bounded, so a true
statement may stay unproved.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from .intervals import HUGE
from .sizes import (
    Expr,
    Size,
    Symbol,
    content,
    interval,
    is_natural,
    leading,
    monomial,
    substituted,
    unbounded,
)

AT_LEAST_ZERO, IS_ZERO = ">= 0", "== 0"
"""The functions that define the symbol of a comparison."""

_STEPS = 48
_MAX_CONSEQUENCES = 8
_MAX_ANSWERS = 4096
_FAR = 2**40


@dataclass(frozen=True, eq=False)
class Facts:
    """A condition is a polynomial that is 0 or 1, over symbols that are so too."""

    outcomes: Mapping[Symbol, int] = field(default_factory=dict)
    naturals: Mapping[Symbol, tuple[Expr, ...]] = field(default_factory=dict)
    """Polynomials that are not negative, each under its newest symbol."""
    zeros: tuple[Expr, ...] = ()
    alternatives: tuple[Expr, ...] = ()
    """Conditions that hold, but in more than one way."""

    def is_natural(self, size: Size) -> bool:
        if isinstance(size, int) or is_natural(size):
            return is_natural(size)
        return _is_refuted(self, -1 - size)

    def are_equal(self, a: Size, b: Size) -> bool:
        return a == b or (self.is_natural(a - b) and self.is_natural(b - a))

    def greatest(self, size: Size) -> int | None:
        """The least upper bound that can be proved, if any can."""
        return size if isinstance(size, int) else _greatest(self, size)

    def decided(self, condition: Size) -> Size:
        """0 or 1 if that follows, and else the condition."""
        if isinstance(condition, int):
            return condition
        if self.given(condition) is None:
            return 0
        return 1 if self.given(1 - condition) is None else condition

    def given(self, condition: Size) -> Facts | None:
        """These facts and the condition, or None if it cannot hold."""
        return _given(self, condition)

    def _with_outcome(self, symbol: Symbol, outcome: int) -> Facts | None:
        facts: Facts | None = replace(self, outcomes={**self.outcomes, symbol: outcome}, alternatives=())
        for size in self._meaning(symbol, outcome):
            facts = facts and facts._with_natural(size)
        if facts and outcome and symbol.definition[:1] == (IS_ZERO,):
            facts = replace(facts, zeros=(*facts.zeros, symbol.definition[1]))
        for condition in self.alternatives:
            facts = facts and facts.given(condition)
        return facts

    def _meaning(self, symbol: Symbol, outcome: int) -> list[Size]:
        """The sizes that are not negative if a comparison comes out so."""
        if symbol.definition[:1] not in ((AT_LEAST_ZERO,), (IS_ZERO,)):
            return []
        size = unbounded(symbol.definition[1])
        if symbol.definition[0] == AT_LEAST_ZERO:
            return [size if outcome else -1 - size]
        return [size, -size] if outcome else [x - 1 for x in (size, -size) if self.is_natural(x)]

    def _with_natural(self, size: Size) -> Facts | None:
        """With what it implies of older symbols too: `h // 8 >= 4` is needed for a question on `h` alone."""
        if _is_refuted(self, size):
            return None
        naturals, found = dict(self.naturals), [size]
        for new in found:
            if isinstance(new := _tightened(new), Expr):
                symbol = leading(new)[0][-1]
                if new not in naturals.get(symbol, ()):
                    naturals[symbol] = (new, *naturals.get(symbol, ()))
                    found += self._consequences(new) if len(found) < _MAX_CONSEQUENCES else ()
        return replace(self, naturals=naturals)

    def _consequences(self, size: Expr) -> Iterator[Size]:
        """Polynomials without its leading term that are not negative, if this one is not."""
        factors, coefficient = leading(size)
        for known in (*self.naturals.get(factors[-1], ()), *_axioms(factors[-1])):
            divisor, own = leading(known)
            rest = monomial(factors, without=divisor)
            if rest is not None and own * coefficient < 0 and is_natural(rest):
                yield size * abs(own) + known * rest * abs(coefficient)

    def _refutes(self, size: Size, steps: Iterator[int]) -> bool:
        """Whether it is surely negative."""
        if isinstance(size := _tightened(size), int):
            return size < 0
        if is_natural(-1 - size):
            return True
        if next(steps, None) is None:
            return False
        symbol = leading(size)[0][-1]
        if symbol in self.outcomes:
            return self._refutes(substituted(size, self.outcomes), steps)
        if any(self._refutes(x, steps) for x in (*self._divisible(size), *self._consequences(size))):
            return True
        cases = self._cases(symbol)
        return bool(cases) and all(
            facts is None or facts._refutes(substituted(size, {symbol: x}), steps) for facts, x in cases
        )

    def _divisible(self, size: Expr) -> Iterator[Size]:
        """Equal polynomials with a common factor, as `h - 4 * (h // 4)` has if `h` is `8 * (h // 8)`."""
        for zero in self.zeros:
            for term in (term for term, c in zero.terms.items() if term and abs(c) == 1):
                if term in size.terms and len(zero.terms) > 1:
                    other = size - zero * (size.terms[term] * zero.terms[term])
                    if isinstance(other, int) or content(other) > 1:
                        yield other

    def _cases(self, symbol: Symbol) -> list[tuple[Facts | None, Size]]:
        """Each value that the symbol may have, with what is known then."""
        function, *operands = symbol.definition or (None,)
        sizes = [unbounded(x) for x in operands]
        if function in ("min", "max"):
            order = (sizes[1] - sizes[0]) * (1 if function == "min" else -1)
            return [(self._noting(order), sizes[0]), (self._noting(-order), sizes[1])]
        if function == "where":
            return [(self._on_side(sizes[0]), sizes[1]), (self._on_side(1 - sizes[0]), sizes[2])]
        if function == "broadcast":  # It is the first, unless that is 1.
            is_one = (facts := self._noting(sizes[0] - 1)) and facts._noting(1 - sizes[0])
            return [(self, sizes[0]), *((is_one, size) for size in sizes[1:])]
        return [(self, sizes[0]), (self._noting(-sizes[0]), sizes[1])] if function == "or" else []

    def _on_side(self, condition: Size) -> Facts | None:
        """A part of `given` that starts no proof of its own, which could lead down a long chain of them."""
        if isinstance(condition := substituted(condition, self.outcomes), int):
            return self if condition else None
        facts: Facts | None = self
        for symbol, outcome in _implied(condition).items():
            facts = facts and replace(facts, outcomes={**facts.outcomes, symbol: outcome})
            if outcome or symbol.definition[:1] == (AT_LEAST_ZERO,):
                for size in self._meaning(symbol, outcome):
                    facts = facts and facts._noting(size)
        return facts

    def _noting(self, size: Size) -> Facts | None:
        if isinstance(size := _tightened(size), int):
            return self if size >= 0 else None
        symbol = leading(size)[0][-1]
        known = self.naturals.get(symbol, ())
        if any(isinstance(total := size + other, int) and total < 0 for other in known):
            return None
        return replace(self, naturals={**self.naturals, symbol: (size, *known)})


NO_FACTS = Facts()


@lru_cache(_MAX_ANSWERS)
def _is_refuted(facts: Facts, size: Size) -> bool:
    return facts._refutes(unbounded(size), iter(range(_STEPS)))


@lru_cache(_MAX_ANSWERS)
def _greatest(facts: Facts, size: Expr) -> int | None:
    """The interval's end is right unless terms cancel or a fact says more, so that is tried first."""

    def holds(bound: int) -> bool:
        return facts.is_natural(bound - size)

    high = interval(size)[1]
    bound, stride = int(min(high, _FAR)), 1
    if not holds(bound - 1):
        return int(high) if high < HUGE else None
    low = int(max(interval(size)[0], -_FAR)) if holds(-1) else 0
    while low + stride < bound and not holds(low + stride):  # A small bound is found in few proofs.
        low, stride = low + stride, stride * 4
    return low + bisect_left(range(low, min(low + stride, bound - 1)), True, key=holds)


@lru_cache(_MAX_ANSWERS)
def _given(facts: Facts, condition: Size) -> Facts | None:
    if isinstance(condition := substituted(condition, facts.outcomes), int):
        return facts if condition else None
    if any(condition * other == 0 for other in facts.alternatives):
        return None
    symbols = sorted(symbol for symbol in set(condition.symbols()) if symbol.is_binary)
    implied = _implied(condition) or {
        symbol: outcome
        for symbol in symbols
        for outcome in (0, 1)
        if any(_is_refuted(facts, size) for size in facts._meaning(symbol, 1 - outcome))
    }
    for symbol, outcome in implied.items():
        more = facts._with_outcome(symbol, outcome)
        return more and more.given(condition)
    return replace(facts, alternatives=(*facts.alternatives, condition))


def _implied(condition: Expr) -> dict[Symbol, int]:
    """The outcomes without which the condition is false."""
    symbols = sorted(symbol for symbol in set(condition.symbols()) if symbol.is_binary)
    return {s: x for s in symbols for x in (0, 1) if substituted(condition, {s: 1 - x}) == 0}


@lru_cache(_MAX_ANSWERS)
def _axioms(symbol: Symbol) -> list[Expr]:
    """Polynomials that are not negative, by the symbol's definition."""
    x = Expr.of(symbol)
    function, *operands = symbol.definition or (None,)
    sizes = [unbounded(operand) for operand in operands]
    low, high = symbol.bounds
    axioms: list[Size] = []
    if function == "//" and is_natural(sizes[1]):  # A division by 0 has failed.
        rest = sizes[0] - x * sizes[1]
        axioms += [rest, sizes[1] - 1 - rest]
    elif function in ("min", "max"):
        axioms += [size - x if function == "min" else x - size for size in sizes]
    elif function not in ("where", "or"):  # Their cases say more than their bounds.
        axioms += [int(high) - x] if high < math.inf else []
        axioms += [x - int(low)] if low > 0 else []
    return [size for size in (*axioms, *[x] * symbol.natural) if isinstance(size, Expr)]


def _tightened(size: Size) -> Size:
    """The polynomial without a common factor that is negative at the same integers."""
    return size if isinstance(size, int) else unbounded(size // content(size))
