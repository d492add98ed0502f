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


def default_names(paths: Sequence[Path], kind: str, inputs: Sequence[Path] = ()) -> list[str]:
    """The last key and any positions after it, or the whole path where that is ambiguous.

    An output that is the next state of one of the `inputs` has that one's name.
    """
    earlier = dict(zip(inputs, default_names(inputs, "input"), strict=True)) if inputs else {}
    sources = [_source(path, inputs) for path in paths]
    paths = [path if path and isinstance(path[0], str) else (kind, *path) for path in paths]
    starts = [max(index for index, key in enumerate(path) if isinstance(key, str)) for path in paths]
    short = ["_".join(map(str, path[start:])) or kind for path, start in zip(paths, starts, strict=True)]
    counts = Counter([*short, *sources])
    names = [name if counts[name] == 1 else whole_name(path) for name, path in zip(short, paths, strict=True)]
    return [
        earlier[source] if source and counts[source] == 1 else name
        for name, source in zip(names, sources, strict=True)
    ]


def whole_name(path: Path) -> str:
    return "_".join(map(str, path))


def _source(output: Path, inputs: Sequence[Path]) -> Path | None:
    """The one input at the same place of an object with layers, as `cache.layers[0].keys` is.

    Such an object is a cache, under whatever name it comes out. A list or a dict of tensors may be anything.
    """
    if not (place := _place_in_layers(output)):
        return None
    found = [path for path in inputs if path[-len(place) :] == place]
    # A cache of caches has the place in each of them.
    while len(found) > 1 and len(place) < len(output):
        place = output[-len(place) - 1 :]
        found = [path for path in found if path[-len(place) :] == place]
    return found[0] if len(found) == 1 and len(found[0]) > len(place) else None


def _place_in_layers(path: Path) -> Path:
    """Its end, from the last key that a position and another key follow."""
    kinds = "".join("k" if isinstance(key, str) else "p" for key in path)
    found = re.search(r"kp+k+p*$", kinds)
    return path[found.start() :] if found else ()


def last_name(path: str) -> str:
    """`encoder.layers.0` gives `layers.0`."""
    parts = path.split(".")
    start = max((index for index, part in enumerate(parts) if not part.isdigit()), default=0)
    return ".".join(parts[start:])
