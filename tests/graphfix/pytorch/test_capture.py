"""What a plain export fails on, or gets wrong without a word."""

import io

import onnx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import fft, nn

import graphfix
from graphfix.language import Tensor, rule
from graphfix.pytorch.arrays import to_array

from ...support import operators, script, session
from .support import assert_fails, assert_same, check, names, outputs_of

SIZES = [(2, 4, 8, 10), (1, 4, 13, 16), (3, 4, 9, 22)]


def z(x):
    return torch.complex(x, x.flip(-1) + 1)


def filled_spectrum(x):
    out = torch.zeros(x.shape[0], 4, x.shape[2], x.shape[3], dtype=torch.cfloat)
    out[:, :, :3, :2] = z(x)[:, :, :3, :2] * 2
    out[:, :, -3:, :2] = 1j
    out[0, 1] += x[0, 0]
    return out


def complex_views(x):
    w = z(x)
    w.imag.mul_(2)
    w.real[:, 0] = 1
    torch.view_as_real(w)[0, 1].neg_()
    w *= 1 - 2j
    w[w.real > 0.5] = 0
    return w


def real_views(x):
    y = x * 1
    row = y[0]
    y.view(-1)[3] = 7
    y.transpose(1, 2)[:, 0].add_(1)
    y.permute(3, 0, 1, 2)[1].zero_()
    first, second = y.chunk(2, 1)
    second.clamp_(min=0)
    y[:, :, 1::2].sigmoid_()
    y.diagonal(0, 2, 3).fill_(2)
    y.narrow(3, 1, 2).copy_(first[:, :1, :, :2] * 3)
    torch.add(row, 1, out=y[-1])
    y.unsqueeze_(0)
    row[0].fill_diagonal_(4)
    return y, row, first


def copies_are_not_views(x):
    x.transpose(2, 3).reshape(-1).zero_()
    x.transpose(2, 3).contiguous().zero_()
    x.double().zero_()
    x.contiguous().reshape(-1)[0] = 5
    return x * 2


def masked(x):
    out = x * 10
    out[out > 6] = 6
    out[out < 0] *= -1
    out[:, torch.tensor([0, 2])] = -1.0
    return out


def bool_fills(x):
    mask = torch.full(x.shape, False)
    mask[0] = True
    mask[:, 1].fill_(False)
    return mask.masked_fill(x > 1, True)


def sizes_in_place(x):
    height = half = x.shape[2]
    half //= 2
    return x[:, :, :half] * height


