"""Fixed models against PyTorch eager, and the cost of fixing big-lama: python -m tests.benchmarks.models"""

import tempfile
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F

import graphfix
from graphfix.language import Tensor, check, rule

from .. import networks
from ..support import export, parse
from .commands import GRAPHFIX, cost, median
from .timing import in_onnxruntime, in_pytorch, race


def against_eager(name, model, function, *inputs, **options):
    converted = graphfix.fix(model, **options)
    fixed, eager = race(in_onnxruntime(converted, *inputs), in_pytorch(function, *inputs))
    print(f"| {name} | {fixed * 1e3:.2f} | {eager * 1e3:.2f} | {fixed / eager:.2f} |", flush=True)


def cost_of_fixing(model):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, source := Path(folder, "in.onnx"))
        seconds, megabytes = median([cost(*GRAPHFIX, source, Path(folder, "out.onnx")) for _ in range(5)])
        print(f"\nFixing its {source.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, in {megabytes:.0f} MB")


def cost_of_guards(model, image, mask):
    """big-lama needs none. These are timed by themselves, since its own time varies by far more."""

    @rule("acme::Guarded")
    def guarded(x: Tensor) -> Tensor:
        for axis in (2, 3):
            check(x.shape[axis] % 8 == 0, "on a size")
        check(x >= 0, "on every pixel")
        return x

    guards = graphfix.fix(
        parse("g (float[n,3,h,w] x) => (float[n,3,h,w] y) { y = acme.Guarded(x) }"), rules=guarded
    )
    result = graphfix.convert(model)
    alone, whole = race(in_onnxruntime(guards, image), in_onnxruntime(result.model, image, mask), rounds=2)
    print(f"It has {len(result.report.domain)} guards. Three take {alone * 1e3:.1f} ms: {alone / whole:.2%}")


def operators():
    print("| work | graphfix, ms | eager, ms | ratio |\n| --- | --- | --- | --- |")
    for name, function, x in [
        (
            "adaptive_avg_pool2d of 1×512×65×97 to 6×6",
            lambda x: F.adaptive_avg_pool2d(x, 6),
            torch.randn(1, 512, 65, 97),
        ),
        ("unfold(1, 512, 160) * 2 of 8×320000", lambda x: x.unfold(1, 512, 160) * 2, torch.randn(8, 320_000)),
        ("unfold(1, 512, 160) * 2 of 8×320001", lambda x: x.unfold(1, 512, 160) * 2, torch.randn(8, 320_001)),
    ]:
        against_eager(name, export(function, x, opset=13), function, x)


def big_lama():
    network, inputs = networks.big_lama(), networks.image_and_mask(1, 536, 800)
    model = export(network, *inputs, opset=10, dynamic=[0, 2, 3])
    against_eager("big-lama on 1×3×536×800", model, network, *inputs)
    sides = range(32, 2049)
    bounds = {"x0": (None, 3, sides, sides), "x1": (None, 1, sides, sides)}
    against_eager("the same, with sides bounded at 2,048", model, network, *inputs, input_shapes=bounds)
    cost_of_fixing(model)
    cost_of_guards(model, *inputs)


if __name__ == "__main__":
    operators()
    big_lama()
