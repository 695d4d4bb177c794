"""scikit-learn baselines: `KernelRidge`, with one multi-output fit per μ, and `Nystroem`."""

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline


def prepare_validated_ridge(device, K, Y, n, mus):
    def compute_validation_error(mu, size):
        model = KernelRidge(alpha=mu, kernel="precomputed").fit(K[:size, :size], Y[:size])
        return np.mean((model.predict(K[n:, :size]) - Y[n:]) ** 2, axis=0)

    return lambda is_warmup: np.min(
        [compute_validation_error(mu, 100 if is_warmup else n) for mu in mus], axis=0
    )


def prepare_nystrom(device, X, y, X_test, y_test, gamma):
    """Fit `Nystroem` and `RidgeCV` with its 3 default values of α; `NTKRidge` searches 51."""

    def run_workload(is_warmup):
        rows = slice(2000 if is_warmup else None)
        model = make_pipeline(Nystroem(gamma=gamma, n_components=1000, random_state=0), RidgeCV())
        return np.mean((model.fit(X[rows], y[rows]).predict(X_test) - y_test) ** 2)

    return run_workload
