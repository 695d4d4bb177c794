import numpy as np
import pytest
from numpy.testing import assert_allclose

from ntkcompanion import NTKEarlyStopping, NTKRidge, ntk


def make_data(n=60, sigma=0.2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.abs(X[:, 0]) + X[:, 1] + sigma * rng.normal(size=n)


@pytest.mark.parametrize("options", [{"sigma": 0.2}, {"steps": 17}, {}])
@pytest.mark.parametrize("weights", [np.ones(60), np.linspace(0.5, 2, 60)])
def test_coefficients_match_explicit_gradient_descent(options, weights):
    X, y = make_data()
    model = NTKEarlyStopping(eta=0.5, standardize=False, **options).fit(X, y, sample_weight=weights)
    H, omega = ntk(X), np.zeros(60)
    for _ in range(int(model.steps_)):
        omega -= 0.5 * weights * (H @ omega - y) / weights.sum()
    assert model.steps_ == options.get("steps", model.steps_) > 5
    assert_allclose(model.dual_coef_, omega, atol=1e-11)


def test_unstandardized_stopping_time_matches_rule_4_2():
    X, y = make_data()
    model = NTKEarlyStopping(0.2, eta=0.01, standardize=False).fit(X, y)
    eigenvalues = np.linalg.eigvalsh(ntk(X)) / 60

    def satisfies_rule(k):
        return np.sqrt(np.minimum(eigenvalues, 1 / (0.01 * k)).mean()) <= 1 / (2 * np.e * 0.2 * 0.01 * k)

    assert satisfies_rule(model.steps_) and not satisfies_rule(model.steps_ + 1)
    assert model.norm_ == 1


@pytest.mark.parametrize("norm", [None, 3.0])
def test_sigma_and_norm_scale_with_targets(norm):
    (X, y), (Z, y_true) = make_data(200), make_data(sigma=0, seed=1)
    model = NTKEarlyStopping(0.2, norm=norm).fit(X, y)
    rescaled = NTKEarlyStopping(0.2 * 2e4, norm=norm and norm * 2e4).fit(X, y * 2e4)
    assert rescaled.steps_ == model.steps_
    assert rescaled.norm_ == pytest.approx(2e4 * model.norm_)
    assert rescaled.score(Z, y_true * 2e4) > 0.85


def test_default_steps_minimize_validation_error():
    model = NTKEarlyStopping().fit(*make_data())
    assert not hasattr(model, "sigma_") and not hasattr(model, "norm_")
    assert model.steps_ == model.step_grid_[model.validation_errors_.argmin()]


@pytest.mark.parametrize("options", [{}, {"cv": 4}, {"centers": 40}, {"update": "D.19"}])
def test_noisier_target_gets_fewer_steps(options):
    (X, y_low_noise), (_, y_high_noise) = make_data(100, sigma=0.01), make_data(100, sigma=2)
    steps = NTKEarlyStopping(**options).fit(X, np.column_stack([y_low_noise, y_high_noise])).steps_
    assert steps[0] > steps[1] > 0


@pytest.mark.parametrize("d", [5, 100, 800])
def test_default_test_error_is_close_to_ridge(d):
    ratios = []
    for replication in range(5):
        rng = np.random.default_rng(replication)
        X, Z = rng.normal(size=(2, 150, d))
        signal, y_true = (0.5 * np.abs(rows[:, :1]) + 0.5 * rows[:, 1:2] for rows in (X, Z))
        Y = signal + rng.normal(size=(150, 3)) * [0.1, 0.3, 1]
        stopping_error, ridge_error = (
            ((estimator_class().fit(X, Y).predict(Z) - y_true) ** 2).mean(0)
            for estimator_class in (NTKEarlyStopping, NTKRidge)
        )
        ratios.append(stopping_error / ridge_error)
    assert np.median(ratios, axis=0).max() < 1.2
