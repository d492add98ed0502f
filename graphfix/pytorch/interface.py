"""The names of the ONNX model's inputs and outputs."""

import inspect
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import onnx
import torch

from ..errors import GraphFixError
from ..frontends.program.naming import default_names
from ..graph.bounds import ANY_SIZE, Axis, InputShapes, allowed, nearest
from ..text import listing
from .arguments import Example
from .arrays import as_real, element_type
from .trees import Path


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output."""

    name: str
    example: torch.Tensor
    axes: dict[int, str]
    """The names of the dynamic axes."""
    path: Path = ()
    """Its place among the arguments or the results, as the user would spell it."""

    def static_in(self, axes: Container[int]) -> "TensorSpec":
        return replace(self, axes={axis: label for axis, label in self.axes.items() if axis not in axes})

    def dynamic_in(self, axes: Iterable[int]) -> "TensorSpec":
        return replace(self, axes={axis: f"{self.name}_dim_{axis}" for axis in axes} | self.axes)

    def declaration(self) -> onnx.ValueInfoProto:
        x = as_real(self.example)
        shape = [self.axes.get(axis, size) for axis, size in enumerate(x.shape)]
        return onnx.helper.make_tensor_value_info(self.name, element_type(x.dtype), shape)


TensorSpecs: TypeAlias = dict[Path, TensorSpec]


def input_specs(example: Example, names: Sequence[str] | None, warnings: list[str]) -> TensorSpecs:
    """What `**kwargs` has gathered is named by its keyword."""
    parameters = example.signature.parameters
    spelt = {
        path[parameters[path[0]].kind == inspect.Parameter.VAR_KEYWORD :]: x
        for path, x in example.inputs.items()
    }
    return dict(zip(example.inputs, tensor_specs("input", spelt, names, warnings).values(), strict=True))


def output_names(paths: Sequence[Path], names: Sequence[str] | None) -> list[str]:
    """As far as they are known before a trace, which may add sizes."""
    given = _given(names)
    return given + default_names(paths, "output")[len(given) :]


def tensor_specs(
    kind: str,
    examples: Mapping[Path, torch.Tensor],
    names: Sequence[str] | None,
    warnings: list[str],
    inputs: Sequence[TensorSpec] = (),
) -> TensorSpecs:
    """`names` go to the first tensors, as in `torch.onnx.export`. The rest are named by their keys."""
    given, taken = _given(names), {spec.name for spec in inputs}
    defaults = default_names(list(examples), kind, [spec.path for spec in inputs])
    if len(given) > len(defaults):
        raise GraphFixError(
            f"`{kind}_names` has {len(given)} names, but the model's {kind} tensors are: "
            f"{listing(defaults) or 'none'}. Only tensors are {kind}s; give a name for each at most."
        )
    if repeated := [name for name in given if not name or name in taken or given.count(name) > 1]:
        raise GraphFixError(
            f"the name {repeated[0]!r} is empty or used twice. Give each input and output its own."
        )
    for name, default in zip(given, defaults, strict=False):
        if name != default and name in defaults:
            warnings.append(
                f"`{kind}_names` gives the name {name!r} to the model's {default!r}, not to its {name!r}. "
                f"Names go by position, and the order is: {listing(defaults)}."
            )
    for name in defaults[len(given) :]:
        while name in given or name in taken:
            name += "_out" if kind == "output" else "_in"
        given.append(name)
    return {
        path: TensorSpec(name, x, {}, path) for name, (path, x) in zip(given, examples.items(), strict=True)
    }


def _given(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def pins(inputs: TensorSpecs, shapes: InputShapes) -> list[dict[int, int]]:
    """For each input, the sizes that the user fixes, by axis."""
    ranks = {spec.name: spec.example.ndim for spec in inputs.values()}
    for name, shape in shapes.items():
        if name not in ranks:
            raise GraphFixError(f"cannot pin the shape of {name!r}: the model's inputs are {listing(ranks)}")
        if len(shape) != ranks[name]:
            raise GraphFixError(f"cannot pin {name!r} to {list(shape)}: it has {ranks[name]} axes")
        if not all(allowed(name, axis) for axis in shape):
            raise GraphFixError(
                f"cannot pin {name!r} to {list(shape)}: give a size, a range or None for each"
            )
    return [{axis: x.start for axis, x in _ranges(name, shapes).items() if len(x) == 1} for name in ranks]


def bounds(inputs: TensorSpecs, shapes: InputShapes) -> list[dict[int, range]]:
    """For each input, the ranges that the user gives, by axis."""
    ranges = (_ranges(spec.name, shapes) for spec in inputs.values())
    return [{axis: x for axis, x in own.items() if len(x) > 1 and x != ANY_SIZE} for own in ranges]


def inside(spec: TensorSpec, ranges: Mapping[int, range]) -> dict[int, int]:
    """The nearest sizes for those axes of the example that are out of bounds."""
    shape = spec.example.shape
    return {axis: nearest(sizes, shape[axis]) for axis, sizes in ranges.items() if shape[axis] not in sizes}


def as_input_shapes(inputs: TensorSpecs, ranges: Sequence[Mapping[int, range]]) -> dict[str, list[Axis]]:
    """These bounds, for the captured model. A complex input has one more axis there."""
    pairs = zip(inputs.values(), ranges, strict=True)
    return {x.name: [*map(own.get, range(as_real(x.example).ndim))] for x, own in pairs if own}


def _ranges(name: str, shapes: InputShapes) -> dict[int, range]:
    return {axis: allowed(name, given) for axis, given in enumerate(shapes.get(name, ()))}
