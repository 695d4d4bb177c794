"""The scikit-learn interface of `ImplicitRegressor`."""

import pickle

import numpy as np
import pytest
import torch
from sklearn.utils.estimator_checks import check_estimator

from ntkcompanion import ImplicitNetwork, ImplicitRegressor
from ntkcompanion.seeding import generator

X, X_test = generator(0, "regressor").standard_normal((2, 100, 3))
y, y_test = (rows[:, 0] + rows[:, 1] * rows[:, 2] for rows in (X, X_test))


def make_small_regressor(**options):
    return ImplicitRegressor(**{"width": 24, "steps": 30} | options)


@pytest.mark.parametrize(
    "model",
    [make_small_regressor(width=48, steps=80), pytest.param(ImplicitRegressor(), marks=pytest.mark.slow)],
)
def test_implicit_regressor_passes_sklearn_checks(model):
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_default_model_fits_nonlinear_function_and_pickles():
    model = ImplicitRegressor().fit(X, y)
    assert model.score(X_test, y_test) > 0.75  # the best linear function scores 0.5
    assert len(model.loss_curve_) == 1001 and model.loss_curve_[-1] < 0.1 * model.loss_curve_[0]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X_test), model.predict(X_test))


def test_unstandardized_fit_matches_torch_sgd():
    network = ImplicitNetwork(3, 24, seed=0)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3)
    for _ in range(5):
        optimizer.zero_grad()
        ((network(X) - torch.tensor(y)).square().sum() / 2).backward()
        optimizer.step()
    model = make_small_regressor(steps=5, alpha=1e-3, standardize=False).fit(X, y)
    np.testing.assert_allclose(model.predict(X_test), network(X_test).detach(), atol=1e-7)


def test_fit_handles_degenerate_data():
    np.testing.assert_allclose(make_small_regressor().fit(X, np.full(100, 7.0)).predict(X_test), 7)
    np.testing.assert_allclose(make_small_regressor().fit([[0, 0]], [3]).predict([[1, 2]]), 3)
    repeated = make_small_regressor(steps=300).fit([[0.0], [0.0], [1.0], [-1.0]], [1, 3, 5, 0])
    assert repeated.predict([[0.0]]) == pytest.approx(2, abs=0.1)
    assert np.isfinite(make_small_regressor().fit(X * 1e-300, y).predict(X_test * 1e300)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 0}, "width must"),
        ({"steps": -1}, "steps must"),
        ({"random_state": "x"}, "random_state must"),
        ({"alpha": 10.0}, "stable limit"),
        ({"gamma": 5.0}, "no equilibrium"),
    ],
)
def test_fit_rejects_invalid_parameters(options, message):
    with pytest.raises(ValueError, match=message):
        make_small_regressor(**options).fit(X, y)


def test_identity_initialization_fits_nonlinear_function():
    model = ImplicitRegressor(64, start="identity", steps=300).fit(X, y)
    A = model.network_.A.detach()
    assert (A - 8 * torch.eye(64)).norm() < 1
    assert model.score(X_test, y_test) > 0.7  # the best linear function scores 0.5
