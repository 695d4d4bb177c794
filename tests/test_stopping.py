import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from ntkcompanion import ntk
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.regression import Spectrum
from ntkcompanion.seeding import generator
from ntkcompanion.stopping import (
    UPDATES,
    compute_descent_filter,
    compute_step_size_limit,
    compute_stopping_time,
    make_step_grid,
)


def make_problem(seed=0):
    rng = generator(seed)
    return ntk(sphere(rng, 30, 3)), gaussian(rng, 30, 2)


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("fraction", [0.01, 0.9])
def test_descent_filter_matches_explicit_iteration(update, fraction):
    H, Y = make_problem()
    spectrum = Spectrum.from_gram(H)
    eta, omega = fraction * compute_step_size_limit(spectrum, update), torch.zeros_like(Y)
    for k in range(202):
        if k in (0, 1, 2, 201):
            actual = spectrum.compute_coefficients(compute_descent_filter(spectrum, eta, k, update), Y)
            assert_close(actual, omega, rtol=0, atol=1e-11)
        omega = omega - eta * ((H @ omega - Y) / len(H) if update == "raskutti" else H @ H @ omega - H @ Y)


@pytest.mark.parametrize("update", UPDATES)
def test_descent_filter_error_reports_step_size_limit(update):
    H, _ = make_problem()
    max_eigenvalue = np.linalg.norm(H, 2)
    limit = 2 / (max_eigenvalue / len(H) if update == "raskutti" else max_eigenvalue**2)
    with pytest.raises(ValueError, match=f"eta={1.01 * limit:g} diverges.*eta < {limit:.4g}"):
        compute_descent_filter(Spectrum.from_gram(H), 1.01 * limit, 10, update)


@given(seed=st.integers(0, 100), sigma=st.floats(0.1, 3), eta=st.floats(0.1, 2))
def test_stopping_time_matches_direct_evaluation_of_rule(seed, sigma, eta):
    H, _ = make_problem(seed=seed)
    eigenvalues, n, k = np.linalg.eigvalsh(H), len(H), 1
    while math.sqrt(np.minimum(eigenvalues / n, 1 / (eta * k)).mean()) <= 1 / (2 * math.e * sigma * eta * k):
        k += 1
    assert compute_stopping_time(Spectrum.from_gram(H), sigma, eta) == k - 1


def test_stopping_time_yields_interpolation_at_zero_sigma():
    H, Y = make_problem()
    spectrum = Spectrum.from_gram(H)
    filter_factors = compute_descent_filter(spectrum, 1.0, compute_stopping_time(spectrum, 0.0, 1.0))
    assert_close(H @ spectrum.compute_coefficients(filter_factors, Y), Y)


@pytest.mark.parametrize("update", UPDATES)
def test_step_grid_spans_zero_steps_to_interpolation(update):
    H, Y = make_problem()
    spectrum = Spectrum.from_gram(H)
    eta = compute_step_size_limit(spectrum, update) / 20
    grid = make_step_grid(spectrum, eta, spectrum.eigenvalues[0].item(), update)
    assert grid[:4].tolist() == [0, 1, 2, 3]
    assert (grid[2:] / grid[1:-1]).max() <= 2
    last_fit = H @ spectrum.compute_coefficients(compute_descent_filter(spectrum, eta, grid[-1], update), Y)
    assert_close(last_fit, Y, rtol=0, atol=1e-4)


def test_truncated_spectrum_with_total_weight_matches_zero_padded_spectrum():
    eigenvalues = Spectrum.from_gram(make_problem()[0]).eigenvalues
    padded = Spectrum(torch.cat([eigenvalues.new_zeros(70), eigenvalues]), torch.eye(100))
    truncated = Spectrum(eigenvalues, torch.eye(30), total_weight=100)
    assert compute_stopping_time(truncated, 0.3, 0.1) == compute_stopping_time(padded, 0.3, 0.1) > 10
    assert_close(compute_descent_filter(truncated, 0.1, 50), compute_descent_filter(padded, 0.1, 50)[70:])
