"""Kernel gradient descent in closed form, and Hu et al.'s early stopping rule.

There are two updates of the dual coefficients ω. Starting from ω = 0, k steps multiply each eigencomponent of
the targets by the shrinkage factor 1 − (1 − η s)ᵏ, where the curvature s depends on the eigenvalue λ of H:

    "raskutti"   ω ← ω − η (Hω − y) / n     s = λ / n    the update that rule (4.2) was derived for
    "D.19"       ω ← ω − η (H²ω − Hy)       s = λ²       the update that the paper states and runs
"""

import math

import torch
from torch import Tensor

from ._utils.validation import require_choice, require_nonnegative, require_positive
from .exceptions import InputError
from .regression._spectrum import Spectrum

__all__ = ["compute_descent_filter", "compute_step_size_limit", "compute_stopping_time"]

UPDATES = ("raskutti", "D.19")


def compute_step_size_limit(spectrum: Spectrum, update: str = "raskutti") -> float:
    """Compute the stability limit 2 / s(λmax) of the step size η, where s is the curvature of `update`.

    Parameters
    ----------
    spectrum : Spectrum
        The eigendecomposition of the n × n Gram matrix H, with eigenvalues λ.
    update : {"raskutti", "D.19"}, default="raskutti"
        The update rule: s = λ/n for "raskutti", and s = λ² for Hu et al.'s equation (D.19).

    Returns
    -------
    float
        The limit. Gradient descent converges if and only if η is less than it.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.regression import Spectrum
    >>> from ntkcompanion.stopping import compute_step_size_limit
    >>> spectrum = Spectrum.from_gram(torch.tensor([[1.0, 0.0], [0.0, 2.0]], dtype=torch.float64))
    >>> round(compute_step_size_limit(spectrum), 3), round(compute_step_size_limit(spectrum, "D.19"), 3)
    (2.0, 0.5)
    """
    return (2 / _compute_curvatures(spectrum.eigenvalues[-1], spectrum.n, update)).item()


def compute_descent_filter(
    spectrum: Spectrum, eta: float, steps: float | Tensor, update: str = "raskutti"
) -> Tensor:
    """Compute the spectral filter of k steps of kernel gradient descent from ω = 0.

        g(λ) = (1 − (1 − η s)ᵏ) / λ,    g(0) = 0

    Parameters
    ----------
    spectrum : Spectrum
        The eigendecomposition of the n × n Gram matrix H, with eigenvalues λ.
    eta : float
        The step size η, above 0 and below `compute_step_size_limit(spectrum, update)`.
    steps : float or torch.Tensor of shape (t,)
        The number of steps k, or t such numbers. Infinity gives the interpolant.
    update : {"raskutti", "D.19"}, default="raskutti"
        The update rule: s = λ/n for "raskutti", and s = λ² for Hu et al.'s equation (D.19).

    Returns
    -------
    torch.Tensor of shape (n,) or (n, t)
        The filter factors g, for `Spectrum.compute_coefficients`.

    Raises
    ------
    InputError
        If gradient descent diverges at `eta`.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.regression import Spectrum
    >>> from ntkcompanion.stopping import compute_descent_filter
    >>> spectrum = Spectrum.from_gram(torch.tensor([[1.0, 0.0], [0.0, 2.0]], dtype=torch.float64))
    >>> filter_factors = compute_descent_filter(spectrum, eta=0.5, steps=2)
    >>> (spectrum.eigenvalues * filter_factors).numpy().round(4)  # the shrinkage factors
    array([0.4375, 0.75  ])
    """
    _require_stable_step_size(spectrum, eta, update)
    eigenvalues, k = spectrum.broadcast_with(steps)
    rate = eta * _compute_curvatures(eigenvalues, spectrum.n, update)
    # log1p and expm1 avoid cancellation where η s is below machine epsilon.
    shrinkage_factors = torch.where(rate < 1, -torch.expm1(k * torch.log1p(-rate)), 1 - (1 - rate) ** k)
    return torch.where(eigenvalues > 0, shrinkage_factors / eigenvalues, 0)


def compute_stopping_time(spectrum: Spectrum, sigma: float, eta: float) -> float:
    """Compute k* of Hu et al.'s rule (4.2): the last step k with R(1/√(ηk)) ≤ 1 / (2eσηk).

    R(ε)² = (1/n) Σ min(λᵢ/n, ε²) is the local Rademacher complexity. With t = ηk, the rule is

        Σ min(t² λᵢ/n, t) ≤ n / (2eσ)²

    The left side is the minimum of n + 1 quadratics in t, which use t for the j largest eigenvalues and
    t² λᵢ/n for the others. The largest feasible t is therefore the maximum of the n + 1 roots.

    Parameters
    ----------
    spectrum : Spectrum
        The eigendecomposition of the n × n Gram matrix H, with eigenvalues λ.
    sigma : float
        The standard deviation σ of the noise, at least 0.
    eta : float
        The step size η, above 0.

    Returns
    -------
    float
        The number of steps k*, which is an integer, or infinity if `sigma` is 0.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.regression import Spectrum
    >>> from ntkcompanion.stopping import compute_stopping_time
    >>> spectrum = Spectrum.from_gram(torch.tensor([[1.0, 0.0], [0.0, 2.0]], dtype=torch.float64))
    >>> [compute_stopping_time(spectrum, sigma, eta=0.1) for sigma in (0.3, 0.1, 0)]
    [7.0, 33.0, inf]
    """
    require_nonnegative(sigma=sigma)
    require_positive(eta=eta)
    if sigma == 0:
        return math.inf
    eigenvalues, n = spectrum.eigenvalues, spectrum.n
    threshold = n / (2 * math.e * sigma) ** 2
    # The coefficients of the quadratics a t² + b t, for j = n, …, 0.
    a = torch.nn.functional.pad(eigenvalues.cumsum(0) / n, (1, 0))
    b = torch.arange(len(eigenvalues), -1, -1).to(a)
    roots = 2 * threshold / (b + (b**2 + 4 * a * threshold).sqrt())
    return (roots.max() / eta).floor().item()


def make_step_grid(spectrum: Spectrum, eta: float, min_eigenvalue: float, update: str = "raskutti") -> Tensor:
    """Return step counts from 0, ten per decade, until the component of `min_eigenvalue` has converged."""
    _require_stable_step_size(spectrum, eta, update)
    eigenvalues = spectrum.eigenvalues
    min_rate = eta * _compute_curvatures(eigenvalues.new_tensor(min_eigenvalue), spectrum.n, update).item()
    decade_count = math.log10(10 / min_rate)
    steps = 10 ** (torch.arange(math.ceil(10 * decade_count) + 1).to(eigenvalues) / 10)
    return torch.cat([eigenvalues.new_zeros(1), steps.round().unique()])


def _require_stable_step_size(spectrum: Spectrum, eta: float, update: str) -> None:
    require_positive(eta=eta)
    max_eta = compute_step_size_limit(spectrum, update)
    if eta >= max_eta:
        raise InputError(
            f"eta={eta:g} diverges: update={update!r} is stable for eta < {max_eta:.4g}; reduce eta"
        )


def _compute_curvatures(eigenvalues: Tensor, n: float, update: str) -> Tensor:
    """Return the curvature s of the objective of `update` along each eigenvector: λ/n or λ²."""
    require_choice("update", update, UPDATES)
    return eigenvalues / n if update == "raskutti" else eigenvalues**2
