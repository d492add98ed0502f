"""The operators that `autograd.grad` calls: the gradient of an operand, from that of the result."""
