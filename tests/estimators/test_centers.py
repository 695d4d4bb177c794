"""Nyström centers represent rare groups, and can be given as row indices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import laplacian_kernel

from ntkcompanion import InputError, NTKClassifier, NTKEarlyStopping, NTKRidge, ntk


def make_grouped_table(groups, effects, seed=0):
    """Return X and y, where each of `groups` except 0 has an indicator column and an entry in `effects`."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(len(groups), 4))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] + 0.5 * rng.normal(size=len(X))
    return np.column_stack([X, np.eye(len(effects) + 1)[groups, 1:]]), y + np.r_[0, effects][groups]


@pytest.mark.parametrize(
    ("estimator_class", "row_count", "options", "weighted"),
    [
        (NTKRidge, 4000, {}, False),
        (NTKRidge, 40_000, {}, False),
        (NTKRidge, 4000, {}, True),
        (NTKRidge, 4000, {"cv": 3}, False),
        (NTKEarlyStopping, 4000, {}, False),
    ],
)
def test_nystrom_fit_has_small_bias_on_rare_group(estimator_class, row_count, options, weighted):
    X, y = make_grouped_table((np.arange(row_count) % (row_count // 20) == 0).astype(int), [10])
    X_test, y_test = make_grouped_table(np.ones(200, int), [10], seed=1)
    weights = np.linspace(0, 2, row_count) if weighted else None
    for seed in range(3):
        model = estimator_class(centers=200, random_state=seed, **options).fit(X, y, sample_weight=weights)
        assert abs(np.mean(model.predict(X_test) - y_test)) < 1.5
        assert len(set(model.support_)) == 200


def test_nystrom_intervals_cover_rare_group():
    X, y = make_grouped_table((np.arange(4000) < 20).astype(int), [10])
    X_test, y_test = make_grouped_table(np.ones(500, int), [10], seed=1)
    lower, upper = NTKRidge(centers=200).fit(X, y).predict_interval(X_test)
    assert np.mean((lower <= y_test) & (y_test <= upper)) > 0.8


@pytest.mark.parametrize("kernel", [ntk, laplacian_kernel])
def test_center_selection_includes_every_rare_group(kernel):
    groups = np.repeat(np.arange(13), [10_000, *range(3, 15)])
    X, y = make_grouped_table(groups, np.zeros(12))
    assert set(groups[NTKRidge(centers=200, kernel=kernel).fit(X, y).support_]) == set(range(13))


def test_nystrom_classifier_recalls_rare_class():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1700, 4))
    labels = np.where(np.arange(1700) >= 1492, 2, X[:, 0] > 0)
    X = np.column_stack([X, labels == 2])
    for seed in range(3):
        model = NTKClassifier(centers=50, random_state=seed).fit(X[:1500], labels[:1500])
        assert model.score(X[1500:], labels[1500:]) > 0.9


def test_center_selection_follows_sample_weights():
    X, y = make_grouped_table(np.zeros(3000, int), [])
    weights = np.where(np.arange(3000) < 300, 1, 1e-6)
    assert np.mean(NTKRidge(centers=80).fit(X, y, sample_weight=weights).support_ < 300) > 0.8


def test_explicit_centers_solve_normal_equations():
    X, y = make_grouped_table(np.zeros(100, int), [])
    indices = np.array([3, 17, 40, 41, 99])
    K = ntk(X, X[indices])
    expected = np.linalg.solve(K.T @ K + 0.3 * K[indices], K.T @ y)
    for centers in (indices, indices[::-1].tolist()):
        model = NTKRidge([0.3], centers=centers, cv=3, standardize=False).fit(X, y)
        assert model.support_.tolist() == indices.tolist()
        assert_allclose(model.dual_coef_, expected)


@pytest.mark.parametrize(
    "centers", [[], [0.5], [[1]], [-1], [100], [True, False], 2.5, "many", [[1], 2]], ids=str
)
def test_fit_rejects_invalid_centers(centers):
    with pytest.raises(InputError, match=r"^centers "):
        NTKRidge(centers=centers).fit(*make_grouped_table(np.zeros(100, int), []))
