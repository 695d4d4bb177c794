"""The loop that differs between instruction sets. test_trainer.py tests all loops for this CPU."""

import numba
import numpy as np
import pytest

from ntkcompanion.networks.mlp._cpu import loops
from ntkcompanion.networks.mlp._cpu.padding import make_padded_copy


def pad_matrix(matrix):
    return make_padded_copy(matrix[None], matrix.dtype)[0]


@pytest.mark.slow
def test_backward_and_update_matches_numpy_with_other_instruction_set(monkeypatch):
    monkeypatch.setattr(loops, "HAS_AVX512", not loops.HAS_AVX512)
    rng, size = np.random.default_rng(0), loops.MAX_BLOCK_SIZE
    h, delta, W = rng.normal(size=(130, 125)).clip(0), rng.normal(size=(130, 70)), rng.normal(size=(125, 70))
    bounds, columns = np.zeros((3, size), np.uintp), np.zeros(size**2, np.uint32)
    scratch = loops.Scratch(*bounds, columns, *np.zeros((3, size**2)))
    weights, mean_squares, grad_input, buffer = map(pad_matrix, (W, 0 * W, h + 1, W))

    numba.njit(loops.backward_and_update.py_func)(
        pad_matrix(h),
        pad_matrix(delta),
        weights,
        mean_squares,
        (0.1, 0.0, 1.0, 0.0),
        grad_input,
        buffer,
        scratch,
    )
    gradient = h.T @ delta
    np.testing.assert_allclose(grad_input, (delta @ W.T) * (h > 0), atol=1e-12)
    np.testing.assert_allclose(weights, W - 0.1 * gradient / (abs(gradient) + 1), atol=1e-12)
