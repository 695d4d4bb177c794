"""The control variate and the expected errors, against direct sums and the sequence model."""

import numpy as np
import pytest

from ntkcompanion import InputError
from ntkcompanion.even_design import EvenDesign
from ntkcompanion.experiments import PenalizedNetworks
from ntkcompanion.experiments.circle_grid import GRID
from ntkcompanion.experiments.penalized_networks import compute_control_variate
from ntkcompanion.seeding import generator


def test_control_variate_has_mean_zero_on_any_design():
    """The mean of a quadratic over the 2n noise vectors ±σ√n eᵢ is its expectation."""
    rng, n, sigma = generator(0), 7, 0.5
    angles, factors, bias = rng.uniform(-2, 1, n), rng.uniform(size=9), np.cos(2 * GRID)
    noises = sigma * np.sqrt(n) * np.vstack([np.eye(n), -np.eye(n)])
    values = [compute_control_variate(angles, noise, sigma, factors, bias) for noise in noises]
    assert np.mean(values) == pytest.approx(0, abs=1e-12) and np.std(values) > 0.01


def test_control_variate_matches_direct_fourier_sum():
    rng, factors, bias = generator(1), np.array([0.9, 0.5, 0.25]), np.sin(2 * GRID)
    angles, noise = rng.choice(GRID, 20), rng.standard_normal(20)
    differences = GRID[:, None] - angles
    fit = (0.9 + 2 * 0.5 * np.cos(differences) + 2 * 0.25 * np.cos(2 * differences)) @ noise / 20
    expected = np.mean((fit + bias) ** 2) - np.mean(bias**2)
    assert compute_control_variate(angles, noise, 0, factors, bias) == pytest.approx(expected)


def test_errors_match_worst_case_risk_of_ridge():
    design, rows = EvenDesign(2, 0.5), PenalizedNetworks(sizes=[1000], replications=3).run()
    errors = rows.groupby("mu").error.mean()
    assert errors.index.tolist() == pytest.approx([1, 3])
    for mu, error in errors.items():
        expected = design.compute_worst_case_risk(1000, design.compute_ridge_shrinkage(1000, mu))
        assert error == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("parameters", [{"c": 0.0}, {"sigma": -1.0}, {"sizes": [0]}, {"m": 7}])
def test_run_rejects_invalid_parameters(parameters):
    with pytest.raises(InputError):
        PenalizedNetworks(**{"sizes": [50], "m": 8, "replications": 1} | parameters).run()
