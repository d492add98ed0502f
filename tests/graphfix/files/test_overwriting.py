"""An output replaces only a file of its own kind, and a stray word is never taken for one."""

import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import graphfix

from ...support import SAMPLES
from .support import answers_as, command, contents, refusal, save_apart, two_layers

MODEL = two_layers()
RULES = (SAMPLES / "custom_rules.py").read_bytes()


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


OTHERS = {
    "rules.py": RULES,
    "model.pt": written(lambda file: torch.save({"w": torch.ones(2)}, file)),
    "inputs.npz": written(lambda file: np.savez(file, x=np.ones(2))),
    "x.npy": written(lambda file: np.save(file, np.ones(2))),
    "profile.toml": b"ir_version = 8\nopsets = [11, 17]\n",
    "cat.png": b"\x89PNG\r\n\x1a\n" + bytes(40),
    "README": "Notes, 笔记.\n".encode(),
    "config.json": b'{"hidden_size": 8, "ir_version": 8}',
    "saved_model.pb": b"\x08\x01\x12\x02\x0a\x00",
    "weights.bin": np.random.default_rng(0).bytes(500),
}


@pytest.fixture(autouse=True)
def source(folder):
    onnx.save(MODEL, "in.onnx")


def never(x):
    pytest.fail("the work began")


@pytest.mark.parametrize("name", OTHERS)
def test_another_kind_of_file_stays(name):
    Path(name).write_bytes(OTHERS[name])
    Path("link.onnx").symlink_to(name)
    for output in (name, "link.onnx"):
        assert "not an ONNX model. Give another name" in refusal("in.onnx", output)
    assert "not a graphfix report" in refusal("in.onnx", "out.onnx", "--report", name)
    with pytest.raises(graphfix.GraphFixError, match="cannot write"):
        graphfix.convert("missing.onnx", name)
    with pytest.raises(graphfix.GraphFixError, match="cannot write"):
        graphfix.export(never, torch.ones(1), name)
    assert contents()[name] == OTHERS[name]


def test_a_model_and_a_report_do_not_replace_one_another():
    command("in.onnx", "report.json", "--report", "r.json")
    assert "not an ONNX model" in refusal("in.onnx", "r.json")
    assert "it is an ONNX model" in refusal("in.onnx", "--report", "report.json")


