"""The workloads that use ntkcompanion's subpackages."""

from ntkcompanion.experiments.simulated import KernelErrors
from ntkcompanion.networks import (
    Ensemble,
    ImplicitNetwork,
    RMSprop,
    ShallowNetwork,
    run_gradient_descent,
    train_hidden_layer,
)
from ntkcompanion.regression import Spectrum

from .tensors import to_tensors


def prepare_rmsprop(device, X, y, mus, copies, steps, rows, **layers):
    X, y, rows, *weights = to_tensors(device, X, y, rows, *layers.values())

    def train_ensemble(mu, steps):
        ensemble = Ensemble([W.expand(copies, -1, -1) for W in weights])
        batches = iter(rows[:, None].expand(-1, copies, -1)) if rows.numel() else None
        return (
            RMSprop(ensemble, X, y.expand(copies, -1), mu, batches).train_to_step(steps)(X[:20])[0].tolist()
        )

    return lambda is_warmup: [train_ensemble(mu, 3 if is_warmup else steps) for mu in mus.tolist()]


def prepare_validated_ridge(device, K, Y, n, mus):
    K, Y, mus = to_tensors(device, K, Y, mus)

    def run_workload(is_warmup):
        size = 100 if is_warmup else n
        spectrum = Spectrum.from_gram(K[:size, :size])
        return spectrum.compute_validation_errors(mus, Y[:size], K[n:, :size], Y[n:]).amin(0).cpu()

    return run_workload


def make_implicit_network(device, gamma, tolerance, **weights):
    m, d = weights["W"].shape
    network = ImplicitNetwork(d, m, gamma=gamma, tolerance=tolerance, device=device)
    return network, dict(zip(weights, to_tensors(device, *weights.values()), strict=True))


def prepare_implicit_descent(device, X, y, gamma, alpha, steps, **weights):
    (X, y) = to_tensors(device, X, y)
    (network, initial_weights) = make_implicit_network(device, gamma, 1e-8, **weights)

    def run_workload(is_warmup):
        network.load_state_dict(initial_weights)
        states = run_gradient_descent(network, X, y, alpha, 1 if is_warmup else steps)
        return [(state.prediction - y).square().sum().item() / 2 for state in states]

    return run_workload


def prepare_implicit_gram(device, X, y, gamma, **weights):
    (X,) = to_tensors(device, X)
    (network, initial_weights) = make_implicit_network(device, gamma, 1e-8, **weights)
    network.load_state_dict(initial_weights)
    return lambda is_warmup: network.linearize(X).gram().cpu()


def prepare_shallow_descent(device, X, y, W, a, eta, mu, steps):
    X, y, W, a = to_tensors(device, X, y, W, a)
    return lambda is_warmup: next(
        train_hidden_layer(ShallowNetwork(W, a), X, y, [1 if is_warmup else steps], eta=eta, mu=mu)
    )(X).cpu()


def prepare_kernel_errors(device, X, y, count):
    return lambda is_warmup: KernelErrors(n=len(X), replications=1 if is_warmup else count).run(device).error
