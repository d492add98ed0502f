"""Overloads with rules of their own, and arguments that PyTorch would reject."""

import pytest
import torch

import graphfix

from ...support import ATEN_FALLBACK, check, fix, parse, run

aten = torch.ops.aten

USES = {
    "atleast_1d": lambda x: torch.atleast_1d(x, x.sum()),
    "atleast_2d": lambda x: torch.atleast_2d(x, x[0]),
    "atleast_3d": lambda x: torch.atleast_3d(x, x[0]),
    "eye": lambda x: (torch.eye(x.shape[0], dtype=torch.float64), x @ torch.eye(x.shape[1], 7)),
    "hamming_window": lambda x: torch.hamming_window(x.shape[1], False, 0.4, 0.3) * x,
    "hsplit": lambda x: (*x.hsplit(2), *x.hsplit([1, 3])),
    "isin": lambda x: (torch.isin(x.round(), 1.0), torch.isin(1.0, x.round())),
    "repeat_interleave": lambda x: (x.repeat_interleave(0), torch.repeat_interleave(x[0].abs().long())),
    "scatter": lambda x: x.scatter(1, (x[:, :1] > 0).long(), 3.0, reduce="multiply"),
    "sort": lambda x: (*x.sort(0, True), *x.sort(stable=True, dim=0, descending=True)),
    "swapaxes": lambda x: x[None].swapaxes(0, 1),
    "tensor_split": lambda x: (*x.tensor_split(3, 1), *x.tensor_split(torch.tensor(2))),
}
FORCED = [
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "eye",
    "repeat_interleave",
    "scatter",
    "sort",
    "tensor_split",
]

# The operator, its operands, and what the refusal names. `s`, `v` and `m` have rank 0, 1 and 2.
MISUSES = [
    ("cat", [[], 0], "`tensors`"),
    ("chunk", ["m", 0, 0], "`chunks`"),
    ("combinations", ["s", 2], "`x`"),
    ("diag_embed", ["s"], "`x`"),
    ("diagonal", ["m", 0, 1, -1], "`dim1` and `dim2`"),
    ("fft_irfftn", ["m", None, []], "`dim`"),
    ("fft_rfftn", ["m", None, []], "`dim`"),
    ("fft_fftn", ["m", [3], [0, 1]], "`s`"),
    ("fill_diagonal", ["v", 1], "`x`"),
    ("hann_window", [-1], "`length`"),
    ("histc", ["v", 0], "`bins`"),
    ("histogram", ["v", 3, [1]], "`range`"),
    ("hsplit", ["m", 0], "`sections`"),
    ("index", ["m", []], "`indices`"),
    ("movedim", ["m", [0, 1], [1]], "`source` and `destination`"),
    ("movedim", ["m", [0, 1], [1, -1]], "`destination`"),
    ("pixel_shuffle", ["m", 2], "`x`"),
    ("randint", [3, 3, [2]], "`high`"),
    ("roll", ["m", [1, 2], [0]], "`shifts`"),
    ("rot90", ["m", 1, [0]], "`dims`"),
    ("searchsorted", ["s", "v"], "`sequence`"),
    ("slice", ["m", 0, 0, 2, 0], "`step`"),
    ("stft", ["v", 4, 0], "`hop_length`"),
    ("tril", ["v"], "`x`"),
]


def placeholder(operator, operands):
    names, lines = [], []
    for index, operand in enumerate(operands):
        names.append('""' if operand is None else operand if isinstance(operand, str) else f"c{index}")
        if isinstance(operand, int | list):
            form, items = (f"[{len(operand)}]", operand) if isinstance(operand, list) else ("", [operand])
            lines.append(f"c{index} = Constant<value = int64{form} {{{', '.join(map(str, items))}}}>()")
    lines.append(f"y = org.pytorch.aten.{operator}({', '.join(names)})")
    return parse(f"g (float s, float[8] v, float[4, 6] m) => (float y) {{ {' '.join(lines)} }}")


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("operator", USES)
def test_overloads_match_pytorch(operator, dynamic):
    inputs = 3 * torch.randn(4, 6), 3 * torch.randn(3, 8)
    check(USES[operator], *inputs, opset=13, dynamic=dynamic, force=FORCED)


def test_a_scalar_tensor_is_float32_by_default():
    (y,) = run(fix(placeholder("scalar_tensor", [3])), torch.ones(()), torch.ones(8), torch.ones(4, 6))
    assert y.dtype == aten.scalar_tensor(3).numpy().dtype


@pytest.mark.parametrize("options", [{}, {"dialect": ATEN_FALLBACK}], ids=["fallthrough", "ATen"])
def test_a_view_as_another_type_is_told_from_one_in_another_shape(options):
    """The code of int32 is 3, which is also a shape that fits."""
    check(lambda x: torch.view_copy(x, torch.int32), torch.randn(3), tolerance=0, **options)
    (y,) = run(fix(placeholder("view", ["v", 3])), torch.ones(()), torch.ones(8), torch.ones(4, 6))
    assert y.tolist() == torch.ones(8).view(torch.int32).tolist()


@pytest.mark.parametrize(("operator", "operands", "named"), MISUSES, ids=[row[0] for row in MISUSES])
def test_a_misuse_is_refused_by_name(operator, operands, named):
    (problem,) = graphfix.analyze(placeholder(operator, operands)).problems
    assert problem.kind == "refused"
    assert named in problem.reason