CASES = {
    "complex literals": lambda x: (
        torch.exp(1j * x) * (2 - 1j) + 0.5j,
        z(x) ** (1 + 1j),
        torch.add(z(x), 1j, alpha=2),
    ),
    "complex constants": lambda x: z(x)[..., :2] * torch.tensor([1j, 2]) + torch.ones(2, dtype=torch.cfloat),
    "complex zeros": filled_spectrum,
    "complex chunk and cat": lambda x: torch.cat(z(x).chunk(2, 1)[::-1], -1),
    "complex split and unbind": lambda x: torch.stack([*z(x).split([1, 3], 1)[1].unbind(1)], -1).conj(),
    "complex views": complex_views,
    "real views": real_views,
    "copies are not views": copies_are_not_views,
    "masked assignment": masked,
    "a pool behind a placeholder": lambda x: F.adaptive_avg_pool2d(torch.rot90(x, 1, (2, 3)), 2),
    "area resize behind a placeholder": lambda x: F.interpolate(z(x).abs(), (4, 2), mode="area"),
    "chained unfold": lambda x: x.unfold(2, 4, 4).unfold(3, 4, 2),
    "a size's item": lambda x: F.avg_pool2d(x, torch.as_tensor(x.shape[2]).item() // 2),
    "a value's item": lambda x: x.clamp(max=x.mean().item()) * x.max().item(),
    "a tensor of sizes": lambda x: x.sum() / torch.tensor([[x.shape[2], 2.0], [x.shape[3], x.shape[0]]]),
    "data": lambda x: x.data * 2,
    "sizes in place": sizes_in_place,
    "uneven split behind a placeholder": lambda x: torch.rot90(x, 2, (2, 3)).split(3, 1),
    "norms behind a placeholder": lambda x: F.group_norm(F.instance_norm(z(x).abs()), 2),
    "a kernel behind a placeholder": lambda x: F.conv2d(x, z(x).abs()[:1, :, :2, :2]),
    "bilinear resize": lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear"),
    "grids": lambda x: (
        torch.cartesian_prod(x[0, 0, 0], x[0, 0, :, 0]),
        *torch.meshgrid(z(x)[0, 0, 0], z(x)[0, 0, :, 0], indexing="xy"),
    ),
    "float64": lambda x: x.double().tanh().acos().erf(),
    "floor division": lambda x: (x * 9).long() // 2 - (-x.shape[2] // 3),
    "bool fills": bool_fills,
    "any and all": lambda x: (x.any(), (x - 0.5).long().any(1), (x > -2).all(2, True), x.byte().all()),
    "unusual pools": lambda x: (F.avg_pool2d(x, 3, 2, 1, True, divisor_override=2), F.max_pool2d(x[0], 2)),
    "unpooling": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "same padding": lambda x: F.conv2d(x, torch.ones(1, 4, 3, 2), padding="same", dilation=(2, 1)),
    "negative axes": lambda x: x.permute(0, -1, -2, 1).movedim(-1, 0),
    "sort": lambda x: x.sort(-1),
}


@pytest.mark.parametrize(("opset", "dynamic"), [(10, True), (11, False), (17, True)])
@pytest.mark.parametrize("name", CASES)
def test_case(name, opset, dynamic):
    inputs = [torch.randn(size) for size in (SIZES if dynamic else SIZES[:1] * 2)]
    check(CASES[name], *inputs, axes=[0, 2, 3] * dynamic, opset=opset, verify=False)


def test_a_pool_behind_an_fft_is_right_at_every_size():
    check(
        lambda x: F.adaptive_avg_pool2d(fft.rfft2(x).abs(), (4, 3)), *map(torch.randn, SIZES), axes=[2, 3, 0]
    )


T, TABLE = torch.tensor, torch.arange(12.0).view(3, 4)
BLOCK = torch.ones(1, 2, 2)
# The function, the traced inputs, and others.
MISTRANSLATED = {
    "negative indices": (lambda x, y: x[torch.arange(3), y], (TABLE, T([0, 1, 2])), (TABLE, T([-1, -1, -4]))),
    "a float bound on integers": (lambda x: 1 / x.clamp(min=1e-6), T([1, 2]), T([0, 2])),
    "a negative start": (lambda x, y: x.narrow(0, y, 1), (TABLE, T(1)), (TABLE, T(-1))),
    "a power of integers": (lambda x: x**2, T([1, 2]), T([8897, 2**31 + 1])),
    "one step": (lambda x: torch.linspace(0, 1, x.shape[0]), TABLE, TABLE[:1]),
    "a rounded scale": (
        lambda x: F.interpolate(x[None, None], scale_factor=0.1 + 0.7, mode="nearest-exact"),
        torch.arange(7.0),
        torch.arange(10.0),
    ),
    "a sum with 0": (lambda x: torch.atan2(x + 0, -x.new_ones(1)), T([1.0]), T([-0.0])),
    "beta of 0": (lambda x, y: x.baddbmm(y, y, beta=0), (BLOCK, BLOCK), (BLOCK * torch.nan, BLOCK)),
}


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("name", MISTRANSLATED)
def test_what_the_exporter_mistranslates(name, opset):
    check(*MISTRANSLATED[name], axes=[0], opset=opset, verify=False)


@pytest.mark.parametrize("batch_first", [True, False])
@pytest.mark.parametrize("options", [{}, {"padding_value": -1.0, "total_length": 7}])
def test_packed_sequences_are_padded_as_asked(batch_first, options):
    lstm, rnn = nn.LSTM(2, 3), nn.utils.rnn

    def packed(x, lengths):
        outputs, _ = lstm(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return rnn.pad_packed_sequence(outputs, batch_first, **options)

    check(
        packed, (torch.randn(5, 4, 2), T([5, 3, 1, 2])), (torch.randn(5, 4, 2), T([2, 3, 1, 2])), verify=False
    )


def test_a_narrow_past_the_end_fails():
    assert_fails(check(lambda x: x.narrow(1, 1, 3), TABLE, axes=[1]), TABLE[:, :3])


def test_an_aligned_roi_align():
    ops = pytest.importorskip("torchvision.ops")
    inputs = torch.randn(1, 2, 9, 9), T([[0, 1, 1, 6, 7.0], [0, 2, 0, 8, 5]])
    check(lambda x, boxes: ops.roi_align(x, boxes, (3, 2), 0.8, aligned=True), inputs, opset=13)


def test_sizes_that_must_be_plain_numbers():
    def tables(x):
        assert isinstance(x.shape[1], int)
        return x * {"[4]": 2}[str([*x.shape[1:2]])] * {4: 3}[x.size(1)]

    check(tables, *map(torch.randn, SIZES[:1]))


def test_a_squeeze_is_a_branch_if_a_rule_needs_one_rank():
    pair, single = torch.randn(2, 1, 6), torch.randn(1, 1, 6)
    squeezed = graphfix.export(lambda x: x.squeeze() * 2, pair, dynamic_axes={"x": [0]})
    assert session(squeezed).run(None, {"x": to_array(single)})[0].shape == (6,)
    for example in (pair, single):
        model = check(lambda x: fft.fft(x.squeeze()).abs(), example, axes=[0], strict=True)
        for x in (single, pair, torch.randn(5, 1, 6)):
            (actual,) = session(model).run(None, {"x0": to_array(x)})
            torch.testing.assert_close(torch.from_numpy(actual), fft.fft(x.squeeze()).abs())


def test_random_complex_values():
    model = graphfix.export(lambda x: torch.randn_like(x, dtype=torch.cfloat), torch.ones(5000), verify=False)
    (pairs,) = outputs_of(model, torch.ones(5000))
    assert pairs.var(0) == pytest.approx([0.5, 0.5], abs=0.1)
    assert abs((pairs[:, 0] * pairs[:, 1]).mean()) < 0.1


def test_a_loop_of_the_exporters_own():
    check(nn.EmbeddingBag(10, 3), torch.randint(10, (2, 3)), torch.randint(10, (5, 3)), axes=[0])


def test_assignment_does_not_bake_in_a_lone_row():
    def assign(x):
        out = x * 0
        out[x[:, 0] > 0] = x[x[:, 0] > 0] * 2
        out[:, 1:] += x[:, :1]
        out[:, :2] = x[None, :, 3:]
        return out

    check(assign, torch.ones(1, 4), torch.randn(9, 4), axes=[0], verify=False)


def test_numbers_from_a_script_stay_dynamic():
    @script
    def measure(x) -> tuple[int, bool]:
        return x.size(0), bool(x.max() > 1)

    def scaled(x):
        rows, is_bright = measure(x)
        return x / 255 if is_bright else x * rows

    check(scaled, torch.rand(2, 3), torch.rand(5, 3), torch.rand(4, 3) + 9, axes=[0])


def test_vmap_is_unrolled():
    check(
        torch.vmap(lambda a, b: (a @ b, a.flip(0)), (1, None), (0, -1)),
        (torch.randn(2, 3, 4), torch.randn(4)),
    )


def test_a_static_unfold_is_one_gather():
    model = check(lambda x: x.unfold(-1, 5, 3), torch.randn(2, 900))
    assert operators(model) == {"Gather": 1}


@pytest.mark.parametrize("dtype", [torch.cfloat, torch.cdouble])
def test_complex_weights_inputs_and_outputs(dtype):
    class Mixer(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 3, dtype=dtype)
            self.register_buffer("phase", torch.randn(3, dtype=dtype))
            self.gain = torch.tensor(2j, dtype=dtype)

        def forward(self, x):
            return self.linear(x) * self.phase.conj() * self.gain

    model = check(Mixer(), torch.randn(2, 4, dtype=dtype), torch.randn(5, 4, dtype=dtype), axes=[0], opset=11)
    assert [len(value.type.tensor_type.shape.dim) for value in (*model.graph.input, *model.graph.output)] == [
        3,
        3,
    ]


VIEWS = [
    lambda x: x[1:],
    lambda x: x[..., ::2],
    lambda x: x.unsqueeze(0)[0],
    lambda x: x.transpose(0, -1),
    lambda x: x.reshape(-1, x.shape[-1]),
    lambda x: x.movedim(0, -1),
    lambda x: x.chunk(2, -1)[0],
    lambda x: x.contiguous(),
]
WRITES = [lambda x: x.mul_(2), lambda x: x.fill_(3), lambda x: x.copy_(x.flip(0)), lambda x: x.sub_(x.sum())]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.sampled_from(VIEWS), st.sampled_from([None, *WRITES])), max_size=5
    )
)
def test_any_writes_through_any_views(steps):
    def program(x):
        tensors = [x + 1]
        for source, view, write in steps:
            tensors.append(view(tensors[source % len(tensors)]))
            if write:
                write(tensors[-1])
        return tuple(tensors)

    check(program, torch.randn(7, 6, 8), verify=False)


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x)
        return torch.rot90(x, 2) * weight

    @staticmethod
    def symbolic(g, x, weight):
        return g.op("acme::Twice", x, weight)


