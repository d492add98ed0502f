"""Numbers for symbols: small sizes at which given conditions hold."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from .facts import AT_LEAST_ZERO, IS_ZERO
from .sizes import Size, Symbol

_USUAL = [*range(1, 65), 96, 112, 128, 192, 224, 256, 384, 448, 512, 1024]
_RANDOM_TRIES = 400
_MAX_DEPTH = 200


class Undefined(Exception):
    """A size has no value at these numbers, as a quotient by 0 has none."""


class Instance:
    """A number for each symbol. One that no formula gives is picked when it is first needed."""

    def __init__(self, pick: Callable[[Symbol], int], picked: Mapping[Symbol, int]) -> None:
        self.pick, self.picked = pick, dict(picked)
        self.values: dict[Symbol, int] = {}
        self.numbers: set[int] = set()
        """The constants that were met on the way."""

    def __call__(self, size: Size, depth: int = _MAX_DEPTH) -> int:
        if isinstance(size, int):
            self.numbers.add(abs(size))
            return size
        self.numbers.update(map(abs, size.terms.values()))
        return sum(
            c * math.prod(self._number(x, depth) for x in factors) for factors, c in size.terms.items()
        )

    def meets(self, conditions: Sequence[Size]) -> bool:
        """Whether none of these is negative."""
        with suppress(Undefined):
            return all(self(size) >= 0 for size in conditions)
        return False

    def _number(self, symbol: Symbol, depth: int) -> int:
        if not depth:
            raise Undefined
        if symbol not in self.values:
            value = _derived(symbol, partial(self, depth=depth - 1))
            if value is None:
                low, high = symbol.bounds
                value = self.picked.setdefault(symbol, int(min(max(self.pick(symbol), low), high)))
            self.values[symbol] = value
        return self.values[symbol]


def instances(conditions: Sequence[Size], given: Mapping[Symbol, int]) -> Iterator[Instance]:
    """Some at which no condition is negative, ever larger. Equal numbers come first, since they often fit."""
    probe, rng = Instance(lambda _: 1, given), random.Random(0)
    for size in conditions:
        probe.meets([size])
    near = {n * times + step for n in probe.numbers for times in (1, 2) for step in (-1, 0, 1)}
    pool, least = sorted({*_USUAL, *near} - {-1, 0}), 0
    for n in pool:
        if n >= least and (found := Instance(partial(_uniform, n), given)).meets(conditions):
            least = 2 * n
            yield from _with_least(found, conditions, given)
    for _ in range(_RANDOM_TRIES):
        numbers = [0, 1, rng.choice(pool), rng.choice(pool), rng.randrange(rng.choice(pool))]
        if (found := Instance(partial(_random, rng, numbers), given)).meets(conditions):
            yield from _with_least(found, conditions, given)


def _uniform(n: int, symbol: Symbol) -> int:
    """What may be negative is no length, but often an index."""
    return n if symbol.natural or n > 1 else 0


def _random(rng: random.Random, numbers: Sequence[int], symbol: Symbol) -> int:
    return rng.choice(numbers)


def _with_least(
    found: Instance, conditions: Sequence[Size], given: Mapping[Symbol, int]
) -> Iterator[Instance]:
    """First with 1 for all that the conditions leave free, such as a batch."""
    least = found
    for symbol, value in [*found.picked.items()]:
        if value > (one := int(max(symbol.bounds[0], 1))) and symbol not in given:
            other = Instance(found.pick, least.picked | {symbol: one})
            least = other if other.meets(conditions) else least
    return chain([least], [found] * (least is not found))


def _derived(symbol: Symbol, value: Callable[[Size], int]) -> int | None:
    function, *operands = symbol.definition or (None,)
    if function in ("where", "deep choice"):  # The other side may have no value.
        return value(operands[1] if value(operands[0]) else operands[2])
    match function, [*map(value, operands)]:
        case "//" | "Div", [_, 0]:
            raise Undefined
        case "//", [a, b]:
            return a // b
        case "Div", [a, b]:
            return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
        case "min" | "max", numbers:
            return min(numbers) if function == "min" else max(numbers)
        case "long condition", [outcome]:
            return outcome
        case "or", [a, b]:
            return a or b
        case "broadcast", numbers:
            if len(others := {*numbers} - {1}) > 1:
                raise Undefined
            return min(others, default=1)
        case "slice", [length, start, end, step]:
            return len(range(length)[start:end:step])
        case ("scale", float(factor)), [length]:
            return int(length * factor)
        case _, [margin] if function in (AT_LEAST_ZERO, IS_ZERO):
            return int(margin == 0 if function == IS_ZERO else margin >= 0)
    return None
