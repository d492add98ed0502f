"""One transform in the graph, and the choice of what it takes in."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from graphfix.language import (
    Complex,
    Dim,
    Offer,
    Readers,
    Tensor,
    cached,
    reconsider,
    reconsidering,
    sizes,
    stack,
    surely,
)

from ..dft import Bins, Points, Signal, Transform, is_narrow
from .blocks import Finder, is_useful
from .demands import Axis, Demand, Region
from .filters import Filter, upstream
from .moves import Chain, bound, data_readers, length, move_of, positions, shape_offers

_MOST_GATHERED = 256
"""For a run-time length. Beyond it, a Gather may well repeat bins, which a matrix would compute again."""


def fusible(transform: Transform, x: Signal, halves: int | None, twin: Tensor | None = None) -> Tensor:
    """The plain transform, with its halves along this axis. It is built again if less will do.

    A `twin` is the same in another layout. If the model reads both, they share their stages as they are.
    """
    result = transform.packed(x, halves)
    axis = x.packed_axis if isinstance(x, Complex) else None
    parts = [x] if isinstance(x, Tensor) else [x.real, x.imag] if axis is None else [x.packed(axis)]
    reconsider(result, _Site(transform, parts, axis, result, halves, [] if twin is None else [twin]))
    if twin is not None and isinstance(site := reconsidering(twin), _Site):
        site.twins.append(result)
    return result


class _Input(NamedTuple):
    build: Callable[[Transform], tuple[Transform, Signal]]
    """The signal, and the transform as it must be for that."""
    replaced: Sequence[Tensor]


@dataclass(frozen=True, eq=False)
class _Site:
    transform: Transform
    signal: Sequence[Tensor]
    """One real tensor, two halves, or one tensor that has them along `signal_halves`."""
    signal_halves: int | None
    result: Tensor
    halves: int | None
    twins: list[Tensor]

    def __call__(self, readers: Readers) -> Iterator[Offer]:
        if any(data_readers(twin, readers) for twin in self.twins):
            return
        region, given, filtered = self._region(readers), self._input(readers), self._filter(readers)
        replaced = [*region.inner.values(), *given.replaced]

        def compute(transform: Transform) -> Tensor:
            transform, x = given.build(transform)
            return transform.packed(x, self.halves)

        if filtered:
            source, between = filtered
            earlier = source._input(readers)
            replaced = [*region.inner.values(), *between.between.values(), *earlier.replaced]

            def compute(transform: Transform) -> Tensor:
                first, x = earlier.build(source.transform)
                y = between.between_transforms(x, first, transform)
                if isinstance(y, Complex):
                    return y.packed(self.halves or 0)
                return y if self.halves is None else y.unsqueeze(self.halves)

        if replaced:
            for leaf in region.leaves:
                yield leaf, partial(region.rebuilt, leaf, lambda demand: compute(self._meeting(demand)))
            yield from shape_offers(replaced, readers)

    def _region(self, readers: Readers) -> Region:
        """Over as many axes as are worth pruning."""
        places: dict[Axis, int] = {axis: _place(axis, self.halves) for axis in self.transform.lengths}
        places |= {} if self.halves is None else {"halves": self.halves}
        pruned: dict[Axis, int] = {}
        best = Region(self.result, pruned, lambda _: [None])
        for axis in [*places, None]:
            trial = pruned if axis is None else {**pruned, axis: places[axis]}
            region = Region(self.result, trial, readers, scales=axis is None)
            demands = region.demands()
            factors = {demand.factor for demand in demands}
            is_gain = axis is not None or (len(factors) == 1 and factors != {1})
            if is_gain and all(self._is_worth(a, {d.chains.get(a, ()) for d in demands}) for a in trial):
                pruned, best = trial, region
        return best

    def _is_worth(self, axis: Axis, chains: set[Chain]) -> bool:
        """One selection costs a transform nothing. Several are a transform each, so they must be narrow."""
        if not chains or () in chains:
            return False
        if axis == "halves":
            return len(chains) == 1 and _part(*chains) is not None
        bounds, outputs = list(map(bound, chains)), sizes(self.result)[_place(axis, self.halves)]
        if len(chains) == 1:
            return (bounds[0] or 0) <= (outputs if isinstance(outputs, int) else _MOST_GATHERED) or all(
                selection.span for chain in chains for selection in chain
            )
        total = sum(most or 0 for most in bounds)
        if None in bounds or (isinstance(outputs, int) and total > outputs):
            return False
        return surely(is_narrow(self.transform.lengths[axis], total, total, total))

    def _meeting(self, demand: Demand) -> Transform:
        transform, chains = self.transform, demand.chains
        bins = {a: _bins(chain, transform.outputs(a)) for a, chain in chains.items() if isinstance(a, int)}
        part = _part(chains["halves"]) if "halves" in chains else None
        return replace(transform, bins=bins, part=part, factor=demand.factor)

    def _input(self, readers: Readers) -> _Input:
        parts, halves, factor, finder = list(self.signal), self.signal_halves, 1.0, Finder(readers)
        while len(parts) == 1 and (move := move_of(parts[0])) and move.factor:
            if len(data_readers(parts[0], readers)) > 1:
                break
            finder.replaced.append(parts[0])
            parts, factor = list(move.operands), factor * move.factor
        axes = tuple(_place(axis, halves) for axis in self.transform.lengths)
        if len(parts) == 1:
            blocks, packed_axes = finder.blocks(parts[0], axes), axes
        else:
            halves = min(axes)
            blocks = finder.joined(parts, axes, partial(stack, axis=halves))
            packed_axes = tuple(axis + 1 for axis in axes)
        is_sparse = bool(blocks.cells) and is_useful(blocks, axes)

        def build(transform: Transform) -> tuple[Transform, Signal]:
            transform = replace(transform, factor=transform.factor * factor)
            if not is_sparse and len(parts) == 2:
                return transform, Complex(*parts)
            x = parts[0]
            if is_sparse:
                counts = [length(x, axis) for axis in axes]
                chains = [tuple(blocks.chains(index)) for index in range(len(axes))]
                given = zip(transform.lengths, chains, counts, strict=True)
                points = {axis: _points(runs, count) for axis, runs, count in given if any(runs)}
                transform, x = replace(transform, points=points), blocks.compact(packed_axes, counts)
            return transform, x if halves is None else Complex.from_packed(x, halves)

        return _Input(build, finder.replaced if is_sparse or factor != 1 else ())

    def _filter(self, readers: Readers) -> "tuple[_Site, Filter] | None":
        """Of two spectra that are multiplied, the larger is the one that is filtered."""
        sites = [site for x in upstream(self.signal[0]) if isinstance(site := reconsidering(x), _Site)]
        for site in sorted(dict.fromkeys(sites), key=lambda site: -site.result.ndim):
            is_packed_alike = len(self.signal) == 2 or self.signal_halves == site.halves
            if site.halves is not None and is_packed_alike:
                between = Filter(self.signal, site.result, site.halves)
                if between.is_alone(readers):
                    return site, between
        return None


def _place(axis: int, halves: int | None) -> int:
    return axis + (halves is not None and halves <= axis)


def _part(chain: Chain) -> int | None:
    """The half that it picks, if that is just one."""
    picked = positions(chain, 2)
    return next((half for half in (0, 1) if sizes(picked) == [1] and surely(picked == half)), None)


# Equal arguments give the same object, by which equal steps of several transforms are shared.


@cached
def _bins(chain: Chain, outputs: Dim) -> Bins:
    return Bins(positions(chain, outputs), bound(chain))


@cached
def _points(chains: tuple[Chain, ...], count: Dim) -> Points:
    bounds = [most for most in map(bound, chains) if most is not None]
    is_prefix = len(chains) == 1 and all(selection.span and selection.span[0] == 0 for selection in chains[0])
    runs = () if is_prefix else tuple(positions(chain, count) for chain in chains)
    return Points(runs, count, sum(bounds) if len(bounds) == len(chains) else None)
