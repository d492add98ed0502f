"""A rule of your own: graphfix samples/rot90_and_scale.onnx out.onnx --rules samples/custom_rules.py"""

from typing import Literal

import numpy as np

from graphfix.language import Tensor, rule


def in_numpy(x, *, k, scale, clockwise):
    """What `--verify` compares the rule with."""
    return np.rot90(x, -k if clockwise == "yes" else k, axes=(2, 3)) * scale


@rule("Rot90AndScale", reference=in_numpy)
def rot90_and_scale(x: Tensor, *, k: int, scale: float, clockwise: Literal["yes", "no"]) -> Tensor:
    """Turn NCHW images by k quarter turns, and scale them."""
    for _ in range((k if clockwise == "yes" else -k) % 4):
        x = x.transpose(2, 3).flip(3)
    return x * scale
