"""`--target` keeps the vendor nodes that a runtime runs rightly, and lowers the others."""

from importlib.util import find_spec

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphfix
from graphfix.runtimes import Runtime
from graphfix.sessions import open_session, run_session, session_options
from graphfix.targets import load_profile
from graphfix.verification.gaps import gap

VINO, CV, BOTH, NEITHER = {"openvino"}, {"opencv"}, {"openvino", "opencv"}, set()
MODULES = {"openvino": "openvino", "opencv": "cv2"}
random = np.random.default_rng(0)


def floats(*shape, scale=1.0):
    return np.float32(random.standard_normal(shape) * scale)


def octets(*shape, dtype=np.uint8):
    return random.integers(0, 256, shape).astype(dtype)


def grid(scale, zero, dtype=np.uint8):
    return [np.array(scale, np.float32), np.array(zero, dtype)]


def case(operator, kept, *inputs, fed=(0,), outputs="y", **attributes):
    """The inputs that are not `fed` are weights."""
    name = operator if operator.startswith("Simplified") else f"com.microsoft::{operator}"
    return pytest.param(name, kept, inputs, fed, outputs.split(","), attributes, id=operator)


X, TINY, W = floats(2, 3, 8), floats(2, 3, 8, scale=1e-3), floats(8)
IMAGE, KERNEL, ROWS, COLUMNS = floats(2, 3, 7, 8), floats(4, 3, 3, 2), floats(3, 5), floats(5, 4)
SKIP, SIMPLE = "SkipLayerNormalization", "SkipSimplifiedLayerNormalization"
NORM = "SimplifiedLayerNormalization"
BLOCKS = {"K": 41, "N": 6, "block_size": 16}
LONG, SCALES, BYTES = floats(2, 3, 41), floats(6, 3), octets(2, 4, 5, 6)
CASES = [
    case("Gelu", BOTH, 3 * X),
    case("BiasGelu", VINO, 3 * X, W),
    case("FastGelu", VINO, 3 * X),
    case("FastGelu", VINO, 3 * X, W),
    case("QuickGelu", VINO, 3 * X),
    case("QuickGelu", VINO, 3 * X, alpha=1.0),
    case("QuickGelu", NEITHER, np.float16(3 * X)),
    case(SKIP, VINO, TINY, TINY[::-1], W, W, fed=(0, 1)),
    case(SKIP, NEITHER, *map(np.float16, (X, X[::-1], W)), fed=(0, 1)),
    case(SKIP, VINO, TINY, TINY[::-1], W, W, fed=(0, 1), epsilon=1e-6),
    case(SKIP, VINO, X, X[:1], W, -W, fed=(0, 1), epsilon=0.1),
    case(SKIP, VINO, X, X[0], W, W, W, fed=(0, 1), epsilon=0.1),
    case(SKIP, NEITHER, X, X[0], W, None, W, fed=(0, 1), epsilon=0.1),
    case(SKIP, VINO, X[0], X[1], W, W, fed=(0, 1), epsilon=0.1),
    case(SKIP, VINO, X, X[::-1], W, -W, W, fed=(0, 1), outputs="y,,,sum", epsilon=0.1),
    case(SIMPLE, VINO, TINY, TINY[::-1], W, fed=(0, 1)),
    case(SIMPLE, BOTH, TINY, TINY[::-1], W, fed=(0, 1), epsilon=1e-6),
    case(SIMPLE, BOTH, X, X[0], W, fed=(0, 1), epsilon=0.1),
    case(SIMPLE, BOTH, X, X[::-1], W, -W, fed=(0, 1), outputs="y,,,sum", epsilon=0.1),
    case(SIMPLE, NEITHER, X, X[::-1], W, fed=(0, 1), outputs="y,,inverse", epsilon=0.1),
    case(NORM, CV, TINY, W),
    case(NORM, BOTH, TINY, W, axis=-1, epsilon=1e-6, stash_type=1),
    case(NORM, NEITHER, X, X[0], axis=1),
    case(NORM, NEITHER, X, W, outputs="y,inverse"),
    case("MatMulNBits", VINO, LONG, octets(6, 3, 8), SCALES, **BLOCKS),
    case("MatMulNBits", VINO, LONG[0], octets(6, 3, 8), SCALES.ravel(), octets(12), bits=4, **BLOCKS),
    case("MatMulNBits", VINO, LONG, octets(6, 3, 16), SCALES, octets(6, 3), None, W[:6], bits=8, **BLOCKS),
    case("MatMulNBits", VINO, LONG, octets(6, 3, 4), SCALES, octets(6, 1), bits=2, **BLOCKS),
    case("MatMulNBits", VINO, LONG, octets(6, 3, 8), SCALES, floats(6, 3), bits=4, **BLOCKS),
    case("MatMulNBits", NEITHER, LONG, octets(6, 3, 8), SCALES, None, np.int32(np.arange(41) % 3), **BLOCKS),
    case("FusedConv", VINO, IMAGE, KERNEL, W[:4], floats(2, 4, 5, 7), fed=(0, 3), activation="Relu"),
    case(
        "FusedConv",
        NEITHER,
        np.float16(IMAGE),
        np.float16(KERNEL),
        activation="HardSigmoid",
        activation_params=[0.3, 0.4],
    ),
    case("FusedConv", VINO, IMAGE, KERNEL, activation="Tanh", pads=[1, 0, 2, 1], dilations=[2, 1]),
    case("FusedConv", VINO, IMAGE, KERNEL, activation="Sigmoid", auto_pad="SAME_LOWER", strides=[2, 3]),
    case("FusedConv", VINO, IMAGE, KERNEL, activation="Clip", activation_params=[-1.0, 2.0]),
    case("FusedConv", VINO, IMAGE, KERNEL, activation="HardSigmoid", activation_params=[0.3, 0.4]),
    case(
        "FusedConv", VINO, IMAGE, floats(6, 1, 3, 3), group=3, activation="LeakyRelu", activation_params=[0.2]
    ),
    case(
        "FusedGemm",
        VINO,
        ROWS.T,
        COLUMNS.T,
        W[:4],
        transA=1,
        transB=1,
        alpha=0.5,
        beta=2.0,
        activation="Relu",
    ),
    case("FusedGemm", VINO, ROWS, COLUMNS, activation="LeakyRelu", activation_alpha=0.7),
    case("FusedGemm", NEITHER, ROWS, COLUMNS, activation="Tanh"),
    case(
        "Attention",
        NEITHER,
        X,
        floats(8, 24),
        floats(24),
        np.int32([[1, 1, 0], [1, 0, 0]]),
        fed=(0, 3),
        num_heads=2,
    ),
    case("GridSample", CV, IMAGE, floats(2, 4, 5, 2), fed=(0, 1)),
    case(
        "GridSample",
        CV,
        IMAGE,
        floats(2, 4, 5, 2),
        fed=(0, 1),
        mode="bicubic",
        padding_mode="reflection",
        align_corners=1,
    ),
    case("Trilu", CV, X, np.array(1), upper=0),
    case(
        "QLinearAdd", CV, BYTES, *grid(0.031, 120), BYTES[::-1], *grid(0.023, 9), *grid(0.037, 70), fed=(0, 3)
    ),
    case("QLinearAdd", CV, BYTES, *grid(0.031, 120), octets(6), *grid(0.023, 9), *grid(0.037, 70)),
    case(
        "QLinearMul", CV, BYTES, *grid(0.031, 120), BYTES[::-1], *grid(0.023, 9), *grid(0.137, 70), fed=(0, 3)
    ),
    case("QLinearMul", CV, BYTES, *grid(0.031, 120), octets(), *grid(0.023, 9), *grid(0.137, 70)),
    case("QLinearSigmoid", NEITHER, BYTES, *grid(0.031, 120), *grid(1 / 256, 0)),
    case(
        "QLinearConcat",
        CV,
        *grid(0.037, 70),
        BYTES,
        *grid(0.031, 120),
        BYTES,
        *grid(0.023, 9),
        fed=(2, 5),
        axis=1,
    ),
    case("QLinearGlobalAveragePool", CV, BYTES, *grid(0.031, 120), *grid(0.007, 99)),
    case("QLinearGlobalAveragePool", NEITHER, BYTES, *grid(0.031, 120), *grid(0.007, 99), channels_last=1),
]


