"""The hypotheses and invariants of Gao et al.'s convergence proofs, as measurable quantities."""

import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ..._utils.linalg import compute_operator_norm
from ..._utils.validation import as_tensor, require_unit_rows
from ...exceptions import InputError
from ...kernels._shallow import relu_covariance
from ...seeding import generator
from ._model import ImplicitNetwork, Linearization

_ROUNDING_TOLERANCE = 1e-12  # a smaller eigenvalue of G∞, or a smaller 1 − |cos θ|, is within rounding error
_MARGIN = math.sqrt(3 / 4) - math.sqrt(1 / 2)  # the allowed decrease of σmin(Φ), in units of √λ₀
_MAX_DRAWS = 100  # the number of networks to draw in search of one that satisfies the hypothesis on G(0)


def compute_min_eigenvalue(X: Tensor | ArrayLike) -> float:
    """Return λ₀ = λmin(G∞) for the rows of `X`, (n, d).

    Raises `InputError` unless they satisfy Assumption 2: every row has unit norm, and no two are parallel.
    """
    X = as_tensor("X", X, (2,))
    require_unit_rows("X", X)
    directions = X / X.norm(dim=1, keepdim=True)
    cosines = (directions @ directions.T).triu(1)  # each pair once
    parallel_pairs = (cosines.abs() > 1 - _ROUNDING_TOLERANCE).nonzero()
    if len(parallel_pairs):
        i, j = parallel_pairs[0].tolist()
        raise InputError(
            f"rows {i} and {j} of X are parallel, which the theorems exclude; remove one of them"
        )
    lambda_0 = torch.linalg.eigvalsh(relu_covariance(X))[0].item()
    if lambda_0 < _ROUNDING_TOLERANCE:
        raise InputError(
            f"λ₀={lambda_0:.2g} is below the rounding tolerance {_ROUNDING_TOLERANCE:g}, because rows of "
            "X are nearly parallel; reduce n or increase d"
        )
    return lambda_0


def compute_norm_constant(network: ImplicitNetwork) -> float:
    """Return the smallest c for which `network` satisfies ‖W‖ ≤ c√m and ‖A‖ ≤ c√m."""
    return max(compute_operator_norm(network.W), compute_operator_norm(network.A)) / math.sqrt(len(network.A))


def compute_stability_radius(X: Tensor, m: int) -> float:
    """Return (√¾ − √½) √(λ₀m) / ‖X‖, a Frobenius distance from W(0) within which λmin(G) ≥ λ₀/2.

    It assumes that λmin(G(0)) ≥ ¾λ₀. No singular value of Φ changes by more than ‖X‖ ‖W − W(0)‖_F / √m.
    """
    return _MARGIN * math.sqrt(compute_min_eigenvalue(X) * m) / compute_operator_norm(X)


def compute_required_width(X: Tensor, c: float, initial_error: float) -> float:
    """Return Lemma 3.5's width with the constant from its proof: 2048 c²n ‖X‖² `initial_error` / λ₀³.

    `initial_error` is ‖ŷ(0) − y‖², and `c` is the result of `compute_norm_constant`.
    """
    lambda_0 = compute_min_eigenvalue(X)
    return 2048 * c**2 * len(X) * compute_operator_norm(X) ** 2 * initial_error / lambda_0**3


def draw_within_hypotheses(X: Tensor, m: int, gamma: float, start: str, seed: int) -> ImplicitNetwork:
    """Return the first draw of width `m` with λmin(G(0)) ≥ ¾λ₀ on `X`, setting γ = min(gamma, ½, 1/4c)."""
    threshold = 3 / 4 * compute_min_eigenvalue(X)
    for draw_index in range(_MAX_DRAWS):
        rng = generator(seed, "within the hypotheses", draw_index)
        network = ImplicitNetwork(X.shape[1], m, start=start, seed=rng, device=X.device).requires_grad_(False)
        Phi = network.compute_features(X)
        if torch.linalg.eigvalsh(Phi @ Phi.T)[0] >= threshold:
            network.gamma = min(gamma, 1 / 2, 1 / (4 * compute_norm_constant(network)))
            return network
    raise InputError(
        f"none of {_MAX_DRAWS} networks with m={m} has λmin(G(0)) ≥ ¾λ₀ on n={len(X)} inputs; "
        "increase m or reduce n"
    )


def track_invariants(
    network: ImplicitNetwork, states: Iterable[Linearization], y: Tensor
) -> dict[str, np.ndarray]:
    """Return the six quantities that Lemmas 3.5 and 3.6 bound, in the lemmas' order, at each of `states`.

    `states` comes from `run_gradient_descent` or `run_gradient_flow`, which update `network` as they are
    consumed. The keys are "λmin(G)", "‖u‖", "‖v‖", "‖W‖/√m", "‖A‖/√m" and "‖ŷ − y‖²".
    """
    sqrt_width = math.sqrt(len(network.A))
    trajectories = defaultdict(list)
    for state in states:
        trajectories["λmin(G)"].append(torch.linalg.eigvalsh(state.Phi @ state.Phi.T)[0].item())
        trajectories["‖u‖"].append(network.u.norm().item())
        trajectories["‖v‖"].append(network.v.norm().item())
        trajectories["‖W‖/√m"].append(compute_operator_norm(network.W) / sqrt_width)
        trajectories["‖A‖/√m"].append(compute_operator_norm(network.A) / sqrt_width)
        trajectories["‖ŷ − y‖²"].append((state.prediction - y).square().sum().item())
    return {name: np.array(values) for name, values in trajectories.items()}


def compute_bound_ratios(
    trajectories: dict[str, np.ndarray], X: Tensor, error_bounds: np.ndarray, *, descent: bool = False
) -> dict[str, float]:
    """Return the maximum ratio of each quantity in `trajectories` to its upper bound, keyed "(i)" to "(vi)".

    For the lower bound (i) the ratio is inverted, so a ratio above 1 always violates its invariant.
    `trajectories` comes from `track_invariants`, and its first state is the initialization, which gives c.
    `error_bounds` is the fraction of ‖ŷ(0) − y‖² that (vi) allows at each state; the first state is skipped,
    because its ratio is 1 by definition. `descent` selects Lemma 3.6, which doubles bounds (ii) and (iii).
    """
    lambda_0 = compute_min_eigenvalue(X)
    errors, min_eigenvalue = trajectories["‖ŷ − y‖²"], trajectories["λmin(G)"].min()
    c = max(trajectories["‖W‖/√m"][0], trajectories["‖A‖/√m"][0])
    norm_scale = (2 if descent else 1) * c * math.sqrt(len(X) * errors[0]) / lambda_0
    return {
        "(i)": lambda_0 / 2 / min_eigenvalue if min_eigenvalue > _ROUNDING_TOLERANCE else math.inf,
        "(ii)": trajectories["‖u‖"].max() / (16 * norm_scale),
        "(iii)": trajectories["‖v‖"].max() / (8 * norm_scale),
        "(iv)": trajectories["‖W‖/√m"].max() / (2 * c),
        "(v)": trajectories["‖A‖/√m"].max() / (2 * c),
        "(vi)": (errors[1:] / (errors[0] * error_bounds[1:])).max(),
    }
