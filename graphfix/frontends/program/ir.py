"""A PyTorch program as plain data. The importers of TorchScript, FX and .pt2 all give this.

A call is of an ATen or a custom operator, which may write in place, or of one of these:

- `python::add`, `python::floor`, ...: on numbers, under the names in `operator`, `math` and the built-ins.
- `prim::If(condition, then, otherwise)`: its blocks have no inputs.
- `prim::Loop(count, condition, state, body)`: the body is (index, *state) -> (condition, *state, *rows).
  Its results are the last state, and then each of the rows stacked.
- `graphfix::Assert(condition)`: a guard, with the attribute `reason`.
- `graphfix::Frozen(witness, value)`: a guard that they are equal, with `reason` and `rounding`.
- `onnx::Relu`, ...: a standard node, as a symbolic wrote it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from onnx import TensorProto

from ...graph.data import Array

ASSERT, FROZEN = GUARDS = "graphfix::Assert", "graphfix::Frozen"
_ATEN_TYPES = "UINT8 INT8 INT16 INT32 INT64 FLOAT16 FLOAT DOUBLE - COMPLEX64 COMPLEX128 BOOL - - - BFLOAT16"
ATEN_CODES: dict[int, int] = {
    getattr(TensorProto, name): code for code, name in enumerate(_ATEN_TYPES.split()) if name != "-"
}
"""ATen's code for each of ONNX's types."""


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

    @property
    def rank(self) -> int | None:
        return None if self.sizes is None else len(self.sizes)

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
            yield from call.all_calls()

    def defines(self) -> Iterator[Variable]:
        """Those of its inner blocks too."""
        yield from self.inputs
        for call in self.calls:
            yield from variables(call.results)
            for inner in call.blocks:
                yield from inner.defines()


Operand: TypeAlias = "Variable | Block | bool | int | float | complex | str | Sequence[Operand] | None"
"""A dtype is ATen's code for it. A device, a layout and a memory format are None."""
Operands: TypeAlias = Sequence[Operand]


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
    place: str = ""
    """The user's file and line, if the capture knows them."""

    @property
    def blocks(self) -> list[Block]:
        return [x for x in self.arguments.values() if isinstance(x, Block)]

    @property
    def inputs(self) -> list[Variable]:
        """The variables among its arguments, as often as they occur."""
        return list(variables([*self.arguments.values()]))

    def all_calls(self) -> Iterator[Call]:
        """Itself, and those in its blocks."""
        yield self
        for inner in self.blocks:
            yield from inner.all_calls()


def number(dtype: int = 0) -> Variable:
    return Variable(dtype, (), is_number=True)


def positional(operands: Iterable[Operand]) -> dict[str, Operand]:
    """As the arguments of an operator that has no schema."""
    return {str(index): x for index, x in enumerate(operands)}


def aten_names(text: str) -> set[str]:
    return {f"aten::{name}" for name in text.split()}


def variables(operand: Operand) -> Iterator[Variable]:
    if isinstance(operand, Variable):
        yield operand
    elif isinstance(operand, list | tuple):
        for item in operand:
            yield from variables(item)


def substituted(operand: Any, change: Callable[[Variable], Operand]) -> Any:
    """With each variable changed, in lists and in a dict of arguments too."""
    if isinstance(operand, Variable):
        return change(operand)
    if isinstance(operand, dict):
        return {name: substituted(x, change) for name, x in operand.items()}
    return [substituted(x, change) for x in operand] if isinstance(operand, list | tuple) else operand
