"""Properties that all estimators must satisfy."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
import torch
from numpy.testing import assert_allclose
from packaging.version import Version
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from ntkcompanion import (
    ImplicitRegressor,
    InputError,
    NetworkRegressor,
    NTKClassifier,
    NTKEarlyStopping,
    NTKRidge,
)

ESTIMATOR_FACTORIES = {
    "ridge": NTKRidge,
    "early_stopping": NTKEarlyStopping,
    "ridge_nystrom": lambda **options: NTKRidge(centers=6, **options),
    "early_stopping_nystrom": lambda **options: NTKEarlyStopping(centers=6, **options),
    "network": lambda **options: NetworkRegressor((24,), steps=50, **options),
    "implicit": lambda **options: ImplicitRegressor(24, steps=10, **options),
}
parametrize_estimators = pytest.mark.parametrize(
    "make_estimator", ESTIMATOR_FACTORIES.values(), ids=list(ESTIMATOR_FACTORIES)
)


def make_data(n=60, sigma=0.2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.abs(X[:, 0]) + X[:, 1] + sigma * rng.normal(size=n)


@pytest.mark.parametrize(
    "estimator",
    [
        NTKRidge(),
        NTKRidge(1.0),
        NTKRidge(centers=40),
        NTKEarlyStopping(),
        NTKEarlyStopping(steps=1000),
        NTKClassifier(),
        NetworkRegressor((64,), steps=150),
    ],
    ids=repr,
)
def test_estimator_passes_sklearn_checks(estimator):
    results = check_estimator(estimator, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    ("estimator", "parameter"),
    [(NTKRidge(), "mu"), (NTKEarlyStopping(), "sigma"), (NetworkRegressor((24,), steps=400), "mu")],
)
def test_estimator_supports_pipeline_grid_search_and_pickle(estimator, parameter):
    (X, y), (Z, y_true) = make_data(), make_data(sigma=0, seed=1)
    pipeline = make_pipeline(StandardScaler(), estimator)
    name = f"{pipeline.steps[-1][0]}__{parameter}"
    search = GridSearchCV(pipeline, {name: [0.05, 1000]}, cv=2).fit(X, y)
    assert search.best_params_ == {name: 0.05}
    assert search.score(Z, y_true) > 0.6
    assert (pickle.loads(pickle.dumps(search)).predict(Z) == search.predict(Z)).all()


@parametrize_estimators
@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 100), (1e-3, 0), (2e4, 0), (1e3, 1e9), (1e-200, 0), (1e200, 0)]
)
def test_predictions_are_equivariant_to_scale_and_shift(make_estimator, scale, shift):
    (X, y), (Z, _) = make_data(), make_data(seed=1)
    X[5:, 2] = 0  # a sparse column

    def rescale_features(rows):
        return rows * [scale, 1, 1e-3] + [shift, 0, 5]

    predictions = make_estimator().fit(rescale_features(X), y * scale + shift).predict(rescale_features(Z))
    is_float32 = make_estimator is ESTIMATOR_FACTORIES["network"]
    tolerance = 1e-3 if is_float32 else 1e-6
    assert_allclose((predictions - shift) / scale, make_estimator().fit(X, y).predict(Z), atol=tolerance)


@pytest.mark.parametrize(
    ("name", "standardize"),
    [(name, True) for name in ESTIMATOR_FACTORIES]
    + [(name, False) for name in ESTIMATOR_FACTORIES if name != "implicit"],
)
def test_predictions_are_finite_for_degenerate_data(name, standardize):
    X, y = make_data(8)
    for inputs, outputs in [
        (X[:1], y[:1]),
        (0 * X, y),
        (X, 0 * y),
        (X * 1e12, y * 1e12),
        (X * 1e-30, y),
        (X[[0] * 8], y),
    ]:
        predictions = ESTIMATOR_FACTORIES[name](standardize=standardize).fit(inputs, outputs).predict(inputs)
        assert predictions.dtype == np.float64
        assert np.isfinite(predictions).all()


@parametrize_estimators
def test_predict_returns_constant_target(make_estimator):
    (X, _), (Z, _) = make_data(), make_data(seed=1)
    assert_allclose(make_estimator().fit(X, np.full(60, 0.7)).predict(Z), 0.7)


@parametrize_estimators
def test_fit_is_independent_of_array_type(make_estimator):
    X, y = (np.round(3 * part) for part in make_data(20))
    expected, read_only = make_estimator().fit(X, y).predict(X), X.copy()
    read_only.flags.writeable = False
    for array in (
        X.astype("f4"),
        X.astype("i1"),
        X.astype(object),
        read_only,
        X[::-1].copy()[::-1],
        X.tolist(),
        pd.DataFrame(X),
        torch.tensor(X, requires_grad=True),
        torch.tensor(X, dtype=torch.bfloat16),
        torch.tensor(X).to_sparse(),
        scipy.sparse.csr_matrix(X),
        scipy.sparse.coo_array(X),
    ):
        assert_allclose(
            make_estimator().fit(array, pd.Series(y.astype(int))).predict(array), expected, atol=1e-9
        )


@parametrize_estimators
def test_predictions_ignore_data_mutation_after_fit(make_estimator):
    (X, y), (Z, _) = make_data(), make_data(seed=1)
    model = make_estimator(standardize=False).fit(X, y)
    expected = model.predict(Z)
    X[:], y[:] = 0, 0
    assert (model.predict(Z) == expected).all()


@parametrize_estimators
def test_fit_rejects_invalid_data_and_resets_state(make_estimator):
    X, y = make_data(5)
    for inputs, outputs, message in [
        (X * np.nan, y, "^X .*NaN"),
        (X, np.abs(y) * np.inf, "^y .*infinity"),
        (X[:0], y[:0], "^X .*0 sample"),
        (X, y[:4], "^y has 4 rows but X has 5"),
        (np.full((5, 3), "text"), y, "^X "),
        (pd.DataFrame({"day": pd.date_range("2020", periods=5), "x": y}), y, "^X .*DateTime"),
    ]:
        model = make_estimator().fit(X, y)
        with pytest.raises(InputError, match=message):
            model.fit(inputs, outputs)
        with pytest.raises(NotFittedError):
            model.predict(X)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (NTKRidge(-1), "^mu "),
        (NTKRidge([1, np.nan]), "^mu "),
        (NTKRidge(kernel="rbf"), "^kernel "),
        (NTKRidge(kernel="precomputed"), r"shape \(60, 60\)"),
        (NTKRidge(kernel="precomputed", centers=5), "^centers "),
        (NTKRidge(kernel=lambda X, Z: X), r"^kernel\(X, Z\) must have shape \(4, 4\)"),
        (NTKRidge(kernel=lambda X, Z: X @ Z[::-1].T), "^kernel must give a symmetric"),
        (NTKRidge(centers=0), "^centers "),
        (NTKRidge(cv=1), "^cv "),
        (NTKRidge(standardize="no"), "^standardize "),
        (NTKRidge(random_state=-1), "^random_state "),
        (NTKRidge(device="tpu"), "^device "),
        (NTKEarlyStopping(-0.1), "^sigma "),
        (NTKEarlyStopping(steps=-1), "^steps "),
        (NTKEarlyStopping(0.1, steps=5), "^steps=5 and sigma=0.1 are mutually exclusive"),
        (NTKEarlyStopping(norm=2), "^norm=2 requires sigma"),
        (NTKEarlyStopping(eta=100), "eta=100 diverges.*stable for eta <"),
        (NTKEarlyStopping(update="adam"), "^update "),
        (NetworkRegressor(mu=-1), "^mu "),
        (NetworkRegressor((0, 5)), "^hidden "),
        (NetworkRegressor(batch_size=0), "^batch_size "),
        (NetworkRegressor(random_state="x"), "^random_state "),
    ],
)
def test_fit_rejects_invalid_parameters_and_resets_state(estimator, message):
    X, y = make_data()
    with pytest.raises(InputError, match=message):
        estimator.fit(X, y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


@pytest.mark.skipif(Version(sklearn.__version__) < Version("1.8"), reason="tooltips require scikit-learn 1.8")
@pytest.mark.parametrize(
    "estimator_class", [NTKRidge, NTKClassifier, NTKEarlyStopping, NetworkRegressor, ImplicitRegressor]
)
def test_html_repr_describes_every_parameter(estimator_class):
    estimator = estimator_class()
    tooltips = re.findall(
        r'class="param-doc-description"[^>]*>\s*(\w+): .*<br><br>\w', estimator._repr_html_()
    )
    assert sorted(tooltips) == sorted(estimator.get_params())


def test_refit_deletes_previous_fitted_attributes():
    X, y = make_data()
    ridge = NTKRidge(centers=10).fit(X, y).set_params(mu=1.0, centers=None).fit(X, y)
    assert vars(ridge).keys() == vars(NTKRidge(1.0).fit(X, y)).keys()
    assert not hasattr(ridge, "mus_")
    assert not hasattr(NTKEarlyStopping(0.2).fit(X, y).set_params(sigma=None).fit(X, y), "sigma_")


@pytest.mark.parametrize("name", ["ridge_nystrom", "network", "implicit"])
def test_random_state_accepts_seed_generator_or_none(name):
    X, y = make_data()

    def fit_predict(random_state):
        return ESTIMATOR_FACTORIES[name](random_state=random_state).fit(X, y).predict(X).tolist()

    for make_random_state in (int, np.random.RandomState, np.random.default_rng):
        assert (
            fit_predict(make_random_state(3))
            == fit_predict(make_random_state(3))
            != fit_predict(make_random_state(4))
        )
    shared_state = np.random.RandomState(0)
    assert fit_predict(shared_state) != fit_predict(shared_state)
    assert fit_predict(None) != fit_predict(None)


@parametrize_estimators
def test_fit_rejects_cuda_device_without_gpu(make_estimator, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="no CUDA GPU"):
        make_estimator(device="cuda").fit(*make_data())


@pytest.mark.gpu
@parametrize_estimators
def test_gpu_predictions_match_cpu(make_estimator):
    X, y = make_data()
    is_float32 = make_estimator is ESTIMATOR_FACTORIES["network"]
    tolerance = 0.05 if is_float32 else 1e-8
    assert_allclose(
        make_estimator(device="cuda").fit(X, y).predict(X),
        make_estimator().fit(X, y).predict(X),
        atol=tolerance,
    )
