"""Noting where a traced model lets Python read a tensor, since the trace holds nothing of that."""

import dis
import gc
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, TypeAlias
from unittest import mock

import torch
from torch import Tensor

from ..control.bytecode import point_of
from ..control.marks import Reading, Source
from ..places import GRAPHFIX, LIBRARIES, TORCH, is_in, model_frames, user_place
from ..reads import BRANCH, GARBLE, INDEX, MAX_ITEMS
from ..shadows import Shadows
from ..statements import PRINTERS, bare_call
from ..trace import PRINTED
from .graphs import C, plainly
from .lists import Items, Lazy
from .loops import Series, follows_while
from .merging import MergingFlow
from .numbers import Number, as_number, as_tensor, example_of, kind_of
from .stand_ins import COMPARISON, LIST, SHADOWS, SIZE, Freezes, StandIn

Method: TypeAlias = Callable[..., Any]

_GO_BETWEENS = [TORCH + name for name in ("__init__", "_tensor", "overrides", "_functorch")]
_LAYERS = [TORCH + name for name in ("functional", "nn")]
_CHECKS_OF_STATE = ("get_expected_hidden_size", "get_expected_cell_size")
"""A recurrent layer reads the batch size of a packed sequence there, only to check its state."""

_CONVERSIONS = {"__int__": "int()", "__float__": "float()", "__complex__": "complex()", "__index__": INDEX}
_CONVERSIONS |= {"numpy": "numpy()", "__dlpack__": "from_dlpack()"}
_BRANCHING = {"min", "max"}
"""Without their shadows, each comparison that they make is a branch."""
_SIZE_AS_KEY = "a key in a table"
_COMPARISONS = ["__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"]
_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]


