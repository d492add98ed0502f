"""An abstract value, or `aval`: what is known of a value at conversion time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias, cast

import numpy as np
from onnx import TensorProto, TypeProto, helper

from .data import DTYPES, Array, Data, numpy_dtype
from .sizes import UNKNOWN, Expr, Size, at_least, is_natural, least, symbol

Shape: TypeAlias = tuple[Size, ...]

MAX_ELEMENTS = 32  # Enough for shapes, pads and the like.
_SHORT = frozenset(range(MAX_ELEMENTS + 1))


@dataclass(frozen=True, slots=True, eq=False)
class AbstractValue:
    dtype: int = TensorProto.UNDEFINED
    shape: Shape | None = None
    """None where even the rank is not known."""
    data: Data | None = None
    elements: Array | None = None
    """For a small int64 or bool tensor, a `Size` for each element."""
    container: TypeProto | None = None
    """The type of a sequence, a map or an optional."""

    @staticmethod
    def of(source: Data | TensorProto | Array) -> AbstractValue:
        data = source if isinstance(source, Data) else Data(source)
        small = has_elements(data.dtype, data.shape)
        elements = data.array().astype(np.int64).astype(object) if small else None
        return AbstractValue(data.dtype, data.shape, data, elements)

    @staticmethod
    def of_elements(dtype: int, elements: object) -> AbstractValue:
        array = np.asarray(elements, dtype=object)
        if not has_elements(dtype, array.shape) or any(_overflows(size) for size in array.flat):
            return AbstractValue(dtype, array.shape)
        if any(isinstance(size, Expr) for size in array.flat):
            return AbstractValue(dtype, array.shape, elements=array)
        return AbstractValue.of(array.astype(numpy_dtype(dtype)))

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        return None if self.shape is None or Expr in map(type, self.shape) else self.shape  # type: ignore[return-value]

    @property
    def fixed_part(self) -> AbstractValue:
        """The type, the rank and the static sizes."""
        shape = self.shape and tuple(n if isinstance(n, int) else UNKNOWN for n in self.shape)
        return AbstractValue(self.dtype, shape)

    @property
    def is_plain(self) -> bool:
        """Whether this is just a type and a whole shape, of a tensor whose elements are not followed."""
        shape = self.shape
        if shape is None or self.data or self.elements is not None or has_elements(self.dtype, shape):
            return False
        for size in shape:
            if size.__class__ is not int and (size is UNKNOWN or not is_natural(size)):
                return False
        return True

    @property
    def symbol(self) -> Expr | None:
        """The value of a scalar that is a run-time size."""
        size = self.elements.item() if self.elements is not None and self.shape == () else None
        return size if isinstance(size, Expr) else None

    @property
    def condition(self) -> Size | None:
        """The value of a lone bool, as 0, 1 or a polynomial that is one of those."""
        is_lone = self.dtype == TensorProto.BOOL and self.elements is not None and self.elements.size == 1
        return next(self.elements.flat) if is_lone and self.elements is not None else None

    @property
    def nbytes(self) -> int | None:
        shape = self.static_shape
        if shape is None or self.dtype in (TensorProto.UNDEFINED, TensorProto.STRING):
            return None
        return math.prod(shape) * numpy_dtype(self.dtype).itemsize

    def refined(self, other: AbstractValue | None = None) -> AbstractValue:
        """This, with gaps filled from `other` (true of the same value) or by new symbols."""
        if other is None:
            if self.is_plain:
                return self
            other = NOTHING
        if self.data or other.data:
            return self if self.data else other
        dtype = self.dtype or other.dtype
        shape = other.shape if self.shape is None else self.shape
        if shape is not None:
            spare = other.shape if other.shape is not None and len(other.shape) == len(shape) else shape
            shape = tuple(map(_better, shape, spare))
        elements = other.elements if self.elements is None else self.elements
        if elements is None and has_elements(dtype, shape):
            is_bool = dtype == TensorProto.BOOL
            fresh = np.frompyfunc(lambda _: symbol(natural=is_bool, is_binary=is_bool), 1, 1)
            elements = np.asarray(fresh(np.empty(cast("tuple[int, ...]", shape))), dtype=object)
        return AbstractValue(dtype, shape, None, elements, self.container or other.container)

    def common(self, other: AbstractValue) -> AbstractValue:
        """What holds of a value that is sometimes this one and sometimes the other."""
        shape = None
        if self.shape is not None and other.shape is not None and len(self.shape) == len(other.shape):
            pairs = zip(self.shape, other.shape, strict=True)
            shape = tuple(min(a, b, key=least) if a == b else UNKNOWN for a, b in pairs)
        container = self.container or other.container
        if container is not None and self.container != other.container:
            container = without_shapes(container)
        return AbstractValue(self.dtype or other.dtype, shape, container=container)

    def same_as(self, other: AbstractValue) -> bool:
        """Whether the two say the same of one value."""
        return self is other or self._statement() == other._statement()

    def _statement(self) -> object:
        elements = None if self.elements is None else [*self.elements.flat]
        return self.dtype, self.shape, self.container, self.data is None, elements

    def contradicts(self, other: AbstractValue) -> bool:
        """Whether the two cannot both be true of one value."""
        if self.dtype and other.dtype and self.dtype != other.dtype:
            return True
        if self.shape is None or other.shape is None:
            return False
        pairs = zip(self.shape, other.shape, strict=False)
        return len(self.shape) != len(other.shape) or any(_differ(a, b) or _differ(b, a) for a, b in pairs)

    def type_proto(self, name_of: Callable[[Expr], str | None] = lambda _: None) -> TypeProto:
        """`name_of` names the run-time sizes."""
        if self.container is not None or not self.dtype:
            return self.container or TypeProto()
        shape = [n if isinstance(n, int) else name_of(n) for n in self.shape or ()]
        return helper.make_tensor_type_proto(self.dtype, None if self.shape is None else shape)

    def __str__(self) -> str:
        if self.container is not None:
            return str(self.container.WhichOneof("value")).removesuffix("_type")
        name = "string" if self.dtype == TensorProto.STRING else str(DTYPES.get(self.dtype, "?"))
        if self.shape is None:
            return f"{name}[...]" if self.dtype else name
        return f"{name}[{','.join(str(d) if isinstance(d, int) else d.label or '?' for d in self.shape)}]"


Avals: TypeAlias = Sequence[AbstractValue]

NOTHING = AbstractValue()


def without_shapes(container: TypeProto) -> TypeProto:
    result = inner = TypeProto.FromString(container.SerializeToString())
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return result


def _better(dim: Size, spare: Size) -> Size:
    if dim is UNKNOWN or (isinstance(dim, Expr) and isinstance(spare, int)):
        dim = spare
    return symbol() if dim is UNKNOWN else at_least(dim, 0)


def _differ(a: Size, b: Size) -> bool:
    return isinstance(a, int) and a != b and (isinstance(b, int) or b.follows_input)


def has_elements(dtype: int, shape: Shape | None) -> bool:
    return (
        dtype in (TensorProto.INT64, TensorProto.BOOL)
        and shape is not None
        and len(shape) <= 32  # NumPy's functions take no more axes.
        and _SHORT.issuperset(shape)
        and math.prod(cast("tuple[int, ...]", shape)) <= MAX_ELEMENTS
    )


def _overflows(size: Size) -> bool:
    """Beside a huge term, a run-time size may wrap round."""
    if isinstance(size, Expr):
        return any(abs(coefficient) >= 2**62 for coefficient in size.terms.values())
    return not -(2**63) <= size < 2**63
