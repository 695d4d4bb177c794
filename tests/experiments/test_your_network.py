"""The notebook's data, networks and training, compared with torch's optimizers and with closed forms."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from ntkcompanion import InputError, empirical_ntk
from ntkcompanion.experiments.your_network import (
    build_network,
    find_builder,
    has_width_parameter,
    load_digits,
    load_user_data,
    train_network,
)
from ntkcompanion.seeding import generator

DIGITS = load_digits(12).add_noise(1.0)
X, Y, X_HELD_OUT = DIGITS.X[:12], DIGITS.y[:12], DIGITS.X[12:]


def make_tanh_network(width):
    return nn.Sequential(nn.Linear(784, width), nn.Tanh(), nn.Linear(width, 1))


def make_linear_model():
    return nn.Linear(784, 1)


def load_arrays(directory, X, y, n=10):
    np.savez(directory / "mine.npz", X=X, y=y)
    return load_user_data(str(directory / "mine.npz"), n)


def test_add_noise_does_not_change_test_labels():
    clean = load_digits(2000)
    noise = clean.add_noise(0.5).y - clean.y
    assert set(clean.y.flatten().tolist()) == {-1, 1}
    assert [part.std().item() for part in noise.split(2000)] == pytest.approx([0.5, 0.5, 0], rel=0.05)
    assert clean.X[:2000].square().mean().item() == pytest.approx(1)


def test_load_user_data_keeps_inputs_paired_with_targets(tmp_path):
    rows = np.arange(500)
    classes = load_arrays(tmp_path, rows, rows % 4 + 1)
    assert classes.X.unique().shape == (420,) and classes.is_classification
    assert torch.equal(classes.y, 2.0 * F.one_hot(classes.X % 4).double() - 1)
    binary = load_arrays(tmp_path, rows, rows % 2 == 1)
    assert torch.equal(binary.y[:, 0], 2.0 * (binary.X % 2).double() - 1)
    real = load_arrays(tmp_path, rows[:20], 3.0 * rows[:20])
    assert real.n == 6 and not real.is_classification
    np.testing.assert_allclose(real.y[:, 0], (real.X.numpy() - 9.5) / rows[:20].std())
    with pytest.raises(InputError, match="at least 6 examples"):
        load_arrays(tmp_path, rows[:5], rows[:5])


@pytest.mark.parametrize(
    ("loss", "optimizer", "scale", "decay"),
    [("squared_error", "sgd", 3, 0.1), ("cross_entropy", "sgd", 1, 0), ("cross_entropy", "adam", 3, 0)],
)
def test_train_network_matches_torch_optimizer(loss, optimizer, scale, decay):
    network = build_network(make_tanh_network, 5, DIGITS)
    initial, trained = copy.deepcopy(network).requires_grad_(False), copy.deepcopy(network)
    curvature = {"squared_error": 2, "cross_entropy": 1 / 4}[loss] / 12
    eta = 1 / (2 * scale**2 * curvature * torch.linalg.eigvalsh(empirical_ntk(network, X))[-1].item())
    optimizer_type, eta = (torch.optim.SGD, eta) if optimizer == "sgd" else (torch.optim.Adam, 1e-3 / scale)
    reference = optimizer_type(trained.parameters(), lr=eta)

    def predict(X):
        return scale * (trained(X) - initial(X))

    values = []
    for _ in range(10):
        reference.zero_grad()
        errors = (predict(X) - Y).square() if loss == "squared_error" else F.softplus(-Y.sign() * predict(X))
        pairs = zip(trained.parameters(), initial.parameters(), strict=True)
        (errors.mean() + decay / eta * sum((a - b).square().sum() for a, b in pairs) / 2).backward()
        reference.step()
        values.append(errors.mean().item())

    history = train_network(network, DIGITS, 10, scale=scale, loss=loss, optimizer=optimizer, decay=decay)
    expected = predict(X_HELD_OUT).detach()
    np.testing.assert_allclose(history.comparison.outputs[-1], expected, atol=1e-8)
    assert history.compute_test_errors()[-1] == pytest.approx(F.mse_loss(expected[12:], DIGITS.y[24:]).item())
    assert history.fitted == pytest.approx(1 - values[-1] / values[0])
    assert torch.equal(network(X), initial(X))


def test_linear_model_with_decay_converges_to_ridge():
    history = train_network(build_network(make_linear_model, None, DIGITS), DIGITS, 100, scale=7, decay=0.2)
    K, K_held_out = (rows.flatten(1) @ X.flatten(1).T + 1 for rows in (X, X_HELD_OUT))
    mu = 0.2 * 2 * torch.linalg.eigvalsh(K)[-1]  # decay / η
    expected = K_held_out @ torch.linalg.solve(K + mu * torch.eye(12, dtype=torch.float64), Y)
    np.testing.assert_allclose(history.comparison.outputs[-1], expected, atol=1e-8)
    assert history.drift < 1e-12
    assert history.find_last_accurate_step(1e-10) == 100


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_prediction_gap_is_inversely_proportional_to_scale(optimizer):
    network = build_network(make_tanh_network, 5, DIGITS)
    small_scale, large_scale = (
        train_network(network, DIGITS, 5, scale=scale, optimizer=optimizer) for scale in (1e4, 1e5)
    )
    assert small_scale.gap / large_scale.gap == pytest.approx(10, rel=0.05)
    assert small_scale.find_last_accurate_step(small_scale.comparison.prediction_gap[:3].max()) == 3
    assert small_scale.find_last_accurate_step(0) == 0


def test_stopping_step_is_selected_by_validation_error():
    network, inputs = build_network(make_linear_model, None, DIGITS), torch.cat([X, X, X])
    assert train_network(network, DIGITS._replace(X=inputs, y=torch.cat([Y, -Y, Y])), 5).best_index == 0
    assert train_network(network, DIGITS._replace(X=inputs, y=torch.cat([Y, Y, -Y])), 5).best_index == 4


def test_train_network_reports_divergence():
    network = build_network(lambda: nn.Sequential(nn.Linear(784, 3), nn.Linear(3, 1)), None, DIGITS)
    history = train_network(network, DIGITS, 50, scale=1e-3)
    assert history.comparison.diverged
    assert all(map(math.isnan, (history.fitted, history.drift, history.gap)))
    assert history.find_last_accurate_step(math.inf) < 50


def test_batch_norm_uses_batch_statistics_and_dropout_is_off(tmp_path):
    inputs = generator(0, "images").normal(size=(30, 3, 2, 2))
    split = load_arrays(tmp_path, inputs, np.arange(30) % 3)

    def make_network():
        return nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten(), nn.Linear(12, 3)).eval()

    network = build_network(make_network, None, split)
    expected, actual = (
        train_network(network, split._replace(X=X), 3, loss="cross_entropy").comparison
        for X in (split.X, split.X + 100)
    )
    np.testing.assert_allclose(actual.outputs, expected.outputs, atol=1e-10)
    np.testing.assert_allclose(actual.kernel_drift, expected.kernel_drift, atol=1e-10)
    assert expected.kernel_drift[-1] > 0.01


def test_integer_inputs_are_passed_as_floats_or_as_indices(tmp_path):
    split = load_arrays(tmp_path, np.arange(60, dtype=np.uint8).reshape(30, 2), np.arange(30) % 2)
    for layer in nn.Identity(), nn.Embedding(60, 1):
        network = build_network(partial(nn.Sequential, layer, nn.Flatten(), nn.Linear(2, 1)), None, split)
        assert train_network(network, split, 2).fitted > 0


def test_build_network_weights_depend_only_on_seed():
    state = torch.get_rng_state()
    first, repeated, other = (build_network(make_linear_model, None, DIGITS, seed)(X) for seed in (1, 1, 2))
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_build_network_reduces_logits_to_difference():
    layers = nn.Conv2d(1, 10, 28), nn.Dropout(), nn.LogSoftmax(1)
    network = build_network(lambda: nn.Sequential(*layers), None, DIGITS)
    logits = network.network.module[0](X).flatten(1)
    torch.testing.assert_close(network(X)[:, 0], logits[:, 1] - logits[:, 0])


def test_has_width_parameter_inspects_signature():
    assert has_width_parameter(make_tanh_network)
    assert has_width_parameter(lambda depth=2, width=8: None)
    assert not has_width_parameter(make_linear_model)
    assert not has_width_parameter(nn.Identity)
    with pytest.raises(InputError, match="required parameter 'hidden'"):
        has_width_parameter(lambda hidden: None)


@pytest.mark.parametrize(
    ("builder", "message"),
    [
        (lambda: 3, "must return a torch.nn.Module, not int"),
        (
            lambda: nn.Conv2d(3, 1, 3),
            r"fails on a batch.*\nWith torch.float64 examples of shape \(1, 28, 28\)",
        ),
        (lambda: nn.LSTM(784, 2), "must return one tensor"),
        (nn.Flatten, "no trainable parameters"),
        (lambda: nn.Conv2d(1, 1, 3), r"output shape \(1, 26, 26\) per example, but y has 2 classes"),
    ],
)
def test_invalid_network_raises_input_error(builder, message):
    with pytest.raises(InputError, match=message):
        train_network(build_network(builder, None, DIGITS), DIGITS, 1)


def test_find_builder_accepts_module_instance(monkeypatch):
    network = make_linear_model()
    monkeypatch.setattr(nn, "instance", network, raising=False)
    builder = find_builder("torch.nn:instance")
    assert not has_width_parameter(builder)
    assert builder() is network
    assert find_builder("torch.nn:Linear") is nn.Linear


def test_train_network_does_not_modify_user_module():
    network = nn.Sequential(nn.Linear(784, 4), nn.Dropout(), nn.Linear(4, 1))
    network[2].register_forward_hook(lambda layer, inputs, output: output + network[0].bias.sum())
    expected = copy.deepcopy(network.state_dict())
    assert train_network(build_network(lambda: network, None, DIGITS), DIGITS, 3).fitted > 0
    assert all(module.training for module in network.modules())
    torch.testing.assert_close(network.state_dict(), expected, rtol=0, atol=0)


def test_build_network_does_not_initialize_user_lazy_module():
    network = nn.LazyLinear(1)
    assert train_network(build_network(lambda: network, None, DIGITS), DIGITS, 2).fitted > 0
    assert network.has_uninitialized_params()
    assert network(torch.ones(2, 5)).shape == (2, 1)
