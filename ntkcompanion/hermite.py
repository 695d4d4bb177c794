"""The Hermite expansion of the ReLU, used in the proof of Gao et al.'s Lemma 3.2."""

import math

import torch
from numpy.typing import ArrayLike
from scipy import special
from torch import Tensor

from ._utils.validation import as_tensor, require_count, require_unit_rows

__all__ = ["compute_relu_coefficients", "compute_truncated_covariance", "evaluate_hermite_polynomials"]


def evaluate_hermite_polynomials(x: Tensor, degree: int) -> Tensor:
    """Evaluate the Hermite polynomials hₖ = Heₖ/√k!, which are orthonormal under N(0, 1), at `x`.

    Heₖ and k! overflow at high degrees, so hₖ is computed by its own recurrence:

        √(k+1) hₖ₊₁ = x hₖ − √k hₖ₋₁

    Parameters
    ----------
    x : torch.Tensor
        The evaluation points, of any shape.
    degree : int
        The maximum degree k, at least 0.

    Returns
    -------
    torch.Tensor of shape (degree + 1, ...)
        hₖ(x) for k = 0, …, `degree`. The remaining axes are those of `x`.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.hermite import evaluate_hermite_polynomials
    >>> evaluate_hermite_polynomials(torch.tensor(2.0, dtype=torch.float64), 3).numpy().round(3)
    array([1.   , 2.   , 2.121, 0.816])
    """
    require_count(0, degree=degree)
    previous, current = torch.zeros_like(x), torch.ones_like(x)
    polynomials = [current]
    for k in range(degree):
        previous, current = current, (x * current - math.sqrt(k) * previous) / math.sqrt(k + 1)
        polynomials.append(current)
    return torch.stack(polynomials)


def compute_relu_coefficients(degree: int) -> Tensor:
    """Compute the coefficients ⟨relu, hₖ⟩ of the ReLU in the orthonormal Hermite basis.

    The coefficient is ½ at k = 1 and 0 at every other odd k. At k = 2j it is

        (−1)ʲ⁺¹ √(2j)! / (√(2π) 2ʲ j! (2j − 1))

    Parameters
    ----------
    degree : int
        The maximum degree k, at least 0.

    Returns
    -------
    torch.Tensor of shape (degree + 1,)
        The float64 coefficients for k = 0, …, `degree`.

    Examples
    --------
    >>> from ntkcompanion.hermite import compute_relu_coefficients
    >>> compute_relu_coefficients(4).numpy().round(3)
    array([ 0.399,  0.5  ,  0.282,  0.   , -0.081])
    """
    require_count(0, degree=degree)
    j = torch.arange(degree // 2 + 1, dtype=torch.float64)
    central_binomials = torch.from_numpy(special.binom(j.numpy() - 0.5, j.numpy()))  # (2j)! / (2ʲ j!)²
    coefficients = torch.zeros(degree + 1, dtype=torch.float64)
    coefficients[::2] = (-1) ** (j + 1) * (central_binomials / (2 * math.pi)).sqrt() / (2 * j - 1)
    if degree >= 1:
        coefficients[1] = 0.5
    return coefficients


def compute_truncated_covariance(X: Tensor | ArrayLike, degree: int) -> Tensor:
    """Compute the Hermite series of G∞, Gao et al.'s equation (31), truncated at `degree`.

        Σₖ ⟨relu, hₖ⟩² (XXᵀ)ᵏ,    with elementwise powers

    Parameters
    ----------
    X : array-like or torch.Tensor of shape (n, d)
        n points of unit norm in d dimensions.
    degree : int
        The maximum degree k, at least 0.

    Returns
    -------
    torch.Tensor of shape (n, n)
        The float64 partial sum, which converges to `kernels.relu_covariance(X)`.

    Raises
    ------
    InputError
        If a row of `X` does not have unit norm.

    Examples
    --------
    >>> from ntkcompanion.hermite import compute_truncated_covariance
    >>> compute_truncated_covariance([[1, 0], [0, 1]], 2).numpy().round(3)  # the limit's diagonal is 0.5
    array([[0.489, 0.159],
           [0.159, 0.489]])
    """
    X = as_tensor("X", X, (2,))
    require_unit_rows("X", X)
    cosines = X @ X.T
    total = torch.zeros_like(cosines)
    for coefficient in reversed(compute_relu_coefficients(degree).tolist()):  # Horner's rule
        total.mul_(cosines).add_(coefficient**2)
    return total
