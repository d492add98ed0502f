"""Recording a model that takes gradients.

The backward pass reads tensors that composite operators keep to themselves, so the recording is made below
autograd. That compares the sizes of each gradient with its tensor's, so they come from PyTorch's formulas.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest import mock

import sympy
import torch
from torch import Tensor
from torch.fx.experimental import _config as fx_config
from torch.fx.experimental.proxy_tensor import get_proxy_mode, proxy_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from .recording import Recorder
from .symbolic import Guard

_CONVOLUTIONS = torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default
"""They ask about sizes only to choose a kernel, and its layout in memory."""


class GradientRecorder(Recorder):
    pre_dispatch = False

    def __init__(self, keys: dict[object, int], broadcasts: bool) -> None:
        """With `broadcasts`, a dynamic axis that is 1 in the example may broadcast. It must then stay 1."""
        super().__init__(keys)
        self.broadcasts = broadcasts

    def record(
        self, function: Callable[..., Sequence[Any]], examples: Sequence[Any], axes: Sequence[Collection[int]]
    ) -> None:
        def run(*handles: Any) -> Sequence[Any]:
            self._mode = get_proxy_mode()
            with fx_config.patch(backed_size_oblivious=not self.broadcasts):  # type: ignore[attr-defined]
                return function(*handles)

        def check(*args: Any, plain: Any = torch._check_with, **kwargs: Any) -> None:
            with self.symbols.checking():
                plain(*args, **kwargs)

        # The fused kernels of attention and of recurrent layers have gradients that no rule serves.
        with (
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
            mock.patch.object(torch, "_check_with", check),
        ):
            super().record(run, examples, axes)
        self.symbols.revise(_revised)

    @contextmanager
    def standing_in(self, source: Tensor) -> Iterator[Tensor]:
        """Autograd must see the source itself."""
        yield source

    def _call(self, func: Any, args: Any, kwargs: Any) -> Any:
        with self.symbols.suppress_guards() if func in _CONVOLUTIONS else nullcontext():
            return proxy_call(self._mode, func, False, args, kwargs)  # type: ignore[arg-type]


def _revised(guard: Guard) -> Guard | None:
    """None if it only says that an axis is not 1, at which PyTorch would have saved a sum or a copy.

    torch.export drops those too. That an axis does not broadcast is a guard of its own, on two sizes.
    """

    def margin(least: int) -> Any:
        ranges = dict.fromkeys(condition.free_symbols, ValueRanges(least, int_oo))
        return bound_sympy(condition.lhs - condition.rhs, ranges).lower

    condition: Any = guard.condition
    if isinstance(condition, sympy.Ne) and condition.rhs != 0 and margin(2) > 0:
        return None
    return guard._replace(is_check=True) if isinstance(condition, sympy.Ge) and margin(1) >= 0 else guard
