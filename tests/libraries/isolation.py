"""Each case runs in a fork of a process that has imported everything, so a crash or a hang costs one case."""

import gc
import importlib
import logging
import multiprocessing
import os
import resource
import signal

import onnxruntime
import torch

from .case import Case
from .trial import UNBUILT, Outcome, try_case

MEMORY = 8 << 30
_WAITING = 20
"""A case may take this many times its processor time by the clock, on a busy machine."""


def prepare(exporter):
    """One small export loads what every case would otherwise load for itself."""
    torch.set_num_threads(1)
    logging.disable(logging.ERROR)
    onnxruntime.set_default_logger_severity(4)
    importlib.import_module("graphfix.pytorch.capture.fx.tracing")
    layer, axes = torch.nn.Linear(2, 2).eval(), {"input": {0: "batch"}}
    case = Case(layer, lambda batch: {"input": torch.randn(batch, 2)}, axes, {"batch": 2}, [{"batch": 3}])
    outcome = try_case(lambda: case, exporter)
    assert outcome.kind == "right", outcome
    gc.freeze()


def try_forked(build, exporter, seconds):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_work, args=(build, exporter, seconds, sender))
    child.start()
    sender.close()
    child.join()
    kind = UNBUILT
    while True:
        try:
            message = receiver.recv()
        except EOFError:
            is_late = -child.exitcode in (signal.SIGXCPU, signal.SIGALRM)
            return Outcome(
                kind, f"over {seconds} s" if is_late else f"the process ended with {child.exitcode}"
            )
        if message:
            return message
        kind = "fails"


def _work(build, exporter, seconds, sender):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 5))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(seconds * _WAITING)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    outcome = try_case(build, exporter, on_built=lambda: sender.send(None))
    sender.send(outcome._replace(detail=outcome.detail[:2000]))  # It must fit the pipe's buffer.
