"""The infinite-width limit of an implicit network's Gram matrix H(0).

It is a variant, for Gao et al.'s network, of Feng and Kolter's tangent kernel of equilibrium models
(arXiv 2310.14062). Neither Gao et al. nor Hu et al. state it.

The derivation is heuristic: it treats Az as Gaussian, although z depends on A. For two unit inputs at the
angle θ, a unit then has the pre-activations h = γg + relu(w), where the pair w has the inputs' covariance and
the independent pair g has the covariance K = E[relu(h) relu(h)ᵀ] of the equilibria. Write

    P = Pr(both h > 0),    T = Pr(both h > 0 and both w > 0),    S = Pr(both w > 0) = (π − θ) / (2π).

Price's theorem turns the fixed point for K's off-diagonal entry into dK/dcos θ = T / (1 − γ²P).
"""

import math
from functools import lru_cache
from typing import overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from torch import Tensor

from .._utils.validation import require_choice, require_nonnegative
from ..exceptions import InputError
from ._arc_cosine import PairGeometry, compute_arc_cosine_kernel
from ._matrices import Array, Matrix

# Both grids are densest at their endpoints, where the integrands vary on a scale of about γ.
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(96)
_ANGLES = math.pi / 2 * (1 - np.cos(np.linspace(0, math.pi, 1025)))


@overload
def implicit_ntk(
    X: Tensor,
    Z: ArrayLike | Tensor | None = None,
    *,
    gamma: float = ...,
    start: str = ...,
    trained: str = ...,
) -> Tensor: ...
@overload
def implicit_ntk(
    X: ArrayLike, Z: Tensor, *, gamma: float = ..., start: str = ..., trained: str = ...
) -> Tensor: ...
@overload
def implicit_ntk(
    X: ArrayLike, Z: ArrayLike | None = None, *, gamma: float = ..., start: str = ..., trained: str = ...
) -> Array: ...
def implicit_ntk(
    X: ArrayLike | Tensor,
    Z: ArrayLike | Tensor | None = None,
    *,
    gamma: float = 0.1,
    start: str = "appendix",
    trained: str = "AWuv",
) -> Matrix:
    """Compute the tangent kernel of an infinitely wide `ImplicitNetwork`: the limit of Gao et al.'s H(0).

    The kernel is ‖x‖ ‖z‖ times the sum of one term for each trained parameter:

        A: γ²P K / (1 − γ²P)    W: (T / (1 − γ²P) + S) cos θ    u: K    v: G∞

    θ is the angle between x and z. For unit inputs, K is the covariance of the equilibria and G∞ is
    `relu_covariance`. P is the probability that a unit of the implicit layer is active at both inputs,
    S = (π − θ) / (2π) is that of its input feature, and T is that of both events. The terms are computed to
    about eight digits. This is a variant of Feng and Kolter's equilibrium NTK (arXiv 2310.14062), and its
    derivation is heuristic.

    For `start="identity"` the derivation is exact. With a = 1/(1 − γ), the terms are

        A: γ²a⁴ S G∞    W: (a² + 1) S cos θ    u: a² G∞    v: G∞

    These assume relu′(0) = 0. Half of the units are initialized at that nondifferentiable point, so training
    changes the term of A at any width.

    Parameters
    ----------
    X : array-like or torch.Tensor of shape (n, d)
        n points with d features. Rows may have any norm, including 0.
    Z : array-like or torch.Tensor of shape (k, d), optional
        k points. The default is `X`, which makes the result exactly symmetric.
    gamma : float, default=0.1
        The scale γ ≥ 0 of the feedback. The limit exists for γ < √2, or for γ < 1 if `start` is "identity".
    start : {"appendix", "published", "identity"}, default="appendix"
        The initialization, as in `ImplicitNetwork`. With "appendix", the terms of A and W are O(1/m) at
        width m, so their limit is 0.
    trained : str, default="AWuv"
        The parameters whose terms are summed: one or more of the letters A, W, u and v.

    Returns
    -------
    numpy.ndarray or torch.Tensor of shape (n, k)
        The float64 kernel matrix. If `X` or `Z` is a tensor, the result is a tensor on the same device,
        differentiable with respect to both.

    Raises
    ------
    InputError
        If an argument is invalid, or the kernel is outside the float64 range.
    MemoryError
        If the matrix does not fit in the available memory.

    Examples
    --------
    >>> from ntkcompanion import implicit_ntk
    >>> implicit_ntk([[1, 0], [0, 1]], gamma=0.5).round(2)
    array([[1.11, 0.43],
           [0.43, 1.11]])
    """
    require_nonnegative(gamma=gamma)
    require_choice("start", start, ("appendix", "published", "identity"))
    if start == "identity" and gamma >= 1:
        raise InputError(f"gamma must be less than 1 for start='identity', got {gamma!r}")
    if gamma >= math.sqrt(2):
        raise InputError(
            f"gamma must be less than √2 for the equilibrium variance to be finite, got {gamma!r}"
        )
    if not trained or not set(trained) <= set("AWuv"):
        raise InputError(f"trained must be a non-empty string of the letters A, W, u and v, got {trained!r}")
    nonvanishing_names = "uv" if start == "appendix" else "AWuv"
    selected_names = [name for name in nonvanishing_names if name in trained]
    terms = _compute_identity_terms(gamma) if start == "identity" else _compute_gaussian_terms(float(gamma))
    spline = CubicSpline(_ANGLES, sum((terms[name] for name in selected_names), np.zeros_like(_ANGLES)))

    def evaluate_formula(pairs: PairGeometry) -> Tensor:
        return _evaluate_spline(spline, pairs.angle) * pairs.x_norm * pairs.z_norm

    return compute_arc_cosine_kernel(evaluate_formula, X, Z)


