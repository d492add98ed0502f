"""Symbolic integers: polynomials over symbols, enough to prove that two run-time sizes are equal."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from .intervals import EVERYTHING, Interval, of_function, product, widened

Size: TypeAlias = "int | Expr"
_Monomial: TypeAlias = "tuple[Symbol, ...]"
_Terms: TypeAlias = dict[_Monomial, int]

_MAX_FACTORS = 48  # A longer polynomial becomes one opaque symbol, so that arithmetic stays cheap.
_MAX_MEMBERS = 16
_MAX_DIVISOR = 2**31
_serial = itertools.count()


class Symbol:
    """An integer that is known only at run time."""

    __slots__ = (
        "bounds",
        "choices",
        "definition",
        "derived",
        "follows_input",
        "is_binary",
        "label",
        "members",
        "natural",
        "serial",
    )

    def __init__(
        self, natural: bool, label: str, follows_input: bool, is_binary: bool, bounds: Interval
    ) -> None:
        self.serial = next(_serial)
        low, high = (0, 1) if is_binary else widened(*bounds)
        self.bounds = max(low, 0) if natural else low, high
        """They hold wherever it has a value, on every path."""
        self.natural = self.bounds[0] >= 0
        self.is_binary = is_binary
        """It is 0 or 1."""
        self.label = label
        self.follows_input = follows_input
        self.derived: dict[tuple[object, ...], Expr] = {}
        self.definition: tuple[Any, ...] = ()
        """The function and the operands that it is derived from, if it is."""
        self.choices = 0
        """How many choices lie within one another in its definition."""
        self.members: frozenset[Expr] = frozenset()
        """The sizes that it is the broadcast of, if it is one."""

    def __lt__(self, other: Symbol) -> bool:
        return self.serial < other.serial


class Expr:
    """A polynomial that is not constant.

    `least` is a lower bound. It may rest on a node having run, as a convolution gives no empty image. So it
    travels with the value, and an equal polynomial on another path may have another.
    """

    __slots__ = ("_hash", "least", "terms")

    def __init__(self, terms: _Terms, least: float) -> None:
        self.terms = terms
        self.least = least
        self._hash = hash(frozenset([(m, 2 * c) for m, c in terms.items()]))  # -1 and -2 hash alike.

    @staticmethod
    def of(symbol: Symbol) -> Expr:
        return Expr({(symbol,): 1}, symbol.bounds[0])

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def symbols(self) -> Iterator[Symbol]:
        return itertools.chain.from_iterable(self.terms)

    @property
    def atom(self) -> Symbol | None:
        """The symbol that it consists of, if it is just one."""
        first = next(self.symbols())
        return first if self.terms == {(first,): 1} else None

    @property
    def label(self) -> str:
        """The user's name for this size, if it is an axis of an input."""
        return atom.label if (atom := self.atom) else ""

    @property
    def follows_input(self) -> bool:
        """Whether it is a known formula of the inputs' dynamic axes, rather than merely not known."""
        return all(factor.follows_input for factor in self.symbols())

    def __add__(self, other: Size) -> Size:
        if other == 0:
            return self
        return _polynomial([*self.terms.items(), *_terms(other).items()], self.least + least(other))

    def __mul__(self, other: Size) -> Size:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        products = ((_product(m, n), a * b) for (m, a), (n, b) in pairs)
        return _polynomial(products, self.least * least(other) if is_natural(self, other) else -math.inf)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return _remainder(self, other)

    def __rmod__(self, other: Size) -> Size:
        return _remainder(other, self)


def symbol(
    *,
    natural: bool = True,
    label: str = "",
    follows_input: bool = False,
    is_binary: bool = False,
    bounds: Interval = EVERYTHING,
) -> Expr:
    """A new unknown, equal to nothing else."""
    return Expr.of(Symbol(natural, label, follows_input, is_binary, bounds))


UNKNOWN = symbol()
"""Where inference has no answer. `AbstractValue.refined` replaces it, so it never enters arithmetic."""


def derived(function: object, *operands: Size, natural: bool, **traits: Any) -> Expr:
    """The one symbol for `function(*operands)`, which is not a polynomial. Some operand is symbolic."""
    anchor = max(factor for size in operands if isinstance(size, Expr) for factor in size.symbols())
    key = (function, *operands)
    if (key, natural) not in anchor.derived:  # `natural` may hold on this path only.
        size = symbol(natural=natural, bounds=of_function(function, [*map(interval, operands)]), **traits)
        made = next(size.symbols())
        made.definition, made.choices = key, choices_in(*operands) + (function == "where")
        anchor.derived[key, natural] = size
    return anchor.derived[key, natural]


