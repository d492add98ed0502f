"""Standard operators on tensors that are held with axes merged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from ...builder.builder import current
from ...errors import Refusal
from ...graph.abstract import Avals
from ...graph.ir import Call, Value
from ...graph.sizes import is_natural
from ...language import Dim, Tensor, arange, maximum, op, tensor, where
from ...standard.editing import with_attributes, with_inputs
from ...standard.families import ELEMENTWISE, REDUCTIONS
from ...standard.reshaping import is_literal
from ...standard.schemas import argument
from ...tensors.tensor import product, size_of, value_of, vector, wrap_axis
from .folded import Folded, aligned, around, expanded, permuted, stepwise, tiled

_END = 2**63 - 1
_SOFTMAX_HAS_ONE_AXIS_SINCE = 13


@dataclass
class Site:
    """A call, with an operand for each input that is present."""

    call: Call
    operands: Sequence[Folded]
    results: Avals
    max_rank: int

    @cached_property
    def x(self) -> Folded:
        return self.operands[0]

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or an input that is not held with axes merged."""
        found = argument(self.call, name)
        return default if found is None else Tensor(found) if isinstance(found, Value) else found

    def axis(self, default: int = 0) -> int:
        return wrap_axis(self.get("axis", default), self.x.ndim)

    def dims(self, name: str) -> list[Dim]:
        """An argument that lists integers."""
        if not isinstance(found := self.get(name, []), Tensor):
            return list(found)
        if not isinstance(found.shape[0], int):
            raise Refusal(f"the length of `{name}` is known only at run time")
        items = [*found.to(np.int64)]
        return [size if isinstance(size := size_of(item), int) else item for item in items]

    def axes(self, rank: int | None = None) -> list[int]:
        axes = self.dims("axes")
        if any(isinstance(axis, Tensor) for axis in axes):
            raise Refusal("its axes are known only at run time")
        return [wrap_axis(int(axis), rank or self.x.ndim) for axis in axes]

    def emit(self, *tensors: Tensor, **attributes: int) -> list[Tensor]:
        """The same call, with these in place of its first operands."""
        given = iter(map(value_of, tensors))
        inputs = [value if value.absent else next(given, value) for value in self.call.inputs]
        return [*map(Tensor, current().emit(with_attributes(self.call.on(inputs), **attributes)))]


Handler: TypeAlias = Callable[[Site], Folded | Sequence[Folded]]
HANDLERS: dict[str, Handler] = {}


def _handles(*operators: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(operators, handler))
        return handler

    return register


# Shapes


@_handles("Shape")
def _shape(site: Site) -> Folded:
    return Folded.of(vector(site.x.shape[site.get("start") : site.get("end")]))


@_handles("Size")
def _size(site: Site) -> Folded:
    return Folded.of(tensor(product(site.x.shape), np.int64))


@_handles("ConstantOfShape")
def _constant_of_shape(site: Site) -> Folded:
    shape = site.dims("input")
    return Folded.of(site.emit(vector([product(shape)]))[0], shape)


@_handles("Flatten")
def _flatten(site: Site) -> Folded:
    x, axis = site.x, site.get("axis")
    return Folded.of(x.data, [product(x.shape[:axis]), product(x.shape[axis:])])


@_handles("Squeeze")
def _squeeze(site: Site) -> Folded:
    x, axes = site.x, site.axes()
    if not axes and not all(isinstance(size, int) for size in x.sizes):
        raise Refusal("which axes it drops is known only at run time")
    return x.picked([axis for axis, size in enumerate(x.sizes) if (axis not in axes if axes else size != 1)])


@_handles("Unsqueeze")
def _unsqueeze(site: Site) -> Folded:
    rank, own = site.x.ndim + len(site.dims("axes")), iter(range(site.x.ndim))
    added = site.axes(rank)
    return site.x.picked([None if axis in added else next(own) for axis in range(rank)])


