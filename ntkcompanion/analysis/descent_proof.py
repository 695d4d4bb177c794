"""The quantities in our proof that gradient descent converges from Gao et al.'s Assumption 1.

Step numbers refer to the proof in notebooks/implicit/section_a_8_gradient_descent.ipynb. The Jacobians
are dense, (n, md + m² + 2m), so these functions suit small networks only.
"""

import math
from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from ..networks.implicit._model import ImplicitNetwork
from ..networks.implicit.fixed_point import FixedPointSolver
from ..networks.implicit.invariants import compute_min_eigenvalue
from ..networks.implicit.training import compute_max_step_size, run_gradient_descent


class Secant(NamedTuple):
    """An exact linear model of the change in the predictions between two networks.

    Attributes
    ----------
    jacobian : Tensor of shape (n, md + m² + 2m)
        J̃ with ŷ(θ′) − ŷ(θ) = J̃(θ′ − θ). Its columns follow the order of `parameters()`.
    slopes : Tensor of shape (2, n, m)
        The diagonals of Ẽᵢ and D̃ᵢ, in [0, 1].
    adjoint_input : Tensor of shape (n, m)
        pᵢ = u + Fᵀb̃ᵢ with F = γA/√m, so that the adjoint is b̃ᵢ = D̃ᵢpᵢ.
    """

    jacobian: Tensor
    slopes: Tensor
    adjoint_input: Tensor


@torch.no_grad()
def compute_preactivations(network: ImplicitNetwork, X: Tensor) -> Tensor:
    """Return the pre-activations Wxᵢ and √m hᵢ = γAzᵢ + √m φᵢ of `network` at `X`, stacked as (2, n, m)."""
    Phi = network.compute_features(X)
    feedback = network.gamma * network.solve_equilibrium(Phi) @ network.A.T
    return torch.stack([X @ network.W.T, feedback + math.sqrt(len(network.A)) * Phi])


@torch.no_grad()
def compute_secant(old: ImplicitNetwork, new: ImplicitNetwork, X: Tensor) -> Secant:
    """Return the secant Jacobian of step 2. If `new` is `old`, it is the ordinary Jacobian.

    Parameters
    ----------
    old, new : ImplicitNetwork
        The networks at θ and θ′, with the same width, `gamma` and feature scale 1/√m.
    X : Tensor of shape (n, d)
        The inputs.
    """
    before, after = compute_preactivations(old, X), compute_preactivations(new, X)
    slopes = torch.where(before == after, before > 0, (after.relu() - before.relu()) / (after - before))
    E, D = slopes
    root_width = math.sqrt(len(old.A))
    Phi, Z = after.relu() / root_width
    solver = FixedPointSolver(old.A, old.gamma, old.tolerance, old.max_iterations)
    B, feedback = solver.solve(old.u.expand_as(Z), mask=D)
    W_block = torch.einsum("ir,is->irs", E * (B + old.v) / root_width, X).flatten(1)
    A_block = torch.einsum("ir,is->irs", solver.feedback_scale * B, Z).flatten(1)
    return Secant(torch.cat([W_block, A_block, Z, Phi], dim=1), slopes, old.u + feedback)


