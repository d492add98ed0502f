"""Converts random valid graphs, compares their numbers with the input's, and counts the outcomes.

Case i has the seed SEED + i, so `python -m tests.differential 1 --seed S` repeats one and shows it in full.
Exits 1 if it finds a fault.
"""

import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import click
import onnx

from .cases import make_case
from .judging import FINDINGS, GOOD, Outcome, judge, references


def _outcomes(seed):
    case = make_case(seed)
    return list(zip(case.conversions, judge(case), strict=True))


def _run_input(seed):
    references(make_case(seed))


class _Worker:
    """A process for the cases to run in, since onnxruntime crashes on some empty tensors."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1)

    def outcomes(self, seed):
        try:
            return self._call(_outcomes, seed)
        except BrokenProcessPool:
            kind = "crash"
        try:
            self._call(_run_input, seed)
        except BrokenProcessPool:
            kind = "no reference"
        return [(options, Outcome(kind)) for options in make_case(seed).conversions]

    def _call(self, function, seed):
        try:
            return self.pool.submit(function, seed).result()
        except BrokenProcessPool:
            self.pool = ProcessPoolExecutor(1)
            raise


@click.command(help=__doc__)
@click.argument("count", default=1000)
@click.option("--seed", "first", default=0, show_default=True, help="The seed of the first case.")
def main(count, first):
    kinds, runs, start, worker = Counter(), 0, time.monotonic(), _Worker()
    if count == 1:
        print(onnx.printer.to_text(make_case(first).model))
    for seed in range(first, first + count):
        for options, outcome in worker.outcomes(seed):
            kinds[outcome.kind] += 1
            runs += outcome.runs
            if count == 1 or outcome.kind not in ("right", "refused", "no reference"):
                detail = outcome.detail if count == 1 else " ".join(outcome.detail.split())[:300]
                print(f"seed {seed} {options}: {outcome.kind}: {detail}", flush=True)
    worker.pool.shutdown()
    print(f"\n{count} cases, {kinds.total()} conversions and {runs} runs in {time.monotonic() - start:.0f} s")
    print(", ".join(f"{kinds[kind]} {kind}" for kind in (*GOOD, *FINDINGS, "crash")))
    sys.exit(not kinds.keys() <= set(GOOD))


if __name__ == "__main__":
    main()
