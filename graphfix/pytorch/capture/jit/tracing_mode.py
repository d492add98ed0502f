"""Helping the tracer over the calls that it would take for constants without a word."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from itertools import starmap
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode

from ...trees import leaves, map_tensors, tensors
from ..control.marks import Source
from ..places import user_place
from ..reads import FAILURE, LAYOUT, PIECES, PREDICATES, SQUEEZE, squeezable_axes, step_and_axis
from ..shadows import unshadowed
from ..trace import UNINITIALISED, GivesWay
from .arguments import Arguments, Parameter
from .built_ins import SYMBOLIC
from .constructors import constructed, has_numbers
from .disguise import Disguise
from .graphs import C, call, insert, nodes_between, plainly, tensor_type, untraced
from .lists import Items, Lazy, Pieces, plain
from .mending import preserve_constant, unfreeze_assignment
from .numbers import as_number, as_tensor, example_of, is_integer, kind_of, map_numbers
from .opaque import SparseTensors, call_with_packed, has_packed
from .pieces import CUTS, lazy_pieces
from .readings import Reader
from .resizing import interpolate
from .stand_ins import SIZE

_LAYOUT_QUERIES = ("stride", "storage_offset")
_SIZE_QUERIES = ("shape", "size", "numel", *_LAYOUT_QUERIES)
_DATA_POSITIONS = {"tensor": 0, "as_tensor": 0, "new_tensor": 1}
_PREDICATES = PREDICATES | {"is_same_size": lambda a, b: torch.tensor(a.shape == b.shape)}
# The tracer does not follow these, or they have no rule.
_SYNONYMS: dict[str, Any] = {"_is_all_true": Tensor.all, "_is_any_true": Tensor.any}
_SYNONYMS |= {"__deepcopy__": lambda x, _: x.clone()}
_TRACEABLE: dict[Any, Any] = {
    torch.numel: Tensor.numel,
    torch.fill: lambda input, value: input.clone().fill_(value),  # The tracer writes an invalid node for it.
}
_CELLS = ("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell")
"""The tracer would record their insides, which write in place to each gate."""
_MAY_RETURN_SELF = ("contiguous", "sum_to_size")
_SELECTING = ("nonzero", "argwhere", "where", "masked_select", "__getitem__", "__setitem__")
_SPLITS = ("chunk", "tensor_split", "hsplit", "vsplit", "dsplit")


class TracingMode(TorchFunctionMode):
    def __init__(
        self, reader: Reader, holds_ranks: bool, constants: Collection[Parameter], disguise: Disguise
    ) -> None:
        super().__init__()
        self.reader, self.origins = reader, reader.origins
        self.holds_ranks, self.sparse = holds_ranks, SparseTensors(reader.origins)
        self.arguments, self.disguise = Arguments(reader, constants), disguise

    @contextmanager
    def active(self) -> Iterator[None]:
        check = torch._check_with  # It takes no tensor, though PyTorch gives it sizes.
        checking = mock.patch.object(torch, "_check_with", lambda error, x, text: check(error, bool(x), text))
        with checking, self:
            yield

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        args, kwargs = tuple(map(unshadowed, args)), {k: unshadowed(x) for k, x in (kwargs or {}).items()}
        if not C._get_tracing_state():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        with self:
            result = _of_lazy_list(name, *args, **kwargs) if args and isinstance(args[0], Lazy) else None
        if result is not None:
            return result
        given, kwargs = args, {key: plain(x) for key, x in kwargs.items()}
        args = tuple(map(_lengths if name == "split" else plain, args))
        if name in CUTS and args and not isinstance(func, OpOverload | OpOverloadPacket):
            with self:
                cut = partial(self._outside_modes, func, args, kwargs)
                return lazy_pieces(self.reader, cut, name, *given, **kwargs)
        return self._call(func, args, kwargs)

    def _outside_modes(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        with C.DisableTorchFunction():
            return self._call(func, args, kwargs)

    def _call(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if isinstance(func, HigherOrderOperator):  # It would run as the example does, and leave no sign.
            raise GivesWay(f"the JIT tracer cannot follow `{func}`")
        self.origins.admit([args, kwargs])
        self.reader.notice_memoisers()
        if has_packed(args):
            return call_with_packed(func, args, kwargs)
        state = C._get_tracing_state()
        mark = state.graph().insertPoint().prev()
        try:
            return self.sparse.call(self._follow, func, args, kwargs)
        except (RuntimeError, IndexError, ValueError) as error:
            C._set_tracing_state(state)  # The tracer has switched itself off, and left half a node.
            for node in nodes_between(mark, state.graph().insertPoint()):
                if not node.outputsSize() and not node.kind().startswith("prim::"):
                    node.destroy()
            _drop_indices()
            self._note_failure(error, tensors([args, kwargs]).values())
            raise

    def _note_failure(self, error: Exception, operands: Iterable[Tensor]) -> None:
        """The model may catch it and go on, which is right only where the call fails as it did here."""
        for x in operands:
            if isinstance(error, C._LinAlgError) or is_integer(x):
                self.reader.note(FAILURE, x)
            for size in tensors(x.shape).values():
                self.reader.note(FAILURE, size)

    def _follow(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "")
        if name == "data":
            return _replace_data(func, *args) if args[1:] else args[0].detach()
        if name in _SYNONYMS:
            return _SYNONYMS[name](*args)
        if name.lstrip("_") in SYMBOLIC and not isinstance(func, OpOverload | OpOverloadPacket):
            return SYMBOLIC[name.lstrip("_")](*args)
        if name == "new" and has_numbers(args[1:]):
            with self:
                return constructed(args[0].dtype, args[1:])
        if name == "nbytes":
            return self._sizes(args[0].numel()) * args[0].element_size()
        func = _TRACEABLE.get(func, func)
        if name in _PREDICATES:
            return bool(_PREDICATES[name](*args, **kwargs).all())
        if name in _DATA_POSITIONS:
            data = [*args[_DATA_POSITIONS[name] :], kwargs.get("data")][0]
            if self._is_traced(data):
                dtype = plainly(func, *map_numbers(example_of, args), **kwargs).dtype
                return _assembled(map_numbers(as_tensor, data), dtype).clone()
        if func is torch.nn.functional.interpolate:
            return interpolate(
                lambda *x, **options: self.arguments.call(func, name, x, options), *args, **kwargs
            )
        if name == "squeeze" and self.holds_ranks:
            return self._squeezed(*args, **kwargs)
        for target in tensors([kwargs.get("out"), args[:1] if _writes(name, kwargs) else ()]).values():
            preserve_constant(target)
        if name in ("resize_", "resize_as_"):
            return _resize(*args, **kwargs) if name == "resize_" else _resize_as(*args, **kwargs)
        if name in _SELECTING and (selects := self.reader.flow.trace.steering.selects) is not None:
            args = map_tensors(partial(self._steered, selects), args)
        if name == "__setitem__":
            return _assign(*args)
        if name == "__getitem__":
            args = _with_flags_as_masks(*args)
        self._note_unfollowed(name, [*args, *kwargs.values()])
        if name in ("unbind", "split") and isinstance(func, OpOverload | OpOverloadPacket):
            self._note_count(name, *args, **kwargs)
        func = _split if name == "split" else func
        if name in _MAY_RETURN_SELF:
            func = partial(_under_another_name, func)
        if name in _LAYOUT_QUERIES:
            result = _layout(name, *args, **kwargs)
        elif name in _CELLS:
            result = call_with_packed(getattr(torch.ops.aten, name), args, kwargs)
        else:
            result = self.arguments.call(func, name, *_with_lists_spelt_out(name, args, kwargs))
        if isinstance(func, OpOverload | OpOverloadPacket) and isinstance(result, int | float):
            self._note_number(name, [args, kwargs])
        if name in ("to", "float"):
            self.disguise.see_cast(args[0], result, self.origins)
        if name in UNINITIALISED:  # The rules give zeros, and the trace may go on to read them.
            result.zero_()
        self.origins.admit(result, traced=True)
        return self._sizes(result) if name in _SIZE_QUERIES else result

    def _sizes(self, result: Any) -> Any:
        """A size or a tuple of them, as stand-ins."""
        place, sizes = user_place(), result if isinstance(result, tuple) else [result]
        numbers = [
            self.reader.stand_in(SIZE, as_number(x), position, place) if isinstance(x, Tensor) else x
            for position, x in enumerate(sizes)
        ]
        return type(result)(numbers) if isinstance(result, tuple) else numbers[0]

    def _steered(self, selects: bool, x: Tensor) -> Tensor:
        """For a mask that depends on values, the same value of the trace with other contents."""
        if x.dtype != torch.bool or not x.ndim or self.origins.of(x).source != Source.VALUES:
            return x
        with untraced():
            mask = x.contiguous() & selects
            mask.view(-1)[:2] = selects  # A lone one might be squeezed or broadcast.
        C._set_value_trace(mask, C._get_value_trace(x))
        return mask

    def _squeezed(self, input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
        """By a branch for each axis, so that what follows has one rank on each side."""
        for axis in squeezable_axes(input, dim):
            is_one = self._sizes(input.size(axis)) == 1
            if self.reader.note(SQUEEZE, is_one, example_of(is_one)) if kind_of(is_one) else is_one:
                input = input.select(axis, 0)
        return input

    def _note_number(self, name: str, arguments: Any) -> None:
        """Through `torch.ops`, as in a program's `module()`, a size or an item is a plain number."""
        if any(self.origins.of(x).source != Source.NOTHING for x in tensors(arguments).values()):
            raise GivesWay(f"the JIT tracer cannot follow the number that `{name}` gives")

    def _note_unfollowed(self, name: str, arguments: Sequence[Any]) -> None:
        if name == "untyped_storage":
            for size in arguments[0].shape:
                self.reader.note(LAYOUT, size)
        elif name in _SPLITS and is_integer(arguments[1]):
            self.reader.note(PIECES, arguments[1])

    def _note_count(self, name: str, x: Any, *args: Any, **kwargs: Any) -> None:
        """The number of pieces that Python gets follows from a size."""
        step, axis = step_and_axis(name, *args, **kwargs)
        if isinstance(axis, int) and (is_integer(step) or (isinstance(step, int) and step > 0)):
            self.reader.note(PIECES, (x.shape[axis] + (step - 1)) // step)

    def _is_traced(self, data: Any) -> bool:
        plain = all(isinstance(leaf, Tensor | int | float | complex) for _, leaf in leaves(data))
        return plain and any(self.origins.of(x).source != Source.NOTHING for x in tensors(data).values())


def _of_lazy_list(name: str, items: Lazy, *args: Any, **kwargs: Any) -> Tensor | None:
    """The calls that need not know its length."""
    if not items.is_traced or "out" in kwargs:
        return None
    if isinstance(items, Pieces) and name in ("cat", "concat", "concatenate", "stack"):
        return items.joined(name, [*args, *kwargs.values(), 0][0])
    if isinstance(items, Items) and name in ("tensor", "as_tensor"):
        whole = items.tensor
        own = torch.get_default_dtype() if whole.is_floating_point() else torch.int64
        dtype = kwargs.get("dtype") or [*args, torch.bool if whole.dtype == torch.bool else own][0]
        # An empty list has one axis, and counts as one of floats.
        is_alike = whole.ndim == 1 and (dtype.is_floating_point or bool(args or kwargs.get("dtype")))
        return whole.to(dtype, copy=True) if is_alike or whole.numel() > 0 else None
    return None


def _lengths(x: Any) -> Any:
    """Those of a `split`. Its pieces stay lazy, so their number is not noted yet."""
    return list.copy(x) if type(x) is Items else plain(x)


def _drop_indices() -> None:
    """Indexing gives the tracer its numbers before it checks them, and the next call would get those."""
    x = plainly(torch.zeros, 1)
    torch.ops.aten.select.int(torch.ops.aten.slice.Tensor(x, 0, 0, 1, 1), 0, 0)


def _layout(query: str, x: Tensor, dim: int | None = None) -> Any:
    """Its strides or its offset as traced scalars, which is what the tracer makes of sizes."""
    if query == "stride" and dim is None:
        return tuple(_layout(query, x, axis) for axis in range(x.ndim))
    graph, axes = C._get_tracing_state().graph(), [] if dim is None else [dim]
    number = plainly(torch.tensor, getattr(x, query)(*axes))
    value = call(graph, query, C._get_value_trace(x), *axes)
    C._set_value_trace(number, insert(graph, "prim::NumToTensor", [value], tensor_type(torch.int64, [])))
    return number


def _writes(name: str, kwargs: Mapping[str, Any]) -> bool:
    """Whether a call overwrites its first argument."""
    if name.startswith("__"):
        return name == "__setitem__" or (name.startswith("__i") and hasattr(Tensor, f"__{name[3:]}"))
    return name.endswith("_") or bool(kwargs.get("inplace"))


def _replace_data(setter: Any, x: Tensor, new: Tensor) -> None:
    value = C._get_value_trace(new.detach())
    plainly(setter, x, new)
    C._set_value_trace(x, value)


def _resize(x: Tensor, *size: Any, **kwargs: Any) -> Tensor:
    return _resize_as(x, x.new_empty(*size or [kwargs["size"]]))


def _resize_as(x: Tensor, the_template: Tensor, **_: Any) -> Tensor:
    """The tracer forgets a tensor that is resized. What it gains is zeroed, as by the rule."""
    value = call(C._get_tracing_state().graph(), "resize_as_", *map(C._get_value_trace, (x, the_template)))
    with untraced():
        count = x.numel()
        x.resize_as_(the_template).view(-1)[count:] = 0
    value.inferTypeFrom(x)
    C._set_value_trace(x, value)
    return x


def _under_another_name(func: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """If the example gets the tensor itself back and other sizes a copy, the trace needs both."""
    with untraced():
        is_plain = x._base is None and 1 not in x.shape and x.numel() and func.__name__ == "contiguous"
    before, result = C._get_value_trace(x), func(x, *args, **kwargs)
    if result is x and not is_plain:
        result = plainly(torch.ops.aten.alias, x)
        C._set_value_trace(result, C._get_value_trace(x))
        C._set_value_trace(x, before)
    return result


def _split(x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's own takes `int()` of a traced size."""
    step, axis = step_and_axis("split", *args, **kwargs)
    return (C._VariableFunctions.split if is_integer(step) else Tensor.split)(x, step, axis)


def _with_flags_as_masks(x: Tensor, index: Any) -> tuple[Tensor, Any]:
    """PyTorch reads a 0-d bool in an index unseen. It means a mask on a new axis of 1."""
    items = index if isinstance(index, tuple) else (index,)
    masks = [item.ndim if _is_mask(item) else None for item in items]
    if 0 not in masks:
        return x, index
    axes: list[Any] = []
    for item, rank in zip(items, masks, strict=True):
        count = rank or (item is not None and not isinstance(item, bool))
        axes += [None] if rank == 0 else [...] if item is ... else [slice(None)] * count
    return x[tuple(axes)], tuple(i[None] if rank == 0 else i for i, rank in zip(items, masks, strict=True))


def _is_mask(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dtype in (torch.bool, torch.uint8)


def _assign(target: Tensor, index: Any, source: Any) -> None:
    """`target[index] = source`, without the fixed sizes by which PyTorch fits the source."""
    target, index = _with_flags_as_masks(target, index)
    if not isinstance(source, Tensor):
        target[index] = source
        return
    if not source.ndim and source.dtype != target.dtype:  # It may stand in for a number, which has no type.
        source = source.to(target.dtype)
    for _ in range(source.ndim - plainly(target.__getitem__, index).ndim):
        source = source.select(0, 0)
    graph = C._get_tracing_state().graph()
    mark = graph.insertPoint().prev()
    target[index] = source
    unfreeze_assignment(C._get_value_trace(source), nodes_between(mark, graph.insertPoint()))


def _with_lists_spelt_out(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The tracer follows most integer arguments, but not a lone one that stands for a list of them."""
    lengths = _list_lengths(name)

    def spelt_out(key: int | str, x: Any) -> Any:
        return (x,) * lengths[key] if key in lengths and is_integer(x) else x

    return list(starmap(spelt_out, enumerate(args))), {key: spelt_out(key, x) for key, x in kwargs.items()}


@cache
def _list_lengths(name: str) -> dict[int | str, int]:
    """The length of each argument such as `int[2]`, by position and name."""
    has_lists = name.endswith(("1d", "2d", "3d")) or name == "roll"
    schemas = C._jit_get_schemas_for_operator(f"aten::{name}") if has_lists else []
    formals = enumerate(schemas[0].arguments if schemas else [])
    return {key: formal.N for index, formal in formals if formal.N for key in (index, formal.name)}


def _assembled(data: Any, dtype: torch.dtype) -> Tensor:
    """`torch.tensor([height, width])`, as a stack that the tracer follows."""
    if not isinstance(data, list | tuple):
        return data.to(dtype) if isinstance(data, Tensor) else torch.tensor(data, dtype=dtype)
    return torch.stack([_assembled(x.reshape(()) if isinstance(x, Tensor) else x, dtype) for x in data])
