"""Batched gradient descent on many narrow implicit networks, for which per-call overhead dominates the cost.

`FixedPointSolver` and `Linearization` are not reused: they take one matrix A, and form W's full gradient.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...exceptions import EquilibriumError, InputError
from ._model import ImplicitNetwork


class TrainingRun(NamedTuple):
    """A network to train on the first n rows of `X`, with step size `alpha`, on ½‖ŷ − y‖² + ½μ‖θ‖²."""

    network: ImplicitNetwork
    X: Tensor  # (row_count, d); the rows after the first n are only predicted
    y: Tensor  # (n,)
    alpha: float
    mu: float = 0.0


@torch.no_grad()
def train_stacked(runs: Sequence[TrainingRun], checkpoints: Sequence[int]) -> Tensor:
    """Train all the weights of every run's network, and return its predictions at each checkpoint.

    The gradients are those of `Linearization.compute_gradients`, batched. Each update of W is a linear
    combination of the training inputs, so W is stored as a multiple of W(0) plus `coefficients` · X. A step's
    cost is then independent of d.

    Parameters
    ----------
    runs
        The runs, whose shapes and network settings must be equal. The networks are not modified.
    checkpoints
        Step counts, in increasing order.

    Returns
    -------
    Tensor
        The predictions, (len(runs), len(checkpoints), row_count).
    """
    configuration_count = len({_get_configuration(run) for run in runs})
    if configuration_count != 1:
        raise InputError(
            "runs must have exactly one combination of shapes, gamma, feature_scale and tolerance, "
            f"not {configuration_count}"
        )
    if not checkpoints or checkpoints[0] < 0 or list(checkpoints) != sorted(set(checkpoints)):
        raise InputError(f"checkpoints must be non-negative and strictly increasing, not {checkpoints}")
    network, n = runs[0].network, len(runs[0].y)
    feedback_scale, feature_scale = network.gamma / math.sqrt(len(network.A)), network.feature_scale

    # Axis 0 is the run. Activations have a row for each unit and a column for each input.
    y = torch.stack([run.y for run in runs])[:, None]
    alpha = y.new_tensor([run.alpha for run in runs])[:, None, None]
    decay = 1 - alpha * y.new_tensor([run.mu for run in runs])[:, None, None]
    gram = torch.stack([run.X[:n] @ run.X.T for run in runs])
    preactivations = torch.stack([run.network.W @ run.X.T for run in runs])
    A = torch.stack([run.network.A for run in runs])
    u = torch.stack([run.network.u for run in runs])[..., None]
    v = torch.stack([run.network.v for run in runs])[..., None]
    coefficients = torch.zeros_like(preactivations[..., :n])

    def run_forward_pass(step: int, columns: slice, guess: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        decayed = decay**step * preactivations[..., columns]
        Phi = decayed.baddbmm_(coefficients, gram[..., columns]).relu_().mul_(feature_scale)
        Z = _solve_fixed_point(Phi, feedback_scale * A, Tensor.relu_, guess, network)
        return Phi, Z, u.mT @ Z + v.mT @ Phi

    predictions, Z, B = [], None, None
    for step in range(checkpoints[-1] + 1):
        if step in checkpoints:
            predictions.append(run_forward_pass(step, slice(None), None)[2])
        Phi, Z, prediction = run_forward_pass(step, slice(n), Z)
        B = _solve_fixed_point(u.expand_as(Z), feedback_scale * A.mT, Z.sign().mul, B, network)
        residual = alpha * (prediction - y)
        updates = (
            (feedback_scale * residual * B) @ Z.mT,
            (B + v).mul_(Phi.sign()).mul_(feature_scale * residual),
            Z @ residual.mT,
            Phi @ residual.mT,
        )
        for weight, update in zip((A, coefficients, u, v), updates, strict=True):
            weight.mul_(decay).sub_(update)
    return torch.cat(predictions, dim=1)


def _get_configuration(run: TrainingRun) -> tuple[object, ...]:
    network = run.network
    return run.X.shape, run.y.shape, network.W.shape, network.gamma, network.feature_scale, network.tolerance


def _solve_fixed_point(
    bias: Tensor,
    matrix: Tensor,
    activation: Callable[[Tensor], Tensor],
    guess: Tensor | None,
    network: ImplicitNetwork,
) -> Tensor:
    """Solve x = `activation`(`bias` + `matrix` · x) for a batch, to the relative tolerance of `network`."""
    x = bias if guess is None else guess
    threshold = network.tolerance * bias.norm().item()
    for _ in range(network.max_iterations):
        previous_x, x = x, activation(torch.baddbmm(bias, matrix, x))
        if torch.dist(x, previous_x).item() <= threshold:
            return x
    raise EquilibriumError(
        f"found no equilibrium in max_iterations={network.max_iterations} for a network of width "
        f"{len(network.A)}; reduce gamma={network.gamma:g} or alpha"
    )
