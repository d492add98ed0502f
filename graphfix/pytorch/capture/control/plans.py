"""How each branch and loop is to be traced. It is learnt from the traces, which a change makes useless."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from .environment import Path, differences
from .marks import END, Fork, Mark, Reading, Site, Source, Step, merge_points


class Ambition(IntEnum):
    """Each is given up for the one before, if a model does not convert with it."""

    VALUES = 0
    """The sides of a branch on a value run on to the model's return. A branch on a size is frozen."""
    SIZES = 1
    """So do those of a branch on a size."""
    MERGES = 2
    """Sides merge again."""
    LOOPS = 3


@dataclass
class LoopPlan:
    peels: bool = False
    """Whether the first step is unlike the others, as when a sum starts from 0."""
    lists: set[Path] = field(default_factory=set)
    """Those that gain an item in each step."""


@dataclass
class Plans:
    ambition: Ambition = Ambition.LOOPS
    revision: int = 0
    """It is 0 as long as all branches are plain readings, as most models need no more."""
    varying: set[Site] = field(default_factory=set)
    constant: set[Site] = field(default_factory=set)
    """The branches that have come out alike in every run, which stay plain readings."""
    _merges: dict[Site, int] = field(default_factory=dict)
    """The earliest merge point that may serve, by the frames of a site as far as the one that has it."""
    compared: set[Site] = field(default_factory=set)
    """The branches of which both sides have been seen."""
    searching: set[int] = field(default_factory=set)
    """The keys of the forks that are to watch all their merge points."""
    _paths: defaultdict[Hashable, set[Path]] = field(default_factory=lambda: defaultdict(set))
    rigid: defaultdict[Site, set[Path]] = field(default_factory=lambda: defaultdict(set))
    """The numbers that must stay Python's own."""
    loops: dict[Site, LoopPlan | None] = field(default_factory=dict)
    """None for one that has to be unrolled."""
    _revised: dict[Site | None, int] = field(default_factory=dict)
    """The revision at which the plan for a site, or that for all, has last changed."""
    _keys: dict[Hashable, int] = field(default_factory=dict)

    def key(self, *description: Hashable) -> int:
        return self._keys.setdefault(description, len(self._keys) + 1)

    def revise(self, site: Site | None = None) -> None:
        self._revised[site] = self.revision = self.revision + 1

    def lower(self, ambition: Ambition) -> None:
        self.ambition = ambition
        self.revise()

    def is_current(self, marks: Sequence[Mark], revision: int) -> bool:
        """Whether a trace with these marks, begun at that revision, would come out the same now."""
        forks = [mark for mark in marks if isinstance(mark, Fork)]
        readings = [getattr(mark, "reading", mark) for mark in marks if not isinstance(mark, Fork)]
        sites = [None, *(reading.site for reading in readings if isinstance(reading, Reading))]
        is_unchanged = bool(revision) and all(self._revised.get(site, 0) <= revision for site in sites)
        return is_unchanged and all(map(self._is_as_planned, forks))

    def _is_as_planned(self, fork: Fork) -> bool:
        reading = fork.reading
        is_blind = reading.key in self.searching and not fork.looks_ahead
        if not self.forks(reading) or fork.merge < self.first_merge(reading.site) or is_blind:
            return False
        after = fork.changes[fork.merge].after if fork.merge != END else {}
        wanted = {path for path in self.paths(reading, fork.merge) if path in after and after[path].kind}
        return wanted <= set(fork.paths) and self.rigid[reading.site].isdisjoint(fork.numbers)

    def first_merge(self, site: Site) -> int:
        """What is learnt of a function's branch holds for all its callers, which saves traces."""
        return max(self._merges.get(site[:depth], 0) for depth in range(len(site) + 1))

    def _postpone(self, site: Site, point: int) -> None:
        depths = [depth for depth, _ in merge_points(site)]
        frames = site[: depths[point] + 1] if point < len(depths) else site
        self._merges[frames] = max(point, self._merges.get(frames, 0))

    def paths(self, reading: Reading, point: int = 0) -> set[Path]:
        """What a branch changes by this merge point, or what a loop does."""
        known = self._paths[reading.site, point] | self._paths[reading.key, point]
        return known - self.rigid[reading.site]

    def add_paths(self, reading: Reading, paths: Iterable[Path], point: int = 0) -> None:
        """A local is the same one in each layer. What lies in a container, such as a cache, is not."""
        for path in paths:
            self._paths[reading.site if len(path) == 2 else reading.key, point].add(path)

    def may_fork(self, reading: Reading) -> bool:
        is_allowed = self.ambition >= Ambition.SIZES or reading.source >= Source.COUNTS
        is_loop = self._may_repeat(reading) and self.loops.get(reading.site, True)
        return reading.outcome is not None and is_allowed and not reading.is_check and not is_loop

    def forks(self, reading: Reading) -> bool:
        return bool(self.revision) and reading.site not in self.constant and self.may_fork(reading)

    def follow(self, reading: Reading) -> None:
        """It may come out otherwise in another run, but was traced as a plain reading."""
        if self._may_repeat(reading) and reading.site not in self.loops:
            self.loops[reading.site] = LoopPlan()
            self.revise(reading.site)
        elif self.may_fork(reading) and reading.site not in self.varying:
            self.constant.discard(reading.site)
            self.varying.add(reading.site)
            self.revise(reading.site)

    def _may_repeat(self, reading: Reading) -> bool:
        return self.ambition >= Ambition.LOOPS and reading.is_loop

    def reconcile(self, a: Fork, b: Fork) -> int:
        """Two traces of one branch must merge at one point, and give the same paths. Returns that point."""
        site, key, start = a.reading.site, a.reading.key, max(a.merge, b.merge)
        for point in sorted(point for point in a.changes.keys() & b.changes.keys() if point >= start):
            if (paths := differences(a.changes[point], b.changes[point], self.rigid[site])) is not None:
                self.searching.discard(key)
                is_there = a.merge == b.merge == point
                fits = is_there and set(a.paths) == set(b.paths) >= paths
                if not fits:
                    self.add_paths(a.reading, {*paths, *a.paths, *b.paths} if is_there else paths, point)
                break
        else:
            later = max(a.changes.keys() & b.changes.keys() | {start}) + 1
            point = END if start == END or (a.has_seen_all and b.has_seen_all) else later
            fits = a.merge == b.merge == END
            self.searching.update([] if point == END else [key])
        self.compared.update([site] if a.reading.outcome != b.reading.outcome else [])
        self._postpone(site, point)
        self.revision += not fits
        return point

    def give_up(self, reading: Reading) -> None:
        """This loop is unrolled, or the sides of this branch never merge."""
        if reading.outcome is None:
            self.loops[reading.site] = None
        else:
            self._postpone(reading.site, END)
        self.revise(reading.site)

    def stiffen(self, fork: Fork, paths: Sequence[Path]) -> None:
        self.rigid[fork.reading.site].update(paths)
        self.revision += 1

    def retreat(self, marks: Sequence[Mark]) -> bool:
        """Lower the ambition so far that traces with these marks change. Returns whether it could."""
        forks = [mark for mark in marks if isinstance(mark, Fork)]
        used = {
            Ambition.LOOPS: any(isinstance(mark, Step) for mark in marks),
            Ambition.MERGES: any(fork.merge != END for fork in forks),
            Ambition.SIZES: any(fork.reading.source < Source.COUNTS for fork in forks),
        }
        for ambition in (ambition for ambition in used if used[ambition] and ambition <= self.ambition):
            self.ambition = Ambition(ambition - 1)
            return True
        return False