@pytest.fixture(scope="module", params=MODULES)
def runtime(request):
    if find_spec(MODULES[request.param]) is None:
        pytest.skip(f"{request.param} is not installed")
    with Runtime(request.param) as host:
        yield request.param, host


def model_of(operator, inputs, fed, outputs, attributes, is_dynamic):
    domain, _, op = operator.rpartition("::")
    names = ["" if x is None else f"x{index}" for index, x in enumerate(inputs)]
    graph = onnx.GraphProto(name="g", output=[onnx.ValueInfoProto(name=name) for name in outputs if name])
    graph.node.append(helper.make_node(op, names, outputs, domain=domain, **attributes))
    for index, (name, x) in enumerate(zip(names, inputs, strict=True)):
        if index in fed:
            shape = [f"{name}_batch" if is_dynamic else len(x), *x.shape[1:]]
            graph.input.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)
            )
        elif name:
            graph.initializer.append(numpy_helper.from_array(x, name))
    imports = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=8)


@pytest.mark.parametrize("is_dynamic", [pytest.param(False, marks=pytest.mark.exhaustive), True])
@pytest.mark.parametrize(("operator", "kept", "inputs", "fed", "outputs", "attributes"), CASES)
def test_a_vendor_node_runs_rightly(runtime, operator, kept, inputs, fed, outputs, attributes, is_dynamic):
    (target, host), model = runtime, model_of(operator, inputs, fed, outputs, attributes, is_dynamic)
    feed = {f"x{index}": np.ascontiguousarray(inputs[index]) for index in fed}
    expected = run_session(open_session(model.SerializeToString(), session_options(1, literal=True)), feed)
    result = graphfix.convert(model, target=target)
    (results,) = host.run(result.model, [feed])
    for actual, wanted in zip(results, expected.values(), strict=True):
        if wanted.dtype == np.uint8:  # A close rounding may go either way.
            assert actual.shape == wanted.shape and np.abs(np.int32(actual) - wanted).max() <= 1
        else:
            assert gap(actual, wanted, 5e-3 if wanted.dtype == np.float16 else 1e-4) is None
    assert (operator in result.report.extensions) == (target in kept)


