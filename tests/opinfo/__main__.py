"""Tries OpInfo's samples and counts the outcomes: python -m tests.opinfo [OPERATOR or PATTERN ...]"""

import fnmatch
import itertools
import random
from collections import Counter

import click
import torch

from .table import OPERATORS
from .trial import samples, try_sample


@click.command(help=__doc__)
@click.argument("patterns", nargs=-1)
@click.option("--opset", "opsets", multiple=True, type=int, default=[11, 17], show_default=True)
@click.option("--sizes", type=click.Choice(["static", "dynamic", "both"]), default="both", show_default=True)
@click.option("--dtype", default="float32", show_default=True)
@click.option("--limit", type=int, help="Try only this many samples of each operator, drawn with a seed.")
@click.option("--front-door", is_flag=True, help="Use graphfix.export in place of a plain export.")
def main(patterns, opsets, sizes, dtype, limit, front_door):
    torch.set_num_threads(1)
    names = [
        name for pattern in patterns or ["*"] for name in fnmatch.filter(OPERATORS, pattern) or [pattern]
    ]
    settings = list(itertools.product(opsets, [False, True] if sizes == "both" else [sizes == "dynamic"]))
    whole = Counter()
    for name in names:
        cases = list(enumerate(samples(name, getattr(torch, dtype))))
        cases = random.Random(0).sample(cases, limit) if limit and limit < len(cases) else cases
        counts, first = Counter(), {}
        for opset, dynamic in settings:
            outcomes = {
                index: try_sample(name, sample, opset, dynamic, front_door) for index, sample in cases
            }
            whole[opset, dynamic] += all(outcome.kind == "right" for outcome in outcomes.values())
            for index, outcome in outcomes.items():
                counts[outcome.kind] += 1
                first.setdefault(outcome.kind, (index, opset, dynamic, outcome.detail))
        print(f"{name}: {', '.join(f'{count} {kind}' for kind, count in counts.items())}", flush=True)
        for kind, (index, opset, dynamic, detail) in first.items():
            if kind != "right":
                print(
                    f"  first {kind}: sample {index}, {opset=}, {dynamic=}: {' '.join(detail.split())[:400]}"
                )
    for (opset, dynamic), count in whole.items():
        print(f"{opset=}, {dynamic=}: {count} of {len(names)} operators are right on every sample")


main()
