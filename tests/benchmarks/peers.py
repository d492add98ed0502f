"""Whole commands beside onnxslim and onnxsim: python -m tests.benchmarks.peers [MODEL ...]

It needs `pip install onnxslim onnxsim`, and downloads the published models.
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import graphfix

from .. import networks, published
from ..support import dynamo_export, export, operators, session
from . import graphs
from .commands import GRAPHFIX, Failed, cost, median
from .timing import THREADS, race

LIMIT = 150
"""Seconds, after which a command is stopped."""


def big_lama(exporter):
    """The others cannot read placeholders, so all get a file that has none."""
    inputs = networks.image_and_mask(1, 256, 256)
    model = exporter(networks.big_lama(), *inputs)
    return model, {info.name: x.numpy() for info, x in zip(model.graph.input, inputs, strict=True)}


def rewritten(network, *inputs):
    return graphfix.fix(export(network, *inputs, dynamic=False), fold=False)


def from_the_hub(name):
    return onnx.load(published.download(name)), published.feed(name)


MODELS = {
    "big-lama, dynamo": partial(big_lama, partial(dynamo_export, dynamic=[2, 3])),
    "big-lama, --no-fold": partial(big_lama, rewritten),
    **{name: partial(from_the_hub, name) for name in ("MiniLM", "Kokoro", "Piper")},
    "50,000 nodes": lambda: (graphs.residual(50_000), {"v0": np.ones((8, 16), np.float32)}),
}


def runner(model, feed):
    """None if onnxruntime fails on it."""
    try:
        (run := partial(session(model, THREADS).run, None, feed))()
    except Exception:
        return None
    return run


def compare(name, tools, folder):
    model, feed = MODELS[name]()
    onnx.save(model, source := folder / "in.onnx")
    costs, failures = {tool: [] for tool in tools}, {}
    for _ in range(3):
        for tool in tools:
            if tool not in failures and sum(seconds for seconds, _ in costs[tool]) < LIMIT / 3:
                try:
                    costs[tool].append(cost(*tools[tool], source, folder / f"{tool}.onnx", limit=LIMIT))
                except Failed as failure:
                    failures[tool] = str(failure)
    results = {"the input": model} | {t: onnx.load(folder / f"{t}.onnx") for t in tools if t not in failures}
    runs = {tool: run for tool, result in results.items() if (run := runner(result, feed))}
    latencies = dict(zip(runs, race(*runs.values(), rounds=5), strict=True))
    for tool, result in results.items():
        latency = f"{latencies[tool] * 1e3:,.1f}" if tool in runs else "fails"
        figures = "{:.1f} | {:,.0f}".format(*median(costs[tool])) if tool in costs else "|"
        print(f"| {name} | {tool} | {figures} | {operators(result).total():,} | {latency} |")
    for tool, failure in failures.items():
        print(f"| {name} | {tool} | {failure} | | | |")
    sys.stdout.flush()


def main(wanted):
    peers = {
        name: shutil.which(name) or shutil.which(name, path=Path(sys.executable).parent)
        for name in ("onnxslim", "onnxsim")
    }
    if not all(peers.values()):
        sys.exit("install the other tools first: pip install onnxslim onnxsim")
    tools = {"graphfix": GRAPHFIX} | {name: [path] for name, path in peers.items()}
    print(f"graphfix --help: {median([cost(*GRAPHFIX, '--help') for _ in range(9)]).seconds:.2f} s\n")
    print("| Model | Tool | s | MB | Nodes | Latency, ms |\n" + "| --- " * 6 + "|")
    for name in wanted or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, tools, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
