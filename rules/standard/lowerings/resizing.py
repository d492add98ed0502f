"""Resize, for the devices that have it only for the height and width of images, or not at all."""

from collections.abc import Sequence
from typing import Any

from graphfix.language import Dim, Tensor, is_native, lowering, op, surely

from ...common.constraints import NaturalDim
from ...sampling.resizing import resized_axes, scaled
from ...tensors.shapes import volume


@lowering("Resize", cost=1)
def as_images(
    x: Tensor,
    roi: Sequence[Tensor] = (),
    scales: Sequence[float] = (),
    sizes: Sequence[NaturalDim] = (),
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    **options: Any,
) -> Tensor | None:
    """Two axes at a time as the last ones of a 4-D tensor, by `scales` or `sizes` as the target has them."""
    is_crop = options.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    amounts = _amounts(x, scales, sizes, axes)
    is_rounded = not x.is_floating and options.get("mode", "nearest") != "nearest" and len(amounts) > 2
    if is_crop or is_rounded or (sizes and keep_aspect_ratio_policy != "stretch"):
        return None
    changed = sorted(amounts)
    for pair in (changed[max(end - 2, 0) : end] for end in range(len(changed), 0, -2)):
        if (resized := _as_image(x, {axis: amounts[axis] for axis in pair}, options)) is None:
            return None
        x = resized
    return x


@lowering("Resize", cost=3)
def by_repeating(
    x: Tensor,
    roi: Sequence[Tensor] = (),
    scales: Sequence[float] = (),
    sizes: Sequence[NaturalDim] = (),
    *,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    **_: Any,
) -> Tensor | None:
    """To the nearest element by whole factors: an Expand along a new axis behind each one."""
    if coordinate_transformation_mode == "asymmetric":
        repeats = nearest_mode == "floor"
    else:
        repeats = coordinate_transformation_mode.endswith("half_pixel") and nearest_mode.startswith("round")
    if mode != "nearest" or not repeats or (sizes and keep_aspect_ratio_policy != "stretch"):
        return None
    for axis, amount in _amounts(x, scales, sizes, axes).items():
        if (factor := _whole_factor(x.shape[axis], amount)) is None:
            return None
        x = x.unsqueeze(axis + 1).expand(factor, *[1] * (x.ndim - axis - 1)).flatten(axis, axis + 1)
    return x


def _amounts(
    x: Tensor, scales: Sequence[float], sizes: Sequence[Dim], axes: Sequence[int]
) -> dict[int, float | Dim]:
    """For each axis that may change, its scale as a float, or its size."""
    given: Sequence[float | Dim] = sizes or scales
    pairs = zip(resized_axes(x, axes, len(given)), given, strict=True)
    return {axis: n for axis, n in pairs if not surely(n == (x.shape[axis] if sizes else 1))}


def _whole_factor(length: Dim, amount: float | Dim) -> int | None:
    if isinstance(amount, float):
        return int(amount) if amount.is_integer() and amount > 0 else None
    if isinstance(length, int) and isinstance(amount, int):
        return amount // length if length and amount and not amount % length else None
    return next((factor for factor in (2, 3, 4, 8) if surely(amount == length * factor)), None)


def _as_image(x: Tensor, amounts: dict[int, float | Dim], options: dict[str, Any]) -> Tensor | None:
    last = range(x.ndim - 2, x.ndim) if x.ndim > 1 and min(amounts) >= x.ndim - 2 else list(amounts)
    order = [*(axis for axis in range(x.ndim) if axis not in last), *last]
    turned = x.permute(*order)
    head, lengths = turned.shape[: -len(last)], [*[1] * (2 - len(last)), *turned.shape[-len(last) :]]
    image = turned.reshape(*head[:1] or [1], volume(head[1:]), *lengths)
    wanted = [*[None] * (4 - len(last)), *map(amounts.get, last)]
    for form in _spellings(image.shape, wanted):
        if is_native(lambda form=form: op.Resize(image, **form, **options)):  # type: ignore[misc]
            y: Tensor = op.Resize(image, **form, **options)
            return y.reshape(*head, *y.shape[-len(last) :]).permute(*map(order.index, range(x.ndim)))
    return None


def _spellings(shape: Sequence[Dim], amounts: Sequence[float | Dim | None]) -> list[dict[str, Any]]:
    """As it is given, and the other way if the factors are whole, since both then mean the same."""
    pairs = list(zip(shape, amounts, strict=True))
    factors = [1 if n is None else _whole_factor(length, n) for length, n in pairs]
    if any(isinstance(n, float) for n in amounts):
        given: dict[str, Any] = {"scales": [1.0 if n is None else n for n in amounts]}
        other: dict[str, Any] = {
            "sizes": [scaled(n, float(k or 1)) for n, k in zip(shape, factors, strict=True)]
        }
    else:
        given = {"sizes": [length if n is None else n for length, n in pairs]}
        other = {"scales": [float(factor or 1) for factor in factors]}
    return [given] if None in factors else [given, other]
