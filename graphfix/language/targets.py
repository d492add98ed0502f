"""Asking what the target takes."""

from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import numpy as np
from onnx import TensorProto

from ..builder.builder import current
from ..errors import Refusal
from ..standard.holding import Provisional
from ..standard.kernels import has_version
from ..standard.schemas import schema


class _Fits(Exception):
    """It ends a trial, so that its nodes are dropped."""


def is_native(build: Callable[[], object]) -> bool:
    """Whether the target takes all that the function emits, with nothing lowered. None of it stays."""
    builder = current()
    lower, builder.lower = builder.lower, _refuse
    try:
        with suppress(Refusal), builder.tentatively():
            build()
            raise _Fits
    except _Fits:
        return True
    finally:
        builder.lower = lower
    return False


def has_operator(name: str) -> bool:
    """Whether a formula is better written as this operator, in whichever forms `is_native` allows.

    The opset must have it, `--lower` must not name it, and the target, or else onnxruntime, needs a kernel.
    """
    target = current().target
    if (signature := schema(name, target.opset)) is None or target.lowers(name):
        return False
    if (profile := target.profile) is None:
        return has_version(name, signature.since) or target.keeps(name)
    return (profile.has(name) and name not in profile.slow) or target.keeps(name)


def holds_all_scores(*, declared: bool = False) -> bool:
    """Whether the runtime keeps all of an attention's scores in memory, as onnxruntime does on the CPU.

    Others find the usual formula and run it in tiles. An export without a target is taken to be for
    onnxruntime, unless only what a profile has `declared` counts.
    """
    target = current().target
    return not target.profile.tiles_attention if target.profile else target.needs_kernels and not declared


def widest_float() -> np.dtype[np.floating]:
    """For precision that a rule can do without: float64, unless the target would hold that in float32."""
    profile = current().target.profile
    is_held = isinstance(profile, Provisional) and TensorProto.DOUBLE in profile.held
    return np.dtype(np.float32 if is_held else np.float64)


def _refuse(*_: object) -> NoReturn:
    raise Refusal("the target does not take it as it is")
