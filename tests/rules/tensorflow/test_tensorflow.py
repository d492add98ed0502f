"""Graphs in the forms that tf2onnx 1.17 writes, against NumPy."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import graphfix

from ...support import error_of, exhaustively, run

OWN_DOMAIN = "ai.onnx.converters.tensorflow"
RANDOM = np.random.default_rng(0)


def converted(body, opset=15, shape="n,6,8", producer="tf2onnx", **options):
    """`body` makes a real `y` of the complex `z`, whose halves are `a` and `b`."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, producer_name: "{producer}", opset_import: ["": {opset}, "{OWN_DOMAIN}": 1]>'
        f"g (float[{shape}] a, float[{shape}] b) => (float[?,?,?] y) {{ z = Complex(a, b) {body} }}"
    )
    for node in model.graph.node:
        if node.op_type == "ConstantOfShape":
            node.attribute[0].t.CopyFrom(numpy_helper.from_array(np.array([2 - 1j], np.complex64)))
    return graphfix.fix(model, **options)


def assert_computes(model, function, batches=(3, 1)):
    assert {node.domain for node in model.graph.node} == {""}
    for batch in batches:
        a, b = RANDOM.standard_normal((2, batch, 6, 8)).astype(np.float32)
        assert error_of(run(model, a, b)[0], function(a + 1j * b).astype(np.float32)) < 1e-5


def ints(name, *values, kind="int64"):
    return f"{name} = Constant<value = {kind}[{len(values)}] {{{str(list(values))[1:-1]}}}>() "


MIXED = " re = Real(w) im = Imag(w) twice = Add(im, im) y = Add(re, twice)"


def mixed(w):
    return w.real + 2 * w.imag


@pytest.mark.parametrize("opset", [15, exhaustively(9), exhaustively(11), exhaustively(18)])
@pytest.mark.parametrize(("suffix", "lengths"), [("", [12]), ("2D", [4, 7]), exhaustively("3D", [2, 6, 5])])
def test_transforms(suffix, lengths, opset):
    axes, n = range(-len(lengths), 0), ints("n", *lengths, kind="int32")
    for body, function in {
        f"w = FFT{suffix}(z) {MIXED}": lambda z: mixed(np.fft.fftn(z, axes=axes)),
        f"w = IFFT{suffix}(z) {MIXED}": lambda z: mixed(np.fft.ifftn(z, axes=axes)),
        f"{n} w = RFFT{suffix}(a, n) {MIXED}": lambda z: mixed(np.fft.rfftn(z.real, lengths, axes)),
        f"{n} y = IRFFT{suffix}(z, n)": lambda z: np.fft.irfftn(z, lengths, axes),
    }.items():
        assert_computes(converted(body, opset=opset), function)


ND = ints("n", 5, 4, kind="int32") + ints("axes", 1, 2, kind="int32")
CASES = {
    "FFTND": (f"{ND} w = FFTND(z, n, axes) {MIXED}", lambda z: mixed(np.fft.fftn(z, [5, 4], [1, 2]))),
    "IFFTND": (f"{ND} w = IFFTND(z, n, axes) {MIXED}", lambda z: mixed(np.fft.ifftn(z, [5, 4], [1, 2]))),
    "RFFTND": (f"{ND} w = RFFTND(a, n, axes) {MIXED}", lambda z: mixed(np.fft.rfftn(z.real, [5, 4], [1, 2]))),
    "IRFFTND": (f"{ND} y = IRFFTND(z, n, axes)", lambda z: np.fft.irfftn(z, [5, 4], [1, 2])),
    "own domain": (f"c = {OWN_DOMAIN}.Conj(z) y = {OWN_DOMAIN}.Angle<Tout = 1>(c)", lambda z: -np.angle(z)),
    "magnitude": ("y = ComplexAbs(z)", np.abs),
    "magnitude of stacked halves": (
        ints("k", 0) + "p = Unsqueeze(a, k) q = Unsqueeze(b, k) s = Concat<axis = 0>(p, q) y = ComplexAbs(s)",
        np.abs,
    ),
    "adjoint": (ints("p", 0, 2, 1) + f"w = ConjugateTranspose(z, p) {MIXED}", lambda z: mixed(z.conj().mT)),
    "square": (f"w = Mul(z, z) {MIXED}", lambda z: mixed(z * z)),
    "parts": (
        f"p, q = Split<axis = 2>(z) w = Sum(p, q, q) {MIXED}",
        lambda z: mixed(z[..., :4] + 2 * z[..., 4:]),
    ),
    "filled": (
        f"s = Shape(z) k = ConstantOfShape<value = float[1] {{0}}>(s) w = Mul(z, k) {MIXED}",
        lambda z: mixed(z * (2 - 1j)),
    ),
    "TensorFlow's cast": (
        "c = Cast<to = 14>(b) w = Mul(z, c) [Cast] y = Cast<to = 1>(w)",
        lambda z: z.real * z.imag,
    ),
    "tf2onnx's casts": (
        ints("p", 0, 1, 0, 0, 0, 2)
        + f"[Pad__7] r = Cast<to = 1>(z) s = Pad(r, p) [Pad__9_castback] w = Cast<to = 14>(s) {MIXED}",
        lambda z: mixed(np.pad(z, [(0, 0), (1, 0), (0, 2)])),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_complex_values(name):
    body, function = CASES[name]
    assert_computes(converted(body), function)


def test_an_einsum_from_before_opset_12():
    body = f'w = Einsum<N = 2, equation = "bij,bkj->bik">(z, z) {MIXED}'
    assert_computes(converted(body, opset=11), lambda z: mixed(z @ z.mT))


def test_a_magnitude_that_took_two_rows_for_the_halves_is_repaired():
    body = f"""{ints("i", 0)} {ints("j", 1)} two = Constant<value = float[1] {{2}}>()
        p = Gather(z, i) q = Gather(z, j) pp = Pow(p, two) qq = Pow(q, two) s = Add(pp, qq) t = Squeeze(s, i)
        [ComplexAbsAbs__12] y = Sqrt(t)"""
    assert_computes(converted(body, shape="2,6,8"), np.abs, [2])


def test_a_batched_product_that_may_have_lost_its_transposes_is_refused():
    body = f"t = Transpose<perm = [0, 2, 1]>(z) w = MatMul(z, t) {MIXED}"
    with pytest.raises(graphfix.UnresolvedError, match='vouch="MatMul"'):
        converted(body)
    assert_computes(converted(body, vouch=["MatMul"]), lambda z: mixed(z @ z.mT))


def test_a_cast_without_its_name_is_refused():
    with pytest.raises(graphfix.UnresolvedError, match="only its name would tell"):
        converted("y = Cast<to = 1>(z)")


@pytest.mark.parametrize("body", ["y = FFT(a)", "y = RFFT<signal_ndim = 2>(a)", "y = Real(a)"])
def test_another_producers_namesake_is_refused(body):
    with pytest.raises(graphfix.UnresolvedError):
        converted(body, producer="pytorch")
