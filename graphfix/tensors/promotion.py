"""PyTorch's type promotion."""

from collections.abc import Iterable
from enum import IntEnum
from functools import cache, reduce
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

DEFAULT_FLOAT = np.dtype(np.float32)


class Strength(IntEnum):
    """A weaker operand decides the result's type only if it is of a higher kind: bool < int < float."""

    PYTHON_SCALAR = 0
    ZERO_DIM = 1
    TENSOR = 2


@cache
def is_floating(dtype: DType) -> bool:
    return "float" in dtype.name


def scalar_type(number: object) -> DType:
    if isinstance(number, bool | np.bool_):
        return np.dtype(bool)
    return np.dtype(np.int64) if isinstance(number, int | np.integer) else DEFAULT_FLOAT


def result_type(operands: Iterable[tuple[DType, Strength]]) -> DType:
    ranked = [((_kind(dtype), strength), dtype) for dtype, strength in operands]
    highest = max(rank for rank, _ in ranked)
    return reduce(_wider, (dtype for rank, dtype in ranked if rank == highest))


def _kind(dtype: DType) -> int:
    return 0 if dtype.kind == "b" else 2 if is_floating(dtype) else 1


def _wider(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if is_floating(a):  # float16 and bfloat16 meet in float32.
        return DEFAULT_FLOAT if a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)
    return np.promote_types(a, b)
