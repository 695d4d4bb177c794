"""Duplicate rows count as one observation in model selection and intervals. Replicates stay independent."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import KFold

from ntkcompanion import InputError, NTKClassifier, NTKEarlyStopping, NTKRidge, ntk
from ntkcompanion.estimators import find_duplicate_groups


def make_table(row_count=300, noise=1.5, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] + noise * rng.normal(size=row_count)


def measure_coverage(model, X, y):
    lower, upper = model.predict_interval(X)
    return np.mean((lower <= y) & (y <= upper))


X, y = make_table()
X_test, y_test = make_table(3000, seed=1)
DOUBLED_INDICES = np.tile(np.arange(300), 2)


@given(
    st.lists(st.tuples(st.sampled_from([0.0, -0.0, 1.5, np.nan]), st.integers(0, 2)), min_size=1, max_size=9)
)
def test_duplicate_groups_match_pairwise_comparison(pairs):
    rows = np.array([(value, level, level + np.nan_to_num(value, nan=7) / 10) for value, level in pairs])
    groups = find_duplicate_groups(rows[:, :2], rows[:, 2])
    expected = [[np.array_equal(left, right, equal_nan=True) for right in rows] for left in rows]
    assert (groups[:, None] == groups).tolist() == expected


def test_duplicate_groups_accept_text_and_missing_values():
    frame = pd.DataFrame({"town": ["Ayr", None, "Ayr", None, "Ayr"], "area": [1.5, np.nan, 1.5, np.nan, 1.5]})
    labels = pd.Series(["a", "b", "a", "b", "c"], dtype="category", index=[9, 8, 7, 6, 5])
    assert find_duplicate_groups(frame, labels).tolist() == [0, 1, 0, 1, 2]
    assert find_duplicate_groups(frame.astype({"town": "category"}), labels).tolist() == [0, 1, 0, 1, 2]
    with pytest.raises(InputError, match="y has 4 rows but X has 5"):
        find_duplicate_groups(frame, labels[:4])


@pytest.mark.parametrize(
    "options",
    [{}, {"centers": 150}, {"cv": 5}, {"kernel": laplacian_kernel}],
    ids=["default", "centers", "cv", "kernel"],
)
@pytest.mark.parametrize(
    "indices",
    [
        DOUBLED_INDICES,
        DOUBLED_INDICES[:450],
        DOUBLED_INDICES[:540],
        np.arange(300).repeat(12),
        np.r_[:300, [0] * 500],
    ],
    ids=["all", "50%", "80%", "12 copies", "one row 500 times"],
)
def test_intervals_have_nominal_coverage_with_duplicates(indices, options):
    model = NTKRidge(**options).fit(X[indices], y[indices])
    assert 0.9 < measure_coverage(model, X_test, y_test) < 0.98
    assert model.score(X_test, y_test) > NTKRidge(**options).fit(X, y).score(X_test, y_test) - 0.05
    assert model.n_duplicates_ == len(indices) - 300


@pytest.mark.parametrize("estimator_class", [NTKRidge, NTKEarlyStopping, NTKClassifier])
@pytest.mark.parametrize("weights", [np.ones(300), np.linspace(0, 2, 300)], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("precomputed", [False, True])
def test_duplicated_rows_match_doubled_weights(estimator_class, weights, precomputed):
    targets = y > 1 if estimator_class is NTKClassifier else y
    model = estimator_class(kernel="precomputed" if precomputed else ntk)
    single, doubled = (
        (rbf_kernel(X), rbf_kernel(X[DOUBLED_INDICES])) if precomputed else (X, X[DOUBLED_INDICES])
    )
    expected = model.fit(single, targets, 2 * weights).validation_errors_
    assert_allclose(
        model.fit(doubled, targets[DOUBLED_INDICES], weights[DOUBLED_INDICES]).validation_errors_,
        expected,
        rtol=1e-5,
    )


@pytest.mark.parametrize("estimator_class", [NTKRidge, NTKEarlyStopping])
@pytest.mark.parametrize("cv", [2, KFold(2), KFold(5, shuffle=True, random_state=0)], ids=str)
def test_cv_assigns_duplicates_to_same_fold(estimator_class, cv):
    model = estimator_class(cv=cv).fit(X[DOUBLED_INDICES], y[DOUBLED_INDICES])
    assert model.validation_errors_.min() > 1.5**2


def test_fit_ignores_validation_duplicates_of_training_rows():
    expected = NTKRidge().fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    actual = NTKRidge().fit(X[:200], y[:200], X_val=X, y_val=y)
    assert_allclose(actual.validation_errors_, expected.validation_errors_)
    assert NTKRidge().fit(X, y, X_val=X, y_val=y).mu_ == NTKRidge().fit(X, y).mu_


def test_fixed_mu_with_duplicates_matches_equation_3_4():
    rows, targets = X[DOUBLED_INDICES[:450]], y[DOUBLED_INDICES[:450]]
    expected = ntk(X_test[:20], rows) @ np.linalg.solve(ntk(rows) + 0.3 * np.eye(450), targets)
    assert_allclose(NTKRidge(0.3, standardize=False).fit(rows, targets).predict(X_test[:20]), expected)


@pytest.mark.parametrize("copy_count", [1, 3])
def test_fit_does_not_merge_replicates(copy_count):
    rng = np.random.default_rng(0)
    points, means = (part.repeat(10, axis=0) for part in make_table(30, noise=3))
    targets = means + rng.normal(size=300)
    model = NTKRidge().fit(points.repeat(copy_count, axis=0), targets.repeat(copy_count))
    assert model.n_duplicates_ == 300 * (copy_count - 1)
    assert model.validation_errors_.min() < 1.4
    new_targets = np.tile(means, 10) + rng.normal(size=3000)
    assert 0.9 < measure_coverage(model, np.tile(points, (10, 1)), new_targets) < 0.98


@pytest.mark.parametrize("flip_probability", [0, 0.2])
@pytest.mark.parametrize("one_hot", [False, True])
def test_fit_does_not_merge_chance_ties_in_discrete_data(flip_probability, one_hot):
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 4, size=(600, 2))
    features = np.eye(4)[levels].reshape(600, 8) if one_hot else levels
    parity = levels.sum(1) % 2
    model = NTKClassifier().fit(features, parity ^ (rng.random(600) < flip_probability))
    assert model.n_duplicates_ == 0
    assert model.score(features, parity) == 1
