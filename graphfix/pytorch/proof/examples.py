"""Making more examples from one: other values, and other sizes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import torch

from ..arguments import Example

Sizes: TypeAlias = Mapping[int, int]
"""New lengths, by axis."""

# Odd lengths find most faults. Many networks take only multiples of their stride.
_GROWTHS: list[Callable[[int, int], int]] = [
    lambda n, rank: n + 1 + rank if n < 8 else n + n // 8 + 2 * rank | 1,
    lambda n, rank: n + 1 if n < 8 else n + 8 * (1 + rank),
    lambda n, rank: n + 1 if n < 8 else n + 32,
    lambda n, rank: max(2 * n, 2),
    lambda n, rank: max(n // 2, 1),
]


def resized(x: torch.Tensor, sizes: Sizes) -> torch.Tensor:
    """With its slices repeated, so that indices and flags stay valid."""
    for axis, size in sizes.items():
        if x.shape[axis] == 0:
            x = x.new_zeros([*x.shape[:axis], size, *x.shape[axis + 1 :]])
        x = x.index_select(axis, torch.arange(size, device=x.device) % max(x.shape[axis], 1))
    return x


def other_sizes(example: Example, axes: Sequence[Mapping[int, str]], varied: set[str]) -> Iterator[Example]:
    """The example with these dynamic axes changed, in ever more cautious ways."""
    inputs = list(example.inputs.values())
    large = [
        label
        for x, labels in zip(inputs, axes, strict=True)
        for axis, label in labels.items()
        if x.shape[axis] >= 8
    ]
    ranks = {label: rank for rank, label in enumerate(dict.fromkeys(large))}
    tried = {tuple(x.shape for x in inputs)}
    for grow in _GROWTHS:
        sizes = [
            {
                axis: grow(x.shape[axis], ranks.get(label, 0))
                for axis, label in labels.items()
                if label in varied
            }
            for x, labels in zip(inputs, axes, strict=True)
        ]
        others = list(map(resized, inputs, sizes))
        if (shapes := tuple(x.shape for x in others)) not in tried:
            tried.add(shapes)
            yield example.with_inputs(others)


def random_floats(example: Example, seed: int, signed: bool = False, least: int = 1) -> Example:
    """Fresh values for each float input of at least so many elements, on the scale of the example's."""
    generator = torch.Generator().manual_seed(seed)

    def fresh(x: torch.Tensor) -> torch.Tensor:
        if not (x.is_floating_point() or x.is_complex()) or x.numel() < least:
            return x
        finite = x.detach().isfinite()
        values = x.detach()[finite].cpu().to(torch.complex128 if x.is_complex() else torch.float64)
        if signed or x.is_complex() or bool((values < 0).any()):
            scale = float(values.abs().square().mean().sqrt().nan_to_num()) or 1
            new = torch.randn(x.shape, generator=generator, dtype=values.dtype) * scale
        else:
            low, high = (float(values.min()), float(values.max())) if values.numel() else (0, 0)
            low, high = (low, high) if low < high else (0, high or 1)
            new = low + (high - low) * torch.rand(x.shape, generator=generator, dtype=values.dtype)
        return torch.where(finite, new.to(x), x.detach())  # An infinity is there for a reason, as in a mask.

    return example.with_inputs(list(map(fresh, example.inputs.values())))


def variations(example: Example) -> Iterator[Example]:
    """Examples that are likely to take other branches. Flags change first."""
    inputs = [x.detach() for x in example.inputs.values()]
    options = {
        index: _other_values(inputs[index])
        for index in sorted(range(len(inputs)), key=lambda i: inputs[i].numel())
    }
    for step in range(max(map(len, options.values()), default=0)):
        for index, values in options.items():
            if step < len(values) and not torch.equal(other := values[step](), inputs[index]):
                yield example.with_inputs([*inputs[:index], other, *inputs[index + 1 :]])
    yield from (random_floats(example, seed, signed=True) for seed in range(10, 16))


def other_flags(example: Example) -> Iterator[Example]:
    """With one integer input of a single element changed."""
    inputs = list(example.inputs.values())
    for step in (1, 2, -1):
        for index, x in enumerate(inputs):
            if x.numel() == 1 and x.dtype in (torch.int32, torch.int64) and int(x) + step > 0:
                yield example.with_inputs([*inputs[:index], x + step, *inputs[index + 1 :]])


def _other_values(x: torch.Tensor) -> list[Callable[[], torch.Tensor]]:
    def filled(value: float) -> Callable[[], torch.Tensor]:
        return lambda: torch.full_like(x, value)

    if x.dtype == torch.bool:
        return [lambda: ~x, filled(True), filled(False)]
    if not (x.is_floating_point() or x.is_complex()):
        return [filled(value) for value in (0, 1, 2, 3, -1, 4, 100) if value >= 0 or x.is_signed()]
    return [
        lambda: -x,
        filled(0),
        lambda: x.abs().to(x) + 1,
        lambda: -x.abs().to(x) - 1,
        lambda: x * 100,
        lambda: x / 100,
        filled(1),
        filled(100),
    ]
