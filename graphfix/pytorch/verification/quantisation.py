"""Comparing a quantised model. Two right implementations now and then round a whole step apart."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...graph.data import Array
from ...verification.gaps import Key, Trial, errors_of
from .choices import Choices, by_name

Rerun: TypeAlias = Callable[[Trial], Mapping[Key, Array]]

QUANTISING = re.compile(r"quantized(_decomposed)?::|aten::_?(fake_)?quantize|aten::_?fused_moving_avg")
_AVERAGES = re.compile(r"avg_pool|mean|upsample_(bi|tri)?linear")
_SHARE, _SHARE_OF_AVERAGES = 1 / 32, 1 / 4
"""Of the elements that may round the other way. An average of integers often falls on a tie."""
_TRIALS, _LEEWAY = 8, 2
_WIDEST = 1 / 3
"""A tolerance beyond this would let anything pass."""


def _with_steps(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any], random: torch.Generator) -> Any:
    """The call's result with a few elements one step off, or None if it does not round to a grid."""
    name, named = func._schema.name, by_name(func, args, kwargs)
    if not args or not isinstance(x := args[0], Tensor) or func.is_view or not x.numel():
        return None
    if not (QUANTISING.match(name) or (x.is_quantized and _AVERAGES.search(name))) or "::dequantize" in name:
        return None
    if x.is_floating_point() and not isinstance(x, torch.nn.Parameter):
        return func(x + _step(named, x) * _flips(x, _SHARE, random), *args[1:], **kwargs)
    result = func(*args, **kwargs)
    if isinstance(result, Tensor) and result.is_quantized and result.qscheme() == torch.per_tensor_affine:
        floats, scale = result.dequantize(), result.q_scale()
        flips = _flips(floats, _SHARE_OF_AVERAGES if _AVERAGES.search(name) else _SHARE, random)
        return result.copy_(
            torch.quantize_per_tensor(floats + scale * flips, scale, result.q_zero_point(), result.dtype)
        )
    return result


def _step(named: Mapping[str, Any], x: Tensor) -> float:
    """The operator's scale, or else that of dynamic quantisation."""
    scale = named.get("scale", named.get("scales"))
    if scale is None:
        return float(x.max().clamp(min=0) - x.min().clamp(max=0)) / 127
    return float(torch.as_tensor(scale).min())


def _flips(like: Tensor, share: float, random: torch.Generator) -> Tensor:
    """1 or -1 in this share of the elements, and in at least one."""
    draws = torch.rand(like.shape, generator=random) * 2 - 1
    return (draws.sign() * (draws.abs() >= draws.abs().max().clamp(max=1 - share))).to(like)


class _Stepping(Choices):  # type: ignore[no-untyped-call]
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def call(self, name: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = _with_steps(func, args, kwargs, self.generator)
        return super().call(name, func, args, kwargs) if result is None else result


def allowing_steps(
    actual: Mapping[Key, Array],
    expected: Mapping[Key, Array],
    tolerances: Mapping[Key, float],
    rerun: Rerun[Key],
    run: Callable[[Choices], Mapping[Key, Array]],
) -> tuple[dict[Key, float], Rerun[Key]]:
    """The tolerances and the trials, widened by what such steps do to PyTorch's own outputs.

    Floats that are further off on average than steps explain get no allowance: a fault is in most elements.
    """
    trials, widened, explained = [run(_Stepping(seed)) for seed in range(_TRIALS)], dict(tolerances), set()
    for key, x in expected.items():
        others = [errors_of(trial[key], x) for trial in trials if trial[key].shape == x.shape]
        if x.dtype.kind != "f" or actual[key].shape != x.shape or not (x.size and others):
            explained.add(key)
        elif errors_of(actual[key], x).mean() <= _LEEWAY * max(map(np.mean, others)):
            widened[key] = max(widened[key], min(_LEEWAY * float(np.max(others)), _WIDEST))
            explained.add(key)

    def stepping(trial: Trial) -> dict[Key, Array]:
        results = run(_Stepping(_TRIALS + trial.number)) if explained else {}
        return {**rerun(trial), **{key: results[key] for key in explained}}

    return widened, stepping
