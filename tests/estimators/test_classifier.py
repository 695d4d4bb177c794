import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits, load_iris, make_circles
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import linear_kernel

from ntkcompanion import InputError, NTKClassifier, NTKRidge

IRIS_X, IRIS_CLASS_INDICES = load_iris(return_X_y=True)
IRIS_CLASS_NAMES = load_iris().target_names[IRIS_CLASS_INDICES]


@pytest.mark.parametrize("rows", [slice(None), slice(50, None)], ids=["multiclass", "binary"])
def test_linear_kernel_matches_sklearn_ridge_classifier(rows):
    X, y = IRIS_X[rows], IRIS_CLASS_NAMES[rows]
    weights = np.linspace(0.5, 2, len(X))
    X = X - np.average(X, 0, weights)
    actual, expected = (
        model.fit(X, y, sample_weight=weights)
        for model in (NTKClassifier(2.0, kernel=linear_kernel), RidgeClassifier(2.0))
    )
    assert_allclose(actual.decision_function(X), expected.decision_function(X), atol=1e-10)
    assert actual.predict(X).tolist() == expected.predict(X).tolist()


def test_shared_mu_minimizes_total_validation_error():
    X, y = IRIS_X[:120], IRIS_CLASS_INDICES[:120]
    errors = NTKRidge().fit(X, 2 * np.eye(3)[y] - 1).validation_errors_.sum(1)
    model = NTKClassifier().fit(X, y)
    assert_allclose(model.validation_errors_, errors)
    assert model.mu_ == model.mus_[errors.argmin()]


@pytest.mark.parametrize("centers", [None, 200])
def test_classifier_is_accurate_on_digits(centers):
    X, y = load_digits(return_X_y=True)
    assert NTKClassifier(centers=centers).fit(X[::3], y[::3]).score(X[1::3], y[1::3]) > 0.95


def test_classifier_separates_concentric_circles():
    X, y = make_circles(200, noise=0.05, factor=0.5, random_state=0)
    assert NTKClassifier().fit(X[:100], y[:100] == 1).score(X[100:], y[100:] == 1) > 0.98


def test_integer_cv_uses_stratified_folds():
    assert NTKClassifier(cv=3).fit(IRIS_X, IRIS_CLASS_NAMES).validation_errors_.min() < 0.5  # unstratified: 8


def test_validation_labels_use_training_encoding():
    model = NTKClassifier([0.1]).fit(
        IRIS_X[::2], IRIS_CLASS_NAMES[::2], X_val=IRIS_X[103::2], y_val=IRIS_CLASS_NAMES[103::2]
    )
    squared_errors = (model.decision_function(IRIS_X[103::2]) - [-1, -1, 1]) ** 2
    assert_allclose(model.validation_errors_, squared_errors.sum(1).mean())
    with pytest.raises(InputError, match=r"^y_val has classes \[10 11 12\]; expected"):
        NTKClassifier().fit(IRIS_X, IRIS_CLASS_INDICES, X_val=IRIS_X, y_val=IRIS_CLASS_INDICES + 10)
