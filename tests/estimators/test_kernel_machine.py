"""Behavior common to the kernel estimators: defaults, validation, sample weights, centers and memory."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ntkcompanion import InputError, NTKClassifier, NTKEarlyStopping, NTKRidge
from ntkcompanion._utils import devices
from ntkcompanion.datasets import load_images
from ntkcompanion.estimators import _expansion

parametrize_regressors = pytest.mark.parametrize("estimator_class", [NTKRidge, NTKEarlyStopping])


def make_data(n=60, sigma=0.2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.abs(X[:, 0]) + X[:, 1] + sigma * rng.normal(size=n)


def split_target_column(table, column):
    return np.delete(table, column, axis=1), table[:, column]


def make_house_prices(rng):
    X = np.column_stack([rng.lognormal(7, 0.4, 400), rng.integers(1, 6, 400), rng.integers(1900, 2020, 400)])
    return X, X @ [150, 1e4, 400] + 3e4 * rng.normal(size=400)


def make_categorical_table(rng):
    categories, x = rng.integers(0, 30, 400), rng.normal(size=400)
    return np.column_stack([np.eye(30)[categories], x]), np.sin(categories) + x + 0.3 * rng.normal(size=400)


def load_digits_subset():
    X, y = datasets.load_digits(return_X_y=True)
    return X[::3], y[::3]


def load_mnist_subset():
    images, labels = load_images("mnist_5_8", "train")
    return images[:500].flatten(1).numpy(), labels[:500].numpy()


TABLES = {
    "diabetes": lambda rng: datasets.load_diabetes(return_X_y=True, scaled=False),
    "tumor area": lambda rng: split_target_column(datasets.load_breast_cancer().data, 3),
    "proline in wine": lambda rng: split_target_column(datasets.load_wine().data, 12),
    "petal width": lambda rng: split_target_column(datasets.load_iris().data, 3),
    "impedance": lambda rng: datasets.make_friedman2(400, noise=100, random_state=0),
    "linear": lambda rng: datasets.make_regression(300, 20, noise=10, bias=1e4, random_state=0),
    "house prices": make_house_prices,
    "many categories": make_categorical_table,
    "digits": lambda rng: load_digits_subset(),
    "MNIST": lambda rng: load_mnist_subset(),
}


@parametrize_regressors
@pytest.mark.parametrize("table", TABLES)
def test_default_score_is_close_to_linear_ridge(estimator_class, table):
    X, Z, y, y_true = train_test_split(
        *TABLES[table](np.random.default_rng(0)), test_size=0.3, random_state=0
    )
    linear = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-3, 4, 15))).fit(X, y)
    assert estimator_class().fit(X, y).score(Z, y_true) > linear.score(Z, y_true) - 0.05


@parametrize_regressors
@pytest.mark.parametrize("load_data", [load_digits_subset, load_mnist_subset])
def test_standardization_preserves_score_on_images(estimator_class, load_data):
    X, Z, y, y_true = train_test_split(*load_data(), test_size=0.3, random_state=0)
    assert (
        estimator_class().fit(X, y).score(Z, y_true)
        > estimator_class(standardize=False).fit(X, y).score(Z, y_true) - 0.03
    )


@parametrize_regressors
def test_fit_is_accurate_with_single_feature(estimator_class):
    rng = np.random.default_rng(0)
    X, Z = rng.uniform(-3, 3, (2, 200, 1))
    model = estimator_class().fit(X, np.sin(X[:, 0]) + 0.1 * rng.normal(size=200))
    assert model.score(Z, np.sin(Z[:, 0])) > 0.99


@pytest.mark.parametrize("centers", [None, 20])
@parametrize_regressors
def test_validation_errors_match_prediction_errors(estimator_class, centers):
    (X, y), (Z, y_true) = make_data(100), make_data(seed=1)
    model = estimator_class(centers=centers).fit(X, 30 * y + 7, X_val=Z, y_val=30 * y_true + 7)
    assert model.validation_errors_.min() == pytest.approx(np.mean((model.predict(Z) - 30 * y_true - 7) ** 2))


@pytest.mark.parametrize("kernel", ["precomputed", laplacian_kernel])
@pytest.mark.parametrize("cv", [None, 4])
def test_validation_errors_match_sklearn_cross_val_predict(cv, kernel):
    X, y = make_data(24)
    X = laplacian_kernel(X) if kernel == "precomputed" else X
    predictions = [
        cross_val_predict(NTKRidge(mu, kernel=kernel), X, y, cv=KFold(cv or 24)) for mu in (0.1, 3)
    ]
    model = NTKRidge([0.1, 3], kernel=kernel, cv=cv).fit(X, y)
    assert_allclose(model.validation_errors_, ((np.array(predictions) - y) ** 2).mean(1))


def test_pipeline_transforms_validation_set():
    (X, y), (Z, y_true) = make_data(), make_data(seed=1)
    X, Z = 50 * X + 1000, 50 * Z + 1000
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = NTKRidge().set_fit_request(X_val=True, y_val=True)
        make_pipeline(StandardScaler(), ridge, transform_input=["X_val"]).fit(X, y, X_val=Z, y_val=y_true)
    unscaled = make_pipeline("passthrough", NTKRidge()).fit(X, y, ntkridge__X_val=Z, ntkridge__y_val=y_true)
    assert_allclose(ridge.validation_errors_, unscaled[-1].validation_errors_)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"X_val": np.ones((2, 3))}, "y_val"),
        ({}, {"y_val": [1, 2]}, "^y_val is set but X_val is None"),
        ({}, {"X_val": np.ones((2, 2)), "y_val": [1, 2]}, "^X_val .*2 features"),
        ({}, {"X_val": np.ones((2, 3)), "y_val": np.ones((2, 2))}, "^y_val has 2 columns; expected 1"),
        ({"cv": 3}, {"X_val": np.ones((2, 3)), "y_val": [1, 2]}, "^cv and X_val are mutually exclusive"),
        ({"cv": PredefinedSplit([-1] * 60)}, {}, "^cv has no split"),
        ({}, {"sample_weight": np.linspace(-1, 1, 60)}, "^sample_weight must be non-negative"),
        ({}, {"sample_weight": np.ones(59)}, "^sample_weight has 59 rows"),
    ],
)
def test_fit_rejects_invalid_arguments(options, arguments, message):
    with pytest.raises(InputError, match=message):
        NTKRidge(**options).fit(*make_data(), **arguments)


@parametrize_regressors
@pytest.mark.parametrize("weight_scale", [1e-9, 1e3])
def test_tuned_fit_is_invariant_to_weight_scale(estimator_class, weight_scale):
    (X, y), (Z, _) = make_data(sigma=1), make_data(seed=1)
    weights = np.linspace(0.5, 2, 60)
    expected = estimator_class().fit(X, y, sample_weight=weights).predict(Z)
    assert_allclose(
        estimator_class().fit(X, y, sample_weight=weight_scale * weights).predict(Z), expected, atol=1e-8
    )


@parametrize_regressors
@pytest.mark.parametrize("centers", [None, 20])
def test_fit_ignores_zero_weight_samples(estimator_class, centers):
    X, y = make_data()
    weights = np.arange(60) >= 10
    expected = estimator_class(centers=centers).fit(X[10:], y[10:]).predict(X)
    corrupt_X, corrupt_y = np.where(weights[:, None], X, 1e9), np.where(weights, y, -1e9)
    assert_allclose(
        estimator_class(centers=centers).fit(corrupt_X, corrupt_y, sample_weight=weights).predict(X), expected
    )


@parametrize_regressors
def test_nystrom_matches_exact_fit_with_all_centers(estimator_class):
    (X, y), (Z, _) = make_data(), make_data(seed=1)
    exact = estimator_class().fit(X, y)
    assert_allclose(estimator_class(centers=60).fit(X, y).predict(Z), exact.predict(Z))
    options = {"mu": exact.mu_} if estimator_class is NTKRidge else {"steps": int(exact.steps_)}
    assert_allclose(estimator_class(centers=59, **options).fit(X, y).predict(Z), exact.predict(Z), atol=0.05)


@parametrize_regressors
def test_nystrom_fit_uses_all_rows_of_sorted_data(estimator_class):
    (X, y), (Z, y_true) = make_data(20_000, sigma=2), make_data(1000, sigma=0, seed=1)
    order = np.argsort(y)
    error = np.mean((estimator_class(centers=100).fit(X[order], y[order]).predict(Z) - y_true) ** 2)
    assert error < 2**2 * 100 / 20_000  # the variance of least squares on as many features
    assert error < np.mean((estimator_class().fit(X[:400], y[:400]).predict(Z) - y_true) ** 2) / 4


@pytest.mark.parametrize("centers", [None, 30])
def test_kernel_block_size_is_independent_of_row_count(centers, monkeypatch):
    monkeypatch.setattr(_expansion, "_BLOCK_ENTRIES", 0)
    sizes = []

    def evaluate_kernel(X, Z):
        sizes.append(len(X) * len(Z))
        return laplacian_kernel(X, Z)

    X, y = make_data(5000)
    n = 5000 if centers else 30
    NTKRidge(kernel=evaluate_kernel, centers=centers).fit(X[:n], y[:n], X_val=X, y_val=y).predict(
        X, return_std=True
    )
    assert max(sizes) == 1024 * 30


@pytest.mark.parametrize("model", [NTKRidge(), NTKRidge(1.0), NTKEarlyStopping(), NTKClassifier()], ids=repr)
def test_exact_fit_memory_error_reports_size_and_suggests_centers(model):
    with pytest.raises(MemoryError, match=r"500,000 points needs [68],000\.0 GB.*centers="):
        model.fit(np.ones((500_000, 1)), np.ones(500_000))


def test_nystrom_fit_memory_error_suggests_fewer_centers(monkeypatch):
    monkeypatch.setattr(devices, "get_free_memory", lambda device: 10**9)
    with pytest.raises(MemoryError, match="reduce centers from 5000"):
        NTKRidge(centers=5000).fit(*make_data(10_000))
