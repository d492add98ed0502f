import itertools

import numpy as np
import pytest

import graphfix

from ....support import exhaustively
from .support import OTHER_OPSETS, RANDOM, compare, floats, halves, int32, kernel, kinds

LOWEST = float(np.finfo(np.float32).min)
SIZES = [(2, 3, 4), (3, 1, 2), (1, 5, 0)]
"""The batch, the new tokens and the past ones."""


def padding(batch, keys):
    """Padded at the start, so that a causal query may see nothing. One sequence is all padding."""
    mask = RANDOM.integers(0, 3, (batch, keys)).astype(np.int32)
    mask[0, 0], mask[1:2] = 0, 0
    return mask


MASKS = {
    "none": lambda b, s, t: None,
    "ends": lambda b, s, t: int32(t - 1, 0, t + 2)[:b],
    "keys": lambda b, s, t: padding(b, t),
    "pairs": lambda b, s, t: padding(b * s, t).reshape(b, s, t),
    "offsets": lambda b, s, t: int32(*[t - 1] * b, *range(b + 1), *range(b + 1)),
    "starts": lambda b, s, t: int32(*[t - 1] * b, *range(1, b + 1)),
    "dummy": lambda b, s, t: np.zeros((b, 1), np.int32),
}
COMMON = ["none", "ends", "keys", "pairs", "offsets"]


def examples(mask="none", bias=False, past=False, cross=False):
    for b, s, p in SIZES:
        n, p = s + 2 * cross, p * past
        yield [
            *(floats(b, s, 8), floats(b, n, 8), floats(b, n, 8), floats(24)),
            MASKS[mask](b, s, p + n),
            floats(b if s == 3 else 1, 1 if s == 3 else 2, s, p + n) if bias else None,
            *([floats(b, 2, p, 4), floats(b, 2, p, 4)] * past),
        ]


def multi_head(*given, outputs=4, **attributes):
    return compare("MultiHeadAttention", *given, outputs=outputs, num_heads=2, **attributes)


@pytest.mark.parametrize(
    "mask", [exhaustively("ends"), "keys", "pairs", exhaustively("none"), exhaustively("offsets")]
)
def test_causal_with_a_past(mask):
    models = multi_head(*examples(mask, past=True), unidirectional=1, mask_filter_value=LOWEST, outputs=3)
    assert "Attention" in kinds(models[23])


