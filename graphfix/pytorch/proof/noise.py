"""Running PyTorch with each choice that it leaves open made otherwise. What changes is not comparable."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_ROUNDED = {"mm", "addmm", "bmm", "baddbmm", "convolution", "_fft_r2c", "_fft_c2c", "_fft_c2r", "sum", "mean"}
_UNINITIALISED = {"empty", "empty_like", "new_empty", "empty_strided"}


class Noise(TorchDispatchMode):
    """Other roundings, signs of factors, orders of ties, and contents of new memory."""

    def __init__(self, seed: int, rounds: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.generator = torch.Generator().manual_seed(seed)
        self.rounds = rounds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        formals = (formal.name for formal in func._schema.arguments)
        named = dict(zip(formals, args, strict=False)) | dict(kwargs)
        if (
            name in ("sort", "topk")
            and not named.get("stable")
            and args[0].ndim
            and not func._schema.is_mutable
        ):
            return self._shuffled(lambda x: func(x, *args[1:], **kwargs), args[0], named.get("dim", -1))
        if name in ("_linalg_svd", "_linalg_eigh", "linalg_qr", "linalg_pinv"):
            args = [self.rounded(args[0]), *args[1:]]
        result = func(*args, **kwargs)
        if name in _UNINITIALISED:
            return result.copy_(self._normal(result.shape).to(result.device) * 100)
        if name in _ROUNDED and not func._schema.is_mutable:
            return result.copy_(self.rounded(result))
        return self._with_other_signs(name, result)

    def rounded(self, x: torch.Tensor) -> torch.Tensor:
        if not (x.is_floating_point() or x.is_complex()) or not (self.rounds and x.numel()):
            return x
        size = x.abs().nan_to_num(0, 0, 0).double().square().mean().sqrt()
        noise = self._normal(x.shape) + (1j * self._normal(x.shape) if x.is_complex() else 0)
        return x + (noise.to(x.device) * size * 4 * torch.finfo(x.dtype).eps).to(x.dtype)

    def _normal(self, shape: Sequence[int]) -> torch.Tensor:
        return torch.randn(shape, generator=self.generator)

    def _shuffled(self, order: Callable[[torch.Tensor], Any], x: torch.Tensor, axis: int) -> Any:
        places = torch.randperm(x.shape[axis], generator=self.generator).to(x.device)
        values, indices = order(x.index_select(axis, places))
        return values, places[indices]

    def _with_other_signs(self, name: str, result: Any) -> Any:
        left, right = {"_linalg_svd": (0, 2), "_linalg_eigh": (1, None), "linalg_qr": (0, 1)}.get(
            name, (None, None)
        )
        if left is not None and result[left].numel():
            signs = self._normal([max(result[left].shape[-2:])]).sign().to(result[left].device)
            result[left].mul_(signs[: result[left].shape[-1]])
            if right is not None:
                rows = result[right].shape[-2]
                result[right].mul_(torch.cat([signs, signs.new_ones(rows)])[:rows, None])
        return result
