"""Models on disk: telling what a file is, reading its outline, and writing it whole or not at all."""
