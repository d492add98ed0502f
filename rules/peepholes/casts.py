"""Casts that change no value."""

from typing import Any

import numpy as np
from onnx.helper import tensor_dtype_to_np_dtype as dtype_of

from graphfix.language import Tensor, named, op, pattern


@pattern(lambda x, to: op.Cast(x, to=to))
def drop_idle_cast(x: Tensor, to: int) -> Tensor | None:
    """A cast to the type that the tensor has."""
    return x if dtype_of(to) == x.dtype and "float8" not in x.dtype.name else None  # Those saturate.


@pattern(lambda x, via, to: op.Cast(op.Cast(x, to=via), to=to))
def merge_casts(x: Tensor, via: int, to: int) -> Tensor | None:
    """A cast to a type that holds every value need not come before another."""
    middle, goal = dtype_of(via), dtype_of(to)
    if not (_is_native(x.dtype, middle, goal) and _holds(middle, x.dtype)):
        return None
    wraps = x.dtype.kind in "iu" and goal.kind in "iu" and not np.can_cast(x.dtype, goal)
    return None if wraps and middle.kind == "f" else x.to(goal)  # Out of range, a float does not wrap.


@pattern(lambda x, like: op.CastLike(x, like))
def cast_to_known_type(x: Tensor, like: Tensor) -> Tensor | None:
    """As a Cast, it can be folded or dropped."""
    return x.to(like.dtype) if _is_native(x.dtype, like.dtype) else None


def _centred(x: Tensor, to: int, axes: Tensor) -> Tensor:
    wide = op.Cast(x, to=to)
    return wide - op.ReduceMean(wide, axes)


@pattern(lambda x, to, axes, offsets, power: op.Pow(named(offsets, _centred(x, to, axes)), power))
def square_by_product(x: Tensor, offsets: Tensor, power: float) -> Tensor | None:
    """onnxruntime would fuse the Cast into a LayerNormalization, of a type for which it has no kernel."""
    has_kernel = x.dtype == offsets.dtype or (x.dtype == np.float16 and offsets.dtype == np.float32)
    return offsets * offsets if power == 2 and not has_kernel else None


def _is_native(*dtypes: np.dtype[Any]) -> bool:
    return all(
        (dtype.isbuiltin == 1 and dtype.kind in "biuf") or dtype.name == "bfloat16" for dtype in dtypes
    )


def _holds(wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
    """NumPy calls int64 to float64 safe, but it rounds."""
    if "bfloat16" in (wide.name, narrow.name):
        return narrow.name == "bfloat16" and wide.name in ("float32", "float64")
    return np.can_cast(narrow, wide) and (narrow.kind == "b" or wide.itemsize > narrow.itemsize)
