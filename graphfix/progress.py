"""Showing what a long run logs: one changing line on a terminal, or a timed line for each stage."""

import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from .text import printable

DELAY = 1.5
"""Seconds before the line appears, so that a short run shows nothing."""

_log = logging.getLogger("graphfix")


class _Status:
    """An INFO record starts a stage, and a DEBUG record says how far it has come."""

    def __init__(self) -> None:
        self.start = time.perf_counter()
        self.stages = Counter[str]()
        self.stage, self.detail = "starting", ""

    def note(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.INFO:
            self.detail = f": {record.getMessage()}"
            return
        self.stages[stage := record.getMessage()] += 1
        self.stage, self.detail = f"{stage} ({self.stages[stage]})" if self.stages[stage] > 1 else stage, ""

    def __str__(self) -> str:
        return printable(f"graphfix {time.perf_counter() - self.start:.0f} s  {self.stage}{self.detail}")


@contextmanager
def status_line() -> Iterator[None]:
    """On stderr, if that is a terminal, and gone afterwards. One who logs the stages needs none."""
    with ExitStack() as stack:
        if _is_terminal(sys.stderr) and not _log.isEnabledFor(logging.INFO):
            from rich.console import Console
            from rich.live import Live
            from rich.text import Text  # A plain string would be read as markup.

            status = _Status()
            live = Live(
                console=Console(file=sys.stderr),
                get_renderable=lambda: Text(str(status), no_wrap=True, overflow="crop"),
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            timer = threading.Timer(DELAY, live.start, [True])
            stack.enter_context(_listening(status.note))
            timer.start()
            for step in (live.stop, timer.join, timer.cancel):
                stack.callback(step)
        yield


@contextmanager
def timed_lines() -> Iterator[None]:
    start = time.perf_counter()

    def show(record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            print(f"{time.perf_counter() - start:5.1f} s  {record.getMessage()}", file=sys.stderr)

    with _listening(show):
        yield


@contextmanager
def _listening(listener: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """A filter rather than a handler, so that the user's own handlers get no more than before."""
    own, wanted = _log.level, _log.getEffectiveLevel()

    def listen(record: logging.LogRecord) -> bool:
        listener(record)
        return record.levelno >= wanted

    _log.setLevel(logging.DEBUG)
    _log.addFilter(listen)
    try:
        yield
    finally:
        _log.removeFilter(listen)
        _log.setLevel(own)


def _is_terminal(stream: object) -> bool:
    with suppress(AttributeError, ValueError):  # There may be no stream, or a closed one.
        return bool(stream.isatty())  # type: ignore[attr-defined]
    return False
