"""Nothing in an archive runs, and one that cannot be read says why."""

import io
import json
import pickle
import random
import warnings
import zipfile
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
import torch

import graphfix

from ....support import assert_matches, script
from ...files.support import command, refusal
from .support import CONSTANTS, PROGRAM, WEIGHTS, edited, graph_of, small, write

pytestmark = pytest.mark.usefixtures("folder")

MARKER = Path("marker")
TOUCH = "__import__('pathlib').Path('marker').touch()"
LOAD_IT = "graphfix.export(torch.export.load('in.pt2'))"


class Marker:
    def __reduce__(self):
        return Path.touch, (MARKER,)


def checkpoint(x):
    torch.save(x, file := io.BytesIO())
    return file.getvalue()


def setting(name, *path):
    """A change to one place of a JSON member. The last of `path` is the new value."""
    *way, key, value = path
    return lambda members: edited(
        members, name, lambda root: reduce(getitem, way, root).__setitem__(key, value)
    )


def in_graph(*path):
    return setting(PROGRAM, "graph_module", "graph", *path)


def in_weight(*path):
    return setting(WEIGHTS, "config", "layer.weight", *path)


def with_sizes(*sizes, strides):
    """In the graph and in the table of weights alike."""

    def change(members):
        for key, numbers in {"sizes": sizes, "strides": strides}.items():
            value = [{"as_int": n} for n in numbers]
            members = in_graph("tensor_values", "p_layer_weight", key, value)(members)
            members = in_weight("tensor_meta", key, value)(members)
        return members

    return change


def pickled_weight(members):
    members = in_weight("path_name", "pickled")(in_weight("use_pickle", True)(members))
    return members | {"data/weights/pickled": checkpoint(Marker())}


def pickled_constant(members):
    entry = {"path_name": "opaque_obj_0", "is_param": False, "use_pickle": True, "tensor_meta": None}
    members = setting(CONSTANTS, "config", "offset", entry)(members)
    return members | {"data/constants/opaque_obj_0": pickle.dumps(Marker())}


def renamed(old, new):
    return lambda members: {
        k: x.replace(old.encode(), new.encode()) if k.endswith(".json") else x for k, x in members.items()
    }


def calling(target, *texts):
    inputs = [{"name": "", "arg": {"as_string": text}, "kind": 1} for text in texts]
    node = {"target": target, "inputs": inputs, "outputs": [], "metadata": {}}
    return lambda members: edited(members, PROGRAM, lambda root: graph_of(root)["nodes"].append(node))


