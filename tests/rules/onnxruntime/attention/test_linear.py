import pytest

from ....support import exhaustively
from .support import compare, floats, halves, kinds


def examples(queries, keys, values, decays, betas, has_past=True):
    for batch, tokens in [(2, 3), (1, 1)]:
        q, k, v = (
            floats(batch, tokens, queries * 4),
            floats(batch, tokens, keys * 4),
            floats(batch, tokens, values * 3),
        )
        decay = -abs(floats(batch, tokens, decays)) if decays else None
        beta = abs(floats(batch, tokens, betas)) if betas else None
        yield [q, k / 2, v, floats(batch, values, 4, 3) if has_past else None, decay, beta]


@pytest.mark.parametrize(
    ("update_rule", "heads"),
    [
        ("gated_delta", (2, 2, 4, 4, 4)),
        ("gated", (4, 2, 2, 8, 0)),
        exhaustively("delta", (4, 1, 2, 0, 1, False)),
        exhaustively("linear", (1, 2, 2, 0, 0)),
    ],
)
def test_linear_attention(update_rule, heads):
    attributes = {"q_num_heads": heads[0], "kv_num_heads": heads[2], "update_rule": update_rule}
    options = {"dynamic": {index: [0] if index == 3 else [0, 1] for index in range(6)}}
    models = compare(
        "LinearAttention", *examples(*heads), outputs=2, opsets=[13, 27], options=options, **attributes
    )
    assert "LinearAttention" in kinds(models[27])


@pytest.mark.exhaustive
def test_float16_with_a_scale():
    given = map(halves, examples(2, 2, 2, 2, 2))
    compare("LinearAttention", *given, outputs=2, opsets=[17], q_num_heads=2, kv_num_heads=2, scale=0.3)
