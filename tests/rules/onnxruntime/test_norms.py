import numpy as np
import pytest

from graphfix.testing import check_rule

from ...support import exhaustively
from .attention.support import OPSETS, RANDOM, compare, floats, kinds


@pytest.mark.parametrize("dtype", [np.float32, exhaustively(np.float16)])
@pytest.mark.parametrize(
    ("operator", "vectors", "standard"),
    [
        ("SkipLayerNormalization", 3, "LayerNormalization"),
        ("SkipSimplifiedLayerNormalization", 2, "RMSNormalization"),
    ],
)
def test_skip(operator, vectors, standard, dtype):
    weights = [floats(8, dtype=dtype) for _ in range(vectors)]
    shapes = [((2, 3, 8), (2, 3, 8)), ((3, 5, 8), (1, 5, 8)), ((2, 3, 8), (3, 8)), ((4, 8), (4, 8))]
    given = [[floats(*a, dtype=dtype), floats(*b, dtype=dtype), *weights] for a, b in shapes]
    given[-1][3:] = []
    options = {"constants": [2, 3, 4], "attributes": {"epsilon": 0.1}, "opsets": OPSETS}
    outputs = [True, dtype != np.float16, dtype != np.float16, True]
    models = check_rule(f"com.microsoft::{operator}", *given, outputs=outputs, **options)
    assert standard in kinds(models[23])


@pytest.mark.parametrize(
    ("dtype", "of_scale", "axis"),
    [(np.float32, np.float32, 1), exhaustively(np.float16, np.float16, -1), (np.float16, np.float32, 2)],
)
def test_simplified(dtype, of_scale, axis):
    scale = floats(*(3, 8)[axis - 1 if axis > 0 else axis :], dtype=of_scale)
    given = [[floats(batch, 3, 8, dtype=dtype) * 200, scale] for batch in (2, 1)]
    options = {"constants": [1], "attributes": {"axis": axis}, "opsets": OPSETS}
    models = check_rule("SimplifiedLayerNormalization", *given, outputs=2, **options)
    assert "RMSNormalization" in kinds(models[23])


def integers(limit, *shape):
    return RANDOM.integers(0, limit, shape).astype(np.int32)


@pytest.mark.parametrize("is_full", [False, True])
def test_embedding(is_full):
    weights = [floats(9, 8), floats(6, 8), floats(2, 8) if is_full else None, floats(8), floats(8)]
    given = []
    for b, s in [(2, 3), (3, 6), (1, 1)]:
        others = [integers(3, b, s), integers(6, b if s == 3 else 1, s)] * is_full
        given.append([integers(9, b, s), integers(2, b, s) if is_full else None, *weights, *others])
    compare("EmbedLayerNormalization", *given, outputs=3, options={"constants": range(2, 7)}, epsilon=0.01)


def test_negative_word_fails():
    given = [-1 - integers(1, 1, 2), None, floats(9, 8), floats(6, 8), None, floats(8), floats(8)]
    with pytest.raises(Exception, match="out of data bounds"):
        compare("EmbedLayerNormalization", given, options={"reference": lambda *_: floats(1, 2, 8)})


@pytest.mark.parametrize(("dtype", "segments"), [(np.uint8, True), exhaustively(np.int8, False)])
def test_quantised_embedding(dtype, segments):
    tables = [integers(256, *shape).astype(dtype) for shape in [(9, 8), (6, 8), (2, 8), (8,), (8,)]]
    scales = [np.array(x, np.float32) for x in RANDOM.uniform(0.01, 0.02, 5)]
    zeros = [np.array(x, dtype) for x in integers(100, 5)]
    if not segments:
        tables[2] = scales[2] = zeros[2] = None
    given = [
        [
            integers(9, b, s),
            integers(2, b, s) if segments else None,
            *tables,
            integers(2, b, s),
            *scales,
            *zeros,
        ]
        for b, s in [(2, 3), (1, 6)]
    ]
    options = {"constants": [*range(2, 7), *range(8, 18)]}
    compare("QEmbedLayerNormalization", *given, outputs=2, options=options, epsilon=0.01)
