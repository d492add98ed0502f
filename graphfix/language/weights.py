"""Giving a weight another form, while its bytes stay where they are."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from ..builder.builder import current
from ..errors import Refusal
from ..graph.abstract import AbstractValue
from ..tensors.tensor import Dim, Tensor, value_of


def reinterpreted(weight: Tensor, dtype: DTypeLike, shape: Sequence[Dim], flip: int = 0) -> Tensor | None:
    """The bytes that ONNX stores for a constant, as a tensor of this type and shape.

    Types of less than a byte are packed, with the low bits first. `flip` has the bits to invert in each byte.
    None unless the weight and the shape are constant, and the model's IR version has the type.
    """
    builder, value = current(), value_of(weight)
    sizes = [size for size in shape if isinstance(size, int)]
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    if value.aval.data is None or len(sizes) < len(shape) or code > builder.target.newest_type:
        return None
    fits = all(0 <= size < 2**63 for size in sizes)
    if not fits or (data := value.aval.data.reinterpreted(code, sizes, flip, builder.store)) is None:
        raise Refusal(f"{weight} does not have the bytes of {np.dtype(dtype)}{sizes}")
    return Tensor(builder.constant(AbstractValue.of(data), value.name))


def is_shared(weight: Tensor) -> bool:
    """Whether operators of another kind read this weight too, so that another form would be a second copy."""
    return value_of(weight) in current().shared
