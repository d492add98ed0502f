"""Spectral layers against PyTorch eager: python -m tests.benchmarks.layers [--other-sizes] [WORD ...]"""

import sys

import torch

import graphfix

from .. import spectral_layers as layers
from ..support import error_of
from .timing import in_onnxruntime, in_pytorch, race

PLANE = [0, 2, 3]
WORK = [
    ("Fourier neural operator, 12×12 modes", lambda: layers.Operator2d(32, 12), (4, 32, 128, 128), []),
    ("Fourier neural operator, 12×12 modes", lambda: layers.Operator2d(32, 12), (4, 32, 128, 128), PLANE),
    ("LaMa's Fourier unit", lambda: layers.FourierUnit(192), (1, 192, 64, 64), []),
    ("LaMa's Fourier unit", lambda: layers.FourierUnit(192), (1, 192, 64, 64), PLANE),
    ("FNet's token mixing", layers.TokenMixing, (4, 512, 768), []),
    ("GFNet's filter", lambda: layers.GlobalFilter(14, 14, 384), (16, 14, 14, 384), []),
    ("long convolution", lambda: layers.LongConvolution(128, 4096), (2, 128, 4096), []),
]
OTHER_SIZES = [
    ("Fourier neural operator, 16 modes", lambda: layers.Operator1d(64, 16), (8, 64, 1024), []),
    ("Fourier neural operator, 32×32 modes", lambda: layers.Operator2d(20, 32), (2, 20, 256, 256), []),
    ("Fourier neural operator, 20×20 modes", lambda: layers.Operator2d(32, 20), (4, 32, 85, 85), PLANE),
    ("Fourier neural operator, 8×8×8 modes", lambda: layers.Operator3d(20, 8), (1, 20, 64, 64, 40), []),
    ("neuraloperator's form, 16×8 modes", lambda: layers.CentredOperator(32, 8), (4, 32, 128, 128), PLANE),
    ("LaMa's Fourier unit", lambda: layers.FourierUnit(192), (1, 192, 67, 100), []),
    ("FNet's token mixing", layers.TokenMixing, (8, 128, 512), []),
    ("FNet's token mixing", layers.TokenMixing, (4, 512, 768), [0, 1]),
    ("GFNet's filter", lambda: layers.GlobalFilter(56, 56, 64), (4, 56, 56, 64), [0]),
    ("AFNO, half of the modes", lambda: layers.AdaptiveOperator(256, 8, 0.5), (1, 64, 64, 256), []),
    ("long convolution", lambda: layers.LongConvolution(256, 1024), (4, 256, 1024), [0]),
]


def exported(build, shape, dynamic):
    layer, x = build().eval(), torch.randn(shape)
    return layer, x, graphfix.export(layer, x, dynamic_axes={"x": dynamic}, verify=False)


def table(work):
    print("| layer | input | dynamic axes | graphfix, ms | eager, ms | × eager |\n" + "| --- " * 6 + "|")
    for name, build, shape, dynamic in work:
        layer, x, model = exported(build, shape, dynamic)
        fixed, eager = in_onnxruntime(model, x), in_pytorch(layer, x)
        assert error_of(fixed()[0], eager()) < 1e-5
        ours, theirs = (seconds * 1e3 for seconds in race(fixed, eager))
        row = name, "×".join(map(str, shape)), ", ".join(map(str, dynamic)), f"{ours:.1f}", f"{theirs:.1f}"
        print("|", " | ".join(row), f"| {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if word != "--other-sizes"]
    rows = OTHER_SIZES if "--other-sizes" in sys.argv else WORK
    table(row for row in rows if all(word in row[0] for word in words))
