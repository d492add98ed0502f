"""A trace's calls, nested in the branches and loops that its marks show."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ....frontends.program.ir import Block, Call, Operand, Variable, variables
from ..trace import Trace
from .environment import Path
from .marks import Fork, Reading


@dataclass(eq=False)
class Scope:
    """A side of a branch, the body of a loop, or the whole model."""

    trace: Trace
    fork: Fork | None = None
    items: list[Call | Test] = field(default_factory=list)
    results: dict[Path, Operand] = field(default_factory=dict)

    def tests(self) -> Iterator[tuple[Scope, Test]]:
        """Each with the scope that it is in, those of the inner scopes too."""
        for item in self.items:
            if isinstance(item, Test):
                yield self, item
                for inner in item.scopes:
                    yield from inner.tests()

    def calls(self) -> Iterator[Call]:
        scopes = [self, *(inner for _, test in self.tests() for inner in test.scopes)]
        return (item for scope in scopes for item in scope.items if isinstance(item, Call))


@dataclass(eq=False)
class Test:
    """A reading in its place. Unless it is a branch or a loop, it becomes a guard."""

    reading: Reading
    witness: Variable
    results: dict[Path, Variable] = field(default_factory=dict)

    @property
    def scopes(self) -> list[Scope]:
        return []

    @property
    def outcomes(self) -> list[bool]:
        """Those that the tree goes on with."""
        return [] if self.reading.outcome is None else [self.reading.outcome]


@dataclass(eq=False)
class Branch(Test):
    sides: dict[bool, Scope] = field(default_factory=dict)

    @property
    def scopes(self) -> list[Scope]:
        return list(self.sides.values())

    @property
    def outcomes(self) -> list[bool]:
        return list(self.sides)


@dataclass(eq=False)
class Collection:
    """The items that a loop's steps append to the list at a path."""

    path: Path
    result: Variable
    start: list[Operand]
    """Those that the list has before the loop."""
    axis: int | None
    """Along which all are concatenated. With None the steps' items are stacked, without the `start`."""


@dataclass(eq=False)
class Loop(Test):
    """Its witness is the number of steps, or the first condition. The body gives the next at ()."""

    initial: dict[Path, Operand] = field(default_factory=dict)
    body: Scope | None = None
    inputs: dict[Path, Variable] = field(default_factory=dict)
    """Of the body. The index has the empty path."""
    collections: dict[Hashable, Collection] = field(default_factory=dict)

    @property
    def scopes(self) -> list[Scope]:
        return [self.body] if self.body else []


class Aliases(dict[Variable, Operand]):
    """The variables that are another's, of the same trace or of an earlier one."""

    def __call__(self, x: Any) -> Any:
        while isinstance(x, Variable) and x in self:
            x = self[x]
        return x

    def unite(self, x: Variable, known: Operand) -> None:
        if self(x) is x and self(known) is not x:
            self[x] = known


def reads(call: Call) -> Iterator[Variable]:
    for inner in call.all_calls():
        yield from inner.inputs
        yield from variables([block.outputs for block in inner.blocks])


def signature(x: Any, name: Callable[[Variable], Any], local: dict[Variable, int] | None = None) -> Hashable:
    """Equal for operands, calls and blocks that compute alike. `name` tells the variables from outside."""
    local = {} if local is None else local
    if isinstance(x, Variable):
        x = name(x)
        if isinstance(x, Variable):
            return local.get(x, x) if x.data is None else (x.dtype, x.data.shape, x.data.tobytes())
    if isinstance(x, list | tuple):
        return tuple(signature(item, name, local) for item in x)
    if isinstance(x, Block):
        local.update((variable, len(local)) for variable in x.defines())
        return len(x.inputs), signature([x.calls, x.outputs], name, local)
    if isinstance(x, Call):
        operands = signature([*x.arguments.values()], name, local)
        return (
            x.operator,
            x.overload,
            *x.arguments,
            operands,
            repr(x.attributes),
            len([*variables(x.results)]),
        )
    return repr(x)
