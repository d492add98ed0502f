"""From a seed: a program, its example, other inputs, and an opset."""

import linecache
import random
from contextlib import suppress
from typing import NamedTuple

import torch

from . import control, steps
from .source import IMPORTS, Source, Unfit

_OPSETS = (10, 11, 12, 13, 14, 16, 17, 18, 20, 21)
_TYPES = (*[torch.float32] * 5, *[torch.int64] * 4, torch.bool, torch.bool, torch.int32, torch.float64)
_LENGTHS = [(2, 3, 4, 5, 6, 7), (2, 3), (1, 1, 2, 4), (1, 3, 5), (1,), (0, 2, 3), (0, 1), (3, 4, 8, 9)]


class Case(NamedTuple):
    text: str
    axes: dict[str, str]
    """For each input, a letter for each axis."""
    feeds: list[dict[str, torch.Tensor]]
    """The first is the example."""
    opset: int

    def function(self):
        """With a source that `inspect` finds, as a user's has."""
        name, names = f"program_{abs(hash(self.text))}.py", {**IMPORTS, "__name__": __name__}
        linecache.cache[name] = len(self.text), None, self.text.splitlines(keepends=True), name
        exec(compile(self.text, name, "exec"), names)
        return names["program"]

    def __str__(self):
        example = self.feeds[0]
        inputs = (f"# {n}: {x.dtype}, {self.axes[n]!r} = {list(x.shape)}" for n, x in example.items())
        return "\n".join([f"# opset {self.opset}", *inputs, self.text])


def make_case(seed, branches=True):
    draws = random.Random(seed)
    first = draws.choice(["a", "ab", "ab", "ab", "aa", "abc", "abc", "abc", "aba", "abcb"])
    others = [draws.choice([first, first, first[1:], first[-1], first[::-1], "c", ""]) for _ in range(2)]
    axes = dict(zip("xyz"[: draws.randint(1, 3)], [first, *others], strict=False))
    types = {name: draws.choice(_TYPES) for name in axes}

    def feed(lengths):
        sizes = {letter: draws.choice(lengths) for letter in "abc"}
        return {name: _values(draws, [sizes[a] for a in axes[name]], types[name]) for name in axes}

    feeds = [feed(draws.choice([(2, 3, 4, 5), (2, 3, 4, 5), (1, 1, 2, 3, 4)])), *map(feed, _LENGTHS)]
    source = Source(draws, feeds[:2])
    weights = steps.EXPRESSIONS | steps.STATEMENTS | (control.STEPS if branches else {})
    for step in draws.choices(list(weights), list(weights.values()), k=draws.randint(3, 9)):
        _add(source, step)
    if source.chance(0.2):
        _add(source, steps.ending)
    names = source.named(torch.Tensor)
    results = [name for name in names if name == names[-1] or source.chance(0.6)]
    early = control.early_return(source, results) if branches and source.chance(0.15) else []
    return Case(source.text(*early, f"return {', '.join(results)},"), axes, feeds, draws.choice(_OPSETS))


def _add(source, step):
    for _ in range(12):
        with suppress(Unfit):
            text = step(source, source.tensor())
            if step in steps.STATEMENTS or step in control.STEPS:
                source.add(*[text] if isinstance(text, str) else text)
            else:
                source.add(f"{source.fresh()} = {text}")
            return


def _values(draws, shape, dtype):
    x = torch.randint(-9, 10, shape, generator=torch.Generator().manual_seed(draws.getrandbits(32)))
    return x > 0 if dtype == torch.bool else x.to(dtype) / 2 if dtype.is_floating_point else x.to(dtype)
