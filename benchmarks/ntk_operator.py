"""Measure the top ten eigenvalues of an `EmpiricalNTKOperator` at n = 60,000, on one thread.

`python benchmarks/ntk_operator.py` reports the time and the peak memory, and fails at 2 GB or more.
"""

import sys
import time

import numpy as np
import torch
from implementations.models import make_model
from peak_memory import get_peak_bytes
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

from ntkcompanion import EmpiricalNTKOperator
from ntkcompanion.seeding import generator

MAX_PEAK_BYTES = 2e9


def measure_eigenvalues():
    """Print the time and the peak memory of the top ten eigenvalues, with default arguments."""
    X = generator(0, "operator benchmark").random((60_000, 784))
    start_time = time.process_time()
    K = EmpiricalNTKOperator(make_model("cpu", "mlp", 10), X)
    construction_seconds = time.process_time() - start_time
    eigenvalues, eigenvectors = eigsh(K, k=10, tol=1e-6, rng=0)
    seconds = time.process_time() - start_time
    peak_bytes = get_peak_bytes()
    residual = np.linalg.norm(K @ eigenvectors[:, 0] / eigenvalues[0] - eigenvectors[:, 0])
    print(f"shape {K.shape}, methods {K.method_counts}")
    print(f"eigenvalues {eigenvalues[::-1].round()}, relative residual of the tenth {residual:.0e}")
    print(
        f"peak {peak_bytes / 1e9:.2f} GB, {seconds:.0f} s, of which construction {construction_seconds:.0f} s"
    )
    if peak_bytes >= MAX_PEAK_BYTES:
        sys.exit(f"the peak memory exceeds {MAX_PEAK_BYTES:,.0f} bytes")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with threadpool_limits(1):
        measure_eigenvalues()