@_handles("Reshape")
def _reshape(site: Site) -> Folded:
    x, shape, open_axes = site.x, site.dims("shape"), []
    for axis, (length, known) in enumerate(zip(shape, site.results[0].shape or (), strict=True)):
        size = size_of(length)
        if isinstance(known, int) or size == known:
            shape[axis] = known if isinstance(known, int) else length
            continue
        copies = not site.get("allowzero") and axis < x.ndim
        if copies and (size == 0 or not is_literal(tuple(x.sizes), axis, size)):
            shape[axis] = x.shape[axis] if size == 0 else where(length == 0, x.shape[axis], length)
        if not is_natural(size):
            open_axes.append(axis)
    if written := [axis for axis in open_axes if isinstance(shape[axis], int)]:
        shape[written[0]] = _quotient(x.shape, [n for axis, n in enumerate(shape) if axis != written[0]])
    elif open_axes:  # Any of them may be -1.
        given = [abs(tensor(n)) if axis in open_axes else n for axis, n in enumerate(shape)]
        rest = _quotient(x.shape, given)
        shape = [where(n < 0, rest, n) if axis in open_axes else n for axis, n in enumerate(shape)]
    return Folded.of(x.data, shape)


def _quotient(factors: Sequence[Dim], divisors: Sequence[Dim]) -> Dim:
    """Equal sizes cancel, so that it is right beside an empty axis."""
    factors, rest = list(factors), []
    for divisor in divisors:
        if size_of(divisor) in (sizes := [*map(size_of, factors)]):
            del factors[sizes.index(size_of(divisor))]
        else:
            rest.append(divisor)
    return product(factors) // maximum(product(rest), 1) if rest else product(factors)


@_handles("Transpose")
def _transpose(site: Site) -> Folded:
    return permuted(site.x, site.get("perm", range(site.x.ndim)[::-1]), site.max_rank)


# Broadcasting


@_handles("CastLike", "Clip", "Dropout", "RandomNormalLike", "RandomUniformLike", "Bernoulli")
def _of_first_operand(site: Site) -> Sequence[Folded]:
    held = [x.data if x.data.ndim <= site.max_rank else x.flat() for x in site.operands]
    return [site.x.replaced(y, {}) for y in site.emit(*held)]


@_handles(*ELEMENTWISE)
def _elementwise(site: Site) -> Folded | Sequence[Folded]:
    if not any(x.ndim for x in site.operands[1:]):
        return _of_first_operand(site)
    tensors, shape = aligned(site.operands, site.max_rank)
    return Folded.of(site.emit(*tensors)[0], shape)


@_handles("Expand")
def _expand(site: Site) -> Folded:
    shape = site.dims("shape")
    x = site.x.at_rank(max(site.x.ndim, len(shape)))
    return expanded(x, dict(enumerate(shape, x.ndim - len(shape))), site.max_rank)


@_handles("Tile")
def _tile(site: Site) -> Folded:
    return tiled(site.x, site.dims("repeats"), site.max_rank)


@_handles("MatMul")
def _matmul(site: Site) -> Folded:
    a, b = site.operands
    if b.ndim <= 2:  # One product serves the whole batch.
        rows = a.grouped([range(a.ndim - 1), [a.ndim - 1]])
        return Folded.of(site.emit(rows, b.whole())[0], [*a.shape[:-1], *b.shape[1:]])
    tensors, batch = aligned([a, b], site.max_rank, core=2)
    return Folded.of(site.emit(*tensors)[0], [*batch, *a.shape[-2:-1], b.shape[-1]])


# Several axes


@_handles("Slice")
def _slice(site: Site) -> Folded:
    starts = site.dims("starts")
    bounds = zip(starts, site.dims("ends"), site.dims("steps") or [1] * len(starts), strict=True)
    rows = dict(zip(site.axes() or range(len(starts)), bounds, strict=True))

    def step(y: Tensor, places: Sequence[int], axes: Sequence[int]) -> Tensor:
        starts, ends, steps = map(vector, zip(*map(rows.__getitem__, axes), strict=True))
        return op.Slice(y, starts, ends, vector(places), steps)

    cut = [axis for axis, row in rows.items() if [*map(size_of, row)] != [0, _END, 1]]
    return stepwise(site.x, cut, site.max_rank, step)


@_handles("Pad")
def _pad(site: Site) -> Folded:
    pads, axes = site.dims("pads"), site.axes() or range(site.x.ndim)
    widths = {axis: pads[index :: len(axes)] for index, axis in enumerate(axes)}
    fill = site.get("constant_value", site.get("value"))

    def step(y: Tensor, places: Sequence[int], axes: Sequence[int]) -> Tensor:
        pairs = [widths[axes[places.index(p)]] if p in places else [0, 0] for p in range(y.ndim)]
        return op.Pad(y, vector([pair[end] for end in (0, 1) for pair in pairs]), fill, mode=site.get("mode"))

    padded = [axis for axis, pair in widths.items() if [*map(size_of, pair)] != [0, 0]]
    return stepwise(site.x, padded, site.max_rank, step)


