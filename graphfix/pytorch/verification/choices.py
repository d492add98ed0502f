"""Running PyTorch with each choice that it leaves open made as the ONNX model makes it, if that is valid.

Ties, signs of factors and random draws are so compared like any other result, and need no excuse.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from ...verification.gaps import tolerance_of
from ..capture.trace import UNINITIALISED
from .randomness import drawn

Answers: TypeAlias = Sequence[Sequence[Tensor]]
"""The results of each node of the ONNX model that has made such a choice."""

_SELECTIONS = {"sort", "topk", "kthvalue", "mode", "median", "nanmedian"}
_FACTORISATIONS = {"_linalg_svd", "_linalg_eigh", "linalg_qr"}
CHOOSERS = {f"aten::{name}" for name in (*_SELECTIONS, "linalg_svd", "svd", "linalg_eigh", "linalg_qr", "qr")}
_TIE = 1 / 30
"""Values tie if they are within this share of the default tolerance."""


class Choices(TorchDispatchMode):
    def __init__(self, answers: Answers = ()) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.answers = answers
        self.has_chosen = False
        """Whether the run has met an operator that answers are for."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled here, and importing the compiler takes seconds."""
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        result = self.call(name, func, args, kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags:
            fixed = drawn(name.rstrip("_"), by_name(func, args, kwargs), result)
            return result if fixed is None else result.copy_(fixed)
        return result

    def call(self, name: str, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if name in UNINITIALISED:
            return result.zero_()
        if name in _SELECTIONS and isinstance(result, tuple) and args[0].ndim and result[1].numel():
            self._select(name, by_name(func, args, kwargs), *result)
            self.has_chosen = True
        elif name in _FACTORISATIONS and args[0].numel():
            self._factorise(name, by_name(func, args, kwargs), args[0], result)
            self.has_chosen = True
        return result

    def _select(self, name: str, named: Mapping[str, Any], values: Tensor, indices: Tensor) -> None:
        """Any distinct indices will do that point at the same values. ONNX's TopK prefers the first."""
        x, axis = named["self"], named.get("dim", -1)
        kept = values if values.ndim == x.ndim else values.unsqueeze(axis)
        options = [] if named.get("stable") else [results[-1] for results in self.answers]
        if name == "topk":
            order = x.sort(stable=True, dim=axis, descending=named.get("largest", True)).indices
            options.append(order.narrow(axis, 0, named["k"]))
        for option in options:
            if option.dtype != torch.int64 or option.numel() != kept.numel():
                continue
            places = option.to(x.device).reshape(kept.shape)
            if places.min() < 0 or places.max() >= x.shape[axis]:
                continue
            pair = [picked := x.gather(axis, places), kept]
            pair = pair if named.get("sorted", True) else [y.sort(axis).values for y in pair]
            if places.sort(axis).values.diff(dim=axis).all() and _tie(*pair):
                values.copy_(picked.reshape(values.shape))
                indices.copy_(places.reshape(indices.shape))
                return

    def _factorise(self, name: str, named: Mapping[str, Any], a: Tensor, own: Sequence[Tensor]) -> None:
        """Any orthonormal factors will do that multiply back to the matrix, with PyTorch's own values."""
        factors: Sequence[Tensor]
        for option in self._alike(own):
            if name == "_linalg_svd":
                u, _, vh = factors = option[0], own[1], option[2]
                rank = own[1].shape[-1]
                bases, products = [u, vh.mH], [(u[..., :rank] * own[1][..., None, :] @ vh[..., :rank, :], a)]
            elif name == "_linalg_eigh":
                half = torch.triu if named.get("UPLO", "L").upper() == "U" else torch.tril
                factors, v = (own[0], option[1]), option[1]
                bases, products = [v], [(half(v * own[0][..., None, :] @ v.mH), half(a))]
            else:
                q, r = factors = tuple(option)
                bases = [q] if q.numel() else []
                products = [(q @ r, a) if bases else (r.mH @ r, a.mH @ a), (r, r.triu())]
            products += [(b.mH @ b, torch.eye(b.shape[-1]).to(b).expand_as(b.mH @ b)) for b in bases]
            if all(_close(*pair) for pair in products):
                for mine, theirs in zip(own, factors, strict=True):
                    mine.copy_(theirs)
                return

    def _alike(self, own: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        """The answers with these results' shapes and types. `svd` gives the adjoint of the last."""
        if own[-1].ndim < 2 or not own[-1].numel():
            return
        for *rest, last in (results for results in self.answers if results[-1].ndim > 1):
            for option in ([*rest, last], [*rest, last.mH])[: 1 + (len(own) == 3)]:
                if [(x.shape, x.dtype) for x in option] == [(x.shape, x.dtype) for x in own]:
                    yield [x.to(own[0].device) for x in option]


def by_name(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return dict(zip((formal.name for formal in func._schema.arguments), args, strict=False)) | dict(kwargs)


def _tie(a: Tensor, b: Tensor) -> bool:
    if not b.is_floating_point():
        return torch.equal(a, b)
    share = tolerance_of(b.dtype) * _TIE
    return torch.allclose(a, b, share, share * float(b.abs().nan_to_num(0, 0, 0).median()), equal_nan=True)


def _close(a: Tensor, b: Tensor) -> bool:
    """Each matrix on its own scale."""
    error, scale = ((x.abs().amax((-2, -1))) for x in (a - b, b))
    return bool((error <= tolerance_of(b.dtype) * scale).all())