@pytest.mark.parametrize(
    ("name", "earlier"),
    [
        ("out.onnx", b"earlier"),
        ("OUT.ONNX", OTHERS["weights.bin"]),
        ("out.onnx", b"version https://git-lfs.github.com/spec/v1\n"),
        ("tmpk3x_a", b""),
        ("model.pb", MODEL.SerializeToString()),
        ("model", MODEL.SerializeToString()[:5000]),
        ("out.json", b"earlier"),
        ("out.txtpb", b""),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_model_replaces(name, earlier):
    Path(name).write_bytes(earlier)
    for _ in range(2):
        command("in.onnx", name)
        assert answers_as(onnx.load(name), MODEL)


@pytest.mark.parametrize(("name", "earlier"), [("log", b""), ("r.json", b"\0\0"), ("report.json", b"{}")])
def test_what_a_report_replaces(name, earlier):
    Path(name).write_bytes(earlier)
    for _ in range(2):
        command("in.onnx", "--report", name)
        assert json.loads(contents()[name])["ok"]


def test_a_read_only_file_stays():
    command("in.onnx", "out.onnx", "--report", "report.json")
    Path("link.onnx").symlink_to("out.onnx")
    for name in ("in.onnx", "out.onnx", "report.json"):
        Path(name).chmod(0o444)
    for arguments in (["out.onnx"], ["in.onnx"], ["link.onnx"], ["new.onnx", "--report", "report.json"]):
        assert "it is read-only" in refusal("in.onnx", *arguments)
    with pytest.raises(graphfix.GraphFixError, match="read-only"):
        graphfix.export(never, torch.ones(1), "out.onnx")


@pytest.mark.parametrize("apart", [True, False])
def test_a_read_only_weights_file_stays(apart):
    save_apart(two_layers(1), "out.onnx")
    Path("out.onnx.data").chmod(0o444)
    (save_apart if apart else onnx.save)(MODEL, "in.onnx")
    before = contents()["out.onnx.data"]
    for _ in range(2):
        command("in.onnx", "out.onnx")
        assert answers_as("out.onnx", MODEL) and contents()["out.onnx.data"] == before
    assert len(contents()) == 3 + 2 * apart


@pytest.mark.parametrize("like", ["model.pt", "README", "weights.bin"])
def test_only_weights_give_way_to_a_weights_file(like):
    save_apart(MODEL, "in.onnx")
    Path("out.onnx.data").write_bytes(OTHERS[like])
    command("in.onnx", "out.onnx")
    assert answers_as("out.onnx", MODEL)
    assert (contents()["out.onnx.data"] == OTHERS[like]) == (like != "weights.bin")


def test_a_checkpoint_that_holds_the_weights_stays_in_place():
    Path("model.safetensors").write_bytes((56).to_bytes(8, "little") + b"{}".ljust(56))
    model = two_layers()
    for tensor in model.graph.initializer:
        onnx.external_data_helper.set_external_data(tensor, "model.safetensors")
    onnx.save(model, "in.onnx")  # It appends to the file.
    before = contents()["model.safetensors"]
    command("in.onnx", "in.onnx")
    assert answers_as("in.onnx", MODEL) and contents()["model.safetensors"] == before


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can give files away")
def test_owner_group_and_mode_stay():
    save_apart(MODEL, "in.onnx")
    Path("report.json").touch()
    owners = {
        "in.onnx": (1234, 2345, 0o600),
        "in.onnx.data": (1235, 2346, 0o640),
        "report.json": (7, 8, 0o664),
    }
    for name, (owner, group, mode) in owners.items():
        os.chown(name, owner, group)
        Path(name).chmod(mode)
    command("in.onnx", "in.onnx", "--report", "report.json")
    found = {name: Path(name).stat() for name in contents()}
    assert {name: (s.st_uid, s.st_gid, s.st_mode & 0o777) for name, s in found.items()} == owners


def test_a_file_is_replaced_although_its_owner_cannot_stay(monkeypatch):
    def forbidden(*_):
        raise PermissionError

    monkeypatch.setattr(os, "chown", forbidden, raising=False)
    command("in.onnx", "in.onnx")
    assert answers_as("in.onnx", MODEL)


@pytest.mark.parametrize(
    "words",
    [
        "--rules a.py b.py",
        "--rules a.py b",
        "--rules pack/a.py pack/__init__.py",
        "--rules a.py graphfix.language",
        "--input-shape x:4 z:4",
        "--input-shape=x:4 /in/z:0:1,?",
        "--input-shape x:4 z:1xN",
        "--input-shape x:4 3",
        "z:1,3",
        "--keep A B",
        "--keep A com.acme",
        "--lower DFT STFT",
        "--lower DFT com.microsoft::Gelu",
        "--vouch /a/Slice /Slice_1",
    ],
)
def test_a_stray_value_is_no_path(words):
    Path("pack").mkdir()
    Path("pack/__init__.py").touch()
    for name in ("a.py", "b.py", "pack/a.py"):
        Path(name).write_bytes(RULES)
    for line in (f"in.onnx {words}", f"{words} in.onnx", f"in.onnx {words} out.onnx"):
        assert f"{words.split()[-1]!r} looks like a value for" in refusal(*line.split(), code=2)


@pytest.mark.parametrize(
    "line",
    [
        "--keep Tanh in.onnx out",
        "--keep Tanh model out",
        "in.onnx --keep Tanh ./out",
        "in.onnx --keep Tanh out.onnx",
        "in.onnx --lower DFT out",
        "in.onnx --rules a.py out",
        "in.onnx --input-shape x:160 out",
        "in.onnx --input-shape x:160 12:30.onnx",
        "in.onnx ./z:4",
        "in.onnx --keep Tanh -- out",
    ],
)
def test_a_path_may_follow_an_option(line):
    shutil.copy("in.onnx", "model")
    Path("a.py").write_bytes(RULES)
    command(*line.split())
    assert answers_as(line.split()[-1], MODEL)
