"""Samples, output-layer fits and model selection, against plain loops, NumPy and scikit-learn."""

import math

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from ntkcompanion import ImplicitNetwork, InputError
from ntkcompanion.experiments.double_descent import (
    TEST,
    TRAIN,
    Sample,
    compute_features,
    draw_samples,
    fit_output_layer,
    select_by_validation,
    train_all_weights,
)
from ntkcompanion.networks import compute_max_step_size, run_gradient_descent

N = 12


def make_samples(replications=1, device="cpu"):
    return draw_samples("mnist_0_1_random", (N, 8, 10), [0, 0.5], replications, 0, device)


def make_network(width, seed=0, **options):
    return ImplicitNetwork(784, width, start="published", seed=seed, **options).requires_grad_(False)


def test_draw_samples_has_disjoint_splits_and_noiseless_test_labels():
    first, second = draw_samples("mnist_0_1_random", (400, 400, 20), [0, 0.5], 2, 0)
    assert len(first.X.unique(dim=0)) == 820
    assert set(first.labels[0].tolist()) == {-1, 1}
    noise = first.labels[1] - first.labels[0]
    assert [split.std().item() for split in noise.split(400)] == pytest.approx([0.5, 0.5, 0], abs=0.06)
    assert torch.equal(first.X[800:], second.X[800:])
    assert not torch.equal(first.X[:800], second.X[:800])


def test_draw_samples_rejects_more_images_than_available():
    with pytest.raises(InputError, match="n=900 and validation_count=101"):
        draw_samples("mnist_0_1_random", (900, 101, 10), [0], 1, 0)


@pytest.mark.parametrize("gamma", [0, 0.1])
@pytest.mark.parametrize("width", [1, 4, 6, 30])
def test_fit_output_layer_matches_loop_lstsq_and_sklearn(width, gamma):
    (sample,), network = make_samples(), make_network(width, gamma=gamma)
    features, initial = compute_features(network, sample.X).numpy(), torch.cat([network.u, network.v]).numpy()
    np.testing.assert_allclose(features @ initial, network(sample.X), atol=1e-12)
    F = features[:N]
    alpha = 1 / max(np.linalg.norm(F, 2) ** 2, N)
    predictions = fit_output_layer(network, sample, [40, math.inf], [0.3])
    for y, actual in zip(sample.labels[:, :N].numpy(), predictions, strict=True):
        iterate = initial
        for _ in range(40):
            iterate = iterate - alpha * F.T @ (F @ iterate - y)
        limit = initial + np.linalg.lstsq(F, y - F @ initial, rcond=1e-7)[0]
        ridge = Ridge(0.3, fit_intercept=False).fit(F, y).coef_
        np.testing.assert_allclose(actual, np.array([iterate, limit, ridge]) @ features.T, atol=1e-7)


def test_inactive_network_predicts_zero():
    samples, network = make_samples(), make_network(2)
    network.W.fill_(-1)
    assert not fit_output_layer(network, samples[0], [1, math.inf], [1]).any()
    assert not train_all_weights([network], samples, [3]).any()


def test_train_all_weights_matches_run_gradient_descent():
    samples, networks = make_samples(2), [make_network(6, seed) for seed in range(2)]
    predictions = train_all_weights(networks, samples, [0, 10], [0, 1])
    assert predictions.shape == (2, 2, 4, 30)
    X, y, network = samples[1].X, samples[1].labels[1, :N], networks[1]
    list(
        run_gradient_descent(
            network, X[:N], y, min(compute_max_step_size(network.linearize(X[:N])) / 2, 1 / N), 10
        )
    )
    np.testing.assert_allclose(predictions[1, 1, 1], network(X), atol=1e-8)
    assert not np.allclose(predictions[1, 1, 3], network(X), atol=1e-2)


def test_select_by_validation_ignores_training_and_test_errors():
    sample = Sample(torch.eye(4), torch.zeros(1, 4), n=2, validation_count=1)
    predictions = np.array([[[0, 0, 2, 0], [1, 3, 1, 4]]])
    selected = select_by_validation(sample, predictions)
    assert sample.compute_errors(selected)[0, 0, [TRAIN, TEST]].tolist() == [5, 16]


@pytest.mark.gpu
def test_fits_on_cuda_match_cpu():
    def compute_fits(device):
        samples, network = make_samples(device=device), make_network(4, device=device)
        output_layer = fit_output_layer(network, samples[0], [10, math.inf], [1])
        return np.hstack([output_layer, train_all_weights([network], samples, [10])[0]])

    np.testing.assert_allclose(compute_fits("cuda"), compute_fits("cpu"), atol=1e-6)
