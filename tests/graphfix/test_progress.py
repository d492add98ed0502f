"""The line that a long export shows on a terminal."""

import io
import logging
import sys
import threading
import warnings

import pytest
import torch

import graphfix
from graphfix import GraphFixError, GraphFixWarning, progress

ERASED = "\x1b[2K"


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.is_drawn = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "running the model" in text:
            self.is_drawn.set()
        return super().write(text)


@pytest.fixture
def export(monkeypatch):
    """Exports with this stream as stderr. The model waits until the line says that it is running."""

    def run(stream, function=torch.tanh, delay=0, waits=False, **options):
        def model(x):
            assert not waits or stream.is_drawn.wait(60)
            return function(x)

        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr(progress, "DELAY", delay)
        monkeypatch.setattr(sys, "stderr", stream)
        graphfix.export(model, torch.ones(2), **options)
        return stream.getvalue()

    return run


def test_the_line_is_gone_before_a_warning(export, caplog):
    terminal = Terminal()
    with warnings.catch_warnings(action="always", category=GraphFixWarning):
        warnings.showwarning = lambda *_: terminal.write("a warning")
        text = export(terminal, waits=True, keep="acme")
    assert " s  running the model" in text and text.endswith(f"{ERASED}a warning")
    assert not caplog.records and logging.getLogger("graphfix").level == logging.NOTSET


def test_the_line_is_gone_after_a_failure(export):
    terminal = Terminal()
    with pytest.raises(GraphFixError, match="in PyTorch itself"):
        export(terminal, lambda x: x[5], waits=True)
    assert terminal.getvalue().endswith(ERASED)


def test_nothing_is_shown_in_a_file_for_a_short_export_or_beside_a_log(export, caplog):
    assert export(io.StringIO()) == export(Terminal(), delay=3600) == ""
    with caplog.at_level(logging.INFO, "graphfix"):
        assert export(Terminal()) == ""
    assert "tracing" in caplog.messages
