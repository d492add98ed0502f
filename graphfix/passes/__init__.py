"""The passes. Each is a function that takes the `Context`, and changes its graph or checks it."""
