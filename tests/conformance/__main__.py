"""Runs ONNX's node tests and the rules' cases in each installed runtime, under its profile.

It prints a table, and exits with 1 if a model that graphfix wrote fails there or gives wrong numbers.
"""

import argparse
import json
import sys
from collections import Counter

from graphfix.runtimes import RUNTIMES, NotInstalled

from ..runtimes.hosts import start
from . import corpus
from .judging import FAULTS, OUTCOMES, Verdict, judge


class Ledger(dict):
    """The latest verdict on each case. It is appended to a file, so a run may be stopped at any time."""

    def __init__(self, target):
        corpus.FOLDER.mkdir(parents=True, exist_ok=True)
        self.path = corpus.FOLDER / f"{target}.jsonl"
        lines = self.path.read_text("utf-8").splitlines() if self.path.exists() else []
        super().__init__({key: Verdict(*rest) for key, *rest in map(json.loads, lines)})

    def record(self, key, verdict):
        if self.get(key) != verdict:
            self[key] = verdict
            with self.path.open("a", encoding="utf-8") as file:
                print(json.dumps([key, *verdict]), file=file)


def is_due(case, earlier, options):
    if options.only and not any(word in case.operators or word in case.key for word in options.only):
        return False
    return not options.again or (earlier.outcome if earlier else "new") in options.again


def run(target, suites, options):
    """Returns the rows of the table, and how many cases are at fault."""
    ledger, rows, faults = Ledger(target), [], 0
    with start(target, patience=60, threads=1) as runtime:
        for suite, cases in suites.items():
            for case in (case for case in cases if is_due(case, ledger.get(case.key), options)):
                verdict = judge(case, target, runtime, None if options.fresh else ledger.get(case.key))
                ledger.record(case.key, verdict)
                if verdict.outcome in FAULTS:  # It may have damaged the runtime's memory.
                    runtime.close()
                if verdict.outcome in options.show:
                    detail = verdict.detail[-options.width :]
                    print(f"{target}: {verdict.outcome}: {case.key}: {detail}", file=sys.stderr, flush=True)
            counts = Counter(ledger[case.key].outcome if case.key in ledger else "new" for case in cases)
            rows.append([runtime.version, suite, *(f"{counts[name]:,}" for name in (*OUTCOMES, "new"))])
            faults += sum(counts[name] for name in FAULTS)
    return rows, faults


def main():
    parser = argparse.ArgumentParser("python -m tests.conformance", description=__doc__)
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(RUNTIMES)}; all that are installed")
    add("--suite", nargs="+", choices=corpus.SUITES, default=list(corpus.SUITES))
    add("--only", nargs="+", metavar="WORD", help="the cases with such an operator, or that in their name")
    add("--again", nargs="+", choices=[*OUTCOMES, "new"], help="the cases that last had such an outcome")
    add("--failed", dest="again", action="store_const", const=FAULTS, help="--again fails wrong")
    add("--resume", dest="again", action="store_const", const=["new"], help="--again new")
    add("--fresh", action="store_true", help="also run the converted models that were right before")
    add("--show", nargs="*", choices=OUTCOMES, default=FAULTS, help="the outcomes to list")
    add("--width", type=int, default=300, help="how much of each message to show")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(RUNTIMES):
        parser.error(f"cannot run {', '.join(sorted(unknown))}; choose from {', '.join(RUNTIMES)}")
    suites, faults = {suite: corpus.load(suite) for suite in options.suite}, 0
    table = [["Runtime", "Cases", *OUTCOMES, "not run"], ["---"] * (len(OUTCOMES) + 3)]
    for target in options.targets or RUNTIMES:
        try:
            rows, count = run(target, suites, options)
        except NotInstalled as error:
            print(f"{target} is not installed: {error}", file=sys.stderr)
            rows, count = [], bool(options.targets)
        table += rows
        faults += count
    print("\n".join(f"| {' | '.join(row)} |" for row in table))
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
