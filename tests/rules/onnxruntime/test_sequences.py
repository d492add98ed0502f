"""onnxruntime's gates, states, hashes and helpers of decoding against its own CPU kernels."""

from itertools import product

import numpy as np

from .cases import case, floats, int32, integers, table

HALF = np.float16
BOTH = True, False


def each(*shapes, dtype=np.float32):
    return [None if shape is None else floats(*shape, dtype=dtype) for shape in shapes]


STREAMS = 2, 3, 4, 5
test_gates = table(
    *(case("GatedAdd", each((2, 3, 4), (2, 3, 4), (2, 3, 1), dtype=dtype)) for dtype in ("f", HALF)),
    *(
        case(
            "GatedRMSNorm",
            each((2, 3, 8), [4], (2, 3, 8), dtype=dtype),
            constants=[1],
            activation=name,
            epsilon=0.1,
        )
        for name, dtype in [("silu", "f"), ("sigmoid", "f"), ("swish", HALF)]
    ),
    case("LinearAttentionGate", each((2, 3, 4), [4], [4], (2, 3, 4)), outputs=2),
    case("LinearAttentionGate", [floats(2, 3, 4, dtype=HALF) * 20, *each([4], [4])]),
    case("EngramGate", each(STREAMS, STREAMS, (2, 3, 5), (4, 5), (4, 5), (4, 5)), outputs=2, epsilon=0.01),
    case("EngramGate", each(STREAMS, STREAMS, (2, 3, 5), (4, 5), (4, 5), dtype=HALF)),
    *(
        case("BranchwiseRMSNorm", each(shape, scale), num_branches=count, epsilon=0.1)
        for (shape, count), scale in product([((2, 3, 20), 4), (STREAMS, 0)], [[20], (4, 5), [5], None])
    ),
    case("BranchwiseRMSNorm", [floats(*STREAMS, dtype=HALF), floats(5)]),
    case("HyperConnectionPreMix", each((2, 3, 20), (2, 3, 20)), num_branches=4, reduction_scale=0.25),
    *(
        case("HyperConnectionPreMix", each(shape, mix), num_branches=count)
        for (shape, count), mix in product(
            [((2, 3, 20), 4), (STREAMS, 0)], [(2, 3, 4), (2, 3, 4, 1), STREAMS]
        )
    ),
    *(
        case("HyperConnectionPostMix", each(shape, (2, 3, 5), mix, matrix), num_branches=count)
        for (shape, count), mix, matrix in product(
            [((2, 3, 20), 4), (STREAMS, 0)], [(2, 3, 4), (2, 3, 4, 1), STREAMS], [(2, 3, 4, 4), None]
        )
    ),
    case("MoEGroupRouter", each((2, 5, 12), [12]), top_k=3, n_group=4, topk_group=2, router_sentinel=-9.0),
    case(
        "MoEGroupRouter",
        [floats(9, 8) * 30, floats(8)],
        top_k=5,
        n_group=2,
        group_topk=9,
        router_sentinel=1.0,
    ),
    case(
        "MoEGroupRouter",
        [integers(0, 2, 9, 8, dtype="f"), np.zeros(8, "f")],
        top_k=3,
        n_group=4,
        topk_group=2,
        router_sentinel=1.0,
    ),
    case("MoEGroupRouter", each((5, 8), [8]), top_k=2, outputs=[False, True, True]),
    case("MoEGroupRouter", each((5, 256), [8], (8, 256)), top_k=2, outputs=[False, True, True]),
)

KERNEL = floats(6, 1, 3)


def convolved(length, has_past, is_last, dilation):
    def shape(steps):
        return (2, steps, 2, 3) if is_last else (2, 6, steps)

    past = floats(*shape(2 * dilation)) if has_past else None
    return [floats(*shape(length)), KERNEL, floats(6) if has_past else None, past]


def ragged(*lengths):
    return int32(np.cumsum([0, *lengths]))


