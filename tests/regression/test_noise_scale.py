"""Prediction intervals under heteroscedastic noise."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from ntkcompanion import NTKRidge, ntk
from ntkcompanion.regression import _noise_scale
from ntkcompanion.regression._posterior import Posterior

NOISE_DEVIATIONS = {
    "absolute": lambda X: 0.1 + np.abs(X[:, 3]),
    "exponential": lambda X: 0.5 * np.exp(X[:, 0]),
    "step": lambda X: np.where(X[:, 3] > 1.28, 3, 0.3),
}


def make_table(row_count, compute_deviations):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 4))
    noise = compute_deviations(X) * rng.normal(size=row_count)
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] + noise


@pytest.mark.parametrize("profile", NOISE_DEVIATIONS)
@pytest.mark.parametrize(("row_count", "centers"), [(600, None), (3000, 150)])
def test_intervals_cover_highest_noise_decile(profile, row_count, centers):
    X, y = make_table(row_count + 4000, NOISE_DEVIATIONS[profile])
    lower, upper = NTKRidge(centers=centers).fit(X[4000:], y[4000:]).predict_interval(X[:4000])
    is_covered = (lower <= y[:4000]) & (y[:4000] <= upper)
    assert 0.9 < is_covered.mean() < 0.98
    assert is_covered[np.argsort(NOISE_DEVIATIONS[profile](X[:4000]))[-400:]].mean() > 0.8


def test_interval_widths_are_nearly_constant_for_homoscedastic_noise():
    X, y = make_table(1600, lambda X: 1.5)
    lower, upper = NTKRidge().fit(X[:600], y[:600]).predict_interval(X[600:])
    assert_allclose(np.quantile(upper - lower, [0.1, 0.9]), 2 * 1.96 * 1.5, rtol=0.25)


def test_nystrom_intervals_of_each_column_match_separate_fit():
    X, y = make_table(600, NOISE_DEVIATIONS["absolute"])
    noise = np.random.default_rng(1).normal(size=(600, 2))
    Y = np.column_stack([y, y + 30 * noise[:, 0], y + X[:, 1] * noise[:, 1], -y])
    model = NTKRidge(centers=np.arange(40)).fit(X[:500], Y[:500])
    assert 1 < len(set(model.mu_)) < 4  # some columns share a posterior
    actual = np.array(model.predict_interval(X[500:]))
    for column in range(4):
        expected = NTKRidge(centers=np.arange(40)).fit(X[:500], Y[:500, column]).predict_interval(X[500:])
        assert_allclose(actual[..., column], expected, atol=1e-8)


def test_noise_scale_divides_scores_by_loo_factors(monkeypatch):
    monkeypatch.setattr(
        _noise_scale, "_make_restricted_mu_grid", lambda problem, row_count: torch.tensor([0.7]).double()
    )
    rng = np.random.default_rng(0)
    H, scores, weights = ntk(rng.normal(size=(15, 3))), rng.exponential(size=15), rng.uniform(0.5, 2, 15)
    targets, penalties = scores / np.average(scores, weights=weights) - 1, 0.7 * weights.mean() / weights
    factors = []
    for row in range(15):
        mask = np.arange(15) != row
        factors.append(
            1 + H[row, mask] @ np.linalg.solve((H + np.diag(penalties))[mask][:, mask], targets[mask])
        )
    posterior = Posterior(torch.eye(15), torch.ones(15), 1.0, scores[:, None], weights)
    actual = _noise_scale.fit_exact_noise_scale(posterior, torch.tensor(H))
    assert_allclose(actual.scores[:, 0], scores / np.maximum(factors, 0.25))


@pytest.mark.gpu
@pytest.mark.parametrize("centers", [None, 50])
def test_gpu_intervals_match_cpu(centers):
    X, y = make_table(400, NOISE_DEVIATIONS["absolute"])
    expected, actual = (
        NTKRidge(centers=centers, device=device).fit(X[:300], y[:300]).predict_interval(X[300:])
        for device in ("cpu", "cuda")
    )
    assert_allclose(actual, expected, atol=1e-6)
