"""How far an output of onnxruntime is from PyTorch's, and whether PyTorch's own runs are as far apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch

from ..graph.data import Array

_TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1, torch.float32: 1e-3, torch.float64: 1e-6}
_TOLERANCES |= {torch.complex64: 1e-3, torch.complex128: 1e-6}
_SENTINEL = 1e8
"""A magnitude beyond this, such as a mask's -1e9, does not set the scale for smaller ones."""
_LEEWAY = 10
_TRIALS = 6


def default_tolerance(tensors: Iterable[torch.Tensor]) -> float:
    """That of the coarsest float type among these, or of float32."""
    return max(
        (_TOLERANCES[x.dtype] for x in tensors if x.dtype in _TOLERANCES), default=_TOLERANCES[torch.float32]
    )


@dataclass(frozen=True)
class Gap:
    error: float
    """The largest difference over the largest expected magnitude. Infinite if only one side is finite."""
    share: float
    """Of the elements, those that are beyond the tolerance."""
    text: str

    def __bool__(self) -> bool:
        return self.share > 0


def is_open(found: Gap, expected: Array, tolerance: float, rerun: Callable[[int], Array | None]) -> bool:
    """Whether a gap is of the order of one that PyTorch has from itself, in a run with some seed."""
    others = (other for other in map(rerun, range(1, _TRIALS + 1)) if other is not None)
    owns = filter(None, (gap(other, expected, tolerance / _LEEWAY) for other in others))
    slack = 2 / max(expected.size, 1)
    return any(
        found.error <= _LEEWAY * own.error and found.share <= _LEEWAY * own.share + slack for own in owns
    )


def gap(actual: Array, expected: Array, tolerance: float) -> Gap:
    if actual.shape != expected.shape:
        return Gap(np.inf, 1, f"has the shape {list(actual.shape)} in place of {list(expected.shape)}")
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        same = (actual == expected) | (np.isnan(a) & np.isnan(b))
        differences = np.nan_to_num(np.where(same, 0, np.abs(a - b)), nan=np.inf, posinf=np.inf)
        magnitudes = np.where(np.isfinite(b), np.abs(b), 0)
        scale = float(magnitudes[magnitudes < _SENTINEL].max(initial=0) or magnitudes.max(initial=0)) or 1
        if np.unique(magnitudes[magnitudes >= _SENTINEL]).size > 2:  # Then they are ordinary results.
            scale = float(magnitudes.max())
        errors = differences / np.maximum(magnitudes, scale)
    beyond = ~same if expected.dtype.kind in "biu" else errors > tolerance
    error, count = float(errors.max(initial=0)), int(beyond.sum())
    how = (
        f"by up to {differences.max(initial=0):.3g}, which is {error:.2g} of its scale"
        if np.isfinite(error)
        else "in NaN or infinity"
    )
    return Gap(error, count / max(beyond.size, 1), f"differs {how}, in {count:,} of {beyond.size:,} elements")
