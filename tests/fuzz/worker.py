"""A process for cases to run in, so that one which hangs or crashes is counted and the run goes on."""

import os
import pickle
import re
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import oracle
from .oracle import Outcome

SECONDS = 30
"""Of processor time, so that a busy machine finds no more hangs than an idle one."""


class Worker:
    def __init__(self):
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self._stop()

    def judge(self, model, options, seconds=SECONDS):
        if self.process is None:
            self._start()
        pickle.dump((model, options, seconds), self.process.stdin)
        self.process.stdin.flush()
        blocked = not select.select([self.process.stdout], [], [], 60 + 10 * seconds)[0]
        if not blocked and self.process.stdout.peek(1):
            return Outcome(*pickle.load(self.process.stdout))
        status = -signal.SIGPROF if blocked else self.process.wait()
        log = self._stop()
        frames = re.findall(r'File "(?!.*-packages).*/(.*)", line \d+ in (.*)', log)
        place = next((f"{name} in {file}" for file, name in frames), "")
        if status == -signal.SIGPROF:
            return Outcome("hang", place, log)
        return Outcome("crash", f"status {status}, {place}", log)

    def _start(self):
        self.folder = tempfile.TemporaryDirectory()  # It takes the drafts that a crash leaves, too.
        with Path(self.folder.name, "log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", oracle.__name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=Path(__file__).parents[2],
                # Each thread of a pool would reserve address space.
                env=os.environ | {"TMPDIR": self.folder.name, "OPENBLAS_NUM_THREADS": "1"},
            )

    def _stop(self):
        """Returns the last stack that it printed."""
        with self.process, self.folder:
            self.process.kill()
            self.process = None
            log = Path(self.folder.name, "log").read_text(errors="replace")
        return log[max(log.rfind("Stack (most"), 0) :][:4000]
