"""Models on disk: telling what a file is, reading its skeleton, and writing it whole or not at all."""
