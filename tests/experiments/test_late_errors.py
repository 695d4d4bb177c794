"""`LateErrors`, compared with direct NumPy computations and with its recorded tables."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ntkcompanion import InputError
from ntkcompanion.experiments import LateErrors, load_record
from ntkcompanion.experiments._row_check import recompute_row
from ntkcompanion.experiments.late_errors import evaluate_series_target, find_worst_degree, make_lattice
from ntkcompanion.harmonics import make_zonal_target
from ntkcompanion.networks import ShallowNetwork, train_hidden_layer
from ntkcompanion.seeding import generator


def compute_ntk(X, Z):
    cosines = (X @ Z.T).clip(-1, 1)
    return cosines * (np.pi - np.arccos(cosines)) / (2 * np.pi)


def draw_sample(d, target, n, evaluate_target):
    """Return the random stream of replication 0, and its n inputs and targets, with repeats written out."""
    rng = generator(0, "late errors", d, target, n, 0)
    if d == 2:
        angles = rng.uniform(-np.pi, np.pi, n)
        X = np.column_stack([np.cos(angles), np.sin(angles)])
    else:
        X = np.tile(make_lattice(3, 300).numpy(), (n // 300, 1))
    return rng, X, evaluate_target(torch.from_numpy(X)).numpy() + 0.5 * rng.standard_normal(n)


@pytest.mark.parametrize("method", ["ridge", "paper's μ", "reduced μ"])
@pytest.mark.parametrize(("d", "target", "n"), [(2, "series", 80), (2, "mode", 80), (3, "mode", 600)])
def test_run_matches_numpy_fit_on_all_samples(d, target, n, method):
    fields = {"dimensions": [d], "sizes": [n], "targets": [target], "methods": [method]}
    row = LateErrors(**fields, replications=1, m=10, reduced_c=2.0).run().iloc[-1]
    reduced_exponent, paper_exponent = {2: (-1 / 3, 1 / 3), 3: (0, 2 / 5)}[d]
    mu = 2 * n**reduced_exponent if method == "reduced μ" else 0.3 * n**paper_exponent
    evaluate_target = evaluate_series_target
    if target == "mode":
        evaluate_target = make_zonal_target(d, {find_worst_degree(d, n, mu, late=method != "ridge"): 1.0})
    rng, X, y = draw_sample(d, target, n, evaluate_target)
    X_test = make_lattice(d, 4096)
    if method == "ridge":
        predictions = compute_ntk(X_test.numpy(), X) @ np.linalg.solve(compute_ntk(X, X) + mu * np.eye(n), y)
    else:
        start = ShallowNetwork.initialize(rng, 10, d, 1.0, paired=True)
        W, a, eta = start.weights.numpy(), start.signs.numpy() / np.sqrt(10), 1 / (2 * n / (3 * d) + 2 * mu)
        decayed_norm, step_count = np.sum(W**2), 0
        while decayed_norm > 1:
            residuals = y - np.maximum(X @ W, 0) @ a
            W = (1 - eta * mu) * W + eta * a * ((X.T * residuals) @ (X @ W >= 0))
            decayed_norm, step_count = (1 - eta * mu) * decayed_norm, step_count + 1
        assert row.step == step_count
        predictions = np.maximum(X_test.numpy() @ W, 0) @ a
    expected_error = np.mean((predictions - evaluate_target(X_test).numpy()) ** 2)
    is_nystrom = method == "ridge" and d == 2
    assert row.mu == pytest.approx(mu)
    assert row.error == pytest.approx(expected_error, rel=0.02 if is_nystrom else 1e-6)


def test_run_limits_only_reduced_penalty_to_reduced_replications():
    rows = LateErrors(sizes=[20], targets=["mode"], m=4, replications=[0, 2], reduced_replications=2).run()
    actual = rows.groupby("method").replication.unique().map(list).to_dict()
    assert actual == {"ridge": [0, 2], "paper's μ": [0, 2], "reduced μ": [0]}


@pytest.mark.parametrize("d", [2, 3])
def test_make_lattice_has_moments_of_uniform_distribution(d):
    X = make_lattice(d, 300).numpy()
    np.testing.assert_allclose(np.linalg.norm(X, axis=1), 1)
    np.testing.assert_allclose(X.T @ X / 300, np.eye(d) / d, atol=1e-3)
    np.testing.assert_allclose(np.mean(X**4, axis=0), 3 / (d * (d + 2)), atol=1e-3)


def test_evaluate_series_target_has_expected_fourier_coefficients():
    coefficients = np.fft.rfft(evaluate_series_target(make_lattice(2, 4096)).numpy()) / 2048
    expected = np.zeros(2049)
    expected[2 ** np.arange(1, 11)] = 2 ** (-1.2 * np.arange(1, 11))
    np.testing.assert_allclose(coefficients, expected, atol=1e-12)


def test_find_worst_degree_matches_closed_form_on_circle():
    assert find_worst_degree(2, 10**7, 1.0, late=True) == pytest.approx((6e7 / np.pi**2) ** 0.25, abs=1)
    assert find_worst_degree(2, 10**5, 1.0, late=False) == pytest.approx(1e5**0.5 / np.pi, abs=1)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dimensions": [4]}, "dimension"),
        ({"dimensions": [3], "sizes": [300]}, "target for d = 3"),
        ({"dimensions": [3], "targets": ["mode"]}, "multiples of 300"),
        ({"methods": ["lasso"]}, "method"),
        ({"reduced_c": 0.0}, "reduced_c"),
        ({"reduced_replications": 0}, "reduced_replications"),
    ],
)
def test_run_rejects_invalid_fields(fields, message):
    with pytest.raises(InputError, match=message):
        LateErrors(**fields).run()


@pytest.mark.parametrize("name", ["late_series", "late_circle", "late_sphere"])
def test_recompute_row_matches_record(name):
    rows = load_record(name).rows.query("size == size.min() and replication == 3")
    for index in rows.groupby("method").tail(1).index:
        recomputation = recompute_row(name, index)
        assert recomputation.agrees and "error" in recomputation.compared_columns, recomputation


@settings(max_examples=25)
@given(st.integers(1, 200), st.integers(1, 20), st.floats(0.5, 10), st.floats(0.01, 1), st.floats(0.2, 1))
def test_training_satisfies_inequalities_of_lower_bound_proof(n, m, mu, tau, step_fraction):
    """Check (1), (2), (3), (5) and (6) of `beyond/weight_decay_rate`, which require only ηn ≤ ρ."""
    rng, X, y = draw_sample(2, "series", n, evaluate_series_target)
    v = evaluate_series_target(torch.from_numpy(X)).numpy()
    X_grid, directions = make_lattice(2, 4096).numpy(), make_lattice(2, 360).numpy().T
    y_grid = evaluate_series_target(torch.from_numpy(X_grid)).numpy()
    F, eta = np.sqrt(np.mean(y_grid**2)), step_fraction / (n + mu)
    T0, rho = abs(v @ v - n * F**2), 1 - eta * mu
    means = y_grid @ np.maximum(X_grid @ directions, 0) / 4096
    T1 = (
        1.02 * abs((y - 2 * v) @ np.maximum(X @ directions, 0) + n * means).max()
    )  # 2% for the direction grid
    D = 2 * T0 / mu + T1**2 / mu**2 + 2 * eta * n * np.sum((y - v) ** 2) / mu

    start, step_count = ShallowNetwork.initialize(rng, m, 2, tau), 60
    networks = list(train_hidden_layer(start, X, y, range(step_count + 1), eta=eta, mu=mu))
    all_squared_norms = np.array([network.weights.square().sum() for network in networks])
    squared_norms, next_squared_norms = all_squared_norms[:-1], all_squared_norms[1:]
    u = np.array([network(X).numpy() for network in networks[:-1]])
    errors = np.array([np.mean((network(X_grid).numpy() - y_grid) ** 2) for network in networks[:-1]])
    inner_products, error_terms = np.sum((y - u) * u, axis=1), n * F * np.sqrt(errors)

    bound_1 = (
        rho**2 * squared_norms + 2 * rho * eta * inner_products + eta**2 * n * np.sum((y - u) ** 2, axis=1)
    )
    assert (next_squared_norms <= bound_1 + 1e-12).all()
    assert (inner_products + np.sum((v - u) ** 2, axis=1) <= error_terms + T0 + T1 * squared_norms**0.5).all()
    assert (next_squared_norms <= rho * squared_norms + 2 * eta * error_terms + eta * mu * D).all()
    initial_term = squared_norms[0] / (eta * mu * step_count)  # at most 1 under the theorem's hypothesis
    assert squared_norms.mean() <= initial_term + D + 2 * n * F * np.sqrt(errors.mean()) / mu
    assert (errors >= (1 + squared_norms) ** -1.5 / 340).all()
