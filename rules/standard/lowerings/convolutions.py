"""Convolutions by simpler ones, and by products."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphfix.language import Dim, Refusal, Tensor, cat, check, derived, lowering, op, stack, surely

from ...common.checks import check_lengths
from ...common.constraints import Positive
from ...layers.patches import standard_col2im
from ...tensors.shapes import volume
from ..windows import AutoPad, Geometry, Images, padded

_MAX_GROUPS = 32
_MAX_WASTE = 8
"""How many times the needed work a convolution over inserted zeros may take."""


@lowering("Conv", cost=1)
def in_two_dimensions(
    x: Images, w: Images, bias: Tensor | None = None, *, group: Positive = 1, **attributes: Any
) -> Tensor | None:
    """1-D by 2-D. Of more axes, the first goes into the batch, and its taps into the channels."""
    (geometry := _geometry(w, attributes)).check(x)
    if x.ndim == 3:
        w = _rearranged(w, lambda w: w.reshape(*w.shape[:2], 1, w.shape[2]))
        y: Tensor = op.Conv(x.unsqueeze(2), w, bias, group=group, **_along(geometry, None, 0))
        return y.squeeze(2)
    if x.ndim == 4:
        return None
    depth = geometry.axes(x)[0]
    taps = [tap.transpose(1, 2) for tap in depth.slices(padded(x, [depth]))]
    planes = stack([tap.flatten(0, 1) for tap in taps], 2).flatten(1, 2)
    w = _rearranged(w, lambda w: w.reshape(w.shape[0], w.shape[1] * w.shape[2], *w.shape[3:]))
    flat: Tensor = op.Conv(planes, w, bias, group=group, **_along(geometry, *range(1, x.ndim - 2)))
    return flat.unflatten(0, *taps[0].shape[:2]).transpose(1, 2)


@lowering("Conv", cost=1)
def of_padded(
    x: Images, w: Images, bias: Tensor | None = None, *, group: Positive = 1, **attributes: Any
) -> Tensor | None:
    """A Pad, and a Conv without padding."""
    geometry = _geometry(w, attributes)
    if not any(geometry.pads) and geometry.auto_pad == "NOTSET":
        return None
    rest = {name: value for name, value in attributes.items() if name not in ("pads", "auto_pad")}
    y: Tensor = op.Conv(padded(x, geometry.axes(x)), w, bias, group=group, **rest)
    return y


@lowering("Conv", cost=3)
def by_group(
    x: Images, w: Images, bias: Tensor | None = None, *, group: Positive = 1, **attributes: Any
) -> Tensor | None:
    """A Conv for each group."""
    if not 1 < group <= _MAX_GROUPS:
        return None
    inputs, outputs = w.shape[1], w.shape[0] // group

    def part(index: int) -> Tensor:
        rows = slice(index * outputs, (index + 1) * outputs)
        own = _rearranged(w, lambda w: w[rows]), None if bias is None else bias[rows]
        result: Tensor = op.Conv(x.narrow(1, index * inputs, inputs), *own, **attributes)
        return result

    return cat(list(map(part, range(group))), 1)


@lowering("Conv", cost=5)
def by_products(
    x: Images, w: Images, bias: Tensor | None = None, *, group: Positive = 1, **attributes: Any
) -> Tensor:
    """A MatMul of the weights with a strided Slice for each tap."""
    axes = _geometry(w, attributes).axes(x)
    y = padded(x, axes)
    for sliding in axes:  # Each axis's taps go behind the channel, as they stand in the weight.
        y = stack(sliding.slices(y), 2).flatten(1, 2) if sliding.size > 1 else sliding.slices(y)[0]
    batch, _, *sizes = y.shape
    rows = _rearranged(w, lambda w: w.reshape(group, w.shape[0] // group, volume(w.shape[1:])))
    product = rows @ y.reshape(batch, group, rows.shape[2], volume(sizes))
    return _biased(product.reshape(batch, w.shape[0], *sizes), bias)


class _Spread:
    """A ConvTranspose: the whole sum of its shifted kernels, and what it leaves off at each end."""

    def __init__(
        self,
        x: Tensor,
        w: Tensor,
        *,
        group: int = 1,
        kernel_shape: Sequence[int] = (),
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        output_padding: Sequence[int] = (),
        output_shape: Sequence[int] = (),
        auto_pad: AutoPad = "NOTSET",
    ) -> None:
        self.rank = rank = x.ndim - 2
        self.group, self.kernel = group, kernel_shape or list(map(int, w.shape[2:]))
        self.strides, self.dilations = strides or [1] * rank, dilations or [1] * rank
        pads, extra = pads or [0] * 2 * rank, output_padding or [0] * rank
        check_lengths(rank, kernel=self.kernel, strides=self.strides, dilations=self.dilations, padding=extra)
        check_lengths(2 * rank, pads=pads)
        check(min(group, *self.kernel, *self.strides, *self.dilations) > 0, "its sizes must be positive")
        self.spans = [(size - 1) * step + 1 for size, step in zip(self.kernel, self.dilations, strict=True)]
        self.whole = [(x.shape[2 + i] - 1) * self.strides[i] + self.spans[i] for i in range(rank)]
        self.crops: list[tuple[Dim, Dim]] = []
        for i in range(rank):
            before: Dim = pads[i] if auto_pad == "NOTSET" else 0
            total: Dim = before + pads[rank + i] if auto_pad == "NOTSET" else 0
            if output_shape:
                total = self.whole[i] + extra[i] - output_shape[i - rank]
                before = _half(total * (total > 0), auto_pad)
            elif auto_pad.startswith("SAME"):
                if (total := self.spans[i] + extra[i] - self.strides[i]) < 0:
                    raise Refusal(
                        "ONNX and onnxruntime disagree on `auto_pad` for a stride beyond the kernel"
                    )
                before = _half(total, auto_pad)
            self.crops.append((before, total - before - extra[i]))

    def cropped(self, y: Tensor, bias: Tensor | None) -> Tensor:
        """The result, from the whole sum."""
        pads = [-crop[end] for end in (0, 1) for crop in ((0, 0), (0, 0), *self.crops)]
        if all(surely(n <= 0) and isinstance(n, int) for n in pads):
            return _biased(y[:, :, *(slice(a, -b or None) for a, b in self.crops)], bias)
        return _biased(op.Pad(y, pads), bias)


def _half(total: Dim, auto_pad: AutoPad) -> Dim:
    return total // 2 if auto_pad == "SAME_UPPER" else total - total // 2


@lowering("ConvTranspose", cost=1)
def transposed_in_two_dimensions(
    x: Images, w: Images, bias: Tensor | None = None, **attributes: Any
) -> Tensor | None:
    """1-D by 2-D."""
    if x.ndim != 3:
        return None
    for name, value in attributes.items():
        if name == "pads":
            attributes[name] = [n for width in value for n in (0, width)]
        elif isinstance(value, list):
            attributes[name] = [int(name != "output_padding"), *value[-1:]]
    w = _rearranged(w, lambda w: w.reshape(*w.shape[:2], 1, w.shape[2]))
    y: Tensor = op.ConvTranspose(x.unsqueeze(2), w, bias, **attributes)
    return y.squeeze(2)


@lowering("ConvTranspose", cost=1)
def transposed_uncropped(
    x: Images, w: Images, bias: Tensor | None = None, **attributes: Any
) -> Tensor | None:
    """A plain ConvTranspose, cut or padded to size."""
    if attributes.keys().isdisjoint(("pads", "output_padding", "output_shape", "auto_pad")):
        return None
    spread = _Spread(x, w, **attributes)
    y = op.ConvTranspose(x, w, group=spread.group, strides=spread.strides, dilations=spread.dilations)
    return spread.cropped(y, bias)


@lowering("ConvTranspose")
def transposed_by_phases(
    x: Images, w: Images, bias: Tensor | None = None, **attributes: Any
) -> Tensor | None:
    """If the strides divide the kernel: a Conv with a channel for each place within a stride, interleaved."""
    spread = _Spread(x, w, **attributes)
    if set(spread.dilations) != {1} or np.remainder(spread.kernel, spread.strides).any():
        return None
    rank, group, strides = spread.rank, spread.group, spread.strides
    taps = [size // stride for size, stride in zip(spread.kernel, strides, strict=True)]
    inputs, outputs = w.shape[0] // group, w.shape[1]

    def by_phase(w: Any) -> Any:
        split = w.reshape(
            group, inputs, outputs, *(n for pair in zip(taps, strides, strict=True) for n in pair)
        )
        turned = _permuted(split, 0, 2, *range(4, 3 + 2 * rank, 2), 1, *range(3, 3 + 2 * rank, 2))
        return _flipped(turned.reshape(group * outputs * volume(strides), inputs, *taps), rank)

    y = op.Conv(x, _rearranged(w, by_phase), group=group, pads=[n - 1 for n in taps] * 2)
    for axis, stride in reversed(list(enumerate(strides, 2))):
        if stride > 1:
            y = y.unflatten(1, y.shape[1] // stride, stride).moveaxis(2, axis + 1).flatten(axis, axis + 1)
    return spread.cropped(y, bias)


@lowering("ConvTranspose", cost=3)
def transposed_over_zeros(
    x: Images, w: Images, bias: Tensor | None = None, **attributes: Any
) -> Tensor | None:
    """For short strides: a Conv with the flipped kernel, over the input with zeros between its elements."""
    spread = _Spread(x, w, **attributes)
    if np.prod(spread.strides) > _MAX_WASTE:
        return None
    group, inputs, outputs = spread.group, w.shape[0] // spread.group, w.shape[1]

    def turned(w: Any) -> Any:
        swapped = _permuted(w.reshape(group, inputs, outputs, volume(spread.kernel)), 0, 2, 1, 3)
        return _flipped(swapped.reshape(group * outputs, inputs, *spread.kernel), spread.rank)

    for axis, stride in enumerate(spread.strides, 2):
        if stride > 1:
            x = x.unsqueeze(axis + 1).pad(axis + 1, 0, stride - 1).flatten(axis, axis + 1)
            x = x[*(slice(None),) * axis, : 1 - stride]
    pads = [span - 1 for span in spread.spans] * 2
    y = op.Conv(x, _rearranged(w, turned), group=group, dilations=spread.dilations, pads=pads)
    return spread.cropped(y, bias)


@lowering("ConvTranspose", cost=4)
def transposed_by_patches(x: Images, w: Images, bias: Tensor | None = None, **attributes: Any) -> Tensor:
    """A MatMul for each element's patch, and the shifted sum of those."""
    spread = _Spread(x, w, **attributes)
    group, inputs, width = spread.group, w.shape[0] // spread.group, volume(w.shape[1:])
    rows = _rearranged(w, lambda w: _permuted(w.reshape(group, inputs, width), 0, 2, 1))
    patches = (rows @ x.reshape(x.shape[0], group, inputs, volume(x.shape[2:]))).flatten(1, 2)
    # Not op.Col2Im, since onnxruntime's is wrong for dilations unless it has 2 axes.
    y = standard_col2im(
        patches, spread.whole, spread.kernel, strides=spread.strides, dilations=spread.dilations
    )
    return spread.cropped(y, bias)


def _geometry(w: Tensor, attributes: dict[str, Any]) -> Geometry:
    kernel: Any = attributes.get("kernel_shape") or list(map(int, w.shape[2:]))
    return Geometry(**attributes | {"kernel_shape": kernel})


def _along(geometry: Geometry, *indices: int | None) -> dict[str, Any]:
    return {name: value for name, value in geometry.along(*indices).items() if value is not None}


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.unsqueeze(*range(1, y.ndim - 1))


def _rearranged(w: Tensor, function: Callable[[Any], Any]) -> Tensor:
    """By a function of arrays and tensors alike. A weight of any size stays a constant, as devices need."""
    result = derived(function, w)
    return function(w) if result is None else result


def _permuted(w: Any, *axes: int) -> Any:
    return w.permute(*axes) if isinstance(w, Tensor) else w.transpose(axes)


def _flipped(w: Any, rank: int) -> Any:
    return w[..., *[slice(None, None, -1)] * rank]
