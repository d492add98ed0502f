"""Running PyTorch as another correct implementation might: with other roundings, and other stale memory."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from ...graph.data import Array
from ...verification.gaps import Key, Trial
from ..arrays import as_real
from ..capture.trace import UNINITIALISED
from .choices import Answers, Choices

_SUMS = re.compile(r"mm$|mv$|dot$|conv|fft|sum$|mean$|norm|attention|rnn|lstm|avg_pool|tanh|linalg")
"""Their error is on the scale of their terms, however small an element comes out."""
_SENSITIVE = re.compile(r"linalg|cholesky|solve|grid_sampler|histc|quantize|cdist|norm|^var|^std|nms|roi_")
"""They round inside, and then cancel or compare."""
_SAMPLE = 8


class Rounding(Choices):  # type: ignore[no-untyped-call]
    """Only what PyTorch has rounded gets noise. The inputs, and whatever is exact, stay as they are."""

    def __init__(self, answers: Answers, trial: Trial, rounds: bool) -> None:
        super().__init__(answers)
        self.trial, self.rounds = trial, rounds
        self.generator = torch.Generator().manual_seed(trial.seed)

    def call(self, name: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if name in UNINITIALISED:
            result = func(*args, **kwargs)
            return result.copy_(self._normal(result) * (self.trial.number % 2 * 200 - 100))
        if not self.rounds or func.is_view:
            return super().call(name, func, args, kwargs)
        operands = _numbers([*args, *kwargs.values()])
        if func._schema.is_mutable:
            operands = [x.clone() for x in operands]
        elif _SENSITIVE.search(name):
            args = [self._nudged(x) if _is_float(x) else x for x in args]
        result = super().call(name, func, args, kwargs)
        for x in map(as_real, filter(_is_float, result if isinstance(result, tuple | list) else [result])):
            if (inexact := x[~_is_short(x)]).numel() and _SUMS.search(name):
                x.add_(self._noise(x) * (x.abs() + inexact.abs().nanmedian()).nan_to_num(0, 0, 0))
            elif not _are_copies(inexact, operands):
                x.mul_(1 + self._noise(x) * ~_is_exact(x, operands))
        return result

    def _nudged(self, x: torch.Tensor) -> torch.Tensor:
        parts = as_real(x := x.resolve_conj().clone())
        parts.mul_(1 + self._noise(parts) * ~_is_short(parts))
        return x

    def _noise(self, x: torch.Tensor) -> torch.Tensor:
        amplitude = self.trial.amplitude(x.dtype, torch.finfo(x.dtype).eps)
        return (self._normal(x) * amplitude).to(x.dtype)

    def _normal(self, like: torch.Tensor) -> torch.Tensor:
        return torch.randn(like.shape, generator=self.generator).to(like.device)


def rerunning(
    run: Callable[[Choices, int], dict[Key, Array]], answers: Answers, rounds: bool
) -> Callable[[Trial], dict[Key, Array]]:
    """The trials of a `run` that takes a mode and a seed. Unless it `rounds`, only fresh memory varies."""

    def rerun(trial: Trial) -> dict[Key, Array]:
        with suppress(Exception):  # Such as a check that a value is whole.
            return run(Rounding(answers, trial, rounds), trial.seed)
        return {}

    return rerun


def _is_float(x: Any) -> bool:
    return (
        isinstance(x, torch.Tensor)
        and x.layout == torch.strided
        and (x.is_floating_point() or x.is_complex())
    )


def _numbers(arguments: Sequence[Any]) -> list[torch.Tensor]:
    flat = [x for item in arguments for x in (item if isinstance(item, list | tuple) else [item])]
    scalars = [
        torch.tensor(x, dtype=t) for x in flat if isinstance(x, float) for t in (torch.float, torch.double)
    ]
    return [*map(as_real, filter(_is_float, flat)), *scalars]


def _is_short(x: torch.Tensor) -> torch.Tensor:
    """Where it is whole, or uses at most half its digits, as a rounded value hardly ever does."""
    half = int(-math.log2(torch.finfo(x.dtype).eps)) // 2
    wide = x if x.dtype == torch.float64 else x.float()
    mantissa: torch.Tensor = wide.frexp().mantissa * 2**half
    return ~wide.isfinite() | (wide.frac() == 0) | (mantissa.frac() == 0)


def _is_exact(result: torch.Tensor, operands: Sequence[torch.Tensor]) -> torch.Tensor:
    """Where it is short, and so is what it was computed from."""
    exact = _is_short(result)
    for x in operands:
        exact &= _is_short(x) if x.shape == result.shape else bool(_is_short(x).all())
    return exact


def _are_copies(values: torch.Tensor, operands: Sequence[torch.Tensor]) -> bool:
    """Whether a sample of them are all elements of the operands, but for their signs."""
    sample = values[:: len(values) // _SAMPLE + 1].abs().double()[:, None]
    return all(any(bool((x.abs() == value).any()) for x in operands) for value in sample)
