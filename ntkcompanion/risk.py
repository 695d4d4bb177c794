"""The exact risk of a spectral filter on the sphere: its squared L2 error, in expectation over the noise.

For a fixed design X, the estimator f̂ = h(·, X) V diag(g) Vᵀ y is linear in y = f(X) + ε. So for any
uncorrelated noise ε with mean 0 and variance σ²,

    E‖f̂ − f‖₂² = bias²(f) + σ² · variance

The filter factors g come from `Spectrum.compute_ridge_filter` or `stopping.compute_descent_filter`.
"""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from torch import Tensor

from . import harmonics
from ._utils.linalg import compute_operator_norm, matmul
from ._utils.validation import as_tensor, require_nonnegative, require_unit_rows
from .exceptions import InputError
from .harmonics import Kernel, ZonalFunction
from .kernels._matrices import iter_slices
from .kernels._shallow import ntk
from .regression._nystrom import NystromProblem
from .regression._problem import Block
from .regression._spectrum import Spectrum

__all__ = ["NystromRisk", "Risk", "compute_asymptotic_errors"]

_MAX_DEGREE = 4096  # truncation of the squared kernel's series; for the NTK the remainder is below 1e-13
_RELATIVE_TOLERANCE = 0.01  # the maximum relative underestimate of a worst-case error
_MAX_HARMONIC_COUNT = 4000
_BLOCK_SIZE = 2048  # points per kernel evaluation


