"""PyTorch's random operators on the draws that the ONNX model gets while it is compared."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...verification.draws import Distribution, draws
from ..arrays import as_real, to_tensor


def drawn(name: str, named: Mapping[str, Any], result: Any) -> Tensor | None:
    """What to put in place of the operator's result. None if ONNX has no such distribution."""
    if not isinstance(result, Tensor):
        return None

    def table(distribution: Distribution, shape: Sequence[int] = as_real(result).shape) -> Tensor:
        values = to_tensor(draws(distribution))
        values = values[torch.arange(math.prod(shape)) % len(values)].reshape(shape).to(result.device)
        return torch.view_as_complex(values) if result.is_complex() else values

    if name in ("rand", "rand_like", "uniform", "randint", "randint_like"):
        low, high = named.get("low", named.get("from", 0)), named.get("high", named.get("to", 1))
        uniform: Tensor = low + (high - low) * table("uniform")
        return uniform.floor() if "int" in name else uniform
    if name in ("randn", "randn_like", "normal"):
        spread = named.get("std", 1) * (math.sqrt(0.5) if result.is_complex() else 1)
        return torch.as_tensor(named.get("mean", 0) + spread * table("normal"))
    if name == "bernoulli":
        return torch.as_tensor(
            table("uniform") < named.get("p", 0.5 if result is named["self"] else named["self"])
        )
    if name == "multinomial" and (named.get("replacement") or named["num_samples"] == 1):
        logits = named["self"].float().log().unsqueeze(-2)
        return torch.argmax(logits + table("gumbel", [*result.shape, logits.shape[-1]]), -1)
    return None
