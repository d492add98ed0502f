"""Every combination of the elements of several vectors."""

from collections.abc import Sequence
from typing import Literal

from graphfix.language import rule

from ..elementwise.complex import AnyTensor
from .shapes import expand, reshape, volume


@rule("aten::meshgrid.default", "aten::meshgrid.indexing")
def meshgrid(vectors: Sequence[AnyTensor], indexing: Literal["ij", "xy"] = "ij") -> list[AnyTensor]:
    """Each vector along its own axis, expanded over the others."""
    if indexing == "xy" and vectors[1:]:
        first, second, *rest = meshgrid([vectors[1], vectors[0], *vectors[2:]])
        return [second, first, *rest]
    sizes = [volume(x.shape) for x in vectors]
    lines = (reshape(x, [sizes[axis], *[1] * (len(sizes) - axis - 1)]) for axis, x in enumerate(vectors))
    return [expand(line, sizes) for line in lines]
