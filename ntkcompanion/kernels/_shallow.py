"""The kernels of a network with one hidden ReLU layer."""

import math
from typing import overload

from numpy.typing import ArrayLike
from torch import Tensor

from ._arc_cosine import PairGeometry, compute_arc_cosine_kernel
from ._matrices import Array, Matrix


@overload
def ntk(X: Tensor, Z: ArrayLike | Tensor | None = None) -> Tensor: ...
@overload
def ntk(X: ArrayLike, Z: Tensor) -> Tensor: ...
@overload
def ntk(X: ArrayLike, Z: ArrayLike | None = None) -> Array: ...
def ntk(X: ArrayLike | Tensor, Z: ArrayLike | Tensor | None = None) -> Matrix:
    """Compute the neural tangent kernel of a one-hidden-layer ReLU network, Hu et al.'s equation (3.2).

        h(x, z) = xᵀz · P(wᵀx ≥ 0, wᵀz ≥ 0) = xᵀz (π − θ) / (2π),    w ~ N(0, I)

    θ is the angle between x and z, which extends the paper's formula off the unit sphere. Only the hidden
    layer is trained.

    Parameters
    ----------
    X : array-like or torch.Tensor of shape (n, d)
        n points with d features. Rows may have any norm, including 0.
    Z : array-like or torch.Tensor of shape (k, d), optional
        k points. The default is `X`, which makes the result exactly symmetric.

    Returns
    -------
    numpy.ndarray or torch.Tensor of shape (n, k)
        The float64 kernel matrix. If `X` or `Z` is a tensor, the result is a tensor on the same device,
        differentiable with respect to both.

    Raises
    ------
    InputError
        If `X` or `Z` is not a finite real matrix, or the kernel is outside the float64 range.
    MemoryError
        If the matrix does not fit in the available memory.

    Examples
    --------
    >>> from ntkcompanion import ntk
    >>> ntk([[1, 0], [0.6, 0.8]]).round(3)
    array([[0.5  , 0.211],
           [0.211, 0.5  ]])
    """

    def evaluate_formula(pairs: PairGeometry) -> Tensor:
        # In-place operations avoid allocating temporaries.
        return pairs.angle.sub_(math.pi).mul_(pairs.inner_product).div_(-2 * math.pi)

    return compute_arc_cosine_kernel(evaluate_formula, X, Z)


@overload
def relu_covariance(X: Tensor, Z: ArrayLike | Tensor | None = None) -> Tensor: ...
@overload
def relu_covariance(X: ArrayLike, Z: Tensor) -> Tensor: ...
@overload
def relu_covariance(X: ArrayLike, Z: ArrayLike | None = None) -> Array: ...
def relu_covariance(X: ArrayLike | Tensor, Z: ArrayLike | Tensor | None = None) -> Matrix:
    """Compute the covariance of a random ReLU feature: G∞, equation (17) of Gao et al.'s published paper.

        E[relu(wᵀx) relu(wᵀz)] = (‖x‖ ‖z‖ sin θ + xᵀz (π − θ)) / (2π),    w ~ N(0, I)

    θ is the angle between x and z.

    Parameters
    ----------
    X : array-like or torch.Tensor of shape (n, d)
        n points with d features. Rows may have any norm, including 0.
    Z : array-like or torch.Tensor of shape (k, d), optional
        k points. The default is `X`, which makes the result exactly symmetric.

    Returns
    -------
    numpy.ndarray or torch.Tensor of shape (n, k)
        The float64 kernel matrix. If `X` or `Z` is a tensor, the result is a tensor on the same device,
        differentiable with respect to both.

    Raises
    ------
    InputError
        If `X` or `Z` is not a finite real matrix, or the kernel is outside the float64 range.
    MemoryError
        If the matrix does not fit in the available memory.

    Examples
    --------
    Orthogonal unit vectors have the covariance 1/(2π).

    >>> from ntkcompanion.kernels import relu_covariance
    >>> relu_covariance([[1, 0], [0, 1]]).round(3)
    array([[0.5  , 0.159],
           [0.159, 0.5  ]])
    """

    def evaluate_formula(pairs: PairGeometry) -> Tensor:
        sine_term = pairs.x_norm * pairs.z_norm * pairs.angle.sin()
        return (sine_term + pairs.inner_product * (math.pi - pairs.angle)) / (2 * math.pi)

    return compute_arc_cosine_kernel(evaluate_formula, X, Z)
