"""Noting where a traced model lets Python read a tensor, since the trace holds nothing of that."""

import dis
import gc
import operator
import sys
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, NamedTuple, TypeAlias
from unittest import mock

import torch
from torch import Tensor

from ..places import GRAPHFIX, LIBRARIES, TORCH, is_in, model_frames, user_place
from ..reads import BRANCH, GARBLE, INDEX
from ..statements import PRINTERS, bare_call
from ..trace import PRINTED, Reading, Source
from .arithmetic import Arithmetic
from .graphs import C, plainly
from .origins import Origins

Method: TypeAlias = Callable[..., Any]
_Key: TypeAlias = tuple[int, str]
"""A value's origin, and the way of reading it if that may turn out not to matter."""

_GO_BETWEENS = [TORCH + name for name in ("__init__", "_tensor", "overrides", "_functorch")]
_LAYERS = [TORCH + name for name in ("functional", "nn")]
_CHECKS_OF_STATE = ("get_expected_hidden_size", "get_expected_cell_size")
"""A recurrent layer reads the batch size of a packed sequence there, only to check its state."""
_MAX_FORCED_TESTS = 100_000

_CONVERSIONS = {"__int__": "int()", "__float__": "float()", "__complex__": "complex()", "__index__": INDEX}
_CONVERSIONS |= {"tolist": "tolist()", "numpy": "numpy()", "__dlpack__": "from_dlpack()"}
_SIZE_AS_KEY = "a key in a table"
_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]


class StandIn(NamedTuple):
    """A call that gives numbers in eager, and scalar tensors while tracing."""

    what: str
    place: str


Freezes: TypeAlias = Callable[[StandIn], bool]
"""Whether this call must give real numbers."""

ITEM = "item()"


