"""Finding rules, and applying them to a graph."""
