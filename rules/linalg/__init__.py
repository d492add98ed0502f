"""Matrix products, and batched linear algebra, real and complex.

`stacks` has the layout and the few words that every method is written in. The methods are substitution
(`triangular`), elimination (`lu`, `gauss_jordan`, `cholesky`, `ldl`), reflections (`qr`) and rotations
(`jacobi`, `simultaneous`).
"""
