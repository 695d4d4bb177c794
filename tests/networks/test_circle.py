"""`train_on_circle`, compared with `train_hidden_layer` and with the bounds for weight decay."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ntkcompanion import InputError
from ntkcompanion.experiments.circle_grid import make_points
from ntkcompanion.networks import ShallowNetwork, train_hidden_layer, train_on_circle
from ntkcompanion.seeding import generator


def make_problem(n, m, tau=1.0, paired=False):
    rng = generator(0, "circle", n, m)
    start = ShallowNetwork.initialize(rng, m, 2, tau, paired=paired)
    return start, rng.uniform(-10, 10, n), rng.standard_normal(n)  # the angles span more than 2π


@settings(max_examples=40)
@given(st.integers(1, 60), st.integers(1, 30), st.floats(0, 2), st.booleans())
def test_train_on_circle_matches_train_hidden_layer(n, pair_count, mu, paired):
    start, angles, y = make_problem(n, 2 * pair_count, paired=paired)
    options = {"steps": [0, 1, 25], "eta": 1 / (n + 2 * mu), "mu": mu}
    references = train_hidden_layer(start, make_points(angles), y, **options)
    for network, expected in zip(train_on_circle(start, angles, y, **options), references, strict=True):
        torch.testing.assert_close(network.weights, expected.weights, rtol=0, atol=1e-11)


@pytest.mark.parametrize(("n", "m", "tau", "step_count"), [(9, 6, 1.0, 2345), (500, 300, 1e-3, 20)])
def test_train_on_circle_matches_in_long_run_and_with_reordered_neurons(n, m, tau, step_count):
    """The first case takes several calls of the compiled loop. In the second, insertion sort falls back."""
    start, angles, y = make_problem(n, m, tau)
    options = {"steps": [step_count], "eta": 1 / n, "mu": 0.01}
    (expected,) = train_hidden_layer(start, make_points(angles), y, **options)
    (actual,) = train_on_circle(start, angles, y, **options)
    torch.testing.assert_close(actual.weights, expected.weights, rtol=0, atol=1e-10)


@settings(max_examples=40)
@given(st.integers(1, 30), st.integers(1, 20), st.floats(0.1, 30), st.floats(0.01, 10), st.floats(0.01, 1))
def test_train_on_circle_satisfies_weight_norm_bound(n, m, mu, tau, step_fraction):
    """Check ‖W′‖² ≤ ρ‖W‖² + ηS²/μ + 2η²n‖y‖², derived in `beyond/what_weight_decay_learns` for ηn ≤ ρ."""
    start, angles, y = make_problem(n, m, tau)
    eta = step_fraction / (n + mu)
    directions = make_points(np.linspace(0, 2 * np.pi, 2000))
    max_correlation = abs(y @ np.maximum(make_points(angles) @ directions.T, 0)).max()
    networks = train_on_circle(start, angles, y, range(40), eta=eta, mu=mu)
    squared_norms = np.array([network.weights.square().sum() for network in networks])
    growth = eta * max_correlation**2 / mu + 2 * eta**2 * n * (y @ y)
    assert (squared_norms[1:] <= (1 - eta * mu) * squared_norms[:-1] + growth).all()


def test_train_on_circle_shrinks_fourier_mode_by_predicted_factor():
    """Check the factor 1 / (1 + 2μ / ng²), where g = 2 / 15π is a neuron's amplitude at frequency 4."""
    n, mu, g = 2000, 4.0, 2 / (15 * np.pi)
    angles = 2 * np.pi * (np.arange(n) + 0.3) / n
    start = ShallowNetwork.initialize(generator(0, "wave"), 200, 2, 1.0, paired=True)
    (trained,) = train_on_circle(start, angles, np.cos(4 * angles), [2000], eta=3 / n, mu=mu)
    amplitude = 2 * np.mean(trained(make_points(angles)).numpy() * np.cos(4 * angles))
    assert amplitude == pytest.approx(1 / (1 + 2 * mu / (n * g**2)), rel=0.03)
    assert amplitude <= g * trained.weights.norm()


def test_train_on_circle_rejects_invalid_arguments():
    start, angles, y = make_problem(12, 8)
    valid_arguments = {"start": start, "angles": angles, "y": y, "steps": [2000], "eta": 0.05, "mu": 0.1}
    for overrides, message in [
        (
            {"start": ShallowNetwork.initialize(generator(0), 4, 3, 1.0)},
            "input dimension 3, but the circle requires 2",
        ),
        ({"start": ShallowNetwork(start.weights, start.signs[:3])}, "8 neurons, but signs"),
        ({"angles": make_points(angles)}, "angles must be 1-dimensional"),
        ({"y": y[:3]}, "y has 3"),
        ({"y": y * np.nan}, "y contains NaN"),
        ({"steps": [3, 2]}, "steps"),
        ({"eta": 0}, "eta"),
        ({"mu": -1}, "mu"),
        ({"eta": 50.0}, "diverged by step 2000"),
    ]:
        with pytest.raises(InputError, match=message):
            train_on_circle(**valid_arguments | overrides)
