"""Moving elements about."""

from collections.abc import Sequence

from graphfix.language import Complex, Refusal, Tensor, rule


@rule("aten::rot90")
def rot90(x: Tensor | Complex, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor | Complex:
    """Quarter turns, by a flip and a Transpose."""
    if isinstance(x, Complex):
        return Complex(*(_turn(half, k, dims) for half in (x.real, x.imag)))
    return _turn(x, k, dims)


def _turn(x: Tensor, k: int, dims: Sequence[int]) -> Tensor:
    if len(set(map(x.axis, dims))) != 2 or len(dims) != 2:
        raise Refusal("`dims` must be two different axes")
    a, b = dims
    x = x.flip(*[(), (b,), (a, b), (a,)][k % 4])
    return x.transpose(a, b) if k % 2 else x
