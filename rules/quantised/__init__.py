"""Quantised arithmetic: QuantizeLinear and DequantizeLinear around standard nodes, with integer weights."""
