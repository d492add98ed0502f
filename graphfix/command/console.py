"""Printing to a console that may lack some characters."""

import codecs
import io
import sys

import click

_PLAIN_SIGNS = {"×": "x", "−": "-"}


def say(text: str, err: bool = False) -> None:
    """Left to find the stream itself, click would send UTF-8 to a console that asks for ASCII."""
    click.echo(text, sys.stderr if err else sys.stdout)


def spell_out_what_cannot_be_shown() -> None:
    codecs.register_error("graphfix", _spelt_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="graphfix")


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    missing = error.object[error.start : error.end]
    return "".join(_PLAIN_SIGNS.get(char) or ascii(char)[1:-1] for char in missing), error.end