def ragged_convolved(*lengths, captures=False):
    counts = integers(-1, 5, len(lengths), dtype=np.int32) if captures else None
    return [floats(sum(lengths), 6), KERNEL, ragged(*lengths), floats(6), floats(len(lengths), 6, 4), counts]


def delta_net(
    tokens, rule="gated_delta", gate="none", by_key=False, lengths=(), packed=False, state=True, capture=0
):
    """Two key heads of 4, and four value heads of 3."""
    batch = len(lengths) or (tokens[0] if len(tokens) == 2 else 2)
    qkv = (
        each((*tokens, 28), None, None) if packed else each((*tokens, 2, 4), (*tokens, 2, 4), (*tokens, 4, 3))
    )
    decay = -abs(floats(*tokens, 4, *[4] * by_key)) if "gated" in rule else None
    gates = each([4], [16] if by_key else [4]) if gate != "none" else [None, None]
    operands = [
        *qkv,
        ragged(*lengths) if lengths else None,
        decay,
        *each((*tokens, 4) if "delta" in rule else None),
    ]
    operands += [*each((batch, 4, 3, 4) if state else None), *gates]
    return case(
        "GatedDeltaNet",
        [*operands, integers(1, 4, batch, dtype=np.int32), int32([capture > 1])] if capture else operands,
        outputs=3,
        update_rule=rule,
        gate_activation=gate,
        state_update_capacity=capture,
        **({"qk_l2_norm": 1, "beta_activation": "sigmoid"} if "delta" in rule else {"scale": 0.3}),
    )


test_states = table(
    *(
        case(
            "CausalConvWithState",
            *(convolved(length, has_past, is_last, dilation) for length in (5, 1)),
            constants=[1],
            outputs=2,
            activation="silu" if has_past else "none",
            channels_last=int(is_last),
            dilation=dilation,
        )
        for has_past, is_last, dilation in product(BOTH, BOTH, (2, 1))
    ),
    case(
        "VarlenCausalConvWithState",
        *(ragged_convolved(*lengths, captures=True) for lengths in [(5, 1, 3), (1,)]),
        constants=[1],
        outputs=3,
        activation="swish",
        dilation=2,
        state_update_capacity=3,
    ),
    case("VarlenCausalConvWithState", ragged_convolved(2, 7), constants=[1], outputs=2, dilation=2),
    delta_net([7], gate="softplus", lengths=(4, 0, 3), capture=2),
    *(delta_net([2, 3], rule, state=False) for rule in ("linear", "gated", "delta", "gated_delta")),
    *(delta_net([6], gate=gate, by_key=by_key) for gate, by_key in product(("qwen", "kda"), BOTH)),
    delta_net([2, 3], packed=True, by_key=True, capture=4),
    delta_net([5], "delta", packed=True, lengths=(2, 3), capture=1),
)


def ngram_operands(shape, batch, dtype, past, offsets, eos, segments):
    largest = np.iinfo(dtype).max
    return [
        integers(0, 5, *shape, dtype=dtype),
        integers(-largest, largest, 4, dtype=dtype),
        integers(50, 1000, 6, dtype=dtype),
        integers(0, 5, batch, 3, dtype=dtype) if past else None,
        integers(0, 99, 6, dtype=dtype) if offsets else None,
        np.array(2, dtype) if eos else None,
        integers(0, 2, *shape, dtype=np.int32) if segments else None,
    ]


def ragged_ngrams(lengths, dtype, past, eos, segments):
    operands = ngram_operands([sum(lengths)], len(lengths), dtype, past, eos, eos, segments)
    earlier = integers(0, 2, len(lengths), 3, dtype=np.int32) if past and segments else None
    return [
        *operands[:3],
        ragged(*lengths),
        *operands[3:],
        earlier,
        integers(-1, 5, len(lengths), dtype=np.int32),
    ]


