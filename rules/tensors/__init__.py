"""Making tensors, and moving their elements without computing on them."""
