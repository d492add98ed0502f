import numpy as np
import pytest

from ...support import exhaustively
from .attention.support import RANDOM, angles, compare, floats, halves, kinds

TABLES = angles(12, 4)
SIZES = [(2, 3), (1, 1), (3, 5)]
OPTIONS = {"constants": [2, 3], "dynamic": {0: [0, -2], 1: [0, -1]}}


@pytest.mark.parametrize(
    ("heads", "attributes"),
    [
        ((), {}),
        ((), {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": 1, "scale": 2.0}),
        ((3,), {"interleaved": 1}),
    ],
)
@pytest.mark.parametrize("is_offset", [exhaustively(False), True])
def test_rotary_embedding(heads, attributes, is_offset):
    def example(batch, tokens):
        positions = RANDOM.integers(0, 7, 1 if is_offset else (batch, tokens))
        return [floats(batch, *heads, tokens, 8 if heads else 16), positions, *TABLES]

    models = compare("RotaryEmbedding", *(example(*x) for x in SIZES), options=OPTIONS, **attributes)
    assert "RotaryEmbedding" in kinds(models[23])


def test_widths_that_are_known_only_at_run_time():
    given = [[floats(2, 3, 8 * pairs), RANDOM.integers(0, 9, (2, 3)), *angles(9, pairs)] for pairs in (2, 3)]
    compare("RotaryEmbedding", *given)


def test_part_of_each_head_in_float16():
    given = halves([floats(2, 3, 24), RANDOM.integers(0, 12, (2, 3)), *TABLES])
    compare("RotaryEmbedding", given, options=OPTIONS, num_heads=2, rotary_embedding_dim=8)


@pytest.mark.parametrize(("layout", "sections"), [exhaustively(0, [3, 1, 2]), (1, [3, 2, 1])])
def test_multimodal(layout, sections):
    tables = angles(12, 6)
    given = [[floats(b, s, 32), RANDOM.integers(0, 12, (3, b, s)), *tables] for b, s in SIZES]
    attributes = {"num_heads": 2, "rotary_embedding_dim": 12, "scale": 0.7, "interleaved": layout}
    options = {"constants": [2, 3], "dynamic": {0: [0, 1], 1: [1, 2]}}
    compare(
        "MRotaryEmbedding", *given, options=options, mrope_section=sections, mrope_layout=layout, **attributes
    )


def test_negative_position_fails():
    options = {**OPTIONS, "reference": lambda x, *_: x}
    with pytest.raises(Exception, match="out of data bounds"):
        compare("RotaryEmbedding", [floats(1, 1, 8), np.array([[-1]]), *TABLES], options=options)