@torch.no_grad()
def measure_proof_steps(network: ImplicitNetwork, X: Tensor, y: Tensor, step_count: int) -> dict[str, float]:
    """Train a copy of `network` at α = 1/(3 λmax(H(0))), and return each quantity's ratio to its bound.

    η and Λ are the minimum values that the run allows, which makes each bound tighter than in the proof.

    Parameters
    ----------
    network : ImplicitNetwork
        The initialization, with u and v at ±1 and 0 < γ ≤ 1/8.
    X, y : Tensor of shape (n, d) and (n,)
        Unit-norm inputs, and their labels.
    step_count : int
        The number of gradient descent steps, at least 1.

    Returns
    -------
    dict
        The maximum over the steps of each quantity. "secant_error" and "tangent_error" are the relative
        errors of J̃Δθ and JΔθ as values of Δŷ (step 2). The others are ratios to their bounds:
        "preactivation_shift" (step 1), "gradient_shift" and "gradient_shift_without_switches" (step 3),
        "loss_decrease" (step 6) and "path_length" (step 7).
    """
    initial, old, new = network, deepcopy(network), deepcopy(network)
    width, alpha = len(initial.A), compute_max_step_size(initial.linearize(X)) / 6
    initial_secant, initial_h = compute_secant(initial, initial, X), compute_preactivations(initial, X)[1]
    entry_bound = initial_secant.adjoint_input.abs().max().clamp(min=1)
    path_bound = 8 / 3 * (initial(X) - y).norm() / math.sqrt(compute_min_eigenvalue(X))
    states = run_gradient_descent(new, X, y, alpha, step_count)
    residual, path_length, radius, rows = next(states).prediction - y, 0.0, 0.0, []
    for state in states:
        secant, tangent = compute_secant(old, new, X), compute_secant(old, old, X)
        update, new_residual = _subtract_parameters(new, old), state.prediction - y
        change = new_residual - residual
        path_length += update.norm().item()
        radius = max(radius, _subtract_parameters(new, initial).norm().item())
        eta = radius / math.sqrt(width)
        switch_fraction = (secant.slopes != initial_secant.slopes).any(dim=0).sum(dim=1) / width
        gradient_shift = (secant.jacobian - initial_secant.jacobian).norm(dim=1)
        preactivation_shift = (compute_preactivations(new, X)[1] - initial_h).norm(dim=1)
        rows.append(
            {
                "secant_error": (secant.jacobian @ update - change).norm() / change.norm(),
                "tangent_error": (tangent.jacobian @ update - change).norm() / change.norm(),
                "preactivation_shift": preactivation_shift / (3 * radius),
                "gradient_shift": gradient_shift / (11 * eta + 6 * entry_bound * switch_fraction.sqrt()),
                "gradient_shift_without_switches": gradient_shift / (11 * eta),
                "loss_decrease": (new_residual.square().sum() + update.square().sum() / alpha)
                / residual.square().sum(),
                "path_length": path_length / path_bound,
            }
        )
        old, residual = deepcopy(new), new_residual
    return {name: max(row[name].max().item() for row in rows) for name in rows[0]}


def _subtract_parameters(left: ImplicitNetwork, right: ImplicitNetwork) -> Tensor:
    return parameters_to_vector(left.parameters()) - parameters_to_vector(right.parameters())


def make_kink_counterexample(m: int, offset: float) -> tuple[ImplicitNetwork, Tensor, Tensor]:
    """Return a network that meets Lemma 3.6's hypotheses with c = 2, but whose first step increases the loss.

    The two inputs are 30° apart, A = 0 and u = v = (1, …, 1). Two units have the pre-activations
    ±√(mλ₀)(1, −1), so that G(0) ≈ λ₀I. The other units have `offset` × (1, −1).

    Parameters
    ----------
    m : int
        The width. The lemma's condition on it, with the constant 8192, holds for m ≥ 30.
    offset : float
        The distance of m − 2 units from the ReLU's kink. A step of size α increases the loss if `offset`
        is much less than 10⁻⁴ α/√m.

    Returns
    -------
    network : ImplicitNetwork
        The network at initialization.
    X : Tensor of shape (2, 2)
        The unit-norm inputs.
    y : Tensor of shape (2,)
        Labels that give the residual ŷ(0) − y = 10⁻⁴ (−1, 2).
    """
    network = ImplicitNetwork(2, m, gamma=1 / 8, start="published", tolerance=1e-14).requires_grad_(False)
    X = network.W.new_tensor([[1, 0], [math.sqrt(3) / 2, 1 / 2]])
    scales = X.new_full((m,), offset)
    scales[:2] = math.sqrt(m * compute_min_eigenvalue(X)) * X.new_tensor([1, -1])
    network.W.copy_(torch.outer(scales, torch.linalg.solve(X, X.new_tensor([1, -1]))))
    network.A.zero_()
    network.u.fill_(1)
    network.v.fill_(1)
    return network, X, network(X) - 1e-4 * X.new_tensor([-1, 2])