@pytest.mark.parametrize("target", MODULES)
def test_every_operator_that_a_profile_keeps_has_a_case(target):
    assert load_profile(target).vendor_operators == {x.values[0] for x in CASES if target in x.values[1]}


CHAINS = {
    "squeeze and excite": """
        w1 = DequantizeLinear(w, t, zero)
        a = com.microsoft.FusedConv<activation = "HardSigmoid", activation_params = [0.16666667, 0.5]>(x, w1)
        y = Mul(x, a)""",
    "mixed types": """
        a = QuantizeLinear(x, s, u)  b = DequantizeLinear(a, s, u)  c = DequantizeLinear(w, t, zero)
        d = Conv(b, c)  e = QuantizeLinear(d, s, zero)  y = DequantizeLinear(e, s, zero)""",
    "a mask": """
        a = Less(x, s)  b = Where(a, lowest, none)  c = QuantizeLinear(b, huge, top)
        d = DequantizeLinear(c, huge, top)  e = Add(d, x)  y = Softmax(e)""",
    "a gate": """
        a = QuantizeLinear(x, s, u)  d = com.microsoft.QLinearMul(a, s, u, top, t, u, s, u)
        b = com.microsoft.QLinearSigmoid(d, s, u, step, bottom)
        c = com.microsoft.QLinearMul(a, s, u, b, step, bottom, s, u)  y = DequantizeLinear(c, s, u)""",
}


@pytest.mark.parametrize("nodes", CHAINS.values(), ids=CHAINS)
def test_nodes_that_a_runtime_fuses_wrongly(runtime, nodes):
    target, host = runtime
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>
        g (float[B,3,7,8] x) => (float[B,3,7,8] y) <
            float s = {{0.031}}, float t = {{0.013}}, float step = {{0.00390625}}, float none = {{0}},
            float lowest = {{-3.4028234e38}}, float huge = {{1.3344405e36}},
            uint8 u = {{120}}, uint8 bottom = {{0}}, uint8 top = {{255}}, int8 zero = {{0}},
            int8[3,3,1,1] w = {{31, -17, 5, 2, 47, -29, 11, 13, -53}}
        > {{ {nodes} }}""")
    feed = {"x": IMAGE}
    expected = run_session(open_session(model.SerializeToString(), session_options(1, literal=True)), feed)
    ((actual,),) = host.run(graphfix.fix(model, target=target), [feed])
    assert np.abs(actual - expected["y"]).max() < 0.032  # A close rounding may go either way.
