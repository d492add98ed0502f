"""Making more examples from one: other values, and other sizes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product, zip_longest
from typing import TypeAlias

import torch

from ..arguments import Example
from ..arrays import has_floats
from ..trees import Path
from .structure import as_boxes, conformed, has_boxes, is_mask, within

Sizes: TypeAlias = Mapping[int, int]
"""New lengths, by axis."""

_FLOAT_CHANGES: list[Callable[[torch.Tensor], torch.Tensor]] = [
    torch.neg,
    torch.zeros_like,
    lambda x: x.abs().to(x) + 1,
    lambda x: -x.abs().to(x) - 1,
    lambda x: x * 100,
    lambda x: x / 100,
    torch.ones_like,
    lambda x: torch.full_like(x, 100),
]


def resized(x: torch.Tensor, sizes: Sizes) -> torch.Tensor:
    """With its slices repeated, so that indices and flags stay valid."""
    for axis, size in sizes.items():
        if x.shape[axis] == 0:
            x = x.new_zeros([*x.shape[:axis], size, *x.shape[axis + 1 :]])
        x = x.index_select(axis, torch.arange(size, device=x.device) % max(x.shape[axis], 1))
    return x


def at_sizes(example: Example, sizes: Sequence[Sizes]) -> Example:
    """With each input resized, and whatever may point into an axis that has shrunk kept inside it."""
    inputs = [x.detach() for x in example.inputs.values()]
    others = list(map(resized, inputs, sizes))
    changes = {(x.shape[axis], n) for x, new in zip(inputs, sizes, strict=True) for axis, n in new.items()}
    for old, new in sorted(changes):
        pairs = zip(example.inputs, others, strict=True)
        others = [
            x if not 0 < new < old or _is_tally(example, path, x) else within(x, old, new)
            for path, x in pairs
        ]
    return example.with_inputs(others)


def random_floats(
    example: Example, seed: int, signed: bool = False, least: float = 1, like: Example | None = None
) -> Example:
    """Fresh values of the same scale and structure, for each float input of at least so many elements.

    `like` is the example that this one is resized from.
    """
    generator = torch.Generator().manual_seed(seed)
    originals = [x.detach() for x in (like or example).inputs.values()]
    is_alone = sum(map(has_floats, originals)) == 1

    def fresh(x: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
        if not has_floats(x := x.detach()) or (original.numel() or x.numel()) < least:
            return x
        values = original[original.isfinite()].cpu().to(torch.complex128 if x.is_complex() else torch.float64)
        if signed or x.is_complex() or bool((values < 0).any()):
            scale = float(values.abs().square().mean().sqrt().nan_to_num()) or 1
            new = torch.randn(x.shape, generator=generator, dtype=values.dtype) * scale
        else:
            low, high = (float(values.min()), float(values.max())) if values.numel() else (0, 0)
            low, high = (low, high) if low < high else (0, high or 1)
            new = low + (high - low) * torch.rand(x.shape, generator=generator, dtype=values.dtype)
        new = new.to(x) if x.is_complex() else conformed(new.to(x), x, original, is_alone)
        return torch.where(x.isfinite(), new, x)  # An infinity is there for a reason, as in a mask.

    return example.with_inputs(list(map(fresh, example.inputs.values(), originals)))


def shuffled(example: Example) -> Example:
    """With the elements of its largest float input in another order, which keeps its sum and its extremes."""
    floats = {path: x.detach() for path, x in example.inputs.items() if has_floats(x)}
    path, x = max(floats.items(), key=lambda item: item[1].numel())
    order = torch.randperm(x.numel(), generator=torch.Generator().manual_seed(0)).to(x.device)
    new = x.flatten()[order].reshape(x.shape)
    return example.with_input(path, new if x.is_complex() else conformed(new, x, x, is_alone=False))


def negative_indices(example: Example) -> Iterator[Example]:
    """With one integer input counting from the end in every other element, which keeps an index in range."""
    inputs = example.inputs
    has_images = any(x.ndim > 3 for x in inputs.values())  # No kernel checks a box's batch index in them.
    per_box = {x.shape[:1] for x in inputs.values() if has_images and has_boxes(x)}
    for path, x in inputs.items():
        is_index = x.dtype in (torch.int32, torch.int64) and not is_mask(x) and x.shape not in per_box
        if is_index and x.numel() and x.min() >= 0 and not _is_tally(example, path, x):
            flips = torch.arange(x.numel(), device=x.device).reshape(x.shape) % 2 == 0
            yield example.with_input(path, torch.where(flips, -1 - x, x))


def variations(example: Example) -> Iterator[Example]:
    """Examples that are likely to take other branches. Flags change first."""
    inputs = sorted(free_inputs(example), key=lambda item: item[1].numel())
    for others in zip_longest(*(_other_values(x.detach()) for _, x in inputs)):
        for (path, x), other in zip(inputs, others, strict=True):
            if other is not None and not torch.equal(other, x):
                yield example.with_input(path, other)
    yield from (random_floats(example, seed, signed=True) for seed in range(10, 16))


def other_flags(example: Example) -> Iterator[Example]:
    """With one integer input of a single element changed."""
    for step, (path, x) in product((1, 2, -1), free_inputs(example)):
        if x.numel() == 1 and x.dtype in (torch.int32, torch.int64) and int(x) + step > 0:
            yield example.with_input(path, x + step)


def free_inputs(example: Example) -> list[tuple[Path, torch.Tensor]]:
    """Those whose values may be varied alone."""
    return [(path, x) for path, x in example.inputs.items() if not _is_tally(example, path, x)]


def _is_tally(example: Example, path: Path, x: torch.Tensor) -> bool:
    """Whether it is a count or a flag in a cache, which only the model can change in step with the rest."""
    return path in example.state.places and not has_floats(x)


def _other_values(x: torch.Tensor) -> Iterator[torch.Tensor]:
    if x.dtype == torch.bool:
        yield from (~x, torch.ones_like(x), torch.zeros_like(x))
    elif x.is_floating_point() or x.is_complex():
        yield from (as_boxes(change(x), x) for change in _FLOAT_CHANGES)
    else:
        yield from (torch.full_like(x, n) for n in (0, 1, 2, 3, -1, 4, 100) if n >= 0 or x.is_signed())
