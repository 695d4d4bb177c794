"""The CPU implementation, which exploits the sparsity of ReLU activations.

`trainer` and `workspace` allocate the arrays and describe them in a `job`. Compiled code then runs many steps
without returning to Python: `steps` divides them among threads, and calls BLAS, `loops` or `masks`, by the
thresholds in `products`. The compiled code depends on `simd`, `native` and `padding`.
"""
