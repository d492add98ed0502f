"""Whole networks: small ones in every run, and the full-size ones with --real-models."""

import onnx
import pytest
import torch
from click.testing import CliRunner

import graphfix
from graphfix.command import main
from graphfix.language import rule
from graphfix_rules.spectral.fft import irfftn

from . import networks
from .support import check, error_of, exhaustively, export, run


@rule("aten::fft_irfftn")
def slightly_wrong(x, s: list[graphfix.language.Dim], dim: list[int], norm: str):
    return irfftn(x.conj(), s, dim, norm)


def tokens(batch, length):
    return torch.randint(0, 100, (batch, length))


@pytest.mark.parametrize("opset", [10, 17])
def test_small_fnet(opset):
    network = networks.fnet(num_hidden_layers=2, hidden_size=48, intermediate_size=64, vocab_size=100)
    check(network, tokens(2, 17), tokens(1, 64), tokens(3, 5), opset=opset, tolerance=1e-4)


@pytest.mark.parametrize("opset", [11, 17])
def test_small_upernet(opset):
    network = networks.upernet(depths=(1, 1, 1, 1), widths=(8, 16, 24, 32), hidden_size=16)
    images = [torch.randn(size) for size in [(1, 3, 224, 224), (2, 3, 160, 301), (1, 3, 97, 64)]]
    check(network, *images, opset=opset, dynamic=[0, 2, 3], tolerance=1e-4)


def convert_with_the_command(model, folder):
    before, after = folder / "in.onnx", folder / "out.onnx"
    onnx.save(model, before)
    result = CliRunner().invoke(main, [str(before), str(after), "--strict"])
    assert result.exit_code == 0, result.output
    onnx.checker.check_model(after, full_check=True)
    fixed, growth = onnx.load(after), after.stat().st_size / before.stat().st_size - 1
    print(f"\n{len(model.graph.node)} -> {len(fixed.graph.node)} nodes, size {growth:+.2%}")
    assert growth <= 0.01
    assert list(fixed.opset_import) == [model.opset_import[0]]
    return fixed


def worst_error(model, network, inputs):
    with torch.no_grad():
        expected = network(*inputs)
    error = max(map(error_of, run(model, *inputs), expected if isinstance(expected, tuple) else [expected]))
    print(f"{tuple(inputs[0].shape)}: error {error:.1e}")
    return error


@pytest.mark.real_model
def test_big_lama(tmp_path):
    network, traced = networks.big_lama(), networks.image_and_mask(1, 536, 800)
    model = export(network, *traced, opset=10, dynamic=[0, 2, 3])
    fixed = convert_with_the_command(model, tmp_path)
    small = networks.image_and_mask(2, 136, 200)
    for inputs in (traced, small, networks.image_and_mask(1, 264, 168)):
        assert worst_error(fixed, network, inputs) <= 1e-3

    print("with a sabotaged inverse transform:")
    assert worst_error(graphfix.fix(model, rules=slightly_wrong), network, small) > 1e-2


class FromADict(torch.nn.Module):
    """As LaMa's authors call it."""

    def __init__(self, generator):
        super().__init__()
        self.generator = generator

    def forward(self, batch):
        return self.generator(batch["image"], batch["mask"])


def unmasked():
    return {"image": torch.rand(1, 3, 64, 64), "mask": torch.zeros(1, 1, 64, 64)}


@pytest.mark.real_model
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("saved", [False, True])
def test_big_lama_in_one_call(tmp_path, saved):
    network = networks.big_lama()
    model, batch = FromADict(network), unmasked()
    if saved:
        torch.jit.trace(model, batch, check_trace=False).save(tmp_path / "lama.pt")
        model = torch.jit.load(tmp_path / "lama.pt")
    axes = {name: {0: "batch", 2: "height", 3: "width"} for name in batch}
    exported = graphfix.export(model, (batch,), opset=11, dynamic_axes=axes, strict=True)
    assert worst_error(exported, network, networks.image_and_mask(1, 136, 200)) <= 1e-3


@pytest.mark.slow_model
def test_a_mask_of_zeros_does_not_hide_a_wrong_transform_in_big_lama():
    with pytest.raises(graphfix.MismatchError, match=r"on random floats[\s\S]*\(FourierUnit\)"):
        graphfix.export(FromADict(networks.big_lama()), unmasked(), opset=11, rules=slightly_wrong)


@pytest.mark.real_model
@pytest.mark.parametrize("opset", [10, exhaustively(17)])
def test_fnet_base(tmp_path, opset):
    network = networks.fnet()
    fixed = convert_with_the_command(export(network, tokens(1, 128), opset=opset), tmp_path)
    for size in [(1, 128), (2, 37), (1, 512)]:
        assert worst_error(fixed, network, [tokens(*size)]) <= 1e-3


@pytest.mark.real_model
@pytest.mark.parametrize("opset", [11, exhaustively(17)])
def test_upernet_convnext_tiny(tmp_path, opset):
    network = networks.upernet()
    model = export(network, torch.randn(1, 3, 224, 224), opset=opset, dynamic=[0, 2, 3])
    fixed = convert_with_the_command(model, tmp_path)
    for size in [(1, 3, 224, 224), (2, 3, 161, 300)]:
        assert worst_error(fixed, network, [torch.randn(size)]) <= 1e-3
