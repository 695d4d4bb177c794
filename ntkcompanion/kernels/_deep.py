"""The neural tangent kernel of a fully connected ReLU network of any depth, with biases."""

import math
from typing import overload

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._utils.validation import require_count, require_nonnegative, require_positive
from ..exceptions import InputError
from ._arc_cosine import PairGeometry, compute_arc_cosine_kernel
from ._matrices import Array, Matrix


@overload
def deep_ntk(
    X: Tensor,
    Z: ArrayLike | Tensor | None = None,
    *,
    hidden_layers: int = ...,
    weight_std: float = ...,
    bias_std: float = ...,
) -> Tensor: ...
@overload
def deep_ntk(
    X: ArrayLike, Z: Tensor, *, hidden_layers: int = ..., weight_std: float = ..., bias_std: float = ...
) -> Tensor: ...
@overload
def deep_ntk(
    X: ArrayLike,
    Z: ArrayLike | None = None,
    *,
    hidden_layers: int = ...,
    weight_std: float = ...,
    bias_std: float = ...,
) -> Array: ...
def deep_ntk(
    X: ArrayLike | Tensor,
    Z: ArrayLike | Tensor | None = None,
    *,
    hidden_layers: int = 2,
    weight_std: float = 2**0.5,
    bias_std: float = 0.1,
) -> Matrix:
    """Compute the infinite-width NTK of a fully connected ReLU network in which every layer is trained.

    The parameterization is neural-tangents' "ntk": a layer computes σ_w W a / √fan_in + σ_b b, with W and b
    standard normal. Starting from Θ = Σ = σ_w² xᵀz / d + σ_b², each hidden layer applies the recursion

        Σ ← σ_w² √(Σ(x, x) Σ(z, z)) (sin θ + (π − θ) cos θ) / (2π) + σ_b²
        Θ ← σ_w² Θ (π − θ) / (2π) + Σ

    where cos θ is the correlation of the previous Σ. The result is Θ. The limit is that of Jacot, Gabriel
    and Hongler (arXiv 1806.07572).

    Parameters
    ----------
    X : array-like or torch.Tensor of shape (n, d)
        n points with d features. Rows may have any norm, including 0.
    Z : array-like or torch.Tensor of shape (k, d), optional
        k points. The default is `X`, which makes the result exactly symmetric.
    hidden_layers : int, default=2
        The number of hidden layers, at least 1.
    weight_std : float, default=√2
        The standard deviation σ_w of the weights, above 0. neural-tangents calls it `W_std`.
    bias_std : float, default=0.1
        The standard deviation σ_b of the biases, at least 0. neural-tangents calls it `b_std`.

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
    >>> from ntkcompanion import deep_ntk
    >>> deep_ntk([[1, 0], [0, 1]], hidden_layers=3, bias_std=0).round(2)
    array([[4.  , 1.06],
           [1.06, 4.  ]])
    """
    require_count(hidden_layers=hidden_layers)
    require_positive(weight_std=weight_std)
    require_nonnegative(bias_std=bias_std)
    layer_scale = weight_std / math.sqrt(2)  # a ReLU halves the variance

    def embed_points(points: Tensor) -> Tensor:
        """Scale `points` and append the bias as a coordinate, so that inner products equal the first Σ."""
        scaled = points * (weight_std / math.sqrt(points.shape[1]))
        return torch.nn.functional.pad(scaled, (0, 1), value=bias_std)

    def evaluate_formula(pairs: PairGeometry) -> Tensor:
        kernel, cosine, angle, x_std, z_std = pairs
        for layer in range(1, hidden_layers + 1):
            coactivation = 1 - angle / math.pi  # P(a unit is active at z | it is active at x)
            sine = angle.sin()
            x_std, z_std = layer_scale * x_std, layer_scale * z_std
            covariance = x_std * z_std * (sine / math.pi + coactivation * cosine) + bias_std * bias_std
            kernel = layer_scale * layer_scale * coactivation * kernel + covariance
            if layer < hidden_layers:
                cosine, angle, x_std, z_std = _add_bias(
                    _compute_relu_haversine(angle, sine, cosine), x_std, z_std, bias_std
                )
        _require_float64_range(kernel, pairs, weight_std, hidden_layers)
        return kernel

    return compute_arc_cosine_kernel(evaluate_formula, X, Z, embed_points)


def _compute_relu_haversine(angle: Tensor, sine: Tensor, cosine: Tensor) -> Tensor:
    """Return sin²(θ'/2) for the angle θ' after a ReLU, where cos θ' = (sin θ + (π − θ) cos θ) / π.

    Unlike cos θ', this has no cancellation near `angle` θ = 0, so duplicate rows are exact at any depth.
    """
    return (angle / 2).sin().square() - (sine - angle * cosine) / (2 * math.pi)


def _add_bias(
    haversine: Tensor, x_std: Tensor, z_std: Tensor, bias_std: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return cos θ, θ, `x_std` and `z_std` of two Gaussians after adding the same bias to both.

    The bias rotates their unit vectors toward a common pole, so the new angle θ is a great-circle distance,
    which the haversine formula computes from `haversine` and `bias_std`.
    """
    if bias_std > 0:
        bias = x_std.new_tensor(bias_std)
        x_latitude, z_latitude = torch.atan2(bias, x_std), torch.atan2(bias, z_std)
        latitude_haversine = ((x_latitude - z_latitude) / 2).sin().square()
        haversine = latitude_haversine + x_latitude.cos() * z_latitude.cos() * haversine
        x_std, z_std = x_std.hypot(bias), z_std.hypot(bias)
    # For duplicate rows, `haversine` is rounding error: set its gradient to 0, as that of sqrt is infinite.
    half_chord = torch.nn.functional.threshold(haversine, 1e-30, 1e-100).sqrt()
    return 1 - 2 * haversine, 2 * half_chord.asin(), x_std, z_std


def _require_float64_range(
    kernel: Tensor, pairs: PairGeometry, weight_std: float, hidden_layers: int
) -> None:
    """Raise `InputError` if `kernel`, which each layer scales by about σ_w² / 2, overflows or underflows."""
    min_value, max_value = (bound.item() for bound in kernel.detach().aminmax())
    arguments = f"weight_std={weight_std:g} and hidden_layers={hidden_layers}"
    if not math.isfinite(max_value - min_value):
        raise InputError(f"the kernel overflows float64 at {arguments}; reduce either one or rescale X")
    if min_value == max_value == 0 and (pairs.x_norm * pairs.z_norm * (math.pi - pairs.angle)).any():
        raise InputError(f"the kernel underflows to 0 at {arguments}; increase weight_std or rescale X")
