"""Extreme feature values, in training rows and in new rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.preprocessing import StandardScaler

from ntkcompanion import ImplicitRegressor, NetworkRegressor, NTKClassifier, NTKEarlyStopping, NTKRidge
from ntkcompanion.estimators._outliers import find_clipping_limits
from ntkcompanion.estimators._scaling import Scaling


def make_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] + 0.1 * rng.normal(size=row_count)


X_test, y_test = make_table(1000, seed=1)


@pytest.mark.parametrize(
    "cells",
    [
        {(0, 1): 30},
        {(0, 1): 9999},
        {(0, 1): -30},
        {(0, 1): 1e300},
        {(0, 0): -999, (1, 1): 50, (2, 2): 1e4, (3, 1): -40},
        {(row, 1): -999 for row in range(10)},
    ],
    ids=["30", "9999", "-30", "1e300", "several columns", "repeated sentinel"],
)
def test_ridge_score_with_outliers_is_close_to_boosting(cells):
    X, y = make_table(400)
    for index, value in cells.items():
        X[index] = value
    boosting = HistGradientBoostingRegressor().fit(X, y).score(X_test, y_test)
    assert NTKRidge().fit(X, y).score(X_test, y_test) > boosting - 0.05


@pytest.mark.parametrize(
    "model",
    [
        NTKRidge(centers=100),
        NTKEarlyStopping(),
        NTKClassifier(),
        NetworkRegressor((32, 32), steps=300),
        ImplicitRegressor(32, steps=100),
    ],
    ids=repr,
)
def test_score_is_robust_to_single_outlier(model):
    X, y = make_table(400)
    y, expected = (y > 1, y_test > 1) if isinstance(model, NTKClassifier) else (y, y_test)
    clean_score = model.fit(X, y).score(X_test, expected)
    X[0, 1] = 9999
    assert model.fit(X, y).score(X_test, expected) > clean_score - 0.05


@pytest.mark.parametrize("log_deviation", [0.5, 1, 2])
@pytest.mark.parametrize("seed", range(5))
def test_scaling_does_not_clip_predictive_log_normal_column(log_deviation, seed):
    X, y = make_table(400, seed)
    X[:, 3] = np.exp(log_deviation * X[:, 3])
    expected = StandardScaler().fit(X).transform(10 * X) / 2
    assert_allclose(Scaling.from_features(X, Y=(y + X[:, 3])[:, None]).transform(10 * X), expected)


@pytest.mark.parametrize("power", [1, 2])
def test_scaling_does_not_clip_outlier_confirmed_by_target(power):
    X, _ = make_table(400)
    X[0, 1] = 30
    expected = StandardScaler().fit_transform(X) / 2
    assert_allclose(Scaling.from_features(X, Y=X[:, 1:2] ** power).transform(X), expected)


def test_clipping_limits_exclude_sentinel_in_discrete_column():
    ratings = np.tile([1.0, 2, 3, 4, 5], 40)
    X = np.column_stack([np.r_[ratings, 999], np.r_[ratings, 8]])
    lower, upper = find_clipping_limits(X, np.zeros((201, 1)), None)
    assert_allclose([lower, upper], [[-np.inf, -np.inf], [5 + 0.15 * 4, np.inf]])


def test_scaling_clips_outlier_in_sparse_column():
    X, y = make_table(400)
    X[:240, 3], X[-1, 3] = 0, 9999
    standardized = Scaling.from_features(X, Y=y[:, None]).transform(X)
    assert standardized[:-1, 3].std() > 0.5 * standardized[:, 0].std()


@pytest.mark.parametrize("centers", [None, 50])
@pytest.mark.parametrize("zero_fraction", [0, 0.6])
@pytest.mark.parametrize("noise", [0, 1])
def test_interval_covers_true_value_outside_training_range(centers, zero_fraction, noise):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400) * (rng.random(400) >= zero_fraction)
    model = NTKRidge(centers=centers).fit(x[:, None], 3 * x + noise * rng.normal(size=400))
    new_x = np.array([-1000, -50, -3, 11, 13, 16, 19, 50, 1000])
    lower, upper = model.predict_interval(new_x[:, None])
    assert ((lower <= 3 * new_x) & (3 * new_x <= upper)).all()
    assert np.isfinite(model.predict_interval(np.r_[x, 16][:, None])).all()
    assert model.predict([[1000]], return_std=True)[1] > 100


def test_interval_is_unbounded_only_for_outlier_row():
    model = NTKRidge().fit(*make_table(400))
    rows = X_test[:5].copy()
    rows[0, 1] = 9999
    lower, upper = model.predict_interval(rows)
    assert (lower[0], upper[0]) == (-np.inf, np.inf)
    assert_allclose([lower[1:], upper[1:]], model.predict_interval(X_test[1:5]))


def test_intervals_are_finite_for_frequent_sentinel():
    X, y = make_table(2400)
    X[::10, 1] = -999
    lower, upper = NTKRidge().fit(X[:400], y[:400]).predict_interval(X[400::10])
    assert np.isfinite([lower, upper]).all()
    assert np.mean((lower <= y[400::10]) & (y[400::10] <= upper)) > 0.8
