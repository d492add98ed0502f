"""Linear algebra against PyTorch eager: python -m tests.benchmarks.linalg"""

from functools import partial

import torch
from torch import linalg

from ..support import export
from .models import against_eager

FUNCTIONS = {
    "inv": linalg.inv,
    "solve": lambda a: linalg.solve(a, a[..., :1]),
    "cholesky": linalg.cholesky,
    "qr": lambda a: tuple(linalg.qr(a)),
    "eigh": lambda a: tuple(linalg.eigh(a)),
    "svd": lambda a: tuple(linalg.svd(a)),
    "matrix_exp": linalg.matrix_exp,
}


def main():
    torch.manual_seed(0)
    print("| work | graphfix, ms | eager, ms | ratio |\n| --- | --- | --- | --- |")
    for name, count, n in [
        *((name, 10_000, 4) for name in ["inv", "solve", "cholesky", "qr", "matrix_exp"]),
        *((name, 10_000, 3) for name in ["eigh", "svd"]),
        ("inv", 1, 4),
        *((name, 1, 64) for name in ["inv", "eigh", "svd"]),
    ]:
        a = torch.randn(count, n, n)
        a = a @ a.mT / n + torch.eye(n)
        function = FUNCTIONS[name]
        against_eager(f"{name} of {count}×{n}×{n}", export(function, a, dynamic=[0]), function, a)
    a = torch.randn(1, 64, 64)
    for name in ["inv", "svd"]:
        function = FUNCTIONS[name]
        against_eager(f"{name} of a random 1×64×64", export(function, a, dynamic=[0]), function, a)
    a = torch.randn(10_000, 3)
    model = export(lambda a: tuple(linalg.svd(a))[1:], a[:9], dynamic=[0])
    against_eager(
        "svd of 10000×3 with U unread, against the reduced form",
        model,
        partial(linalg.svd, full_matrices=False),
        a,
    )


if __name__ == "__main__":
    main()
