"""What `tolist()`, `split` and their kin give. Its length may vary, and is only frozen where that is needed.

A loop through it, `len`, and an index do not need it.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from ..control.bytecode import point_of
from ..control.flow import running_frames
from .graphs import C
from .loops import Series
from .numbers import kind_of

_CHANGING = "append clear extend insert pop remove reverse sort __setitem__ __delitem__ __iadd__ __imul__"
_READING = "copy count index __len__ __contains__ __add__ __mul__ __rmul__ __hash__"
_COMPARING = "__eq__ __ne__ __lt__ __le__ __gt__ __ge__"
_Changed = type("list", (list,), {"__module__": "builtins"})
"""An instance cannot become a plain `list` again, but it can become this."""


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
        frame = sys._getframe(1)
        if not (self.is_traced and running_frames()[:1] == [frame]):
            return iter(self.plain())
        if point_of(frame).unpacks:  # The model raises at any other length.
            bool(self.series.count == self.kind.__len__(self))
            return iter(self.kind.__iter__(self))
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
        return other + self.plain()

    def __reduce_ex__(self, _: Any) -> Any:
        return self.kind, (self.plain(),)


class Items(Lazy, list[Any]):  # type: ignore[misc]
    """Of `tolist()`."""

    kind = list
    tensor: Tensor

    def __getitem__(self, index: Any) -> Any:
        is_forwards = isinstance(index, slice) and index.step is None
        return self.tensor[index].tolist() if is_forwards and self.is_traced else super().__getitem__(index)


class Pieces(Lazy, tuple[Any, ...]):  # type: ignore[misc]
    kind = tuple
    joined: Callable[[str, int], Tensor | None]
    """What `cat` or `stack` along an axis makes of them, if that is simply the whole."""


def plain(x: Any) -> Any:
    """PyTorch reads an argument's items unseen."""
    if isinstance(x, Lazy):
        x = x.plain()
    return type(x)(map(plain, x)) if type(x) in (list, tuple) else x


def _reading(name: str) -> Callable[..., Any]:
    return lambda lazy, *args: getattr(lazy.plain(), name)(*args)


def _comparing(name: str) -> Callable[..., Any]:
    return lambda *args: getattr(operator, name)(*map(plain, args))


def _changing(name: str) -> Callable[..., Any]:
    def method(items: Any, *args: Any, **kwargs: Any) -> Any:
        items.plain()
        vars(items).clear()
        items.__class__ = _Changed
        return getattr(items, name)(*args, **kwargs)

    return method


for _names, _method in ((_READING, _reading), (_COMPARING, _comparing), (_CHANGING, _changing)):
    for _name in _names.split():
        for _kind in (kind for kind in (Items, Pieces) if getattr(kind.kind, _name, None)):
            setattr(_kind, _name, _method(_name))
