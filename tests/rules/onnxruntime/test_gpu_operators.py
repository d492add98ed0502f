"""onnxruntime's operators that have no CPU kernel, against PyTorch."""

from itertools import product

import numpy as np
import torch
from torch.nn import functional

from .cases import case, floats, integers, table


def by_torch(function):
    def reference(*inputs, **attributes):
        results = function(*(None if x is None else torch.from_numpy(x) for x in inputs), **attributes)
        return [x.resolve_conj().numpy() for x in (results if isinstance(results, tuple) else [results])]

    return reference


def checked(name, function, *examples, **options):
    return case(name, *examples, reference=by_torch(function), **options)


def group_norm(x, gamma, beta, groups, activation, epsilon=1e-5, channels_last=1):
    channels = -1 if channels_last else 1
    y = functional.group_norm(x.movedim(channels, 1).float(), groups, gamma, beta, epsilon)
    return (functional.silu(y) if activation else y).movedim(1, channels).to(x.dtype)


def skip_group_norm(x, gamma, beta, skip, bias=None, **attributes):
    total = x + (skip[:, None, None] if skip.ndim == 2 else skip) + (0 if bias is None else bias)
    return group_norm(total, gamma, beta, **attributes), total


def split_gelu(x, bias):
    values, gates = (x + bias).chunk(2, -1)
    return values * functional.gelu(gates)


def nhwc_conv(x, weight, bias, strides, pads, group):
    y = functional.conv2d(x.movedim(-1, 1), weight.movedim(-1, 1), bias, strides, pads[:2], groups=group)
    return y.movedim(1, -1)


def nhwc_fused_conv(x, weight, bias, summand, activation, activation_params):
    y = functional.conv2d(x.movedim(-1, 1), weight, bias).movedim(1, -1)
    return functional.leaky_relu(y + summand, *activation_params)


def swiglu(gate, up=None, limit=np.inf, activation_alpha=1, activation_beta=0, round_activation=0):
    gate, up = gate.chunk(2, -1) if up is None else (gate, up)
    gate = gate.clamp(max=limit)
    return gate * (activation_alpha * gate).sigmoid() * (up.clamp(-limit, limit) + activation_beta)


def bias_softmax(x, bias, axis, is_inner_broadcast):
    return (x + bias).flatten(axis).softmax(-1).reshape(x.shape)


def windowed_conv(x, weight, bias, past, state_window):
    joined, reach = torch.cat([past[-1], x], 2), past.shape[-1]
    ends = range(x.shape[2] - state_window + 1, x.shape[2] + 1)
    states = [joined[..., end : end + reach] if end > 0 else torch.zeros_like(past[0]) for end in ends]
    return functional.conv1d(joined, weight, bias, groups=len(weight)), torch.stack(states)


KERNEL = floats(4, 1, 3), floats(4)
AFFINE = floats(6), floats(6)
test_layers = table(
    *(
        checked(
            "GroupNorm",
            group_norm,
            *(
                [np.moveaxis(floats(*shape, 6, dtype=dtype), -1, -1 if is_last else 1).copy(), *AFFINE]
                for shape in [(2, 3, 4), (1, 5, 2)]
            ),
            constants=[1, 2],
            groups=3,
            activation=activation,
            channels_last=is_last,
            epsilon=0.01,
        )
        for activation, is_last, dtype in product((1, 0), (1, 0), ("f", "e"))
    ),
    *(
        checked(
            "SkipGroupNorm",
            skip_group_norm,
            [floats(2, 3, 4, 6), *AFFINE, floats(*skip), bias],
            outputs=2,
            groups=2,
            activation=1,
        )
        for skip, bias in product([(2, 6), (2, 1, 1, 6), (2, 3, 4, 6)], [floats(6), None])
    ),
    checked("BiasSplitGelu", split_gelu, [floats(2, 3, 8), floats(8)], [floats(1, 2, 4), floats(4)]),
    checked(
        "CausalConvWithState",
        windowed_conv,
        *([floats(2, 4, n), *KERNEL, floats(3, 2, 4, 2)] for n in (5, 1)),
        constants=[1, 2],
        outputs=2,
        state_window=3,
    ),
    checked("BiasAdd", lambda x, bias, skip: x + bias + skip, [floats(2, 3, 4), floats(4), floats(2, 3, 4)]),
    checked(
        "NhwcConv",
        nhwc_conv,
        [floats(2, 7, 8, 4), floats(6, 3, 2, 2), floats(6)],
        constants=[1, 2],
        strides=[2, 1],
        pads=[1, 2, 1, 2],
        group=2,
    ),
    checked(
        "NhwcFusedConv",
        nhwc_fused_conv,
        [floats(2, 5, 6, 4), floats(3, 4, 3, 2), floats(3), floats(2, 3, 5, 3)],
        activation="LeakyRelu",
        activation_params=[0.25],
    ),
    checked(
        "GemmFastGelu",
        lambda x, w, b: functional.gelu(x @ w + b, approximate="tanh"),
        [floats(2, 3, 4), floats(4, 5), floats(5)],
    ),
    checked("SwiGLU", swiglu, [floats(3, 8) * 2], limit=1.5, activation_alpha=1.7, activation_beta=1.0),
    checked("SwiGLU", swiglu, [floats(3, 4, dtype="e"), floats(3, 4, dtype="e")], round_activation=1),
    checked(
        "BiasSoftmax", bias_softmax, [floats(2, 3, 4, 5), floats(2, 1, 1, 5)], axis=3, is_inner_broadcast=1
    ),
    checked(
        "BiasSoftmax", bias_softmax, [floats(2, 3, 4, 5), floats(1, 3, 4, 5)], axis=-2, is_inner_broadcast=0
    ),
    checked(
        "BiasDropout",
        lambda x, b, r, *_: (x + b + r, x == x),
        [floats(2, 4), floats(4), floats(2, 4), np.float32(0.5), False],
        constants=[4],
        outputs=2,
    ),
    checked(
        "TorchEmbedding",
        lambda w, i, _: functional.embedding(i, w, 1),
        [floats(5, 3), integers(0, 5, 2, 4), 1],
    ),
)


def rfft(x, signal_ndim=1):
    return torch.view_as_real(torch.fft.rfftn(x, dim=list(range(-signal_ndim, 0))))


def irfft(x, signal_ndim):
    return torch.fft.irfftn(torch.view_as_complex(x), dim=list(range(-signal_ndim, 0)))


def complex_product(conjugate):
    return lambda a, b: torch.view_as_real(torch.view_as_complex(a) * conjugate(torch.view_as_complex(b)))


FACTORS = [floats(3, 4, 2), floats(4, 2)], [floats(2, 1, 2), floats(5, 2)]
test_spectra = table(
    *(checked("Rfft", rfft, [floats(2, 3, 4, 6)], [floats(1, 2, 5, 7)], signal_ndim=n) for n in (1, 2, 3)),
    *(checked("Irfft", irfft, [floats(2, 3, 4, 2)], [floats(3, 2, 5, 2)], signal_ndim=n) for n in (1, 2, 3)),
    checked("ComplexMul", complex_product(torch.clone), *FACTORS),
    checked("ComplexMulConj", complex_product(torch.conj), *FACTORS),
)
