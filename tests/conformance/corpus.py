"""The cases, which are made once and kept in the user's cache folder."""

import hashlib
import os
import pickle
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from ..runtimes.browser import CACHE

FOLDER = CACHE / "conformance"
_HERE = Path(__file__).parent


class Case(NamedTuple):
    name: str
    form: str
    operators: frozenset[str]
    model: bytes
    calls: list[tuple[dict, list]]
    """Each is the inputs by name, and the outputs that they should give."""
    rtol: float
    atol: float

    @property
    def key(self):
        return f"{self.name}/{self.form}"


def is_exotic(dtype):
    """Whether runtimes have no array of it, as of bfloat16. Such inputs and outputs pass as float32."""
    return dtype.type.__module__ == "ml_dtypes"


def _nodes():
    from .nodes import cases

    return cases()


def _rules():
    from .rules import cases

    return cases()


SUITES = {
    "nodes": (_nodes, "onnx", [_HERE / "nodes.py"]),
    "rules": (_rules, "torch", [_HERE / "rules.py", *sorted((_HERE.parent / "rules/cases").glob("*.py"))]),
}
"""What makes the cases, and the package and the files that they depend on."""


def load(suite):
    make, package, sources = SUITES[suite]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    if not (path := FOLDER / f"{suite}-{version(package)}-{digest}.pickle").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        made = pickle.dumps(list(make()))
        with tempfile.NamedTemporaryFile(dir=FOLDER, delete=False) as draft:
            draft.write(made)
        os.replace(draft.name, path)  # noqa: PTH105
    return pickle.loads(path.read_bytes())
