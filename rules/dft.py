"""The three transforms along one axis that all of `torch.fft` stands on, each as one MatMul.

The real and imaginary parts sit inside the MatMul as an axis of 2, beside the axis that is transformed,
and a middle axis is multiplied from the left. So a chain of transforms moves no data between its MatMuls.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import mul

from graphfix.language import Complex, Dim, Tensor, arange, op, stack, surely, where


def real_to_complex(x: Tensor, axis: int, n: Dim, bins: Dim, sign: int, scale: Tensor) -> Complex:
    """The first `bins` bins of the length-`n` transform with the kernel exp(sign·2πi·jk/n)."""
    x = _at_most(x, axis, n)
    matrix = _kernel(_roots(n, sign, scale), n, x.shape[axis], bins)
    return Complex.from_packed(_contract(x, axis, matrix.permute(0, 2, 1), 1), axis)


def complex_to_complex(z: Complex, axis: int, n: Dim, sign: int, scale: Tensor, pack_after: bool) -> Complex:
    """`pack_after` leaves the axis of 2 behind `axis` rather than before it, ready for a later axis."""
    x, after = _beside(z, axis, n)
    cos, sin = _roots(n, sign, scale).moveaxis(1, 0)
    rotations = stack([cos, sin, -sin, cos], 1).unflatten(1, 2, 2)
    matrix = _kernel(rotations, n, x.shape[axis + (not after)], n)
    matrix = matrix.permute(*((0, 2) if after else (2, 0)), *((1, 3) if pack_after else (3, 1)))
    return Complex.from_packed(_contract(x, axis, matrix, 2), axis + pack_after)


def complex_to_real(z: Complex, axis: int, n: Dim, sign: int, scale: Tensor) -> Tensor:
    """The transform of the Hermitian signal whose first half is `z`."""
    x, after = _beside(z, axis, n // 2 + 1)
    bins = x.shape[axis + (not after)]
    mirrored = where(2 * arange(bins) % n == 0, 1, 2).to(scale.dtype)  # All but the DC and Nyquist bins.
    matrix = _kernel(_roots(n, -sign, scale), n, bins, n) * mirrored[:, None, None]
    return _contract(x, axis, matrix.permute(*((0, 2) if after else (2, 0)), 1), 2)


def _roots(n: Dim, sign: int, scale: Tensor) -> Tensor:
    """scale·exp(sign·2πi·t/n) for t below n, as [n, 2], with exact zeros on the axes."""
    t = arange(n)
    angle = where(2 * t > n, t - n, t).to(scale.dtype) * (sign * 2 * math.pi) / n
    cos = where(4 * t % (2 * n) == n, 0, op.Cos(angle))
    sin = where(2 * t % n == 0, 0, op.Sin(angle))
    return stack([cos, sin], 1) * scale


def _kernel(table: Tensor, n: Dim, rows: Dim, columns: Dim) -> Tensor:
    """table[jk mod n]. Reducing the phase in integers keeps the error at rounding for any n."""
    return table.take(arange(rows)[:, None] * arange(columns) % n, 0)


def _beside(z: Complex, axis: int, n: Dim) -> tuple[Tensor, bool]:
    """`z` packed next to `axis` and cut to `n` along it, and whether the axis of 2 comes after."""
    after = z.packed_axis == axis + 1
    return _at_most(z.packed(axis + after), axis + (not after), n), after


def _at_most(x: Tensor, axis: int, n: Dim) -> Tensor:
    """A shorter signal needs no padding: the matrix just has fewer rows."""
    return x if surely(x.shape[axis] <= n) else x.narrow(axis, 0, n)


def _contract(x: Tensor, axis: int, matrix: Tensor, count: int) -> Tensor:
    """Contract `count` axes of `x`, from `axis` on, with the first of `matrix`. Its others replace them."""
    lead, trail = x.shape[:axis], x.shape[axis + count :]
    inner, outer = _product(matrix.shape[:count]), _product(matrix.shape[count:])
    flat = matrix.reshape(inner, outer)
    if surely(_product(trail) == 1):
        result = x.reshape(*lead, inner) @ flat
    else:
        result = flat.transpose(0, 1) @ x.reshape(*lead, inner, _product(trail))
    return result.reshape(*lead, *matrix.shape[count:], *trail)


def _product(sizes: Sequence[Dim]) -> Dim:
    return reduce(mul, sizes) if sizes else 1
