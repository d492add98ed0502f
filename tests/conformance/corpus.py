"""The cases, which are made once and kept in the user's cache folder."""

import hashlib
import importlib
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


SUITES = {
    "nodes": ("onnx", []),
    "rules": ("torch", sorted(_HERE.parent.glob("rules/cases/*.py"))),
    "forms": ("onnxruntime", sorted(_HERE.parent.glob("runtimes/forms/*.py"))),
}
"""Each is a module here, with the package and the other files that its cases depend on."""


def load(suite):
    package, sources = SUITES[suite]
    sources = [_HERE / f"{suite}.py", *sources]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
    if not (path := FOLDER / f"{suite}-{version(package)}-{digest}.pickle").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        made = pickle.dumps(list(importlib.import_module(f".{suite}", __package__).cases()))
        with tempfile.NamedTemporaryFile(dir=FOLDER, delete=False) as draft:
            draft.write(made)
        os.replace(draft.name, path)  # noqa: PTH105
    return pickle.loads(path.read_bytes())
