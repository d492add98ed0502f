"""`graphfix.export` beside PyTorch's two exporters: python -m tests.benchmarks.exporting [NETWORK ...]

The networks have their published sizes, but for Llama, and dynamic axes. All are exported at opset 18.
"""

import io
import sys
import time
import warnings
from contextlib import suppress

import onnx
import torch

import graphfix

from .. import networks
from ..support import operators
from .timing import in_onnxruntime, race

OPSET = 18
IMAGE, BATCH, TEXT = [0, 2, 3], [0], [0, 1]


def image(side=224):
    return torch.randn(2, 3, side, side)


def tokens(length=128):
    return torch.randint(100, (2, length))


def llama():
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    return networks.llama(num_hidden_layers=8, hidden_size=512, intermediate_size=1408, **heads)


NETWORKS = {
    "ResNet-50": lambda: (networks.resnet(), [image()], [IMAGE]),
    "ViT-B/16": lambda: (networks.vit(), [image()], [BATCH]),
    "BERT-base": lambda: (networks.bert(), [tokens(), torch.ones(2, 128, dtype=torch.int64)], [TEXT, TEXT]),
    "ConvNeXt-T": lambda: (networks.convnext(), [image()], [IMAGE]),
    "MobileNetV2": lambda: (networks.mobilenet(), [image()], [BATCH]),
    "U-Net": lambda: (networks.unet(), [image(128)], [IMAGE]),
    "Llama": lambda: (llama(), [tokens()], [TEXT]),
    "GPT-2": lambda: (networks.gpt2(), [tokens()], [TEXT]),
    "Whisper-tiny": lambda: (networks.whisper(), [torch.randn(2, 80, 3000), tokens(16)], [BATCH, TEXT]),
    "big-lama": lambda: (networks.big_lama(), networks.image_and_mask(2, 128, 128), [IMAGE, IMAGE]),
}


def named(axes):
    dynamic = {f"x{index}": {axis: f"n{axis}" for axis in own} for index, own in enumerate(axes)}
    return {"input_names": list(dynamic), "dynamic_axes": dynamic}


def by_graphfix(network, inputs, axes, verify=True, opset=OPSET, target=None):
    return graphfix.export(network, inputs, opset=opset, verify=verify, target=target, **named(axes))


def by_dynamo(network, inputs, axes, opset=OPSET):
    shapes = torch.export.ShapesCollection()
    for x, own in zip(inputs, axes, strict=True):
        shapes[x] = dict.fromkeys(own, torch.export.Dim.AUTO)
    shapes = shapes.dynamic_shapes(network, inputs)
    options = {"opset_version": opset, "dynamic_shapes": shapes, "verbose": False}
    return torch.onnx.export(network, inputs, dynamo=True, **options).model_proto


def by_torchscript(network, inputs, axes, opset=OPSET):
    torch.onnx.export(network, inputs, file := io.BytesIO(), dynamo=False, opset_version=opset, **named(axes))
    return onnx.load_from_string(file.getvalue())


def timed(exporter, *arguments):
    """The model and the seconds that it took."""
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        return exporter(*arguments), time.perf_counter() - start


def row(name):
    network, inputs, axes = NETWORKS[name]()
    arguments = networks.perturbed(network), tuple(inputs), axes
    (ours, seconds), (dynamo, dynamo_seconds) = timed(by_graphfix, *arguments), timed(by_dynamo, *arguments)
    models = [ours, dynamo]
    with suppress(torch.onnx.errors.UnsupportedOperatorError):
        models.append(timed(by_torchscript, *arguments)[0])
    runs = race(*(in_onnxruntime(model, *inputs) for model in models), rounds=5)
    missing = ["fails"] * (3 - len(models))
    unverified = timed(by_graphfix, *arguments, False)[1]
    cells = [name, f"{seconds:.1f}", *(f"{ours / dynamo_seconds:.2f}" for ours in (seconds, unverified))]
    cells += [*(operators(model).total() for model in models), *missing, f"{runs[0] * 1e3:.0f}"]
    return [*cells, *(f"{runs[0] / other:.2f}" for other in runs[1:]), *missing]


def main(names):
    for exporter in by_graphfix, by_dynamo:  # Neither is timed while it imports its modules.
        timed(exporter, torch.nn.Linear(2, 2).eval(), (torch.ones(2, 2),), [BATCH])
    header = ["network", "export, s", "÷ dynamo", "unverified ÷ dynamo", "nodes", "dynamo", "TorchScript"]
    header += ["run, ms", "÷ dynamo", "÷ TorchScript"]
    for cells in header, ["---"] * len(header):
        print("|", " | ".join(cells), "|")
    for name in names:
        print("|", " | ".join(map(str, row(name))), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or NETWORKS)
