"""Whatever happens, the destination is the old result or the new, and no other model loses its weights."""

import errno
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

import graphfix

from .support import answers_as, command, contents, refusal, save_apart, two_layers

OLD, NEW = two_layers(1), two_layers(2)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def prepare(old_apart=True, new_apart=True):
    for path in Path().iterdir():
        path.unlink()
    (save_apart if old_apart else onnx.save)(OLD, "out.onnx")
    (save_apart if new_apart else onnx.save)(NEW, "in.onnx")


def on_each_change(monkeypatch, action):
    """Call `action` before and after all that changes or flushes a folder."""

    def watched(function):
        def call(*args, **kwargs):
            action()
            function(*args, **kwargs)
            action()

        return call

    for holder, name in [(Path, "replace"), (Path, "unlink"), (os, "fsync"), (shutil, "copy")]:
        monkeypatch.setattr(holder, name, watched(getattr(holder, name)))


@pytest.mark.parametrize(("old_apart", "new_apart"), [*itertools.product([True, False], repeat=2)])
def test_whole_at_every_moment(monkeypatch, old_apart, new_apart):
    prepare(old_apart, new_apart)
    seen = []
    on_each_change(
        monkeypatch, lambda: seen.append([answers_as("out.onnx", m) for m in (OLD, NEW)].index(True))
    )
    graphfix.convert("in.onnx", "out.onnx")
    assert seen == sorted(seen) and (seen[0], seen[-1]) == (0, 1)
    assert {name for name in contents() if "in.onnx" not in name} == {
        "out.onnx",
        *["out.onnx.data"] * new_apart,
    }


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_failure_at_every_moment(monkeypatch, failure):
    outcomes = set()
    for moment in itertools.count():
        prepare()
        before, steps = contents(), itertools.count()

        def fail(moment=moment, steps=steps):
            if next(steps) == moment:
                raise failure

        with monkeypatch.context() as patch:
            on_each_change(patch, fail)
            try:
                report = graphfix.convert("in.onnx", "out.onnx").report
            except (graphfix.GraphFixError, KeyboardInterrupt):
                report = None
        if report:
            assert answers_as("out.onnx", NEW) and Path(report.weights_file).exists()
        else:
            assert contents() == before or answers_as("out.onnx", NEW)
        outcomes.add(contents() == before)
        if next(steps) <= moment:
            break
    assert outcomes == {True, False}


