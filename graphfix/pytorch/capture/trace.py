"""One trace of the model, by whichever tracer: the path that it takes, or is made to take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

import torch

from ...errors import GraphFixError
from ...frontends.program.ir import Block, aten_names
from ...passes.context import Settings
from ...report import Problem
from ...verification.gaps import gap, tolerance_of
from ..arguments import Example
from ..arrays import to_array
from ..runner import ModelRunner
from ..trees import Path

UNINITIALISED = {"empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided"}
SELECTIONS = aten_names("nonzero nonzero_numpy argwhere masked_select _unique2 unique_dim unique_consecutive")
SELECTIONS |= {"torchvision::nms"}
"""The sizes of their results depend on values."""
PRINTED = "the text of a number"
"""A reading that most often changes nothing."""


class Untraceable(GraphFixError):
    """The model runs, but not under this tracer."""


class GivesWay(Untraceable):
    """The model has a part that this tracer is not made for, and the other is."""


class Source(IntEnum):
    NOTHING = 0
    """Weights and constants alone."""
    SIZES = 1
    COUNTS = 2
    """A size that depends on values, as after a mask."""
    VALUES = 3
    """The inputs' elements, or chance."""


class Origin(NamedTuple):
    source: Source
    key: int
    """Equal for values that are computed alike, in any trace of the model."""


@dataclass(frozen=True, eq=False)
class Reading:
    """Python took the contents of a tensor that may be different in another run."""

    what: str
    place: str
    """The user's file and line."""
    stack: tuple[Hashable, ...]
    """The instructions that led to it, the innermost first."""
    origin: Origin
    witness: torch.Tensor
    """The tensor as it was then."""
    outcome: bool | None = None
    """For a branch, the side that the trace took."""

    @property
    def is_fork(self) -> bool:
        return self.outcome is not None and self.origin.source >= Source.COUNTS


class Restriction(NamedTuple):
    """Why there is a guard."""

    place: str
    cause: str
    cure: str | None = None
    """None where no input is lost: the model raises on the others too, or they are not to be expected."""

    @property
    def reason(self) -> str:
        """For the guard's name. It goes into the file, so it does not tell the user's folders."""
        return f"{PurePath(self.place).name}: {self.cause}"


class Program(NamedTuple):
    block: Block
    """It takes the example's tensors and then the weights, and gives the outputs and then the witnesses."""
    weights: dict[str, torch.Tensor]


@dataclass
class Trace:
    example: Example
    forced: Mapping[int, bool]
    imports: Callable[[], Program] = field(init=False)
    """Most traces are only compared with another, and never imported."""
    outputs: dict[Path, torch.Tensor] = field(default_factory=dict)
    passed: dict[Path, Path] = field(default_factory=dict)
    """The outputs that are merely inputs."""
    keys: list[int] = field(default_factory=list)
    """How each output is computed."""
    readings: list[Reading] = field(default_factory=list)
    restrictions: list[Restriction] = field(default_factory=list)
    """Those that the program asserts itself."""
    has_items: bool = False
    """Whether the model calls `item()`."""
    error: Exception | None = None

    @cached_property
    def program(self) -> Program:
        return self.imports()

    @property
    def decisions(self) -> dict[int, bool]:
        """The side taken at each branch on a value, in order."""
        return {reading.origin.key: bool(reading.outcome) for reading in self.readings if reading.is_fork}

    def lacks(self, expected: Mapping[Path, Any]) -> list[Path]:
        """The tensors among eager's results that it does not return."""
        return [p for p, x in expected.items() if isinstance(x, torch.Tensor) and p not in self.outputs]

    def calls(self, *operators: str) -> bool:
        return any(call.operator in operators for call in self.program.block.all_calls())


@dataclass
class Tracer(ABC):
    runner: ModelRunner
    settings: Settings
    opset: int

    @abstractmethod
    def first(self, example: Example, expected: Mapping[Path, Any]) -> Trace:
        """The example's own trace. Raises `Untraceable` if there is none."""

    @abstractmethod
    def trace(
        self, example: Example, forced: Mapping[int, bool] | None = None, garbles: bool = False
    ) -> Trace:
        """A failure of the model is not raised, but kept in the trace.

        `forced` decides branches, by their keys. `garbles` misspells numbers, to show if their text matters.
        """

    def other_sizes(self) -> Sequence[Sequence[Mapping[int, int]]]:
        """Lengths for each input's dynamic axes that are known to keep the relations between them."""
        return ()

    def learn(self, error: GraphFixError, problems: Sequence[Problem], traces: Sequence[Trace]) -> bool:
        """Whether this failure has shown it another way to trace, which it takes from now on."""
        return False


def agrees(trace: Trace, expected: Mapping[Path, Any]) -> bool:
    def close(x: torch.Tensor, wanted: Any) -> bool:
        if isinstance(wanted, int | float):
            wanted = torch.tensor(wanted).to(x.dtype)
        if not isinstance(wanted, torch.Tensor) or (x.shape, x.dtype) != (wanted.shape, wanted.dtype):
            return False
        return not gap(to_array(x), to_array(wanted), tolerance_of(x.dtype))

    return trace.error is None and all(close(x, expected.get(path)) for path, x in trace.outputs.items())
