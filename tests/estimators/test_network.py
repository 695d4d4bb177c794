import numpy as np
import pytest
from numpy.testing import assert_allclose

from ntkcompanion import NetworkRegressor
from ntkcompanion.datasets import load_images

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3)) * [1, 10, 100] + 5
y = 100 + np.abs(X[:, 0] - 5) + X[:, 1] / 10


def compute_forward_pass(model, rows):
    *hidden, (W, b) = zip(model.coefs_, model.intercepts_, strict=True)
    for hidden_W, hidden_b in hidden:
        rows = np.maximum(rows @ hidden_W[0] + hidden_b[0], 0)
    return (rows @ W[0] + b[0])[:, 0]


def test_network_inputs_follow_standardize_option():
    scaled = NetworkRegressor((32, 32), steps=300).fit(X, y)
    rows = (X - X.mean(0)) / X.std(0) / np.sqrt(3)
    assert_allclose(scaled.predict(X), compute_forward_pass(scaled, rows) * y.std() + y.mean())
    assert scaled.score(X, y) > 0.95
    unscaled = NetworkRegressor((32, 32), steps=5, standardize=False).fit(X, y)
    assert_allclose(unscaled.predict(X), compute_forward_pass(unscaled, X))


def test_standardization_preserves_score_on_images():
    images, labels = (part[:600].numpy() for part in load_images("mnist_5_8", "train"))

    def compute_score(**options):
        model = NetworkRegressor((64, 64), steps=200, **options).fit(images[:200], labels[:200])
        return model.score(images[200:], labels[200:])

    assert compute_score() > compute_score(standardize=False) - 0.03


def test_multi_output_fit_matches_single_output_fits():
    Y = np.column_stack([y, 1e3 * X[:, 0]])
    predictions = NetworkRegressor((16,), steps=10).fit(X, Y).predict(X)
    for column, actual in zip(Y.T, predictions.T, strict=True):
        assert_allclose(actual, NetworkRegressor((16,), steps=10).fit(X, column).predict(X), rtol=1e-4)


def test_fit_raises_memory_error_for_oversized_network():
    with pytest.raises(MemoryError, match=r"training widths \[1000000, 1000000\] on 60 points needs"):
        NetworkRegressor((10**6, 10**6)).fit(X, y)
