"""Numbers that are symbols and tensors without contents, and what PyTorch assumes of them.

Importing this takes seconds.
"""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from itertools import accumulate
from operator import mul
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
import torch._dynamo
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._export.utils import _compiling_state_context
from torch._functorch import config as functorch_config
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.export._trace import DEFAULT_EXPORT_DYNAMO_CONFIG
from torch.fx.experimental import _config as fx_config
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from ..places import TORCH, is_in, user_place

NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_SYMBOLS = [TORCH + name for name in ("__init__", "fx/experimental/sym", "fx/experimental/recording")]
_LAYERS = [TORCH + name for name in ("functional", "nn")]
_ROOM = 2**56
"""Elements enough for any tensor. Sizing each storage in symbols would take most of a trace's time."""


class Guard(NamedTuple):
    condition: sympy.Basic
    place: str
    is_check: bool
    """Whether PyTorch raises otherwise, or the tensors are empty, so that no input is lost to speak of."""


class Symbols(ShapeEnv):
    """Those of one trace. A size is any from 0, where torch.export takes it to be at least 2."""

    def __init__(self) -> None:
        super().__init__(tracked_fakes=[], duck_shape=False, specialize_zero_one=False)
        self._assumed: list[Guard] = []
        self._is_checking = False
        with functorch_config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
            self.mode = FakeTensorMode(shape_env=self, allow_non_fake_inputs=True, export=True)

    @property
    def assumed(self) -> list[Guard]:
        checks = (check for some in self.deferred_runtime_asserts.values() for check in some)
        return [*self._assumed, *(Guard(check.expr, "the model", True) for check in checks)]

    def revise(self, change: Callable[[Guard], Guard | None]) -> None:
        self._assumed = list(filter(None, map(change, self._assumed)))

    def number(self, example: float) -> Any:
        """A new symbol."""
        source = ConstantSource(f"number{len(self.var_to_range)}")
        symbol = self.create_symbol(example, source, DimDynamic.DYNAMIC, positive=None)
        create = self.create_symfloatnode if isinstance(example, float) else self.create_symintnode
        return create(symbol, hint=example)

    def size(self, example: int) -> Any:
        size = self.number(example)
        self.var_to_range[size.node._expr] = ValueRanges(0, int_oo)
        return size

    def tensor(self, sizes: Sequence[Any], dtype: torch.dtype, is_contiguous: bool = True) -> torch.Tensor:
        strides = list(accumulate(reversed(sizes), mul, initial=1 if is_contiguous else 2))[-2::-1]
        with unset_fake_temporarily(), self.suppress_guards(), _for_any_size():
            hollow = torch.empty(_ROOM, dtype=dtype, device="meta").as_strided(sizes, strides)
            fake = FakeTensor(self.mode, hollow, torch.device("cpu"))
            if not is_contiguous:
                fake.is_contiguous()  # It is remembered, and so never asked of the sizes.
            return fake

    def checking(self) -> AbstractContextManager[object]:
        """Within it, PyTorch branches on sizes only to raise."""
        return mock.patch.object(self, "_is_checking", True)

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """As in the non-strict torch.export."""
        dynamo = asdict(DEFAULT_EXPORT_DYNAMO_CONFIG) | {"do_not_emit_runtime_asserts": False}
        with (
            _for_any_size(),
            torch._dynamo.config.patch(dynamo),
            self.mode,
            _NonStrictTorchFunctionHandler(),
            tracing(TracingContext(self.mode)),
            _compiling_state_context(),
            enable_python_dispatcher(),
        ):
            yield

    def evaluate_expr(self, *args: Any, **kwargs: Any) -> Any:
        known, result = len(self.guards), super().evaluate_expr(*args, **kwargs)
        for guard in self.guards[known:]:
            is_only_not_empty = isinstance(guard.expr, sympy.Ne) and guard.expr.rhs == 0
            is_check = self._is_checking or is_only_not_empty or (result.is_Boolean and _is_in_a_layer())
            self._assumed.append(Guard(guard.expr, user_place(), is_check))
        return result

    def guard_or_defer_runtime_assert(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        with self.checking():
            return super().guard_or_defer_runtime_assert(*args, **kwargs)


def _for_any_size() -> Any:
    """PyTorch's formulas take their general case, and do not ask whether a size is 0 or 1."""
    return fx_config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def _is_in_a_layer() -> bool:
    """PyTorch's layers branch on sizes only to check them."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    here = __file__.removesuffix("symbolic.py")
    return is_in(next(frame for frame in frames if not is_in(frame, here, *_SYMBOLS)), *_LAYERS)
