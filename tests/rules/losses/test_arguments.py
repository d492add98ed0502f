"""What the losses refuse."""

import pytest

from ..elementwise.misuses import assert_refused


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("mse_loss(x, x, three)", "`reduction` must be 0 or 1 or 2"),
        ("nll_loss(scalar, label)", "`x` must have rank 1 or more"),
        ("multi_margin_loss(cube, labels)", "`x` must have rank 0 or 1 or 2"),
        ("multi_margin_loss(x, labels, three)", "`p` must be 1 or 2"),
        ("multilabel_margin_loss(cube, cube)", "`x` must have rank 0 or 1 or 2"),
        ("ctc_loss(row, labels, labels, labels)", "`log_probs` must have rank 2 or 3"),
        ("ctc_loss(x, label, label, label)", "`targets` must have rank 1 or 2"),
    ],
)
def test_a_misuse_is_refused_by_name(call, cause):
    assert_refused(call, cause)
