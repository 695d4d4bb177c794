"""The batched trainer, against `run_gradient_descent` and against autograd."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ntkcompanion import ImplicitNetwork, InputError
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.exceptions import EquilibriumError
from ntkcompanion.networks import run_gradient_descent
from ntkcompanion.networks.implicit._stacked import TrainingRun, train_stacked
from ntkcompanion.seeding import generator


def make_run(seed, width=5, alpha=0.05, mu=0.0, device="cpu", **options):
    rng = generator(seed, "stacked test")
    options = {"gamma": 0.25, "start": "published", "tolerance": 1e-12} | options
    network = ImplicitNetwork(4, width, seed=rng, device=device, **options)
    return TrainingRun(network, sphere(rng, 9, 4, device), gaussian(rng, 6, device=device), alpha, mu)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 100), st.integers(1, 8), st.sampled_from(["published", "appendix", "fan_in"]))
def test_train_stacked_matches_run_gradient_descent(seed, width, start):
    runs = [make_run(seed + index, width, alpha, start=start) for index, alpha in enumerate([0.02, 0.05])]
    checkpoints = [0, 1, 20]
    for run, actual in zip(runs, train_stacked(runs, checkpoints), strict=True):
        expected = [
            run.network(run.X).detach()
            for _ in run_gradient_descent(run.network, run.X[:6], run.y, run.alpha, 20)
        ]
        torch.testing.assert_close(actual, torch.stack(expected)[checkpoints], rtol=0, atol=1e-9)


def test_train_stacked_matches_torch_sgd_with_weight_decay():
    runs = [make_run(0, mu=0.3), make_run(1, mu=2.0)]
    for run, actual in zip(runs, train_stacked(runs, [15]), strict=True):
        optimizer = torch.optim.SGD(run.network.parameters(), lr=run.alpha, weight_decay=run.mu)
        for _ in range(15):
            optimizer.zero_grad()
            ((run.network(run.X[:6]) - run.y).square().sum() / 2).backward()
            optimizer.step()
        torch.testing.assert_close(actual[0], run.network(run.X).detach(), rtol=0, atol=1e-9)


def test_train_stacked_does_not_modify_network():
    run = make_run(0, mu=1.0)
    expected = copy.deepcopy(run.network.state_dict())
    train_stacked([run], [3])
    torch.testing.assert_close(run.network.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "runs", [[], [make_run(0), make_run(1, width=6)], [make_run(0), make_run(1, gamma=0)]]
)
def test_train_stacked_rejects_incompatible_runs(runs):
    with pytest.raises(InputError, match="runs must"):
        train_stacked(runs, [1])


@pytest.mark.parametrize("checkpoints", [[], [-1], [2, 1], [1, 1]])
def test_train_stacked_rejects_invalid_checkpoints(checkpoints):
    with pytest.raises(InputError, match="checkpoints must"):
        train_stacked([make_run(0)], checkpoints)


@pytest.mark.parametrize("options", [{"gamma": 50}, {"alpha": 1e3}])
def test_train_stacked_raises_on_divergence(options):
    with pytest.raises(EquilibriumError, match="reduce gamma"):
        train_stacked([make_run(seed, **options) for seed in range(4)], [50])


@pytest.mark.gpu
def test_train_stacked_cuda_matches_cpu():
    expected, actual = (train_stacked([make_run(0, mu=0.3, device=name)], [10]) for name in ("cpu", "cuda"))
    torch.testing.assert_close(actual.cpu(), expected)
