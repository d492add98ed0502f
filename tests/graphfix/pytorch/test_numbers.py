"""Python's numbers, of sizes and of values, stay dynamic under the JIT tracer."""

import copy
import math
import numbers
from math import ceil
from math import sqrt as root
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import LongTensor

import graphfix
from graphfix import GraphFixWarning
from graphfix.pytorch.capture.control.plans import Plans

from ...support import operators, script, session
from .support import assert_fails, check, outputs_of, place_of

pytestmark = pytest.mark.usefixtures("only_jit")

x = torch.linspace(0.5, 2, 12).reshape(3, 4)
OTHERS = [x[:1], x[:2] - 3, x.repeat(9, 1) * 2, x.repeat(4, 1) + 0.25]


def followed(function, *inputs, **options):
    """Right on each input, with no warning, and no guard but an operator's own."""
    model = check(function, *inputs, **{"axes": [0], "strict": True, "verify": False} | options)
    assert not [guard for guard in graphfix.analyze(model).domain if ", at /" not in guard]
    return model


def of_a_size(x):
    n = len(x)
    return [
        *(int(n * 1.1), int(n**0.5), int(-n / 3), int(n / 49 * 49), int(49 * (1 / n) * n), float(n) / 7),
        *(math.ceil(n / 3), ceil(n * 0.7), math.floor(-n / 3), math.trunc(-n * 0.3), math.ceil(-n / 4)),
        *(round(n / 2), round(n * 0.35, 1), round(n * 0.015, 2), round(n * 5, -1), abs(5 - n)),
        *(
            *divmod(n - 9, 4),
            *divmod(70, n),
            n * 0.7 // 0.1,
            n * 0.7 % 0.3,
            n << 2,
            n >> 1,
            n & 5,
            n**2,
            n**-1,
        ),
        *(min(n, 8), max(n, 8, 2 * n - 20), min(x.shape), max([n, 5]), max(m for m in x.shape), sum(x.shape)),
        *(min(n / 4, 1.5), max(1, n / 4), min(math.inf, n), (n > 3) + (n > 5), int(n > 4), n.bit_length()),
        *(root(n), math.isqrt(n), math.gcd(n, 12), math.lcm(n, 6), math.fabs(3 - n), math.prod(x.shape)),
        *(int(math.log2(n)), math.ceil(math.log2(n)), int(math.log10(n)), math.pow(n, 2)),
        *(
            np.ceil(n / 3),
            int(np.floor(n / 3)),
            np.sqrt(n),
            np.prod(x.shape),
            np.max(x.shape),
            np.round(n / 2),
        ),
        *(np.float64(0.1) * n, np.maximum(n, 4), x.shape.numel(), x.shape[:1].numel(), x.nbytes),
        *(
            torch.sym_int(n / 2),
            torch.sym_float(n),
            torch.sym_max(n, 5),
            torch.sym_min(n, 5),
            torch.sym_sqrt(n),
        ),
    ]


@pytest.mark.parametrize("opset", [10, 17])
def test_the_results_are_exactly_pythons(opset):
    def function(x):
        return torch.tensor(of_a_size(x), dtype=torch.float64)

    model = followed(function, x, opset=opset)
    assert "If" not in operators(model)
    runner = session(model)
    for n in [*range(1, 130), 243, 1000, 1024, 2**15 - 1, 2**15, 10**5]:
        ones = torch.ones(n, 4)
        assert runner.run(None, {"x0": ones.numpy()})[0].tolist() == of_a_size(ones), n


def padded(x):
    return F.pad(x, (0, 0, 0, math.ceil(x.shape[0] / 8) * 8 - x.shape[0]))


def in_pieces(x):
    sizes = torch.stack([(x > 1).sum(), (x <= 1).sum()]).tolist()
    first, second = x.flatten().split(sizes)
    return first.sum() - second.sum() + sizes[0]


def counting(x):
    n = total = x.shape[0]
    total += 2
    return x * n + total


