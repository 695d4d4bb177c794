"""Kernel regression as a filter on the spectrum of the Gram matrix H = V diag(λ) Vᵀ."""

from collections.abc import Iterator
from typing import Self

import torch
from torch import Tensor

from .._utils.devices import require_memory
from .._utils.linalg import matmul
from ..exceptions import InputError
from ._eigenvectors import Eigenvectors, compute_eigendecomposition
from ._held_out import compute_squared_errors

_EPSILON = torch.finfo(torch.float64).eps
_PSD_TOLERANCE = 1e-5  # an eigenvalue below −_PSD_TOLERANCE times the largest one is not rounding error


class Spectrum:
    """The eigendecomposition H = V diag(λ) Vᵀ of a Gram matrix, on which spectral filters act.

    Interpolation, ridge regression and early stopping all predict h(x, X) ω, with ω = V diag(g) Vᵀ y. They
    differ only in the filter factors g(λ), so one decomposition serves every method, target and μ.

    Use `from_gram` to decompose a matrix. Below, n is the number of training points, and all tensors are
    float64 and on one device.

    Parameters
    ----------
    eigenvalues : Tensor of shape (n,)
        The eigenvalues λ, non-negative and in ascending order.
    eigenvectors : Tensor of shape (n, n)
        The matrix V, with one eigenvector per column.
    total_weight : float, optional
        The sum of the sample weights, if the training points are weighted.

    Attributes
    ----------
    eigenvalues : Tensor of shape (n,)
        The eigenvalues λ, in ascending order.
    n : float
        The sample size in the papers' formulas: `total_weight` if given, and otherwise the number of points.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.regression import Spectrum
    >>> H = torch.tensor([[2.0, 1.0], [1.0, 2.0]], dtype=torch.float64)
    >>> y = torch.tensor([1.0, 0.0], dtype=torch.float64)
    >>> spectrum = Spectrum.from_gram(H)
    >>> spectrum.eigenvalues.round(decimals=3).tolist()
    [1.0, 3.0]
    >>> omega = spectrum.compute_coefficients(spectrum.compute_ridge_filter(mu=1.0), y)
    >>> omega.round(decimals=3).tolist()  # (H + I)⁻¹ y
    [0.375, -0.125]
    """

    def __init__(
        self, eigenvalues: Tensor, eigenvectors: Tensor | Eigenvectors, total_weight: float | None = None
    ) -> None:
        self.eigenvalues = eigenvalues
        self.n = len(eigenvalues) if total_weight is None else total_weight
        self._V = Eigenvectors(eigenvectors) if isinstance(eigenvectors, Tensor) else eigenvectors

    @classmethod
    def from_gram(cls, gram: Tensor, total_weight: float | None = None) -> Self:
        """Compute the eigendecomposition of `gram`.

        Parameters
        ----------
        gram : Tensor of shape (n, n)
            A symmetric positive semi-definite float64 matrix.
        total_weight : float, optional
            The sum of the sample weights, if the training points are weighted.

        Returns
        -------
        Spectrum
            The decomposition. Eigenvalues below the rounding error are set to exactly 0.

        Raises
        ------
        InputError
            If an eigenvalue is below −10⁻⁵ times the largest one.
        InsufficientMemoryError
            If three n × n matrices do not fit in the device's free memory.
        """
        n = len(gram)
        require_memory(3 * 8 * n**2, f"the eigendecomposition of a {n:,} × {n:,} matrix", gram.device)
        eigenvalues, eigenvectors = compute_eigendecomposition(gram)
        min_eigenvalue, max_eigenvalue = eigenvalues[0].item(), eigenvalues[-1].item()
        if min_eigenvalue < -_PSD_TOLERANCE * max_eigenvalue:
            raise InputError(
                "the kernel is not positive semi-definite: the minimum eigenvalue of its Gram matrix is "
                f"{min_eigenvalue:.3g}, but must be at least 0"
            )
        # A negative eigenvalue measures the rounding error of the entries, as in a float32 kernel.
        rounding_error = max(n * _EPSILON * max_eigenvalue, -4 * min_eigenvalue)
        return cls(eigenvalues.where(eigenvalues > rounding_error, 0), eigenvectors, total_weight)

    @property
    def eigenvectors(self) -> Tensor:
        """The matrix V, of shape (n, n), with one eigenvector per column."""
        return self._V.to_dense()

    @property
    def rank(self) -> int:
        """The number of nonzero eigenvalues."""
        return int(self.eigenvalues.count_nonzero())

    def compute_ridge_filter(self, mu: float | Tensor) -> Tensor:
        """Return the filter factors g = 1 / (λ + μ) of ridge regression, Hu et al.'s equation (3.4).

        Where λ = 0 the factor is 0: h(x, X) has no component there, so any other value would only amplify
        rounding error.

        Parameters
        ----------
        mu : float or Tensor of shape (p,)
            The ridge penalty μ, or p values of it. μ = 0 gives the minimum-norm least-squares fit.

        Returns
        -------
        Tensor of shape (n,) or (n, p)
            The filter factors, with a column for each value if `mu` is a vector.
        """
        values, mu = self.broadcast_with(mu)
        return torch.where(values > 0, 1 / (values + mu), 0)

    def broadcast_with(self, parameter: float | Tensor) -> tuple[Tensor, Tensor]:
        """Return the eigenvalues and `parameter` as tensors that broadcast together, to define a filter.

        Parameters
        ----------
        parameter : float or Tensor of shape (p,)
            One or p values of a filter's parameter, such as the penalty μ or the step count k.

        Returns
        -------
        eigenvalues : Tensor of shape (n,) or (n, 1)
            The eigenvalues, as a column if `parameter` is a vector.
        parameter : Tensor of shape () or (p,)
            The values, in float64 and on the device of the eigenvalues.
        """
        parameter = torch.as_tensor(parameter, dtype=torch.float64, device=self.eigenvalues.device)
        eigenvalues = self.eigenvalues[:, None] if parameter.ndim else self.eigenvalues
        return eigenvalues, parameter

    def project_targets(self, Y: Tensor) -> Tensor:
        """Return Vᵀ Y, the coordinates of the targets `Y` in the eigenbasis.

        Parameters
        ----------
        Y : Tensor of shape (n, t)
            The t target vectors.

        Returns
        -------
        Tensor of shape (n, t)
            The coordinates, with one row per eigenvalue.
        """
        return self._V.apply_transpose(Y)

    def compute_coefficients(self, filter_factors: Tensor, y: Tensor) -> Tensor:
        """Return the coefficients ω = V diag(g) Vᵀ y of the predictor h(x, X) ω.

        Parameters
        ----------
        filter_factors : Tensor of shape (n,) or (n, t)
            The filter factors g, or t columns of them.
        y : Tensor of shape (n,) or (n, t)
            The targets, or t columns of them.

        Returns
        -------
        Tensor of shape (n,) or (n, t)
            The coefficients. The shape is (n,) only if both arguments are vectors.
        """
        n = len(y)
        omega = self._V.apply_matrix(filter_factors.reshape(n, -1) * self.project_targets(y.reshape(n, -1)))
        return omega[:, 0] if filter_factors.ndim == y.ndim == 1 else omega

    def compute_validation_errors(self, mus: Tensor, Y: Tensor, K_val: Tensor, Y_val: Tensor) -> Tensor:
        """Return the mean squared error of ridge regression on a validation set, for each of `mus`.

        Parameters
        ----------
        mus : Tensor of shape (p,)
            The p values of the ridge penalty μ.
        Y : Tensor of shape (n, t)
            The t training target vectors.
        K_val : Tensor of shape (k, n)
            The kernel h(X_val, X) between the k validation points and the training points.
        Y_val : Tensor of shape (k, t)
            The validation targets.

        Returns
        -------
        Tensor of shape (p, t)
            The errors. `mus[errors.argmin(0)]` is the selected μ for each target vector.
        """
        features, filter_factors = self.project_targets(K_val.T).T, self.compute_ridge_filter(mus)
        return compute_squared_errors(features, filter_factors, self.project_targets(Y), Y_val) / len(K_val)

    def compute_loo_errors(self, mus: Tensor, Y: Tensor) -> Tensor:
        """Return the exact leave-one-out mean squared error of ridge regression, for each of `mus`.

        Parameters
        ----------
        mus : Tensor of shape (p,)
            The p values of the ridge penalty μ.
        Y : Tensor of shape (n, t)
            The t target vectors.

        Returns
        -------
        Tensor of shape (p, t)
            The errors. `mus[errors.argmin(0)]` is the selected μ for each target vector.
        """
        errors = [residuals.square().mean(0) for residuals in self.compute_loo_residuals(mus, Y)]
        return torch.stack(errors, dim=1)

    def compute_loo_residuals(self, mus: Tensor, Y: Tensor) -> Iterator[Tensor]:
        """Yield the leave-one-out residuals of ridge regression for each column y of `Y`.

        The training residuals are U y, with U = V diag(μ / (λ + μ)) Vᵀ. The residual at point i of the fit
        without point i is (U y)ᵢ / Uᵢᵢ.

        Parameters
        ----------
        mus : Tensor of shape (p,)
            The p values of the ridge penalty μ. A value of 0 means the limit μ → 0.
        Y : Tensor of shape (n, t)
            The t target vectors.

        Yields
        ------
        Tensor of shape (n, p)
            The residuals of one target vector, with a column for each μ.
        """
        eigenvalues, mus = self.broadcast_with(mus.clamp(min=1e-100))
        residual_factors = mus / (eigenvalues + mus)
        V = self._threshold_null_space()
        diagonal = matmul(V.square(), residual_factors)
        for components in matmul(Y.T, V):
            yield matmul(V, residual_factors * components[:, None]) / diagonal

    def _threshold_null_space(self) -> Tensor:
        """Return V, with each row's null-space entries set to 0 if they are only rounding error.

        As μ → 0, such entries would dominate that row of the residual matrix U.
        """
        nullity = len(self.eigenvalues) - self.rank
        if nullity == 0:
            return self.eigenvectors
        V = self.eigenvectors.clone()
        null_space = V[:, :nullity]
        null_space[null_space.norm(dim=1) ** 2 < _EPSILON] = 0
        return V


