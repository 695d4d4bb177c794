"""Hu et al.'s five methods, which the simulated and the MNIST experiments both use."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._utils.devices import get_free_memory
from .._utils.validation import require_nonnegative
from ..kernels._shallow import ntk
from ..networks.mlp.ensemble import Ensemble, draw_glorot_weights
from ..networks.mlp.rmsprop import RMSprop, estimate_training_bytes, iter_shuffled_batches
from ..regression._spectrum import Spectrum
from ..seeding import Key
from ..stopping import compute_descent_filter, compute_step_size_limit, compute_stopping_time
from ..sweep._cache import Row

FINGERPRINT_STEPS = 20


class Sample(NamedTuple):
    """Training, validation and test points, with their targets. `y_test` is noiseless."""

    X: Tensor
    y: Tensor
    X_val: Tensor
    y_val: Tensor
    X_test: Tensor
    y_test: Tensor


class KernelFit(NamedTuple):
    """A method's test `predictions`, (k, t), and its hyperparameter `choices` for t target vectors."""

    predictions: Tensor
    choices: list[Row]


def fit_kernel_methods(
    sample: Sample,
    sigmas: Sequence[float],
    mus: Sequence[float],
    eta: float,
    update: str,
    descent_divisor: float = 1.0,
) -> dict[str, KernelFit]:
    """Fit NTK, NTK+ES and NTK+ℓ2 to `sample`, from one eigendecomposition.

    The targets have a column for each of `sigmas`, the true noise levels, which the stopping rule uses. Only
    NTK+ES divides the kernel by `descent_divisor`. NTK+ℓ2 selects μ from `mus` by validation error.
    """
    require_nonnegative(mus=min(mus))
    spectrum, K_test = Spectrum.from_gram(ntk(sample.X)), ntk(sample.X_test, sample.X)

    def make_fit(filter_factors: Tensor, choices: list[Row]) -> KernelFit:
        return KernelFit(K_test @ spectrum.compute_coefficients(filter_factors, sample.y), choices)

    scaled_spectrum = Spectrum(spectrum.eigenvalues / descent_divisor, spectrum.eigenvectors)
    descent_filter, descent_choices = _compute_stopping_filter(scaled_spectrum, sigmas, eta, update)
    K_val, grid = ntk(sample.X_val, sample.X), sample.y.new_tensor(mus)
    best_mus = grid[spectrum.compute_validation_errors(grid, sample.y, K_val, sample.y_val).argmin(0)]
    return {
        "NTK": make_fit(spectrum.compute_ridge_filter(0.0), [{"mu": 0.0}] * len(sigmas)),
        "NTK+ES": make_fit(descent_filter / descent_divisor, descent_choices),
        "NTK+ℓ2": make_fit(spectrum.compute_ridge_filter(best_mus), [{"mu": mu} for mu in best_mus.tolist()]),
    }


def _compute_stopping_filter(
    spectrum: Spectrum, sigmas: Sequence[float], eta: float, update: str
) -> tuple[Tensor, list[Row]]:
    """Return the filter factors (n, t) at the stopping time (4.2), and k* and η for each of `sigmas`.

    The rule determines only ηk. So an `eta` that would diverge is halved until no component overshoots, and
    the step count is doubled as many times. The reported k* is that of the requested `eta`.
    """
    limit = compute_step_size_limit(spectrum, update)
    eta_divisor = 2 ** math.ceil(math.log2(2 * eta / limit)) if eta >= limit else 1
    k_star = {sigma: compute_stopping_time(spectrum, sigma, eta) for sigma in set(sigmas)}
    steps = spectrum.eigenvalues.new_tensor([k_star[sigma] * eta_divisor for sigma in sigmas])
    choices = [{"k_star": k_star[sigma], "eta": eta / eta_divisor} for sigma in sigmas]
    return compute_descent_filter(spectrum, eta / eta_divisor, steps, update), choices


def initialize_networks(
    hidden: Sequence[int], keys: Sequence[Key], X: Tensor, y: Tensor, mu: float, batch_size: int | None = None
) -> tuple[RMSprop, list[float]]:
    """Return a float32 trainer of ONN or ONN+ℓ2 at step 0, and a fingerprint for each of `keys`.

    Float32 training is not reproducible across processors. The fingerprint is reproducible: it is the mean
    squared error on the first 100 training points after 20 steps of the same training in float64.
    """
    weights = draw_glorot_weights([X.shape[-1], *hidden, 1], keys, X.device)

    def make_trainer(dtype: torch.dtype) -> RMSprop:
        batches = iter_shuffled_batches(y.shape[1], batch_size, keys, X.device)
        return RMSprop(Ensemble(weights, dtype), X, y, mu, batches)

    outputs = make_trainer(torch.float64).train_to_step(FINGERPRINT_STEPS)(X[..., :100, :])
    return make_trainer(torch.float32), (outputs - y[:, :100]).square().mean(1).tolist()


def get_ensemble_size(widths: Sequence[int], batch_size: int, device: torch.device) -> int:
    """Return the number of networks to stack: 1 on a CPU, or up to 500 in half of a GPU's free memory."""
    if device.type == "cpu":
        return 1
    return max(1, min(500, get_free_memory(device) // (2 * estimate_training_bytes(widths, batch_size))))
