"""Kernel ridge regression with the NTK or a custom kernel."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from torch import Tensor

from .._utils.devices import require_memory
from .._utils.validation import as_tensor, require_nonnegative
from ..exceptions import InputError
from ..kernels._shallow import ntk
from ..regression._noise_scale import fit_exact_noise_scale, fit_nystrom_noise_scales
from ..regression._nystrom import NystromProblem
from ..regression._posterior import Posterior
from ..regression._problem import Problem, apply_weights, compute_weighted_gram
from ..regression._spectrum import solve_ridge_cholesky
from ..regression._tuning import compute_ridge_loo_errors, make_mu_grid
from ._base import reset_on_fit
from ._expansion import KernelArgument, is_default_kernel
from ._kernel_machine import KernelMachine, Splits
from ._training_set import TrainingSet, WeightedRows
from ._validation import Centers, Data, RandomState

_EXTRAPOLATION_FACTOR = 2.0  # outside the data, the fit of a linear target can lose over half of its slope

PosteriorFunction = Callable[[Posterior, Tensor, Tensor], np.ndarray]  # of h(x, centers) and h(x, x)


class BaseKernelRidge(KernelMachine):
    """Base class that solves kernel ridge regression for a fixed `mu`, or selects `mu` from a grid."""

    def __init__(
        self,
        mu: float | ArrayLike | None = None,
        *,
        kernel: KernelArgument = ntk,
        standardize: bool = True,
        centers: Centers = None,
        cv: Splits = None,
        random_state: RandomState = 0,
        device: str = "cpu",
    ) -> None:
        self.mu = mu
        self.kernel = kernel
        self.standardize = standardize
        self.centers = centers
        self.cv = cv
        self.random_state = random_state
        self.device = device

    def _fit_ridge(self, training: TrainingSet, validation: WeightedRows | None) -> Problem | None:
        """Fit `training`, and return the diagonalized problem, or None if a Cholesky solve sufficed."""
        mus = None if self.mu is None else as_tensor("mu", self.mu, (0, 1), training.device)
        if mus is not None:
            require_nonnegative(mu=mus.min().item())
            if mus.ndim == 0:
                return self._fit_fixed_mu(mus.item(), training)

        problem = self._diagonalize_problem(training)
        grid = make_mu_grid(problem) if mus is None else mus
        errors = self._compute_held_out_errors(
            lambda spectrum: spectrum.compute_ridge_filter(grid), problem, training, validation
        )
        if errors is None:
            errors = compute_ridge_loo_errors(problem, grid)
        self.mus_ = grid.cpu().numpy().copy()
        self._set_validation_errors(errors)
        self.mu_ = self._select_mu(errors.cpu().numpy())
        filter_factors = problem.spectrum.compute_ridge_filter(grid.new_tensor(np.atleast_1d(self.mu_)))
        self._set_coefficients(problem.compute_coefficients(filter_factors))
        return problem

    def _select_mu(self, errors: np.ndarray) -> float | np.ndarray:
        """Return, for each target, the value in `mus_` that minimizes the standardized `errors`, (p, t)."""
        return self._squeeze_single_target(self.mus_[errors.argmin(0)])

    def _fit_fixed_mu(self, mu: float, training: TrainingSet) -> Problem | None:
        self.mu_ = mu
        if training.is_exact and mu > 0 and self._try_cholesky_fit(mu, training):
            return None
        problem = self._diagonalize_problem(training)
        filter_factors = problem.spectrum.compute_ridge_filter(mu)[:, None]
        self._set_coefficients(problem.compute_coefficients(filter_factors))
        return problem

    def _try_cholesky_fit(self, mu: float, training: TrainingSet) -> bool:
        """Solve ω = √W (√W H √W + `mu` I)⁻¹ √W y by Cholesky factorization; return whether it succeeded."""
        training.require_memory(matrix_count=3)
        self.expansion_ = training.make_expansion()
        gram, Y, weights = training.make_gram_block(self.expansion_)
        solution = solve_ridge_cholesky(
            compute_weighted_gram(gram, weights),
            apply_weights(Y, weights),
            mu,
            semidefinite=is_default_kernel(self.kernel),
        )
        if solution is None:
            return False
        self.rank_ = len(gram)
        self._set_coefficients(apply_weights(solution, weights))
        return True


class NTKRidge(MultiOutputMixin, RegressorMixin, BaseKernelRidge):
    """Kernel ridge regression with the neural tangent kernel or a custom kernel.

    The model is equation (3.4) of Hu et al., where H = h(X, X) is the Gram matrix:

        f(x) = h(x, X) ω,    ω = (H + μI)⁻¹ y

    Parameters
    ----------
    mu : float or array-like of shape (p,), default=None
        The regularization parameter μ ≥ 0, which is added to the Gram matrix unscaled; 0 gives the
        minimum-norm interpolant. From a grid of p values, each target gets the one with the minimum
        validation error. None is a grid of 51 values over ten decades.
    kernel : callable or "precomputed", default=ntk
        A positive semi-definite kernel h, which maps arrays of n and k points to an (n, k) matrix. With
        "precomputed", X is the matrix of kernel values between its points and the training points.
    standardize : bool, default=True
        Whether to center and scale the targets and, for the default kernel only, to standardize X and append
        a bias column. False gives the paper's equations on the raw data.
    centers : int or array-like of int, default=None
        The number m of Nyström centers, or their row indices, for large n. All rows contribute to the fit.
        None uses every row as a center, which gives the exact solution.
    cv : int, cross-validation splitter or iterable of splits, default=None
        The cross-validation that selects μ from a grid. None uses the validation set if `fit` receives one,
        and otherwise exact leave-one-out cross-validation.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed for selecting the Nyström centers and the leave-one-out subsample.
    device : str, default="cpu"
        The torch device: "cpu", "cuda", "cuda:INDEX", or "auto" for a GPU if one is available.

    Attributes
    ----------
    mu_ : float or ndarray of shape (t,)
        The μ of the fit. After a search on 2-dimensional y, one for each of the t targets.
    mus_ : ndarray of shape (p,)
        The grid of μ. Set only after a search.
    validation_errors_ : ndarray of shape (p,) or (p, t)
        The mean squared validation error of each value in `mus_`, in y's units. Set only after a search.
    dual_coef_ : ndarray of shape (m,) or (m, t)
        The coefficients ω of the m centers.
    intercept_ : float or ndarray of shape (t,)
        The weighted mean of y if `standardize`, and otherwise 0.
    support_ : ndarray of shape (m,)
        The row indices of the m centers in the training data.
    rank_ : int
        The numerical rank of the kernel matrix: the number of eigenvectors that the fit can use.
    n_duplicates_ : int
        The number of training rows that were merged into an equal row.
    n_features_in_ : int
        The number of columns of X in `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> from ntkcompanion import NTKRidge
    >>> X = np.linspace(-3, 3, 100)[:, None]
    >>> y = np.sin(X[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=100)
    >>> model = NTKRidge().fit(X, y)
    >>> model.predict([[1.5]]).round(1).tolist()
    [1.0]
    >>> np.ravel(model.predict_interval([[1.5]], level=0.9)).round(1).tolist()
    [0.9, 1.2]
    """

    @reset_on_fit
    def fit(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        X_val: Data | None = None,
        y_val: Data | None = None,
    ) -> Self:
        """Fit the coefficients, and select μ unless `mu` is a scalar.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (n, d)
            The n training points. A custom kernel also accepts shape (n, ...), and kernel="precomputed"
            requires the Gram matrix, (n, n).
        y : array-like of shape (n,) or (n, t)
            The targets. Each of t columns is fitted separately.
        sample_weight : array-like of shape (n,), default=None
            The non-negative weight of each row's squared error. None gives equal weights of 1.
        X_val : array-like of shape (k, d), default=None
            The validation points on which μ is selected. Requires `cv` to be None.
        y_val : array-like of shape (k,) or (k, t), default=None
            The targets of `X_val`.

        Returns
        -------
        self
            The fitted estimator.
        """
        training = self._make_training_set(X, y, sample_weight)
        problem = self._fit_ridge(training, self._make_validation_set(training.rows, X_val, y_val))
        if isinstance(problem, NystromProblem):
            loo_rows = training.sample_loo_rows()
            prior_variances = self.expansion_.compute_diagonal(loo_rows.X[loo_rows.indices])
            weights = loo_rows.get_observation_weights()
            posteriors = [
                replace(problem.compute_posterior(mu, columns, prior_variances), weights=weights)
                for mu, columns in self._group_targets_by_mu()
            ]
            self.posteriors_ = fit_nystrom_noise_scales(posteriors, problem)
        else:  # an exact posterior is as large as the Gram matrix, so it is computed on demand
            self.training_rows_ = replace(training.rows, X=np.empty(0))
            self.has_noise_scale_ = True  # False only in estimators that 0.3.0 fitted
        return self

    @overload
    def predict(self, X: Data, return_std: Literal[False] = False) -> np.ndarray: ...

    @overload
    def predict(self, X: Data, return_std: Literal[True]) -> tuple[np.ndarray, np.ndarray]: ...

    def predict(self, X: Data, return_std: bool = False) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Predict the targets of `X`, optionally with the posterior standard deviation.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (k, d)
            The k points. With kernel="precomputed", their kernel values at the n training points, (k, n).
        return_std : bool, default=False
            Whether to also return `std`. Requires a callable kernel.

        Returns
        -------
        mean : ndarray of shape (k,) or (k, t)
            The float64 predictions.
        std : ndarray of shape (k,) or (k, t)
            Only if `return_std`. The posterior standard deviation of f(x) for the Gaussian process with
            covariance h and noise variance μ, both in units of y's variance if `standardize`. It excludes
            the observation noise, which `predict_interval` includes.
        """
        X = self._validate_features(X)
        mean = self._compute_predictions(X)
        if not return_std:
            return mean
        variances = self._evaluate_posteriors(X, _predict_variances, with_noise_scale=False)
        std = np.sqrt(variances) * self.y_scaling_.scale
        scaling = self.expansion_.scaling
        if scaling is not None:  # a clipped row would get the variance at its clipping limit
            std[scaling.is_outside_domain(X) & scaling.is_clipped(X)] = np.inf
        return mean, std.reshape(mean.shape)

    def predict_interval(self, X: Data, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Compute prediction intervals that contain a new observation with probability `level`.

        The intervals are calibrated on the leave-one-out residuals. They widen where those are large, and
        away from the training data. With the default kernel and `standardize`, a row far outside a column's
        training range gets (−∞, ∞). The kernel must be callable.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (k, d)
            The k points.
        level : float, default=0.95
            The coverage probability, in (0, 1).

        Returns
        -------
        lower : ndarray of shape (k,) or (k, t)
            The lower bounds.
        upper : ndarray of shape (k,) or (k, t)
            The upper bounds.
        """
        if not isinstance(level, Real) or not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, not {level!r}")
        X = self._validate_features(X)
        mean = self._compute_predictions(X)
        scale = self.y_scaling_.scale
        predict_half_widths = partial(Posterior.predict_half_widths, level=level)
        half_widths = self._evaluate_posteriors(X, predict_half_widths, with_noise_scale=True)
        half_widths = (half_widths * np.where(scale > 0, scale, 1)).reshape(mean.shape)
        half_widths += self._compute_extrapolation_margins(X, mean)
        return mean - half_widths, mean + half_widths

    def _compute_extrapolation_margins(self, X: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Return the extra half-widths for rows of `X` outside the training range, where no residual exists.

        A margin is proportional to the change in the prediction `mean` from the boundary of that range. It is
        ∞ outside the scaling's domain.
        """
        margins, scaling = np.zeros_like(mean), self.expansion_.scaling
        if scaling is None:
            return margins
        X_clipped = X.clip(scaling.data_min, scaling.data_max)
        is_extrapolated = (X_clipped != X).any(1)
        if is_extrapolated.any():
            boundary_mean = self._compute_predictions(X_clipped[is_extrapolated])
            margins[is_extrapolated] = _EXTRAPOLATION_FACTOR * np.abs(mean[is_extrapolated] - boundary_mean)
        margins[scaling.is_outside_domain(X)] = np.inf
        return margins

    def _group_targets_by_mu(self) -> list[tuple[float, list[int]]]:
        """Return each distinct value of `mu_`, with the indices of the columns of y that use it."""
        mus = np.broadcast_to(self.mu_, len(self.y_scaling_.scale))
        return [(mu, np.flatnonzero(mus == mu).tolist()) for mu in np.unique(mus).tolist()]

    def _evaluate_posteriors(
        self, X: np.ndarray, evaluate_posterior: PosteriorFunction, *, with_noise_scale: bool
    ) -> np.ndarray:
        """Apply `evaluate_posterior` to each target's posterior at the rows of `X`, giving shape (k, t)."""
        expansion = self.expansion_
        blocks = [(rows, expansion.compute_diagonal(rows)) for rows in expansion.split_rows(X)]
        values = np.empty((len(X), len(self.y_scaling_.scale)))
        for index, (mu, columns) in enumerate(self._group_targets_by_mu()):
            if hasattr(self, "posteriors_"):
                posterior = self.posteriors_[index]
            else:
                posterior = self._compute_exact_posterior(mu, columns, with_noise_scale)
            values[:, columns] = np.vstack(
                [evaluate_posterior(posterior, expansion(rows), diagonal) for rows, diagonal in blocks]
            )
        return values

    def _compute_exact_posterior(self, mu: float, columns: list[int], with_noise_scale: bool) -> Posterior:
        if not hasattr(self, "training_rows_"):
            raise InputError(
                "return_std and predict_interval require the training targets, "
                "which version 0.1.0 did not store; refit the estimator"
            )
        n = len(self.support_)
        require_memory(4 * 8 * n**2, f"the posterior covariance of {n:,} points", self.expansion_.device)
        training = self.training_rows_.make_block(self.expansion_.compute_gram(), self.support_)
        posterior = Posterior.from_exact_fit(training._replace(Y=training.Y[:, columns]), mu)
        if not (with_noise_scale and self.has_noise_scale_):
            return posterior
        posterior = replace(posterior, weights=self.training_rows_.get_observation_weights())
        return fit_exact_noise_scale(posterior, training.K)


def _predict_variances(posterior: Posterior, K: Tensor, prior_variances: Tensor) -> np.ndarray:
    return posterior.compute_variance(K, prior_variances)[:, None].cpu().numpy()
