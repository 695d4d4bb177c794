"""The search for the minimum width that attains the rate of Theorem 3.1."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from ntkcompanion import InputError
from ntkcompanion.experiments import LeastWidths
from ntkcompanion.experiments.implicit_width import compute_common_step_size
from ntkcompanion.experiments.least_width import find_min_width, make_width_grid, satisfies_rate
from ntkcompanion.networks.implicit.invariants import compute_min_eigenvalue

EXPERIMENT = LeastWidths(sizes=[6], replications=2, d=8, fall=30.0)
X, y = EXPERIMENT.draw_data(6, 0)


def test_make_width_grid_covers_max_width():
    assert make_width_grid(20) == [23, 16, 11, 8, 6, 4, 3, 2, 1]
    assert make_width_grid(64)[0] == 64


def test_find_min_width_stops_at_first_failure():
    assert find_min_width(lambda width: width != 6, max_width=64) == 8
    assert find_min_width(lambda width: True, max_width=64) == 1
    with pytest.raises(InputError, match="maximum width 64 is insufficient"):
        find_min_width(lambda width: width < 64, max_width=64)


def satisfies_rate_with_sgd(network):
    optimizer, errors = torch.optim.SGD(network.parameters(), lr=compute_common_step_size(X)), []
    while not errors or errors[-1] > errors[0] / 30:
        optimizer.zero_grad()
        error = (network(X) - y).square().sum()
        (error / 2).backward()
        optimizer.step()
        errors.append(error.item())
        if errors[-1] > errors[0] * math.exp(
            -compute_min_eigenvalue(X) * compute_common_step_size(X) * (len(errors) - 1)
        ):
            return False
    return True


def test_satisfies_rate_matches_torch_sgd():
    cases = [(width, start) for width in (1, 2, 3, 4, 16) for start in ("appendix", "published")]
    actual = [satisfies_rate(EXPERIMENT.make_network(6, 0, *case), X, y, 30) for case in cases]
    assert actual == [satisfies_rate_with_sgd(EXPERIMENT.make_network(6, 0, *case)) for case in cases]
    assert set(actual) == {True, False}


@pytest.mark.parametrize(("excess", "expected"), [(0.999, True), (1.001, False)])
def test_satisfies_rate_applies_bound_without_step_offset(monkeypatch, excess, expected):
    """The squared error is the bound exp(−λ₀αk) at each step k ≥ 1, times `excess`."""
    decay = math.exp(-compute_min_eigenvalue(X) * compute_common_step_size(X))

    def generate_states(network, X, y, alpha, steps):
        for error in [1, *(excess * decay**step for step in range(1, steps + 1))]:
            yield SimpleNamespace(prediction=y + math.sqrt(error))

    monkeypatch.setattr("ntkcompanion.experiments.least_width.run_gradient_descent", generate_states)
    assert satisfies_rate(None, X, y, 30) == expected


def test_satisfies_rate_is_false_without_equilibrium():
    assert not satisfies_rate(LeastWidths(d=8, gamma=5.0).make_network(6, 0, 16, "published"), X, y, 30)


def test_search_rejects_invalid_fall_and_excessive_step_count():
    with pytest.raises(InputError, match="fall must be greater than 1"):
        satisfies_rate(EXPERIMENT.make_network(6, 0, 4, "published"), X, y, 1)
    with pytest.raises(InputError, match="reduce sizes or increase d"):
        LeastWidths(sizes=[40], replications=1, d=2).run()


def test_run_returns_min_width_that_satisfies_rate():
    row = EXPERIMENT.run().iloc[0]
    assert row.squared_norm == pytest.approx(np.linalg.norm(X.numpy(), 2) ** 2)
    assert row.hypothesis >= 6  # G is singular at any smaller width
    for start in ("appendix", "published"):
        min_width, smaller_width, *_ = make_width_grid(64)[make_width_grid(64).index(row[start]) :]
        assert satisfies_rate_with_sgd(EXPERIMENT.make_network(6, 0, min_width, start))
        assert not satisfies_rate_with_sgd(EXPERIMENT.make_network(6, 0, smaller_width, start))
