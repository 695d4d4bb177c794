import pickle
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Kernel, Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import laplacian_kernel

from ntkcompanion import InputError, NTKRidge, empirical_ntk, ntk


def make_data(n=60, sigma=0.2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3))
    return X, np.abs(X[:, 0]) + X[:, 1] + sigma * rng.normal(size=n)


class TangentKernel(Kernel):
    """Adapter from `ntk` to the kernel interface of `GaussianProcessRegressor`."""

    def __init__(self):
        pass

    def __call__(self, X, Y=None, eval_gradient=False):
        return ntk(X, Y)

    def diag(self, X):
        return (X**2).sum(1) / 2

    def is_stationary(self):
        return False


@pytest.mark.parametrize("kernel", [ntk, laplacian_kernel])
@pytest.mark.parametrize("mu", [0.3, [0.3]])
@pytest.mark.parametrize("weights", [None, np.arange(60) % 4 / 2])
def test_unstandardized_ridge_matches_sklearn_kernel_ridge(kernel, mu, weights):
    (X, y), (Z, _) = make_data(), make_data(seed=1)
    H, K = kernel(X), kernel(Z, X)
    expected = KernelRidge(alpha=0.3, kernel="precomputed").fit(H, y, weights).predict(K)
    model = NTKRidge(mu, kernel=kernel, standardize=False).fit(X, y, sample_weight=weights)
    precomputed = NTKRidge(mu, kernel="precomputed", standardize=False).fit(H, y, sample_weight=weights)
    assert_allclose(model.predict(Z), expected, atol=1e-10)
    assert_allclose(precomputed.predict(K), expected, atol=1e-10)
    assert_allclose(K[:, model.support_] @ model.dual_coef_, expected, atol=1e-10)


def test_custom_kernel_uses_raw_features_and_centered_targets():
    (X, y), (Z, _) = make_data(), make_data(seed=1)
    X, Z, y = 3 * X + 1, 3 * Z + 1, 50 * y + 100
    expected = KernelRidge(alpha=0.3, kernel="laplacian").fit(X, y - y.mean()).predict(Z) + y.mean()
    model = NTKRidge(0.3, kernel=laplacian_kernel).fit(X, y)
    assert_allclose(model.predict(Z), expected)
    assert_allclose(laplacian_kernel(Z, X) @ model.dual_coef_ + model.intercept_, expected)


@pytest.mark.parametrize("inputs", ["images", "tokens"])
def test_empirical_kernel_accepts_images_and_tokens(inputs):
    rng, nn = np.random.default_rng(0), torch.nn
    torch.manual_seed(0)
    if inputs == "images":
        X, first_layer = rng.normal(size=(30, 1, 4, 4)), nn.Conv2d(1, 2, 3)
    else:
        X, first_layer = rng.integers(0, 9, size=(30, 4)), nn.Embedding(9, 2)
    kernel = partial(empirical_ntk, nn.Sequential(first_layer, nn.Tanh(), nn.Flatten(), nn.Linear(8, 1)))
    y, K = rng.normal(size=20), kernel(X)
    smoother = np.linalg.solve(K[:20, :20] + 0.1 * np.eye(20), K[:20, 20:])
    mean, std = (
        NTKRidge(0.1, kernel=kernel, standardize=False).fit(X[:20], y).predict(X[20:], return_std=True)
    )
    assert_allclose(mean, y @ smoother)
    assert_allclose(std**2, np.diag(K[20:, 20:] - K[20:, :20] @ smoother))


