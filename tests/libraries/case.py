"""What a library's module gives the sweep: `names()`, and `build(name)`, which returns a `Case`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import support

TOLERANCE = 1e-3
"""Of an output's largest magnitude, as in `export`'s own verification."""

Sizes = Mapping[str, int]


def assert_close(actual, expected):
    """Both are lists of arrays. Floats may differ by rounding, and all else must be equal."""
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), (
            f"output {index} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}"
        )
        if b.dtype.kind != "f":
            assert np.array_equal(a, b), f"output {index} differs in {np.sum(a != b)} of {b.size} elements"
            continue
        # A mask's fill would set the scale, and so excuse any error.
        ordinary = np.abs(b) < 1e30
        assert np.allclose(a[~ordinary], b[~ordinary], equal_nan=True), f"output {index} differs where masked"
        error = support.error_of(a[ordinary], b[ordinary])
        assert error <= TOLERANCE, f"output {index} differs by {error:.2g} of its scale"


@dataclass(frozen=True)
class Case:
    model: nn.Module
    inputs: Callable[..., dict[str, Any]]
    """From sizes, by keyword, to the model's keyword arguments."""
    axes: Mapping[str, Mapping[int, str]]
    """`export`'s `dynamic_axes`. One with a size's name is left out if eager takes no other size."""
    example: Sizes
    others: Sequence[Sizes]
    """The sizes to compare at, each as changes to the example's. Those at which eager raises are skipped."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments for `graphfix.export`."""
    judge: Callable[[list[np.ndarray], list[np.ndarray]], None] = assert_close
    note: str = ""
    """What a reader of the outcome should know, such as an input that is left out."""
    compare: Callable[[Any], None] | None = None
    """In place of `others`: runs a session as it sees fit, and asserts that the results are right."""
    by_dynamo: Callable[[], Any] | None = None
    """Its own way to export with the dynamo exporter."""


@torch.no_grad()
def enliven(model):
    """Redraws the weights so that every layer matters. Initialisers leave gates, layer scales and biases at
    about 0, and matrices so small that attention is uniform."""
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            if not weight.is_floating_point() or not weight.numel():
                continue
            if sum(size > 1 for size in weight.shape) > 1 and weight.abs().max() < 0.2:
                is_table = isinstance(module, nn.Embedding)
                fan_in = weight[0].numel() if hasattr(module, "kernel_size") else weight.shape[-1]
                weight.normal_(std=0.5 if is_table else 0.7 * fan_in**-0.5)
            elif weight.abs().max() < 0.05:
                weight.uniform_(0.1, 0.4).mul_(torch.randn_like(weight).sign() if weight.numel() > 1 else 1)
            elif (weight == 1).all():
                weight.uniform_(0.7, 1.3)
        if getattr(module, "running_var", None) is not None:
            module.running_mean.normal_(std=0.1)
            module.running_var.uniform_(0.7, 1.3)
    return model.eval()


def padding_mask(batch, length):
    """Every second row lacks its last quarter."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1::2, length - length // 4 :] = 0
    return mask
