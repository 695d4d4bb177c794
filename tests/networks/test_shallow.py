"""The one-hidden-layer network, against autograd and the kernel limit."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.kernels import ntk
from ntkcompanion.networks import ShallowNetwork, train_hidden_layer
from ntkcompanion.seeding import generator


def make_problem(n=12, d=3, m=40, device="cpu", **options):
    rng = generator(0, "shallow")
    X, y = sphere(rng, n, d, device), gaussian(rng, n, device=device)
    return ShallowNetwork.initialize(rng, m, d, 1.0, device=device, **options), X, y


def compute_outputs(W, a, X):
    return torch.relu(X @ W) @ a / len(a) ** 0.5


def train_with_autograd(network, X, y, steps, eta, mu, eta2):
    W = network.weights.clone()
    for _ in range(steps):
        loss = (compute_outputs(W.requires_grad_(), network.signs, X) - y).square().sum() / 2
        W = (W - eta * torch.autograd.grad(loss, W)[0] - eta2 * mu * W).detach()
    return W


@settings(max_examples=30)
@given(st.integers(1, 20), st.integers(1, 5), st.integers(1, 50), st.floats(0, 2), st.floats(0.01, 0.1))
def test_train_hidden_layer_matches_autograd(n, d, m, mu, eta2):
    network, X, y = make_problem(n, d, m)
    (trained,) = train_hidden_layer(network, X, y, [7], eta=0.05, mu=mu, eta2=eta2)
    torch.testing.assert_close(trained.weights, train_with_autograd(network, X, y, 7, 0.05, mu, eta2))


def test_checkpoints_match_autograd_with_multiple_blocks():
    network, X, y = make_problem(n=100, m=6001)
    initial_weights = network.weights.clone()
    checkpoints = list(train_hidden_layer(network, X, y, [0, 2, 5], eta=0.1, mu=0.5))
    for k, trained in zip([0, 2, 5], checkpoints, strict=True):
        expected = train_with_autograd(network, X, y, k, 0.1, 0.5, 0.1)
        torch.testing.assert_close(trained.weights, expected, rtol=0, atol=1e-12)
        torch.testing.assert_close(trained(X), compute_outputs(expected, network.signs, X))
    assert torch.equal(network.weights, initial_weights)


def test_gram_matches_jacobian_product():
    network, X, _ = make_problem()
    J = torch.func.jacrev(compute_outputs)(network.weights, network.signs, X).flatten(1)
    torch.testing.assert_close(network.gram(X), J @ J.T)
    torch.testing.assert_close(network.gram(X[:5], X), J[:5] @ J.T)
    assert torch.equal(network.compute_activation_pattern(X), J.reshape(12, 3, 40).abs().sum(1) > 0)


def test_gram_approximates_ntk_at_large_width():
    network, X, _ = make_problem(m=100_000)
    assert (network.gram(X) - ntk(X)).abs().max() < 4 * 0.5 / 100_000**0.5


def test_paired_initialization_outputs_zero():
    network, X, _ = make_problem(paired=True)
    assert network.weights.shape == (3, 40) and network(X).abs().max() < 1e-14


def test_train_hidden_layer_enforces_stability_limit():
    network, X, y = make_problem(m=2000)
    limit = 2 / torch.linalg.matrix_norm(network.gram(X), 2).item()
    with pytest.raises(ValueError, match=f"diverges.*eta < {limit:.4g}"):
        train_hidden_layer(network, X, y, [1], eta=1.01 * limit)
    (trained,) = train_hidden_layer(network, X, y, [100], eta=0.9 * limit)
    assert (trained(X) - y).norm() < (network(X) - y).norm()


def test_train_hidden_layer_raises_on_divergence_after_initialization():
    # Initially the neurons are active only at the small input. The first step activates them at a large one.
    X, y = torch.tensor([[0.1, 0.0], [30.0, 1.0], [-30.0, 1.0]]), torch.tensor([50.0, 1.0, 1.0])
    weights = torch.tensor([[1e-3, 1e-3], [-0.1, -0.1]], dtype=torch.float64)
    network = ShallowNetwork(weights, torch.tensor([1.0, -1.0], dtype=torch.float64))
    with pytest.raises(ValueError, match="diverged by step 400"):
        list(train_hidden_layer(network, X, y, [400], eta=1.0))


def test_shallow_network_rejects_invalid_arguments():
    network, X, y = make_problem()
    for call, message in [
        (lambda: make_problem(m=7, paired=True), "m must be even"),
        (lambda: ShallowNetwork.initialize(generator(0), 4, 3, 0.0), "tau"),
        (lambda: network(X[:, :2]), "columns"),
        (lambda: train_hidden_layer(network, X, y[:3], [1], eta=0.1), "y has 3"),
        (lambda: train_hidden_layer(network, X, y * torch.nan, [1], eta=0.1), "y contains NaN"),
        (lambda: train_hidden_layer(network, X, y, [3, 2], eta=0.1), "steps"),
        (lambda: train_hidden_layer(network, X, y, [1], eta=0.1, mu=-1), "mu"),
        (lambda: train_hidden_layer(network, X, y, [1], eta=0.1, mu=30), "diverges"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.gpu
def test_shallow_network_cuda_matches_cpu():
    results = []
    for device in ("cpu", "cuda"):
        network, X, y = make_problem(n=50, m=4000, device=device)
        (trained,) = train_hidden_layer(network, X, y, [30], eta=0.1, mu=0.5)
        results.append([tensor.cpu() for tensor in (trained.weights, trained(X), trained.gram(X))])
    torch.testing.assert_close(*results)
