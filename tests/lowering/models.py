"""The samples after fixing, and small networks of the sweeps' kinds, each with inputs of two sizes."""

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

import graphfix
from samples import make_samples

from .. import networks
from ..libraries import transformers
from ..support import SAMPLES
from ..test_samples import OTHER_INPUTS

TRANSFORMERS = (
    "bert gpt2 llama t5 deberta-v2 mixtral vit swin convnext resnet mobilenet_v2 segformer wav2vec2"
)


def names():
    return [*(path.stem for path in sorted(SAMPLES.glob("*.onnx"))), *_MODULES, *TRANSFORMERS.split()]


def build(name):
    """The model, and two feeds."""
    torch.manual_seed(0)
    if (path := SAMPLES / f"{name}.onnx").exists():
        model = graphfix.fix(path, rules=SAMPLES / "custom_rules.py", lower=["com.microsoft"])
        calls = _sample_calls(name, model)
    elif name in _MODULES:
        make, *shapes = _MODULES[name]
        calls = [[torch.randn(shape)] for shape in shapes]
        axes = {axis: f"n{axis}" for axis, (a, b) in enumerate(zip(*shapes, strict=True)) if a != b}
        model = graphfix.export(make().eval(), tuple(calls[0]), input_names=["x"], dynamic_axes={"x": axes})
    else:
        case = transformers.build(name)
        smaller = {"batch": 3, "length": 7, "target": 3, "samples": 1300}
        given = [
            case.inputs(**case.example | {k: n for k, n in x.items() if k in case.example})
            for x in ({}, smaller)
        ]
        axes = {key: {i: x for i, x in own.items() if x in smaller} for key, own in case.axes.items()}
        model = graphfix.export(case.model, kwargs=given[0], dynamic_axes=axes, verify=False)
        calls = [[call[x.name] for x in model.graph.input] for call in given]
    return model, [
        {x.name: np.asarray(y) for x, y in zip(model.graph.input, call, strict=True)} for call in calls
    ]


def _sample_calls(name, model):
    if name in OTHER_INPUTS:
        traced = make_samples.SAMPLES[name].inputs.values()
        return [[torch.randn_like(x) if x.is_floating_point() else x for x in traced], OTHER_INPUTS[name]()]
    return [[_token_input(x, *sizes) for x in model.graph.input] for sizes in ((1, 5, 0), (2, 1, 4))]


def _token_input(info, batch, length, past):
    kind = info.type.tensor_type
    named = {"batch_size": batch, "sequence_length": length, "past_sequence_length": past}
    shape = [dim.dim_value or named.get(dim.dim_param, past + length) for dim in kind.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
    if dtype.kind == "f":
        return torch.randn(shape).numpy().astype(dtype)
    return torch.randint(*(0, 50) if info.name == "input_ids" else (1, 2), shape).numpy().astype(dtype)


class _Speech(nn.Module):
    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv1d(4, 8, 3, padding=1, padding_mode="reflect"), nn.ELU(), nn.MaxPool1d(2, ceil_mode=True)
        )
        self.lstm, self.gru, self.rnn = nn.LSTM(8, 4, bidirectional=True), nn.GRU(8, 8), nn.RNN(8, 8)
        self.back = nn.Sequential(
            nn.ConvTranspose1d(8, 4, 8, 4, 2), nn.LeakyReLU(0.1), nn.Upsample(scale_factor=2)
        )

    def forward(self, x):
        y = self.rnn(self.gru(self.lstm(self.front(x).permute(2, 0, 1))[0])[0])[0]
        return self.back(y.permute(1, 2, 0)).cumsum(2), y.log_softmax(2)


class _Detector(nn.Module):
    """The head of one: a pyramid, a grid of anchors, the best boxes, and features sampled at those."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.Hardswish())
        self.up = nn.Sequential(
            nn.AvgPool2d(3, 2, 1, ceil_mode=True), nn.Conv2d(8, 32, 1), nn.PixelShuffle(2)
        )
        self.head = nn.Sequential(nn.PReLU(), nn.Conv2d(8, 7, 1))

    def forward(self, x):
        features = self.body(x)
        features = features + functional.interpolate(self.up(features), features.shape[2:], mode="bilinear")
        offsets, sizes, classes = self.head(features).flatten(2).split([2, 2, 3], 1)
        best, places = classes.sigmoid().amax(1).topk(5)
        width, chosen = features.shape[3], places[:, None].expand(-1, 2, -1)
        centres = torch.stack([places % width, places // width], 1) + offsets.gather(2, chosen).tanh()
        sampled = functional.grid_sample(features, (centres / 9 - 1).mT[:, None], align_corners=False)
        marks = torch.zeros_like(classes[:, 0]).scatter(1, places, best)
        return sizes.gather(2, chosen).clamp(max=4).exp(), classes.argmax(1), sampled, marks


def _video():
    return nn.Sequential(
        *(nn.Conv3d(2, 4, 3, (1, 2, 2), 1), nn.InstanceNorm3d(4, affine=True), nn.ReLU(), nn.MaxPool3d(2)),
        *(nn.ConvTranspose3d(4, 4, 3, 2, 1, 1), nn.SiLU(), nn.Upsample(scale_factor=2, mode="trilinear")),
        nn.AvgPool3d(3, 2, 1),
    )


_MODULES = {
    "unet": (lambda: networks.unet(4, 2), (2, 3, 16, 16), (1, 3, 8, 24)),
    "speech": (_Speech, (2, 4, 12), (3, 4, 17)),
    "detector": (_Detector, (2, 3, 16, 16), (1, 3, 19, 26)),
    "video": (_video, (2, 2, 4, 8, 8), (1, 2, 6, 9, 12)),
}
