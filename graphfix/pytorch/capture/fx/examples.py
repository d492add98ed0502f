"""Inputs for a program, at sizes that keep the relations between its axes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from ...verification.examples import Sizes
from . import signature
from .importer import hint
from .program import FlatProgram

_CHANGES: list[Callable[[int], int]] = [
    lambda n: n + 1,
    lambda n: n + 2,
    lambda n: n + 8,
    lambda n: 2 * n,
    lambda n: n - 1,
    lambda n: n // 2,
]


def made_up(program: FlatProgram, attempt: int) -> list[torch.Tensor]:
    """At the traced sizes. A later attempt has tamer values: no negative floats, and then indices of 0."""
    generator = torch.Generator().manual_seed(0)

    def like(x: Any) -> torch.Tensor:
        if isinstance(x, torch.SymInt):
            return torch.tensor(hint(x) or 0)
        shape = [2 if (size := hint(n)) is None else size for n in x.shape]
        if x.is_floating_point() or x.is_complex():
            draw = torch.rand if attempt else torch.randn
            values = draw(shape, generator=generator, dtype=torch.complex128 if x.is_complex() else None)
        else:
            values = (
                torch.full(shape, 2 - attempt) if attempt else torch.randint(2, shape, generator=generator)
            )
        return values.to("cpu" if x.is_meta else x.device, x.dtype)

    return [like(program.leaves[index]) for index in program.places]


class Symbols:
    """The values that a program's symbols have on these inputs."""

    def __init__(self, program: FlatProgram, inputs: Sequence[torch.Tensor]) -> None:
        leaves, self.ranges = (
            [program.leaves[index] for index in program.places],
            dict(program.module.range_constraints),
        )
        self.shapes = [signature.sizes(x) if isinstance(x, torch.Tensor) else () for x in leaves]
        self.values = self.fixed_by([dict(enumerate(x.shape)) for x in inputs])

    def fixed_by(self, sizes: Sequence[Sizes]) -> dict[Any, int]:
        """Those that follow from these sizes of the inputs."""
        given = zip(self.shapes, sizes, strict=False)
        return _solved(
            (shape[axis], n) for shape, new in given for axis, n in new.items() if axis < len(shape)
        )

    def others(self, fixed: dict[Any, int]) -> Iterator[list[Sizes]]:
        """Sizes for all inputs, with the symbols that are not fixed changed within their ranges."""
        for change in _CHANGES:
            values = {symbol: self._clamped(symbol, change(n)) for symbol, n in self.values.items()}
            yield self.sizes(values | fixed)

    def sizes(self, values: dict[Any, int]) -> list[Sizes]:
        """The dynamic sizes that follow from these values."""
        return [
            {
                axis: int(size.subs(values))
                for axis, size in enumerate(shape)
                if not isinstance(size, int) and size.free_symbols <= values.keys()
            }
            for shape in self.shapes
        ]

    def _clamped(self, symbol: Any, n: int) -> int:
        bounds = self.ranges.get(symbol)
        low, high = (float(bounds.lower), float(bounds.upper)) if bounds else (1, math.inf)
        return int(min(max(n, low, 1), high))


def _solved(equations: Iterable[tuple[Any, int]]) -> dict[Any, int]:
    """Each is a size, and what it is to be. A derived one is linear in its symbol."""
    values: dict[Any, int] = {}
    dynamic = (pair for pair in equations if not isinstance(pair[0], int))
    for size, n in sorted(dynamic, key=lambda pair: (not pair[0].is_Symbol, len(pair[0].free_symbols))):
        if len(unknown := (size := size.subs(values)).free_symbols) == 1:
            (symbol,) = unknown
            offset, one = (int(size.subs(symbol, value)) for value in (0, 1))
            values[symbol] = (n - offset) // ((one - offset) or 1)
    return values
