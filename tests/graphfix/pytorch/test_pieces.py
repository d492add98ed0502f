import pytest
import torch

from .support import check, is_right


def written(x):
    x = x * 2
    x.chunk(2)[0].add_(1)
    return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.chunk(3)[0],
        lambda x: x.chunk(3)[1],
        lambda x: torch.chunk(x, 3, dim=0)[-1],
        lambda x: x.split(2)[-1],
        lambda x: torch.split(x, 2)[2],
        lambda x: x.split((x.shape[0] + 1) // 2, 0)[1],
        lambda x: x.unbind(0)[-2],
        written,
    ],
)
def test_one_piece_is_right_wherever_there_is_one(function):
    model = check(function, torch.randn(6, 2), axes=[0], strict=True)
    for x in (torch.randn(n, 2) for n in range(10)):
        try:
            function(x)
        except (IndexError, RuntimeError):
            assert not is_right(model, function, x)
        else:
            assert is_right(model, function, x)
