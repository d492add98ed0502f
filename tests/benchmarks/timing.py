"""Timing contenders side by side, on two threads."""

import statistics
import time

import numpy as np
import torch

from ..support import session

THREADS = 2
WARM_UP = 0.04
"""The seconds for which a contender runs untimed at the start of each of its turns."""
torch.set_num_threads(THREADS)


def in_onnxruntime(model, *inputs):
    runner = session(model, THREADS)
    feed = {value.name: np.asarray(x) for value, x in zip(runner.get_inputs(), inputs, strict=True)}
    return lambda: runner.run(None, feed)


def in_pytorch(function, *inputs):
    return torch.no_grad()(lambda: function(*inputs))


def race(*contenders, rounds=7, burst=0.15, summary=statistics.median):
    """The median seconds of each. They take turns in bursts, so that all meet the same machine."""
    times = [[] for _ in contenders]
    for contender in contenders:
        contender()
    for _ in range(rounds):
        for contender, samples in zip(contenders, times, strict=True):
            time.sleep(0.1)  # The last one's idle threads spin for a while.
            stop = time.perf_counter() + WARM_UP
            while time.perf_counter() < stop:
                contender()
            stop = time.perf_counter() + burst
            while (start := time.perf_counter()) < stop:
                contender()
                samples.append(time.perf_counter() - start)
    return list(map(summary, times))
