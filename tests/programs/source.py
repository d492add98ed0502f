"""A Python function under construction. Each new line is run at once, so that the next can suit it."""

import math
import random
import warnings
from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_MAX_ELEMENTS, _MAX_RANK = 3000, 5
_FILLS = ("fill_", "zero_")
IMPORTS = {"torch": torch, "math": math, "F": torch.nn.functional}


class Unfit(Exception):
    """The step does not suit the values that there are."""


class Undefined(Exception):
    """PyTorch does not raise here, but its result depends on the order in which a kernel goes."""


def require(condition):
    if not condition:
        raise Unfit


class Source:
    def __init__(self, draws: random.Random, feeds):
        """Every line must run on each of the feeds. The first is the example."""
        self.draws, self.feeds, self.lines = draws, feeds, []
        self.runs = [dict(feed) for feed in feeds]
        self.definitions = []
        """Helper functions and modules, which come before the program."""

    def pick(self, *options):
        return self.draws.choice(options)

    def chance(self, share):
        return self.draws.random() < share

    def __getitem__(self, name):
        return self.runs[0][name]

    def tensor(self, fits=lambda x: True):
        """The name of one that fits, more often a recent one."""
        names = [name for name, x in self.runs[0].items() if torch.is_tensor(x) and fits(x)]
        require(names)
        return self.draws.choices(names, range(2, len(names) + 2))[0]

    def axis(self, name):
        require(rank := self[name].ndim)
        return self.draws.randrange(-rank, rank)

    def named(self, kind):
        """The names of the Python values of this type."""
        return [name for name, x in self.runs[0].items() if type(x) is kind]

    def fresh(self, letter="v"):
        return f"{letter}{len(self.lines)}"

    def trial(self, line, definition=""):
        """The variables after this further line, for each feed."""
        try:
            runs = [_run([*self.definitions, definition], [*self.lines, line], feed) for feed in self.feeds]
        except Exception as error:  # PyTorch's errors share no base class.
            raise Unfit from error
        for name, x in runs[0].items():
            if torch.is_tensor(x):
                require(x.numel() <= _MAX_ELEMENTS and x.ndim <= _MAX_RANK)
                require(all(name in run and run[name].ndim == x.ndim for run in runs))
        return runs

    def add(self, line, definition=""):
        self.runs = self.trial(line, definition)
        self.lines.append(line)
        self.definitions += [definition] if definition else []

    def text(self, *ending):
        lines = "\n".join([*self.lines, *ending]).splitlines()
        program = "\n    ".join([f"def program({', '.join(self.feeds[0])}):", *lines])
        return "\n\n".join([*self.definitions, program]) + "\n"


@contextmanager
def refusing_deprecated():
    """PyTorch only warns of some writes, as to an `out` of another shape or to an expanded tensor."""
    with warnings.catch_warnings(action="always", record=True) as seen:
        yield
    if seen:
        raise Undefined(seen[0].message)


def _run(definitions, lines, feed):
    """The variables, but for those of a loop or a side, whose names start with an underscore."""
    names, module = {name: x.clone() for name, x in feed.items()}, dict(IMPORTS)
    with refusing_deprecated():
        exec("\n".join(definitions), module)
        exec("\n".join(lines), module, names)
    return {name: x for name, x in names.items() if not name.startswith("_")}


class DefinedWrites(TorchDispatchMode):
    """Raises `Undefined` at a write whose target is resized, or overlaps itself or part of an operand."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
            target, *others = [x for x in tree_leaves([kwargs.get("out"), args]) if torch.is_tensor(x)]
            places = _addresses(target)
            if "out" in kwargs and not target.numel():
                raise Undefined
            if places.unique().numel() < places.numel() and func.overloadpacket.__name__ not in _FILLS:
                raise Undefined
            is_pointwise = torch.Tag.pointwise in func.tags or func is torch.ops.aten.copy_.default
            for other in map(_addresses, others):
                is_shared = torch.isin(other.flatten(), places.flatten()).any()
                if is_shared and not (is_pointwise and other.equal(places)):
                    raise Undefined
        return func(*args, **kwargs)


def _addresses(x):
    offsets = torch.arange(x.untyped_storage().nbytes() // x.itemsize) * x.itemsize
    return offsets.as_strided(x.shape, x.stride(), x.storage_offset()) + x.untyped_storage().data_ptr()
