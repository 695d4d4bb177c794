"""Tests of kernel spectra on the sphere against known values, quadrature and the Mercer series."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from ntkcompanion import harmonics
from ntkcompanion.datasets import sphere
from ntkcompanion.kernels import ntk, relu_covariance
from ntkcompanion.seeding import generator


def test_ntk_eigenvalues_match_known_values():
    expected = [1 / math.pi**2, 1 / 8, 5 / (9 * math.pi**2), 0, 17 / (225 * math.pi**2)]
    np.testing.assert_allclose(harmonics.ntk_eigenvalues(2, 4), expected, rtol=1e-13)
    np.testing.assert_allclose(harmonics.ntk_eigenvalues(3, 4), [1 / 16, 1 / 12, 7 / 256, 0, 7 / 3072])


@given(st.integers(2, 30), st.integers(0, 12))
def test_multiplicities_equal_dimension_of_harmonic_polynomials(d, k):
    homogeneous = [math.comb(j + d - 1, d - 1) if j >= 0 else 0 for j in (k, k - 2)]
    assert harmonics.compute_multiplicities(d, k)[k] == homogeneous[0] - homogeneous[1]


@pytest.mark.parametrize(("d", "degree"), [(2, 300), (3, 100), (5, 40), (30, 8), (784, 2)])
def test_kernel_eigenvalues_match_closed_form_for_ntk(d, degree):
    expected = harmonics.ntk_eigenvalues(d, degree)
    np.testing.assert_allclose(harmonics.kernel_eigenvalues(ntk, d, degree), expected, rtol=1e-6)


@settings(max_examples=15)
@given(st.integers(2, 12), st.integers(0, 12))
def test_relu_eigenvalues_match_quadrature(d, degree):
    actual = harmonics.kernel_eigenvalues(relu_covariance, d, degree)
    np.testing.assert_allclose(harmonics.relu_eigenvalues(d, degree), actual, rtol=1e-6, atol=1e-15)


def test_kernel_eigenvalues_match_bessel_formula_for_exponential_kernel():
    d, k = 5, np.arange(7)
    expected = special.gamma(d / 2) * 2 ** (d / 2 - 1) * special.iv(k + d / 2 - 1, 1)
    actual = harmonics.kernel_eigenvalues(lambda X, Z: np.exp(X.numpy() @ Z.numpy().T), d, 6)
    np.testing.assert_allclose(actual, expected, rtol=1e-8)


@pytest.mark.parametrize("d", [2, 3, 6])
def test_mercer_series_converges_to_ntk(d):
    X = sphere(generator(0, "mercer"), 20, d)
    coefficients = harmonics.ntk_eigenvalues(d, 2000) * harmonics.compute_multiplicities(d, 2000)
    assert (harmonics.evaluate_legendre_series(coefficients, d, X @ X.T) - ntk(X)).abs().max() < 3e-4


@settings(max_examples=25)
@given(st.integers(2, 6), st.integers(0, 7))
def test_spherical_harmonics_satisfy_addition_theorem(d, degree):
    X = sphere(generator(0, "addition"), 6, d)
    t = (X @ X.T).clamp(-1, 1).numpy()
    for k, Y in enumerate(harmonics.evaluate_spherical_harmonics(X, degree)):
        P = special.eval_jacobi(k, (d - 3) / 2, (d - 3) / 2, t) / special.binom(k + (d - 3) / 2, k)
        assert Y.shape[1] == harmonics.compute_multiplicities(d, k)[k]
        np.testing.assert_allclose((Y @ Y.T).numpy(), Y.shape[1] * P, atol=1e-9)


def test_ranked_eigenvalues_repeat_by_multiplicity():
    ranked = harmonics.get_ranked_eigenvalues(harmonics.ntk_eigenvalues(3, 4), 3, np.arange(1, 19))
    np.testing.assert_allclose(ranked, [1 / 12] * 3 + [1 / 16] + [7 / 256] * 5 + [7 / 3072] * 9)


@pytest.mark.parametrize("d", [2, 3])
def test_zonal_target_rkhs_norm_bounds_interpolant_norm(d):
    target = harmonics.make_zonal_target(d, {0: 0.5, 1: 1.0, 4: 0.5})
    X = sphere(generator(0, "norm"), 600, d)
    assert 1.97 < target(X) @ torch.linalg.solve(ntk(X), target(X)) <= 2


def test_rough_target_norms_match_grid_average_and_unit_rkhs_norm():
    target, angles = harmonics.make_rough_target(2), torch.arange(1000, dtype=torch.float64) * math.pi / 500
    values = target(torch.stack([angles.cos(), angles.sin()], 1))
    assert values.square().mean().item() == pytest.approx(target.compute_mean_square())
    squared_rkhs_norm = np.sum(target.coefficients[2::2] ** 2 / 2 / harmonics.ntk_eigenvalues(2, 400)[2::2])
    assert squared_rkhs_norm == pytest.approx(1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: harmonics.ntk_eigenvalues(1, 4), "d must"),
        (lambda: harmonics.relu_eigenvalues(3, -1), "degree must"),
        (lambda: harmonics.compute_multiplicities(3, -1), "degree must"),
        (lambda: harmonics.make_zonal_target(3, {3: 1.0}), "degrees in the RKHS"),
        (lambda: harmonics.make_zonal_target(3, {2: -1.0}), "non-negative"),
        (lambda: harmonics.make_rough_target(784), "too large"),
        (lambda: harmonics.make_rough_target(3)(torch.ones(2, 3)), "length 1"),
        (lambda: harmonics.get_ranked_eigenvalues(harmonics.ntk_eigenvalues(3, 4), 3, [19]), "ranks"),
        (lambda: harmonics.kernel_eigenvalues(lambda X, Z: torch.cdist(X, Z, p=1), 3, 4), "dot-product"),
    ],
)
def test_harmonics_functions_reject_invalid_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.gpu
def test_harmonics_cuda_matches_cpu():
    X, target = sphere(generator(0, "cuda"), 30, 4), harmonics.make_rough_target(4)
    torch.testing.assert_close(target(X.cuda()).cpu(), target(X))
    actual = [Y.cpu() for Y in harmonics.evaluate_spherical_harmonics(X.cuda(), 5)]
    torch.testing.assert_close(actual, harmonics.evaluate_spherical_harmonics(X, 5))