class Risk:
    """The exact bias and variance of spectral filters, for a fixed design on the unit sphere.

    With the Gram matrix H = V diag(λ) Vᵀ, the filter factors g define the estimator
    f̂ = h(·, X) V diag(g) Vᵀ y. Under noise of variance σ², its risk is E‖f̂ − f‖₂² = bias²(f) + σ² · variance,
    where the norm is that of the uniform distribution on the sphere.

    Parameters
    ----------
    X : array-like or torch.Tensor of shape (n, d)
        The design: n points of unit norm in d dimensions.
    kernel : callable, default=ntk
        A positive semi-definite dot-product kernel h, with the signature of `ntk`.

    Attributes
    ----------
    X : torch.Tensor of shape (n, d)
        The design, in float64.
    spectrum : Spectrum
        The eigendecomposition of the Gram matrix.

    Raises
    ------
    InputError
        If a row of `X` does not have unit norm, or `kernel` is not such a kernel.

    Examples
    --------
    >>> from ntkcompanion.datasets import sphere
    >>> from ntkcompanion.risk import Risk
    >>> from ntkcompanion.seeding import generator
    >>> risk = Risk(sphere(generator(0), 30, 3))
    >>> filter_factors = risk.spectrum.compute_ridge_filter(0.5)
    >>> round(risk.compute_worst_case_risk(filter_factors, sigma=0.3).item(), 3)
    0.031
    """

    def __init__(self, X: Tensor | ArrayLike, kernel: Kernel = ntk) -> None:
        self.X = as_tensor("X", X, (2,))
        require_unit_rows("X", self.X)
        self.d = self.X.shape[1]
        self.kernel = kernel
        self._expansion = _compute_mercer_expansion(kernel, self.d)
        self.spectrum = Spectrum.from_gram(self._evaluate_kernel(self.X))
        self._projections: list[Tensor] = []  # cache of μ_k VᵀY for the harmonics Y of each degree k

    def compute_variance(self, filter_factors: Tensor) -> Tensor:
        """Compute the integrated variance of the estimator under noise of variance 1.

            ∫ h(x, X) V diag(g²) Vᵀ h(X, x) dx

        Parameters
        ----------
        filter_factors : torch.Tensor of shape (n,) or (n, t)
            The filter factors g of one filter or of t filters, in the order of `spectrum.eigenvalues`.

        Returns
        -------
        torch.Tensor of shape () or (t,)
            The variance of each filter.

        Raises
        ------
        InputError
            If `filter_factors` is so large that rounding error exceeds 0.1% of the variance.
        """
        squares = self._validate_filters(filter_factors).square()
        variance = self._squared_basis_norms @ squares
        rounding_error = 1e-13 * self._squared_gram[0, 0] * squares.sum(0)
        if self.d == 2 and (rounding_error > 1e-6 * variance).any():
            variance = self._squared_basis_norms_on_circle @ squares
        elif (rounding_error > 1e-3 * variance).any():
            raise InputError(
                f"filter_factors up to {filter_factors.abs().max():.3g} make the rounding error exceed "
                "0.1% of the variance; increase mu or reduce steps"
            )
        return variance.reshape(filter_factors.shape[1:])

    def compute_squared_bias(
        self, filter_factors: Tensor, target: Callable[[Tensor], Tensor], X_test: Tensor | None = None
    ) -> Tensor:
        """Compute the squared bias ‖E f̂ − f‖₂² for the target function f.

        Parameters
        ----------
        filter_factors : torch.Tensor of shape (n,) or (n, t)
            The filter factors g of one filter or of t filters, in the order of `spectrum.eigenvalues`.
        target : callable
            The function f, which maps points of shape (k, d) to values of shape (k,). The result is exact
            for a `harmonics.ZonalFunction`.
        X_test : torch.Tensor of shape (k, d), optional
            k points over which to average the error. Required unless `target` is a `ZonalFunction`.

        Returns
        -------
        torch.Tensor of shape () or (t,)
            The squared bias of each filter.
        """
        omega = self.spectrum.compute_coefficients(self._validate_filters(filter_factors), target(self.X))
        if isinstance(target, ZonalFunction):
            bias = self._compute_zonal_bias(omega, target)
        elif X_test is None:
            raise InputError("X_test must be given unless target is a ZonalFunction, got X_test=None")
        else:
            errors = self._evaluate_kernel(X_test) @ omega - target(X_test)[:, None]
            bias = errors.square().mean(0)
        return bias.clamp(min=0).reshape(filter_factors.shape[1:])

    def compute_worst_case_bias(self, filter_factors: Tensor) -> Tensor:
        """Compute the maximum squared bias over the unit ball of the kernel's RKHS, to within 1%.

        It is the largest eigenvalue of the integral operator with the kernel

            h(x, z) − h(x, X) V diag(2g − λg²) Vᵀ h(X, z)

        Truncating the harmonics at some degree reduces it by at most the largest omitted μ_k.

        Parameters
        ----------
        filter_factors : torch.Tensor of shape (n,) or (n, t)
            The filter factors g of one filter or of t filters, in the order of `spectrum.eigenvalues`.

        Returns
        -------
        torch.Tensor of shape () or (t,)
            The worst-case squared bias of each filter.

        Raises
        ------
        InputError
            If that accuracy requires more than 4,000 spherical harmonics.
        """
        biases = [self._compute_max_bias(g) for g in self._validate_filters(filter_factors).T]
        return torch.stack(biases).reshape(filter_factors.shape[1:])

    def compute_worst_case_risk(self, filter_factors: Tensor, sigma: float) -> Tensor:
        """Compute the supremum of E‖f̂ − f‖₂² over the unit ball of the kernel's RKHS, to within 1%.

        Parameters
        ----------
        filter_factors : torch.Tensor of shape (n,) or (n, t)
            The filter factors g of one filter or of t filters, in the order of `spectrum.eigenvalues`.
        sigma : float
            The standard deviation σ of the noise, at least 0.

        Returns
        -------
        torch.Tensor of shape () or (t,)
            The worst-case squared bias plus σ² times the variance, for each filter.

        Raises
        ------
        InputError
            If that accuracy requires more than 4,000 spherical harmonics.
        """
        require_nonnegative(sigma=sigma)
        filters = self._validate_filters(filter_factors)
        variances = sigma**2 * self.compute_variance(filters)
        errors = [self._compute_max_bias(g, v.item()) + v for g, v in zip(filters.T, variances, strict=True)]
        return torch.stack(errors).reshape(filter_factors.shape[1:])

    def _compute_zonal_bias(self, omega: Tensor, target: ZonalFunction) -> Tensor:
        """Return ‖f̂ − f‖² = ‖f‖² − 2⟨f, f̂⟩ + ‖f̂‖² for f = `target`, f̂ = h(·, X) ω and each column ω."""
        mu = self._expansion.eigenvalues[: len(target.coefficients)]
        smoothed = ZonalFunction(target.coefficients[: len(mu)] * mu, self.d)
        inner_products = smoothed(self.X) @ omega  # smoothed(X) is ∫ h(X, x) f(x) dx
        return target.compute_mean_square() - 2 * inner_products + self._compute_squared_norms(omega)

    def _compute_max_bias(self, g: Tensor, variance: float = 0.0) -> Tensor:
        """Return the worst-case squared bias of one filter `g`, to within 1% of its sum with `variance`."""
        truncation_errors = _compute_suffix_maxima(self._expansion.eigenvalues)
        weights = 2 * g - self.spectrum.eigenvalues * g**2
        degree = 1
        while True:
            mu, projections = self._project_harmonics(degree)
            operator = mu.diag() - projections.T @ (weights[:, None] * projections)
            bias = torch.linalg.eigvalsh(operator)[-1].clamp(min=0)
            is_within_tolerance = truncation_errors <= _RELATIVE_TOLERANCE * (bias.item() + variance)
            required_degree = int(np.flatnonzero(is_within_tolerance)[0])
            if required_degree <= degree:
                return bias
            degree = min(required_degree, 2 * degree)

    def _project_harmonics(self, degree: int) -> tuple[Tensor, Tensor]:
        """Return μ, shape (D,), and Vᵀ Y diag(μ), shape (n, D), for the D harmonics Y up to `degree`.

        Harmonics with μ = 0 are omitted.
        """
        mu, multiplicities = self._expansion.eigenvalues, self._expansion.multiplicities
        degrees = np.flatnonzero(mu[: degree + 1])
        if multiplicities[degrees].sum() > _MAX_HARMONIC_COUNT:
            raise InputError(
                f"the worst-case bias of filter_factors at d={self.d} requires more than "
                f"{_MAX_HARMONIC_COUNT:,} harmonics; increase mu, or reduce steps or d"
            )
        if len(self._projections) <= degree:
            Y, V = harmonics.evaluate_spherical_harmonics(self.X, degree), self.spectrum.eigenvectors
            empty_projection = self.X.new_empty(len(self.X), 0)
            for k in range(len(self._projections), degree + 1):
                self._projections.append(float(mu[k]) * (V.T @ Y[k]) if mu[k] > 0 else empty_projection)
        repeated = np.repeat(mu[degrees], multiplicities[degrees].astype(int))
        return self.X.new_tensor(repeated), torch.cat(self._projections[: degree + 1], 1)

    def _compute_squared_norms(self, omega: Tensor) -> Tensor:
        """Return ‖h(·, X) ω‖₂² for each column ω of `omega`, which has shape (n, t)."""
        return (omega * (self._squared_gram @ omega)).sum(0)

    @cached_property
    def _squared_gram(self) -> Tensor:
        """The Gram matrix ∫ h(X, x) h(x, X) dx of the squared integral operator, shape (n, n)."""
        return self._expansion.compute_squared_gram(self.X)

    @cached_property
    def _squared_basis_norms(self) -> Tensor:
        """The squared L2 norm of h(·, X) v for each eigenvector v, shape (n,)."""
        return self._compute_squared_norms(self.spectrum.eigenvectors)

    @cached_property
    def _squared_basis_norms_on_circle(self) -> Tensor:
        """`_squared_basis_norms` for d = 2, by quadrature split at ±xᵢ, which avoids cancellation."""
        breakpoints = torch.atan2(self.X[:, 1], self.X[:, 0]) % math.pi
        uniform_grid = torch.linspace(0, math.pi, 129, dtype=torch.float64).to(breakpoints)
        edges = torch.cat([breakpoints, uniform_grid]).sort().values
        angles, weights = harmonics.make_gauss_legendre_rule(edges, order=2)
        upper_half = torch.stack([angles.cos(), angles.sin()], 1)
        points, weights = torch.cat([upper_half, -upper_half]), torch.cat([weights, weights])
        integrals = self.X.new_zeros(len(self.X))
        for block in iter_slices(0, len(points), _BLOCK_SIZE):
            values = self._evaluate_kernel(points[block]) @ self.spectrum.eigenvectors
            integrals += weights[block] @ values.square_()
        return integrals / (2 * math.pi)

    def _evaluate_kernel(self, Z: Tensor) -> Tensor:
        return as_tensor("kernel", self.kernel(Z, self.X), (2,), self.X.device)

    def _validate_filters(self, filter_factors: Tensor) -> Tensor:
        """Validate `filter_factors` and reshape it to (n, t), with one column per filter."""
        if len(as_tensor("filter_factors", filter_factors, (1, 2))) != len(self.X):
            raise InputError(
                f"filter_factors must have {len(self.X)} rows, one per row of X, got {len(filter_factors)}"
            )
        return filter_factors.reshape(len(filter_factors), -1)