class Reader:
    """Replaces the methods by which Python reads a tensor."""

    def __init__(self, flow: MergingFlow, freezes: Freezes, shadows: Shadows) -> None:
        self.flow, self.origins, self.freezes, self.shadows = flow, flow.origins, freezes, shadows
        self.garbles = flow.trace.steering.garbles
        self._hashed: dict[int, Tensor] = {}
        """The sizes that were looked for in a dict or a set."""
        self._lookups: list[tuple[FrameType, int, Tensor]] = []
        """Those of them whose instruction may still be running, after its frame and position."""
        self._memoised: list[Tensor] = []
        self.stand_ins: list[StandIn] = []
        self.unfit: set[StandIn] = set()
        """Those that have spoilt the trace, although it may not fail."""
        self._opaque = False
        self._precision = torch.float64
        """That of the coarsest tensor from which a float has been taken."""
        self._floats: list[Tensor] | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        """The methods are replaced, because a mode does not see into PyTorch's own Python functions."""
        methods: dict[str, Method] = {
            **{name: partial(self._convert, what) for name, what in _CONVERSIONS.items()},
            **{f"__i{name}__": partial(self._update, getattr(operator, name)) for name in _ARITHMETIC},
            "__repr__": self._text,
            "__format__": self._text,
            "__hash__": self._hash,
            "__bool__": self._branch,
            "__iter__": self._rows,
            "item": self._item,
            "tolist": self._items,
            **{f"__{name}__": partial(self._round, name) for name in ("floor", "ceil")},
        }
        replaced: dict[str, Any] = {
            name: _while_tracing(Tensor, name, method) for name, method in methods.items()
        }
        comparing: dict[str, Any] = {
            name: _while_tracing(Number, name, self._compare) for name in _COMPARISONS
        }
        with mock.patch.multiple(Tensor, create=True, **replaced), mock.patch.multiple(Number, **comparing):
            yield

    def note(self, what: str, x: Tensor, outcome: bool | None = None) -> bool | None:
        """Returns the side to take, which for one condition is always the same."""
        origin, frames = self.origins.of(x), model_frames()
        is_test_of_size = (
            outcome is not None and origin.source < Source.VALUES and not getattr(x, "is_users", False)
        )
        if origin.source == Source.NOTHING or self._opaque or (is_test_of_size and _is_pytorchs_own(frames)):
            return outcome
        if _is_pytorchs_own(frames) and any(frame.f_code.co_name in _CHECKS_OF_STATE for frame in frames):
            return outcome
        if outcome is not None and follows_while(self.flow, x, outcome):
            return outcome
        way = user_place() if what == PRINTED else what if outcome is not None or what == _SIZE_AS_KEY else ""

        def witness() -> tuple[Tensor, Tensor]:
            is_coarse = kind_of(x) is float and origin.source == Source.VALUES and outcome is None
            y = x.to(self._precision) if is_coarse else x  # A runtime computes it no more exactly.
            caller = next((f for f in frames if not is_in(f, *LIBRARIES)), frames[0])
            if outcome is None or not _BRANCHING.isdisjoint(caller.f_code.co_names):
                self.shadows.consider(caller)
            y = as_tensor((y if outcome is None else y.reshape(()).bool()).clone())
            return y, y

        return self.flow.read(what, way, origin, outcome, witness)

    def forget_cached_keys(self) -> None:
        """Once the model has returned. A size that it has stored as a key only serves a cache."""
        cached = [*self._memoised, *_stored_as_keys(list(self._hashed.values()))]
        stored, marks = {self.origins.of(x).key for x in cached}, self.flow.trace.marks
        for index, mark in enumerate(marks):
            if isinstance(mark, Reading) and mark.what == _SIZE_AS_KEY and mark.origin.key in stored:
                marks[index] = None

    def has_rows(self, x: object) -> bool:
        """Whether a `for` through it may have another length in another run."""
        if isinstance(x, Lazy):
            return x.is_traced
        return type(x) is Series or (isinstance(x, Tensor) and bool(x.ndim) and self.varies(x))

    def series(self, x: Tensor | Series | Lazy) -> Series:
        if not isinstance(x, Tensor):
            return x.series if isinstance(x, Lazy) else x
        return Series(self.flow, self.note, x.shape[0], partial(x.select, 0), partial(x.unbind, 0))

    def notice_memoisers(self) -> None:
        """An instruction that hashes a size and then runs the model's code calls an `lru_cache`. That may
        have dropped the key again by the time that the model returns."""
        if self._lookups:
            callers = [f.f_back for f in model_frames() if not is_in(f, *LIBRARIES)]
            running = [(frame, at, x) for frame, at, x in self._lookups if frame.f_lasti == at]
            self._memoised += [x for frame, _, x in running if frame in callers]
            self._lookups = [entry for entry in running if entry[0] not in callers]

    @contextmanager
    def opaque(self) -> Iterator[None]:
        """For a call that is traced as one node, whatever it does inside."""
        with mock.patch.object(self, "_opaque", True):
            yield

    @contextmanager
    def taking_floats(self) -> Iterator[list[Tensor]]:
        """Collects the tensors that PyTorch takes for floats. It is for the caller to note them."""
        outer, self._floats = self._floats, []
        try:
            yield self._floats
        finally:
            self._floats = outer

    def varies(self, x: Tensor) -> bool:
        return not self._opaque and self.origins.of(x).source != Source.NOTHING

    def number(self, x: Tensor) -> Any:
        """A stand-in for the tensor's only element, if it has one and that is real."""
        if type(x) is Number or x.is_complex() or x.is_quantized or plainly(x.numel) != 1:
            return x
        if x.is_floating_point() and x.dtype.itemsize < self._precision.itemsize:
            self._precision = x.dtype
        return as_number(x.reshape(()).clone())

    def stand_in(self, what: str, n: Any, position: int = 0, place: str = "") -> Any:
        """The result of a call: this stand-in, or a real number under a guard if that is needed."""
        if type(n) is not Number:
            return n
        source = Source.SIZES if what == SIZE else self.origins.of(n).source
        if source != Source.NOTHING and self._admits(StandIn(what, place or user_place(), position, source)):
            return n
        self.note(what, n)
        return example_of(n)

    def may_stand_in(self, what: str) -> bool:
        return self._admits(StandIn(what, user_place()))

    def may_shadow(self, module: str) -> bool:
        return self._admits(StandIn(SHADOWS, module))

    def _admits(self, stand_in: StandIn) -> bool:
        self.stand_ins.append(stand_in)
        return not self.freezes(stand_in)

    def _branch(self, original: Method, x: Tensor) -> bool:
        self.flow.tested = x if kind_of(x) is bool else None
        return bool(self.note(BRANCH, x, plainly(original, x)))

    def _rows(self, original: Method, x: Tensor) -> Any:
        is_looped = point_of(sys._getframe(2)).starts_loop
        return iter(self.series(x)) if is_looped and self.has_rows(x) else original(x)

    def _convert(self, what: str, original: Method, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = plainly(original, x, *args, **kwargs)
        if what == INDEX and _is_formatting(sys._getframe(2)):
            return int(self._text(original, x, ""))
        if what == "float()" and self._floats is not None and is_in(sys._getframe(2), *LIBRARIES):
            self._floats.append(x)
            return result
        is_argument = what == INDEX and is_in(sys._getframe(2), GRAPHFIX)  # That is the tracer's affair.
        if not is_argument and bare_call(user_place()) not in PRINTERS:
            truncates = what == "int()" and x.is_floating_point()
            self.note(what, x.long() if truncates else x)
        return result

    def _compare(self, original: Method, a: Number, b: Any) -> Any:
        if type(result := original(a, b)) is not Number:
            return result
        result.is_users = not is_in(sys._getframe(2), TORCH)
        return result if self.may_stand_in(COMPARISON) else bool(result)

    def _round(self, name: str, original: Method, x: Tensor) -> Any:
        n = self.number(x) if self.varies(x) else x
        return self.stand_in(f"{name}()", getattr(math, name)(n if type(n) is Number else float(x)))

    def _item(self, original: Method, x: Tensor) -> Any:
        if isinstance(number := plainly(original, x), bool):
            return bool(x)
        if self.varies(x) and type(n := self.number(x)) is Number:
            return self.stand_in("item()", n)
        self.note("item()", x)
        return number

    def _items(self, original: Method, x: Tensor) -> Any:
        def items(y: Tensor) -> Any:
            with C.DisableTorchFunction():
                if not y.ndim:
                    return self.stand_in("tolist()", self.number(y), place=place)
                count = as_number(y.size(0))  # type: ignore[arg-type]
                rows = [items(y.select(0, index)) for index in range(plainly(len, y))]

            def all_of_them() -> list[Any]:
                self.note("the length of tolist()", count)
                return rows

            series = Series(self.flow, self.note, count, lambda i: items(y.select(0, i)), all_of_them)
            return Items.of(rows, series, tensor=y, changed=changed) if is_lazy else all_of_them()

        is_followed = self.varies(x) and plainly(x.numel) <= MAX_ITEMS and not x.is_complex()
        if is_followed and bare_call(place := user_place()) not in PRINTERS:
            is_lazy, changed = self.may_stand_in(LIST), partial(self.unfit.add, StandIn(LIST, place))
            return items(as_tensor(x).clone())
        return self._convert("tolist()", original, x)

    def _text(self, original: Method, x: Tensor, *spec: str) -> str:
        """Models print numbers, and use their text as the key of a cache or of a table."""
        if x.is_complex() or not (type(x) is Number or (spec and not x.ndim)):
            return str(plainly(original, x, *spec))
        self.note(PRINTED, x)
        number = plainly(x.item)
        return format(number + GARBLE if self.garbles else number, *spec)

    def _hash(self, original: Method, x: Tensor) -> int:
        """A size is found in no table. If that changes the result, it is traced again as a number."""
        if type(x) is Number and self.origins.of(x).source == Source.VALUES:
            self.note("a key", x)
            return hash(plainly(x.item))
        if type(x) is Number and not is_in(frame := sys._getframe(2), *LIBRARIES):
            self._hashed[id(x)] = x
            self._lookups.append((frame, frame.f_lasti, x))
            self.note(_SIZE_AS_KEY, x)
        return int(original(x))

    def _update(self, pure: Method, original: Method, x: Tensor, other: Any) -> Any:
        """In PyTorch's functions a size is a plain tensor, whose other names `h //= 2` must not change."""
        is_size = is_in(sys._getframe(2), TORCH) and not x.ndim and self.origins.of(x).source < Source.VALUES
        return pure(x, other) if is_size and self.varies(x) else original(x, other)


def _while_tracing(kind: type, name: str, method: Method) -> Method:
    original: Any = getattr(kind, name, None)

    def replacement(*args: Any, **kwargs: Any) -> Any:
        return method(original, *args, **kwargs) if C._get_tracing_state() else original(*args, **kwargs)

    return replacement


def _stored_as_keys(sizes: list[Tensor]) -> list[Tensor]:
    """Those that a dict has as a key, or in a tuple that is one."""
    if not sizes:
        return []
    holders = [holder for holder in gc.get_referrers(*sizes) if isinstance(holder, tuple)]
    tables = (table for table in gc.get_referrers(*sizes, *holders) if isinstance(table, dict))
    keys = {id(x) for table in tables for key in table for x in (key if isinstance(key, tuple) else [key])}
    return [x for x in sizes if id(x) in keys]


def _is_pytorchs_own(frames: Sequence[FrameType]) -> bool:
    """PyTorch's layers branch on sizes only to check them."""
    callers = (frame for frame in frames if not is_in(frame, GRAPHFIX, *_GO_BETWEENS))
    return is_in(next(callers, frames[0]), *_LAYERS)


def _is_formatting(frame: FrameType) -> bool:
    """Whether it is at a field of an f-string. A shape spells its sizes by taking each as an index."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("FORMAT_", "CONVERT_VALUE"))
