"""Showing what the pipeline logs: a spinner on a terminal, and timed lines under --verbose."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


class _Handler(logging.Handler):
    """An INFO record starts a stage, and a DEBUG record says how far it has come."""

    def __init__(self, show: Callable[[str], None], level: int) -> None:
        super().__init__(level)
        self.show = show
        self.stage = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            self.stage = record.getMessage()
        self.show(self.stage if record.levelno >= logging.INFO else f"{self.stage}: {record.getMessage()}")


@contextmanager
def progress(quiet: bool, verbose: bool) -> Iterator[None]:
    logger, start = logging.getLogger("graphfix"), time.perf_counter()
    with ExitStack() as stack:
        handler: logging.Handler = logging.NullHandler()
        if verbose:
            handler = _Handler(
                lambda text: print(f"{time.perf_counter() - start:5.1f} s  {text}", file=sys.stderr),
                logging.INFO,
            )
        elif sys.stderr.isatty() and not quiet:
            from rich.console import Console
            from rich.text import Text  # A plain string would be read as markup.

            status = stack.enter_context(Console(stderr=True).status("starting", spinner="line"))
            handler = _Handler(lambda text: status.update(Text(text)), logging.DEBUG)
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.DEBUG)
        logger.addHandler(handler)
        yield
