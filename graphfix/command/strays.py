"""Telling a second value of a repeatable option, as in `--rules a.py b.py`, from the path of a model."""

import importlib.util
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import click

_SHAPE = re.compile(r".+:[-?\d,.\s]+")
_FILE_SUFFIXES = (".pb", ".bin", ".tmp")
"""Beside ONNX's own. Any other may be the end of a domain or a module."""
_VALUES = {
    "--input-shape": r".*:.*|[-?\d,.]+",
    "--lower": r"[A-Z]\w*|.*::.*|(ai|com|org)\..*",
}


class StrictCommand(click.Command):
    """Click would take a stray value for IN.onnx or OUT.onnx."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [parameter for parameter in self.params if isinstance(parameter, click.Option)]
        valued = {name for option in options if not option.is_flag for name in option.opts}
        repeatable = {name for option in options if option.multiple for name in option.opts}
        for previous, word in _positionals(args, valued):
            if previous in repeatable and _is_value(previous, word):
                option = previous
            elif _SHAPE.fullmatch(word):
                option = "--input-shape"
            else:
                continue
            if not _is_model_path(word):
                raise click.UsageError(
                    f"{word!r} looks like a value for {option}, not like a model's file. Put {option} before "
                    f"each value; for a file of that name, write {os.path.join('.', word)!r}.",  # noqa: PTH118
                    ctx,
                )
        return super().parse_args(ctx, args)


def _positionals(args: Sequence[str], valued: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each argument that belongs to no option, after the option that it follows directly, if any."""
    words, previous = iter(args), ""
    for word in words:
        if word == "--":
            return
        if word.startswith("-"):
            previous = word.partition("=")[0]
            if word in valued:
                next(words, None)
        else:
            yield previous, word
            previous = ""


def _is_value(option: str, word: str) -> bool:
    if option != "--rules":
        return bool(re.fullmatch(_VALUES.get(option, ".*"), word))
    top = word.partition(".")[0]
    with suppress(ValueError):  # A module that was made in memory has no spec.
        if top.isidentifier() and (spec := importlib.util.find_spec(top)) and spec.origin:
            return True
    return word.endswith(".py") or any(map(os.path.isfile, (f"{top}.py", f"{top}/__init__.py")))


def _is_model_path(word: str) -> bool:
    """Whether it is named as a model, holds one, or is spelt with a folder and is no rule file."""
    from ..files.forms import holds_model, text_form_for
    from ..files.overwriting import is_named_as_model

    path, folder = Path(word), os.path.dirname(word)  # noqa: PTH120
    if is_named_as_model(path) or text_form_for(path) or path.suffix.lower() in _FILE_SUFFIXES:
        return True
    with suppress(OSError):
        if path.is_file() and holds_model(path):
            return True
        return bool(folder.strip("/")) and Path(folder).is_dir() and path.suffix != ".py"
    return False