@posix_only
@pytest.mark.parametrize("renames", range(4))
def test_kill_and_the_next_run_clears_up(renames):
    prepare()
    program = f"""
import os, pathlib, graphfix
replace, left = pathlib.Path.replace, [{renames}]
def replace_or_die(*args):
    left[0] -= 1
    return os.kill(os.getpid(), 9) if left[0] < 0 else replace(*args)
pathlib.Path.replace = replace_or_die
graphfix.convert("in.onnx", "out.onnx")"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert answers_as("out.onnx", OLD if renames < 2 else NEW)
    command("in.onnx", "out.onnx")
    assert answers_as("out.onnx", NEW)
    assert set(contents()) == {"in.onnx", "in.onnx.data", "out.onnx", "out.onnx.data"}


@posix_only
def test_full_disk():
    prepare()
    before = contents()
    limited = "import resource, graphfix.command; resource.setrlimit(resource.RLIMIT_FSIZE, (150_000,) * 2)"
    ran = subprocess.run(
        [sys.executable, "-B", "-c", f"{limited}; graphfix.command.main()", "in.onnx", "out.onnx"],
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 1 and "cannot write out.onnx" in ran.stderr and contents() == before


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_draft(number):
    prepare()
    Path("stop.py").write_text(
        "import os\nfrom graphfix.language import op, pattern\n"
        f"@pattern(lambda x: op.Tanh(x))\ndef stop(x):\n    os.kill(os.getpid(), {int(number)})\n"
    )
    before = contents()
    ran = subprocess.run(
        [sys.executable, "-m", "graphfix", "in.onnx", "out.onnx", "--rules", "stop.py"],
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    )
    assert ran.returncode and b"Traceback" not in ran.stderr and contents() == before


def test_runs_with_one_destination_do_not_mix():
    models = [two_layers(seed) for seed in range(4)]
    for index, model in enumerate(models):
        save_apart(model, f"{index}.onnx")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(graphfix.convert, [f"{index % 4}.onnx" for index in range(12)], ["out.onnx"] * 12))
    assert any(answers_as("out.onnx", model) for model in models) and len(contents()) == 10


@pytest.mark.parametrize("location", ["model.onnx.data", "model.onnx_data", "weights.bin"])
def test_in_place_with_external_data(location):
    save_apart(NEW, "model.onnx", location)
    Path("model.onnx").chmod(0o640)
    Path(location).chmod(0o600)
    for _ in range(2):
        command("model.onnx", "model.onnx")
        assert answers_as("model.onnx", NEW) and set(contents()) == {"model.onnx", location}
    assert [Path(name).stat().st_mode & 0o777 for name in ("model.onnx", location)] == [0o640, 0o600]
    expected = "out.onnx_data" if location == "model.onnx_data" else "out.onnx.data"
    assert graphfix.convert("model.onnx", "out.onnx").report.weights_file == expected


def test_in_place_leaves_a_file_for_each_tensor_alone():
    save_apart(NEW, "model.onnx", all_tensors_to_one_file=False)
    before = contents()["first"]
    assert "no longer uses first and 1 more" in command("model.onnx", "model.onnx")
    assert answers_as("model.onnx", NEW) and contents()["first"] == before


@pytest.mark.parametrize("backup", ["original.onnx", "model.bak"])
def test_a_copy_of_the_model_keeps_the_weights_that_it_shares(backup):
    save_apart(NEW, "model.onnx")
    shutil.copy("model.onnx", backup)
    for _ in range(2):
        command("model.onnx", "model.onnx")
        assert answers_as("model.onnx", NEW) and answers_as(backup, NEW) and len(contents()) == 4


def test_a_model_that_reaches_the_weights_by_a_link_keeps_them():
    prepare()
    save_apart(OLD, "other.onnx")
    Path("other.onnx.data").unlink()
    Path("other.onnx.data").symlink_to("out.onnx.data")
    before = contents()["out.onnx.data"]
    command("in.onnx", "out.onnx")
    assert answers_as("out.onnx", NEW) and contents()["other.onnx.data"] == before


def test_another_models_weights_are_no_output():
    prepare()
    assert "holds the weights of out.onnx" in refusal("in.onnx", "out.onnx.data")


def test_a_result_is_never_another_runs():
    prepare()
    first = graphfix.convert("in.onnx", "out.onnx")
    save_apart(OLD, "other.onnx")
    assert answers_as(graphfix.convert("other.onnx", "out.onnx").model, OLD)
    with pytest.raises(graphfix.ModelError, match="has been replaced"):
        _ = first.model


def test_a_longer_name_is_no_claim():
    save_apart(OLD, "without.onnx")
    save_apart(NEW, "out.onnx")
    assert graphfix.convert("without.onnx", "out.onnx").report.weights_file == "out.onnx.data"


def test_the_inputs_weights_are_never_overwritten():
    save_apart(NEW, "in.onnx", "out.onnx.data")
    before = contents()
    command("in.onnx", "out.onnx", "--report", "report.json")
    assert before.items() <= contents().items() and answers_as("out.onnx", NEW)
    assert json.loads(contents()["report.json"])["weights_file"] == "out.onnx.graphfix-1.data"
    assert "holds the weights of the input" in refusal("in.onnx", "out.onnx.data")
    assert "overwrite" in refusal("in.onnx", "other.onnx", "--report", "out.onnx.data", code=2)
    assert "overwrite" in refusal("in.onnx", "other.onnx", "--report", "other.onnx.data", code=2)


def test_a_link_is_written_through_unless_there_is_a_weights_file():
    prepare(old_apart=False, new_apart=False)
    Path("inner").mkdir()
    (link := Path("inner/link.onnx")).symlink_to("../out.onnx")
    command("in.onnx", link)
    assert link.is_symlink() and answers_as("out.onnx", NEW)
    save_apart(OLD, "apart.onnx")
    command("apart.onnx", link)
    assert answers_as(link, OLD) and answers_as("out.onnx", NEW)