NGRAMS = {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 7}
OPTIONS = list(product(BOTH, BOTH, BOTH, (1, 0)))
test_hashes = table(
    case("MurmurHash3", [integers(-(2**62), 2**62, 2, 5)], seed=-3, positive=0),
    *(case("MurmurHash3", [integers(-(2**31), 2**31, 9, dtype=t)], seed=42) for t in ("i4", "u4", "u8")),
    *(case("MurmurHash3", [np.array([0, -0.0, 1.5, -3e30, 1e-42, np.inf], t)]) for t in ("f4", "f8")),
    *(
        case(
            "NGramHashMapping",
            *(
                ngram_operands(shape, shape[0], "i8" if past else "i4", past, eos, eos, segments)
                for shape in [(3, 12), (2, 1)]
            ),
            outputs=2,
            reset_on_eos=resets,
            **NGRAMS,
        )
        for past, eos, segments, resets in OPTIONS
    ),
    *(
        case(
            "VarlenNGramHashMapping",
            *(
                ragged_ngrams(lengths, "i8" if past else "i4", past, eos, segments)
                for lengths in [(9, 1, 6), (2,)]
            ),
            outputs=[True, True, segments, True],
            reset_on_eos=resets,
            state_update_capacity=3,
            **NGRAMS,
        )
        for past, eos, segments, resets in OPTIONS
    ),
)


def prediction(length, generated):
    source, start = integers(0, 3, length), int(integers(0, length + 1))
    predicted = np.append(source[start:], 1) + (integers(0, 4, length + 1 - start) == 0)
    return [source, integers(0, 3, generated), np.array([start]), predicted]


def words(count, length):
    characters = integers(1, 9, count, length, dtype=np.int32)
    return characters * (np.arange(length) < integers(1, length + 1, count, 1))


CHARACTERS = each((4, 1, 3, 5), [4], (9, 5))


def attending(steps, directions, is_full):
    hidden, attention = 3, 2 if is_full else 4
    optional = [
        floats(directions, 8 * hidden),
        int32([steps, 1]),
        *each((directions, 2, hidden), (directions, 2, hidden), (directions, 3 * hidden)),
    ]
    return [
        *each((steps, 2, 5), (directions, 4 * hidden, 5 + attention), (directions, 4 * hidden, hidden)),
        *(optional if is_full else [None] * 5),
        *each((directions, hidden, 6), (directions, 4, 6), (directions, 6), (2, 7, 4)),
        *([int32([3, 7]), floats(directions, 4 + hidden, attention)] if is_full else []),
    ]


test_tokens = table(
    *(
        case(
            "NGramRepeatBlock",
            *([integers(0, 3, 4, length), floats(4, 5)] for length in (12, 0, 1, 2, 3)),
            ngram_size=n,
        )
        for n in (3, 1, 2)
    ),
    case(
        "BifurcationDetector", *(prediction(n, m) for n, m in product((9, 1, 4, 20), (3, 0, 1, 6))), outputs=2
    ),
    case(
        "BifurcationDetector",
        *(prediction(12, n)[:3] for n in range(12)),
        outputs=2,
        min_ngram_size=2,
        max_ngram_size=4,
    ),
    case("WordConvEmbedding", [words(9, 6), *CHARACTERS], [words(2, 3), *CHARACTERS], constants=[1, 2, 3]),
    case("DynamicTimeWarping", *([floats(*shape)] for shape in [(5, 8), (7, 3), (1, 4), (4, 1), (1, 1)])),
    case("DynamicTimeWarping", [integers(0, 2, 1, 9, 7, dtype="f")], [np.zeros((1, 3, 4), "f")]),
    *(
        case(
            "AttnLSTM",
            *(attending(steps, count, is_full) for steps in (4, 1)),
            outputs=3,
            dynamic={0: [0]},
            hidden_size=3,
            direction=name,
        )
        for is_full, (name, count) in product(BOTH, [("bidirectional", 2), ("forward", 1), ("reverse", 1)])
    ),
    case("AttnLSTM", attending(3, 1, True), outputs=3, hidden_size=3, clip=0.8, input_forget=1),
    case(
        "AttnLSTM",
        attending(3, 1, True),
        hidden_size=3,
        activations=["Sigmoid", "LeakyRelu", "Softsign"],
        activation_alpha=[0.3],
    ),
)
