"""Transforms against PyTorch eager and the dynamo exporter: python -m tests.benchmarks.spectral [PLOT.svg]"""

import contextlib
import io
import logging
import sys
import warnings

import torch

import graphfix

from ..support import dynamo_export, error_of, export
from .timing import in_onnxruntime, in_pytorch, race

parts = torch.view_as_real


def filtered(x):
    return torch.fft.irfftn(torch.fft.rfftn(x, dim=(2, 3)) * 0.5, s=x.shape[2:], dim=(2, 3))


def rfft2(x):
    return parts(torch.fft.rfft2(x))


def rfft(x):
    return parts(torch.fft.rfft(x))


def spectrogram(x, window=torch.hann_window(400)):  # noqa: B008
    return torch.stft(x, 400, 160, window=window, return_complex=True).abs() ** 2


def istft(x, window=torch.hann_window(1024)):  # noqa: B008
    return torch.istft(torch.view_as_complex(x), 1024, 256, window=window)


WORK = [
    ("rfftn, scale, irfftn on 1×192×67×100", filtered, (1, 192, 67, 100), []),
    ("the same, dynamic", filtered, (1, 192, 67, 100), [2, 3]),
    ("rfft2 on 1×192×64×64", rfft2, (1, 192, 64, 64), []),
    ("rfft2 on 1×3×1024×1024", rfft2, (1, 3, 1024, 1024), []),
    ("the same, dynamic", rfft2, (1, 3, 1024, 1024), [2, 3]),
    ("rfft on 16×65536", rfft, (16, 65_536), []),
    ("power spectrogram, n_fft 400, hop 160, 480,000 samples", spectrogram, (1, 480_000), []),
    ("istft, n_fft 1024, hop 256, 800 frames", istft, (1, 513, 800, 2), []),
]


def exporters_graphs(function, x, dynamic):
    """Those of the dynamo exporter's graphs that run and are right."""
    for opset in (17, 18, 20):
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            runner = in_onnxruntime(dynamo_export(function, x, opset=opset, dynamic=dynamic), x)
            if error_of(runner()[0], function(x)) < 1e-2:
                yield runner


def measure(function, shape, dynamic, rounds=7):
    """The milliseconds of graphfix, of eager, and of the exporter's fastest graph if it has one."""
    x = torch.randn(shape)
    fixed = in_onnxruntime(graphfix.fix(export(function, x, dynamic=dynamic)), x)
    assert error_of(fixed()[0], function(x)) < 1e-5
    graphs = list(exporters_graphs(function, x, dynamic))
    times = race(*graphs, rounds=1)
    best = [graphs[times.index(min(times))]] if graphs else []
    return [seconds * 1e3 for seconds in race(fixed, in_pytorch(function, x), *best, rounds=rounds)]


def table():
    print("| work | graphfix, ms | eager, ms | exporter, ms | × eager | × faster than the exporter |")
    print("| --- " * 6 + "|")
    for name, *work in WORK:
        ours, eager, *theirs = measure(*work)
        exporter, gain = (
            (f"{theirs[0]:.0f}", f"{theirs[0] / ours:.1f}") if theirs else ("no working graph", "")
        )
        print(f"| {name} | {ours:.1f} | {eager:.1f} | {exporter} | {ours / eager:.2f} | {gain} |", flush=True)


def plot(path):
    from matplotlib import pyplot

    lengths = [16, 64, 100, 256, 400, 1009, 1024, 4096, 10_007, 16_384, 65_536, 100_003]
    times = [measure(rfft, (2**20 // n, n), [], rounds=3) for n in lengths]
    pyplot.rcParams["svg.fonttype"] = "none"
    _, axes = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for index, label in enumerate(["graphfix", "PyTorch eager", "dynamo exporter"]):
        points = [(n, row[index]) for n, row in zip(lengths, times, strict=True) if index < len(row)]
        axes.loglog(*zip(*points, strict=True), marker="o", label=label)
    axes.set(
        title="rfft of a million points in all",
        xlabel="length (1009, 10007 and 100003 are prime)",
        ylabel="ms",
    )
    axes.grid(alpha=0.3)
    axes.legend()
    pyplot.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    table()
    if sys.argv[1:]:
        plot(sys.argv[1])