class Plain(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass


twice, WEIGHT = Twice.apply, nn.Parameter(torch.tensor([2.0]))


def test_a_function_without_a_rule_goes_through_its_forward():
    check(lambda x: Plain.apply(twice(x, WEIGHT)), torch.randn(2, 3), torch.randn(4, 5), axes=[0, 1])


def test_a_function_with_a_rule_or_a_plugin_keeps_its_symbolic():
    @rule("acme::Twice")
    def by_rule(x: Tensor, weight: Tensor):
        return x.flip(0, 1) / (1 / weight)

    assert "Div" in operators(check(lambda x: twice(x, WEIGHT), torch.randn(2, 3), rules=by_rule))
    kept = graphfix.export(
        lambda x: twice(x, WEIGHT).unfold(1, 2, 1), torch.randn(2, 3), keep="acme", verify=False
    )
    assert (operators(kept)["Twice"], operators(kept)["unfold"]) == (1, 0)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)

    def forward(self, x, padding):
        mixed = self.attention(x, x, x, need_weights=False)[0]
        return self.encoder(mixed), self.encoder(mixed, src_key_padding_mask=padding) * ~padding[..., None]


@pytest.mark.parametrize(
    ("opset", "form"), [(11, lambda model: model), (17, lambda model: model), (17, script)]
)
def test_fused_attention_layers(opset, form):
    def inputs(batch, length):
        return torch.randn(batch, length, 8), torch.arange(length) >= length - torch.arange(batch)[:, None]

    axes = {name: {0: "batch", 1: "length"} for name in ("x", "padding")}
    model = Attention().eval()
    assert_same(
        graphfix.export(form(model), inputs(2, 5), opset=opset, dynamic_axes=axes), model, *inputs(3, 9)
    )


