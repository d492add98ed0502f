"""Tries OpInfo's dense, deterministic operators, or those that the patterns name, and counts the outcomes.

Each sample is exported once, with the opsets and sizes taking turns. It exits with 1 if any is wrong.
"""

import fnmatch
import itertools
import logging
import sys
from functools import partial
from pathlib import Path

import click
import onnxruntime
import torch

from .database import DTYPES, comparable_samples, operators
from .ledger import Ledger, Trial
from .trial import OPSETS, ROUTES, Outcome, drawn_setting, settings_for, try_sample

_SIZES = {"static": [False], "dynamic": [True], "both": [False, True]}
_ROUTE = """graphfix.export, without or with its own verification; a plain export with placeholders and
graphfix.fix; or our peer, PyTorch's dynamo exporter."""


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("patterns", nargs=-1)
@click.option(
    "--route", "routes", type=click.Choice(list(ROUTES)), multiple=True, default=["export"], help=_ROUTE
)
@click.option("--dtype", "dtypes", multiple=True, default=DTYPES)
@click.option("--opset", "opsets", multiple=True, type=int, default=OPSETS)
@click.option("--sizes", type=click.Choice(list(_SIZES)), default="both")
@click.option("--every-setting", is_flag=True, help="Export each sample at each opset and kind of sizes.")
@click.option("--limit", type=int, help="Try only this many seeded samples of each operator and type.")
@click.option("--shard", type=(int, int), default=(1, 1), metavar="K N", help="Try only the Kth of N parts.")
@click.option("--results", type=Path, help="A file that keeps the outcomes. What it has is not tried again.")
@click.option("--failures", is_flag=True, help="Try only the failures in --results, once more.")
def main(patterns, routes, dtypes, opsets, sizes, every_setting, limit, shard, results, failures):
    names = [name for name in operators() if any(fnmatch.fnmatchcase(name, p) for p in patterns or ["*"])]
    settings, ledger = list(itertools.product(opsets, _SIZES[sizes])), Ledger(results)
    failed = [trial for trial, outcome in ledger.outcomes.items() if outcome.kind != "right"]
    torch.set_num_threads(1)
    logging.disable(logging.ERROR)
    onnxruntime.set_default_logger_severity(4)

    def trials(route, name, dtype):
        again = [trial for trial in failed if trial[:3] == (route, name, dtype)]
        if failures and not again:
            return
        for index, sample in itertools.islice(comparable_samples(name, getattr(torch, dtype)), limit):
            if failures:
                yield from ((trial, sample) for trial in again if trial.index == index)
                continue
            usable = settings_for(dtype, settings)
            for setting in usable if every_setting or not usable else [drawn_setting(name, index, usable)]:
                if (trial := Trial(route, name, dtype, index, *setting)) not in ledger.outcomes:
                    yield trial, sample

    part = list(itertools.product(routes, names[shard[0] - 1 :: shard[1]], dtypes))
    with click.progressbar(part, file=sys.stderr) as progress:
        for trial, sample in (found for pair in progress for found in trials(*pair)):
            ledger.record(
                trial, Outcome("broken", "the process ended")
            )  # So the next run steps over a crash.
            ledger.record(trial, try_sample(trial.name, sample, trial.opset, trial.dynamic, trial.route))

    def is_wanted(route, trial):
        return trial.route == route and trial.name in names and trial.dtype in dtypes

    for route in routes:
        print(f"By {route}:", *ledger.summary(partial(is_wanted, route)), sep="\n")
    ours = (
        o for t, o in ledger.outcomes.items() if t.route in set(routes) - {"dynamo"} and is_wanted(t.route, t)
    )
    sys.exit(any(outcome.kind == "wrong" for outcome in ours))


main()
