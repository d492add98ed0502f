"""PyTorch's tensors and operators in the terms of a `Block`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from onnx import TensorProto

from ...frontends.program.ir import Variable
from ..arrays import digest, element_type, has_floats, to_array


def variable_like(x: torch.Tensor) -> Variable:
    return Variable(element_type(x.dtype), tuple(x.shape), x.stride())


def constant(x: torch.Tensor) -> Variable:
    variable, array = variable_like(x), to_array(x)
    if x.is_complex():
        array = array.view(np.complex64 if variable.dtype == TensorProto.COMPLEX64 else np.complex128)[..., 0]
    variable.data = array
    return variable


class Weights:
    """The model's own tensors become inputs, so that they keep their names and all paths share them."""

    def __init__(self, weights: Mapping[str, torch.Tensor], packed: Mapping[str, str] | None = None) -> None:
        self._all, self.packed = dict(weights), packed or {}
        self._names = {_memory(x): name for name, x in reversed(list(weights.items())) if _is_weight(x)}
        self.variables: dict[str, Variable] = {}

    @property
    def used(self) -> dict[str, torch.Tensor]:
        return {name: self._all[name] for name in self.variables}

    def name_of(self, x: torch.Tensor) -> str | None:
        return self._names.get(_memory(x)) if _is_weight(x) else None

    def variable(self, x: torch.Tensor) -> Variable:
        """For a tensor that the capture has as a constant."""
        if (name := self.name_of(x)) is None:
            return constant(x)
        return self.variables.setdefault(name, variable_like(x))

    def add(self, name: str, x: torch.Tensor) -> Variable:
        """For a part of a quantised weight, which the model does not hold as a tensor."""
        self._all[name] = x
        return self.variables.setdefault(name, variable_like(x))

    def name(self, x: torch.Tensor) -> str:
        """Of a quantised tensor, which need not be the model's."""
        same = (name for name, y in self._all.items() if y.is_quantized and _memory(y) == _memory(x))
        return next(same, f"quantised_{digest(x)[:12]}")


def written(schema: Any) -> tuple[str, ...]:
    return tuple(
        formal.name for formal in schema.arguments if formal.alias_info and formal.alias_info.is_write
    )


def _is_weight(x: torch.Tensor) -> bool:
    """Integers stay constants, since an operator may need their values."""
    return x.layout == torch.strided and x.ndim > 0 and has_floats(x)


def _memory(x: torch.Tensor) -> tuple[object, ...]:
    return x.data_ptr(), x.dtype, x.shape, x.stride(), x.is_conj(), x.is_neg()
