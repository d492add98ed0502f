"""Quantised tensors and packed weights, as the plain operands that `frontends/program/quantised.py` takes."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor, nn

from ...errors import GraphFixError
from ...frontends.program.emitter import Emitter
from ...frontends.program.ir import Operand, Variable
from ..arrays import to_array
from ..trees import leaves
from .operands import Weights, variable_like


def packed_names(modules: Mapping[nn.Module, str]) -> dict[str, str]:
    """By fingerprint, a format for the names that each packed object's tensors had before packing."""
    by_path, names = {path: module for module, path in modules.items()}, dict[str, str]()
    for module, path in modules.items():
        for attribute, x in _packed_in(module):
            layer = re.sub(r"(^|\.)_packed_params$", "", path)
            suffix = attribute[-3:] if attribute.endswith(("_ih", "_hh")) else ""
            if found := re.fullmatch(r"(.*?)\.?_all_weight_values\.(\d+)", path):
                layer = found[1]
                depth, reverse = divmod(int(found[2]), 1 + getattr(by_path[layer], "bidirectional", False))
                suffix = f"_l{depth}{'_reverse' * reverse}"
            names.setdefault(fingerprint(x), f"{layer}.%s{suffix}".lstrip("."))
    return names


def _packed_in(module: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(module, torch.jit.ScriptModule):
        found = torch._C._jit_debug_module_iterators(module._c)["named_attributes"]  # type: ignore[attr-defined]
    else:
        found = vars(module).items()
    return ((name, x) for name, x in found if is_packed(x))


def is_packed(x: object) -> bool:
    return isinstance(x, torch.ScriptObject) and _kind(x).endswith("ParamsBase")


def _kind(x: Any) -> str:
    return str(x._type().qualified_name()).rpartition(".")[2]


def fingerprint(x: Any) -> str:
    """Of a packed object's contents, as freezing a script copies it."""
    digest = hashlib.sha1(usedforsecurity=False)
    for _, part in leaves(x.__getstate__()):
        if isinstance(part, Tensor):
            digest.update(to_array(part).tobytes())
        else:
            digest.update((fingerprint(part) if is_packed(part) else repr(part)).encode())
    return digest.hexdigest()


@dataclass(kw_only=True)
class Unpacker(Emitter):
    weights: Weights
    operator: str = ""
    """The one that takes the operands."""

    def unpacked(self, x: Any) -> Sequence[Operand]:
        name, kind = self.weights.packed.get(key := fingerprint(x), f"packed_{key[:12]}.%s"), _kind(x)
        has_full_range = torch.backends.quantized.engine == "qnnpack"  # The others are used with 7 bits.
        if kind == "CellParamsBase":
            _, _, _, flags, layers = x.__getstate__()[0]
            (w_ih, b_ih), (w_hh, b_hh) = (layer.unpack() for layer in layers)
            parts = {"weight_ih": w_ih, "weight_hh": w_hh, "bias_ih": b_ih, "bias_hh": b_hh}
            return [*(self._part(name, *pair) for pair in parts.items()), any(flags) and not has_full_range]
        if kind == "EmbeddingPackedParamsBase":
            return self._table(name % "weight", x.unpack())
        if not kind.startswith(("Linear", "Conv")) or not self.operator.startswith("quantized::"):
            raise GraphFixError(
                f"cannot convert the packed weights of {self.operator}. Export the model unpacked."
            )
        (weight, bias), options = x.unpack(), []
        if kind.startswith("Conv"):
            skipped = int("1d" in self.operator)  # It is packed as an image of one row.
            geometry = x.stride(), x.padding(), x.dilation(), x.output_padding()
            stride, padding, dilation, extra = (sizes[skipped:] for sizes in geometry)
            options = [stride, padding, dilation, x.transpose(), extra, x.groups()]
            weight = weight.squeeze(2) if skipped else weight
        return [self._part(name, "weight", weight), self._part(name, "bias", bias), has_full_range, *options]

    def quantised(self, name: str, x: Tensor) -> Variable:
        integers, result = x.int_repr(), variable_like(x)
        given: dict[str, Operand] = {"self": self.weights.add(name, integers)}
        if x.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
            given |= {"scale": x.q_scale(), "zero_point": x.q_zero_point()}
            return self.call("aten::_make_per_tensor_quantized_tensor", given, result)
        given["scale"] = self.weights.add(f"{name}_scale", x.q_per_channel_scales().float())
        zeros = x.q_per_channel_zero_points()
        zeros = zeros if zeros.is_floating_point() else zeros.to(integers.dtype)
        given |= {"zero_point": self.weights.add(f"{name}_zero_point", zeros), "axis": x.q_per_channel_axis()}
        return self.call("aten::_make_per_channel_quantized_tensor", given, result)

    def _part(self, names: str, part: str, x: Tensor | None) -> Variable | None:
        if x is None:
            return None
        if x.is_quantized:
            return self.quantised(names % part, x)
        if part.startswith("bias"):
            return self.weights.add(names % part, x.detach())
        halves = self.weights.add(names % part, x.half())
        result = self.call("onnx::Cast", {"input": halves}, variable_like(x))
        self.calls[-1].attributes = {"to": TensorProto.FLOAT}
        return result

    def _table(self, name: str, x: Tensor) -> list[Variable]:
        scale, zero = x.q_per_channel_scales().float(), x.q_per_channel_zero_points().float()
        integers = x.int_repr()
        if x.dtype == torch.quint4x2:  # Its kernel has each row's scale and offset in float16.
            scale, zero = scale.half().float(), (zero * scale).half() / scale.half().float()
            integers = torch.stack([integers & 15, integers >> 4], -1).flatten()[: x.numel()].view(x.shape)
        parts = {name: integers, f"{name}_scale": scale, f"{name}_zero_point": zero}
        return [self.weights.add(*pair) for pair in parts.items()]
