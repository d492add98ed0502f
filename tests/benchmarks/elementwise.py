"""Elementwise rules against PyTorch eager, on a million elements: python -m tests.benchmarks.elementwise"""

import torch
import torch.nn.functional as F

import graphfix

from ..support import export, operators
from .timing import in_onnxruntime, in_pytorch, race

COUNT = 10**6


def cases():
    x, y = torch.randn(2, COUNT)
    share = torch.rand(COUNT)
    a, b = torch.randint(-(2**31), 2**31, (2, COUNT), dtype=torch.int32)
    yield "int32 & int32", 18, torch.bitwise_and, a, b
    yield "int32 & int32", 11, torch.bitwise_and, a, b
    yield "int32 & 255", 11, lambda a: a & 255, a
    yield "atan2", 11, torch.atan2, x, y
    yield "logaddexp", 11, torch.logaddexp, x, y
    yield "huber_loss", 11, F.huber_loss, x, y
    yield "binary_cross_entropy", 11, F.binary_cross_entropy, share, share.flip(0)
    for function in torch.expm1, torch.sinh, torch.erfc, torch.lgamma, torch.digamma, torch.special.i0e:
        yield function.__name__.removeprefix("special_"), 11, function, 4 * x
    yield "erfinv", 11, torch.erfinv, share
    yield "igamma", 11, torch.igamma, 10 * share, 5 * x.abs()


def main():
    print("| work | opset | nodes | graphfix, ms | eager, ms | ratio |\n" + "| --- " * 6 + "|")
    for name, opset, function, *inputs in cases():
        model = graphfix.fix(export(function, *inputs, opset=opset, force=["atan2"]))
        fixed, eager = race(in_onnxruntime(model, *inputs), in_pytorch(function, *inputs), rounds=3)
        nodes = operators(model).total()
        print(f"| {name} | {opset} | {nodes} | {fixed * 1e3:.1f} | {eager * 1e3:.1f} | {fixed / eager:.1f} |")


if __name__ == "__main__":
    main()
