"""Messages name the caller's own options, and none of graphfix's own operators."""

import re
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import graphfix
from graphfix.command import main
from graphfix.text import listing
from graphfix.wording import for_command, for_python

from ..support import parse

ROOT = Path(__file__).parents[2]
UNKNOWN = "g (float[2] x) => (float[2] y) { y = acme.Odd(x) }"


def found_in(pattern, *folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*.py"))
    texts = (path.read_text("utf-8") for path in paths if path.parent.name != "command")
    return {match for text in texts for match in re.findall(pattern, text)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("use --opset 13 or later", "use `opset=13` or later"),
        ("pass --vouch pool if it is right", 'pass `vouch="pool"` if it is right'),
        ("and pass --keep com.acme::Odd.", 'and pass `keep="com.acme::Odd"`.'),
        ("with --rules, or use --keep if so", "with `rules`, or use `keep` if so"),
        ("keep them with --keep-unresolved.", "keep them with `keep_unresolved=True`."),
        ("cannot read a--keep/--strict.onnx", "cannot read a--keep/--strict.onnx"),
    ],
)
def test_flags_become_keywords(text, expected):
    assert for_python(text) == expected


def test_every_flag_and_own_operator_has_its_words():
    flags = found_in(r"(?<=[ \"])--(?!help|modelFile)[a-z][a-z-]+(?: FILE.npz)?", "graphfix", "rules")
    assert len(flags) > 10 and not [flag for flag in flags if "--" in for_python(flag)]
    operators = found_in(r"graphfix::[A-Z]\w+", "rules")
    assert operators and not [name for name in operators if for_command(name) in name]


def test_numbered_names_are_listed_as_one():
    names = [*(f"k_{n}" for n in range(12)), *(f"s_{n}_h" for n in (1, 3, 4, 9)), "x0", "x1", "y"]
    assert listing(names) == "k_{0..11}, s_{1,3,4,9}_h, x0, x1, y"


def test_each_caller_gets_its_own_terms(tmp_path):
    (path := tmp_path / "in.onnx").write_bytes(parse(UNKNOWN).SerializeToString())
    assert "pass it with --rules" in CliRunner().invoke(main, [str(path), str(tmp_path / "out.onnx")]).output
    with pytest.raises(graphfix.UnresolvedError, match="pass it with `rules`") as error:
        graphfix.fix(path)
    assert error.value.report.error == str(error.value)
    with pytest.raises(graphfix.GraphFixError, match=r"(?s)under `strict=True`.*`keep=\"acme\"` matches no"):
        graphfix.export(torch.tanh, torch.ones(2), keep="acme", strict=True)
