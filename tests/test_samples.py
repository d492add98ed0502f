import onnx
import pytest
import torch

import graphfix
from samples import export_samples
from samples.make_samples import SAMPLES as DEFINITIONS

from .graphfix.pytorch.support import assert_same
from .support import SAMPLES, assert_matches, error_of, fix, run

OTHER_INPUTS = {
    "fourier_unit": lambda: [torch.randn(2, 16, 13, 19)],
    "unfold": lambda: [torch.randn(3, 1777)],
    "log_mel": lambda: [torch.randn(2, 16_001)],
    "denoiser": lambda: [torch.randn(3, 9999)],
    "global_filter": lambda: [torch.randn(2, 9, 300, 16)],
    "pyramid_pooling": lambda: [torch.randn(2, 16, 5, 31)],
    "affine_grid": lambda: [torch.randn(2, 3, 9, 7), torch.randn(2, 2, 3), torch.tensor([2, 3, 5, 12])],
    "rot90_and_scale": lambda: [torch.randn(2, 3, 7, 5)],
}


@pytest.mark.parametrize("name", DEFINITIONS)
def test_committed_sample_matches_its_module_at_another_size(name):
    path = SAMPLES / f"{name}.onnx"
    assert path.stat().st_size < 300_000
    fixed = fix(onnx.load(path), rules=SAMPLES / "custom_rules.py")
    assert_matches(fixed, DEFINITIONS[name].build(), *OTHER_INPUTS[name]())


OTHER_CALLS = {
    "fourier_neural_operator": lambda: [[torch.randn(2, 1, 33, 20)]],
    "vocoder_head": lambda: [[torch.randn(3, 77, 32)]],
    "two_heads": lambda: [[torch.randn(2, 3, 19, 50), torch.tensor(flag)] for flag in (True, False)],
}


@pytest.mark.parametrize("name", export_samples.SAMPLES)
def test_exported_sample_matches_its_module_at_another_size(name):
    kind, example, axes = export_samples.SAMPLES[name]
    model = graphfix.export(module := kind(), example, opset=11, dynamic_axes=axes)
    for inputs in OTHER_CALLS[name]():
        assert_same(model, module, *inputs)


def test_log_mel_is_whispers():
    from transformers import WhisperFeatureExtractor

    audio = torch.randn(1, 8000)
    expected = WhisperFeatureExtractor()(
        audio[0].numpy(), sampling_rate=16_000, padding=False
    ).input_features[0]
    (actual,) = run(fix(onnx.load(SAMPLES / "log_mel.onnx")), audio)
    assert error_of(actual[0], expected) < 1e-4
