"""Patterns that remove work and change no result, a file for each family."""
