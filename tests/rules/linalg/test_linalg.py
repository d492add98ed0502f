"""Linear algebra beyond OpInfo's samples: other sizes, hard matrices, complex values and the graphs' form."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import linalg

import graphfix

from ...opinfo import factorisations
from ...support import assert_matches, check, exhaustively, export, operators, run, script, session

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def flat(results):
    results = results if isinstance(results, tuple) else (results,)
    return tuple(torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in results)


def converted(function, *inputs, **options):
    model = graphfix.fix(export(lambda *x: flat(function(*x)), *inputs, **options))
    runner = session(model)
    names = [value.name for value in runner.get_inputs()]
    return lambda *x: runner.run(None, dict(zip(names, map(np.asarray, x), strict=True)))


def matrices(*shape):
    """Well conditioned, but not without pivoting."""
    return (torch.randn(shape) + 8 * torch.eye(*shape[-2:]).flip(0)).contiguous()


def positive(a):
    return a @ a.mH + torch.eye(a.shape[-1])


def hard(m, n, dtype, count=40):
    """Random, integer, rank-deficient, clustered, graded and zero matrices, at every scale."""
    k, wide = min(m, n), torch.promote_types(dtype, torch.float64)
    u, v = (linalg.qr(torch.randn(count, side, k, dtype=wide))[0] for side in (m, n))
    r = torch.rand(count, 1, k, dtype=torch.float64)
    spectra = [r.round(), 10 ** (-16 * r), 1 + 10 ** (-8 * r), r.round() + 10 ** (-16 * r.flip(0))]
    plain, whole = torch.randn(count, m, n, dtype=wide), torch.randint(-1, 2, (count, m, n))
    graded = plain * 10 ** (-8 * torch.rand(count, 1, n)) * 10 ** (-8 * torch.rand(count, m, 1))
    a = torch.cat([plain, whole, graded, 0 * plain[:1], *(u * s @ (u if m == n else v).mH for s in spectra)])
    return (a * 10.0 ** torch.randint(-20, 30, (len(a), 1, 1))).to(dtype)


SQUARE = {
    "inv": linalg.inv,
    "solve": lambda a: linalg.solve(a, a.flip(-1)[..., :2] * 0.5),
    "solve_right": lambda a: linalg.solve(a, a[..., :2, :].flip(-1), left=False),
    "det": lambda a: linalg.det(a / 8),
    "slogdet": lambda a: tuple(linalg.slogdet(a)),
    "lu": lambda a: tuple(linalg.lu(a)),
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor(a), a.flip(-1), adjoint=True),
    "cholesky": lambda a: linalg.cholesky(positive(a), upper=True),
    "cholesky_inverse": lambda a: torch.cholesky_inverse(linalg.cholesky(positive(a))),
    "triangular": lambda a: linalg.solve_triangular(positive(a), a, upper=False),
    "qr": lambda a: tuple(linalg.qr(a)),
    "eigvalsh": linalg.eigvalsh,
    "pinv": lambda a: linalg.pinv(a[..., 1:]),
    "lstsq": lambda a: linalg.lstsq(a[..., 1:], a).solution,
    "matrix_exp": lambda a: linalg.matrix_exp(a / 2),
    "matrix_power": lambda a: linalg.matrix_power(a, -3),
    "cond": lambda a: linalg.cond(a, 1),
}


@pytest.mark.parametrize("name", SQUARE)
def test_one_graph_serves_every_size(name):
    others = matrices(1, 2, 2), matrices(3, 12, 12)
    check(lambda a: flat(SQUARE[name](a)), matrices(2, 4, 4), *others, opset=11, tolerance=1e-4)


@pytest.mark.parametrize("name", SQUARE)
def test_small_complex_matrices_need_no_control_flow(name):
    def function(x):
        return flat(SQUARE[name](torch.view_as_complex(x)))

    traced, other = (torch.stack([matrices(n, 3, 3), torch.randn(n, 3, 3)], -1) for n in (2, 5))
    fixed = graphfix.fix(export(function, traced, dynamic=[0]))
    assert_matches(fixed, function, other, tolerance=1e-4)
    assert not {"If", "Loop"} & set(operators(fixed))


@pytest.mark.parametrize("name", ["inv", "slogdet", "cholesky", "qr", "eigvalsh", "pinv", "matrix_exp"])
def test_large_graphs_do_not_grow_and_float64_is_exact(name):
    inputs = [matrices(n, n).double() for n in (16, 40)]
    fixed = [check(lambda a: flat(SQUARE[name](a)), a, dynamic=False, tolerance=1e-11) for a in inputs]
    assert operators(fixed[0]) == operators(fixed[1])


@pytest.mark.parametrize("name", ["inv", "det", "cholesky", "qr", "eigvalsh", "pinv"])
def test_opset_10(name):
    check(lambda a: flat(SQUARE[name](a)), matrices(2, 4, 4), matrices(3, 5, 5), opset=10, tolerance=1e-4)


def judged(judge, function, a, **options):
    """Each matrix to a few epsilons of its own scale."""
    unpack = torch.view_as_complex if a.is_complex() else lambda x: x
    actual = converted(lambda x: tuple(function(unpack(x))), *flat(a[:2]), **options)(*flat(a))
    scale = a.abs().amax((1, 2)).double().clamp(min=1e-300)
    unit = a / scale[:, None, None]
    expected, place = [x.numpy() for x in flat(tuple(function(unit)))], len(actual) - 2
    actual[place] = actual[place] / scale[:, None].numpy()
    tolerance = 8 * max(a.shape[1:]) * torch.finfo(a.dtype).eps
    judge([unit], {}, actual, expected, lambda p, q: np.testing.assert_allclose(p, q, 0, tolerance, False))


@pytest.mark.parametrize(
    ("m", "n", "dtype"),
    [
        *((m, n, torch.float32) for m, n in [(1, 1), (3, 3), (9, 4), (2, 7), (13, 13)]),
        *((n, n, dtype) for n in (2, 8) for dtype in (torch.float64, torch.complex64)),
    ],
)
def test_spectra_of_hard_matrices(m, n, dtype):
    a = hard(m, n, dtype)
    judged(factorisations.svd, linalg.svd, a, dynamic=[0])
    if m == n:
        judged(factorisations.eigh, linalg.eigh, a, dynamic=[0])


def test_svd_traced_tall_serves_wide():
    svd = converted(lambda a: tuple(linalg.svd(a)), torch.randn(5, 3), opset=11)
    for shape in [(2, 7), (1, 1), (40, 30), (0, 3)]:
        a = torch.randn(shape)
        expected = [x.numpy() for x in linalg.svd(a)]
        factorisations.svd(
            [a], {}, svd(a), expected, lambda p, q: np.testing.assert_allclose(p, q, atol=2e-5)
        )


def test_small_singular_values_of_badly_scaled_columns_are_accurate():
    a = matrices(4, 4) * torch.tensor([1e-9, 1, 1e-14, 1e-4])
    (values,) = converted(linalg.svdvals, a)(a)
    np.testing.assert_allclose(values, linalg.svdvals(a[:, [1, 3, 0, 2]].double()), rtol=1e-5)


@pytest.mark.parametrize("name", ["inv", "slogdet", "qr", "pinv"])
def test_extreme_scales(name):
    check(lambda a: flat(SQUARE[name](a)), *(matrices(4, 4) * s for s in (1e-30, 1e30)), tolerance=1e-4)


def test_what_pytorch_raises_on_is_nan_and_spares_the_rest_of_the_batch():
    good = positive(torch.randn(3, 3, 3))
    bad = torch.stack([good[0], torch.tensor([[1.0, 2, 3], [2, 4, 6], [3, 6, 1]]), torch.zeros(3, 3)])
    for function in [linalg.inv_ex, linalg.cholesky_ex, lambda a: linalg.solve_ex(a, a[0, 0])]:
        result, info = converted(lambda a, f=function: tuple(f(a)), good, dynamic=False)(bad)
        np.testing.assert_array_equal(info, function(bad)[1])
        assert np.isfinite(result[0]).all() and np.isnan(result[1:]).all()
    bad[1, 2, 0], bad[2, 1, 1] = torch.nan, torch.inf
    for function in [linalg.svdvals, linalg.eigvalsh, linalg.pinv, linalg.matrix_exp]:
        (result,) = converted(function, good)(bad)
        assert np.isfinite(result[0]).all() and np.isnan(result[1:]).all()


def test_a_matrix_that_is_not_square_fails():
    inv = converted(linalg.inv, matrices(3, 3))
    for shape in [(3, 2), (2, 3)]:
        with pytest.raises(Exception, match="the matrix must be square"):
            inv(torch.ones(shape))


def test_solve_tells_vectors_from_matrices():
    check(linalg.solve, *((matrices(n, 3, 3), torch.randn(n, 3)) for n in (2, 3, 1)), dynamic=[0])
    check(linalg.solve, *((matrices(n, 1, 3, 3), torch.randn(n, 4, 3, 2)) for n in (2, 1)), dynamic=[0])
    shared = torch.randn(3, 3)
    fixed = check(lambda a: linalg.solve(a, shared), matrices(2, 3, 3), matrices(4, 3, 3), dynamic=[0])
    with pytest.raises(Exception, match="right-hand side matrices"):  # PyTorch now reads it as three vectors.
        run(fixed, matrices(3, 3, 3))


def test_rank_deficient_least_squares_is_the_shortest():
    def function(a, b):
        return (*linalg.lstsq(a, b, 1e-5, driver="gelsd"), linalg.matrix_rank(a, 1e-4), linalg.pinv(a, 1e-5))

    inputs = [
        (torch.randn(m, k) @ torch.randn(k, n), torch.randn(m, 2)) for m, k, n in [(6, 2, 4), (3, 1, 5)]
    ]
    check(function, *inputs, (matrices(7, 3), torch.randn(7, 1)), tolerance=1e-4)


def test_matrix_exp_of_large_norms():
    screw = torch.tensor([[0, -3.0, 0, 50], [3, 0, 0, -20], [0, 0, 0, 1], [0, 0, 0, 0]])
    a = torch.stack([screw, -1e8 * torch.eye(4), torch.zeros(4, 4), 1e6 * torch.ones(4, 4).triu(3)])
    for dynamic in (False, True):
        (result,) = converted(linalg.matrix_exp, a, dynamic=dynamic)(a)
        np.testing.assert_allclose(result, linalg.matrix_exp(a.double()), rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def eliminations():
    def function(a, b):
        factors = linalg.ldl_factor_ex(a)[:2]
        return *linalg.lu_factor_ex(a), *torch.geqrf(a), *factors, linalg.ldl_solve(*factors, b)

    return function, converted(function, matrices(2, 3, 3).double(), torch.ones(3, 2).double(), opset=11)


@given(n=st.integers(2, 9), seed=st.integers(0, 999), hollow=st.booleans())
def test_pivots_and_signs_are_lapacks(eliminations, n, seed, hollow):
    function, fixed = eliminations
    torch.manual_seed(seed)
    a, b = torch.randn(3, n, n).double() * (1 - hollow * torch.eye(n)), torch.randn(n, 2).double()
    for actual, expected in zip(fixed(a, b), function(a, b), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, torch.inf])
def test_distances(p):
    inputs = [(torch.randn(n, d).round(), torch.randn(2, 4, d)) for n, d in [(3, 5), (30, 40), (2, 16)]]
    check(lambda a, b: (torch.cdist(a, b, p), F.pdist(a, p)), *inputs, force=["cdist"], opset=11)


def test_operators_that_the_exporter_gets_wrong_are_right_as_placeholders():
    check(torch.logdet, positive(matrices(40, 40)), matrices(2, 2), force=["logdet"])
    inputs = [torch.randn(3, 2), torch.ones(0, 5)]
    check(lambda x: linalg.norm(x, torch.inf), *inputs, force=["linalg_norm"])
    check(lambda x: linalg.vector_norm(x, 3, 0), torch.tensor(-2.0), force=["linalg_vector_norm"])


def test_older_spellings_and_a_script():
    def function(a):
        return (
            *torch.slogdet(a),
            torch.inverse(a),
            torch.matrix_power(a, 5),
            torch.chain_matmul(a, a, a),
            torch.orgqr(*torch.geqrf(a)),
            torch.vander(a[0]),
            torch.nuclear_norm(a, True),
            torch.nuclear_norm(a, [1, 0]),
            *torch.svd(a, compute_uv=False),
        )

    check(function, matrices(3, 3), matrices(5, 5))

    def scripted(a: torch.Tensor):
        u, s, vh = linalg.svd(a, full_matrices=False)
        return u @ vh, s, linalg.solve(a, a[0]), linalg.pinv(a, rtol=1e-3), linalg.eigvalsh(a, "U")

    class Module(torch.nn.Module):
        def forward(self, a):
            return scripted(a)

    check(script(Module()), matrices(3, 3), matrices(5, 5))


def test_integers():
    def function(a):
        return linalg.matrix_power(a, 0), linalg.vander(a, N=20), torch.addbmm(a, a[None], a[None], alpha=2.5)

    check(function, torch.randint(-9, 9, (3, 3)), torch.randint(-9, 9, (2, 2)), opset=11, tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float32, exhaustively(torch.float64), exhaustively(torch.complex64)])
def test_spectra_of_large_hard_matrices(dtype):
    a = hard(20, 20, dtype, count=3)
    judged(factorisations.svd, linalg.svd, a, dynamic=[0])
    judged(factorisations.eigh, linalg.eigh, a, dynamic=[0])


def test_sweeps_finish_what_the_simultaneous_rotations_leave(monkeypatch):
    from graphfix_rules.linalg import jacobi

    monkeypatch.setattr(jacobi, "_MOST_STEPS", 2)
    check(linalg.eigvalsh, matrices(20, 20), dynamic=False)


@pytest.mark.parametrize("name", ["inv", "solve"])
def test_gauss_jordan_needs_no_help_with_ordinary_matrices(name, monkeypatch):
    from graphfix_rules.linalg import inverses

    def function(a):
        return flat((SQUARE[name](a), SQUARE[name](torch.complex(a, a.flip(-1) / 2))))

    monkeypatch.setattr(inverses, "apply_inverse", lambda packed, order, b: b * np.nan)
    check(function, matrices(2, 4, 4), matrices(20, 17, 17), torch.randn(1, 64, 64), tolerance=1e-3)


@pytest.mark.parametrize("opset", [11, 17])
def test_empty_systems(opset):
    inputs = [
        (matrices(k, n, n), torch.randn(k, n, r)) for k, n, r in [(2, 3, 2), (2, 0, 2), (0, 3, 2), (2, 3, 0)]
    ]
    check(lambda a, b: (linalg.inv(a), linalg.solve(a, b)), *inputs, opset=opset)


def test_large_inverses_that_gauss_jordan_cannot_give():
    good, scales = matrices(20, 20), 10 ** torch.linspace(-20, 20, 20)
    singular, infinite = good.clone(), torch.eye(20)
    singular[:, 7], infinite[3, 3] = 0, torch.inf
    inv_ex = converted(lambda a: tuple(linalg.inv_ex(a)), good[None], dynamic=[0])
    for a in [good, good * scales, good * scales.sqrt()[:, None], infinite]:
        (actual,), (info,) = inv_ex(a[None])
        np.testing.assert_allclose(actual, linalg.inv(a.double()), rtol=0.02, atol=1e-30)
        assert info == 0
    actual, info = inv_ex(torch.stack([good, singular]))
    assert info.tolist() == [0, 8] and np.isfinite(actual[0]).all() and np.isnan(actual[1]).all()


def test_a_large_solution_has_a_small_residual_however_ill_conditioned():
    u, v = (linalg.qr(torch.randn(24, 24))[0] for _ in "uv")
    a = u * 10 ** torch.linspace(0, -6, 24) @ v
    b = a @ torch.randn(24, 2)
    (x,) = converted(linalg.solve, a, b, dynamic=False)(a, b)
    assert np.abs(a.numpy() @ x - b.numpy()).max() < 2e-6