def _evaluate_spline(spline: CubicSpline, angle: Tensor) -> Tensor:
    """Evaluate `spline` at `angle` by Horner's rule in torch, so that autograd can differentiate it."""
    knots, coefficients = angle.new_tensor(spline.x), angle.new_tensor(spline.c)
    interval_index = torch.bucketize(angle, knots[1:-1])
    offset = angle - knots.take(interval_index)
    value = coefficients[0].take(interval_index)
    for row in coefficients[1:]:
        value = value * offset + row.take(interval_index)
    return value


def _compute_identity_terms(gamma: float) -> dict[str, np.ndarray]:
    """Return the four terms at `_ANGLES` for A = √m I, where z = φ/(1 − γ)."""
    G, amplification = _compute_gaussian_terms(0.0)["v"], 1 / (1 - gamma)
    S = (math.pi - _ANGLES) / (2 * math.pi)
    return {
        "A": gamma**2 * amplification**4 * S * G,
        "W": (amplification**2 + 1) * S * np.cos(_ANGLES),
        "u": amplification**2 * G,
        "v": G,
    }


@lru_cache(maxsize=32)
def _compute_gaussian_terms(gamma: float) -> dict[str, np.ndarray]:
    """Return the four terms at `_ANGLES` for Gaussian A, by integrating K from K = variance at θ = 0."""
    variance = _solve_equilibrium_variance(gamma)
    feedback_std = max(gamma * math.sqrt(variance), 1e-100)

    def compute_probabilities(theta: ArrayLike, decorrelation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return P and T at K = variance · (1 − `decorrelation`), which avoids cancellation near θ = 0."""
        alpha = 2 * np.arcsin(np.sqrt(decorrelation.clip(0, 2) / 2))
        return _integrate_probabilities(np.atleast_1d(theta), alpha, feedback_std)

    def compute_derivative(theta: float, decorrelation: np.ndarray) -> np.ndarray:
        P, T = compute_probabilities(theta, decorrelation)
        return math.sin(theta) * T / (1 - gamma**2 * P) / variance

    solution = solve_ivp(compute_derivative, (0, math.pi), [0.0], "DOP853", _ANGLES, rtol=1e-11, atol=1e-18)
    (decorrelation,) = solution.y
    P, T = compute_probabilities(_ANGLES, decorrelation)
    K, S, cosine = variance * (1 - decorrelation), (math.pi - _ANGLES) / (2 * math.pi), np.cos(_ANGLES)
    return {
        "A": gamma**2 * P / (1 - gamma**2 * P) * K,
        "W": (T / (1 - gamma**2 * P) + S) * cosine,
        "u": K,
        "v": np.sin(_ANGLES) / (2 * math.pi) + S * cosine,
    }


def _solve_equilibrium_variance(gamma: float) -> float:
    """Return the diagonal k of K: solve k = E[relu(sg + relu(w))²] for s = γ√k and g, w ~ N(0, 1)."""

    def compute_residual(k: float) -> float:
        s = gamma * math.sqrt(k)
        return s**2 / 4 + ((1 + s**2) * (math.pi - math.atan(s)) + s) / (2 * math.pi) - k

    return brentq(compute_residual, 0.25, 4 / (1 - gamma**2 / 2) ** 2, xtol=1e-15)


def _integrate_probabilities(
    theta: np.ndarray, alpha: np.ndarray, feedback_std: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return P and T if w has correlation cos `theta`, and γg has correlation cos `alpha` and `feedback_std`.

    Substitute w = r (sin φ, sin(φ − θ)). The expectation over g and r is the CDF of a bivariate t
    distribution with two degrees of freedom, which has a closed form. The remaining integral over φ is split
    at the nondifferentiable point of the ReLU.
    """

    def compute_integral(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        phi = lower[:, None] + (upper - lower)[:, None] * (_QUADRATURE_NODES + 1) / 2
        a, b = np.sin(phi), np.sin(phi - theta[:, None]).clip(min=0)
        radius = np.hypot(a, feedback_std)
        sector_angle = np.arctan2(b - a * np.cos(alpha)[:, None], radius * np.sin(alpha)[:, None])
        integrand = a / radius * (math.pi / 2 + sector_angle)
        return integrand @ _QUADRATURE_WEIGHTS * (upper - lower) / (2 * math.pi) ** 2

    feedback_probability = (math.pi - alpha) / (2 * math.pi)
    both_active = compute_integral(theta, np.full_like(theta, math.pi))
    P = feedback_probability + both_active + compute_integral(np.zeros_like(theta), theta)
    T = feedback_probability * (math.pi - theta) / (2 * math.pi) + both_active
    return P, T
