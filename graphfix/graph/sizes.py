"""Symbolic integers: polynomials over symbols, enough to prove that two run-time sizes are equal."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

Size: TypeAlias = "int | Expr"
_Monomial: TypeAlias = "tuple[Symbol, ...]"
_Terms: TypeAlias = dict[_Monomial, int]

_MAX_FACTORS = 48  # A longer polynomial becomes one opaque symbol, so that arithmetic stays cheap.
_MAX_MEMBERS = 16
_serial = itertools.count()


class Symbol:
    """An integer that is known only at run time."""

    __slots__ = ("definition", "derived", "follows_input", "label", "members", "natural", "serial")

    def __init__(self, natural: bool, label: str, follows_input: bool) -> None:
        self.serial = next(_serial)
        self.natural = natural
        self.label = label
        self.follows_input = follows_input
        self.derived: dict[tuple[object, ...], Expr] = {}
        self.definition: tuple[Any, ...] = ()
        """The function and the operands that it is derived from, if it is."""
        self.members: frozenset[Expr] = frozenset()
        """The sizes that it is the broadcast of, if it is one."""

    def __lt__(self, other: Symbol) -> bool:
        return self.serial < other.serial


class Expr:
    """A polynomial that is not constant. `natural` records that it cannot be negative."""

    __slots__ = ("_hash", "natural", "terms")

    def __init__(self, terms: _Terms, natural: bool) -> None:
        self.terms = terms
        self.natural = natural
        self._hash = hash(frozenset([(m, 2 * c) for m, c in terms.items()]))  # -1 and -2 hash alike.

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def symbols(self) -> Iterator[Symbol]:
        return itertools.chain.from_iterable(self.terms)

    @property
    def label(self) -> str:
        """The user's name for this size, if it is an axis of an input."""
        first = next(self.symbols())
        return first.label if self.terms == {(first,): 1} else ""

    @property
    def follows_input(self) -> bool:
        """Whether it is a known formula of the inputs' dynamic axes, rather than merely not known."""
        return all(factor.follows_input for factor in self.symbols())

    def __add__(self, other: Size) -> Size:
        if other == 0:
            return self
        return _polynomial([*self.terms.items(), *_terms(other).items()], is_natural(self, other))

    def __mul__(self, other: Size) -> Size:
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        products = ((tuple(sorted(m + n)), a * b) for (m, a), (n, b) in pairs)
        return _polynomial(products, is_natural(self, other))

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


def symbol(*, natural: bool = True, label: str = "", follows_input: bool = False) -> Expr:
    """A new unknown, equal to nothing else."""
    return Expr({(Symbol(natural, label, follows_input),): 1}, natural)


UNKNOWN = symbol()
"""Stands where inference has no answer. `Facts.refined` replaces it, so it never enters arithmetic."""


def derived(
    function: object, *operands: Size, natural: bool, label: str = "", follows_input: bool = False
) -> Expr:
    """The one symbol for `function(*operands)`, which is not a polynomial. Some operand is symbolic."""
    anchor = max(factor for size in operands if isinstance(size, Expr) for factor in size.symbols())
    key = (function, *operands)
    if key not in anchor.derived:
        anchor.derived[key] = symbol(natural=natural, label=label, follows_input=follows_input)
        next(anchor.derived[key].symbols()).definition = key
    return anchor.derived[key]


def is_natural(*sizes: Size) -> bool:
    """Whether none of these can be negative."""
    return all(size.natural if isinstance(size, Expr) else size >= 0 for size in sizes)


def as_natural(size: Size) -> Size:
    """The same size, with the knowledge that it is not negative."""
    return size if isinstance(size, int) or size.natural else Expr(size.terms, True)


def maximum(a: Size, b: Size) -> Size:
    if is_natural(a - b):
        return a
    return b if is_natural(b - a) else derived("max", a, b, natural=is_natural(a) or is_natural(b))


def minimum(a: Size, b: Size) -> Size:
    if is_natural(a - b):
        return b
    return a if is_natural(b - a) else derived("min", a, b, natural=is_natural(a, b))


def broadcast_of(a: Expr, b: Expr) -> Expr:
    """One symbol for each set of sizes, so that a chain of residual blocks does not make ever new ones."""
    members = _members(a) | _members(b)
    members = members if len(members) <= _MAX_MEMBERS else frozenset((a, b))
    size = derived(
        "broadcast", *sorted(members, key=hash), natural=True, label=a.label * (a.label == b.label)
    )
    next(size.symbols()).members = members
    return size


def _members(size: Expr) -> frozenset[Expr]:
    first = next(size.symbols())
    return first.members if first.members and size.terms == {(first,): 1} else frozenset([size])


def _terms(size: Size) -> _Terms:
    return size.terms if isinstance(size, Expr) else {(): size}


def _polynomial(terms: Iterable[tuple[_Monomial, int]], natural: bool = False) -> Size:
    total: _Terms = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    total = {monomial: coefficient for monomial, coefficient in total.items() if coefficient}
    if not any(total):
        return total.get((), 0)
    natural = natural or all(c > 0 and all(s.natural for s in monomial) for monomial, c in total.items())
    if sum(map(len, total)) > _MAX_FACTORS or any(abs(c) >= 2**63 for c in total.values()):
        return symbol(natural=natural)
    return Expr(total, natural)


def _quotient(a: Size, b: Size) -> Size:
    if a == b:
        return 1
    if b == 1 or a == 0:
        return a
    whole: Size = 0
    rest = a
    if isinstance(b, int) and b > 0:  # Take out the multiples of b, so that (2h + 4) // 2 equals h + 2.
        whole = _polynomial((monomial, c // b) for monomial, c in _terms(a).items())
        rest = _polynomial((monomial, c % b) for monomial, c in _terms(a).items())
    if isinstance(rest, Expr) or isinstance(b, Expr):
        follows = all(isinstance(size, int) or size.follows_input for size in (rest, b))
        whole += derived("//", rest, b, natural=is_natural(rest, b), follows_input=follows)
    return as_natural(whole) if is_natural(a, b) else whole


def _remainder(a: Size, b: Size) -> Size:
    rest = a - a // b * b
    return as_natural(rest) if is_natural(b) else rest
