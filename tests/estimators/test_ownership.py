"""A fitted estimator does not change when the caller modifies the objects that it was given."""

import threading
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics.pairwise import laplacian_kernel

from ntkcompanion import InputError, NTKClassifier, NTKEarlyStopping, NTKRidge, empirical_ntk

X, X_test = np.random.default_rng(0).normal(size=(2, 40, 3))
y = np.sign(X[:, 0] * X[:, 1])


def make_network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))


def train_network(network):
    optimizer = torch.optim.SGD(network.parameters(), lr=0.1)
    for _ in range(20):
        optimizer.zero_grad()
        (network(torch.tensor(X).float())[:, 0] - torch.tensor(y)).square().mean().backward()
        optimizer.step()


def collect_outputs(model):
    if isinstance(model, NTKRidge):
        return [*model.predict(X_test, return_std=True), *model.predict_interval(X_test)]
    return getattr(model, "decision_function", model.predict)(X_test)


@pytest.mark.parametrize("estimator_class", [NTKRidge, NTKEarlyStopping, NTKClassifier])
def test_outputs_ignore_network_training_after_fit(estimator_class):
    network = make_network()
    model = estimator_class(kernel=partial(empirical_ntk, network)).fit(X, y)
    expected = collect_outputs(model)
    train_network(network)
    assert_array_equal(collect_outputs(model), expected)


def test_outputs_ignore_kernel_mutation_after_fit():
    kernel = Matern()
    model = NTKRidge(kernel=kernel).fit(X, y)
    expected = collect_outputs(model)
    kernel.length_scale = 10
    assert_array_equal(collect_outputs(model), expected)


def test_predict_rejects_mutated_closure_kernel():
    network = make_network()
    model = NTKRidge(kernel=lambda left, right: empirical_ntk(network, left, right)).fit(X, y)
    model.predict(X_test)
    train_network(network)
    with pytest.raises(InputError, match=r"^kernel values have changed"):
        model.predict(X_test)


def test_fit_accepts_uncopyable_kernel():
    kernel = partial(lambda lock, left, right: laplacian_kernel(left, right), threading.Lock())
    expected = NTKRidge(kernel=laplacian_kernel).fit(X, y).predict(X_test)
    assert_array_equal(NTKRidge(kernel=kernel).fit(X, y).predict(X_test), expected)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("nystrom", [False, True])
def test_outputs_ignore_array_mutation_after_fit(standardize, nystrom):
    rows, targets, weights = X.copy(), y.copy(), np.linspace(0.5, 2, 40)
    mus, centers = np.array([0.1, 1.0]), np.arange(10)
    model = NTKRidge(mus, centers=centers if nystrom else None, standardize=standardize)
    expected = collect_outputs(model.fit(rows, targets, sample_weight=weights))
    for array in (rows, targets, weights, mus, centers):
        array *= 3
    assert_array_equal(collect_outputs(model), expected)
    assert model.mus_.tolist() == [0.1, 1.0]
    assert model.support_[:10].tolist() == list(range(10))
