"""A captured PyTorch program, from whichever capture, and its translation into placeholders."""