class Reader:
    """Replaces the methods by which Python reads a tensor."""

    def __init__(self, origins: Origins, forced: Mapping[int, bool], freezes: Freezes, garbles: bool) -> None:
        self.origins, self.forced, self.freezes, self.garbles = origins, forced, freezes, garbles
        self.readings: dict[_Key, Reading] = {}
        self._hashed: dict[int, Tensor] = {}
        """The sizes that were looked for in a dict or a set."""
        self.stand_ins: list[StandIn] = []
        self._tests, self._opaque = 0, False
        self.arithmetic = Arithmetic()
        self._numbers: dict[int, Tensor] = {}
        """What `item()` gave, and what was computed from that alone."""

    @contextmanager
    def active(self) -> Iterator[None]:
        """The methods are replaced, because a mode does not see into PyTorch's own Python functions."""
        methods: dict[str, Method] = {
            **{name: partial(self._convert, what) for name, what in _CONVERSIONS.items()},
            **{f"__i{name}__": partial(self._update, getattr(operator, name)) for name in _ARITHMETIC},
            "__pow__": lambda original, x, n, *rest: original(x, self._exponent(x, n), *rest),
            "__rpow__": lambda original, n, x: original(self._exponent(x, n), x),
            "__repr__": self._text,
            "__format__": self._text,
            "__hash__": self._hash,
            "__bool__": self._branch,
            "item": self._item,
            **{f"__{name}__": partial(self._round, name) for name in ("round", "floor", "ceil", "trunc")},
        }
        replaced: dict[str, Any] = {name: _while_tracing(name, method) for name, method in methods.items()}
        with mock.patch.multiple(Tensor, create=True, **replaced):
            yield

    def note(self, what: str, x: Tensor, outcome: bool | None = None) -> bool | None:
        """Returns the side to take, which for one condition is always the same."""
        origin, frames = self.origins.of(x), model_frames()
        is_test_of_size = outcome is not None and origin.source < Source.VALUES
        if origin.source == Source.NOTHING or self._opaque or (is_test_of_size and _is_pytorchs_own(frames)):
            return outcome
        if _is_pytorchs_own(frames) and any(frame.f_code.co_name in _CHECKS_OF_STATE for frame in frames):
            return outcome
        way = user_place() if what == PRINTED else what if outcome is not None or what == _SIZE_AS_KEY else ""
        if (key := (origin.key, way)) not in self.readings:
            outcome = outcome if outcome is None else self.forced.get(origin.key, outcome)
            witness = (x if outcome is None else x.reshape(()).bool()).clone()
            self.readings[key] = Reading(what, user_place(), _stack(frames), origin, witness, outcome)
        return self.readings[key].outcome

    def findings(self) -> list[Reading]:
        """Once the model has returned. A size that it has stored as a key only serves a cache."""
        stored = {self.origins.of(x).key for x in _stored_as_keys(list(self._hashed.values()))}
        return [r for r in self.readings.values() if r.what != _SIZE_AS_KEY or r.origin.key not in stored]

    @contextmanager
    def opaque(self) -> Iterator[None]:
        """For a call that is traced as one node, whatever it does inside."""
        with mock.patch.object(self, "_opaque", True):
            yield

    def computed(self, result: Any, operands: Collection[Tensor]) -> None:
        is_number = isinstance(result, Tensor) and operands and all(id(x) in self._numbers for x in operands)
        if is_number and result.ndim == 0:
            self._numbers[id(result)] = result

    def may_stand_in(self, what: str) -> bool:
        self.stand_ins.append(StandIn(what, user_place()))
        return not self.freezes(self.stand_ins[-1])

    def _branch(self, original: Method, x: Tensor) -> bool:
        self._tests += bool(self.forced)
        if self._tests > _MAX_FORCED_TESTS:
            raise RuntimeError("a loop does not end")
        return bool(self.note(BRANCH, x, plainly(original, x)))

    def _convert(self, what: str, original: Method, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        result = plainly(original, x, *args, **kwargs)
        if what == INDEX and _is_formatting(sys._getframe(2)):
            return int(self._text(original, x, ""))
        is_argument = what == INDEX and is_in(sys._getframe(2), GRAPHFIX)  # That is the tracer's affair.
        if not is_argument and bare_call(user_place()) not in PRINTERS:
            truncates = what == "int()" and x.is_floating_point() and not self._is_size(x)
            self.note(what, x.long() if truncates else x)
        return result

    def _round(self, name: str, original: Method, x: Tensor, *digits: int) -> Any:
        """Python rounds a size in double precision, so there the guard is on the size itself."""
        if digits or self._is_size(x) or not x.is_floating_point():
            return getattr(float(x), f"__{name}__")(*digits)
        return int(getattr(x, name)())

    def _item(self, original: Method, x: Tensor) -> Any:
        """A traced scalar does what a number does, nearly always, and stays dynamic."""
        if isinstance(number := plainly(original, x), bool):
            return bool(x)
        if self.origins.of(x).source == Source.NOTHING or not self.may_stand_in(ITEM):
            self.note(ITEM, x)
            return number
        wide = torch.promote_types(x.dtype, torch.float32 if isinstance(number, float) else torch.int64)
        number = x.to(wide).reshape(()).clone()
        self._numbers[id(number)] = self.arithmetic.admit(number)
        return number

    def _text(self, original: Method, x: Tensor, *spec: str) -> str:
        """Models print numbers, and use their text as the key of a cache or of a table."""
        if x.is_complex() or not (self._is_number(x) or (spec and not x.ndim)):
            return str(plainly(original, x, *spec))
        self.note(PRINTED, x)
        number = plainly(x.item)
        return format(number + GARBLE if self.garbles else number, *spec)

    def _hash(self, original: Method, x: Tensor) -> int:
        """A size is found in no table. If that changes the result, it is traced again as a number."""
        if id(x) in self._numbers:
            self.note("a key", x)
            return hash(plainly(x.item))
        if self._is_size(x) and not is_in(sys._getframe(2), *LIBRARIES):
            self._hashed[id(x)] = x
            self.note(_SIZE_AS_KEY, x)
        return int(original(x))

    def _update(self, pure: Method, original: Method, x: Tensor, other: Any) -> Any:
        """A number is a tensor only while tracing, so `h //= 2` must not change its other names."""
        return pure(x, other) if self._is_number(x) else original(x, other)

    def _exponent(self, base: Any, n: Any) -> Any:
        """To a negative integer, a number gives a float and a tensor gives 0."""
        is_whole = isinstance(n, Tensor) and self._is_number(n) and not n.is_floating_point()
        is_number = isinstance(base, int) or (isinstance(base, Tensor) and self._is_number(base))
        return n.double() if is_whole and is_number and n < 0 else n

    def _is_number(self, x: Tensor) -> bool:
        return self._is_size(x) or id(x) in self._numbers

    def _is_size(self, x: Tensor) -> bool:
        return x.ndim == 0 and self.origins.of(x).source in (Source.SIZES, Source.COUNTS)


def _while_tracing(name: str, method: Method) -> Method:
    original: Any = getattr(Tensor, name, None)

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


def _stack(frames: Sequence[FrameType]) -> tuple[Hashable, ...]:
    return tuple((frame.f_code, frame.f_lasti) for frame in frames if not is_in(frame, GRAPHFIX))


def _is_pytorchs_own(frames: Sequence[FrameType]) -> bool:
    """PyTorch's layers branch on sizes only to check them."""
    callers = (frame for frame in frames if not is_in(frame, GRAPHFIX, *_GO_BETWEENS))
    return is_in(next(callers, frames[0]), *_LAYERS)


def _is_formatting(frame: FrameType) -> bool:
    """Whether it is at a field of an f-string. A shape spells its sizes by taking each as an index."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("FORMAT_", "CONVERT_VALUE"))
