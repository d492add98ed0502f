"""What `tolist()`, `split` and their kin give. Its length may vary, and is only frozen where that is needed.

A loop through it, `len`, and an index do not need it.
"""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from ..control.bytecode import point_of
from ..control.flow import running_frames
from .graphs import C
from .loops import Series
from .numbers import kind_of

_CHANGING = "append clear extend insert pop remove reverse sort __setitem__ __delitem__ __iadd__ __imul__"
_READING = "copy count index __len__ __contains__ __add__ __mul__ __rmul__ __hash__"
_COMPARING = "__eq__ __ne__ __lt__ __le__ __gt__ __ge__"


class Lazy:
    """Its contents are the example's. `series.plain()` gives them too, and freezes their number."""

    kind: Any
    series: Series
    taken: list[Any]
    """The items that it has given by index. PyTorch counts on a list to keep those alive."""

    def __new__(cls, *items: Any) -> Any:
        """For a model that makes another of its type."""
        return cls.kind(*items)

    @classmethod
    def of(cls, items: Sequence[Any], series: Series, **fields: Any) -> Any:
        lazy = cls.kind.__new__(cls, items)
        lazy.kind.__init__(lazy, items)
        vars(lazy).update(fields, series=series, taken=[])
        return lazy

    @property
    def is_traced(self) -> bool:
        """It may outlive its trace, in a cache."""
        return bool(C._get_tracing_state()) and self.series.flow.is_running

    def plain(self) -> Any:
        return self.kind(self.series.plain() if self.is_traced else self.kind.__iter__(self))

    def __iter__(self) -> Iterator[Any]:
        return self._iterator(sys._getframe(1))

    def _iterator(self, frame: FrameType) -> Iterator[Any]:
        if not (self.is_traced and running_frames()[:1] == [frame]):
            return iter(list(self.plain()))
        if point_of(frame).unpacks:  # The model raises at any other length.
            bool(self.series.count == self.kind.__len__(self))
            return iter(list(self.kind.__iter__(self)))
        return iter(self.series if point_of(frame).starts_loop else self.plain())

    def __reversed__(self) -> Any:
        is_looped = self.is_traced and point_of(sys._getframe(1)).is_in_loop_header
        return reversed(self.series if is_looped else self.plain())

    def __getitem__(self, index: Any) -> Any:
        if not self.is_traced or (kind_of(index) or type(index)) is not int:
            return self.plain()[index]
        if type(index) is int and not -self.kind.__len__(self) <= index < self.kind.__len__(self):
            return self.plain()[index]  # The model may catch the error.
        self.taken.append(self.series.item(index))
        return self.taken[-1]

    def __repr__(self) -> str:
        return repr(self.plain())

    def __radd__(self, other: Any) -> Any:
        """Python asks this first for `other += self` too, which must change that list."""
        if not point_of(sys._getframe(1)).adds_in_place:
            return self._behind(other)
        other += self.plain()
        return other

    def _behind(self, other: Any) -> Any:
        return other + self.plain()

    def __reduce_ex__(self, _: Any) -> Any:
        return self.kind, (self.plain(),)


class Items(Lazy, list[Any]):
    """Of `tolist()`."""

    kind = list
    tensor: Tensor
    changed: Callable[[], None]
    """To call if it is changed, since its tensor then no longer tells its contents."""
    given_at: tuple[FrameType, int] | None = None
    """The instruction at which it has been added to another list."""

    def __iter__(self) -> Iterator[Any]:
        if self._extend_local(frame := sys._getframe(1)):
            return list.__iter__(self)
        return self._iterator(frame)

    def __len__(self) -> int:
        frame = sys._getframe(1)  # `extend` asks for it, after the iterator.
        return list.__len__(self if self.given_at == (frame, frame.f_lasti) else self.plain())

    def extend(self, items: Iterable[Any]) -> None:
        if not (type(items) is Items and items._extend_local(sys._getframe(1))):
            _changing("extend")(self, items)

    def __add__(self, other: Any) -> Any:
        whole = _chained(self, other)
        return self.plain() + plain(other) if whole is None else whole

    def _behind(self, other: Any) -> Any:
        whole = _chained(other, self)
        return other + self.plain() if whole is None else whole

    def _extend_local(self, frame: FrameType) -> bool:
        """In `name.extend(self)`, give that name a new list, if nothing else refers to its old one."""
        frames = running_frames() if self.is_traced else []
        if frames[:1] != [frame] or not (name := point_of(frame).extends):
            return False
        environment, path = self.series.flow.environment(), (len(frames) - 1, name)
        old = environment.values.get(path)
        if sum(x is old for x in environment.values.values()) != 1 or (whole := _chained(old, self)) is None:
            return False
        self.series.flow.put(environment, {path: whole})
        self.given_at = frame, frame.f_lasti
        return True

    def __getitem__(self, index: Any) -> Any:
        is_forwards = isinstance(index, slice) and index.step is None
        return self.tensor[index].tolist() if is_forwards and self.is_traced else super().__getitem__(index)


class Pieces(Lazy, tuple[Any, ...]):
    kind = tuple
    joined: Callable[[str, int], Tensor | None]
    """What `cat` or `stack` along an axis makes of them, if that is simply the whole."""


def plain(x: Any) -> Any:
    """PyTorch reads an argument's items unseen."""
    if isinstance(x, Lazy):
        x = x.plain()
    return type(x)(map(plain, x)) if type(x) in (list, tuple) else x


def _chained(*lists: Any) -> Items | None:
    """Their sum, if all are lists of integers."""
    parts = []
    for items in lists:
        if type(items) is Items and items.is_traced and items.tensor.ndim == 1 and _is_whole(items.tensor):
            parts.append(items.tensor.long())
        elif type(items) is list and all((kind_of(n) or type(n)) is int for n in items):
            parts.append(torch.tensor(items, dtype=torch.int64))
        else:
            return None
    whole = torch.cat(parts).tolist()
    return whole if type(whole) is Items else None


def _is_whole(x: Tensor) -> bool:
    return not x.is_floating_point() and x.dtype != torch.bool


def _reading(name: str) -> Callable[..., Any]:
    return lambda lazy, *args: getattr(lazy.plain(), name)(*args)


def _comparing(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(operator, name)(*map(plain, args))


def _changing(name: str) -> Callable[..., Any]:
    def method(items: Any, *args: Any, **kwargs: Any) -> Any:
        items.changed()
        return getattr(list, name)(items, *args, **kwargs)

    return method


for _names, _method in ((_READING, _reading), (_COMPARING, _comparing), (_CHANGING, _changing)):
    for _name in _names.split():
        for _kind in (
            kind for kind in (Items, Pieces) if getattr(kind.kind, _name, None) and _name not in vars(kind)
        ):
            setattr(_kind, _name, _method(_name))
