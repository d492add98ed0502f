"""The formulas of RotaryEmbedding become that operator."""

from collections.abc import Sequence

import numpy as np

from graphfix.language import (
    Refusal,
    Tensor,
    alone,
    either,
    has_operator,
    integers,
    is_constant,
    is_native,
    is_same,
    named,
    op,
    pattern,
    sizes,
    step_of,
)

_MAX_DEPTH = 12


def _pairs(a: Tensor, b: Tensor, axis: Tensor, new: Tensor, shape: Tensor, flag: Tensor) -> Tensor:
    """The two in turn along the last axis."""
    stacked = op.Concat(alone(op.Unsqueeze(a, new)), alone(op.Unsqueeze(b, new)), axis=axis)
    return op.Reshape(alone(stacked), shape, allowzero=flag)


def _joined(
    how: Tensor, a: Tensor, b: Tensor, axis: Tensor, new: Tensor, shape: Tensor, flag: Tensor
) -> Tensor:
    return either(op.Concat(a, b, axis=axis), _pairs(a, b, axis, new, shape, flag), operator=how)


@pattern(
    lambda x, cos, sin, a, b, y, how, axis, new, shape, flag: (
        alone(x * cos) + alone(alone(named(y, _joined(how, alone(-b), a, axis, new, shape, flag))) * sin)
    )
)
def rotary_by_rotated_half(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    a: Tensor,
    b: Tensor,
    y: Tensor,
    how: str,
    axis: int,
    new: Sequence[int] = (),
) -> Tensor | None:
    """x * cos + rotate_half(x) * sin is RotaryEmbedding, if both of a pair surely have the same angle."""
    if not has_operator("RotaryEmbedding"):
        return None
    interleaved = _is_interleaved(how, axis, new)
    if not is_same(_source(a, b, interleaved), x) or sizes(y) != sizes(x):
        return None
    if any(sizes(t)[-1:] != sizes(x)[-1:] or not _is_doubled(t, interleaved) for t in (cos, sin)):
        return None
    half = slice(None, None, 2) if interleaved else slice(a.shape[3])
    return _rotary(x, cos[..., half], sin[..., half], interleaved)


@pattern(
    lambda cos, sin, a, b, y, how, axis, new, shape, flag: named(
        y,
        _joined(
            how,
            alone(alone(a * cos) - alone(b * sin)),
            alone(alone(a * sin) + alone(b * cos)),
            *(axis, new, shape, flag),
        ),
    )
)
def rotary_by_halves(
    cos: Tensor, sin: Tensor, a: Tensor, b: Tensor, y: Tensor, how: str, axis: int, new: Sequence[int] = ()
) -> Tensor | None:
    """Two halves that are turned and joined again are RotaryEmbedding."""
    if not has_operator("RotaryEmbedding"):
        return None
    interleaved = _is_interleaved(how, axis, new)
    x = _source(a, b, interleaved)
    if interleaved and sizes(y) != [*sizes(a * cos)[:3], sizes(x)[3]]:
        return None
    return _rotary(x, cos, sin, interleaved)


def _is_interleaved(how: str, axis: int, new: Sequence[int]) -> bool:
    if how == "Concat" and axis in (3, -1):
        return False
    if how == "Reshape" and axis in (4, -1) and list(new) in ([4], [-1]):
        return True
    raise Refusal("they are not joined along the channels")


