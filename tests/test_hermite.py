"""Tests of the Hermite expansion against quadrature and the closed form of G∞."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special

from ntkcompanion.datasets import sphere
from ntkcompanion.hermite import (
    compute_relu_coefficients,
    compute_truncated_covariance,
    evaluate_hermite_polynomials,
)
from ntkcompanion.kernels import relu_covariance
from ntkcompanion.seeding import generator


def test_hermite_polynomials_match_normalized_scipy():
    x = np.linspace(-4, 4, 9)
    expected = [special.eval_hermitenorm(k, x) / math.sqrt(math.factorial(k)) for k in range(16)]
    np.testing.assert_allclose(evaluate_hermite_polynomials(torch.from_numpy(x), 15), expected, atol=1e-12)


@pytest.mark.parametrize("k", range(10))
def test_relu_coefficients_match_quadrature(k):
    integral, _ = integrate.quad(lambda x: x * special.eval_hermitenorm(k, x) * math.exp(-x * x / 2), 0, 15)
    expected = integral / math.sqrt(2 * math.pi * math.factorial(k))
    assert compute_relu_coefficients(k)[k].item() == pytest.approx(expected, abs=1e-12)


def test_relu_coefficients_satisfy_parseval_identity():
    assert compute_relu_coefficients(10**5).square().sum().item() == pytest.approx(0.5, abs=2e-9)


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(0, 300))
def test_truncation_remainder_is_bounded_and_positive_semidefinite(seed, d, degree):
    X = sphere(generator(seed), 6, d)
    remainder = relu_covariance(X) - compute_truncated_covariance(X, degree)
    assert remainder.abs().max() <= 0.5 - compute_relu_coefficients(degree).square().sum() + 1e-12
    assert torch.linalg.eigvalsh(remainder)[0] > -1e-12


def test_hermite_functions_reject_invalid_arguments():
    with pytest.raises(ValueError, match="X must have rows of length 1"):
        compute_truncated_covariance(2 * torch.eye(2), 3)
    with pytest.raises(ValueError, match="degree must"):
        compute_relu_coefficients(-1)


@pytest.mark.gpu
def test_hermite_cuda_matches_cpu():
    X = sphere(generator(0), 6, 3)
    torch.testing.assert_close(
        compute_truncated_covariance(X.cuda(), 20).cpu(), compute_truncated_covariance(X, 20)
    )
    torch.testing.assert_close(
        evaluate_hermite_polynomials(X.cuda(), 20).cpu(), evaluate_hermite_polynomials(X, 20)
    )
