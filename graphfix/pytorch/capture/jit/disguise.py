"""Hiding the tracer from a function whose path for tracers would not give eager's sizes.

Such a path redoes Python's arithmetic on sizes in float32, so that `int(47 * (96 / 47))` is 96 and not 95.
The function's ordinary path is as dynamic here. Any other is told the truth, as its path may avoid a loop.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from torch import Tensor

from ..places import LIBRARIES, is_in, model_frames
from ..shadows import placed
from ..trace import Source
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

        def answering(ask: Callable[[], Any], in_eager: Any) -> Callable[[], Any]:
            def answer() -> Any:
                frame = sys._getframe(1)
                while frame.f_code not in functions and _TOPIC in frame.f_code.co_name and frame.f_back:
                    frame = frame.f_back
                return in_eager if frame.f_code in functions else ask()

            return answer

        answers = {name: answering(getattr(C, name), x) for name, x in _QUESTIONS.items() if functions}
        with placed([(vars(C), answers)]):
            yield
