"""Three models that a plain export cannot take, each in one call: python samples/export_samples.py FOLDER"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import graphfix


class SpectralConvolution(nn.Module):
    """Mixes the channels of the lowest modes by complex weights, and drops the other modes."""

    def __init__(self, width, modes):
        super().__init__()
        self.modes = modes
        self.weights = nn.Parameter(torch.randn(2, width, width, modes, modes, dtype=torch.cfloat) / width)

    def forward(self, x):
        batch, width, rows, columns = x.shape
        spectrum, m = torch.fft.rfft2(x), self.modes
        mixed = torch.zeros(batch, width, rows, columns // 2 + 1, dtype=torch.cfloat)
        mixed[:, :, :m, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :m, :m], self.weights[0])
        mixed[:, :, -m:, :m] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, -m:, :m], self.weights[1])
        return torch.fft.irfft2(mixed, s=(rows, columns))


class FourierNeuralOperator(nn.Module):
    """Maps one field to another, on a grid of any resolution."""

    def __init__(self, width=8, modes=4, depth=2):
        super().__init__()
        self.lift, self.project = nn.Conv2d(1, width, 1), nn.Conv2d(width, 1, 1)
        self.spectral = nn.ModuleList(SpectralConvolution(width, modes) for _ in range(depth))
        self.local = nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(depth))

    def forward(self, field):
        x = self.lift(field)
        for spectral, local in zip(self.spectral, self.local, strict=True):
            x = F.gelu(spectral(x) + local(x))
        return self.project(x)


class VocoderHead(nn.Module):
    """Predicts each frame's magnitudes and phases, and turns them into audio."""

    def __init__(self, width=32, n_fft=256):
        super().__init__()
        self.out = nn.Linear(width, n_fft + 2)
        self.register_buffer("window", torch.hann_window(n_fft))

    def forward(self, features):
        log_magnitude, phase = self.out(features).transpose(1, 2).chunk(2, 1)
        spectrum = log_magnitude.exp().clip(max=100) * (phase.cos() + 1j * phase.sin())
        return {"audio": torch.istft(spectrum, len(self.window), window=self.window)}


class TwoHeads(nn.Module):
    """One trunk, and an input that chooses between an embedding and class scores."""

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten())
        self.embedding, self.classifier = nn.Linear(144, 32), nn.Linear(144, 10)

    def forward(self, image, classify):
        features = self.trunk(image)
        if not classify.item():
            return F.normalize(self.embedding(features))
        return self.classifier(features).softmax(1)


GRID = {0: "batch", 2: "height", 3: "width"}
SAMPLES = {
    "fourier_neural_operator": (FourierNeuralOperator, (torch.randn(1, 1, 16, 16),), {"field": GRID}),
    "vocoder_head": (VocoderHead, (torch.randn(1, 20, 32),), {"features": {0: "batch", 1: "frames"}}),
    "two_heads": (TwoHeads, (torch.randn(1, 3, 32, 32), torch.tensor(True)), {"image": GRID}),
}

if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else ".")
    for name, (module, example, axes) in SAMPLES.items():
        graphfix.export(module(), example, folder / f"{name}.onnx", opset=11, dynamic_axes=axes)
        print(f"Wrote and verified {folder / name}.onnx")