TRAPS = {
    "sample inputs": (lambda members: members | {"data/sample_inputs/model.pt": checkpoint(Marker())}, None),
    "a weight": (pickled_weight, LOAD_IT),
    "a constant": (pickled_constant, LOAD_IT),
    "the older format": (lambda members: members | {"data/weights/model.pt": checkpoint(Marker())}, LOAD_IT),
    "a size": (in_graph("tensor_values", "x", "sizes", 0, "as_expr", "expr_str", TOUCH), "cannot read"),
    "a range": (setting(PROGRAM, "range_constraints", TOUCH, {"min_val": 3, "max_val": 4}), "cannot read"),
    "a guard": (setting(PROGRAM, "guards_code", [f"{TOUCH} is None"]), "cannot read"),
    "a target": (in_graph("nodes", 0, "target", TOUCH), "no operator's name"),
    "a function": (calling("torch.os.mkdir", "marker"), "torch.os"),
    "a built-in": (calling("builtins.exec", TOUCH), "exec"),
    "a weight's name": (renamed('"layer.bias"', json.dumps(f'x") or {TOUCH} or ("')), None),
    "an input's name": (renamed('"p_layer_bias"', json.dumps(f"b={TOUCH}")), None),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_nothing_in_it_runs(trap):
    (module, members), (change, message) = small(), TRAPS[trap]
    path = write(change(members))
    if message:
        assert message in refusal(path, "out.onnx", "--verify")
    else:
        assert_matches(graphfix.fix(path, verify=True), module, torch.randn(2, 3))
    assert not MARKER.exists()


@pytest.mark.parametrize("trap", ["a weight", "a size"])
def test_pytorch_would_run_it(trap):
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        torch.export.load(write(TRAPS[trap][0](small()[1])))
    assert MARKER.exists()


def test_verify_calls_no_operator_without_a_rule():
    def change(root):
        inputs = {"filename": {"as_string": "marker"}, "shared": {"as_bool": True}, "size": {"as_int": 1}}
        node = next(x for x in graph_of(root)["nodes"] if "linear" in x["target"])
        node["target"] = "torch.ops.aten.from_file.default"
        node["inputs"] = [{"name": name, "arg": x, "kind": 1} for name, x in inputs.items()]

    output = command(
        write(edited(small()[1], PROGRAM, change)), "out.onnx", "--verify", "--keep-unresolved", code=1
    )
    assert "aten::from_file" in output and not MARKER.exists()


def test_text_stays_text():
    members = renamed("aten.linear.", "aten.\\u001b[2Jlinear.")(small()[1])
    assert "\x1b" not in refusal(write(members), "out.onnx")
    members = renamed('"x"]', '"x\\u001b[2J\\nerror: y"]')(setting(PROGRAM, "guards_code", [])(small()[1]))
    output = command(write(members), "out.onnx")
    assert "x\\x1b[2J\\nerror: y" in output and "\x1b" not in output


def nested(members):
    def change(root):
        for _ in range(40):
            inner = {"name": "", "arg": {"as_graph": {"name": "g", "graph": dict(graph_of(root))}}}
            graph_of(root)["nodes"] = [{"target": "torch.ops.higher_order.cond", "inputs": [inner]}]

    return edited(members, PROGRAM, change)


def without(name):
    return lambda members: {key: x for key, x in members.items() if key != name}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (setting(PROGRAM, "schema_version", "major", 9), "version 9 of PyTorch's schema"),
        (lambda members: members | {PROGRAM: members[PROGRAM][:999]}, "is not JSON"),
        (lambda members: members | {PROGRAM: b"[" * 100_000}, "nested too deeply"),
        (nested, "more than 31 deep"),
        (setting(PROGRAM, "guards_code", ["-" * 9000 + "1"]), "cannot read"),
        (setting(PROGRAM, "guards_code", ["9**9**9**9 < 0"]), "error"),
        (without(WEIGHTS), f"it lacks {WEIGHTS}"),
        (without(PROGRAM), "has no torch.export program"),
        (lambda members: without(PROGRAM)(members) | {"data/aotinductor/m/a.so": b""}, "AOTInductor"),
        (lambda members: without(PROGRAM)(members) | {"models/a.json": b"", "models/b.json": b""}, "(a, b)"),
        (lambda members: members | {"byteorder": b"middle"}, "byte order"),
        (
            lambda members: members | {"data/weights/weight_0": b"", "data/weights/weight_1": b""},
            "fake or meta",
        ),
        (in_weight("path_name", "../../../etc/hostname"), "it lacks data/weights/../"),
        (in_weight("tensor_meta", "storage_offset", {"as_int": 1}), "needs 28 bytes of a storage with 24"),
        (in_weight("tensor_meta", "strides", 0, {"as_int": -3}), "is negative"),
        (in_weight("tensor_meta", "dtype", 99), "the element type 99"),
        (in_weight("tensor_meta", "dtype", 4), "another type or shape"),
        (with_sizes(2**40, 3, strides=[3, 1]), "of a storage with 24"),
        (with_sizes(2**40, 3, strides=[0, 1]), "unpacks to far more"),
        (in_graph("outputs", 0, "as_tensor", "name", "nothing"), "'nothing', which nothing defines"),
        (in_graph("nodes", 0, "inputs", 0, "arg", {"as_future": 1}), "Upgrade graphfix"),
        (calling("torch.ops.higher_order.cond", "a", "b", "c", "d"), "arguments of the wrong kinds"),
        (calling("torch.ops.aten.relu_.default", "a"), "too few tensors to write to"),
        (
            setting(PROGRAM, "guards_code", ["min(L['x'].size()[0], 1) == abs(1, 2)"]),
            "does not take 2 numbers",
        ),
        (calling("torch.ops.prim.If.default"), "does not know"),
        (calling("torch.ops.acme.overwrite.default"), "does not say what it overwrites"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_archive(change, message):
    assert message in refusal(write(change(small()[1])), "out.onnx")


def test_a_zip_bomb():
    members = small()[1] | {PROGRAM: b" " * 2**26}
    assert "unpacks to far more" in refusal(write(members, compression=zipfile.ZIP_DEFLATED), "out.onnx")


def test_a_damaged_zip():
    members = small()[1]
    data = (path := write(members)).read_bytes()
    weight = members["data/weights/weight_0"]
    for damaged in data[:4], data[: len(data) // 2], data.replace(weight, weight[::-1]):
        path.write_bytes(damaged)
        assert "damaged or cut short" in refusal(path, "out.onnx")


def test_pytorchs_other_files():
    with warnings.catch_warnings(action="ignore"):
        script(torch.nn.ReLU()).save("scripted.pt")
    torch.save({"weight": Marker()}, "weights.pt")
    assert "graphfix.export(torch.jit.load('scripted.pt'), example_inputs)" in refusal(
        "scripted.pt", "o.onnx"
    )
    assert "checkpoint, which has weights and no graph" in refusal("weights.pt", "out.onnx")


def places(x):
    for key, item in x.items() if isinstance(x, dict) else enumerate(x) if isinstance(x, list) else ():
        yield x, key
        yield from places(item) if key not in ("metadata", "device", "strides") else ()


def mutated(members, seed):
    """With one or two values dropped, or replaced by an odd one or by another of the same key."""
    generator = random.Random(seed)

    def change(root):
        for _ in range(generator.randint(1, 2)):
            found = list(places(root))
            holder, key = generator.choice(found)
            alike = [x[k] for x, k in found if k == key and x[k] != holder[key]]
            if (kind := generator.random()) < 0.15:
                del holder[key]
            elif kind < 0.75 and alike:
                holder[key] = deepcopy(generator.choice(alike))
            else:
                holder[key] = generator.choice(
                    [None, True, -1, 0, 1, 7, 2**40, 2**70, 0.5, "", "\ud800", [], {}]
                )

    return edited(members, generator.choice([PROGRAM] * 8 + [WEIGHTS]), change)


def test_mutations(pytestconfig):
    converted = 0
    for seed in range(cases := 5000 if pytestconfig.getoption("exhaustive") else 120):
        try:
            with warnings.catch_warnings(action="ignore"):
                graphfix.fix(write(mutated(small()[1], seed)))
            converted += 1
        except graphfix.GraphFixError as error:
            assert not isinstance(error, graphfix.RuleError) and "could not process" not in str(error), seed
    assert 0 < converted < cases
