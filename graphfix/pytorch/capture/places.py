"""Where in the user's code a capture is."""

import os
import re
import sys
import traceback
from itertools import takewhile
from pathlib import Path
from types import FrameType

import numpy as np
import torch

from ..arguments import Example

TORCH = f"{Path(torch.__file__).parent}{os.sep}"
GRAPHFIX = f"{Path(__file__).parents[2]}{os.sep}"
LIBRARIES = [TORCH, GRAPHFIX, f"{Path(np.__file__).parent}{os.sep}"]
_GENERATED = "<eval_with_key>"
"""The code of an FX graph."""
_FRAME = re.compile(r'^(?:\s*File "(.+)", line (\d+)|(\S.*)\((\d+)\): )', re.MULTILINE)


def model_frames() -> list[FrameType]:
    """From here out to the call of the model."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return list(takewhile(lambda frame: frame.f_code is not Example.passed_to.__code__, frames))


def is_in(frame: FrameType, *folders: str) -> bool:
    return frame.f_code.co_filename.startswith(folders)


def user_place() -> str:
    """The user's line. What a logger does belongs to the line that called it."""
    outermost_first = model_frames()[::-1]
    frames = takewhile(lambda frame: frame.f_globals.get("__name__") != "logging", outermost_first)
    places = [f"{f.f_code.co_filename}:{f.f_lineno}" for f in frames if not is_in(f, *LIBRARIES, _GENERATED)]
    return places[-1] if places else "the model"


def place_in(stack: str) -> str:
    """The user's line, or nothing, from what a JIT node says of its source, innermost first."""
    for frame in _FRAME.finditer(stack.partition(f": {Example.passed_to.__name__}\n")[0]):
        file, line = filter(None, frame.groups())
        if not file.startswith((*LIBRARIES, _GENERATED)):
            return f"{Path(file).name}:{line}"
    return ""
