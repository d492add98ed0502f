"""Placeholders with arguments that PyTorch would reject, and so never export."""

import re

import pytest

import graphfix

from ...support import parse

OPERANDS = """(float[2,3] x, float[2,3,4] cube, float[3] row, float scalar, int64[2] labels, int64 label,
    int32[2,2] ints, bfloat16[2,2] brain) => (float[?] y)
    <int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64 minus = {-1}, int64 huge = {4096},
    int64[1] first = {0}, int64[2] twice = {1, 1}, int64[3] triple = {1, 1, 1}, double[1] steps = {0.5},
    string fro = {"fro"}, string word = {"word"}>"""


def assert_refused(call, cause):
    with pytest.raises(graphfix.UnresolvedError, match=re.escape(cause)):
        graphfix.fix(parse(f"g {OPERANDS} {{ y = org.pytorch.aten.{call} }}"))
