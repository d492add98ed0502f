"""Builds a library's architectures small, or those that the patterns name, exports each with dynamic sizes,
and compares it with eager at other sizes. It exits with 1 if graphfix gets any wrong.
"""

import fnmatch
import importlib
import random
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from ..ledger import Ledger
from .isolation import prepare, try_forked
from .trial import EXPORTERS, KINDS, UNBUILT, Outcome


class Trial(NamedTuple):
    library: str
    exporter: str
    name: str


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("library", type=click.Choice(["transformers", "causal", "torchvision"]))
@click.argument("patterns", nargs=-1)
@click.option("--exporter", type=click.Choice(list(EXPORTERS)), default="graphfix")
@click.option("--results", type=Path, help="A file that keeps the outcomes. What it has is not tried again.")
@click.option("--failures", is_flag=True, help="Try only the failures in --results, once more.")
@click.option("--again", is_flag=True, help="Try even what --results has.")
@click.option("--sample", type=int, help="Try only the first N of a seeded shuffle.")
@click.option("--shard", default="1/1", metavar="I/N", help="Try only the Ith of N parts.")
@click.option("--seconds", default=120, help="The processor time that a case may take.")
def main(library, patterns, exporter, results, failures, again, sample, shard, seconds):
    cases, ledger = importlib.import_module(f".{library}", __package__), Ledger(results, Trial, Outcome)
    names = [name for name in cases.names() if any(fnmatch.fnmatchcase(name, p) for p in patterns or ["*"])]
    names.sort(key=lambda name: random.Random(name).random())
    part, parts = map(int, shard.split("/"))
    trials = [Trial(library, exporter, name) for name in names[:sample][part - 1 :: parts]]

    def is_due(trial):
        known = ledger.outcomes.get(trial)
        return known and known.kind not in ("right", UNBUILT) if failures else again or not known

    if due := list(filter(is_due, trials)):
        prepare(exporter)
    for trial in due:
        ledger.record(trial, try_forked(partial(cases.build, trial.name), exporter, seconds))
        print(_line(trial.name, ledger.outcomes[trial]), flush=True)
    outcomes = {trial: ledger.outcomes[trial] for trial in sorted(trials) if trial in ledger.outcomes}
    for trial, outcome in outcomes.items():
        if trial not in due and outcome.kind not in ("right", UNBUILT):
            print("earlier,", _line(trial.name, outcome))
    print(_figures(list(outcomes.values())))
    sys.exit(exporter == "graphfix" and any(outcome.kind == "WRONG" for outcome in outcomes.values()))


def _line(name, outcome):
    fixed = f" (eager takes one {' and one '.join(outcome.fixed)})" if outcome.fixed else ""
    return f"{name}: {outcome.kind} in {outcome.seconds} s{fixed} {outcome.detail}".strip()


def _figures(outcomes):
    counts = Counter(outcome.kind for outcome in outcomes)
    built, partly = (
        len(outcomes) - counts[UNBUILT],
        sum(o.kind == "right" and bool(o.fixed) for o in outcomes),
    )
    others = ", ".join(f"{kind}: {counts[kind]}" for kind in KINDS[1:])
    return (
        f"{counts['right']} of {built} are right ({counts['right'] / max(built, 1):.1%}), {partly} of them "
        f"with an axis at which eager takes only one size; {others}"
    )


main()
