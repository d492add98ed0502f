"""Answering a model that asks a traced tensor or number for its value, and noting that it has."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, partialmethod
from types import FrameType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._ops import OperatorBase, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode

from ..control.flow import Flow
from ..control.marks import Source
from ..places import GRAPHFIX, TORCH, is_in, model_frames, user_place
from ..reads import (
    BRANCH,
    GARBLE,
    INDEX,
    LAYOUT,
    MAX_ITEMS,
    PIECES,
    PREDICATES,
    SQUEEZE,
    squeezable_axes,
    step_and_axis,
)
from ..shadows import Shadows, unshadowed
from ..statements import PRINTERS, bare_call
from ..trace import PRINTED
from .recording import Recorder, untraced
from .symbolic import NUMBERS

ITEMS, COMPARISONS = "items", "comparisons"
"""What gives a symbol, unless the model needs a real number or bool there."""


_OF_NUMBERS = {"__bool__": BRANCH, "__int__": "int()", "__float__": "float()", "__index__": INDEX}
_OF_TENSORS = _OF_NUMBERS | {"__complex__": "complex()", "item": "item()", "tolist": "tolist()"}
_OF_TENSORS |= {"numpy": "numpy()", "__array__": "numpy()", "__dlpack__": "from_dlpack()"}
_LAYOUT_QUERIES = ("stride", "storage_offset", "is_contiguous")
_GO_BETWEENS = [TORCH + name for name in ("__init__", "_tensor.", "overrides")]


class Reader(TorchFunctionMode):
    def __init__(self, recorder: Recorder, shadows: Shadows, flow: Flow, frozen: Collection[str]) -> None:
        super().__init__()
        self.recorder, self.shadows, self.flow, self.frozen = recorder, shadows, flow, frozen
        self.garbles, self.has_items = flow.trace.steering.garbles, False

    @contextmanager
    def active(self) -> Iterator[None]:
        methods: dict[str, Any] = {name: partial(self._convert, what) for name, what in _OF_NUMBERS.items()}
        methods |= {"__hash__": self._hash, "__repr__": self._text, "__format__": self._text}
        with ExitStack() as stack:
            for kind in NUMBERS:
                own: dict[str, Any] = {
                    name: self._for_user(getattr(kind, name), new)
                    for name, new in methods.items()
                    if hasattr(kind, name)
                }
                stack.enter_context(mock.patch.multiple(kind, **own))
            rounding: dict[str, Any] = {
                f"__{name}__": partialmethod(_rounded, name) for name in ("floor", "ceil", "trunc")
            }
            stack.enter_context(mock.patch.multiple(FakeTensor, create=True, **rounding))
            if COMPARISONS in self.frozen:
                names = (f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge"))
                deciding: dict[str, Any] = {
                    name: self._deciding(getattr(torch.SymInt, name)) for name in names
                }
                stack.enter_context(mock.patch.multiple(torch.SymInt, **deciding))
            stack.enter_context(self)
            yield

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or torch._C._are_functorch_transforms_active():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        args, kwargs = tuple(map(unshadowed, args)), {key: unshadowed(x) for key, x in kwargs.items()}
        if isinstance(func, OperatorBase | OpOverloadPacket) or not self.recorder.is_active:
            return func(*args, **kwargs)
        if name in PREDICATES:
            return self._branch(PREDICATES[name](*args, **kwargs).all())
        if name == "_assert":
            return func(self._convert(BRANCH, bool, args[0]), *args[1:], **kwargs)
        if name in _LAYOUT_QUERIES and _is_users(sys._getframe(1)):
            return self._layout(func, *args, **kwargs)
        if name == "squeeze":
            return self._squeezed(*args, **kwargs)
        if name in ("unbind", "split"):
            self._note_count(name, *args, **kwargs)
        if name == "__setitem__" and isinstance(args[2], Tensor):
            with self.recorder.symbols.checking():
                return self._assign(*args)
        if name == "contiguous":
            return torch.ops.aten.contiguous(*args, **kwargs)
        if name == "__format__" and not args[0].ndim:
            return self._text(lambda n: format(n, *args[1:]), args[0].item())
        if name == "__getitem__":
            with self.recorder.symbols.checking():
                return func(*args)
        if name not in _OF_TENSORS:
            return func(*args, **kwargs)
        x, *rest = args
        gives_numbers = name in ("item", "tolist") and not x.is_complex()
        if gives_numbers and self.recorder.origin(x).source != Source.NOTHING:
            self.has_items = True
            if ITEMS not in self.frozen and self.recorder.example(x).numel() <= MAX_ITEMS:
                return x.item() if name == "item" else self._items(x)
        return self._convert(_OF_TENSORS[name], lambda real: getattr(real, name)(*rest, **kwargs), x)

    def note(self, what: str, x: Any, outcome: bool | None = None) -> bool | None:
        """Returns the side to take, which for one condition is always the same."""
        if (origin := self.recorder.origin(x)).source == Source.NOTHING:
            return outcome
        way = user_place() if what == PRINTED else what if outcome is not None else ""

        def witness() -> tuple[Any, Tensor]:
            frames, real = (
                [f for f in model_frames() if not is_in(f, TORCH, GRAPHFIX)],
                self.recorder.example(x),
            )
            if frames and (outcome is None or origin.source < Source.COUNTS):
                self.shadows.consider(frames[0])
            traced = x.clone() if isinstance(x, Tensor) else x
            with untraced():
                return traced, _witness(real, origin.source)

        return self.flow.read(what, way, origin, outcome, witness)

    def _branch(self, x: Any) -> bool:
        real = self.recorder.example(x)
        with untraced():
            outcome = bool(real)
        if not isinstance(x, torch.SymBool):
            x = x.reshape(()).bool() if isinstance(x, Tensor) else x != 0
        return bool(self.note(BRANCH, x, outcome))

    def _convert(self, what: str, convert: Callable[[Any], Any], x: Any) -> Any:
        if not isinstance(x, (Tensor, *NUMBERS)):
            return convert(x)
        if what == BRANCH:
            return self._branch(x)
        real = self.recorder.example(x)
        with untraced():
            result = convert(real.clone() if isinstance(real, Tensor) else real)
        if bare_call(user_place()) not in PRINTERS:
            self.note(what, x.long() if what == "int()" and isinstance(x, Tensor) else x)
        return result

    def _layout(self, query: Callable[..., Any], x: Tensor, *args: Any, **kwargs: Any) -> Any:
        """Whether a tensor is contiguous only chooses between a view and a copy."""
        for size in x.shape if query is not Tensor.is_contiguous else ():
            self._convert(LAYOUT, int, size)
        example = self.recorder.example(x)
        with untraced():
            return query(example, *args, **kwargs)

    def _squeezed(self, input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
        """Without the axes that have length 1 in the example, whatever they have in another run."""
        for axis in squeezable_axes(input, dim):
            if self._convert(SQUEEZE, bool, input.shape[axis] == 1):
                input = input.select(axis, 0)
        return input

    def _note_count(self, name: str, x: Any, *args: Any, **kwargs: Any) -> None:
        """The number of pieces that Python gets follows from a size."""
        step, axis = step_and_axis(name, *args, **kwargs)
        if isinstance(step, torch.SymInt) or (isinstance(step, int) and step > 0):
            self._convert(PIECES, int, (x.shape[axis] + (step - 1)) // step)

    def _assign(self, target: Tensor, index: Any, source: Tensor) -> None:
        """PyTorch would branch on the source's sizes to fit it, so it is shown a scalar in its place."""
        for _ in range(source.ndim - target[index].ndim):
            source = source.select(0, 0)
        with self.recorder.standing_in(source) as scalar:
            target[index] = scalar

    def _items(self, x: Tensor) -> Any:
        if not x.ndim:
            return x.item()
        length = self._convert("tolist()", int, x.shape[0])
        return [self._items(x.select(0, index)) for index in range(length)]

    def _hash(self, convert: Callable[[Any], int], x: Any) -> int:
        return int(self._convert("a key", convert, x))

    def _text(self, convert: Callable[[Any], str], x: Any) -> str:
        if not isinstance(x, NUMBERS):
            return convert(x)
        self.note(PRINTED, x)
        return convert(self.recorder.example(x) + GARBLE if self.garbles else self.recorder.example(x))

    def _deciding(self, compare: Callable[..., Any]) -> Callable[..., Any]:
        def replacement(a: Any, b: Any) -> Any:
            result = compare(a, b)
            if isinstance(result, torch.SymBool) and _is_users(sys._getframe(1)) and self.recorder.is_active:
                return self._branch(result) if (known := _known(result)) is None else known
            return result

        return replacement

    def _for_user(self, original: Callable[..., Any], method: Callable[..., Any]) -> Callable[..., Any]:
        """What PyTorch itself asks of sizes, it answers itself, and `Symbols` keeps as an assumption."""

        def replacement(x: Any, *args: Any) -> Any:
            if not (_is_users(sys._getframe(1)) and self.recorder.is_active):
                return original(x, *args)
            name = original.__name__
            if x.node.is_constant() or (known := _known(x)) is not None:
                return original(x, *args) if x.node.is_constant() else _applied(name, args, known)
            return method(partial(_applied, name, args), x)

        return replacement


def _rounded(x: Tensor, name: str) -> Any:
    return getattr(x, name)().long().item() if x.is_floating_point() else x.item()


def _witness(example: Any, source: Source) -> Tensor:
    """A float that came from a tensor is only as exact as that, which is float32 if it fits."""
    witness = as_tensor(example).clone()
    is_item = isinstance(example, float) and source == Source.VALUES
    return witness.float() if is_item and witness.float().item() == example else witness


def as_tensor(x: Any) -> Tensor:
    return torch.as_tensor(x, dtype=torch.float64 if isinstance(x, float) else None)


def _applied(name: str, args: Sequence[Any], number: Any) -> Any:
    return getattr(number, name)(*args)


def _known(x: Any) -> Any:
    """Its value, if that is the same at all sizes that the trace admits."""
    expression = x.node.expr
    if isinstance(x, torch.SymBool):
        found = x.node.shape_env._maybe_evaluate_static(expression)
        return None if found is None else bool(found)
    return x.node.pytype(expression) if expression.is_number else None


def _is_users(frame: FrameType | None) -> bool:
    while frame and is_in(frame, *_GO_BETWEENS):
        frame = frame.f_back
    return frame is not None and not is_in(frame, TORCH, GRAPHFIX)
