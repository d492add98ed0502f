"""Fixed models against PyTorch eager, and the cost of fixing big-lama: python -m tests.benchmarks.models"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F

import graphfix

from .. import networks
from ..support import export
from .timing import in_onnxruntime, in_pytorch, race

# The command, or with no arguments just its imports, and then the peak memory in kB (Linux only).
MEASURED = """
import atexit, sys, graphfix.api, graphfix.command
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
if sys.argv[1:]:
    graphfix.command.main()
"""


def against_eager(name, model, function, *inputs):
    fixed, eager = race(in_onnxruntime(graphfix.fix(model), *inputs), in_pytorch(function, *inputs))
    print(f"| {name} | {fixed * 1e3:.2f} | {eager * 1e3:.2f} | {fixed / eager:.2f} |", flush=True)


def seconds_and_bytes(*arguments):
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", MEASURED, *arguments])
    return time.perf_counter() - start, int(peak) * 1024


def cost_of_fixing(model):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, source := Path(folder, "in.onnx"))
        runs = [seconds_and_bytes(source, Path(folder, "out.onnx"), "-q") for _ in range(5)]
        seconds, size = statistics.median(run[0] for run in runs), source.stat().st_size
    memory = max(run[1] for run in runs) - seconds_and_bytes()[1]
    print(f"\nFixing its {size / 1e6:.0f} MB: {seconds:.1f} s, and {memory / size:.1f} times that in memory")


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
    cost_of_fixing(model)


if __name__ == "__main__":
    operators()
    big_lama()
