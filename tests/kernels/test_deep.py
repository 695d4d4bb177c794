"""Tests of `deep_ntk` against neural-tangents, arbitrary-precision arithmetic and finite networks."""

import json
import math
from itertools import pairwise
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from ntkcompanion import deep_ntk, ntk
from ntkcompanion.datasets import gaussian
from ntkcompanion.kernels import relu_covariance
from ntkcompanion.seeding import generator

REFERENCE = json.loads((Path(__file__).parent / "fixtures" / "kernel_values.json").read_text())
X = np.array(REFERENCE["X"])


@pytest.mark.parametrize("case", REFERENCE["deep_ntk"], ids=lambda case: f"{case['hidden_layers']} layers")
def test_deep_ntk_matches_neural_tangents(case):
    options = {name: value for name, value in case.items() if name != "kernel"}
    np.testing.assert_allclose(deep_ntk(X, REFERENCE["Z"], **options), case["kernel"], rtol=0, atol=1e-12)


def test_deep_ntk_equals_sum_of_shallow_kernels_at_depth_one():
    kernel = deep_ntk(X, hidden_layers=1, weight_std=1, bias_std=0)
    np.testing.assert_allclose(kernel, (ntk(X) + relu_covariance(X)) / 3, rtol=0, atol=1e-15)


def compute_reference_entry(x, z, layers, weight_std, bias_std):
    """Compute Θ(`x`, `z`) by the standard recursion at 60 digits, of which arccos may lose half."""
    with mpmath.workdps(60):
        w, b, pi = mpmath.mpf(weight_std) ** 2, mpmath.mpf(bias_std) ** 2, mpmath.pi
        xx, zz, xz = (w * mpmath.fdot(u, v) / len(x) + b for u, v in ((x, x), (z, z), (x, z)))
        kernel = xz
        for _ in range(layers):
            std_product = mpmath.sqrt(xx * zz)
            angle = mpmath.acos(max(-1, min(1, xz / std_product))) if std_product else 0
            xz = w * std_product * (mpmath.sin(angle) + (pi - angle) * mpmath.cos(angle)) / (2 * pi) + b
            xx, zz, kernel = w * xx / 2 + b, w * zz / 2 + b, w * kernel * (pi - angle) / (2 * pi) + xz
        return float(kernel)


@pytest.mark.parametrize("bias_std", [0.0, 1e-9, 0.5])
@pytest.mark.parametrize("layers", [1, 6])
def test_deep_ntk_matches_mpmath_on_duplicate_antipodal_and_zero_rows(layers, bias_std):
    x = X[0]
    rows = np.array([x, x, x + 1e-9 * X[1], x * (1 + 1e-9), 3 * x, -x, -x + 1e-9 * X[1], 0 * x, X[2]])
    expected = [[compute_reference_entry(u, v, layers, 1.5, bias_std) for v in rows] for u in rows]
    for Z in (None, rows.copy()):
        kernel = deep_ntk(rows, Z, hidden_layers=layers, weight_std=1.5, bias_std=bias_std)
        np.testing.assert_allclose(kernel, expected, rtol=1e-13, atol=1e-14)


def sample_empirical_kernel(rng, width, layers, weight_std, bias_std):
    h, parameters = torch.from_numpy(X), []
    for layer, (fan_in, fan_out) in enumerate(pairwise([3, *[width] * layers, 1])):
        W, b = gaussian(rng, fan_in, fan_out).requires_grad_(), gaussian(rng, fan_out).requires_grad_()
        h = weight_std * (h.relu() if layer else h) @ W / math.sqrt(fan_in) + bias_std * b
        parameters += [W, b]
    gradients = (torch.autograd.grad(output, parameters, retain_graph=True) for output in h[:, 0])
    J = torch.stack([torch.cat([part.ravel() for part in parts]) for parts in gradients])
    return J @ J.T


@pytest.mark.parametrize(("layers", "weight_std", "bias_std"), [(1, 1.0, 1.0), (3, 1.5, 0.3)])
def test_deep_ntk_matches_mean_empirical_kernel(layers, weight_std, bias_std):
    draws = [
        sample_empirical_kernel(generator(0, "deep", r), 200, layers, weight_std, bias_std) for r in range(40)
    ]
    kernels = torch.stack(draws).numpy()
    limit = deep_ntk(X, hidden_layers=layers, weight_std=weight_std, bias_std=bias_std)
    standard_error = np.linalg.norm(kernels.std(0)) / math.sqrt(len(draws))
    assert np.linalg.norm(kernels.mean(0) - limit) < 3 * standard_error < 0.15 * np.linalg.norm(limit)


@settings(max_examples=40)
@given(arrays(float, (6, 2), elements=st.floats(-100, 100, width=16)), st.integers(1, 5), st.floats(0, 2))
def test_deep_ntk_is_symmetric_and_positive_semidefinite(rows, layers, bias_std):
    kernel = deep_ntk(rows, hidden_layers=layers, bias_std=bias_std)
    assert (kernel == kernel.T).all()
    assert np.linalg.eigvalsh(kernel)[0] >= -1e-13 * kernel.max() - 1e-300


def test_deep_ntk_accepts_lists_and_tensors():
    np.testing.assert_array_equal(deep_ntk(X.tolist()), deep_ntk(X))
    torch.testing.assert_close(deep_ntk(torch.tensor(X).float()), torch.tensor(deep_ntk(X.astype("f4"))))


@pytest.mark.parametrize(
    "argument",
    [{"hidden_layers": 0}, {"hidden_layers": 1.5}, {"weight_std": 0}, {"weight_std": 1e80}, {"bias_std": -1}],
)
def test_deep_ntk_error_names_invalid_argument(argument):
    with pytest.raises(ValueError, match=next(iter(argument))):
        deep_ntk(X, **argument)


@pytest.mark.gpu
def test_deep_ntk_cuda_matches_cpu():
    rows = torch.from_numpy(np.vstack([X, X, -X, 0 * X]))
    cuda_kernel = deep_ntk(rows.cuda(), hidden_layers=3)
    assert cuda_kernel.is_cuda
    torch.testing.assert_close(cuda_kernel.cpu(), deep_ntk(rows, hidden_layers=3), rtol=0, atol=1e-12)
