"""Which files may be overwritten: none that is read-only, or plainly of another kind than the new one."""

import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

from .drafts import cannot_write, draft_folder
from .forms import head_of, holds_model, is_zip, kind_of
from .neighbours import users_of, uses

_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson")


def check_output(output: str | os.PathLike[str], source: Path | None = None) -> None:
    """Raise unless a model may be written there. `source` is the file that it is made from."""
    real, is_written_through = Path(os.path.realpath(output)), not leads_into_cache(Path(output))

    def why_not(path: Path) -> str | None:
        if source and real == Path(os.path.realpath(source)):
            return "it is the input, which is no ONNX model" if is_zip(real) else None
        if holds_model(real):
            return None
        if user := next((user for user in users_of(real) if uses(user, real.name)), None):
            owner = "the input" if source and user == source.resolve() else user.name
            return f"it holds the weights of {owner}"
        return None if is_named_as_model(path) else _other_kind(path, "an ONNX model")

    _check(output, why_not, is_written_through)


def check_report(report: Path) -> None:
    """Raise unless a report may be written there."""

    def why_not(path: Path) -> str | None:
        named = path.suffix.lower() == ".json" and "report" in path.stem.lower() and not holds_model(path)
        earlier = re.match(rb'\s*\{\s*"format":\s*\d+,\s*"ok"', head_of(path))
        return None if named or earlier else _other_kind(path, "a graphfix report")

    _check(report, why_not, is_written_through=True)


def is_named_as_model(path: Path) -> bool:
    return path.suffix.lower() in _MODEL_SUFFIXES


def is_read_only(path: Path) -> bool:
    """Root may write any file, so the mode counts by itself too."""
    writers = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
    return path.is_file() and not (path.stat().st_mode & writers and os.access(path, os.W_OK))


def leads_into_cache(path: Path) -> bool:
    """Whether it is a link to a file that other links may share, as in the Hugging Face cache."""
    return os.path.islink(path) and Path(os.path.realpath(path)).parent.name == "blobs"  # noqa: PTH114


def _check(
    name: str | os.PathLike[str], why_not: Callable[[Path], str | None], is_written_through: bool
) -> None:
    """`why_not` is asked only of a file that has something in it."""
    path = Path(os.path.realpath(name) if is_written_through else name)
    with draft_folder(name):  # It refuses a place where nothing can be written.
        if is_written_through and is_read_only(path):
            raise cannot_write(name, "it is read-only. Give another name, or make it writable")
        if path.is_file() and path.stat().st_size and (cause := why_not(path)):
            raise cannot_write(name, f"{cause}. Give another name, or remove the file first")


def _other_kind(path: Path, wanted: str) -> str | None:
    """None for damaged JSON: its name and contents disagree, so that it is not plainly anything."""
    is_json = re.match(rb"[\s\0\xfe\xff]*[{\[/]", head_of(path))  # JSON in UTF-16 is not damaged.
    if path.suffix.lower() == ".json" and not is_json and not holds_model(path):
        return None
    kind = kind_of(path)
    return f"it is {kind}, not {wanted}" if kind else f"it exists, and is not {wanted}"
