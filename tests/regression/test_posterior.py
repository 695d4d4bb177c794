import numpy as np
import pytest
import torch

from ntkcompanion import ntk
from ntkcompanion.regression._posterior import Posterior
from ntkcompanion.regression._problem import Block
from ntkcompanion.seeding import generator


def make_training_block(n):
    rng = generator(0, "posterior")
    X = rng.normal(size=(n, 3))
    X[1] = X[0]
    return Block(*map(torch.tensor, (ntk(X), rng.normal(size=(n, 1)), rng.uniform(0.5, 2, n))))


def test_posterior_scores_match_loo_refitting():
    H, Y, weights = (part.numpy() for part in make_training_block(15))
    expected = []
    for i in range(15):
        mask = np.arange(15) != i
        coefficients = np.linalg.solve(H[mask][:, mask] + np.diag(0.2 / weights[mask]), H[i, mask])
        variance = H[i, i] - coefficients @ H[i, mask] + 0.2 / weights.mean()
        expected.append(abs(Y[i] - coefficients @ Y[mask]) / np.sqrt(variance))
    np.testing.assert_allclose(Posterior.from_exact_fit(make_training_block(15), 0.2).scores, expected)


@pytest.mark.parametrize(
    ("row_count", "expected_quantile"), [(18, np.inf), (19, 19), (39, 38), (99, 95), (100, 96)]
)
def test_half_widths_use_conformal_quantile(row_count, expected_quantile):
    scores = np.arange(1.0, row_count + 1)[:, None]
    posterior = Posterior(torch.eye(1), torch.ones(1), 1.0, scores, np.ones(row_count))
    assert posterior.compute_half_widths(np.array([3.0]), 0.95).item() == 2 * expected_quantile


def test_conformal_quantile_uses_sample_weights():
    scores, counts = np.arange(1.0, 100), np.where(np.arange(99) < 50, 9, 1)
    posterior = Posterior(torch.eye(1), torch.ones(1), 1.0, scores[:, None], counts)
    repeated = scores.repeat(counts)
    expected = repeated[int(np.ceil(0.8 * 100 / 99 * len(repeated))) - 1]
    assert posterior.compute_half_widths(np.zeros(1), 0.8).item() == expected == 45
