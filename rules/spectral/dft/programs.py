"""A factored transform as a program on [batch, rows, columns]: batched MatMuls, and Gathers of rows.

With a static length it is a list, and unrolls. With a run-time length it is packed into tensors, which are
computed once for all transforms of that length; each of them is then only a small Loop.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from graphfix.language import Dim, Tensor, cat, cond, loop, op, tensor, where


class Program(Protocol):
    @classmethod
    def empty(cls, dtype: np.dtype[Any]) -> Self: ...

    def gather(self, rows: Tensor) -> Self:
        """Then take these rows."""

    def multiply(self, matrices: Tensor) -> Self:
        """Then split the rows into b blocks of q equal runs, and mix each block's runs by a [p, q] matrix."""

    def rewound(self) -> Self:
        """No steps yet, but able to run this program's."""

    def then(self, other: Self) -> Self:
        """Then the steps of `other`, from whose `rewound` this was built."""

    def runner(self, batch: Dim, columns: Dim) -> Callable[[Tensor], Tensor]:
        """The program as a function. Its argument and its result may have any shape that keeps the order."""


P = TypeVar("P", bound=Program)


@dataclass(frozen=True)
class Listed:
    steps: tuple[Tensor, ...] = ()
    """Vectors of rows, and stacks of matrices."""

    @classmethod
    def empty(cls, dtype: np.dtype[Any]) -> "Listed":
        return cls()

    def gather(self, rows: Tensor) -> "Listed":
        if self.steps and self.steps[-1].ndim == 1:
            return Listed((*self.steps[:-1], self.steps[-1].take(rows, 0)))
        return Listed((*self.steps, rows))

    def multiply(self, matrices: Tensor) -> "Listed":
        return Listed((*self.steps, matrices))

    def rewound(self) -> "Listed":
        return Listed()

    def then(self, other: "Listed") -> "Listed":
        return Listed(self.steps + other.steps)

    def runner(self, batch: Dim, columns: Dim) -> Callable[[Tensor], Tensor]:
        def step(x: Tensor, numbers: Tensor) -> Tensor:
            if numbers.ndim == 1:
                return x.reshape(batch, -1, columns).take(numbers, 1)
            return numbers @ x.reshape(batch, numbers.shape[0], numbers.shape[2], -1)

        return lambda x: reduce(step, self.steps, x)


class Packed(NamedTuple):
    table: Tensor
    """For each step: where its numbers start and end, and the shapes of its matrices (0 for a Gather)."""
    rows: Tensor
    matrices: Tensor

    @classmethod
    def empty(cls, dtype: np.dtype[Any]) -> "Packed":
        return cls(tensor(np.zeros((0, 7), np.int64)), tensor([], np.int64), tensor([], dtype))

    def gather(self, rows: Tensor) -> "Packed":
        return self._step(tensor([0, 0, 0]), cat([self.rows, rows]), self.matrices)

    def multiply(self, matrices: Tensor) -> "Packed":
        return self._step(op.Shape(matrices), self.rows, cat([self.matrices, matrices.reshape(-1)]))

    def _step(self, shape: Tensor, rows: Tensor, matrices: Tensor) -> "Packed":
        spans = map(op.Shape, (self.rows, rows, self.matrices, matrices))
        return Packed(cat([self.table, cat([*spans, shape])[None]]), rows, matrices)

    def rewound(self) -> "Packed":
        return self._replace(table=self.empty(self.matrices.dtype).table)

    def then(self, other: "Packed") -> "Packed":
        return self._replace(table=cat([self.table, other.table]))

    def runner(self, batch: Dim, columns: Dim) -> Callable[[Tensor], Tensor]:
        # Every transform has a copy of the Loop, so each step gets the shape of its operand ready-made.
        blocks = self.table[:, 4:5]
        for_product = self.table.take(np.array([4, 4, 6, 4]), 1) * np.array([0, 1, 1, 0]) + tensor(
            [batch, 0, 0, -1]
        )
        steps = cat([self.table, blocks, where(blocks > 0, for_product, tensor([batch, -1, 1, columns]))], 1)
        count = steps.shape[0]

        def step(index: Dim, x: Tensor) -> Tensor:
            *spans, shape, is_product, operand = op.Split(
                steps.take(index, 0), [1, 1, 1, 1, 3, 1, 4], outputs=7
            )
            x = op.Reshape(x, operand)
            return cond(
                is_product,
                lambda: op.Reshape(op.Slice(self.matrices, *spans[2:]), shape) @ x,
                lambda: x.take(op.Slice(self.rows, *spans[:2]), 1),
            )

        def run(x: Tensor) -> Tensor:
            blocks = x.flatten(0, x.ndim - 4) if x.ndim > 4 else x.unsqueeze(*range(4 - x.ndim))
            return loop(count, step, blocks, resizes=True)

        return run
