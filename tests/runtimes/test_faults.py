"""Models that a runtime gets wrong as they are, and right under its profile."""

import numpy as np
import onnx.parser
import pytest

import graphfix
from graphfix.runtimes import Failure, NotInstalled, Runtime
from graphfix.sessions import frugal_options, open_session, run_session

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.standard_normal((1, 2, 6, 7), np.float32)
MASKED = np.array([[-np.inf] * 2, [np.finfo(np.float32).min] * 2, [1, -np.inf]], np.float32)
TIES = RANDOM.integers(0, 3, (2, 40)).astype(np.float32)
LONG = RANDOM.integers(0, 10**6, (1, 50_000)).astype(np.float32)
WINDOWS = "ceil_mode = 1, strides = [2, 2], pads = [1, 1, 1, 1]"

# The nodes, from `x` to `y`; the constants; and `x`.
OPENVINO = {
    "average pool": (
        f"y = AveragePool <kernel_shape = [3, 3], count_include_pad = 1, {WINDOWS}> (x)",
        "",
        IMAGE,
    ),
    "max pool": (f"y = MaxPool <kernel_shape = [2, 2], {WINDOWS}> (x)", "", IMAGE),
    "maximum of infinities": ("y = ReduceMax <axes = [1]> (x)", "", MASKED),
    "maximum of nothing": ("t = Tanh(x) y = ReduceMax <axes = [1]> (t)", "", MASKED[:, :0]),
    "infinite divisor": ("a = Abs(x) y = Mod <fmod = 1> (c, a)", "float c = {3}", MASKED[::2]),
    "comparison with NaN": ("s = Sqrt(x) y = Greater(s, x)", "", IMAGE),
    "ties": ("v, y = TopK(x, k)", "int64[1] k = {20}", TIES),
    "ties in a long sort": ("v, y = TopK(x, k)", "int64[1] k = {50000}", LONG),
    "empty weight": ("y = MatMul(x, w)", "float[0,3] w = {}", MASKED[:, :0]),
    "smaller indices": ("y = GatherElements <axis = 1> (x, i)", "int64[2,1] i = {1, 0}", MASKED[::-1]),
    "wrapping": ("y = Add(x, x)", "", np.array([200, 3], np.uint8)),
}


def model_of(nodes, constants, x, is_dynamic):
    shape = ["n" + str(axis) if is_dynamic else size for axis, size in enumerate(x.shape)]
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g () => () <{constants}> {{ {nodes} }}'
    )
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.input.append(onnx.helper.make_tensor_value_info("x", kind, shape))
    model.graph.output.add(name="y")
    return model


@pytest.fixture(scope="module")
def openvino():
    try:
        with Runtime("openvino", threads=1) as runtime:
            yield runtime
    except NotInstalled:
        pytest.skip("OpenVINO is not installed")


@pytest.mark.parametrize("is_dynamic", [pytest.param(False, marks=pytest.mark.exhaustive), True])
@pytest.mark.parametrize("name", OPENVINO)
def test_openvino_gives_onnxruntimes_result(openvino, name, is_dynamic):
    model, feed = model_of(*OPENVINO[name], is_dynamic), {"x": OPENVINO[name][2]}
    expected = run_session(open_session(model.SerializeToString(), frugal_options()), feed)["y"]
    ((actual,),) = openvino.run(graphfix.fix(model, target="openvino"), [feed])
    np.testing.assert_allclose(actual, expected, 1e-6, 1e-6, strict=True)


def test_openvino_fails_on_an_integer_beyond_32_bits(openvino):
    fixed = graphfix.fix(model_of("y = Add(x, x)", "", np.array([0]), False), target="openvino")
    assert openvino.run(fixed, [{"x": np.array([2**29])}]) == [[2**30]]
    with pytest.raises(Failure, match="guard"):
        openvino.run(fixed, [{"x": np.array([2**40])}])


@pytest.mark.parametrize("ending", ["y = Exp(z)", "y = Identity(z)"])
def test_a_models_own_if_in_openvino(openvino, ending):
    nodes = f"""s = ReduceSum <keepdims = 0> (x) c = Less(s, zero)
        z = If <then_branch = a () => (float[p] p) {{ p = Concat <axis = 0> (x, x) }},
                else_branch = b () => (float[q] q) {{ q = Abs(x) }}> (c) {ending}"""
    model = model_of(nodes, "float zero = {0}", IMAGE.ravel(), True)
    session = open_session(model.SerializeToString(), frugal_options())
    feeds = [{"x": np.linspace(-1, end, n, dtype=np.float32)} for end, n in [(2, 3), (0, 9), (3, 5), (0, 2)]]
    for feed, (actual,) in zip(
        feeds, openvino.run(graphfix.fix(model, target="openvino"), feeds), strict=True
    ):
        np.testing.assert_allclose(actual, run_session(session, feed)["y"], 1e-6, strict=True)


def test_an_ordinary_network_pays_nothing_for_infinities():
    nodes = "c = Conv(x, w) r = Relu(c) p = MaxPool <kernel_shape = [2, 2]> (r) e = Exp(p) y = Softmax(e)"
    model = model_of(nodes, "float[1,2,1,1] w = {1, 2}", IMAGE, False)
    assert len(graphfix.fix(model, target="openvino").graph.node) == 5


@pytest.mark.parametrize("target", ["openvino", "onnxruntime-web"])
def test_a_sequence_that_no_caller_can_get_is_refused(target):
    with pytest.raises(graphfix.GraphFixError, match="no way to pass the output 'y'"):
        graphfix.fix(model_of("y = SequenceConstruct(x, x)", "", IMAGE, False), target=target)


def test_onnxruntime_pads_the_named_axis_behind_a_transpose():
    nodes = 't = Transpose(x) p = Pad(t, widths, "", axes) y = Transpose(p)'
    model = model_of(nodes, "int64[2] widths = {0, 1}, int64[1] axes = {-1}", TIES, False)
    model.opset_import[0].version = 18
    with Runtime("onnxruntime") as runtime:
        ((actual,),) = runtime.run(graphfix.fix(model, target="onnxruntime"), [{"x": TIES}])
    np.testing.assert_array_equal(actual, np.pad(TIES, [(0, 1), (0, 0)]))


@pytest.mark.parametrize(("opset", "node"), [(9, "TopK <k = 20> (x)"), (10, "TopK(x, k)")])
def test_ties_are_ordered_at_old_opsets(opset, node):
    model = onnx.parser.parse_model(
        f'<ir_version: 5, opset_import: ["": {opset}]> g (float[2,40] x) => (int64[2,20] y) '
        f"<int64[1] k = {{20}}> {{ v, y = {node} }}"
    )
    session = open_session(graphfix.fix(model, target="openvino").SerializeToString(), frugal_options())
    np.testing.assert_array_equal(session.run(None, {"x": TIES})[0], np.argsort(-TIES, stable=True)[:, :20])
