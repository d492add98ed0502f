"""Judging indices where several elements tie, and any of them is right."""

import numpy as np

from graphfix.pytorch.arrays import to_array


def _points_at_its_value(position):
    """The values are PyTorch's, and each index names an element that has its value."""

    def judge(args, kwargs, actual, expected, close):
        close(actual[0], expected[0])
        x = np.atleast_1d(to_array(args[0]))
        dim = kwargs.get("dim", args[position] if len(args) > position else -1)
        kept = list(x.shape)
        kept[dim] = 1
        values, indices = (y.reshape(kept) for y in actual)
        assert (indices >= 0).all()
        np.testing.assert_array_equal(np.take_along_axis(x, indices, dim), values)

    return judge


def _topk(args, kwargs, actual, expected, close):
    """The values are PyTorch's, in its order if they are to be sorted, each from a place of its own."""
    given = dict(zip(["input", "k", "dim", "largest", "sorted"], args, strict=False)) | kwargs
    x, values, indices, wanted = map(np.atleast_1d, (to_array(args[0]), *actual, expected[0]))
    dim = given.get("dim", -1)
    close(*(y if given.get("sorted", True) else np.sort(y, dim) for y in (values, wanted)))
    assert (indices >= 0).all() and np.diff(np.sort(indices, dim), axis=dim).all()
    np.testing.assert_array_equal(np.take_along_axis(x, indices, dim), values)


def _sort(args, kwargs, actual, expected, close):
    """Of `sort` or `argsort`. Unless it is to be stable, an index may name any element of the right value."""
    for a, b in zip(actual, expected if kwargs.get("stable") else expected[:-1], strict=False):
        close(a, b)
    x, indices, wanted = map(np.atleast_1d, (to_array(args[0]), actual[-1], expected[-1]))
    dim = kwargs.get("dim", args[1] if args[1:] else -1)
    np.testing.assert_array_equal(np.sort(indices, dim), np.sort(wanted, dim))
    np.testing.assert_array_equal(*(np.take_along_axis(x, places, dim) for places in (indices, wanted)))


# PyTorch picks among equal values by an unstable selection or sort.
JUDGES = {"kthvalue": _points_at_its_value(2), "mode": _points_at_its_value(1), "topk": _topk}
JUDGES |= {"sort": _sort, "argsort": _sort}
