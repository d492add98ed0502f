import onnx
import pytest
import torch

from samples.make_samples import SAMPLES as DEFINITIONS

from .support import SAMPLES, assert_matches, fix

OTHER_INPUTS = {
    "fourier_unit": lambda: [torch.randn(2, 16, 13, 19)],
    "unfold": lambda: [torch.randn(3, 1777)],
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
