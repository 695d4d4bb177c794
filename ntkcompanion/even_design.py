"""NTK regression on an even design, and Pinsker's bound on its worst-case risk.

A design is even if the spherical harmonics are orthonormal on its n points. The targets then give each
coefficient θⱼ of the regression function with its own noise, of variance σ²/n: this is the sequence model.
A filter multiplies each coefficient of degree k by a shrinkage factor φ_k, and its worst-case risk over the
RKHS unit ball Σ θⱼ²/λⱼ ≤ 1 is

    max μ_k (1 − φ_k)² + (σ²/n) Σ N(d, k) φ_k²
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from . import harmonics
from ._utils.validation import require_choice, require_nonnegative, require_positive
from .exceptions import InputError
from .risk import compute_asymptotic_errors
from .stopping import UPDATES

__all__ = ["EvenDesign", "PinskerBound", "pinsker"]

_MAX_DEGREE = 50_000


class PinskerBound(NamedTuple):
    """The minimax risk over linear estimators, and the filter that attains it.

    Parameters
    ----------
    risk : float
        The minimax linear risk, (σ²/n) Σ N(d, k) φ_k.
    kappa : float
        κ, the square root of the filter's worst-case squared bias.
    shrinkage_factors : numpy.ndarray of shape (degree + 1,)
        φ_k = (1 − κ/√μ_k)₊ for each degree k.

    Examples
    --------
    >>> from ntkcompanion.even_design import EvenDesign
    >>> bound = EvenDesign(d=3, sigma=0.5).compute_pinsker_bound(100)
    >>> round(bound.risk, 4), bound.shrinkage_factors[:5].round(2)
    (0.0147, array([0.72, 0.76, 0.57, 0.  , 0.  ]))
    """

    risk: float
    kappa: float
    shrinkage_factors: np.ndarray


def pinsker(eigenvalues: np.ndarray, counts: np.ndarray, noise: float) -> PinskerBound:
    """Compute Pinsker's bound, the minimax risk of linear estimators over the unit ball of an RKHS.

    The threshold κ of the optimal filter solves

        κ = noise · Σ N_k (1 − κ/√μ_k)₊ / √μ_k

    The right side is the maximum of the linear functions of κ that sum over only the j largest eigenvalues,
    so κ is the maximum of their fixed points.

    Parameters
    ----------
    eigenvalues : numpy.ndarray of shape (degree + 1,)
        The eigenvalues μ_k of the kernel, in any order.
    counts : numpy.ndarray of shape (degree + 1,)
        The multiplicity N_k of each eigenvalue.
    noise : float
        The noise variance σ²/n of each coefficient, above 0.

    Returns
    -------
    PinskerBound
        The risk, κ, and the shrinkage factors in the order of `eigenvalues`.

    Examples
    --------
    >>> import numpy as np
    >>> from ntkcompanion.even_design import pinsker
    >>> bound = pinsker(np.array([1.0, 0.01]), np.array([1, 2]), noise=0.25)
    >>> round(bound.risk, 3), bound.shrinkage_factors.round(3)
    (0.2, array([0.8, 0. ]))
    """
    require_positive(noise=noise)
    descending_order = np.argsort(-eigenvalues)[: np.count_nonzero(eigenvalues > 0)]
    mu, weights = eigenvalues[descending_order], noise * counts[descending_order]
    kappa = (np.cumsum(weights / np.sqrt(mu)) / (1 + np.cumsum(weights / mu))).max()
    shrinkage_factors = 1 - kappa / np.sqrt(eigenvalues).clip(min=kappa)
    return PinskerBound(float(noise * (counts @ shrinkage_factors)), float(kappa), shrinkage_factors)


class EvenDesign:
    """The sequence model of the NTK on the unit sphere, which gives closed-form risks at any sample size.

    The model assumes that the spherical harmonics are orthonormal on the n sample points.

    Parameters
    ----------
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    sigma : float
        The standard deviation σ of the noise, at least 0.

    Attributes
    ----------
    counts : numpy.ndarray of shape (degree + 1,)
        The multiplicities N(d, k), up to degree 50,000 or the last that is below 1e100.
    eigenvalues : numpy.ndarray of shape (degree + 1,)
        The eigenvalues μ_k of the NTK, for the same degrees.

    Examples
    --------
    >>> from ntkcompanion.even_design import EvenDesign
    >>> design = EvenDesign(d=3, sigma=0.5)
    >>> ridge_risk = design.compute_worst_case_risk(1000, design.compute_ridge_shrinkage(1000, mu=10))
    >>> round(ridge_risk / design.compute_pinsker_bound(1000).risk, 2)
    1.24
    """

    def __init__(self, d: int, sigma: float) -> None:
        require_nonnegative(sigma=sigma)
        counts = harmonics.compute_multiplicities(d, _MAX_DEGREE)
        self.d, self.sigma = d, sigma
        self.counts = counts[counts < 1e100]  # truncated so that N(d, k)² cannot overflow
        self.eigenvalues = harmonics.ntk_eigenvalues(d, len(self.counts) - 1)

    def compute_worst_case_risk(self, n: float, shrinkage_factors: np.ndarray) -> float:
        """Compute the worst-case risk of a filter over the RKHS unit ball.

            max μ_k (1 − φ_k)² + (σ²/n) Σ N(d, k) φ_k²

        Parameters
        ----------
        n : float
            The sample size.
        shrinkage_factors : numpy.ndarray of shape (degree + 1,)
            The shrinkage factor φ_k of each degree.

        Returns
        -------
        float
            The maximum expected squared L2 error.

        Raises
        ------
        InputError
            If `shrinkage_factors` exceeds 0.1 at either of the last two degrees.
        """
        squared_bias, variance_factor = compute_asymptotic_errors(self.eigenvalues, self.d, shrinkage_factors)
        return float(squared_bias + self.sigma**2 * variance_factor / n)

    def compute_ridge_shrinkage(self, n: float, mu: float) -> np.ndarray:
        """Compute the shrinkage factors φ_k = μ_k / (μ_k + μ/n) of ridge, Hu et al.'s equation (3.4).

        The Gram matrix has the eigenvalues n μ_k.

        Parameters
        ----------
        n : float
            The sample size.
        mu : float
            The ridge penalty μ, above 0.

        Returns
        -------
        numpy.ndarray of shape (degree + 1,)
            The shrinkage factor φ_k of each degree.
        """
        require_positive(n=n, mu=mu)
        return self.eigenvalues / (self.eigenvalues + mu / n)

    def compute_descent_shrinkage(self, n: float, time: float, update: str = "raskutti") -> np.ndarray:
        """Compute the shrinkage factors φ_k = 1 − exp(−t s_k) of gradient descent with a small step size.

        Parameters
        ----------
        n : float
            The sample size.
        time : float
            The training time t: the step size times the number of steps.
        update : {"raskutti", "D.19"}, default="raskutti"
            The update rule, as in `stopping`: s_k = μ_k for "raskutti", and s_k = (n μ_k)² for "D.19".

        Returns
        -------
        numpy.ndarray of shape (degree + 1,)
            The shrinkage factor φ_k of each degree.
        """
        require_choice("update", update, UPDATES)
        curvatures = self.eigenvalues if update == "raskutti" else (n * self.eigenvalues) ** 2
        return -np.expm1(-time * curvatures)

    def compute_stopping_time(self, n: float) -> float:
        """Compute the training time t at which Hu et al.'s rule (4.2) stops.

            Σ N(d, k) min(t² μ_k, t) = n / (2eσ)²

        Parameters
        ----------
        n : float
            The sample size.

        Returns
        -------
        float
            The time t: the step size times the number of steps.

        Raises
        ------
        InputError
            If `sigma` is 0.
        """
        require_positive(n=n, sigma=self.sigma)
        threshold = n / (2 * math.e * self.sigma) ** 2

        def compute_log_ratio(log_time: float) -> float:
            t = math.exp(log_time)
            return math.log(t * (self.counts @ np.minimum(t * self.eigenvalues, 1)) / threshold)

        return math.exp(brentq(compute_log_ratio, -100, 100))

    def compute_pinsker_bound(self, n: float) -> PinskerBound:
        """Compute Pinsker's lower bound on the worst-case risk of estimators linear in y, on any design.

        Parameters
        ----------
        n : float
            The sample size.

        Returns
        -------
        PinskerBound
            The bound, and the filter that attains it on an even design.

        Raises
        ------
        InputError
            If `sigma` is 0, or so small that the filter is nonzero at the maximum degree.
        """
        require_positive(n=n, sigma=self.sigma)
        bound = pinsker(self.eigenvalues, self.counts, self.sigma**2 / n)
        if bound.shrinkage_factors[-2:].any():
            raise InputError(
                f"sigma={self.sigma:g} is too small for n={n:g}: Pinsker's filter is nonzero at the maximum "
                f"degree {len(self.counts) - 1:,}; increase sigma or reduce n"
            )
        return bound
