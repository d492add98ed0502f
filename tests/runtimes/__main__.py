"""Runs the fixed samples in other runtimes and compares with PyTorch: python -m tests.runtimes [TARGET...]

It fails if a model that graphfix wrote does not run or is wrong, if one is refused, or if a
guard lets an input through.
"""

import sys
from contextlib import ExitStack

import numpy as np

import graphfix
from graphfix.runtimes import RUNTIMES, Failure, NotInstalled

from ..support import error_of
from . import guards
from .cases import cases
from .hosts import start

TOLERANCE = 1e-5
SHAPED_BY_VALUES = {"tract": ("affine_grid", "two_heads")}
"""An input's value decides these samples' output shapes, which that runtime must know before it runs."""


def trial(case, target, host):
    """The table's cell, and what went wrong if anything did."""
    if case.sample in SHAPED_BY_VALUES.get(target, ()):
        return "not possible", None
    try:
        model = case.convert(target)
    except graphfix.GraphFixError as error:
        return "refused", str(error)
    names = [value.name for value in model.graph.input]
    feeds = [{name: x.numpy() for name, x in zip(names, call, strict=True)} for call in case.calls]
    try:
        errors = [
            error_of(actual, expected)
            for call, outputs in zip(case.calls, host.run(model, feeds), strict=True)
            for actual, expected in zip(outputs, case.expected(call), strict=True)
        ]
    except Failure as failure:
        return "FAILED", str(failure)
    except AssertionError:
        return "WRONG", "an output has another shape or type"
    error = np.max(errors)  # Unlike `max`, it keeps a NaN.
    return f"{error:.0e}", None if error <= TOLERANCE else "the error is too large"


def main(targets):
    if unknown := set(targets) - set(RUNTIMES):
        sys.exit(f"Cannot run {', '.join(sorted(unknown))}. Choose from {', '.join(RUNTIMES)}.")
    faults = []
    with ExitStack() as stack:
        try:
            hosts = {target: stack.enter_context(start(target)) for target in targets}
        except NotInstalled as error:
            sys.exit(f'{error}. This needs `pip install -e ".[runtimes]"`, npm and chromium.')
        print(", ".join(host.version for host in hosts.values()), end="\n\n")
        print("| Sample | Sizes |", " | ".join(hosts), "|\n" + "| --- " * (len(hosts) + 2) + "|")
        for case in cases():
            row = {target: trial(case, target, host) for target, host in hosts.items()}
            cells = [case.sample, case.sizes, *(cell for cell, _ in row.values())]
            print("|", " | ".join(cells), "|", flush=True)
            faults += [f"{case.sample}, {case.sizes}, {name}: {why}" for name, (_, why) in row.items() if why]
        for name in guards.CASES:
            whys = {target: guards.fault(name, target, host) for target, host in hosts.items()}
            print(
                f"| guard {name} | |", " | ".join("FAULT" if why else "holds" for why in whys.values()), "|"
            )
            faults += [f"the guard {name}, {target}: {why}" for target, why in whys.items() if why]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main(sys.argv[1:] or list(RUNTIMES))
