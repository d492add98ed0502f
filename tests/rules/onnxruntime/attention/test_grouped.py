import itertools
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ....support import error_of, exhaustively, session
from .support import OTHER_OPSETS, RANDOM, angles, compare, feed_of, floats, halves, int32, kernel, kinds

HEADS, KV_HEADS, WIDTH = 4, 2, 16
CALLS = [
    (1, [5, 3, 1], 4, 5),  # A step on a cache that grows.
    (4, [4, 2], 0, 4),  # A padded prompt.
    (3, [7], 4, 7),  # A second prompt.
    (4, [1, 4], 8, 4),  # The same three in a buffer.
    (1, [2, 6], 8, 6),
    (2, [5], 8, 5),
    (1, [1], 0, 1),
]
"""The new tokens, each sequence's length, the past's length, and the total."""
TABLES = {pairs: angles(16, pairs) for pairs in (8, 16)}
SINKS = floats(HEADS)
NAMES = "q k v past_key past_value lengths total cos sin positions bias sinks"
NAMES += " k_scale v_scale q_norm k_norm counts"


def example(tokens, lengths, past, total, *features, width=WIDTH, **others):
    batch = len(lengths)
    q, k, v = (floats(batch, tokens, heads * width) for heads in (HEADS, KV_HEADS, KV_HEADS))
    named = {"q": np.concatenate([q, k, v], 2)} if "packed" in features else {"q": q, "k": k, "v": v}
    named |= {name: floats(batch, KV_HEADS, past, width) for name in ("past_key", "past_value")}
    named |= {"lengths": int32(*lengths) - 1, "total": np.array(total, np.int32)}
    if "rotary" in features:
        named["cos"], named["sin"] = TABLES[8]
    if "positions" in features:
        named["positions"] = RANDOM.integers(0, 10, (batch, tokens))
    if "bias" in features:
        named["bias"] = floats(*((1, HEADS) if tokens > 1 else (batch, 1)), tokens, total)
    if "sinks" in features:
        named["sinks"] = SINKS
    named |= others
    names = NAMES.split()
    return [named.get(name) for name in names[: 1 + max(map(names.index, named))]]


def grouped(*examples, outputs=3, options=None, **attributes):
    """Only the sizes that vary in a real model are dynamic, unless `options` says otherwise."""
    axes = {
        0: [0, 1],
        1: [0, 1],
        2: [0, 1],
        3: [0, 2, 3],
        4: [0, 2, 3],
        5: [0],
        9: [0, 1],
        10: range(4),
        16: [0],
    }
    attributes = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, **attributes}
    options = {"dynamic": axes, **(options or {})}
    return compare("GroupQueryAttention", *examples, outputs=outputs, options=options, **attributes)


def calls(*features, **others):
    return [example(*call, *features, **others) for call in CALLS]


def test_growing_caches_and_buffers():
    models = grouped(*calls("packed", "rotary"), do_rotary=1)
    assert {"Attention", "RotaryEmbedding"} <= kinds(models[23])


def test_everything_at_once():
    attributes = {
        "do_rotary": 1,
        "rotary_interleaved": 1,
        "softcap": 1.5,
        "local_window_size": 3,
        "scale": 0.4,
    }
    grouped(*calls("rotary", "positions", "bias", "sinks", width=32), **attributes)


@pytest.mark.exhaustive
@pytest.mark.parametrize("features", list(itertools.product(["packed", ""], ["bias", ""], ["sinks", ""])))
def test_every_combination(features):
    for window, softcap in itertools.product([-1, 0, 2], [0.0, 2.0]):
        grouped(*calls("rotary", *features), do_rotary=1, local_window_size=window, softcap=softcap)


@pytest.mark.exhaustive
def test_other_opsets():
    grouped(*calls("rotary", "bias"), do_rotary=1, softcap=2.0, local_window_size=2, opsets=OTHER_OPSETS)


@pytest.mark.parametrize(
    "attributes", [{"causal": 0}, {"smooth_softmax": 1}, exhaustively({"local_window_size": 2})]
)
def test_attribute(attributes):
    grouped(*calls(), opsets=[13], options={"dynamic": True}, **attributes)


@pytest.mark.parametrize("stage", [1, exhaustively(2)])
def test_scores(stage):
    """The kernel leaves those behind a sequence's end unset."""
    examples = [example(*call, "bias", "sinks") for call in CALLS if min(call[1]) == call[3]]
    grouped(*examples, outputs=4, qk_output=stage, softcap=2.0, local_window_size=3, opsets=[13])


def test_without_a_past():
    grouped(*(example(n, [n, 1], 0, n, past_key=None, past_value=None) for n in (3, 1)), opsets=[13])


def test_float16():
    grouped(*map(halves, calls("rotary")), do_rotary=1, local_window_size=2, opsets=[21])


def test_cache_of_another_layer():
    examples = []
    for tokens, lengths, past, total in [(1, [5, 3], 5, 5), (4, [4, 2], 4, 4), (2, [5], 8, 5)]:
        none = floats(len(lengths), 0, KV_HEADS * WIDTH)
        examples.append(example(tokens, lengths, past, total, "rotary", k=none, v=none))
    grouped(*examples, do_rotary=1, local_window_size=3, opsets=[21])


