"""`Tensor`: a value of the graph, with the methods of an array."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from types import EllipsisType
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from onnx import AttributeProto, helper

from ..builder.builder import current
from ..errors import Refusal
from ..graph.abstract import AbstractValue
from ..graph.data import Array, numpy_dtype
from ..graph.ir import Call, Value
from ..graph.sizes import Size, is_natural, is_positive
from ..standard.reshaping import is_literal
from ..standard.schemas import RULE_OPSET, make_attribute
from ..standard.versions import NEGATIVE_SINCE
from .promotion import DEFAULT_FLOAT, DType, Strength, is_floating, result_type, scalar_type

_END = 2**63 - 1


def _binary(op: str, floating: bool = False) -> Callable[[TensorLike, TensorLike], Tensor]:
    """The method for one of Python's operators."""

    def method(a: TensorLike, b: TensorLike) -> Tensor:
        if not all(isinstance(x, Tensor | int | float | np.ndarray | np.generic) for x in (a, b)):
            return NotImplemented  # type: ignore[no-any-return]
        return emit(op, *promote(a, b, floating=floating))

    return method


def _reflected(method: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, TensorLike], Tensor]:
    return lambda self, other: method(other, self)


class Tensor:
    """A real tensor. Operations on it emit ONNX nodes, or are computed at once if it is constant."""

    __slots__ = ("_value",)
    __array_ufunc__ = None  # Makes `array * tensor` come here rather than loop over the array.

    def __init__(self, value: Value) -> None:
        self._value = value

    def __repr__(self) -> str:
        return str(self._value.aval)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(f"Tensor has no `{name}`; use `op` for any ONNX operator, as in op.Abs(x)")

    # What is known of it

    @property
    def dtype(self) -> DType:
        if not self._value.aval.dtype:
            raise Refusal(f"the type of {self._value.name!r} is not known")
        return numpy_dtype(self._value.aval.dtype)

    @property
    def is_floating(self) -> bool:
        return is_floating(self.dtype)

    @property
    def ndim(self) -> int:
        return len(self._sizes)

    @property
    def shape(self) -> tuple[Dim, ...]:
        """An int for each static axis, and a run-time scalar for each dynamic one."""
        return tuple(map(self._length, range(self.ndim)))

    def axis(self, axis: int) -> int:
        """The axis counted from the front."""
        return wrap_axis(axis, self.ndim)

    def numpy(self) -> Array:
        """The contents of a constant."""
        if self._value.aval.data is None:
            raise Refusal(
                "the rule needs a value that is known only at run time; a size can be pinned or bounded with "
                "--input-shape, and a rule can use `cond`, `loop`, `where` or `maximum` in place of Python's"
            )
        return self._value.aval.data.array()

    def __bool__(self) -> bool:
        return bool(self._item(int | float, "a single truth value"))

    def __index__(self) -> int:
        return int(self._item(int, "a single integer"))

    def __float__(self) -> float:
        return float(self._item(int | float, "a single number"))

    def _item(self, kind: Any, wanted: str) -> Any:
        array = self.numpy()
        if array.size != 1 or not isinstance(array.item(), kind):
            raise Refusal(f"the rule needs {wanted}, not {self}")
        return array.item()

    @property
    def _sizes(self) -> tuple[Size, ...]:
        if self._value.aval.shape is None:
            raise Refusal(
                f"the rank of {self._value.name!r} is not known; if it depends on a size (as after "
                "`squeeze`), pin that with --input-shape or reshape the tensor in the model"
            )
        return self._value.aval.shape

    def _length(self, axis: int) -> Dim:
        size = self._sizes[axis]
        if isinstance(size, int):
            return size
        known = current().holding(size)
        return Tensor(known) if known else emit("Shape", self).take(axis, 0)

    # Arithmetic, with PyTorch's broadcasting and type promotion

    __add__ = _binary("Add")
    __sub__ = _binary("Sub")
    __mul__ = _binary("Mul")
    __truediv__ = _binary("Div", floating=True)
    __pow__ = _binary("Pow")
    __matmul__ = _binary("MatMul")
    __eq__ = _binary("Equal")  # type: ignore[assignment]
    __lt__ = _binary("Less")
    __gt__ = _binary("Greater")
    __le__ = _binary("LessOrEqual")
    __ge__ = _binary("GreaterOrEqual")
    __and__ = __rand__ = _binary("And")
    __or__ = __ror__ = _binary("Or")
    __xor__ = __rxor__ = _binary("Xor")

    def __floordiv__(self, other: TensorLike) -> Tensor:
        return _floor_divide(*promote(self, other))

    def __mod__(self, other: TensorLike) -> Tensor:
        return _remainder(*promote(self, other))

    __radd__ = _reflected(__add__)
    __rsub__ = _reflected(__sub__)
    __rmul__ = _reflected(__mul__)
    __rtruediv__ = _reflected(__truediv__)
    __rpow__ = _reflected(__pow__)
    __rmatmul__ = _reflected(__matmul__)
    __rfloordiv__ = _reflected(__floordiv__)
    __rmod__ = _reflected(__mod__)

    def __neg__(self) -> Tensor:
        return emit("Neg", self)

    def __abs__(self) -> Tensor:
        return emit("Abs", self)

    def __ne__(self, other: TensorLike) -> Tensor:  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> Tensor:
        return emit("Not", self)

    def to(self, dtype: DTypeLike) -> Tensor:
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if code == self._value.aval.dtype else emit("Cast", self, to=code)

    def sum(self, *axes: int, keepdim: bool = False) -> Tensor:
        """The sum over these axes, or over all."""
        return (self.to(np.int64) if self.dtype == bool else self)._reduce("ReduceSum", axes, keepdim)

    def mean(self, *axes: int, keepdim: bool = False) -> Tensor:
        return self._reduce("ReduceMean", axes, keepdim)

    def amax(self, *axes: int, keepdim: bool = False) -> Tensor:
        return self._reduce("ReduceMax", axes, keepdim)

    def amin(self, *axes: int, keepdim: bool = False) -> Tensor:
        return self._reduce("ReduceMin", axes, keepdim)

    def _reduce(self, op: str, axes: Sequence[int], keepdim: bool) -> Tensor:
        which = [vector(sorted(map(self.axis, axes)))] if axes else []
        return emit(op, self, *which, keepdims=int(keepdim))

    # Layout

    def reshape(self, *shape: Dim) -> Tensor:
        sizes, old = list(map(size_of, shape)), self._value.aval.shape
        if old is not None and (sizes == list(old) or current().restate(self._value, sizes)):
            return self
        if 0 in sizes:  # To Reshape, 0 means "as in the input".
            return tensor(0, self.dtype).expand(*shape)
        literal = [is_literal(old, axis, size) for axis, size in enumerate(sizes)]
        if not all(literal) and -1 not in sizes:
            return emit("Reshape", self, vector(shape), allowzero=1)
        unchanged = {axis for axis, size in enumerate(old or ()) if sizes[axis : axis + 1] == [size]}
        wanted = list(shape)
        computed = (axis not in unchanged for axis, dim in enumerate(shape) if isinstance(dim, Tensor))
        if -1 in sizes and any(computed):  # A 0 would save little, and keep it from merging with a view.
            unchanged = set()
        for axis, dim in enumerate(shape):
            if isinstance(dim, Tensor) and axis in unchanged:
                wanted[axis] = 0
            elif isinstance(dim, Tensor) and not literal[axis]:  # A 0 leaves the -1 open, so it must fail.
                wanted[axis] = emit("Where", dim == 0, tensor(-1, dim.dtype), dim)
        return emit("Reshape", self, vector(wanted))

    def flatten(self, first: int = 0, last: int = -1) -> Tensor:
        """Merge the axes from `first` to `last`, inclusive."""
        first, last, shape = self.axis(first), self.axis(last), self.shape
        if first == 0 < last == self.ndim - 1:  # Unlike the product, this is right for an empty tensor.
            return self.reshape(-1)
        return self.reshape(*shape[:first], product(shape[first : last + 1]), *shape[last + 1 :])

    def unflatten(self, axis: int, *sizes: Dim) -> Tensor:
        axis, shape = self.axis(axis), self.shape
        given = [n for n in sizes if not (isinstance(n, int) and n == -1)]
        may_be_empty = not is_positive(*self._sizes[axis + 1 :])  # Beside a 0, Reshape cannot work out a -1.
        if len(given) == len(sizes) - 1 and may_be_empty and is_positive(*map(size_of, given)):
            rest = shape[axis] // product(given)
            sizes = tuple(rest if isinstance(n, int) and n == -1 else n for n in sizes)
        return self.reshape(*shape[:axis], *sizes, *shape[axis + 1 :])

    def unsqueeze(self, *axes: int) -> Tensor:
        """Insert axes of length 1, at these places of the result."""
        rank = self.ndim + len(axes)
        return emit("Unsqueeze", self, vector(sorted(wrap_axis(a, rank) for a in axes))) if axes else self

    def squeeze(self, *axes: int) -> Tensor:
        """Remove these axes, which have length 1."""
        return emit("Squeeze", self, vector(sorted(map(self.axis, axes)))) if axes else self

    def expand(self, *shape: Dim) -> Tensor:
        """Broadcast against this shape."""
        own, wanted = self._value.aval.shape, tuple(map(size_of, shape))
        # onnxruntime's optimiser drops an Expand from 1 to 0.
        pairs = enumerate(zip(reversed(own or ()), reversed(wanted), strict=False), 1)
        x = self._slice({self.axis(-place): slice(0, 0) for place, pair in pairs if pair == (1, 0)})
        return x if x._value.aval.shape == wanted else emit("Expand", x, vector(shape))

    def permute(self, *axes: int) -> Tensor:
        order = [wrap_axis(axis, len(axes)) for axis in axes]
        if self._value.aval.shape is not None and len(order) != self.ndim:
            raise Refusal(f"{axes} is not an order of the axes of {self}")
        return self if order == list(range(len(order))) else emit("Transpose", self, perm=order)

    def transpose(self, a: int, b: int) -> Tensor:
        swap = {self.axis(a): self.axis(b), self.axis(b): self.axis(a)}
        return self.permute(*(swap.get(axis, axis) for axis in range(self.ndim)))

    def moveaxis(self, source: int, destination: int) -> Tensor:
        order = list(range(self.ndim))
        order.insert(self.axis(destination), order.pop(self.axis(source)))
        return self.permute(*order)

    # Selection

    def take(self, indices: TensorLike, axis: int, *, signed: bool = False) -> Tensor:
        """Gather along one axis, which the axes of `indices` replace. None is negative, unless `signed`."""
        places, axis = tensor(indices), self.axis(axis)
        if signed and current().opset < NEGATIVE_SINCE:
            length = self._length(axis)
            # What is out of range stays so.
            places = emit("Where", (places < 0) & (places >= -length), places + length, places)
        return emit("Gather", self, places, axis=axis)

    def narrow(self, axis: int, start: Dim, length: Dim) -> Tensor:
        if isinstance(start, int) and start < 0:
            start += self._length(self.axis(axis))
        return self._slice({self.axis(axis): slice(start, start + length)})

    def flip(self, *axes: int) -> Tensor:
        return self._slice({self.axis(axis): slice(None, None, -1) for axis in axes})

    def pad(self, axis: int, before: Dim, after: Dim, value: float = 0) -> Tensor:
        """Lengthen one axis with a constant."""
        if size_of(before) == size_of(after) == 0:
            return self
        pads: list[Dim] = [0 for _ in range(2 * self.ndim)]
        pads[self.axis(axis) :: self.ndim] = before, after
        return emit("Pad", self, vector(pads), tensor(value, self.dtype))

    def __getitem__(self, index: _Index | tuple[_Index, ...]) -> Tensor:
        """NumPy's basic indexing, with run-time scalars allowed wherever an int is."""
        items = list(index) if isinstance(index, tuple) else [index]
        spare = self.ndim - sum(item is not None and item is not ... for item in items)
        if spare < 0:
            raise Refusal(f"the rule indexes more axes than {self} has")
        gap = next((place for place, item in enumerate(items) if item is ...), len(items))
        items[gap : gap + 1] = [slice(None)] * spare
        along = dict(enumerate(item for item in items if item is not None))
        result = self._slice({axis: item for axis, item in along.items() if isinstance(item, slice)})
        for axis, item in reversed(along.items()):
            if isinstance(item, Tensor) and item.ndim:
                raise Refusal(f"an index must be a scalar, not {item}; a rule can use `take` for several")
            if isinstance(item, int | np.integer | Tensor):
                result = result.take(self._from_front(item, axis), axis)
        kept = [item for item in items if item is None or isinstance(item, slice)]
        return result.unsqueeze(*(axis for axis, item in enumerate(kept) if item is None))

    def _from_front(self, index: Dim, axis: int) -> Dim:
        """Opset 10 has no negative indices."""
        size, length = size_of(index), self._sizes[axis]
        if isinstance(size, int) and isinstance(length, int) and not -length <= size < length:
            raise Refusal(f"the index {size} is out of range for axis {axis} of {self}")
        if is_natural(size):
            return index
        count = self._length(axis)
        front = index + count * tensor(index < 0, np.int64)
        # Later opsets would take what is still negative from the back again, so it goes past the end.
        return front if size == -1 else emit("Where", *map(tensor, (front < 0, count, front)))

    def __iter__(self) -> Iterator[Tensor]:
        places = range(self._length(self.axis(0)))
        current().budget.spend(len(places))  # In advance, to refuse at once.
        return (self[index] for index in places)

    def _slice(self, slices: dict[int, slice]) -> Tensor:
        rows: list[tuple[Dim, ...]] = []
        for axis, part in slices.items():
            step = 1 if part.step is None else part.step
            first, last = (0, _END) if step > 0 else (-1, -_END)
            start = first if part.start is None else part.start
            stop = last if part.stop is None else part.stop
            if size_of(start) != 0 or size_of(stop) not in (_END, self._sizes[axis]) or size_of(step) != 1:
                rows.append((start, stop, axis, step))
        return emit("Slice", self, *map(vector, zip(*rows, strict=True))) if rows else self


