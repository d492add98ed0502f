"""A lowered dynamo export against the same model from placeholders: python -m tests.benchmarks.lowering"""

import logging
import runpy
import time
import warnings

import torch

import graphfix

from ..support import SAMPLES, dynamo_export, error_of, export, session
from .spectral import WORK

FourierUnit = runpy.run_path(str(SAMPLES / "make_samples.py"))["FourierUnit"]


def cpu_times(models, x, rounds=25):
    """The median milliseconds of each on one thread. They take turns, so that all meet the same machine."""
    runners, times = list(map(session, models)), []
    for runner in runners * rounds:
        feed, start = {runner.get_inputs()[0].name: x.numpy()}, time.thread_time()
        runner.run(None, feed)
        times.append(time.thread_time() - start)
    return (torch.tensor(times).reshape(rounds, -1).median(0).values * 1e3).tolist()


@torch.no_grad()
def table():
    units = [("FourierUnit on 1×192×64×64", []), ("the same, dynamic", [2, 3])]
    work = [(name, FourierUnit(192), (1, 192, 64, 64), dynamic) for name, dynamic in units] + WORK
    print("| work | lowered, ms | from placeholders, ms | ratio |")
    print("| --- " * 4 + "|")
    for name, function, shape, dynamic in work:
        x = torch.randn(shape)
        lowered = graphfix.fix(dynamo_export(function, x, dynamic=dynamic), lower=["DFT", "STFT"])
        (actual,) = session(lowered).run(None, {lowered.graph.input[0].name: x.numpy()})
        assert error_of(actual, function(x)) < 1e-5
        ours, fixed = cpu_times([lowered, graphfix.fix(export(function, x, dynamic=dynamic))], x)
        print(f"| {name} | {ours:.1f} | {fixed:.1f} | {ours / fixed:.2f} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    table()
