"""One trace of the model, by whichever tracer: the path that it takes, or is made to take."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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
from .control.marks import Fork, Mark, Reading
from .control.plans import Plans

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
    """It takes the example's tensors and then the weights, and has the trace's marks among its calls."""
    weights: dict[str, torch.Tensor]


class Steering(NamedTuple):
    forced: Mapping[int, bool] = {}
    """The sides to take, by the branches' keys."""
    natural: Mapping[int, Fork] = {}
    """Those that the example takes itself."""
    garbles: bool = False
    """Whether to misspell numbers, which shows if their text matters."""
    selects: bool | None = None
    """Whether each mask is made to select something, or nothing. No input at hand may bring that about."""


UNSTEERED = Steering()


@dataclass(eq=False)
class Trace:
    example: Example
    steering: Steering = UNSTEERED
    revision: int = 0
    """Of the plans, when it began."""
    imports: Callable[[], Program] | None = None
    """Many traces are never imported, and one that has failed may have nothing to import."""
    outputs: dict[Path, torch.Tensor] = field(default_factory=dict)
    passed: dict[Path, Path] = field(default_factory=dict)
    """The outputs that are merely inputs."""
    keys: list[int] = field(default_factory=list)
    """How each output is computed."""
    marks: list[Mark] = field(default_factory=list)
    tests: list[Reading] = field(default_factory=list)
    """The branches that had not ended when the run did."""
    restrictions: list[Restriction] = field(default_factory=list)
    """Those that the program asserts itself."""
    has_items: bool = False
    """Whether the model calls `item()`."""
    error: Exception | None = None

    @cached_property
    def program(self) -> Program:
        assert self.imports
        return self.imports()

    @property
    def readings(self) -> list[Reading]:
        found = (mark.reading if isinstance(mark, Fork) else mark for mark in self.marks)
        return [reading for reading in found if isinstance(reading, Reading)]

    @property
    def outcomes(self) -> list[tuple[int, bool | None]]:
        """Of each reading, by its key."""
        return [(reading.key, reading.outcome) for reading in self.readings]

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
    plans: Plans = field(default_factory=Plans, kw_only=True)

    @abstractmethod
    def first(self, example: Example, expected: Mapping[Path, Any]) -> Trace:
        """The example's own trace. Raises `Untraceable` if there is none."""

    @abstractmethod
    def trace(self, example: Example, steering: Steering = UNSTEERED) -> Trace:
        """A failure of the model is not raised, but kept in the trace."""

    def finished(self, block: Block) -> Block:
        """The block of all traces, with what it has learnt to change in that."""
        return block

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