@pytest.mark.parametrize("validation_set", [False, True])
def test_mu_is_selected_per_target(validation_set):
    (X, y_low_noise) = make_data(sigma=0.01)
    (_, y_high_noise) = make_data(sigma=2)
    (Z, y_true) = make_data(sigma=0, seed=1)
    grid, Y = np.geomspace(1e-3, 1e2, 16), np.column_stack([y_low_noise, y_high_noise])
    validation = {"X_val": Z, "y_val": np.column_stack([y_true, y_true])} if validation_set else {}
    model = NTKRidge(grid).fit(X, Y, **validation)
    assert model.mu_[0] < model.mu_[1] / 10
    actual = np.array([*model.predict(Z, return_std=True), *model.predict_interval(Z)])
    for column, mu in enumerate(model.mu_):
        single_output = NTKRidge(mu).fit(X, Y[:, column])
        expected = [*single_output.predict(Z, return_std=True), *single_output.predict_interval(Z)]
        assert_allclose(actual[:, :, column], expected, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_interpolant_averages_targets_of_repeated_point(seed):
    X, y = make_data(20, seed=seed)
    X[1] = X[0]
    model = NTKRidge(0).fit(X, y)
    assert_allclose(model.predict(X), [y[:2].mean()] * 2 + y[2:].tolist(), atol=1e-9)
    assert model.rank_ == 19


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rank_deficient_interpolant_matches_pseudoinverse(dtype):
    (X, y), Z = make_data(300), np.array([[-2.0], [0.0], [0.7]])
    X = X[:, :1]
    expected = ntk(Z, X) @ np.linalg.pinv(ntk(X), rcond=1e-10) @ y
    assert_allclose(NTKRidge(0, standardize=False).fit(X, y).predict(Z), expected, atol=1e-10)
    rounded = NTKRidge(0, kernel="precomputed", standardize=False).fit(ntk(X).astype(dtype), y)
    assert_allclose(rounded.predict(ntk(Z, X).astype(dtype)), expected, atol=1e-5)
    assert rounded.rank_ == 2


def test_rank_decreases_for_float32_kernel():
    rng = np.random.default_rng(0)
    V, y = np.linalg.qr(rng.normal(size=(50, 50)))[0], rng.normal(size=50)
    H = (V * np.geomspace(1, 1e-11, 50)) @ V.T
    exact = NTKRidge(0, kernel="precomputed").fit(H, y)
    assert exact.rank_ == 50
    assert_allclose(exact.predict(H), y, atol=1e-3)
    assert 25 < NTKRidge(0, kernel="precomputed").fit(H.astype(np.float32), y).rank_ < 45


@pytest.mark.parametrize("mu", [1.0, [1.0], None])
def test_fit_rejects_indefinite_kernel(mu):
    with pytest.raises(InputError, match="not positive semi-definite"):
        NTKRidge(mu, kernel="precomputed").fit(np.diag([1, 1, -0.5]), [1, 2, 3])


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("weights", [np.ones(60), np.linspace(0.5, 2, 60)])
def test_return_std_matches_sklearn_gaussian_process(standardize, weights):
    (X, y), (Z, _) = make_data(), make_data(seed=1)
    scale = np.sqrt(np.cov(y, aweights=weights, bias=True)) if standardize else 1
    offset = np.average(y, weights=weights) * standardize
    process = GaussianProcessRegressor(Matern(), alpha=0.3 / weights, optimizer=None)
    mean, std = process.fit(X, y - offset).predict(Z, return_std=True)
    model = NTKRidge(0.3, kernel=Matern(), standardize=standardize).fit(X, y, sample_weight=weights)
    assert_allclose(model.predict(Z, return_std=True), [mean + offset, std * scale])


def test_default_ridge_matches_gaussian_process_on_standardized_features():
    (X, y), (Z, _) = make_data(), make_data(seed=1)

    def standardize_rows(rows):
        return np.column_stack([(rows - X.mean(0)) / X.std(0) / np.sqrt(3), np.ones(len(rows))])

    model = NTKRidge().fit(X, y)
    process = GaussianProcessRegressor(TangentKernel(), alpha=model.mu_, optimizer=None, normalize_y=True)
    expected = process.fit(standardize_rows(X), y).predict(standardize_rows(Z), return_std=True)
    assert_allclose(model.predict(Z, return_std=True), expected)


def test_interpolant_std_is_zero_only_at_training_points():
    (X, y), (Z, _) = make_data(), make_data(seed=1)
    X[1] = X[0]
    model = NTKRidge(0).fit(X, y)
    assert model.predict(X, return_std=True)[1].max() < 1e-4
    assert model.predict(Z, return_std=True)[1].min() > 1e-2


@pytest.mark.parametrize("centers", [None, 100])
@pytest.mark.parametrize("noise", ["none", "gaussian", "heavy_tailed", "heteroscedastic"])
def test_interval_coverage_matches_level(noise, centers):
    rng = np.random.default_rng(0)
    X, y = make_data(3500, sigma=0)
    y += {
        "none": 0,
        "gaussian": rng.normal(size=3500),
        "heavy_tailed": 0.3 * rng.standard_t(2, size=3500),
        "heteroscedastic": X[:, 2] * rng.normal(size=3500),
    }[noise]
    model = NTKRidge(centers=centers).fit(X[:500], y[:500])
    for level in (0.5, 0.95):
        lower, upper = model.predict_interval(X[500:], level)
        standard_error = np.sqrt(level * (1 - level) * (1 / 500 + 1 / 3000))
        assert abs(np.mean((lower <= y[500:]) & (y[500:] <= upper)) - level) < 3 * standard_error


@pytest.mark.parametrize("feature_count", [1, 3])
def test_unregularized_interval_width_is_proportional_to_error(feature_count):
    (X, y), (Z, y_test) = make_data(300), make_data(300, seed=1)
    X, Z = X[:, :feature_count], Z[:, :feature_count]  # with one column, the kernel has rank 2
    model = NTKRidge(0, centers=50, standardize=False).fit(X, y)
    lower, upper = model.predict_interval(Z)
    assert 3 < np.median(upper - lower) / np.std(y_test - model.predict(Z)) < 6


def test_intervals_widen_far_from_training_data():
    lower, upper = NTKRidge().fit(*make_data()).predict_interval([[0, 0, 0], [20, 0, 0]])
    near, far = upper - lower
    assert far > 5 * near


def test_uncertainty_methods_reject_precomputed_kernel_and_invalid_level():
    X, y = make_data()
    with pytest.raises(InputError, match="require a callable kernel"):
        NTKRidge(kernel="precomputed").fit(ntk(X), y).predict(ntk(X), return_std=True)
    with pytest.raises(InputError, match=r"^level "):
        NTKRidge().fit(X, y).predict_interval(X, 95)


def test_pickled_model_excludes_gram_matrix():
    X, y = make_data(400)
    model = NTKRidge().fit(X, y)
    model.predict_interval(X)
    assert len(pickle.dumps(model)) < 8 * 400**2 / 20
