"""Reading and writing parts of a tensor, real and complex, from opset 10."""

import pytest
import torch

import graphfix

from ...support import assert_matches, check, dims, export, operators, parse

aten = torch.ops.aten
FORCED = ["index", "select", "gather"]
ROWS, COLUMNS = torch.tensor([0, -1, 1]), torch.tensor([[-2], [0]])


def parts(x):
    """Each operator on a tensor with at least 3×3×4 elements."""
    n = x.shape[2]
    return (
        torch.slice_scatter(x, x[:, 1:-1] * 2, 1, 1, -1),
        torch.slice_scatter(x, x[:, :, n // 2 :] * 2, -1, n // 2),
        torch.slice_scatter(x, x[:, :, -3:99] * 2, 2, -3, 99),
        torch.slice_scatter(x, x[2:1] * 2, 0, 2, 1),
        torch.slice_scatter(x, x[:, :, 1::2] * 2, 2, 1, None, 2),
        torch.slice_scatter(x, x * 2, 1),
        torch.select_scatter(x, x[:, 0], 1, -1),
        torch.select_scatter(x, x[:, :, -2], 2, n - 3),
        torch.diagonal_scatter(x, x.diagonal(1, 2, 0) * 2, 1, 2, 0),
        x.put(ROWS, x[0, 0, :3]),
        x[ROWS],
        x[:, ROWS, COLUMNS],
        x[ROWS, :, COLUMNS],
        x.gather(1, torch.tensor([[[2, 0], [1, 1]]])),
    )


def of_complex(function):
    return lambda x: tuple(map(torch.view_as_real, function(torch.complex(x, x.flip(0) * 2))))


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", [parts, of_complex(parts)], ids=["real", "complex"])
def test_parts(function, dynamic, opset):
    check(function, torch.randn(3, 4, 5), torch.randn(5, 3, 8), opset=opset, dynamic=dynamic, force=FORCED)


def test_a_slice_is_written_without_a_gather_and_keeps_the_sizes_names():
    def function(x, source):
        return torch.slice_scatter(x, source, 1, 1, -1)

    fixed = check(function, (torch.randn(2, 5), torch.randn(2, 3)), opset=10)
    assert dims(fixed.graph.output[0]) == ["x0_0", "x0_1"]
    whole = graphfix.fix(export(torch.slice_scatter, torch.randn(2, 5), torch.randn(2, 5), dynamic=False))
    assert set(operators(whole)) == {"Identity"}


def index_put_model(indices, values, accumulate, opset):
    """The exporter leaves no whole placeholder for `index_put`; `graphfix.export` writes this form."""
    types = {torch.bool: "bool", torch.int64: "int64", torch.float32: "float"}
    given = {f"i{axis}": item for axis, item in enumerate(indices) if item is not None} | {"v": values}
    inputs = ", ".join(
        f"{types[x.dtype]}{str(['?'] * x.ndim).replace(chr(39), '') if x.ndim else ''} {name}"
        for name, x in given.items()
    )
    names = ", ".join("none" if item is None else f"i{axis}" for axis, item in enumerate(indices))
    model = parse(
        f"""g (float[a, b, c] x, {inputs}) => (float[a, b, c] y) {{
            indices = prim.ListConstruct({names})
            accumulate = Constant<value = bool {{{int(accumulate)}}}>()
            y = org.pytorch.aten.index_put(x, indices, v, accumulate)
        }}""",
        opset,
    )
    model.graph.node[0].input[:] = [name.replace("none", "") for name in model.graph.node[0].input]
    return graphfix.fix(model), list(given.values())


MASK = torch.arange(60).reshape(3, 4, 5) % 7 < 3
WRITES = {
    "mask": ([MASK], ()),
    "mask of rows": ([MASK[:, :, 0]], (5,)),
    "inner mask": ([None, MASK[0]], ()),
    "mask and a value each": ([MASK], (int(MASK.sum()),)),
    "empty mask": ([None, MASK[0, :, 0] & False], (3, 1, 5)),
    "mask and index": ([torch.tensor([True, False, True]), None, torch.tensor([-1, 2])], (2, 1)),
    "rows": ([ROWS], (3, 1, 5)),
    "last axis": ([None, None, COLUMNS], (4, 1, 1)),
    "neighbours": ([None, ROWS, COLUMNS], (3, 2, 3)),
    "apart": ([ROWS, None, COLUMNS], (2, 3, 4)),
    "one element": ([torch.tensor(-1), torch.tensor(0), torch.tensor(2)], ()),
}


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("accumulate", [False, True])
@pytest.mark.parametrize("name", WRITES)
def test_index_put(name, accumulate, opset):
    indices, shape = WRITES[name]
    if accumulate and "mask" not in name:  # With duplicates.
        indices = [None if item is None else item.clamp(max=0) for item in indices]
    x, values = torch.randn(3, 4, 5), torch.randn(shape)
    fixed, inputs = index_put_model(indices, values, accumulate, opset)
    assert_matches(fixed, lambda *_: aten.index_put(x, indices, values, accumulate), x, *inputs)
    assert name != "mask" or "NonZero" not in operators(fixed)
