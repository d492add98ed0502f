"""Comparisons of sizes, and choices between them. Each that is not decided gets one symbol."""

from collections.abc import Iterator

from .facts import AT_LEAST_ZERO, IS_ZERO, NO_FACTS, Facts
from .sizes import (
    Expr,
    Size,
    Symbol,
    at_least,
    choices_in,
    content,
    derived,
    follow,
    in_order,
    leading,
    least,
    operands_of,
    unbounded,
)

_MAX_SYMBOLS = 64
_MAX_CHOICES = 3
_MAX_CLAUSES = 6
"""An unrolled loop makes chains of choices and of conditions. Beyond these, proofs do not look into them."""


def less(a: Size, b: Size, facts: Facts = NO_FACTS) -> Size:
    """1 or 0, or the one condition for all spellings of this comparison."""
    margin = b - (a + 1)
    if facts.is_natural(margin):
        return 1
    if isinstance(margin, int) or facts.is_natural(a - b):
        return 0
    margin //= content(margin)
    assert isinstance(margin, Expr)
    if leading(margin)[1] > 0:
        return _comparison(AT_LEAST_ZERO, margin)
    return at_least(1 - _comparison(AT_LEAST_ZERO, -1 - margin), 0)


def equal(a: Size, b: Size, facts: Facts = NO_FACTS) -> Size:
    if facts.are_equal(a, b):
        return 1
    gap = a - b
    if isinstance(gap, int) or facts.is_natural(a - (b + 1)) or facts.is_natural(b - (a + 1)):
        return 0
    scale = content(gap) * (1 if leading(gap)[1] > 0 else -1)
    if gap.terms.get((), 0) % scale:
        return 0
    condition = _comparison(IS_ZERO, Expr({term: c // scale for term, c in gap.terms.items()}, 0))
    return condition if facts is NO_FACTS else facts.decided(condition)


def _comparison(function: str, size: Size) -> Expr:
    return derived(function, unbounded(size), natural=True, is_binary=True, follows_input=follow(size))


def joined(condition: Size, facts: Facts) -> Size:
    """A combination of conditions, as 0 or 1 if that follows, and as one symbol if it is long."""
    if isinstance(condition, Expr) and len(set(condition.symbols())) > _MAX_CLAUSES:
        return _comparison("long condition", condition)
    return facts.decided(condition)


def maximum(a: Size, b: Size, facts: Facts = NO_FACTS) -> Size:
    size = a if facts.is_natural(a - b) else b if facts.is_natural(b - a) else _extremum("max", a, b)
    return at_least(size, max(least(a), least(b)))


def minimum(a: Size, b: Size, facts: Facts = NO_FACTS) -> Size:
    size = b if facts.is_natural(a - b) else a if facts.is_natural(b - a) else _extremum("min", a, b)
    return at_least(size, min(least(a), least(b)))


def _extremum(function: str, a: Size, b: Size) -> Size:
    sizes = in_order(map(unbounded, (a, b)))
    natural = (any if function == "max" else all)(map(NO_FACTS.is_natural, sizes))
    return derived(function, *sizes, natural=natural, follows_input=follow(a, b))


def select(condition: Size, a: Size, b: Size, facts: Facts = NO_FACTS) -> Size:
    """`a if condition else b`, by one formula for both if there is one. Each need only exist on its side."""
    bound = min(least(a), least(b))
    if a == b:
        return at_least(unbounded(a), bound)
    if isinstance(condition, Expr) and choices_in(condition, a, b) >= _MAX_CHOICES:
        return at_least(derived("deep choice", *map(unbounded, (condition, a, b)), natural=False), bound)
    then, otherwise = facts.given(condition), facts.given(1 - condition)
    if isinstance(condition, int) or then is None or otherwise is None:
        return b if then is None else a
    a, b = unbounded(a), unbounded(b)
    for size in _formulas(a, b) if _is_total(a - b, condition) else ():
        if then.are_equal(size, a) and otherwise.are_equal(size, b):
            return at_least(size, bound)
    a, b = _as_operand(a, then), _as_operand(b, otherwise)
    if leading(condition)[1] < 0:
        condition, a, b = 1 - condition, b, a
    if a * a == a and b * b == b:  # Conditions, of which `and` and `or` make another.
        return at_least(condition * a + (1 - condition) * b, bound)
    natural = NO_FACTS.is_natural(a) and NO_FACTS.is_natural(b)
    return at_least(derived("where", unbounded(condition), a, b, natural=natural), bound)


def _as_operand(size: Size, facts: Facts) -> Size:
    """An extreme of two sizes as the one that it is here."""
    operands = map(unbounded, operands_of(size, "min") or operands_of(size, "max"))
    return next((x for x in operands if facts.are_equal(x, size)), size)


def _formulas(a: Size, b: Size) -> Iterator[Size]:
    """What a choice between the two often is: either, their extreme, or one rounded to a multiple."""
    if isinstance(gap := a - b, int):  # As in `h + 1 if h % 2 else h`.
        if isinstance(a, Expr) and abs(gap) == 1:
            yield from (x + sign * (x % 2) for x in (a, b) for sign in (1, -1))
        return
    yield from (a, b)
    yield minimum(a, b)
    yield maximum(a, b)
    for term, coefficient in gap.terms.items():
        if term and term[-1].definition[:1] == ("//",):
            yield b + gap % abs(coefficient)
            yield a + -gap % abs(coefficient)


def _is_total(size: Size, condition: Expr) -> bool:
    """Whether the size has a value on both sides of the condition, as a quotient by 0 would not."""
    outside = _ancestors(condition, set())
    symbols = _ancestors(size, outside)
    return len(symbols) < _MAX_SYMBOLS and not any(map(_is_partial, symbols))


def _is_partial(symbol: Symbol) -> bool:
    function, *operands = symbol.definition or (None,)
    return function in ("broadcast", "or") or (function == "//" and isinstance(operands[1], Expr))


def _ancestors(size: Size, but: set[Symbol]) -> set[Symbol]:
    """Its symbols and, up to a limit, those that they are derived from."""
    found, sizes = set[Symbol](), [size]
    for part in sizes:
        for symbol in part.symbols() if isinstance(part, Expr) else ():
            if symbol not in found and symbol not in but and len(found) < _MAX_SYMBOLS:
                found.add(symbol)
                sizes += symbol.definition[1:]
    return found


def collapsed(size: Size) -> Size:
    """A sum of the pieces that something was cut in, as that whole, if it is one."""
    extrema = (
        [s for s in size.symbols() if s.definition[:1] in (("min",), ("max",))]
        if isinstance(size, Expr)
        else []
    )
    wholes = (unbounded(x) for symbol in extrema if len(extrema) > 1 for x in symbol.definition[1:])
    return at_least(next((x for x in wholes if NO_FACTS.are_equal(x, size)), size), least(size))
