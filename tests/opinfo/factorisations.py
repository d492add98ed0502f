"""Judging a factorisation by what it multiplies back to, where PyTorch leaves its vectors open."""

import numpy as np


def _adjoint(x):
    return x.conj().swapaxes(-1, -2)


def _whole(x, a):
    """A complex result arrives with a last axis of 2."""
    return x[..., 0] + 1j * x[..., 1] if np.iscomplexobj(a) else x


def _orthonormal(columns, close):
    gram = _adjoint(columns) @ columns
    close(gram, np.broadcast_to(np.eye(gram.shape[-1]), gram.shape))


def eigh(args, kwargs, actual, expected, close):
    a = args[0].detach().resolve_conj().numpy()
    values, vectors = actual[0], _whole(actual[1], a)
    half = np.triu(a, 1) if kwargs.get("UPLO") == "U" else np.tril(a, -1)
    close(values, expected[0])
    _orthonormal(vectors, close)
    close(
        vectors * values[..., None, :] @ _adjoint(vectors), half + _adjoint(half) + np.tril(np.triu(a.real))
    )


def svd(args, kwargs, actual, expected, close, as_v=_adjoint):
    a = args[0].detach().resolve_conj().numpy()
    u, values, v = _whole(actual[0], a), actual[1], as_v(_whole(actual[2], a))
    count = values.shape[-1]
    close(values, expected[1])
    _orthonormal(u, close)
    _orthonormal(v, close)
    close(u[..., :count] * values[..., None, :] @ _adjoint(v[..., :count]), a)


JUDGES = {
    "linalg.eigh": eigh,
    "linalg.svd": svd,
    "svd": lambda *given: svd(*given, as_v=lambda v: v),
}