def choices_in(*sizes: Size) -> int:
    return max((x.choices for size in sizes if isinstance(size, Expr) for x in size.symbols()), default=0)


def operands_of(size: Size, function: object) -> tuple[Size, ...]:
    """What the size is derived from, if by this function."""
    atom = size.atom if isinstance(size, Expr) else None
    return atom.definition[1:] if atom and atom.definition[:1] == (function,) else ()


def least(size: Size) -> float:
    return size.least if isinstance(size, Expr) else size


def interval(size: Size) -> Interval:
    """Bounds that hold on every path, from those of its symbols. `Facts.greatest` may find a better one."""
    return _interval(size.terms) if isinstance(size, Expr) else (size, size)


def _interval(terms: _Terms) -> Interval:
    low: float = 0
    high: float = 0
    for factors, coefficient in terms.items():
        a, b = bounds = factors[0].bounds if factors else (1, 1)
        for factor in factors[1:]:
            a, b = bounds = product(bounds, factor.bounds)
        if coefficient < 0:
            a, b = b, a
        low, high = low + coefficient * a, high + coefficient * b
    return low, high


def is_natural(*sizes: Size) -> bool:
    """Whether none of these can be negative."""
    return all(least(size) >= 0 for size in sizes)


def is_positive(*sizes: Size) -> bool:
    return all(least(size) > 0 for size in sizes)


def at_least(size: Size, bound: float) -> Size:
    """The same size, with the knowledge that it is not below the bound."""
    return Expr(size.terms, bound) if isinstance(size, Expr) and size.least < bound else size


def unbounded(size: Size) -> Size:
    """The same size, without a lower bound that may hold on one path only."""
    return _polynomial(size.terms.items()) if isinstance(size, Expr) else size


def leading(size: Expr) -> tuple[_Monomial, int]:
    """The term with the newest symbols."""
    return max(size.terms.items(), key=lambda term: [factor.serial for factor in reversed(term[0])])


def content(size: Expr) -> int:
    """The greatest common divisor of its terms, but for the constant."""
    return math.gcd(*(coefficient for factors, coefficient in size.terms.items() if factors))


def monomial(factors: _Monomial, without: _Monomial) -> Size | None:
    """The quotient of two products of symbols, or None if there is none."""
    rest = list(factors)
    for factor in without:
        if factor not in rest:
            return None
        rest.remove(factor)
    return _polynomial([(tuple(rest), 1)])


def substituted(size: Size, values: Mapping[Symbol, Size]) -> Size:
    if isinstance(size, int) or not any(factor in values for factor in size.symbols()):
        return size
    terms: list[tuple[_Monomial, int]] = []
    for factors, coefficient in size.terms.items():
        kept = tuple(x for x in factors if x not in values)
        given: Size = math.prod((values[x] for x in factors if x in values), start=coefficient)
        terms += [(_product(kept, m), c) for m, c in _terms(given).items()]
    return _polynomial(terms)


def in_order(sizes: Iterable[Size]) -> list[Size]:
    """The same order in every run, with numbers last."""
    return sorted(sizes, key=lambda size: (isinstance(size, int), sorted(_terms(size).items())))


def unless_zero(size: Size, other: Size) -> Size:
    """Python's `size or other`."""
    if isinstance(size, int) or is_positive(size):
        return size or other
    if is_zero_if(size, other):
        return size
    if operands_of(other, "or")[:1] == (size,):
        return other
    either = derived("or", size, other, natural=is_natural(size, other), follows_input=follow(size, other))
    return at_least(either, 1) if is_natural(size) and is_positive(other) else either


def is_zero_if(zero: Size, *factors: Size) -> bool:
    """Whether the product of the factors is 0 wherever `zero` is."""
    return 0 in factors or _roots(zero) <= {root for factor in factors for root in _roots(factor)}


