"""Scatters, scans, sorts and searches against PyTorch eager: python -m tests.benchmarks.order"""

import torch

from ..support import export
from .models import against_eager

FORCED = ["index_add", "sort"]
MILLION = 10**6


def row(name, function, *inputs, opset):
    model = export(function, *inputs, opset=opset, dynamic=[0], force=FORCED)
    against_eager(f"{name}, opset {opset}", model, function, *inputs)


def main():
    torch.manual_seed(0)
    print("| work | graphfix, ms | eager, ms | ratio |\n| --- | --- | --- | --- |")
    index = torch.randint(100_000, [MILLION])
    for width in [3, 16, 64]:
        inputs = torch.zeros(100_000, width), index, torch.randn(MILLION, width)
        for opset in [17, 11]:
            name = f"index_add of 1,000,000×{width} into 100,000 rows"
            row(name, lambda x, index, rows: x.index_add(0, index, rows), *inputs, opset=opset)
    x = torch.rand(MILLION)
    row("sort of 1,000,000", torch.sort, x, opset=17)
    row("searchsorted of 1,000,000 among 1,000", torch.searchsorted, x[:1000].sort()[0], x, opset=17)
    row("cumprod of 8,192×128", lambda x: x.cumprod(1), torch.rand(8192, 128) + 0.5, opset=17)


if __name__ == "__main__":
    main()
