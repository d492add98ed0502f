"""Judging indices where several elements tie, and any of them is right."""

import numpy as np


def _points_at_its_value(position):
    """The values are PyTorch's, and each index names an element that has its value."""

    def judge(args, kwargs, actual, expected, close):
        close(actual[0], expected[0])
        x = np.atleast_1d(args[0].detach().numpy())
        dim = kwargs.get("dim", args[position] if len(args) > position else -1)
        kept = list(x.shape)
        kept[dim] = 1
        values, indices = (y.reshape(kept) for y in actual)
        assert (indices >= 0).all()
        np.testing.assert_array_equal(np.take_along_axis(x, indices, dim), values)

    return judge


# PyTorch picks among equal values by an unstable selection or sort.
JUDGES = {"kthvalue": _points_at_its_value(2), "mode": _points_at_its_value(1)}
