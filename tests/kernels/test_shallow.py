import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ntkcompanion import ntk
from ntkcompanion.kernels import relu_covariance

REFERENCE = json.loads((Path(__file__).parent / "fixtures" / "kernel_values.json").read_text())
parametrize_kernels = pytest.mark.parametrize("kernel", [ntk, relu_covariance])


def make_points(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d))


@pytest.mark.parametrize(("kernel", "name"), [(ntk, "first_layer_ntk"), (relu_covariance, "relu_covariance")])
def test_shallow_kernel_matches_neural_tangents(kernel, name):
    assert_allclose(kernel(REFERENCE["X"], REFERENCE["Z"]), REFERENCE[name], rtol=0, atol=1e-12)


def test_ntk_matches_monte_carlo_expectation():
    X, W = make_points(4, 3), make_points(200_000, 3, seed=1)
    active = (X @ W.T >= 0).astype(float)
    standard_error = np.abs(X @ X.T) * 0.5 / math.sqrt(len(W))
    assert (np.abs(ntk(X) - X @ X.T * (active @ active.T) / len(W)) < 4 * standard_error).all()


@parametrize_kernels
def test_tiled_kernel_matches_single_row_evaluation(kernel):
    X = make_points(1100, 3)
    K = kernel(X)
    assert (K == K.T).all()
    assert_allclose(K, kernel(X, X.copy()), rtol=0, atol=1e-12)
    for row in (0, 511, 512, 1099):
        assert_allclose(K[row], kernel(X[row : row + 1], X)[0], rtol=0, atol=1e-12)


@parametrize_kernels
@given(seed=st.integers(0, 1000), n=st.integers(1, 12), d=st.integers(1, 5), scale=st.floats(1e-3, 1e3))
def test_kernel_is_positive_semidefinite_homogeneous_and_rotation_invariant(kernel, seed, n, d, scale):
    X = make_points(n, d, seed)
    K, rotation = kernel(X), np.linalg.qr(make_points(d, d, seed + 1))[0]
    assert np.linalg.eigvalsh(K)[0] > -1e-12
    assert_allclose(kernel(scale * X, X) / scale, K, atol=1e-11)
    assert_allclose(kernel(X @ rotation), K, atol=1e-11)


@parametrize_kernels
@pytest.mark.parametrize("d", [1, 2, 784])
def test_kernel_is_exact_on_zero_duplicate_and_antipodal_rows(kernel, d):
    for x in make_points(10, d):
        diagonal = x @ x / 2
        expected = [[diagonal, diagonal, 0, 0], [diagonal, diagonal, 0, 0], [0, 0, diagonal, 0], [0, 0, 0, 0]]
        X = np.array([x, x, -x, 0 * x])
        for K in (kernel(X), kernel(X, X.copy())):
            assert_allclose(K, expected, rtol=0, atol=1e-14 * diagonal)


def test_ntk_is_accurate_at_small_angles():
    angle = 1e-9
    value = ntk([[1, 0]], [[math.cos(angle), math.sin(angle)]])[0, 0]
    assert 0.5 - value == pytest.approx(angle / (2 * math.pi), rel=1e-5)


def test_ntk_returns_float64_array_for_array_like_input():
    X = np.random.default_rng(0).integers(-5, 5, (6, 3)).astype(float)
    read_only = X.copy()
    read_only.flags.writeable = False
    strided = np.repeat(X, 2, axis=1)[::-1, ::2][::-1]
    for array_like in (
        X.astype("f4"),
        X.astype(int),
        read_only,
        strided,
        np.asfortranarray(X),
        X.tolist(),
        pd.DataFrame(X),
    ):
        K = ntk(array_like)
        assert K.dtype == np.float64
        assert (ntk(X) == K).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_ntk_returns_float64_tensor_for_tensor_input(dtype):
    X = torch.tensor(make_points(5, 3), dtype=dtype)
    torch.testing.assert_close(ntk(X), torch.tensor(ntk(X.numpy())))


@pytest.mark.parametrize(
    ("X", "Z", "message"),
    [
        ([[1, np.nan]], None, "X contains NaN"),
        ([[1, 2]], [[np.inf, 0]], "Z contains NaN or infinity"),
        (np.empty((0, 2)), None, "X is empty"),
        ([1, 2], None, "X must be 2-dimensional"),
        ([[1, 2]], [[1, 2, 3]], "same number of columns, but X has 2 and Z has 3"),
        ([["a", "b"]], None, "X must be an array of real numbers"),
        ([[1j, 2]], None, "X must be an array of real numbers"),
        ([[1e200, 1e200]], None, "X has a row whose squared norm overflows"),
    ],
)
def test_ntk_error_names_invalid_input(X, Z, message):
    with pytest.raises(ValueError, match=message):
        ntk(X, Z)


def test_ntk_memory_error_reports_required_size():
    with pytest.raises(MemoryError, match=r"needs 8,000\.0 GB"):
        ntk(np.ones((1_000_000, 1)))


@pytest.mark.gpu
@parametrize_kernels
def test_kernel_cuda_matches_cpu(kernel):
    X = torch.tensor(make_points(5000, 4))
    X[7] = X[3]
    K = kernel(X.cuda())
    assert K.is_cuda
    torch.testing.assert_close(K.cpu(), kernel(X), rtol=0, atol=1e-11)
