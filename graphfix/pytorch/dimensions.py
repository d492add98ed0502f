"""`dynamic_shapes`, as torch.export spells it: the axes' names, bounds and relations."""

import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from ..errors import GraphFixError
from ..frontends.program.exported.conditions import Argument, assertions
from ..frontends.program.ir import ASSERT, Block
from ..graph.bounds import nearest
from .arguments import Example
from .interface import TensorSpecs
from .trees import Path, children, tensors

_REASON = "`dynamic_shapes` says so"


class Dimension(NamedTuple):
    """A dynamic axis. Its length is `slope * root + offset`, and the bounds are the root's."""

    label: str
    root: str
    low: float = 0
    high: float = math.inf
    slope: int = 1
    offset: int = 0
    is_optional: bool = False
    """It is static if the model takes only one length."""

    def length(self, root: float) -> float:
        return self.slope * root + self.offset

    def nearest_root(self, length: int) -> int:
        return int(min(max((length - self.offset) // self.slope, self.low), self.high))


@dataclass(frozen=True)
class Dimensions:
    by_input: Mapping[Path, Mapping[int, Dimension]] = field(default_factory=dict)
    ranges: Mapping[str, range] = field(default_factory=dict)
    """The bounds from `input_shapes`, by label."""

    @property
    def by_label(self) -> dict[str, Dimension]:
        return {dim.label: dim for dims in self.by_input.values() for dim in dims.values()}

    def named(self, inputs: TensorSpecs) -> TensorSpecs:
        labels = {path: {a: dim.label for a, dim in dims.items()} for path, dims in self.by_input.items()}
        if twice := [x.name for path, x in inputs.items() if x.axes and labels.get(path)]:
            raise GraphFixError(
                f"both `dynamic_axes` and `dynamic_shapes` describe {twice[0]!r}. Leave it out of one."
            )
        return {path: replace(x, axes=labels.get(path) or x.axes) for path, x in inputs.items()}

    def within(self, inputs: TensorSpecs, bounds: Sequence[Mapping[int, range]]) -> "Dimensions":
        pairs = zip(inputs.values(), bounds, strict=True)
        return replace(self, ranges={x.axes[a]: own[a] for x, own in pairs for a in own if a in x.axes})

    def guarded(self, block: Block, inputs: TensorSpecs) -> Block:
        """The block takes these inputs first."""
        if not self.by_label:
            return block
        symbols = {dim.root: f"s{index}" for index, dim in enumerate(self.by_label.values())}

        def size(dim: Dimension) -> str:
            root = symbols[dim.root]
            return root if dim.label == dim.root else f"{dim.slope} * {root} + {dim.offset}"

        arguments = []
        for (path, spec), x in zip(inputs.items(), block.inputs, strict=False):
            dims = self.by_input.get(path, {})
            sizes = [size(dims[axis]) if axis in dims else n for axis, n in enumerate(spec.example.shape)]
            arguments.append(Argument(path, x, sizes))
        ranges = {symbols[dim.root]: (dim.low, dim.high) for dim in self.by_label.values()}
        calls = [
            replace(call, attributes={"reason": _REASON}) if call.operator == ASSERT else call
            for call in assertions(arguments, ranges, [], ranges)
        ]
        return replace(block, calls=[*calls, *block.calls])

    def fitted(self, lengths: Mapping[str, int]) -> dict[str, int]:
        """By label, those of these lengths that it has a say in, as near as it allows."""
        inside = {label: nearest(x, lengths[label]) for label, x in self.ranges.items() if label in lengths}
        lengths = {**lengths, **inside}
        dims, roots = [dim for dim in self.by_label.values() if dim.label in lengths], dict[str, int]()
        for dim in sorted(dims, key=lambda dim: dim.label != dim.root):
            roots.setdefault(dim.root, dim.nearest_root(lengths[dim.label]))
        return inside | {dim.label: int(dim.length(roots[dim.root])) for dim in dims}


def declared(shapes: Any, example: Example, inputs: TensorSpecs) -> Dimensions:
    """Raises if it does not describe the example."""
    if shapes is None:
        return Dimensions()
    if isinstance(shapes, torch.export.ShapesCollection):
        given = {path: shapes._shapes.get(id(x)) for path, x in example.inputs.items()}
        if not shapes._shapes.keys() <= set(map(id, example.inputs.values())):
            raise GraphFixError("`dynamic_shapes` has a tensor that is not among the arguments")
    else:  # One tensor may be in two places.
        apart = example.with_inputs([x.detach() for x in example.inputs.values()])
        found = dict(_matched(shapes, _arguments(shapes, apart), "dynamic_shapes"))
        given = {path: found.get(id(x)) for path, x in apart.inputs.items()}
    by_input, roots = {}, dict[str, tuple[int, float, float]]()
    for path, spec in inputs.items():
        by_input[path] = dict(_dimensions(given[path] or {}, spec.name, spec.example.shape))
        for axis, dim in by_input[path].items():
            root = dim.nearest_root(length := spec.example.shape[axis])
            first, *bounds = roots.setdefault(dim.root, (root, dim.low, dim.high))
            if bounds != [dim.low, dim.high]:
                raise GraphFixError(f"`dynamic_shapes` has two Dims called {dim.root!r}, with other bounds")
            if dim.length(first) != length:
                why = (
                    f"{dim.root} is {first} elsewhere"
                    if first != root
                    else f"{dim.root} is from {dim.low} to {dim.high}"
                )
                raise GraphFixError(
                    f"the axis {axis} of {spec.name!r} is {length} in the example, which is not what "
                    f"`dynamic_shapes` says: it is {dim.label}, and {why}. Change one of the two."
                )
    return Dimensions(by_input)


def _arguments(shapes: Any, example: Example) -> Any:
    """What `*args` and `**kwargs` have gathered may be described as one argument, or each by itself."""
    spread: dict[Any, Any] = {}
    for name, x in example.arguments.items():
        kind = example.signature.parameters[name].kind
        if kind == inspect.Parameter.VAR_KEYWORD:
            spread |= x
        else:
            spread |= dict(enumerate(x)) if kind == inspect.Parameter.VAR_POSITIONAL else {name: x}
    if isinstance(shapes, Mapping):
        return spread | example.arguments
    try:
        list(_matched(shapes, example.arguments, ""))
    except GraphFixError:
        return spread
    return example.arguments


def _matched(shapes: Any, x: Any, place: str) -> Iterator[tuple[int, Any]]:
    """Each tensor's identity, with its part of `shapes`."""
    if shapes is None:
        return
    if isinstance(x, torch.Tensor):
        axes = shapes.values() if isinstance(shapes, Mapping) else shapes
        if not isinstance(shapes, Mapping | list | tuple) or not all(map(_is_dimension, axes)):
            raise GraphFixError(
                f'`{place}` is for a tensor, so it must be like {{0: Dim("batch")}}, not {shapes!r}'
            )
        yield id(x), shapes
        return
    if (items := children(x)) is None:
        raise GraphFixError(
            f"`{place}` is for an argument that is no tensor, and so a constant. Pass a tensor, or give None."
        )
    if _is_axes(shapes) and any(shapes.values()):  # One entry serves a whole cache.
        for inner in tensors(x).values():
            yield id(inner), {axis: dim for axis, dim in shapes.items() if -inner.ndim <= axis < inner.ndim}
        return
    if isinstance(shapes, list | tuple):
        if not isinstance(x, Mapping) and (registered := pytree.SUPPORTED_NODES.get(type(x))):
            items = dict(enumerate(registered.flatten_fn(x)[0]))
        elif not isinstance(x, Mapping | Sequence) and len(flat := _flat(shapes)) == len(tensors(x)):
            items, shapes = dict(enumerate(tensors(x).values())), flat
        if len(shapes) != len(items):
            raise GraphFixError(f"`{place}` has {len(shapes)} items, but the example has {len(items)} there")
        shapes = dict(zip(items, shapes, strict=True))
    if not isinstance(shapes, Mapping) or not shapes.keys() <= items.keys():
        raise GraphFixError(
            f"`{place}` must be a tuple or a dict as the example is there, whose keys are "
            f"{', '.join(map(repr, items))}, not {shapes!r}"
        )
    for key, inner in shapes.items():
        yield from _matched(inner, items[key], f"{place}[{key!r}]")


def _flat(shapes: Sequence[Any]) -> list[Any]:
    """For an object that torch.export has no spelling for: an entry for each tensor, in any lists."""
    return list(pytree.tree_leaves(shapes, lambda x: _is_axes(x) or _is_shape(x)))


def _is_axes(x: Any) -> bool:
    return isinstance(x, Mapping) and all(isinstance(a, int) and _is_dimension(d) for a, d in x.items())


def _is_shape(x: Any) -> bool:
    return isinstance(x, list | tuple) and all(map(_is_dimension, x)) and any(x)


def _is_dimension(x: Any) -> bool:
    return x is None or isinstance(x, int | torch.export.Dim | type(torch.export.Dim.AUTO))


def _dimensions(axes: Any, name: str, shape: Sequence[int]) -> Iterator[tuple[int, Dimension]]:
    if not isinstance(axes, Mapping) and len(axes) != len(shape):
        raise GraphFixError(
            f"`dynamic_shapes` has {len(axes)} axes for {name!r}, whose shape is {list(shape)}"
        )
    for axis, dim in axes.items() if isinstance(axes, Mapping) else enumerate(axes):
        if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
            raise GraphFixError(
                f"`dynamic_shapes` names the axis {axis!r} of {name!r}, whose shape is {list(shape)}"
            )
        axis %= len(shape)
        if isinstance(dim, int) and dim != shape[axis]:
            raise GraphFixError(
                f"`dynamic_shapes` has {dim} for the axis {axis} of {name!r}, whose shape is {list(shape)}"
            )
        if isinstance(dim, torch.export.Dim):
            root, length = getattr(dim, "root", dim), getattr(dim, "fn", lambda n: n)
            yield (
                axis,
                Dimension(dim.__name__, root.__name__, *_bounds(root), length(1) - length(0), length(0)),
            )
        elif hasattr(dim, "type") and dim.type.name != "STATIC":
            label = f"{name}_dim_{axis}"
            yield axis, Dimension(label, label, *_bounds(dim), is_optional=dim.type.name == "AUTO")


def _bounds(dim: Any) -> tuple[float, float]:
    return dim.min or 0, dim.max if isinstance(dim.max, int) else math.inf
