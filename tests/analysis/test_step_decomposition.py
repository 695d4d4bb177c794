"""The decomposition of a gradient descent step."""

import pytest
from torch.testing import assert_close

from ntkcompanion import ImplicitNetwork
from ntkcompanion.analysis.step_decomposition import decompose_steps
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.networks.implicit._model import INITIALIZATIONS
from ntkcompanion.seeding import generator

X = sphere(generator(0, "inputs"), 6, 4)
y = gaussian(generator(0, "labels"), 6)


@pytest.mark.parametrize("start", INITIALIZATIONS)
def test_decompositions_sum_to_next_residual(start):
    network = ImplicitNetwork(4, 20, start=start).requires_grad_(False)
    Phi = network.compute_features(X)
    Z = network.solve_equilibrium(Phi)
    first, second = decompose_steps(network, X, y, 0.02, 2)
    r = first.residual
    assert_close(r + first.linear + first.remainder, second.residual)
    assert_close(r - 0.02 * (Z @ Z.T + Phi @ Phi.T) @ r + first.cross, second.residual)


def test_remainder_is_quadratic_and_cross_term_is_linear_in_step_size():
    (large_step,), (small_step,) = (
        decompose_steps(ImplicitNetwork(4, 20, start="published"), X, y, alpha, 1) for alpha in (1e-3, 1e-4)
    )
    assert large_step.remainder.norm() / small_step.remainder.norm() == pytest.approx(100, rel=0.02)
    assert large_step.cross.norm() / small_step.cross.norm() == pytest.approx(10, rel=0.02)
