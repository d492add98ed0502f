"""Each operator that simplification writes, beside its formula: python -m tests.benchmarks.fused_nodes

The formula is the TorchScript exporter's file at opset 14, with whatever onnxruntime fuses in it by itself.
Both run on one thread, as waking a second takes as long as some of these kernels.
"""

from functools import partial

import torch
import torch.nn.functional as F

import graphfix

from ..support import export, operators, session
from .timing import race

WEIGHT, BIAS, RATES = torch.randn(768), torch.randn(768), torch.rand(32)
LOWEST = torch.finfo(torch.float32).min


def rms_norm(x):
    wide = x.float()
    return WEIGHT.to(x.dtype) * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rotary(x):
    phase = torch.arange(x.shape[2]).float()[:, None] * RATES
    phase = torch.cat([phase, phase], -1)
    return x * phase.cos() + torch.cat([-x[..., 32:], x[..., :32]], -1) * phase.sin()


def attention(q, k, v, bias=None):
    scores = q @ k.transpose(2, 3) * 0.125
    return (scores if bias is None else scores + bias).softmax(-1) @ v


def padded(q, k, v, row):
    return attention(q, k, v, torch.where(row > -1, 0, LOWEST))


def cases(tokens):
    x, heads = torch.randn(1, tokens, 768), [torch.randn(1, 12, tokens, 64) for _ in range(3)]
    return {
        "LayerNormalization": (lambda x: F.layer_norm(x, [768], WEIGHT, BIAS), x),
        "RMSNormalization": (rms_norm, x),
        "RMSNormalization, float16": (rms_norm, x.half()),
        "Gelu": (F.gelu, x),
        "Gelu, tanh": (lambda x: F.gelu(x, approximate="tanh"), x),
        "Gelu, after a bias": (lambda x: F.gelu(x + BIAS), x),
        "Gelu, tanh, after a bias": (lambda x: F.gelu(x + BIAS, approximate="tanh"), x),
        "RotaryEmbedding": (rotary, heads[0]),
        "Attention": (attention, *heads),
        "Attention, padding": (padded, *heads, torch.randn(1, 1, 1, tokens)),
        "Attention, any bias": (attention, *heads, torch.randn(1, 1, tokens, tokens)),
        "Attention, causal": (lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), *heads),
    }


def ratio(name, function, *inputs):
    formula = export(function, *inputs, opset=14, dynamic=False)
    fused = graphfix.fix(formula, opset=23)
    assert name.partition(",")[0] in operators(fused)
    feed = {f"x{index}": x.numpy() for index, x in enumerate(inputs)}
    runs = [partial(session(model).run, None, feed) for model in (fused, formula)]
    ours, theirs = race(*runs, rounds=2, burst=0.05, summary=min)
    return ours / theirs


if __name__ == "__main__":
    print("| operator | ÷ formula, 128 tokens | 512 tokens |\n| --- | --- | --- |")
    for (name, short), long in zip(cases(128).items(), cases(512).values(), strict=True):
        print(f"| {name} | {ratio(name, *short):.2f} | {ratio(name, *long):.2f} |", flush=True)
