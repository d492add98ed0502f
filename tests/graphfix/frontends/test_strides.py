import pytest
import torch
import torch.nn.functional as F

import graphfix

from ...support import Wrapper
from ..pytorch.support import assert_same, check, is_right

rand = torch.randn
SIZES = [(4, 6), (5, 9), (3, 4)]


def windows(x):
    """Those of 2 along the last axis, as `unfold` gives them."""
    return x.as_strided((*x.shape[:-1], x.shape[-1] - 1, 2), (*x.stride(), x.stride(-1)))


def written(x):
    y = (x * 2).t()
    y[1:].as_strided((2, 2), (3, 1)).mul_(-1)
    return y


def around(x):
    part = x[1:, 2:]
    return part.as_strided((2,), (part.stride(0),), part.storage_offset() - 1)


FUNCTIONS = {
    "literal": lambda x: (x.as_strided((2, 3), (1, 2), 1), torch.as_strided_copy(x, (), (), 4)),
    "transposed": lambda x: (x.t().as_strided((2, 3), (1, 2)), windows(x.t())),
    "reordered in memory": lambda x: ((x.t() + 1).as_strided((2, 3), (1, 2)), windows(x.t() + 1)),
    "a part": lambda x: (x[1:, -3:].as_strided((2, 2), (3, 1)), x[-2].as_strided((5,), (1,), 0)),
    "with gaps": lambda x: (windows(x[:, 1::2]), windows(x[:, :3].contiguous()), windows(x.narrow(1, 1, 3))),
    "pieces": lambda x: (windows(x[:, :4].chunk(2, 1)[1]), windows(torch.stack([x, -x]).unbind()[1])),
    "moved": lambda x: windows(x[:, 1:].unsqueeze(0).movedim(1, -1).permute(1, 0, 2)),
    "reshaped": lambda x: windows(F.pad(x, (1, 1))[1:].reshape(1, -1)),
    "turned and reshaped": lambda x: (windows(x.t().unsqueeze(0)), windows(x[:, ::2].unflatten(0, (1, -1)))),
    "twice": lambda x: windows(x.as_strided((2, 3), (4, 2), 1)[1]),
    "an offset": around,
    "written": written,
    "scatter": lambda x: (
        torch.as_strided_scatter(x, -x[:2, :2], (2, 2), (4, 1), 1),
        torch.as_strided_scatter(x[1:].t(), -x[0, :2], (2,), (2,)),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_memory_is_addressed_as_in_pytorch(name):
    check(FUNCTIONS[name], *map(rand, SIZES), axes=[0, 1], opset=10 if len(name) % 2 else 17)


@pytest.mark.parametrize("name", ["transposed", "reordered in memory", "a part", "an offset"])
def test_the_strides_of_a_program(name):
    shapes = [(dict.fromkeys([0, 1], torch.export.Dim.DYNAMIC),)]
    program = torch.export.export(Wrapper(FUNCTIONS[name]), (rand(6, 8),), dynamic_shapes=shapes)
    assert_same(graphfix.export(program), FUNCTIONS[name], rand(7, 9))


def test_a_view_beyond_the_memory_fails():
    def function(x):
        return x.as_strided((3, 3), (3, 1))

    assert not is_right(check(function, rand(4, 3), axes=[0]), function, rand(2, 3))


def test_a_layout_that_only_the_example_shows_is_guarded():
    def function(x):
        return (x.t() + 1).as_strided((3,), (1,))

    assert not is_right(check(function, rand(3, 1), axes=[0, 1]), function, rand(5, 7))


def test_an_unknown_layout_is_refused():
    with pytest.raises(graphfix.GraphFixError, match="it is a view by `diagonal`"):
        graphfix.export(lambda x: x.diagonal(1).as_strided((2,), (1,)), rand(3, 3))
