"""`x.chunk(3)[0]` and its kin: one piece, which does not depend on how many others there are."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..control.bytecode import point_of
from ..places import GRAPHFIX, is_in, model_frames
from ..reads import step_and_axis
from .numbers import as_tensor, is_integer

CUTS = "chunk", "split", "unbind"
_DISPATCHERS = "torch._tensor", "torch.functional", "torch.overrides"


def wanted_piece(name: str, x: Tensor, *args: Any, **kwargs: Any) -> int | None:
    """The position that the caller takes at once from the result, if there is a formula for it."""
    step, axis = step_and_axis(name, *args, **kwargs)
    frames = (f for f in model_frames() if f.f_globals.get("__name__") not in _DISPATCHERS)
    caller = next((frame for frame in frames if not is_in(frame, GRAPHFIX)), None)
    is_even = type(step) is int or (name == "split" and is_integer(step))
    if caller is None or type(axis) is not int or not is_even:
        return None
    routine, position = point_of(caller)
    match routine.steps[position : position + 3]:
        case [call, load, take] if call.opname.startswith("CALL") and load.opname in (
            "LOAD_CONST",
            "LOAD_SMALL_INT",
        ):
            is_taken = take.opname == "BINARY_SUBSCR" or (take.opname, take.argrepr) == ("BINARY_OP", "[]")
            if is_taken and type(index := load.argval) is int and (index >= -1 or name == "unbind"):
                return index
    return None


def with_piece(pieces: Sequence[Tensor], index: int, name: str, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The pieces, with that one taken from `x` by itself. Nothing then reads the call that made the rest."""
    if not -len(pieces) <= index < len(pieces):
        return pieces
    step, axis = step_and_axis(name, *args, **kwargs)
    own = list(pieces)
    own[index] = x.select(axis, index) if name == "unbind" else _piece(x, axis, name, step, index)
    return tuple(own)


def _piece(x: Tensor, axis: int, name: str, given: Any, index: int) -> Tensor:
    length: Any = x.shape[axis]
    step = (length + (given - 1)) // given if name == "chunk" else torch.as_tensor(as_tensor(given))
    start = step * index if index >= 0 else (length.clamp(min=1) - 1) // step.clamp(min=1) * step
    size: Any = torch.minimum(step, length - start)
    if index > 0:  # Only the chunks of an empty axis are empty. `narrow` fails at a size of -1.
        size = size - ((size == 0) & (length > 0) if name == "chunk" else size == 0).long()
    return x.narrow(axis, start, size)
