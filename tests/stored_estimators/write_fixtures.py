"""Write the pickles of a release, with their outputs, to VERSION.npz.

    git archive COMMIT ntkcompanion | tar -x -C DIRECTORY
    PYTHONPATH=DIRECTORY python tests/stored_estimators/write_fixtures.py VERSION

0.1.0 is commit f7fd209, and 0.3.0 is commit 96bd0ad. The archive holds the bytes of each object under
"CASE/pickle", its test inputs under "CASE/X", and each output under "CASE/METHOD".
"""

import io
import pickle
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ntkcompanion as package

rng = np.random.default_rng(0)
X, X_test = rng.normal(size=(30, 3)), rng.normal(size=(6, 3))
X[10:, 2] = 0  # a sparse column
X[0, 1], X_test[0, 1], X_test[1, 2] = 30, 40, 50  # outliers
Y = np.abs(X[:, :1]) + X[:, 2:] + rng.normal(size=(30, 2)) * [0.1, 1] + 3
X[1], Y[1] = X[2], Y[2]  # a duplicate
y = Y[:, 0]


def fit_common_cases():
    """Fit the variants that every release has."""
    return {
        "ridge": package.NTKRidge().fit(X, y),
        "ridge_given_mu": package.NTKRidge(0.3).fit(X, y),
        "ridge_two_outputs": package.NTKRidge([0.01, 1, 10]).fit(X, Y),
        "ridge_deep_ntk": package.NTKRidge(kernel=partial(package.deep_ntk, hidden_layers=3)).fit(X, y),
        "ridge_implicit_ntk": package.NTKRidge(kernel=package.implicit_ntk).fit(X, y),
        "ridge_laplacian": package.NTKRidge(kernel=laplacian_kernel).fit(X, y),
        "ridge_precomputed": package.NTKRidge(kernel="precomputed").fit(package.ntk(X), y),
        "ridge_pipeline": make_pipeline(StandardScaler(), package.NTKRidge()).fit(X, y),
        "ridge_unfitted": package.NTKRidge(0.3),
        "early_stopping": package.NTKEarlyStopping().fit(X, y),
        "early_stopping_rule": package.NTKEarlyStopping(0.1, update="D.19").fit(X, Y),
        "network": package.NetworkRegressor((8, 8), steps=20).fit(X, y),
        "network_two_outputs": package.NetworkRegressor((8,), steps=20).fit(X, Y),
        "implicit": package.ImplicitRegressor(8, steps=10).fit(X, y),
        "implicit_constant_column": package.ImplicitRegressor(8, steps=10).fit(X * [1, 0, 1], y),
        "module": package.ImplicitNetwork(3, 8),
        "module_published": package.ImplicitNetwork(3, 8, start="published"),
    }


def fit_cases_since_0_3():
    """Fit the variants that 0.1.0 lacks."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))
    weights = np.linspace(0, 2, 30)
    return {
        "ridge_unstandardized": package.NTKRidge(0.3, standardize=False).fit(X, y),
        "ridge_weighted_cv": package.NTKRidge(cv=3).fit(X, y, sample_weight=weights),
        "ridge_nystrom": package.NTKRidge(centers=8).fit(X, Y, sample_weight=weights),
        "ridge_empirical_ntk": package.NTKRidge(kernel=partial(package.empirical_ntk, network)).fit(X, y),
        "early_stopping_nystrom": package.NTKEarlyStopping(centers=8).fit(X, y),
        "classifier": package.NTKClassifier().fit(X, np.array(["a", "b", "c"])[np.arange(30) % 3]),
        "classifier_nystrom": package.NTKClassifier(centers=8).fit(X, y > np.median(y)),
        "implicit_fan_in": package.ImplicitRegressor(8, steps=10, start="fan_in").fit(X, y),
        "module_fan_in": package.ImplicitNetwork(3, 8, start="fan_in"),
    }


def serialize_case(model):
    """Return the pickle, test inputs and outputs of `model`, an estimator or a torch module."""
    if isinstance(model, torch.nn.Module):
        torch.save(model, buffer := io.BytesIO())
        return {"pickle": buffer.getvalue(), "X": X_test, "forward": model(X_test).detach().numpy()}
    if not hasattr(model, "n_features_in_"):
        return {"pickle": pickle.dumps(model)}
    is_precomputed = getattr(model, "kernel", None) == "precomputed"
    inputs = package.ntk(X_test, X) if is_precomputed else X_test
    arrays = {"pickle": pickle.dumps(model), "X": inputs}
    for method in ("predict", "decision_function", "predict_interval"):
        if hasattr(model, method) and (method == "predict" or not is_precomputed):
            arrays[method] = getattr(model, method)(inputs)
    if "predict_interval" in arrays:
        arrays["std"] = model.predict(inputs, return_std=True)[1]
    return arrays


if __name__ == "__main__":
    version = sys.argv[1]
    cases = fit_common_cases() | ({} if version == "0.1.0" else fit_cases_since_0_3())
    archive = {
        f"{case}/{name}": np.frombuffer(value, np.uint8) if name == "pickle" else value
        for case, model in cases.items()
        for name, value in serialize_case(model).items()
    }
    np.savez_compressed(Path(__file__).with_name(f"{version}.npz"), **archive)
