"""Saved programs come out right."""

import json
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import graphfix
from graphfix.frontends.program.ir import Call, Variable
from graphfix.frontends.pt2.schemas import written
from graphfix.frontends.pt2.weights import ATEN_TYPES, ONNX_TYPES
from graphfix.graph.data import numpy_dtype
from graphfix.language import Tensor, rule

from ....support import assert_matches, dims, operators, run, session
from ...files.support import command, refusal
from .support import CONSTANTS, WEIGHTS, saved, small, write

pytestmark = pytest.mark.usefixtures("folder")


def names(values):
    return [value.name for value in values]


def writes(x):
    y = x * 2
    y[0] = 1
    y[:, 1:].relu_()
    mask = y > 0
    mask &= x > 0
    torch.add(x[0], 1, out=y[1])
    return y, mask, *y.max(0)


def data_dependent(x):
    with torch.no_grad():
        n = (x > 0).sum().item()
    return x.new_ones(n), x[x > 0].clamp(max=torch.inf)


def loops(x):
    _, doubled = while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, x * 2), (torch.tensor(0), x))
    return scan(lambda total, row: (total + row, total * row), torch.zeros(4), doubled)


@pytest.mark.parametrize(
    ("function", "core"), [(writes, False), (writes, True), (data_dependent, False), (loops, False)]
)
def test_a_function(function, core):
    model = graphfix.fix(write(saved(function, torch.randn(3, 4), axes=[0], core=core)))
    assert_matches(model, function, torch.randn(5, 4))


@pytest.mark.parametrize("core", [False, True])
def test_a_convolutional_network(core):
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(*layers, nn.Linear(4, 2))
    model = graphfix.fix(
        write(saved(network, torch.randn(2, 3, 8, 8), dynamic_shapes=[{0: Dim("batch")}], core=core))
    )
    assert_matches(model, network, torch.randn(3, 3, 8, 8))
    assert operators(model)["Conv"] == operators(model)["Gemm"] == 1
    assert "/0/Conv" in names(model.graph.node) and "5.bias" in names(model.graph.initializer)


def test_a_transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    members = saved(layer, torch.randn(2, 5, 8), dynamic_shapes=[{0: Dim("batch"), 1: Dim("time")}])
    assert_matches(graphfix.fix(write(members)), layer, torch.randn(3, 7, 8))


def test_guards():
    module, members = small()
    result = graphfix.convert(write(members))
    assert any("% 2" in text for text in result.report.domain)
    for x in (torch.randn(6, 3), torch.ones(2, 3) * 9, torch.ones(2, 3) * -9):
        assert_matches(result.model, module, x)
    with pytest.raises(Exception, match="guard: holds for"):
        run(result.model, torch.randn(5, 3))


def test_the_interface_and_the_ranges():
    class Model(nn.Module):
        def forward(self, x, more, times, *, shift):
            return {"joined": torch.cat([x, more["rows"]]) * times + shift, "sizes": [x.shape[0], None, 7]}

    rows = Dim("rows", min=3, max=6)
    members = saved(
        Model(),
        *(torch.ones(4, 2), {"rows": torch.ones(9, 2)}, 3),
        kwargs={"shift": torch.ones(2)},
        dynamic_shapes={"x": {0: rows}, "more": {"rows": {0: 2 * rows + 1}}, "times": None, "shift": None},
    )
    model = graphfix.fix(write(members))
    assert names(model.graph.input) == ["x", "rows", "shift"]
    assert names(model.graph.output) == ["joined", "sizes_0", "sizes_2"]
    assert [dims(x) for x in model.graph.input] == [["x_dim_0", 2], ["2 * x_dim_0 + 1", 2], [2]]
    joined, *sizes = run(model, torch.ones(5, 2), torch.ones(11, 2), torch.ones(2))
    assert (joined.tolist(), sizes) == ([[4, 4]] * 16, [5, 7])
    for first, second in (2, 5), (7, 15), (4, 8):
        with pytest.raises(Exception, match="guard: holds for"):
            run(model, torch.ones(first, 2), torch.ones(second, 2), torch.ones(2))


