"""`fit` takes scikit-learn's argument order, and rejects validation data in other units."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from ntkcompanion import InputError, NTKClassifier, NTKEarlyStopping, NTKRidge

rng = np.random.default_rng(0)
X, X_val = rng.normal(size=(2, 150, 4))
y, y_val = (np.abs(rows[:, 0]) + rows[:, 1] for rows in (X, X_val))


@pytest.mark.parametrize("estimator_class", [NTKRidge, NTKEarlyStopping, NTKClassifier])
def test_third_positional_argument_is_sample_weight(estimator_class):
    weights, targets = np.linspace(0.1, 2, 150), np.sign(y)
    expected = estimator_class().fit(X, targets, sample_weight=weights).dual_coef_
    assert_allclose(estimator_class().fit(X, targets, weights).dual_coef_, expected)
    with pytest.raises(TypeError, match="positional"):
        estimator_class().fit(X, targets, X_val, np.sign(y_val))


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), PCA(whiten=True)], ids=repr)
@pytest.mark.parametrize(("mean", "deviation"), [(50, 10), (0, 10), (0, 0.01), (2, 2), (-1, 0.3)])
def test_fit_rejects_untransformed_x_val_in_grid_search(scaler, mean, deviation):
    search = GridSearchCV(NTKRidge(), {"standardize": [True]}, cv=2, error_score="raise")
    pipeline = make_pipeline(scaler, search, transform_input=None)
    validation = {"gridsearchcv__X_val": mean + deviation * X_val[:100], "gridsearchcv__y_val": y_val[:100]}
    with pytest.raises(InputError, match=r"^X_val is not on the scale of X.*transform_input"):
        pipeline.fit(mean + deviation * X, y, **validation)


def test_scale_mismatch_error_names_column():
    with pytest.raises(InputError, match="100% of its values in column 2"):
        NTKEarlyStopping().fit(X, y, X_val=X_val + np.array([0, 0, 273, 0]), y_val=y_val)


def test_fit_rejects_untransformed_y_val():
    model = TransformedTargetRegressor(NTKRidge(), transformer=StandardScaler())
    with pytest.raises(InputError, match=r"^y_val is not on the scale of y"):
        model.fit(X, 10 * y + 50, X_val=X_val, y_val=10 * y_val + 50)


@pytest.mark.parametrize("row_count", [1, 5, 20, 150])
def test_fit_accepts_time_series_validation_set(row_count):
    times = np.arange(300.0)[:, None]
    rows = np.hstack([times, np.vstack([X, X_val])])
    rows = StandardScaler().fit(rows[:150]).transform(rows)
    model = NTKRidge().fit(rows[:150], y, X_val=rows[150:][:row_count], y_val=y_val[:row_count])
    assert model.score(rows[:150], y) > 0.5


def test_fit_accepts_validation_pixels_constant_in_training():
    images, digits = load_digits(return_X_y=True)
    model = NTKClassifier().fit(images[:60], digits[:60], X_val=images[60:300], y_val=digits[60:300])
    assert model.score(images[300:], digits[300:]) > 0.7