def _source(a: Tensor, b: Tensor, interleaved: bool) -> Tensor:
    """The tensor whose channels these two are the halves of, or the even and the odd ones."""
    (x, first), (other, second) = _cut(a), _cut(b)
    width = len(first) + len(second)
    halves = (
        (range(0, width, 2), range(1, width, 2))
        if interleaved
        else (range(width // 2), range(width // 2, width))
    )
    if not is_same(x, other) or (first, second) != halves or len(first) != len(second) or not first:
        raise Refusal("they are not its halves")
    return x[..., :width]


def _cut(part: Tensor) -> tuple[Tensor, range]:
    """The tensor that it is cut from, and which channels of that it has."""
    operator, operands, attributes, output = step_of(part)
    if operator in ("Slice", "Split") and part.ndim == 4:
        width, own = sizes(x := operands[0])[3], sizes(part)[3]
        if isinstance(width, int) and isinstance(own, int):
            if operator == "Split" and attributes["axis"] in (3, -1) and 2 * own == width:
                lengths = (
                    integers(operands[1]) if len(operands) > 1 else [own] * attributes.get("num_outputs", 2)
                )
                if lengths == [own, own]:
                    return x, range(output * own, (output + 1) * own)
            match [integers(operand) for operand in operands[1:]] if operator == "Slice" else None:
                case [[int(start)], [int(stop)], [3 | -1]] | [[int(start)], [int(stop)], [3 | -1], [1]]:
                    return x, range(width)[start:stop]
                case [[int(start)], [int(stop)], [3 | -1], [2]]:
                    return x, range(width)[start:stop:2]
    raise Refusal("it is not a run of channels")


def _is_doubled(x: Tensor, interleaved: bool, axis: int = -1, depth: int = _MAX_DEPTH) -> bool:
    """Whether both of each pair along this axis, which counts from the end, are surely equal."""
    if x.ndim < -axis or not depth:
        return False
    if is_constant(x):
        array = np.moveaxis(x.numpy(), axis, 0)
        return np.array_equal(*((array[::2], array[1::2]) if interleaved else np.array_split(array, 2)))

    def follow(y: Tensor, place: int = axis) -> bool:
        return sizes(y)[place:][:1] == [sizes(x)[axis]] and _is_doubled(y, interleaved, place, depth - 1)

    match step_of(x):
        case "Cos" | "Sin" | "Cast" | "Expand", [y, *_], _, _:
            return follow(y)
        case "Mul" | "Div", operands, _, _:
            return all(follow(y) or y.ndim < -axis or sizes(y)[axis] == 1 for y in operands)
        case "Concat", [y, other], attributes, _ if not interleaved:
            return x.axis(attributes["axis"]) == x.axis(axis) and is_same(y, other)
        case "Transpose", [y], {"perm": order}, _:
            return follow(y, order[axis] - x.ndim)
        case "Slice", [y, _, _, axes, *_], _, _:
            return {axis, x.axis(axis)}.isdisjoint(integers(axes)) and is_constant(axes) and follow(y)
        case "Gather", [y, places], attributes, _ if axis == -1:
            is_along = y.axis(attributes["axis"]) == y.ndim - 1
            return follow(places if is_along else y)
        case "Unsqueeze" | "Squeeze" | "Reshape", [y, *_], _, _ if axis == -1:
            return follow(y) or (interleaved and _has_twins(y))
    return False


def _has_twins(y: Tensor) -> bool:
    """As `repeat_interleave` has them, before it merges its last two axes."""
    kind, operands, *_ = step_of(y)
    is_copy = kind in ("Expand", "Tile") or (kind == "Concat" and len(operands) == 2 and is_same(*operands))
    return is_copy and sizes(y)[-1:] == [2] and sizes(operands[0])[-1:] == [1]


def _rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor | None:
    """Of [batch, heads, tokens, channels], or with the tokens before the heads."""
    if x.dtype not in (np.float32, np.float16) or sizes(cos) != sizes(sin) or not 1 < cos.ndim <= 4:
        return None
    _, second, third, half = [1] * (4 - cos.ndim) + sizes(cos)
    across = 1 if second == 1 else 2
    if (second, third)[across - 1] != 1 or half * 2 != sizes(x)[3]:
        return None
    tables = [t.unsqueeze(*range(4 - t.ndim)) for t in (cos, sin)]
    wider = x.expand(*tables[0].shape[:3], 1)  # The operator broadcasts nothing.
    x = x if sizes(wider) == sizes(x) else wider
    cos, sin = (t.squeeze(across).expand(x.shape[0], x.shape[3 - across], x.shape[3] // 2) for t in tables)
    heads = sizes(x)[across]
    if across == 2 and not (isinstance(heads, int) and heads):
        return None

    def build() -> Tensor:
        if across == 1:
            return op.RotaryEmbedding(x, cos, sin, interleaved=interleaved or None)
        y = op.RotaryEmbedding(x.flatten(2), cos, sin, interleaved=interleaved or None, num_heads=heads)
        return y.reshape(*x.shape)

    return build() if is_native(build) else None
