"""Moving elements about."""

from collections.abc import Sequence

from graphfix.language import Refusal, Tensor, linear, rule


@rule("aten::rot90")
@linear("x")
def rot90(x: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Quarter turns, by a flip and a Transpose."""
    if len(set(map(x.axis, dims))) != 2 or len(dims) != 2:
        raise Refusal("`dims` must be two different axes")
    a, b = dims
    x = x.flip(*[(), (b,), (a, b), (a,)][k % 4])
    return x.transpose(a, b) if k % 2 else x