def _roots(size: Size) -> set[Size]:
    """Its factors that may be 0. It is 0 if and only if one of them is."""
    if isinstance(size, int) or is_positive(size):
        return {0} if size == 0 else set()
    common = set.intersection(*map(set, size.terms))
    roots = {root for factor in common for root in factor.members or [Expr({(factor,): 1}, -math.inf)]}
    scale, rest = math.gcd(*size.terms.values()), []
    for monomial, coefficient in size.terms.items():
        left = list(monomial)
        for factor in common:
            left.remove(factor)
        rest.append((tuple(left), coefficient // scale))
    return {*roots, *_roots(_polynomial(rest))} if common else {_polynomial(rest)}


def broadcast_of(a: Expr, b: Expr) -> Size:
    """One symbol for each set of sizes, so that a chain of residual blocks does not make ever new ones."""
    members = _members(a) | _members(b)
    # Beside `n`, `n or m` adds nothing: a 0 broadcasts only to 0.
    members -= {size for size in members if _stands_for(size, members)}
    members = members if len(members) <= _MAX_MEMBERS else frozenset((a, b))
    if len(members) == 1:
        (size,) = members
        size = Expr(size.terms, 0)
    else:
        label = a.label if a.label == b.label else ""
        size = derived("broadcast", *in_order(members), natural=True, label=label)
        next(size.symbols()).members = members
    return at_least(size, min(a.least, b.least))


def _stands_for(size: Size, members: frozenset[Expr]) -> bool:
    first = next(iter(operands_of(size, "or")), None)
    return isinstance(first, Expr) and (_members(first) <= members or _stands_for(first, members))


def _members(size: Expr) -> frozenset[Expr]:
    return atom.members if (atom := size.atom) and atom.members else frozenset([size])


def follow(*sizes: Size) -> bool:
    return all(isinstance(size, int) or size.follows_input for size in sizes)


def _terms(size: Size) -> _Terms:
    return size.terms if isinstance(size, Expr) else {(): size}


def _product(m: _Monomial, n: _Monomial) -> _Monomial:
    if not m or not n:
        return m or n
    return tuple(sorted([*m, *(factor for factor in n if not (factor.is_binary and factor in m))]))


def _polynomial(terms: Iterable[tuple[_Monomial, int]], bound: float = -math.inf) -> Size:
    total: _Terms = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
    if not any(total):
        return total.get((), 0)
    bounds = _interval(total)
    bound = max(bound, bounds[0])
    if sum(map(len, total)) > _MAX_FACTORS or any(abs(c) >= 2**63 for c in total.values()):
        return symbol(natural=bound >= 0, bounds=bounds)
    return Expr(total, bound)


def _quotient(a: Size, b: Size) -> Size:
    if a == b:
        return 1
    if b == 1 or a == 0:
        return a
    whole = _by_number(a, b) if isinstance(b, int) and b > 0 else _by_size(a, b)
    return at_least(whole, least(a) // b if isinstance(b, int) and b else 0) if is_natural(a, b) else whole


def _by_number(a: Size, b: int) -> Size:
    """In one form, so that `(2 * h + 4) // 2` equals `h + 2`, and `h // 2 // 2` equals `h // 4`."""
    whole = _polynomial((factors, c // b) for factors, c in _terms(a).items())
    rest = _polynomial((factors, c % b) for factors, c in _terms(a).items())
    if isinstance(rest, int):
        return whole
    if (common := math.gcd(content(rest), b)) > 1:
        return whole + rest // common // (b // common)
    if all(2 * c > b for factors, c in rest.terms.items() if factors):  # As in `-h // 8`, a negated ceiling.
        return -((b - 1 - a) // b)
    factors, coefficient = leading(rest)
    match factors[0].definition:
        case ("//", inner, int(divisor)) if (
            len(factors) == coefficient == 1 and 0 < divisor * b < _MAX_DIVISOR
        ):
            return whole + (unbounded(inner) + (rest - Expr.of(factors[0])) * divisor) // (divisor * b)
    return whole + _opaque_quotient(rest, b)


def _by_size(a: Size, b: Size) -> Size:
    """With the multiples of `b` taken out, where that leaves fewer terms."""
    whole: Size = 0
    rest = unbounded(a)
    if isinstance(b, Expr):
        divisor, scale = leading(b)
        for factors, c in _terms(a).items():
            if c % scale == 0 and (times := monomial(factors, without=divisor)) is not None:
                whole += times * (c // scale)
        rest -= whole * b
        if rest != 0 and len(_terms(rest)) >= len(_terms(a)):
            whole, rest = 0, unbounded(a)
    return whole if rest == 0 else whole + _opaque_quotient(rest, b)


def _opaque_quotient(a: Size, b: Size) -> Size:
    a, b = unbounded(a), unbounded(b)
    quotient = derived("//", a, b, natural=is_natural(a, b), follows_input=follow(a, b))
    low, high = interval(quotient)
    return int(low) if low == high else quotient


def _remainder(a: Size, b: Size) -> Size:
    rest = a - a // b * b
    return at_least(rest, 0) if is_natural(b) else rest
