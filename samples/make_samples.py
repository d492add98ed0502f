"""Exports the sample models into this folder: python samples/make_samples.py"""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

IMAGE = {0: "batch", 2: "height", 3: "width"}
AUDIO = {"audio": {0: "batch", 1: "samples"}}


class FourierUnit(nn.Module):
    """LaMa's building block: a 1×1 convolution over the spectrum."""

    def __init__(self, channels=16):
        super().__init__()
        self.mix = nn.Conv2d(2 * channels, 2 * channels, 1)

    def forward(self, x):
        spectrum = torch.fft.rfftn(x, dim=(-2, -1), norm="ortho")
        planes = torch.stack([spectrum.real, spectrum.imag], 2).flatten(1, 2)
        planes = self.mix(planes).relu()
        pairs = planes.reshape(x.shape[0], -1, 2, planes.shape[2], planes.shape[3])
        spectrum = torch.complex(pairs[:, :, 0], pairs[:, :, 1])
        return torch.fft.irfftn(spectrum, s=x.shape[-2:], dim=(-2, -1), norm="ortho")


class LogMel(nn.Module):
    """Whisper's front end: 16 kHz audio to 80 log-mel bands."""

    def __init__(self, bands=80):
        super().__init__()
        # Triangles of equal area on Slaney's mel scale, which is linear to 1 kHz and logarithmic above.
        step = math.log(6.4) / 27
        mels = torch.linspace(0, 15 + math.log(8) / step, bands + 2)
        edges = torch.where(mels < 15, mels * 200 / 3, 1000 * torch.exp((mels - 15) * step))[:, None]
        hertz, (low, peak, high) = torch.linspace(0, 8000, 201), (edges[:-2], edges[1:-1], edges[2:])
        triangles = torch.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).relu()
        self.register_buffer("filters", triangles * 2 / (high - low))
        self.register_buffer("window", torch.hann_window(400))

    def forward(self, audio):
        power = torch.stft(audio, 400, 160, window=self.window, return_complex=True)[..., :-1].abs() ** 2
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) + 4) / 4


class Denoiser(nn.Module):
    """Masks the short-time spectrum by a function of its magnitude, and turns it back into audio."""

    def __init__(self):
        super().__init__()
        self.mask = nn.Sequential(
            nn.Conv1d(257, 16, 3, padding=1), nn.ReLU(), nn.Conv1d(16, 257, 1), nn.Sigmoid()
        )
        self.register_buffer("window", torch.hann_window(512))

    def forward(self, audio):
        spectrum = torch.stft(audio, 512, 128, window=self.window, return_complex=True)
        masked = spectrum * self.mask(spectrum.abs().log1p())
        return torch.istft(masked, 512, 128, window=self.window, length=audio.shape[-1])


class GlobalFilter(nn.Module):
    """GFNet's block on NHWC tokens: a learnt complex filter, resized to the spectrum that it meets."""

    def __init__(self, channels=16):
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.filter = nn.Parameter(torch.randn(channels, 2, 14, 8))

    def forward(self, x):
        spectrum = torch.fft.rfft2(self.norm(x), dim=(1, 2), norm="ortho")
        resized = F.interpolate(self.filter, spectrum.shape[1:3], mode="bilinear", align_corners=True)
        weights = torch.view_as_complex(resized.permute(2, 3, 0, 1).contiguous())
        return x + torch.fft.irfft2(spectrum * weights, s=x.shape[1:3], dim=(1, 2), norm="ortho")


class Frames(nn.Module):
    """Cuts audio into overlapping frames and projects each."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(512, 16)

    def forward(self, audio):
        return self.project(audio.unfold(1, 512, 160))


class PyramidPooling(nn.Module):
    """PSPNet's head: the image pooled to several grids, each scaled back up."""

    def __init__(self, channels=16, grids=(1, 2, 3, 6)):
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(nn.AdaptiveAvgPool2d(grid), nn.Conv2d(channels, 4, 1), nn.ReLU()) for grid in grids
        )

    def forward(self, x):
        levels = [F.interpolate(level(x), x.shape[2:], mode="bilinear") for level in self.levels]
        return torch.cat([x, *levels], 1)


class AffineGrid(torch.autograd.Function):
    @staticmethod
    def forward(ctx, theta, size):
        return F.affine_grid(theta, size.tolist(), align_corners=False)

    @staticmethod
    def symbolic(g, theta, size):
        return g.op("AffineGrid", theta, size)


class Warp(nn.Module):
    """A hand-written AffineGrid node, four opsets before ONNX has one."""

    def forward(self, x, theta, size):
        return F.grid_sample(x, AffineGrid.apply(theta, size), align_corners=False)


class Rot90AndScale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.rot90(x, 1, (3, 2)) * 1.2

    @staticmethod
    def symbolic(g, x):
        return g.op("Rot90AndScale", x, k_i=1, scale_f=1.2, clockwise_s="yes")


class Turn(nn.Module):
    """A node that only custom_rules.py knows."""

    def forward(self, x):
        return Rot90AndScale.apply(x)


@dataclass
class Sample:
    module: type[nn.Module]
    inputs: dict[str, torch.Tensor]
    dynamic_axes: dict[str, dict[int, str]]
    opset: int

    def build(self):
        torch.manual_seed(0)
        return self.module().eval()

    def export(self, path):
        torch.onnx.export(
            self.build(),
            tuple(self.inputs.values()),
            path,
            dynamo=False,
            operator_export_type=torch.onnx.OperatorExportTypes.ONNX_FALLTHROUGH,
            opset_version=self.opset,
            input_names=list(self.inputs),
            output_names=["y"],
            dynamic_axes=self.dynamic_axes,
        )


SAMPLES = {
    "fourier_unit": Sample(FourierUnit, {"x": torch.ones(1, 16, 24, 32)}, {"x": IMAGE}, 10),
    "unfold": Sample(Frames, {"audio": torch.ones(1, 4000)}, AUDIO, 11),
    "log_mel": Sample(LogMel, {"audio": torch.ones(1, 4000)}, AUDIO, 11),
    "denoiser": Sample(Denoiser, {"audio": torch.ones(1, 4000)}, AUDIO, 13),
    "global_filter": Sample(
        GlobalFilter, {"x": torch.ones(1, 14, 14, 16)}, {"x": {0: "batch", 1: "height", 2: "width"}}, 13
    ),
    "pyramid_pooling": Sample(PyramidPooling, {"x": torch.ones(1, 16, 17, 23)}, {"x": IMAGE}, 13),
    "affine_grid": Sample(
        Warp,
        {"x": torch.ones(1, 3, 8, 8), "theta": torch.ones(1, 2, 3), "size": torch.tensor([1, 3, 6, 10])},
        {"x": IMAGE, "theta": {0: "batch"}},
        16,
    ),
    "rot90_and_scale": Sample(Turn, {"x": torch.ones(1, 3, 4, 6)}, {"x": IMAGE}, 13),
}

if __name__ == "__main__":
    for name, sample in SAMPLES.items():
        sample.export(Path(__file__).with_name(f"{name}.onnx"))
