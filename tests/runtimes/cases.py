"""Each sample as a user would convert it for a target, with inputs and PyTorch's results."""

from collections.abc import Callable
from typing import NamedTuple

import onnx
import torch

import graphfix
from samples import export_samples, make_samples

from ..support import SAMPLES
from ..test_samples import OTHER_CALLS, OTHER_INPUTS


class Case(NamedTuple):
    sample: str
    sizes: str
    convert: Callable[[str], onnx.ModelProto]
    module: torch.nn.Module
    calls: list[list[torch.Tensor]]

    def expected(self, call):
        with torch.no_grad():
            result = self.module(*call)
        return list(result.values()) if isinstance(result, dict) else [result]


def cases():
    for name, sample in make_samples.SAMPLES.items():
        yield from _committed(name, sample)
    for name, sample in export_samples.SAMPLES.items():
        yield from _exported(name, *sample)


def _committed(name, sample):
    def fixing(shapes):
        path, rules = SAMPLES / f"{name}.onnx", [SAMPLES / "custom_rules.py"]
        return lambda target: graphfix.fix(path, rules=rules, input_shapes=shapes, target=target)

    module, other = sample.build(), OTHER_INPUTS[name]()
    traced = [torch.randn_like(x) if x.is_floating_point() else x for x in sample.inputs.values()]
    shapes = {key: tuple(x.shape) for key, x in zip(sample.inputs, other, strict=True)}
    yield Case(name, "pinned", fixing(shapes), module, [other])
    yield Case(name, "dynamic", fixing({}), module, [traced, other])


def _exported(name, kind, example, axes):
    def exporting(call, axes):
        return lambda target: graphfix.export(
            module, tuple(call), dynamic_axes=axes, target=target, verify=False
        )

    torch.manual_seed(0)
    module, others = kind().eval(), OTHER_CALLS[name]()
    yield Case(name, "pinned", exporting(others[0], None), module, others)
    yield Case(name, "dynamic", exporting(example, axes), module, [example, *others])
