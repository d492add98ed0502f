"""Models that take gradients in `forward`, at other sizes than the traced one."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import graphfix

from ...support import script
from .support import assert_same, check, is_right

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def gradient(function):
    """With respect to the input. The sine makes it differ from element to element."""

    @torch.enable_grad()
    def forward(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x).sin().mean(), x)[0]

    return forward


def with_gradients(module):
    return torch.enable_grad()(lambda *inputs: [y.detach() for y in module(*inputs)])


ACTIVATIONS = [
    *(F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.celu, F.gelu, F.silu, F.mish, F.softplus, F.logsigmoid),
    *(F.hardswish, F.hardsigmoid, F.hardshrink, F.softshrink, F.glu, torch.sigmoid, torch.tanh),
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: F.elu(x * 1, inplace=True),
    lambda x: F.prelu(x, torch.tensor([0.3])),
    lambda x: x.softmax(0),
    lambda x: x.log_softmax(1),
]


def test_activations():
    def function(x):
        return [gradient(activation)(x) for activation in ACTIVATIONS]

    kinks = torch.tensor([[0, 3, -3, 6], [0.5, -0.5, 30, -30]])
    check(function, torch.randn(3, 4), torch.randn(5, 4) * 3, kinks, axes=[0], opset=13)


def trained(norm):
    for x in (*norm.parameters(), *(x for x in norm.buffers() if x.ndim)):
        nn.init.uniform_(x, 0.5, 2)
    return norm.eval()


LAYERS = {
    "convolutions": lambda: [
        nn.Conv2d(4, 6, 3, (2, 1), (0, 2), (1, 2), 2),
        nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, 2),
        nn.Conv2d(4, 2, 2, padding="same"),
    ],
    "normalisation": lambda: [
        trained(nn.BatchNorm2d(4)),
        trained(nn.GroupNorm(2, 4)),
        trained(nn.InstanceNorm2d(4, affine=True)),
        lambda x: F.layer_norm(x.movedim(1, -1), [4], torch.arange(4.0), torch.ones(4)),
    ],
    "pools": lambda: [
        nn.MaxPool2d(3, 2, 1),
        nn.AvgPool2d(2),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AdaptiveAvgPool2d((3, 2)),
        nn.AdaptiveMaxPool2d(3),
    ],
    "upsampling": lambda: [
        nn.Upsample(scale_factor=2),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Upsample((5, 13), mode="bicubic", align_corners=True),
    ],
    "selection": lambda: [
        lambda x: x[:, 1, 1:-1, ::2],
        lambda x: x.diagonal(1, 2, 3),
        lambda x: x.unfold(2, 3, 2),
        lambda x: F.pad(x, (1, 2, 2, 0), "reflect"),
        lambda x: F.pad(x, (1, 2, 2, 0), "replicate"),
        lambda x: torch.cat([x.amax(1), x.sum(1)], 2),
    ],
}


@pytest.mark.parametrize(("family", "opset"), zip(LAYERS, [10, 13, 11, 17, 18], strict=True))
def test_layers(family, opset):
    layers = LAYERS[family]()

    def function(x):
        return [gradient(layer)(x) for layer in layers]

    check(function, torch.randn(2, 4, 8, 10), torch.randn(3, 4, 11, 7), axes=[0, 2, 3], opset=opset)


def test_the_gradients_of_weights():
    layers = nn.Embedding(9, 4, 0), nn.Conv1d(4, 6, 3, 2, 1, groups=2), nn.ConvTranspose1d(6, 4, 3, 2)
    norms = nn.GroupNorm(2, 4), nn.BatchNorm1d(4), nn.LayerNorm(4)
    modules = nn.ModuleList([*layers, *map(trained, norms)])

    @torch.enable_grad()
    def function(tokens):
        x = nn.Sequential(*modules[1:-1])(modules[0](tokens).mT)
        return torch.autograd.grad(modules[-1](x.mT).sin().mean(), list(modules.parameters()))

    check(function, torch.randint(9, (2, 7)), torch.randint(9, (3, 10)), axes=[0, 1])


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.pair = nn.Sequential(nn.Linear(1, 8), nn.SiLU(), nn.Linear(8, 1))

    def forward(self, positions):
        positions.requires_grad_(True)
        distances = (positions[:, None] - positions).norm(dim=-1, keepdim=True)
        energy = self.pair(distances).mean() + torch.cdist(positions, positions + 1, 1.5).mean()
        return energy, -torch.autograd.grad(energy, positions)[0]


def test_forces_without_enable_grad():
    model = graphfix.export(module := Forces(), torch.randn(4, 3), dynamic_axes={"positions": [0]})
    assert "pair.0.weight" in {x.name for x in model.graph.initializer}
    for count in (1, 2, 7):
        assert_same(model, with_gradients(module), torch.randn(count, 3))


def test_a_second_derivative_of_an_input_that_requires_gradients():
    net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.Softplus(), nn.Linear(8, 1))

    def residual(x):
        u = net(x)
        (first,) = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)
        (second,) = torch.autograd.grad(first[:, 0].sum(), x, create_graph=True)
        return u, first[:, 1] - second[:, 0]

    model = graphfix.export(residual, torch.randn(5, 2, requires_grad=True), dynamic_axes={"x": [0]})
    assert_same(model, with_gradients(lambda x: residual(x.requires_grad_())), torch.randn(9, 2))


class GradCam(nn.Module):
    def __init__(self, by_backward):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(inplace=True))
        self.head = nn.Sequential(
            nn.Conv2d(4, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)
        )
        self.by_backward = by_backward

    @torch.enable_grad()
    def forward(self, image):
        score = self.head(maps := self.features(image)).max(1).values.sum()
        if self.by_backward:
            maps.retain_grad()
            score.backward()
        grad = maps.grad if self.by_backward else torch.autograd.grad(score, maps)[0]
        return (grad.mean((2, 3), keepdim=True) * maps).sum(1).detach()


@pytest.mark.parametrize("by_backward", [False, True])
def test_grad_cam(by_backward):
    module = GradCam(by_backward)
    module.head[0].bias.grad = torch.ones(4)
    model = graphfix.export(module, torch.randn(1, 3, 8, 8), dynamic_axes={"image": [0, 2, 3]})
    assert module.head[0].weight.grad is None and module.head[0].bias.grad.tolist() == [1] * 4
    assert_same(model, module, torch.randn(17, 3, 11, 9))


def test_a_write_in_place_and_a_list_of_neighbours():
    def energy(x):
        distances = (x[:, None] - x).norm(dim=-1)
        first, second = ((distances > 0) & (distances < 2)).nonzero(as_tuple=True)
        y = torch.zeros(len(x)).index_add(0, first, (x[first] * x[second]).sum(-1))
        y[1:] = y[1:].clone() * x[:-1, 0]
        return y

    check(gradient(energy), torch.randn(6, 3), torch.randn(9, 3), axes=[0])


def test_a_sparse_matrix():
    adjacency = torch.eye(600).roll(1, 0).to_sparse()
    model = check(gradient(lambda x: torch.sparse.mm(adjacency, x)), torch.randn(600, 2))
    assert model.ByteSize() < 40_000


def test_attention():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    others = torch.randn(3, 4, 8), torch.randn(1, 4, 8), torch.randn(1, 1, 8)
    check(gradient(layer), torch.randn(2, 5, 8), *others, axes=[0, 1])


def test_torch_func():
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))

    def function(x):
        return torch.func.grad(lambda x: net(x).mean())(x), torch.func.jacrev(net)(x[0])

    check(function, torch.randn(4, 3), torch.randn(6, 3), axes=[0])


@pytest.mark.parametrize("traced", [1, 3])
def test_a_broadcast_that_the_example_does_not_show_is_never_wrong(traced):
    def function(x, y):
        return gradient(lambda x: x * y)(x)

    model = graphfix.export(
        function, (torch.randn(traced, 2), torch.randn(3, 2)), dynamic_axes={"x": [0], "y": [0]}
    )
    outcomes = [
        is_right(model, function, torch.randn(a, 2), torch.randn(b, 2)) for a, b in [(1, 4), (4, 4), (4, 1)]
    ]
    assert outcomes[traced != 1]


def test_a_script():
    @script
    def function(x):
        y = x.detach().requires_grad_()
        return torch.autograd.grad([y.sin().mean()], [y])[0]

    assert_same(graphfix.export(function, torch.randn(3)), torch.enable_grad()(function), torch.randn(3))