Dim: TypeAlias = Annotated[int | Tensor, "size"]
"""An integer that may be known only at run time."""

TensorLike: TypeAlias = Tensor | float | Array | np.generic
_Index: TypeAlias = int | Tensor | slice | EllipsisType | None


def value_of(x: Tensor) -> Value:
    """The edge of the graph that it stands for. This is for the engine, and not for rules."""
    return x._value


def aval_of(x: Tensor) -> AbstractValue:
    return x._value.aval


def tensor(data: TensorLike | Sequence[Any], dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of numbers, an array, or a list of scalars. Python floats give float32, as in PyTorch."""
    if isinstance(data, list | tuple) and any(isinstance(item, Tensor) for item in data):
        if all(isinstance(x, int) or (isinstance(x, Tensor) and x.dtype == np.int64) for x in data):
            data = vector(data)
        else:
            items = promote(*data) if dtype is None else [tensor(x, dtype) for x in data]
            data = emit("Concat", *(x.unsqueeze(0) for x in items), axis=0)
    if isinstance(data, Tensor):
        return data if dtype is None else data.to(dtype)
    array = np.array(data)
    if _overflows(data, array, dtype):
        raise Refusal("a size or an index would not fit in 64 bits")
    if array.dtype.kind in "cO":
        raise TypeError(f"cannot make a real tensor of {data!r}")
    if dtype is not None and (array.dtype.kind == "U") != (np.dtype(dtype).kind in "OU"):
        raise Refusal("it has a string where a number belongs")
    if array.dtype.kind == "U":
        dtype = object
    elif dtype is None and array.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic):
        dtype = DEFAULT_FLOAT
    if dtype is not None and dtype != array.dtype:
        with np.errstate(over="ignore"):
            array = array.astype(dtype)
    return Tensor(current().literal(array))


def _overflows(data: object, array: Array, dtype: DTypeLike | None) -> bool:
    """NumPy keeps Python's integers beyond int64 as uint64, floats or objects, and a cast would wrap them."""
    if array.dtype == np.int64 or not isinstance(data, int | list | tuple):
        return False
    as_int64 = dtype is None or np.dtype(dtype) == np.int64 or array.dtype == object
    return as_int64 and {type(item) for item in np.array(data, object).flat} == {int}


def promote(*operands: TensorLike, floating: bool = False) -> list[Tensor]:
    """The operands in the type that PyTorch computes them in; with `floating`, integers become float32."""
    if any(isinstance(x, Tensor) and not x._value.aval.dtype for x in operands):  # A pattern's variable.
        return [tensor(x, None if isinstance(x, Tensor) else np.asarray(x).dtype) for x in operands]
    dtype = result_type(map(_typed, operands))
    return [tensor(x, DEFAULT_FLOAT if floating and not is_floating(dtype) else dtype) for x in operands]


def emit(op: str, *inputs: Tensor, **attributes: int | list[int]) -> Tensor:
    current().budget.spend()
    kinds = {True: AttributeProto.INTS, False: AttributeProto.INT}
    attrs = {name: make_attribute(name, x, kinds[isinstance(x, list)]) for name, x in attributes.items()}
    return Tensor(current().emit(Call(op, RULE_OPSET, [x._value for x in inputs], attrs))[0])


def vector(dims: Sequence[Dim]) -> Tensor:
    """Sizes as a 1-D tensor."""
    pieces: list[Tensor] = []
    for is_static, run in groupby(dims, lambda dim: not isinstance(dim, Tensor)):
        if is_static:
            pieces.append(tensor(list(run), np.int64))
        else:
            pieces += (tensor(dim, np.int64).unsqueeze(0) for dim in run)
    return emit("Concat", *pieces, axis=0) if len(pieces) > 1 else (pieces or [tensor([], np.int64)])[0]


def size_of(dim: Dim) -> Size:
    """The symbolic form of a size, for comparing."""
    if isinstance(dim, int | np.integer):
        return int(dim)
    if not isinstance(dim, Tensor):
        raise TypeError(f"expected a size, not {dim!r}; pass sizes one by one, as in x.reshape(n, -1)")
    elements = dim.to(np.int64)._value.aval.elements
    if elements is None or dim.is_floating or elements.ndim:
        raise Refusal(f"a size must be an integer scalar, not {dim}")
    size: Size = elements.item()
    return size


def product(dims: Sequence[Dim]) -> Dim:
    result: Dim = math.prod(dim for dim in dims if not isinstance(dim, Tensor))
    for dim in dims:
        if isinstance(dim, Tensor):
            result = dim if size_of(result) == 1 else dim * result
    return result


def wrap_axis(axis: int, rank: int) -> int:
    if isinstance(axis, list | tuple):
        raise TypeError(f"expected an axis, not {axis!r}; pass axes one by one, as in x.sum(2, 3)")
    if not -rank <= axis < rank:
        raise Refusal(f"there is no axis {axis} in a tensor of rank {rank}")
    return axis % rank


def _typed(operand: TensorLike) -> tuple[DType, Strength]:
    if isinstance(operand, Tensor):
        return operand.dtype, Strength.ZERO_DIM if operand._value.aval.shape == () else Strength.TENSOR
    if isinstance(operand, np.ndarray):
        return operand.dtype, Strength.TENSOR if operand.ndim else Strength.ZERO_DIM
    return scalar_type(operand), Strength.PYTHON_SCALAR


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """It takes the divisor's sign, as in Python."""
    if not a.is_floating:
        return emit("Mod", a, b)
    rest = emit("Mod", a, b, fmod=1)
    return emit("Where", (rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating:  # The quotient is whole but for rounding.
        return emit("Floor", (a - a % b) / b + 0.5)
    elements = [x._value.aval.elements for x in (a, b)]
    rounds_down = all(sizes is not None and is_natural(*sizes.flat) for sizes in elements)
    return emit("Div", a if rounds_down else a - a % b, b)
