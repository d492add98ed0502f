"""Operators for which the order of the elements counts: scans, sorts, searches, and what stands on them."""