@_handles(*REDUCTIONS)
def _reduce(site: Site) -> Folded | Sequence[Folded]:
    x, axes = site.x, sorted(set(site.axes()))
    if not axes and site.get("noop_with_empty_axes"):
        return _of_first_operand(site)
    axes = axes or [*range(x.ndim)]
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    starts = [axis for axis in range(x.ndim) if axis == 0 or (axis in axes) != (axis - 1 in axes)]
    if len(starts) <= site.max_rank:
        held = x.grouped([range(a, b) for a, b in zip(starts, [*starts[1:], x.ndim], strict=True)])
        places = [place for place, axis in enumerate(starts) if axis in axes]
    else:
        held = permuted(x, kept + axes, site.max_rank).grouped([range(len(kept)), range(len(kept), x.ndim)])
        places = [1]
    y = getattr(op, site.call.op)(held, places)
    return x.picked([None if a in axes else a for a in range(x.ndim)] if site.get("keepdims") else kept, y)


@_handles("LayerNormalization", "RMSNormalization")
def _layer_norm(site: Site) -> Sequence[Folded]:
    x, axis = site.x, site.axis()
    if any(weight.ndim > x.ndim - axis for weight in site.operands[1:]):
        raise Refusal("its scale or bias has axes that are not normalised")
    row = dict(enumerate(x.shape[axis:]))
    weights = [expanded(weight.at_rank(len(row)), row, site.max_rank).flat() for weight in site.operands[1:]]
    y, *statistics = site.emit(x.grouped([range(axis), range(axis, x.ndim)]), *weights, axis=1)
    return [x.replaced(y, {}), *(x.picked([*range(axis), *[None] * len(row)], z) for z in statistics)]


@_handles("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LRN")
@_handles("GlobalAveragePool", "GlobalLpPool", "GlobalMaxPool")
def _by_channel(site: Site) -> Sequence[Folded]:
    x = site.x
    y, *statistics = site.emit(x.grouped([[0], [1], range(2, x.ndim - 1), [x.ndim - 1]]))
    pooled: dict[int, Dim] = dict.fromkeys(range(2, x.ndim) if site.call.op.startswith("Global") else (), 1)
    return [x.replaced(y, pooled), *map(Folded.of, statistics)]


@_handles("Det", "Trilu")
def _of_matrices(site: Site) -> Folded:
    x = site.x
    (y,) = site.emit(x.grouped(around(x.ndim, [x.ndim - 2, x.ndim - 1])[0]))
    return x.picked(range(x.ndim - 2 * (site.call.op == "Det")), y)


# One axis


def _along(site: Site, operands: Sequence[Folded], **attributes: int) -> Sequence[Folded]:
    """The call on its `axis` alone, which the first operand's results may have in another length."""
    axis = site.axis()
    groups, (place,) = around(site.x.ndim, [axis])
    results = site.emit(*(x.grouped(groups) for x in operands), axis=place, **attributes)
    return [site.x.replaced(y, {axis: y.shape[place]}) for y in results]


@_handles("LpNormalization", "Split", "TopK")
def _on_one_axis(site: Site) -> Folded | Sequence[Folded]:
    return _along(site, [site.x])


@_handles("Concat")
def _concat(site: Site) -> Sequence[Folded]:
    return _along(site, site.operands)


@_handles("Compress")
def _compress(site: Site) -> Folded | Sequence[Folded]:
    return _on_one_axis(site) if "axis" in site.call.attrs else Folded.of(site.emit(site.x.flat())[0])


@_handles("Hardmax", "LogSoftmax", "Softmax")
def _softmax(site: Site) -> Folded | Sequence[Folded]:
    if site.call.opset >= _SOFTMAX_HAS_ONE_AXIS_SINCE:
        return _on_one_axis(site)
    x, axis = site.x, site.axis()
    return x.replaced(site.emit(x.grouped([range(axis), range(axis, x.ndim)]), axis=1)[0], {})


@_handles("ArgMax", "ArgMin")
def _arg(site: Site) -> Folded:
    (y,) = _along(site, [site.x], keepdims=1)
    return y.picked([axis for axis in range(y.ndim) if site.get("keepdims") or axis != site.axis()])