PROGRAMS = {
    "len": lambda x: x.sum(0) / len(x),
    "len after a mask": lambda x: x * len(x[x > 1]),
    "min": lambda x: x[: min(x.shape[0], 8)],
    "ceil": padded,
    "int of a value": lambda x: x[:, : int(x.max())],
    "float of a value": lambda x: x - float(x.mean()),
    "functions of values": lambda x: x * math.floor(x.max()) + math.exp(x[0, 0]) + round(x.sum().item()),
    "logarithms": lambda x: x * math.log(len(x)) + math.log(len(x), 3),
    "max of a vector": lambda x: x * max((x > 1).sum(1)),
    "tolist": lambda x: x * x[0].tolist()[1] + x[:1, :2].sum(0, True).tolist()[0][1],
    "split": in_pieces,
    "another name": counting,
    "interpolate": lambda x: F.interpolate(x[None, None], (int(len(x) * 1.5), 6), mode="bilinear"),
    "a whole scale": lambda x: F.interpolate(x[None], scale_factor=len(x), mode="linear"),
    "attention": lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], scale=len(x) ** -0.5),
    "full": lambda x: (
        torch.full((2,), len(x) / 3),
        torch.full((len(x),), len(x)),
        x.new_full((2,), len(x) / 7),
    ),
    "alpha": lambda x: torch.add(x, x, alpha=1 / len(x)),
    "clamp": lambda x: x.clamp(max=len(x) / 4) + x.clamp(len(x) / 8, 2),
    "next power of two": lambda x: F.pad(x, (0, 2 ** math.ceil(math.log2(len(x))))),
    "a NumPy scalar": lambda x: x[: np.ceil(len(x) / 2).astype(int)] * copy.deepcopy(len(x)),
    "old constructors": lambda x: (
        torch.FloatTensor(len(x), 2).fill_(1) * LongTensor([len(x), 2]),
        torch.Tensor(x.size()).fill_(2) + x.new(len(x), 1).zero_() + x.type(torch.LongTensor),
    ),
    "topk": lambda x: x.sum(1).topk(min(5, len(x)))[0],
    "linspace": lambda x: torch.linspace(0, len(x) / 3, len(x)),
    "arange": lambda x: torch.arange(0, len(x) * 0.3, 0.1),
    "one_hot": lambda x: F.one_hot(x.argmax(0), len(x)),
    "roll": lambda x: x.roll(len(x) // 2, 0),
    "pad": lambda x: F.pad(x, (len(x) % 3, 1), value=len(x) / 2),
    "repeat_interleave": lambda x: x.repeat_interleave(min(len(x), 3), 0),
    "assignment": lambda x: (
        x.clone().index_fill_(1, torch.tensor([1]), len(x) / 3).masked_fill(x > 1, 1 / len(x))
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_number_stays_dynamic(name):
    model = followed(PROGRAMS[name], x, *OTHERS)
    assert name not in ("len", "min", "ceil", "interpolate") or not graphfix.analyze(model).domain
    assert not {"len", "int", "float", "min", "type"} & globals().keys()
    assert root is math.sqrt and type(root) is type(len)


def assigned(x):
    y = torch.zeros(len(x), x.shape[1], 4)
    y[:], y[:, 0], y[..., 1] = x[0], x[:, -1], x[..., 2]
    return y


def test_an_example_axis_of_1_stays_dynamic():
    def function(x):
        y = x + 1
        y.transpose(0, 1).reshape(-1).mul_(2)  # It is a view on the example, and a copy elsewhere.
        flat = x.transpose(0, 1).contiguous().view(-1)
        products = x[0] @ x.mT, torch.einsum("...d,...d", x[:1], x), x[:, :1].expand_as(x) * x[:1]
        pooled = x.mean(1, True).squeeze().softmax(-1).view(len(x), -1)
        return y, flat, pooled, *products, assigned(x), x.mean(2, True).squeeze(-1), x[x[:, 0, 0].argsort()]

    followed(function, *(torch.randn(*sizes, 4) for sizes in [(1, 1), (3, 5), (1, 3), (2, 1)]), axes=[0, 1])


def test_a_number_leaves_the_types_of_tensors_as_they_are():
    def function(x):
        n, third = len(x), len(x) / 3
        tensors = (
            x,
            x.half(),
            x.double(),
            x.int(),
            *(x[0, 1].to(t) for t in (torch.float32, torch.half, torch.int32, float)),
        )
        made = (
            torch.tensor(third),
            torch.tensor([n, third]),
            torch.where(x > 1, third, 0),
            torch.full((1,), third),
        )
        return [*made, *(y for t in tensors for y in (t * third, n + t, third - t, t / n))]

    model, other = graphfix.export(function, x, dynamic_axes={"x": [0]}, strict=True), x.repeat(7, 1)[1:]
    for actual, expected in zip(outputs_of(model, other), function(other), strict=True):
        assert actual.dtype == expected.numpy().dtype
        np.testing.assert_allclose(
            actual, expected, rtol=8 * np.finfo(np.result_type(actual, np.float16)).eps
        )


def test_a_number_is_of_the_type_that_it_has_in_eager():
    def function(x):
        kinds = int, float, bool, torch.Tensor, numbers.Integral, numbers.Real, (list, int), int | None
        values = len(x), len(x) / 2, len(x) > 2, x.argmax().item(), x.max().item(), x.max(), 3
        answers = [isinstance(n, kind) for n in values for kind in kinds]
        answers += [y for n in values for y in (torch.is_tensor(n), type(n) is int, type(n) in (int, float))]
        return torch.tensor(answers) * len(x)

    followed(function, x, *OTHERS)


def test_a_library_may_treat_a_size_as_a_tensor_while_it_is_traced():
    def function(x):
        n = x.shape[0] * 1.1
        return torch.arange(n.to(torch.int64) if torch.jit.is_tracing() else int(n))

    followed(function, x, torch.ones(10, 4), torch.ones(50, 4))


def test_a_shadow_serves_as_a_type():
    def function(x):
        ones = torch.ones(len(x), dtype=int) + torch.from_numpy(np.ones(1, dtype=int))
        return ones * int("11", 2) * int.from_bytes(b"\2") + x.to(float).sum() * float("2")

    followed(function, x, *OTHERS)


def test_a_function_may_be_scripted_while_the_shadows_are_in_place():
    def scaled(y, n: int, extra: list[float]):
        return y * root(float(max(n, len(y)))) * math.log(extra[0]) if isinstance(n, int) else y

    followed(lambda x: script(scaled)(x, int(len(x) * 1.5), [len(x) + 0.5]), x, *OTHERS)


def test_code_without_source_on_the_other_side_of_a_branch():
    namespace = {}
    exec("def half(n): return max(int(n / 2), 1)", namespace)
    followed(lambda x: x * namespace["half"](x.shape[0]) if x.sum() < 0 else x, x, -x.repeat(3, 1), -x[:1])


def test_extremes_in_a_module_that_the_model_does_not_import_are_no_branches():
    namespace = {}
    exec("def window(x): return x[max(x.shape[0] - 5, 0) : min(x.shape[0], 20)]", namespace)
    with mock.patch.object(Plans, "follow", side_effect=AssertionError):
        followed(lambda x: namespace["window"](x), x, *OTHERS)


def test_a_bool_argument_is_a_branch():
    def attend(q):
        return F.scaled_dot_product_attention(q[None], q[None], q[None], is_causal=q.argmax().item() > 5)

    def total(x):
        return x.sort(0, descending=x.argmax().item() > 5)[0] * len(x) if x.sum() < 0 else x

    followed(attend, x, x.flip(0), x.repeat(2, 1))
    followed(total, x, -x, -x.flip(0), x.repeat(2, 1))


def test_a_comparison_that_pytorch_branches_on_is_not_taken_for_its_own_check():
    def function(x):
        return F.interpolate(x[None], 7, mode="linear", align_corners=len(x) > 2)

    followed(function, x, *OTHERS)


def test_only_the_argument_that_a_rule_needs_is_frozen():
    def function(x):
        y = F.layer_norm(x, [4], eps=1 / min(len(x), 3))
        return y[:, :: min(len(x), 3)] / len(x) * int(x.max())

    with pytest.warns(GraphFixWarning, match="`step`|float") as caught:
        model = check(function, x, x.repeat(2, 1) * 3, axes=[0], verify=False)
    assert len(caught) == 2
    assert_fails(model, x[:2])


def test_only_the_number_that_must_be_real_is_frozen():
    def function(x):
        first, columns = len(x), int(x.max())
        for _ in range(6):
            x = x + x.shape[0] * float(x.mean()) / 9
        return x * first * int.bit_count(columns)

    with pytest.warns(GraphFixWarning, match=place_of(function, "int(x.max")) as caught:
        model = check(function, x, x.repeat(2, 1) + 0.5, axes=[0], verify=False)
    assert len(caught) == 1
    assert_fails(model, x + 1)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_a_scale_factor_follows_the_sizes(mode):
    table = torch.randn(1, 2, 5, 5)

    def positions(x):
        """As DINOv2 fits its table to the image."""
        scales = (x.shape[0] + 0.1) / 5, (x.shape[1] + 0.1) / 5
        return x + torch.nn.functional.interpolate(table, scale_factor=scales, mode=mode)

    others = [torch.randn(size) for size in ((1, 1), (5, 10), (3, 17), (90, 70))]
    check(positions, torch.randn(4, 6), *others, axes=[0, 1], strict=True)