def test_what_lies_behind_a_sequence_in_a_buffer_is_not_read():
    call = example(1, [2, 6], 8, 6)
    for past in call[3:5]:
        past[0, :, 1:] = past[1, :, 5:] = np.nan
    grouped(call, opsets=[13])


@pytest.mark.exhaustive
def test_normalised_heads_are_as_after_a_norm():
    """Only the GPU's kernels normalise."""

    def normalised(q, k, *others, q_norm_epsilon, **attributes):
        def norm(x, weight, epsilon):
            heads = x.reshape(*x.shape[:2], -1, WIDTH)
            return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(x.shape)

        q, k = norm(q, others[-2], q_norm_epsilon), norm(k, others[-1], 1e-6)
        return kernel("GroupQueryAttention", q, k, *others[:7], outputs=3, **attributes)

    examples = calls("rotary", q_norm=floats(WIDTH), k_norm=floats(WIDTH))
    grouped(*examples, do_rotary=1, q_norm_epsilon=0.5, opsets=[13], options={"reference": normalised})


@pytest.mark.parametrize(("bits", "kind"), [exhaustively(8, "PER_TENSOR"), (4, "PER_CHANNEL")])
def test_quantised_cache(bits, kind):
    shape = (1,) if kind == "PER_TENSOR" else (1, KV_HEADS, 1, WIDTH)
    k_scale, v_scale = (RANDOM.uniform(3, 5, shape).astype(np.float32) / 2**bits for _ in range(2))
    examples = calls("rotary", k_scale=k_scale, v_scale=v_scale)
    for call in examples:
        shape = (*call[3].shape[:3], WIDTH * bits // 8)
        call[3:5] = RANDOM.integers(0, 256, (2, *shape)).astype(np.int8 if bits == 8 else np.uint8)
    attributes = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    grouped(*examples, do_rotary=1, opsets=[21], **attributes)


def run(model, example):
    return session(model).run(None, feed_of(example))


def check_specified_part(calls, stored, **attributes):
    """Output rows behind `query_seqlens`, and cache rows behind the `stored` ones, are unspecified."""

    def specified(outputs, call):
        y, *present = outputs
        for entry, count in enumerate(call[16] if len(call) > 16 else ()):
            y[entry, count:] = 0
        for x, (entry, length) in itertools.product(present, enumerate(call[5] + 1)):
            x[entry, :, stored(length) :] = 0
        return outputs

    def reference(*call, **named):
        return specified(kernel("GroupQueryAttention", *call, outputs=3, **named), call)

    (model,) = grouped(calls[0], opsets=[13], options={"reference": reference}, **attributes).values()
    for call in calls:
        expected = reference(*call, num_heads=HEADS, kv_num_heads=KV_HEADS, **attributes)
        for a, b in zip(specified(run(model, call), call), expected, strict=True):
            assert error_of(a, b) < 1e-5


def test_padded_chunks():
    chunks = [(2, [5], [2]), (3, [5, 1, 4], [2, 1, 0]), (4, [4, 6], [4, 3]), (1, [3, 2], [0, 1])]
    examples = [example(n, ends, 8, 8, "rotary", "bias", counts=int32(*counts)) for n, ends, counts in chunks]
    check_specified_part(examples, lambda length: length, do_rotary=1, local_window_size=3)


@pytest.mark.parametrize("capacity", [exhaustively(3), 5])
def test_windowed_cache(capacity):
    def stored(length):
        while length > capacity:
            length -= capacity - 2
        return length

    steps = [(1, [n, 13 - n]) for n in range(1, 7)] + [(2, [2, 2]), (7, [7]), (2, [6]), (6, [13])]
    examples = [example(n, ends, capacity, max(ends), "rotary", "bias") for n, ends in steps]
    check_specified_part(examples, stored, do_rotary=1, local_window_size=3, sliding_window_cache=1)


WINDOWED = {"do_rotary": 1, "local_window_size": 3}


@cache
def windowed_model():
    return grouped(example(*CALLS[0], "rotary"), opsets=[21], **WINDOWED)[21]


@given(st.integers(0, 8), st.integers(1, 4), st.integers(0, 4), st.data())
def test_any_step(past, tokens, spare, data):
    """The kernel takes a batch only for a prompt or a single token."""
    total = past + tokens
    shorter = st.lists(st.integers(1, total), max_size=3 if past == 0 or tokens == 1 else 0)
    call = example(
        tokens, [total, *data.draw(shorter)], total + spare - 1 if spare else past, total, "rotary"
    )
    expected = kernel(
        "GroupQueryAttention", *call, outputs=3, num_heads=HEADS, kv_num_heads=KV_HEADS, **WINDOWED
    )
    for a, b in zip(run(windowed_model(), call), expected, strict=True):
        assert error_of(a, b) < 1e-5


def test_lengths_that_the_kernel_refuses_fail():
    for call in [(1, [0], 4, 5), (1, [6], 4, 5), (3, [2], 4, 7), (1, [7], 4, 7)]:
        with pytest.raises(Exception, match="GroupQueryAttention"):
            kernel("GroupQueryAttention", *example(*call), outputs=3, num_heads=HEADS, kv_num_heads=KV_HEADS)
        with pytest.raises(Exception, match=r"each sequence must have|GatherND"):
            run(windowed_model(), example(*call, "rotary"))
