"""Judging a factorisation by what it multiplies back to."""

JUDGES = {}
