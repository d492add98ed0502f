"""Hiding the tracer from a function whose path for tracers would not give eager's sizes.

Such a path redoes Python's arithmetic on sizes in float32, so that `int(47 * (96 / 47))` is 96 and not 95.
The function's ordinary path is as dynamic here. Any other is told the truth, as its path may avoid a loop,
unless the model then returns less, such as no cache, or computes something else.
"""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from ..control.marks import Source
from ..places import LIBRARIES, is_in, model_frames
from ..shadows import placed
from .graphs import C
from .numbers import is_integer
from .origins import Origins

_QUESTIONS = {"_get_tracing_state": None, "_is_tracing": False}
"""Each with its answer in eager."""
_TOPIC = "tracing"
"""It is in their names, and in those of the helpers through which libraries ask."""


@dataclass
class Disguise:
    functions: set[CodeType] = field(default_factory=set)
    askers: dict[CodeType, None] = field(default_factory=dict)
    """The functions that have called `torch.jit.is_tracing()`, in order."""

    def widen(self) -> bool:
        """Hide from all that have asked. Returns whether any is new."""
        count = len(self.functions)
        self.functions.update(self.askers)
        return len(self.functions) > count

    def widen_until(self, suffices: Callable[[], bool]) -> None:
        """Hide from the first asker for which that suffices, if there is one."""
        for asker in [code for code in self.askers if code not in self.functions]:
            self.functions.add(asker)
            if suffices():
                return
            self.functions.remove(asker)

    def see_cast(self, x: Any, result: Any, origins: Origins) -> None:
        """Later traces hide from the caller, if it has made a float of a size and may have asked."""
        is_rounded = is_integer(x) and isinstance(result, Tensor) and result.is_floating_point()
        if is_rounded and origins.of(x).source == Source.SIZES:
            caller = next((frame.f_code for frame in model_frames() if not is_in(frame, *LIBRARIES)), None)
            if caller and any(_TOPIC in name for name in caller.co_names):
                self.functions.add(caller)

    @contextmanager
    def worn(self) -> Iterator[None]:
        functions = frozenset(self.functions)
        plain: Callable[[], bool] = vars(torch.jit)["is_tracing"]

        def answering(ask: Callable[[], Any], in_eager: Any) -> Callable[[], Any]:
            return lambda: in_eager if _asker(sys._getframe(1), functions).f_code in functions else ask()

        def is_tracing() -> bool:
            if not is_in(frame := _asker(sys._getframe(1), functions), *LIBRARIES):
                self.askers[frame.f_code] = None
            return plain()

        answers = {name: answering(getattr(C, name), x) for name, x in _QUESTIONS.items() if functions}
        with placed([(vars(C), answers), (vars(torch.jit), {"is_tracing": is_tracing})]):
            yield


def _asker(frame: FrameType, functions: Collection[CodeType]) -> FrameType:
    while frame.f_code not in functions and _TOPIC in frame.f_code.co_name and frame.f_back:
        frame = frame.f_back
    return frame