def solve_ridge_cholesky(gram: Tensor, y: Tensor, mu: float, *, semidefinite: bool = False) -> Tensor | None:
    """Return (H + μI)⁻¹ y by Cholesky factorization, which is several times faster than a `Spectrum`.

    Return None if `mu` is too small to dominate rounding error, or if `gram` may be indefinite. The test for
    indefiniteness doubles the cost, so it is skipped if `gram` is known to be `semidefinite`.
    """
    if mu <= 1e-8 * gram.trace():
        return None
    norm_lower_bound = max(gram.diagonal().max().item(), gram.sum().item() / len(gram))
    if not semidefinite and compute_shifted_cholesky(gram, _PSD_TOLERANCE * norm_lower_bound) is None:
        return None
    L = compute_shifted_cholesky(gram, mu)
    if L is None:
        return None
    z = torch.linalg.solve_triangular(L, y.reshape(len(y), -1), upper=False)
    return torch.linalg.solve_triangular(L.T, z, upper=True).reshape(y.shape)


def compute_shifted_cholesky(gram: Tensor, mu: float) -> Tensor | None:
    """Return the lower triangular L with L Lᵀ = `gram` + `mu` I, or None if that is not positive definite."""
    require_memory(2 * 8 * gram.numel(), f"solving {len(gram):,} linear equations", gram.device)
    shifted = gram.clone()
    shifted.diagonal().add_(mu)
    L, error_code = torch.linalg.cholesky_ex(shifted.T)
    return None if error_code else L
