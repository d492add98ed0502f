"""What docs/architecture.md says of the layers."""

import ast
import gc
import re
from pathlib import Path

import pytest

import graphfix
from graphfix.language import Tensor, rule

from ..support import parse

ROOT = Path(__file__).parents[2]
SOURCES = sorted((ROOT / "graphfix").rglob("*.py"))
LAYERS = [
    name.removesuffix(".py").rstrip("/")
    for row in re.findall(r"^\| (`graphfix/.*?) \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M)
    for name in re.findall(r"`(?:graphfix/)?(.*?)`", row)
]


def layer_of(path):
    return path.relative_to(ROOT / "graphfix").parts[0].removesuffix(".py")


def imported_layers(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = [*package[: len(package) - node.level + 1], *(node.module or "").split(".")]
            yield from [module[1]] if module[1] else (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", sorted({layer_of(path) for path in SOURCES} - {"__init__", "__main__"}))
def test_no_import_runs_upward(layer):
    imported = {name for path in SOURCES if layer_of(path) == layer for name in imported_layers(path)}
    assert imported - {"__version__"} <= set(LAYERS[LAYERS.index(layer) :])


def test_built_in_rules_import_only_the_public_language():
    texts = (path.read_text("utf-8") for path in (ROOT / "rules").rglob("*.py"))
    modules = {name for text in texts for name in re.findall(r"^(?:from|import) (graphfix\S*)", text, re.M)}
    assert modules == {"graphfix.language"}


def test_only_the_tensor_types_reach_into_a_tensor():
    paths = [*SOURCES, *(ROOT / "rules").rglob("*.py")]
    assert {path.parent.name for path in paths if re.search(r"\._value\b", path.read_text("utf-8"))} == {
        "tensors"
    }


def test_the_library_leaves_the_garbage_collector_alone():
    seen = []

    @rule("acme::Peek")
    def peek(x: Tensor) -> Tensor:
        seen.append((gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() <= frozen))
        return -x

    usual, frozen = (gc.isenabled(), gc.get_threshold(), True), gc.get_freeze_count()
    graphfix.fix(parse("g (float[2] x) => (float[2] y) { y = acme.Peek(x) }"), rules=peek)
    assert seen == [usual]
