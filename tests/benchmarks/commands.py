"""The time and peak memory of a whole command."""

import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# A child's peak starts from its parent's memory, so a small process stands between.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, code)
"""
GRAPHFIX = [sys.executable, "-m", "graphfix"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


class Failed(Exception):
    pass


def cost(*command, limit=600):
    """Python may cache its bytecode, as it has for whatever pip installs."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    metered = [sys.executable, "-c", _METER, *map(str, command)]
    with subprocess.Popen(
        metered, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment, start_new_session=True
    ) as process:
        try:
            figures, log = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, 9)
            raise Failed(f"over {limit} s") from None
    seconds, peak, code = map(float, figures.split())
    if code:
        raise Failed(f"{Path(command[0]).name} fails: {log.decode(errors='replace').strip()[-200:]}")
    return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6)


def median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))
