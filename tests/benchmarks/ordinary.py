"""Ordinary networks from `export` and from PyTorch's two exporters, run in onnxruntime on two threads.

python -m tests.benchmarks.ordinary {short,long,fusions,export} [NETWORK ...] [--opset N ...] [--files FOLDER]

The networks have published widths, few layers and a small vocabulary. Their axes are dynamic.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import cache, partial
from itertools import zip_longest
from pathlib import Path

import numpy as np
import onnx
import torch

from .. import networks
from ..support import operators, optimised
from .exporting import BATCH, IMAGE, TEXT, by_dynamo, by_graphfix, by_torchscript, image, timed, tokens
from .timing import in_onnxruntime, race

LAYERS = {"num_hidden_layers": 2}
TEXTS = {"vocab_size": 1000, "max_position_embeddings": 4096, **LAYERS}
SMOLLM2 = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
NETWORKS = {
    "BERT": (partial(networks.bert, **TEXTS), [TEXT, TEXT]),
    "Llama": (partial(networks.llama, **TEXTS, **SMOLLM2), [TEXT]),
    "Llama+mask": (partial(networks.llama, **TEXTS, **SMOLLM2), [TEXT, TEXT]),
    "ViT": (partial(networks.vit, **LAYERS), [BATCH]),
    "ConvNeXt": (partial(networks.convnext, depths=[1, 1, 2, 1]), [IMAGE]),
}
EXPORTERS = {
    "export": lambda opset: partial(by_graphfix, opset=opset),
    "with target": lambda opset: partial(by_graphfix, opset=opset, target="onnxruntime"),
    "dynamo": lambda opset: partial(by_dynamo, opset=max(opset, 18)),  # Each at the nearest that it writes.
    "TorchScript": lambda opset: partial(by_torchscript, opset=min(opset, 20)),
}


@cache
def network_of(name):
    torch.manual_seed(0)
    return networks.perturbed(NETWORKS[name][0]())


def inputs_of(name, batch, length):
    """A mask hides the last eighth."""
    axes = NETWORKS[name][1]
    if axes[0] != TEXT:
        return (image()[:batch],)
    mask = (torch.arange(length) < length * 7 // 8).long().repeat(batch, 1)
    return (tokens(length)[:batch], mask)[: len(axes)]


def files_of(name, opset, folder):
    """Those that the exporters can write. An empty file notes that one cannot."""
    paths = [folder / f"{name}-{opset}-{exporter}.onnx" for exporter in EXPORTERS]
    for exporter, path in zip(EXPORTERS.values(), paths, strict=True):
        if not path.exists():
            arguments = network_of(name), inputs_of(name, 2, 16), NETWORKS[name][1]
            try:
                onnx.save(timed(exporter(opset), *arguments)[0], path)
            except torch.onnx.errors.UnsupportedOperatorError:
                path.touch()
    return [path for path in paths if path.stat().st_size]


def short(name, paths):
    """At 128 tokens or 224 pixels: the least time, and ours over the faster exporter's."""
    inputs = inputs_of(name, 1, 128)
    runs = [in_onnxruntime(onnx.load(path), *inputs) for path in paths]
    for run in runs[1:]:
        np.testing.assert_allclose(run()[0], runs[0]()[0], atol=1e-3)
    times = race(*runs, rounds=8, burst=0.1, summary=min)
    ratios = [f" ({x / min(times[2:]):.2f})" for x in times[:2]]
    return [f"{x * 1e3:.1f} ms{ratio}" for x, ratio in zip_longest(times, ratios, fillvalue="")]


def long(name, paths):
    """At 4,096 tokens, in a process for each: the seconds of a run, and the most memory that it had."""
    feed = json.dumps([x.tolist() for x in inputs_of(name, 1, 4096)])
    command = [sys.executable, "-P", str(Path(__file__).with_name("one_run.py"))]
    outputs = (subprocess.check_output([*command, path], input=feed, text=True) for path in paths)
    return ["{:.2f} s, {:,.0f} MB".format(*json.loads(output)) for output in outputs]


def fusions(name, paths):
    """The fused nodes after onnxruntime's session optimiser, and after its optimiser for transformers."""
    from onnxruntime.transformers.optimizer import optimize_model

    cells = []
    for path in paths:
        own = operators(onnx.load(path))
        kind = {"BERT": "bert", "ViT": "vit"}.get(name, "gpt2")
        models = optimised(onnx.load(path)), optimize_model(str(path), kind, opt_level=0).model
        counts = [{op: n for op, n in sorted(operators(model).items()) if op not in own} for model in models]
        cells.append("; ".join(", ".join(f"{n} {op}" for op, n in count.items()) for count in counts))
    return cells


def main():
    tables = {"short": short, "long": long, "fusions": fusions, "export": lambda name, paths: []}
    parser = argparse.ArgumentParser()
    parser.add_argument("table", choices=tables)
    parser.add_argument("names", nargs="*", metavar="NETWORK")
    parser.add_argument("--opset", type=int, nargs="+", default=[17, 23])
    parser.add_argument("--files", type=Path, help="keep the models here, and reuse those that are there")
    options = parser.parse_args()
    names = [name for name, (_, axes) in NETWORKS.items() if options.table != "long" or axes[0] == TEXT]
    header = ["network", "opset", *EXPORTERS]
    for cells in header, ["---"] * len(header):
        print("|", " | ".join(cells), "|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or names:
            for opset in options.opset:
                cells = tables[options.table](name, files_of(name, opset, options.files or Path(scratch)))
                cells += ["fails"] * (len(EXPORTERS) - len(cells)) if cells else []
                print("|", " | ".join([name, str(opset), *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