@pytest.mark.parametrize("core", [False, True])
def test_what_it_overwrites_comes_out(core):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.ones(2))

        def forward(self, x):
            return self.total.add_(x.mul_(2)) + 1

    model = graphfix.fix(write(saved(Counter(), torch.ones(2), core=core)))
    assert names(model.graph.input) == ["x", "total"]
    assert names(model.graph.output) == ["output", "x_out", "total_out"]
    x = np.array([1, 2], np.float32)
    assert np.array(session(model).run(None, {"x": x})).tolist() == [[4, 6], [2, 4], [3, 5]]
    assert session(model).run(None, {"x": x, "total": x})[2].tolist() == [3, 6]


class Weighty(nn.Module):
    def __init__(self):
        super().__init__()
        base = torch.randn(160, 128)
        self.whole, self.turned = nn.Parameter(base), nn.Parameter(base.t())
        self.rows, self.gappy = nn.Parameter(base[20:]), nn.Parameter(base[2:4, 1::2])
        self.tied, self.unused = self.whole, nn.Parameter(torch.ones(3))
        self.register_buffer("empty", torch.empty(0, 3))
        self.register_buffer("repeated", torch.randn(1, 3).expand(4, 3), persistent=False)
        self.register_buffer("half_", torch.randn(3, 2).bfloat16().t())
        self.phases, self.scalar = torch.randn(3, 2, dtype=torch.complex64).t(), torch.tensor(2**40 + 1)
        self.mask = torch.tensor([True, False])

    def forward(self, x):
        floats = self.whole, self.turned, self.rows, self.gappy, self.tied.neg(), self.empty, self.repeated
        others = self.half_.float() * x, (self.phases * x).imag, self.scalar + x.long(), self.mask & (x > 0)
        return *(w * x for w in floats), *others


@pytest.mark.parametrize("form", ["plain", "deflated", "big-endian"])
def test_weights(form):
    members = saved(module := Weighty(), torch.tensor(1.0))
    if form == "big-endian":
        members["byteorder"], swapped = b"big", {}
        for config in WEIGHTS, CONSTANTS:
            for entry in json.loads(members[config])["config"].values():
                name = f"{config.rpartition('/')[0]}/{entry['path_name']}"
                dtype = numpy_dtype(ONNX_TYPES[entry["tensor_meta"]["dtype"]])
                width = dtype.itemsize // (2 if dtype.kind == "c" else 1)
                swapped[name] = np.frombuffer(members[name], f"u{width}").byteswap().tobytes()
        members |= swapped
    path = write(members, compression=zipfile.ZIP_DEFLATED if form == "deflated" else zipfile.ZIP_STORED)
    model = graphfix.fix(path, fold=False)
    assert_matches(model, module, torch.tensor(3.0))
    stored = names(model.graph.initializer)
    assert {"whole", "turned", "repeated"} <= set(stored) and not {"tied", "unused"} & set(stored)


def test_the_element_types_are_pytorchs():
    from torch._export.serde.serialize import _SERIALIZE_TO_TORCH_DTYPE as DTYPES

    for code in ONNX_TYPES.keys() & DTYPES.keys():
        assert f"torch.{numpy_dtype(ONNX_TYPES[code]).name}" == str(DTYPES[code])
        assert ATEN_TYPES[code] == torch.ops.prim.dtype(torch.empty(0, dtype=DTYPES[code]))


