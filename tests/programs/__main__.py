"""Exports random small programs with all axes dynamic, compares them with eager, and counts the outcomes.

Case i has the seed SEED + i, so `python -m tests.programs 1 --seed S` repeats one and shows it in full.
Exits 1 on a wrong result or a crash. Ctrl-C prints the counts so far.
"""

import logging
import signal
import sys
import time
import traceback
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

import click

from .cases import make_case
from .judging import FINDINGS, GOOD, Outcome, judge

_MAX_SECONDS = 60


class _Hang(BaseException):
    """No handler in graphfix takes it for a failed trace."""


def _give_up(*_):
    raise _Hang


def _outcome(seed, branches, capture, verify):
    logging.disable(logging.WARNING)  # torch.export warns of each axis of 1.
    signal.signal(signal.SIGPROF, _give_up)
    signal.setitimer(signal.ITIMER_PROF, _MAX_SECONDS, 1)
    try:
        return judge(make_case(seed, branches), capture, verify=verify)
    except _Hang:
        return Outcome("crash", f"over {_MAX_SECONDS} s of CPU", traceback.format_exc(-12))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _outcomes(seeds, *options):
    """From a process of their own, since onnxruntime crashes on some empty tensors."""
    pool = ProcessPoolExecutor(1)
    for seed in seeds:
        try:
            yield seed, pool.submit(_outcome, seed, *options).result()
        except BrokenProcessPool:
            pool = ProcessPoolExecutor(1)
            yield seed, Outcome("crash", "the process died")
        except Exception as error:  # The other cases still count.
            yield seed, Outcome("crash", "the test itself raised", repr(error))
    pool.shutdown()


@click.command(help=__doc__)
@click.argument("count", default=1000)
@click.option("--seed", "first", default=0, show_default=True, help="The seed of the first case.")
@click.option(
    "--capture",
    type=click.Choice(["function", "program", "core"]),
    default="function",
    help="Pass the function itself, torch.export's program of it, or that program in Core ATen.",
)
@click.option("--branches/--straight", default=True, help="Whether the programs branch and loop on sizes.")
@click.option("--verify", is_flag=True, help="Leave export's own verification on.")
def main(count, first, capture, branches, verify):
    seeds, runs, start = defaultdict(lambda: defaultdict(list)), Counter(), time.monotonic()
    if count == 1:
        print(make_case(first, branches))
    with suppress(KeyboardInterrupt):
        for seed, outcome in _outcomes(range(first, first + count), branches, capture, verify):
            seeds[outcome.kind][outcome.why].append(seed)
            runs += outcome.runs
            if count == 1 or outcome.kind in FINDINGS:
                detail = outcome.detail if count == 1 else " ".join(outcome.detail.split())[:200]
                print(f"seed {seed}: {outcome.kind}: {detail}", flush=True)
    done = sum(len(found) for causes in seeds.values() for found in causes.values())
    print(f"\n{done} programs in {time.monotonic() - start:.0f} s, each by its worst outcome")
    for kind in (*GOOD, *FINDINGS):
        print(f"{sum(map(len, seeds[kind].values())):6} {kind}")
        for why, found in sorted(seeds[kind].items(), key=lambda item: -len(item[1])):
            if why:
                print(f"{len(found):12} {why} (seed {', '.join(map(str, found[:3]))})")
    print(f"{runs.total()} runs: {', '.join(f'{n} {kind}' for kind, n in runs.most_common())}")
    sys.exit(any(seeds[kind] for kind in FINDINGS))


if __name__ == "__main__":
    main()
