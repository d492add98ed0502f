"""`QMoE` with rows that its blocks do not divide."""

import numpy as np
import pytest

import graphfix
from graphfix.testing import check_rule

from ...support import exhaustively

WIDTH, BLOCKS = 48, 2


def check_blocks(bits, has_zero, block_size=32, **options):
    random = np.random.default_rng(0)

    def packed(rows, count):
        return random.integers(0, 256, (2, rows, -(-count * bits // 8)), np.uint8)

    def layer(rows):
        return packed(rows, WIDTH), random.random((2, rows, BLOCKS), np.float32) / 2**bits, None

    zeros = [None, None, None, packed(2 * WIDTH, BLOCKS), packed(WIDTH, BLOCKS)] * has_zero
    x, logits = (random.standard_normal((3, n), np.float32) for n in (WIDTH, 2))
    example = [x, logits, *layer(2 * WIDTH), *layer(WIDTH), *zeros]
    attributes = {"activation_type": "swiglu", "swiglu_fusion": 1}
    attributes |= {"expert_weight_bits": bits, "block_size": block_size}
    options |= {"constants": range(2, 13), "opsets": [13, 21], "dynamic": False}
    check_rule("com.microsoft::QMoE", example, attributes=attributes, **options)


@pytest.mark.parametrize("bits", [exhaustively(2), 4, exhaustively(8)])
@pytest.mark.parametrize("has_zero", [False, exhaustively(True)])
def test_the_last_block_may_be_short(bits, has_zero):
    check_blocks(bits, has_zero)


@pytest.mark.parametrize("block_size", [0, 16])
def test_scales_that_do_not_fit_the_block_size_are_refused(block_size):
    with pytest.raises(graphfix.UnresolvedError, match="a scale for each `block_size` weights"):
        check_blocks(4, False, block_size, reference=lambda x, *_, **__: x)