def test_what_an_operator_overwrites_is_as_its_schema_says():
    from graphfix.engine.packs import load_rules

    rules, compared = load_rules([]).rules, 0
    for schema in torch._C._jit_get_all_schemas():
        name, arguments = schema.name, schema.arguments
        has_rule = name in rules or name.removesuffix("_") in rules or name.replace("__i", "__") in rules
        if has_rule and name.startswith("aten::") and not any("List" in str(x.type) for x in arguments[:1]):
            given = {x.name: Variable() if "Tensor" in str(x.type) else 0 for x in arguments}
            call = Call(name, given, [Variable() for _ in schema.returns], schema.overload_name or "default")
            expected = [x.name for x in arguments if x.alias_info and x.alias_info.is_write and given[x.name]]
            if any(given.values()) and "_no_grad_" not in name:  # That schema hides its write.
                assert written(call, [x.name for x in arguments if x.kwarg_only]) == expected, schema
                compared += 1
    assert compared > 1000


def test_weights_stay_on_disk():
    layers = nn.Sequential(*(nn.Linear(1024, 1024, bias=False) for _ in range(8)))
    path = write(saved(layers, torch.ones(1, 1024)))
    command(path)  # What is imported on first use would count.
    tracemalloc.start()
    command(path, "out.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    assert_matches(onnx.load("out.onnx"), layers, torch.ones(1, 1024))


@torch.library.custom_op("archived::affine", mutates_args=())
def affine(x: torch.Tensor, *, scale: float = 2.0, shift: float = 0.0) -> torch.Tensor:
    return x * scale + shift


affine.register_fake(lambda x, **_: torch.empty_like(x))


def test_a_custom_operator():
    @rule("archived::affine")
    def affine_rule(x: Tensor, scale: float = 2.0, shift: float = 0.0) -> Tensor:
        return x * scale + shift

    def function(x):
        return affine(x, shift=0.1).neg()

    path = write(saved(function, x := torch.randn(3).double()))
    assert "archived::affine" in refusal(path, "out.onnx")
    result = graphfix.convert(path, rules=affine_rule)
    assert_matches(result.model, function, x, tolerance=1e-15)
    assert any("archived::affine overwrites no operand" in text for text in result.report.not_checked)
    assert operators(graphfix.fix(path, keep="archived"))["affine"] == 1


@pytest.mark.parametrize(
    ("options", "opset"),
    [([], 17), (["--opset", 11], 11), (["--opset", 21], 21), (["--target", "openvino"], 17)],
)
def test_the_opset(options, opset):
    path = write(saved(torch.relu, torch.ones(2)), "model.bin")
    assert "->" not in command(path, "out.onnx", *options).split("Wrote")[0]
    assert onnx.load("out.onnx").opset_import[0].version == opset


def test_the_command():
    module, members = small()
    path = write(members)
    assert "Nothing was written" in command(path) and not Path("out.onnx").exists()
    summary = command(path, "out.onnx", "--input-shape", "x:6,3", "--report", "report.json", "--verify")
    assert "rewritten nodes against PyTorch" in summary and "the whole program against PyTorch" in summary
    assert json.loads(Path("report.json").read_text())["bytes_before"] == path.stat().st_size
    model = onnx.load("out.onnx")
    assert dims(model.graph.input[0]) == [6, 3]
    assert_matches(model, module, torch.randn(6, 3))
    assert "a constraint of the exported program" in refusal(path, "out.onnx", "--input-shape", "x:5,3")
    assert "the least is 10" in refusal(path, "out.onnx", "--opset", 9, code=2)
    for name in path, write(members, "named.onnx"):
        assert "it is the input" in refusal(name, name)


def test_verify_finds_a_wrong_rule():
    @rule("aten::linear")
    def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return x @ weight.transpose(0, 1) - bias

    with pytest.raises(graphfix.MismatchError, match="aten::linear"):
        graphfix.fix(write(small()[1]), rules=linear, verify=True)


def test_it_needs_no_pytorch():
    module, members = small()
    code = "import sys; sys.modules.update(torch=None, sympy=None); from graphfix.command import main; main()"
    arguments = [sys.executable, "-c", code, write(members), "out.onnx", "--verify"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "no rewritten node was verified" in done.stderr
    assert_matches(onnx.load("out.onnx"), module, torch.randn(6, 3))