def test_scores_with_a_bias():
    multi_head(*examples("keys", bias=True, cross=True), scale=0.3, unidirectional=1, mask_filter_value=-2.0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("mask", COMMON)
@pytest.mark.parametrize("filler", [-3.0, LOWEST])
def test_every_combination(mask, filler):
    for bias, causal, (past, cross) in itertools.product([0, 1], [0, 1], [(0, 0), (1, 0), (0, 1)]):
        multi_head(*examples(mask, bias, past, cross), unidirectional=causal, mask_filter_value=filler)


@pytest.mark.exhaustive
def test_other_opsets():
    multi_head(
        *examples("keys", bias=True, past=True), unidirectional=1, mask_filter_value=-3.0, opsets=OTHER_OPSETS
    )


def test_row_that_the_bias_hides_whole_is_the_mean():
    q, k, v, *_ = next(examples())
    bias = np.where(np.tri(3, k=-1), 0, LOWEST).astype(np.float32)[None, None]
    multi_head([q, k, v, None, None, bias], outputs=1)


def test_causal_without_a_mask_is_an_attribute():
    q, k, v, *_ = next(examples())
    (model,) = multi_head(
        [q, k, v], outputs=1, unidirectional=1, opsets=[23], options={"dynamic": False}
    ).values()
    assert kinds(model) == {"Reshape", "Transpose", "Attention"}


def test_keys_in_heads_and_wider_values():
    multi_head([floats(2, 3, 8), floats(2, 2, 5, 4), floats(2, 2, 5, 4), floats(24)], outputs=3)
    multi_head([floats(2, 3, 8), floats(2, 5, 8), floats(2, 5, 12), floats(28)], outputs=1)


def test_packed_operands_are_as_separate_ones():
    """Only CUDA has a kernel for them."""

    def unpacked(query, key=None, value=None, bias=None, **attributes):
        packed = query if key is None else key
        pieces = [x.reshape(*x.shape[:2], -1) for x in np.moveaxis(packed, 3, 0)]
        return kernel("MultiHeadAttention", *[query, *pieces][-3:], bias, **attributes)

    for given in [floats(2, 3, 2, 3, 4), None, None, floats(24)], [floats(2, 3, 8), floats(2, 5, 2, 2, 4)]:
        multi_head(given, outputs=1, opsets=[13], options={"reference": unpacked})


def test_float16():
    given = map(halves, examples("keys", past=True))
    multi_head(*given, outputs=3, unidirectional=1, mask_filter_value=LOWEST)


def buffered(tokens, past, beams):
    operands = [floats(4, tokens, 8) for _ in range(3)]
    sources = RANDOM.integers(0, 2, (2, 2, 6)).astype(np.int32) if beams else None
    mask = np.maximum(padding(4, past + tokens), np.arange(past + tokens) == past).clip(0, 1)
    return [*operands, floats(24), mask, None, floats(4, 2, 6, 4), floats(4, 2, 6, 4), int32(past), sources]


@pytest.mark.parametrize("beams", [exhaustively(False), True])
def test_shared_buffer(beams):
    given = [buffered(tokens, past, beams) for tokens, past in [(1, 3), (2, 0), (2, 2), (1, 5)]]
    multi_head(*given, unidirectional=1, opsets=[13])


@pytest.mark.parametrize("beams", [exhaustively(False), True])
def test_decoder_masked(beams):
    def reordered(q, k, v, bias, mask, _, keys, values, length, sources):
        return [
            q,
            k,
            v,
            mask,
            floats(1, 2, 1, mask.shape[1]),
            keys,
            values,
            length,
            int32(1 + beams),
            sources,
            bias,
        ]

    given = [reordered(*buffered(1, past, beams)) for past in (3, 1)]
    attributes = {"num_heads": 2, "past_present_share_buffer": 1, "output_qk": 1}
    compare("DecoderMaskedMultiHeadAttention", *given, outputs=4, opsets=[13], **attributes)


@pytest.mark.exhaustive
def test_decoder_masked_across():
    given = [floats(2, 1, 8), floats(2, 2, 5, 4), floats(2, 2, 5, 4), padding(2, 5), *[None] * 6, floats(24)]
    compare("DecoderMaskedMultiHeadAttention", given, num_heads=2, mask_filter_value=-2.0, opsets=[13])


def projected(mask, past=False):
    weights, bias = floats(6, 24) / 2, floats(24)
    for b, s, p in SIZES:
        yield [
            floats(b, s, 6),
            weights,
            bias,
            MASKS[mask](b, s, s + p * past),
            *[floats(2, b, 2, p, 4)] * past,
        ]


@pytest.mark.parametrize(
    ("mask", "past"),
    [
        *[("starts", True), ("dummy", False)],
        *(pytest.param(*x, marks=pytest.mark.exhaustive) for x in itertools.product(MASKS, [False, True])),
    ],
)
def test_attention(mask, past):
    attributes = {"num_heads": 2, "unidirectional": past, "mask_filter_value": LOWEST}
    compare("Attention", *projected(mask, past), outputs=2, options={"constants": [1, 2]}, **attributes)


def test_attention_with_wider_values_and_a_bias():
    given = [floats(2, 3, 6), floats(6, 28), None, padding(2, 3), None, floats(1, 2, 3, 3)]
    compare("Attention", given, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.1, mask_filter_value=-3.0)


@pytest.mark.exhaustive
def test_attention_with_a_shared_buffer_is_as_with_its_start():
    """Only CUDA has a kernel for it."""

    def grown(x, weights, bias, mask, past, _, length, past_present_share_buffer, **attributes):
        y, present = kernel("Attention", x, weights, bias, mask, past[..., :4, :], outputs=2, **attributes)
        return y, np.concatenate([present, past[..., 7:, :]], 3)

    given = [*next(projected("keys", True))[:4], floats(2, 2, 2, 9, 4), None, int32(4)]
    attributes = {"num_heads": 2, "unidirectional": 1, "past_present_share_buffer": 1}
    compare("Attention", given, outputs=2, opsets=[13], options={"reference": grown}, **attributes)


@pytest.mark.parametrize(("dtype", "columns"), [exhaustively(np.int8, ()), (np.uint8, (24,))])
def test_quantised(dtype, columns):
    least = -40 if dtype == np.int8 else 88  # Without VNNI, a sum of two larger products saturates.
    weights, zero = (RANDOM.integers(least, least + 80, shape).astype(dtype) for shape in [(6, 24), columns])
    scales = np.float32(0.01), RANDOM.uniform(0.01, 0.02, columns).astype(np.float32)
    given = [
        [
            RANDOM.integers(0, 256, x.shape).astype(np.uint8),
            weights,
            bias,
            *scales,
            mask,
            np.uint8(120),
            zero,
            past,
        ]
        for x, _, bias, mask, past in projected("ends", True)
    ]
    options = {"constants": [1, 2, 4, 7]}
    compare("QAttention", *given, outputs=2, num_heads=2, unidirectional=1, opsets=[13], options=options)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"num_heads": 0}, "at least 1"),
        ({"num_heads": 3}, "must divide"),
        ({"num_heads": 2, "do_rotary": 1}, "do_rotary"),
        ({"num_heads": 2, "qkv_hidden_sizes": [8, 8, 4]}, "must fit the weights"),
    ],
)
def test_malformed_node_is_refused(attributes, message):
    with pytest.raises(graphfix.UnresolvedError, match=message):
        compare(
            "Attention", next(projected("none")), options={"reference": lambda x, *_, **__: x}, **attributes
        )
