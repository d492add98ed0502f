"""The command on a graph, and on one ten times as large: python -m tests.benchmarks.scaling [BUILD ...]"""

import sys
import tempfile
from pathlib import Path

import onnx

from . import graphs
from .commands import GRAPHFIX, cost, median

SIZES = dict.fromkeys(graphs.OF_NODES, 100_000) | dict.fromkeys(graphs.OF_PLACEHOLDERS, 10_000)


def main(wanted):
    print("| graph | size | a tenth, s | s | ratio | a tenth, MB | MB | ratio |\n" + "| --- " * 8 + "|")
    for build, size in SIZES.items():
        if wanted and build.__name__ not in wanted:
            continue
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder, f"{name}.onnx") for name in ("small", "large", "out")]
            onnx.save(build(size // 10), paths[0])
            onnx.save(build(size), paths[1])
            rounds = [
                [cost(*GRAPHFIX, path, paths[2]) for path in paths[:2]] for _ in range(1 if wanted else 3)
            ]
        (t, m), (time, memory) = map(median, zip(*rounds, strict=True))
        print(
            f"| {build.__name__} | {size:,} | {t:.1f} | {time:.1f} | {time / t:.1f} "
            f"| {m:.0f} | {memory:.0f} | {memory / m:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
