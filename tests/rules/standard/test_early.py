"""Files of opsets 7 to 9, and the operators that rules need there."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import graphfix
from graphfix.language import Tensor, op, rule
from graphfix.testing import check_rule

from ...support import error_of, exhaustively, operators, parse, run, session

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 3, 4, 5)).astype(np.float32)
EDGES = np.array([-np.inf, -2.5, -0.0, 1e-3, 0.7, 4, np.inf, np.nan], np.float32)
WHOLE = np.array([-(2**62), -7, -1, 0, 3, 8, 2**62, 2**62 + 1])


def emitting(name, **attributes):
    """A rule that is one standard node, and onnxruntime's result for that node."""

    @rule("acme::Node")
    def node(*operands: Tensor) -> Tensor:
        return getattr(op, name)(*operands, **attributes)

    def reference(*inputs):
        declared = ", ".join(
            f"{x.dtype.name.replace('float32', 'float')}[] x{i}" for i, x in enumerate(inputs)
        )
        settings = ", ".join(f"{key} = {value}" for key, value in attributes.items())
        operands = ", ".join(f"x{i}" for i in range(len(inputs)))
        model = parse(f"g ({declared}) => (y) {{ y = {name}{f'<{settings}>' * bool(settings)}({operands}) }}")
        return session(model).run(None, {f"x{i}": x for i, x in enumerate(inputs)})

    return {"rules": node, "reference": reference}


@pytest.mark.parametrize("opset", [7, exhaustively(8), exhaustively(9)])
@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "is_dynamic"),
    [
        ("Where", [X[0, 0, :, :1] > 0, EDGES, EDGES[::-1].copy()], {}, False),
        ("Where", [EDGES > 0, WHOLE, WHOLE[:, None]], {}, True),
        ("Less", [WHOLE, WHOLE[:, None]], {}, True),
        ("Greater", [WHOLE, WHOLE[:, None]], {}, True),
        ("Mod", [WHOLE, np.array([[3], [-3], [8]])], {}, True),
        ("Mod", [WHOLE[1:-2], np.array([[3], [-3], [8]])], {"fmod": 1}, True),
        ("Max", [X[:, :1], X[0, :, :1]], {}, True),
        ("Min", [X, X[0, 0, 0]], {}, True),
        ("IsNaN", [EDGES], {}, True),
        ("Sign", [EDGES[:-1]], {}, True),
        ("Erf", [EDGES], {}, True),
        ("Expand", [X[0, :, :1], np.array([2, 1, 4, 1])], {}, False),
        ("ConstantOfShape", [np.array([2, 3])], {}, False),
    ],
)
def test_what_an_opset_lacks_is_built(name, inputs, attributes, is_dynamic, opset):
    check_rule(
        "acme::Node",
        inputs,
        opsets=[opset],
        dynamic=is_dynamic,
        tolerance=1e-6,
        **emitting(name, **attributes),
    )


@pytest.mark.parametrize("step", [1, -2, exhaustively(3), exhaustively(-1)])
def test_a_slice_has_run_time_bounds_and_steps(step):
    bounds = [-(2**63) + 1, -9, -3, 0, 2, 5, 2**63 - 2]
    examples = [
        [X[0, 0, :, :length].copy(), np.array([start]), np.array([end]), np.array([-1]), np.array([step])]
        for length in (5, 1)
        for start in bounds
        for end in bounds
    ]
    check_rule(
        "acme::Node", *examples, constants=[3, 4], opsets=[9], dynamic={0: [0, 1]}, **emitting("Slice")
    )


def constant(name, *shape):
    values = ", ".join(map(str, RANDOM.uniform(0.5, 2, shape).flat))
    return f"{name} = Constant<value = float[{','.join(map(str, shape))}] {{{values}}}>() "


FILES = {
    "early operators": (7, "a = ThresholdedRelu<alpha = 0.3>(x) y = MeanVarianceNormalization(a)"),
    "an integer Constant, which only ONNX's checker minds": (
        7,
        "s = Constant<value = int64[4] {2, 4, -1, 5}>() y = Reshape(x, s)",
    ),
    "across channels": (8, "y = MeanVarianceNormalization<across_channels = 1, normalize_variance = 0>(x)"),
    "statistics by element": (
        7,
        constant("k", 3, 4, 5) + "y = BatchNormalization<spatial = 0>(x, k, k, k, k)",
    ),
    "a preprocessed network": (
        8,
        constant("w", 4, 3, 2, 2)
        + """a = ImageScaler<scale = 0.5, bias = [1.0, 2.0, 3.0]>(x) b = Conv(a, w) c, mask = Dropout(b)
        d = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(c) e = Crop<border = [1, 0, 0, 1]>(d)
        f = Pad<pads = [0, 0, 1, 0, 0, 0, 0, 1]>(e) g = Slice<starts = [1], ends = [9], axes = [1]>(f)
        h, at = TopK<k = 2, axis = 3>(g) i = Clip<max = 9.0>(h) y = Softmax<axis = 2>(i)""",
    ),
    "a slice by a size": (
        9,
        """k = Constant<value = int64[1] {3}>() s = Shape(x) n = Slice<starts = [0], ends = [1]>(s)
        y = DynamicSlice(x, n, k, k)""",
    ),
}


@pytest.mark.parametrize("opset", [None, 13, exhaustively(11), exhaustively(23)])
@pytest.mark.parametrize("name", FILES)
def test_a_file_becomes_standard_and_moves_up(name, opset):
    own, body = FILES[name]
    model = parse(f"g (float[2,3,4,5] x) => (float[?,?,?,?] y) {{ {body} }}", own, ir_version=3)
    fixed = graphfix.fix(model, lower=["com.microsoft"], opset=opset)
    assert fixed.opset_import[0].version == (opset or own) and (opset or fixed.ir_version == 3)
    assert all(onnx.defs.has(name, opset or own) for name in operators(fixed))
    assert error_of(run(fixed, X)[0], run(model, X)[0]) < 1e-5


LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_onnxs_old_networks_move_up(path):
    assert graphfix.convert(path, opset=18).report.opset == 18


def test_a_refusal_names_the_opset_at_which_the_whole_model_converts():
    @rule("acme::Turn")
    def turn(x: Tensor) -> Tensor:
        return op.ReverseSequence(x[:, None], [2])[:, 0]

    @rule("acme::Distinct")
    def distinct(x: Tensor) -> Tensor:
        return op.Unique(x[:, None], axis=0)[:, 0]

    model = parse("g (float[n] x) => (float[?] y) { a = acme.Turn(x) y = acme.Distinct(a) }", 8)
    options = {"rules": [turn, distinct]}
    with pytest.raises(
        graphfix.UnresolvedError, match=r"ReverseSequence.*opset 8 cannot express.*; use `opset=11`"
    ):
        graphfix.fix(model, **options)
    assert run(graphfix.fix(model, opset=11, **options), np.float32([1, 2, 1, 3]))[0].tolist() == [1, 2, 3]