@_handles("CumProd", "CumSum")
def _cumulate(site: Site) -> Folded:
    groups, (place,) = around(site.x.ndim, [wrap_axis(int(site.get("axis")), site.x.ndim)])
    call = with_inputs(site.call, x=value_of(site.x.grouped(groups)), axis=value_of(tensor(place)))
    return site.x.replaced(Tensor(current().emit(call)[0]), {})


@_handles("DequantizeLinear", "QuantizeLinear")
def _quantise(site: Site) -> Folded | Sequence[Folded]:
    if site.get("block_size"):
        return _along(site, site.operands)
    return _of_first_operand(site) if set(site.operands[1].sizes) <= {1} else _on_one_axis(site)


# Indexing


@_handles("Gather")
def _gather(site: Site) -> Folded:
    (x, indices), axis = site.operands, site.axis()
    groups, (place,) = around(x.ndim, [axis])
    (y,) = site.emit(x.grouped(groups), indices.flat() if indices.ndim else indices.data, axis=place)
    return Folded.of(y, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


@_handles("OneHot")
def _one_hot(site: Site) -> Folded:
    x = site.x
    axis = wrap_axis(site.get("axis"), x.ndim + 1)
    (y,) = site.emit(x.grouped([range(axis), range(axis, x.ndim)]), axis=1)
    return Folded.of(y, [*x.shape[:axis], y.shape[1], *x.shape[axis:]])


def _corner(x: Folded, like: Folded, but: int, max_rank: int) -> Folded:
    """The part of `x` that is as long as `like` on all axes but one."""

    def step(y: Tensor, places: Sequence[int], axes: Sequence[int]) -> Tensor:
        return op.Slice(y, [0] * len(axes), vector([like.shape[axis] for axis in axes]), vector(places))

    return stepwise(x, [a for a, n in enumerate(x.sizes) if a != but and n != like.sizes[a]], max_rank, step)


@_handles("GatherElements")
def _gather_elements(site: Site) -> Folded:
    (x, indices), axis = site.operands, site.axis()
    (y,) = _along(site, [_corner(x, indices, axis, site.max_rank), indices])
    return indices.replaced(y.data, {})


@_handles("Scatter", "ScatterElements")
def _scatter_elements(site: Site) -> Folded | Sequence[Folded]:
    (x, indices, updates), axis = site.operands, site.axis()
    if all(a == axis or n == indices.sizes[a] for a, n in enumerate(x.sizes)):
        return _along(site, site.operands)
    groups, (place,) = around(x.ndim, [axis])
    positions = _corner(x.replaced(arange(product(x.shape)), {}), indices, axis, site.max_rank)
    places = op.GatherElements(positions.grouped(groups), indices.grouped(groups), axis=place)
    return x.replaced(site.emit(x.flat(), places.reshape(-1), updates.flat(), axis=0)[0], {})


def _addressed(site: Site, batch: int) -> tuple[Tensor, Tensor]:
    """The data and the indices of a GatherND or a ScatterND, with one axis for the batch and for the rest."""
    x, indices = site.operands[:2]
    if not isinstance(depth := indices.shape[-1], int):
        raise Refusal("how many axes it indexes is known only at run time")
    front, indexed = [range(batch)] if batch else [], range(batch, batch + depth)
    places = indices.grouped([*front, range(batch, indices.ndim - 1), [indices.ndim - 1]])
    if len(front) + depth < site.max_rank:
        return x.grouped([*front, *([axis] for axis in indexed), range(indexed.stop, x.ndim)]), places
    # A Gather counts from the back, and fails out of range, as the operator itself does.
    offsets = (
        (arange(x.shape[axis]) * product(x.shape[axis + 1 : indexed.stop])).take(places[..., index], 0)
        for index, axis in enumerate(indexed)
    )
    return x.grouped([*front, indexed, range(indexed.stop, x.ndim)]), sum(offsets, tensor(0))[..., None]


@_handles("GatherND")
def _gather_nd(site: Site) -> Folded:
    (x, indices), batch = site.operands, site.get("batch_dims", 0)
    (y,) = site.emit(*_addressed(site, batch), **({"batch_dims": 1} if batch else {}))
    return Folded.of(y, [*indices.shape[:-1], *x.shape[batch + int(indices.shape[-1]) :]])


@_handles("ScatterND")
def _scatter_nd(site: Site) -> Folded:
    x, indices, updates = site.operands
    rows = updates.grouped([range(indices.ndim - 1), range(indices.ndim - 1, updates.ndim)])
    return x.replaced(site.emit(*_addressed(site, 0), rows)[0], {})