class Inpainter(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 3, 1)
        self.filter = nn.Parameter(torch.randn(3, 1, 1, dtype=torch.cfloat))

    def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        image, mask = batch["image"], batch["mask"]
        assert image.dim() == 4, "an image has four axes"
        spectrum = fft.rfft2(self.conv(torch.cat([image, mask], 1))) * self.filter
        spectrum.imag.mul_(2)
        filled = fft.irfft2(spectrum / 2, s=image.shape[2:])
        filled = F.adaptive_avg_pool2d(
            F.interpolate(filled, scale_factor=2.0, mode="bilinear"), image.shape[2:]
        )
        batch["inpainted"] = mask * filled + (1 - mask) * image
        return {"inpainted": batch["inpainted"], "rows": filled[0, 0].t()}


def saved_and_loaded(module):
    torch.jit._serialization.save(module, file := io.BytesIO())
    return torch.jit._serialization.load(io.BytesIO(file.getvalue()))


def batch_of(height, width):
    return {"image": torch.rand(1, 3, height, width), "mask": torch.rand(1, 1, height, width)}


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)
@pytest.mark.parametrize("form", ["script", "trace", "nested"])
def test_torchscript(form):
    module = Inpainter()
    loaded = saved_and_loaded(
        torch.jit._trace.trace(module, batch_of(8, 6), strict=False) if form == "trace" else script(module)
    )
    subject = (lambda batch: loaded(batch)) if form == "nested" else loaded
    axes = {name: {2: "height", 3: "width"} for name in ("image", "mask")}
    model = graphfix.export(subject, batch_of(8, 6), opset=11, dynamic_axes=axes)
    assert names([*model.graph.input, *model.graph.output]) == ["image", "mask", "inpainted", "rows"]
    assert loaded.training
    assert_same(model, lambda image, mask: module({"image": image, "mask": mask}), *batch_of(11, 14).values())


