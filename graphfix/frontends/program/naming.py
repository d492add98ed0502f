"""What torch.export's functions and modules are called in a `Call`, and its tensors in the model."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from ...trees import Path

_PYTHON = ("operator", "_operator", "math", "builtins")


def function_name(module: str, name: str) -> str:
    """`operator.add` is `python::add`, and `torch.sym_max` is `python::max`."""
    if module in _PYTHON:
        return f"python::{name}"
    if module.partition(".")[0] == "torch" and (found := re.fullmatch(r"_?sym_(\w+)", name)):
        return f"python::{'not_' if found[1] == 'not' else found[1]}"
    return f"{module}::{name}"


def scope(paths: Iterable[str]) -> str:
    """From the paths of the running modules: `encoder` and `encoder.layers.0` give `/encoder/layers.0`."""
    return "".join("/" + last_name(path) for path in paths if path)


def default_names(paths: Sequence[Path], kind: str) -> list[str]:
    """The last key and any positions after it, or the whole path where that is ambiguous."""
    paths = [path if path and isinstance(path[0], str) else (kind, *path) for path in paths]
    starts = [max(index for index, key in enumerate(path) if isinstance(key, str)) for path in paths]
    short = ["_".join(map(str, path[start:])) or kind for path, start in zip(paths, starts, strict=True)]
    counts = Counter(short)
    return [
        name if counts[name] == 1 else "_".join(map(str, path))
        for name, path in zip(short, paths, strict=True)
    ]


def last_name(path: str) -> str:
    """`encoder.layers.0` gives `layers.0`."""
    parts = path.split(".")
    start = max((index for index, part in enumerate(parts) if not part.isdigit()), default=0)
    return ".".join(parts[start:])
