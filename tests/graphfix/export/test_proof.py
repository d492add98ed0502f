"""`export` compares its result with PyTorch."""

import pytest
import torch
from torch import fft, nn

import graphfix
from graphfix import GraphFixWarning, MismatchError
from graphfix.language import Dim, Tensor, rule, where
from graphfix_rules.spectral.fft import irfftn

from ...support import script
from .support import IMAGE, place_of

x = torch.linspace(0.5, 2, 12).reshape(3, 4)


class FourierUnit(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.after = nn.Conv2d(3, 3, 1), nn.Tanh()

    def forward(self, x):
        return self.after(fft.irfftn(fft.rfftn(self.mix(x), dim=(2, 3)) * 2, s=x.shape[2:], dim=(2, 3)))


class Inpainter(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(nn.Conv2d(3, 3, 1), FourierUnit(), nn.Conv2d(3, 3, 1))

    def forward(self, image, mask):
        return mask * self.blocks(image) + (1 - mask) * image


@rule("aten::fft_irfftn")
def sabotaged(x, s: list[Dim] | None, dim: list[int] | None, norm: str | None):
    return irfftn(x.conj(), s, dim, norm)


def test_a_sabotaged_fft_fails_although_the_example_hides_it(tmp_path):
    example, path = (torch.rand(1, 3, 8, 8), torch.zeros(1, 1, 8, 8)), tmp_path / "model.onnx"
    path.write_bytes(b"the old model")
    text = r"on random floats, the output 'output' differs by up to \d[\s\S]*"
    text += r"first part in blocks\.1 \(FourierUnit\), before"
    with pytest.raises(MismatchError, match=text):
        graphfix.export(Inpainter(), example, path, rules=sabotaged)
    assert path.read_bytes() == b"the old model"
    graphfix.export(Inpainter(), example, rules=sabotaged, verify=False)
    graphfix.export(Inpainter(), example, rules=sabotaged, tolerance=10)
    graphfix.export(Inpainter(), example, dynamic_axes={"image": IMAGE, "mask": IMAGE})


def test_a_script_is_blamed_by_its_node():
    with pytest.raises(MismatchError, match=r"The rule for aten::fft_irfftn at .*blocks\.1"):
        graphfix.export(
            script(Inpainter()), (torch.rand(1, 3, 8, 8), torch.ones(1, 1, 8, 8)), rules=sabotaged
        )


def test_a_frozen_size_fails_at_the_second_size_and_is_named():
    def scaled(x):
        return x * int(x.shape[0])

    with pytest.raises(MismatchError, match=rf"on another size \(x: 4×4\)[\s\S]*{place_of(scaled, 'int')}"):
        graphfix.export(scaled, x, dynamic_axes={"x": [0]})


def test_a_second_size_is_found_that_the_model_accepts():
    @rule("aten::rot90")
    def only_when_small(x: Tensor, k: int, dims: list[int]):
        return where(x.shape[0] > 32, x, x.flip(0, 1))

    def blocks(x):
        return torch.rot90(x, 2).reshape(-1, 32, 4)

    with pytest.raises(MismatchError, match="x: 64×4"):
        graphfix.export(blocks, torch.randn(32, 4), dynamic_axes={"x": [0]}, rules=only_when_small)


def test_an_axis_that_the_model_cannot_vary_is_named():
    with pytest.warns(GraphFixWarning, match="at only one size of columns"):
        graphfix.export(nn.Linear(4, 2), x, dynamic_axes={"input": {0: "rows", 1: "columns"}})


def test_further_examples_are_compared():
    def capped(x):
        return x * 2 if x.shape[0] < 100 else x

    with pytest.warns(GraphFixWarning, match="a branch on a dynamic size"):
        graphfix.export(capped, x, dynamic_axes={"x": [0]})
    with pytest.raises(MismatchError, match=r"further example 2 \(x: 200×4\)"):
        graphfix.export(capped, x, dynamic_axes={"x": [0]}, examples=[x[:2], (torch.ones(200, 4),)])


def test_a_fault_on_the_other_side_of_a_branch_is_found():
    @rule("aten::rot90")
    def idle(x: Tensor, k: int, dims: list[int]):
        return x

    def two_sided(x, mode):
        return torch.rot90(x, 2) if mode == 2 else x + 1

    with pytest.raises(
        MismatchError, match=f"on the path that is true at .*{place_of(two_sided, 'mode ==')[:-1]}"
    ):
        graphfix.export(two_sided, (x, torch.tensor(0)), rules=idle)


@pytest.mark.parametrize(
    "unsettled",
    [
        lambda x: x + torch.randn_like(x),
        lambda x: torch.empty(x.shape) + x,
        lambda x: x.round().topk(10).indices,
    ],
)
def test_an_output_that_pytorch_leaves_open_is_not_comparable(unsettled):
    with pytest.warns(GraphFixWarning, match="'noisy' is not comparable") as caught:
        graphfix.export(lambda x: {"plain": x * 2, "noisy": unsettled(x)}, torch.randn(20, 30))
    assert len(caught) == 1


def test_a_random_output_does_not_excuse_another():
    with pytest.raises(MismatchError, match="'output_1' differs"):
        graphfix.export(
            lambda x: (torch.rand_like(x), fft.irfftn(fft.rfftn(x))), torch.rand(1, 3, 8, 8), rules=sabotaged
        )


def test_random_floats_stay_where_the_example_is():
    graphfix.export(
        lambda x, bias: (x.log() + bias).softmax(-1), (x, torch.tensor([0, 0, 0, -torch.inf])), strict=True
    )
