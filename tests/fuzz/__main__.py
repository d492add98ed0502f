"""Converts mutated placeholder graphs and counts the outcomes. Exits 1 if it finds a fault.

Case i has the seed SEED + i, so `python -m tests.fuzz 1 --seed S` repeats one and shows it in full.
"""

import json
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import click
import torch

from .cases import make_case
from .oracle import GOOD
from .worker import Worker


@click.command(help=__doc__)
@click.argument("count", default=1000)
@click.option("--seed", "first", default=0, show_default=True, help="The seed of the first case.")
@click.option("--quick", is_flag=True, help="Use the smaller corpus of the test run.")
@click.option("--save", type=Path, help="A folder for the model, options and details of each finding.")
def main(count, first, quick, save):
    torch.set_num_threads(1)
    kinds, findings, slowest, start = Counter(), defaultdict(list), (0, first), time.monotonic()
    with Worker() as worker:
        for seed in range(first, first + count):
            case, sent = make_case(seed, quick), time.monotonic()
            outcome = worker.judge(case.model, case.options)
            kinds[outcome.kind] += 1
            slowest = max(slowest, (time.monotonic() - sent, seed))
            if count == 1:
                print(f"{case.description}\n{outcome.detail}")
            if outcome.kind not in GOOD:
                findings[outcome.kind, outcome.place].append(seed)
                print(f"seed {seed}: {outcome.kind}: {outcome.place} ({case.description})", flush=True)
                if save:
                    _save(save / str(seed), case, outcome)
    print(f"\n{count} cases in {time.monotonic() - start:.0f} s; seed {slowest[1]} took {slowest[0]:.1f} s")
    print(", ".join(f"{kinds[kind]} {kind}" for kind in (*GOOD, "invalid", "bug", "memory", "hang", "crash")))
    for (kind, place), seeds in sorted(findings.items()):
        print(f"  {kind} x{len(seeds)}: {place}; first at seed {seeds[0]}")
    sys.exit(bool(findings))


def _save(stem, case, outcome):
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".onnx").write_bytes(case.model)
    stem.with_suffix(".json").write_text(json.dumps({"options": case.options, **outcome._asdict()}, indent=1))


main()