def test_a_script_keeps_its_loops_and_branches():
    def accumulate(x, flag):
        total = torch.zeros_like(x[0])
        for row in range(x.shape[0]):
            total += x[row] * row
        return total.relu() if bool(flag) else fft.fft(total).abs()

    yes, no = torch.tensor(True), torch.tensor(False)
    model = check(script(accumulate), (torch.randn(3, 4), yes), (torch.randn(5, 4), no), axes=[0])
    assert {"Loop", "If"} <= set(operators(model))


def test_one_pixel_is_resized_without_a_branch():
    def spread(x):
        return torch.nn.functional.interpolate(x.mean((2, 3), keepdim=True), size=x.shape[2:])

    model = check(spread, torch.randn(1, 2, 5, 7), torch.randn(1, 2, 14, 46), axes=[2, 3])
    assert "If" not in {node.op_type for node in model.graph.node}


AS_PYTHON = {
    "a sum of bools": lambda x: x * ((x.shape[0] > 2) + (x.shape[0] > 1)),
    "a floor of floats": lambda x: x + (x.shape[0] * 0.1) // 0.1,
    "a comparison of floats": lambda x: x * (x.shape[0] * 0.1 == 0.3),
    "a float64 quotient": lambda x: (x.double() * (1 / x.shape[0]) - x.double() / x.shape[0]) * 1e6 + 1,
}


@pytest.mark.parametrize("name", AS_PYTHON)
def test_arithmetic_on_sizes_is_pythons(name):
    check(AS_PYTHON[name], *(torch.randn(n, 2) for n in (2, 3, 7, 10)), axes=[0], verify=False)


def test_a_float_of_sizes_brings_no_float64_into_a_float32_model():
    model = check(lambda x: x * (x.shape[0] * 0.5) ** -0.5, torch.randn(2), torch.randn(5), axes=[0])
    assert not [
        a
        for node in model.graph.node
        for a in node.attribute
        if (a.name, a.i) == ("to", onnx.TensorProto.DOUBLE)
    ]


def test_a_model_that_returns_less_when_traced_keeps_its_outputs():
    def forward(x):
        return {"hidden": x + 1} if torch.jit.is_tracing() else {"hidden": x + 1, "state": x * 2}

    check(forward, torch.randn(2, 3), torch.randn(4, 3), axes=[0])


def test_an_output_that_is_withheld_from_any_export_draws_a_warning():
    def forward(x):
        return {"hidden": x + 1} if torch.onnx.is_in_onnx_export() else {"hidden": x + 1, "state": x * 2}

    with pytest.warns(graphfix.GraphFixWarning, match="returns 'state' in PyTorch, but not while"):
        graphfix.export(forward, torch.randn(2, 3))


def test_a_model_that_computes_otherwise_when_traced_is_not_told():
    def forward(x):
        return x + 1 if torch.jit.is_tracing() or x.sum() > 0 else x - 1

    x = torch.arange(6.0) - 2.4
    check(forward, x, -x, examples=[-x])


@pytest.mark.parametrize("asserting", [torch._check_tensor_all, lambda x: torch._check(x.all().item())])
def test_pytorchs_own_assertion_is_a_guard_without_a_warning(asserting):
    def forward(x):
        asserting(x.abs() < 1e30)
        return x + 1

    model = check(forward, torch.randn(2, 3), torch.randn(4, 3), axes=[0])
    assert_fails(model, torch.full((2, 3), 1e31), text="the model raises otherwise")
