"""The names and axes of the ONNX model's inputs and outputs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx
import torch

from ..errors import GraphFixError
from ..frontends.program.naming import default_names
from ..passes.context import InputShapes
from .arrays import as_real, element_type
from .trees import Path

DynamicAxes: TypeAlias = Mapping[str, Mapping[int, str] | Sequence[int]]


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output."""

    name: str
    example: torch.Tensor
    axes: dict[int, str]
    """The names of the dynamic axes."""

    def declaration(self) -> onnx.ValueInfoProto:
        x = as_real(self.example)
        shape = [self.axes.get(axis, size) for axis, size in enumerate(x.shape)]
        return onnx.helper.make_tensor_value_info(self.name, element_type(x.dtype), shape)


TensorSpecs: TypeAlias = dict[Path, TensorSpec]


def tensor_specs(
    kind: str,
    examples: Mapping[Path, torch.Tensor],
    names: Sequence[str] | None,
    dynamic_axes: DynamicAxes,
    warnings: list[str],
    taken: Collection[str] = (),
) -> TensorSpecs:
    """`names` go to the first tensors, as in `torch.onnx.export`. The rest are named by their keys."""
    given = [names] if isinstance(names, str) else list(names or ())
    defaults = default_names(list(examples), kind)
    if len(given) > len(defaults):
        raise GraphFixError(
            f"`{kind}_names` has {len(given)} names, but the model's {kind} tensors are: "
            f"{', '.join(defaults) or 'none'}. Only tensors are {kind}s; give a name for each at most."
        )
    if repeated := [name for name in given if not name or name in taken or given.count(name) > 1]:
        raise GraphFixError(
            f"the name {repeated[0]!r} is empty or used twice. Give each input and output its own."
        )
    for name, default in zip(given, defaults, strict=False):
        if name != default and name in defaults:
            warnings.append(
                f"`{kind}_names` gives the name {name!r} to the model's {default!r}, not to its {name!r}. "
                f"Names go by position, and the order is: {', '.join(defaults)}."
            )
    for name in defaults[len(given) :]:
        while name in given or name in taken:
            name += "_out" if kind == "output" else "_in"
        given.append(name)
    return {
        path: TensorSpec(name, x, _axes(name, x, dynamic_axes.get(name, {})))
        for name, (path, x) in zip(given, examples.items(), strict=True)
    }


def pins(inputs: TensorSpecs, shapes: InputShapes) -> list[dict[int, int]]:
    """For each input, the sizes that the user fixes, by axis."""
    ranks = {spec.name: spec.example.ndim for spec in inputs.values()}
    for name, shape in shapes.items():
        if name not in ranks:
            raise GraphFixError(
                f"cannot pin the shape of {name!r}: the model's inputs are {', '.join(ranks)}"
            )
        if len(shape) != ranks[name]:
            raise GraphFixError(f"cannot pin {name!r} to {list(shape)}: it has {ranks[name]} axes")
    return [
        {axis: size for axis, size in enumerate(shapes.get(name, ())) if size is not None and size != -1}
        for name in ranks
    ]


def _axes(name: str, x: torch.Tensor, axes: Mapping[int, str] | Sequence[int]) -> dict[int, str]:
    if not isinstance(axes, Mapping | list | tuple | range):
        raise GraphFixError(f'`dynamic_axes` for {name!r} must be like {{0: "batch"}} or [0], not {axes!r}')
    if wrong := [axis for axis in axes if not isinstance(axis, int) or not -x.ndim <= axis < x.ndim]:
        raise GraphFixError(
            f"`dynamic_axes` names the axis {wrong[0]!r} of {name!r}, whose shape is {list(x.shape)}. "
            "Name only axes that it has."
        )
    if isinstance(axes, Mapping):
        return {axis % x.ndim: str(label) for axis, label in axes.items()}
    return {axis % x.ndim: f"{name}_dynamic_axes_{index}" for index, axis in enumerate(axes, 1)}