class NystromRisk:
    """The bias and variance of the NTK's Nyström approximation, for designs too large for a Gram matrix.

    The estimator and the worst-case targets are restricted to the span of h(·, centers). That span has a
    basis φ that is orthonormal in the RKHS and satisfies Σ φ(xᵢ) φ(xᵢ)ᵀ = diag(λ). The filter factors g
    shrink the coefficient of φⱼ by λⱼgⱼ, so both errors follow from C = ∫ φφᵀ dx. If `centers` is `X`, the
    estimator is the exact one.

    Parameters
    ----------
    X : torch.Tensor of shape (n, d)
        The design: n float64 points of unit norm in d dimensions.
    centers : torch.Tensor of shape (m, d)
        The m Nyström centers, of unit norm.

    Attributes
    ----------
    spectrum : Spectrum
        The eigenvalues λ, from which to compute filter factors.

    Examples
    --------
    >>> from ntkcompanion.datasets import sphere
    >>> from ntkcompanion.risk import NystromRisk
    >>> from ntkcompanion.seeding import generator
    >>> X = sphere(generator(0), 1000, 3)
    >>> risk = NystromRisk(X, X[:50])
    >>> filter_factors = risk.spectrum.compute_ridge_filter(10.0)
    >>> round(risk.compute_worst_case_bias(filter_factors), 4)
    0.0023
    >>> round(risk.compute_variance(filter_factors), 3)
    0.006
    """

    def __init__(self, X: Tensor, centers: Tensor) -> None:
        require_unit_rows("X", X)
        require_unit_rows("centers", centers, X.shape[1])

        def make_block(rows: Tensor) -> Block:
            return Block(ntk(rows, centers), rows.new_zeros(len(rows), 1), rows.new_ones(len(rows)))

        problem = NystromProblem.from_blocks(
            ntk(centers), map(make_block, X.split(_BLOCK_SIZE)), [make_block(X[:1])]
        )
        squared_gram = _compute_mercer_expansion(ntk, X.shape[1]).compute_squared_gram(centers)
        self.spectrum = problem.spectrum
        self._C = matmul(problem.basis.T, matmul(squared_gram, problem.basis))

    def compute_variance(self, filter_factors: Tensor) -> float:
        """Compute the integrated variance Σ λⱼ gⱼ² Cⱼⱼ of the estimator under noise of variance 1.

        Parameters
        ----------
        filter_factors : torch.Tensor of shape (m,)
            The filter factors g, one for each of `spectrum.eigenvalues`.

        Returns
        -------
        float
            The variance.
        """
        return (self.spectrum.eigenvalues * filter_factors**2 * self._C.diagonal()).sum().item()

    def compute_worst_case_bias(self, filter_factors: Tensor) -> float:
        """Compute the maximum squared bias over targets of unit RKHS norm in the span of the centers.

        Parameters
        ----------
        filter_factors : torch.Tensor of shape (m,)
            The filter factors g, one for each of `spectrum.eigenvalues`.

        Returns
        -------
        float
            The operator norm ‖R C R‖, where R = diag(1 − λg).
        """
        residual_factors = 1 - self.spectrum.eigenvalues * filter_factors
        return compute_operator_norm(residual_factors[:, None] * self._C * residual_factors)


