"""The fixed-point solver, verified by the residual of its equation."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ntkcompanion._utils.linalg import compute_operator_norm, matmul
from ntkcompanion.datasets import gaussian
from ntkcompanion.exceptions import EquilibriumError
from ntkcompanion.networks import FixedPointSolver
from ntkcompanion.networks.implicit import fixed_point
from ntkcompanion.seeding import generator


def compute_max_residual(solver, bias, x, mask=None):
    preactivation = bias + solver.feedback_scale * x @ solver.A
    difference = (preactivation.relu() if mask is None else preactivation * mask) - x
    return (difference.norm(dim=1) / bias.norm(dim=1)).max()


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(1, 30), st.floats(0, 0.9), st.integers(4, 13), st.integers(-100, 100))
def test_solve_meets_tolerance_at_any_scale(seed, m, contraction, digits, exponent):
    rng = generator(seed)
    A, bias = gaussian(rng, m, m), gaussian(rng, 3, m) * 10.0**exponent
    solver = FixedPointSolver(A, contraction / compute_operator_norm(A) * math.sqrt(m), 10.0**-digits)
    assert compute_max_residual(solver, bias, solver.solve(bias).x) <= 10 * 10.0**-digits


@pytest.mark.parametrize("gamma", [0.1, 0.45])
@pytest.mark.parametrize("tolerance", [1e-5, 1e-8, 1e-12])
@pytest.mark.parametrize("masked", [False, True])
def test_solve_skips_converged_rows_and_meets_tolerance(monkeypatch, gamma, tolerance, masked):
    rng = generator(0)
    A, bias = gaussian(rng, 300, 300), gaussian(rng, 200, 300)
    mask = gaussian(rng, 200, 300).relu().sign() if masked else None
    exact = FixedPointSolver(A, gamma, 1e-15).solve(bias, mask).feedback
    errors = torch.logspace(-15, 0, 200, dtype=torch.float64)[rng.permutation(200), None]

    row_counts = []

    def record_matmul(left, right):
        row_counts.append(len(left))
        return matmul(left, right)

    monkeypatch.setattr(fixed_point, "matmul", record_matmul)
    solver = FixedPointSolver(A, gamma, tolerance)
    x, feedback = solver.solve(bias, mask, guess=exact + errors * gaussian(rng, 200, 300))
    assert row_counts[0] == 200 and row_counts[-1] < 70
    assert compute_max_residual(solver, bias, x, mask) <= tolerance
    torch.testing.assert_close(feedback, exact, atol=10 * tolerance, rtol=0)


def test_solve_returns_zero_for_zero_bias_with_nonzero_guess():
    A, bias = gaussian(generator(0), 20, 20), gaussian(generator(1), 2, 20)
    bias[0] = 0
    solver = FixedPointSolver(A, 0.3)
    x, feedback = solver.solve(bias, guess=torch.ones_like(bias))
    assert not x[0].any() and not feedback[0].any()
    assert compute_max_residual(solver, bias[1:], x[1:]) <= 1e-9


def test_solve_raises_on_divergence_or_oscillation():
    one = torch.ones(1, 1, dtype=torch.float64)
    for A in (one, -one):  # x = relu(x + 1) diverges, and x = relu(1 − x) oscillates
        with pytest.raises(EquilibriumError, match=r"residual is 1, .* γ‖A‖/√m = 1,"):
            FixedPointSolver(A, 1.0, tolerance=1e-2).solve(one)
