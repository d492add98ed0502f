"""What torch.export's functions and modules are called in a `Call`."""

import re
from collections.abc import Iterable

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
    return "".join("/" + _last_name(path) for path in paths if path)


def _last_name(path: str) -> str:
    parts = path.split(".")
    start = max((index for index, part in enumerate(parts) if not part.isdigit()), default=0)
    return ".".join(parts[start:])
