"""A PyTorch program as plain data. The importers of TorchScript, FX and .pt2 all give this.

A call is of an ATen or a custom operator, which may write in place, or of one of these:

| operator | arguments | results |
| --- | --- | --- |
| `python::add`, `python::floor`, ... | numbers; the names are those of `operator`, `math` and the built-ins | a number |
| `prim::If` | `condition`, `then`, `otherwise`: blocks without inputs | their outputs |
| `prim::Loop` | `count`, `condition`, `state`, `body`: (index, *state) -> (condition, *state) | the last state |
| `graphfix::Assert` | `condition`, and the attribute `reason` | none: it becomes a guard |
| `onnx::Relu`, ... | those of a standard node, as a symbolic wrote it | its outputs |
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ...graph.data import Array


@dataclass(eq=False)
class Variable:
    """A tensor or a run-time number, and what it was on the example. None and 0 say that it is not known."""

    dtype: int = 0
    """ONNX's code, of a complex type too. A number is int64, float64 or bool."""
    sizes: tuple[int | None, ...] | None = None
    strides: tuple[int | None, ...] | None = None
    is_number: bool = False
    data: Array | None = None
    """The contents of a constant. Weights are inputs of the main block instead."""

    def like(self, **changes: Any) -> Variable:
        return replace(self, data=None, **changes)


@dataclass(eq=False)
class Block:
    """It may use the variables of the blocks around it."""

    inputs: list[Variable]
    calls: list[Call]
    outputs: list[Operand]

    def all_calls(self) -> Iterator[Call]:
        for call in self.calls:
            yield call
            for inner in call.blocks:
                yield from inner.all_calls()


Operand: TypeAlias = "Variable | Block | bool | int | float | complex | str | Sequence[Operand] | None"
"""A dtype is ATen's code for it. A device, a layout and a memory format are None."""


@dataclass(eq=False)
class Call:
    operator: str
    """As `aten::add_`."""
    arguments: dict[str, Operand]
    """By their names in the schema, and in its order. Those of ATen that have defaults may be left out."""
    results: Sequence[Variable | list[Variable]] = ()
    """One for each that the schema returns. A list is a `Tensor[]`."""
    overload: str = "default"
    scope: str = ""
    """The path of its module, as `/encoder/layers.0`."""
    writes: Sequence[str] = ()
    """The arguments that it overwrites."""
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def blocks(self) -> list[Block]:
        return [x for x in self.arguments.values() if isinstance(x, Block)]


def variables(operand: Operand) -> Iterator[Variable]:
    if isinstance(operand, Variable):
        yield operand
    elif isinstance(operand, list | tuple):
        for item in operand:
            yield from variables(item)
