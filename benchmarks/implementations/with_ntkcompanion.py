"""The workloads that need only ntkcompanion's top-level names, which an earlier checkout also has."""

from functools import partial

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

import ntkcompanion

from .models import make_model
from .tensors import to_tensors


def prepare_gram(device, X, y=None):
    (X,) = to_tensors(device, X)
    return lambda is_warmup: ntkcompanion.ntk(X[:100] if is_warmup else X)[::97, ::89].cpu().clone()


def prepare_fit(estimator, X, y):
    return lambda is_warmup: estimator.fit(*((X[:10], y[:10]) if is_warmup else (X, y))).predict(X[:10])


def prepare_fixed_ridge(device, X, y):
    return prepare_fit(ntkcompanion.NTKRidge(1.0, device=device), X, y)


def prepare_default_ridge(device, X, y):
    return prepare_fit(ntkcompanion.NTKRidge(device=device), X, y)


def prepare_early_stopping(device, X, y):
    return prepare_fit(ntkcompanion.NTKEarlyStopping(device=device), X, y + X[:, 0])


def prepare_network_regressor(device, X, y, m):
    return prepare_fit(ntkcompanion.NetworkRegressor((m, m), mu=0.1, steps=200, device=device), X, y)


def prepare_empirical_ntk(device, X, form, **model_arguments):
    (X,), model = to_tensors(device, X), make_model(device, **model_arguments)
    compute_kernel = partial(
        ntkcompanion.empirical_ntk, model, **({} if form == "trace" else {"outputs": form})
    )
    return lambda is_warmup: compute_kernel(X[:10] if is_warmup else X)[::7, ::7].cpu()


def prepare_kernel_product(device, X, **model_arguments):
    K = ntkcompanion.EmpiricalNTKOperator(make_model(device, **model_arguments), X)
    vector = np.cos(np.arange(K.shape[1]))
    return lambda is_warmup: (K @ vector)[::97]


def prepare_nystrom(device, X, y, X_test, y_test, gamma):
    def run_workload(is_warmup):
        rows = slice(2000 if is_warmup else None)
        model = ntkcompanion.NTKRidge(kernel=partial(rbf_kernel, gamma=gamma), centers=1000, device=device)
        return ((model.fit(X[rows], y[rows]).predict(X_test) - y_test) ** 2).mean()

    return run_workload


def prepare_nystrom_ntk(device, X, y):
    return prepare_fit(ntkcompanion.NTKRidge(centers=1000, device=device), X, y)


def prepare_estimator(device, X, y, mus, steps, rows, W1, **_):
    model = ntkcompanion.NetworkRegressor(
        W1.shape, mu=mus.item(), batch_size=rows.shape[1] or None, standardize=False, device=device
    )
    return lambda is_warmup: [model.set_params(steps=3 if is_warmup else steps).fit(X, y).predict(X[:20]).T]
