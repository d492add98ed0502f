"""Judging indices where several elements tie, and any of them is right."""

JUDGES = {}