def compute_asymptotic_errors(
    eigenvalues: np.ndarray, d: int, shrinkage_factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the worst-case squared bias and the scaled variance of a filter on an even design.

    The errors on a random design converge to these when the sample size n is much larger than the number of
    harmonics that the filter retains.

    Parameters
    ----------
    eigenvalues : numpy.ndarray of shape (degree + 1,)
        The eigenvalues μ_k of the kernel for k = 0, …, degree.
    d : int
        The dimension of the space that contains the unit sphere, at least 2.
    shrinkage_factors : numpy.ndarray of shape (..., degree + 1)
        The shrinkage factor φ_k of each degree. Leading axes index filters.

    Returns
    -------
    max_squared_bias : numpy.ndarray of shape (...)
        max μ_k (1 − φ_k)², the maximum over the RKHS unit ball.
    variance : numpy.ndarray of shape (...)
        Σ N(d, k) φ_k², which is n times the variance under noise of variance 1.

    Raises
    ------
    InputError
        If `shrinkage_factors` exceeds 0.1 at either of the last two degrees.

    Examples
    --------
    Projection onto the degrees 0 and 1 retains four harmonics, and its worst-case squared bias is μ₂.

    >>> import numpy as np
    >>> from ntkcompanion.harmonics import ntk_eigenvalues
    >>> from ntkcompanion.risk import compute_asymptotic_errors
    >>> errors = compute_asymptotic_errors(ntk_eigenvalues(3, 4), 3, np.array([1, 1, 0, 0, 0]))
    >>> np.round(errors, 4).tolist()
    [0.0273, 4.0]
    """
    # Check two degrees, because the eigenvalues of odd degree may be 0.
    if (tail_factor := shrinkage_factors[..., -2:].max()) > 0.1:
        raise InputError(
            f"shrinkage_factors must decay to at most 0.1 by degree {len(eigenvalues) - 1:,}, got "
            f"{tail_factor:.3g}; pass more eigenvalues or increase the regularization"
        )
    max_squared_bias = (eigenvalues * (1 - shrinkage_factors) ** 2).max(-1)
    variance = shrinkage_factors**2 @ harmonics.compute_finite_multiplicities(d, len(eigenvalues) - 1)
    return max_squared_bias, variance


class _MercerExpansion(NamedTuple):
    """The Mercer expansion of a dot-product kernel in spherical harmonics."""

    eigenvalues: np.ndarray  # μ_k
    multiplicities: np.ndarray  # N(d, k)
    squared_kernel: CubicSpline  # θ ↦ Σ μ_k² N(d, k) P_k(cos θ), the kernel convolved with itself

    def compute_squared_gram(self, X: Tensor) -> Tensor:
        """Return ∫ h(X, x) h(x, X) dx, shape (n, n), for the n unit rows of `X`."""
        angles = (X @ X.T).clamp(-1, 1).acos()
        return torch.from_numpy(self.squared_kernel(angles.cpu().numpy())).to(X)


@lru_cache(maxsize=32)
def _compute_mercer_expansion(kernel: Kernel, d: int) -> _MercerExpansion:
    multiplicities = harmonics.compute_multiplicities(d, _MAX_DEGREE)
    # A higher degree contributes μ_k² N(d, k) ≤ h(x, x)² / N(d, k), which is negligible.
    multiplicities = multiplicities[multiplicities < 1e24]
    degree = len(multiplicities) - 1
    if kernel is ntk:
        mu = harmonics.ntk_eigenvalues(d, degree)
    else:
        mu = harmonics.kernel_eigenvalues(kernel, d, degree)
    if not mu.max() > 0 or mu.min() < -1e-10 * mu.max():
        raise InputError(
            f"kernel must be positive semi-definite and nonzero, but its eigenvalues range from "
            f"{mu.min():.3g} to {mu.max():.3g}"
        )
    angles = torch.linspace(0, math.pi, _MAX_DEGREE + 1, dtype=torch.float64)
    values = harmonics.evaluate_legendre_series(mu**2 * multiplicities, d, angles.cos())
    squared_kernel = CubicSpline(angles.numpy(), values.numpy(), bc_type="clamped")
    return _MercerExpansion(mu.clip(min=0), multiplicities, squared_kernel)


def _compute_suffix_maxima(values: np.ndarray) -> np.ndarray:
    """Return the maximum of `values[k + 1:]` for each k, and 0 for the last k."""
    shifted = np.append(values[1:], 0)
    return np.flip(np.maximum.accumulate(np.flip(shifted)))
