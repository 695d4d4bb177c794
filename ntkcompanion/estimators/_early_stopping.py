"""Kernel regression by gradient descent with early stopping."""

import math
from typing import Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from torch import Tensor

from .._utils.validation import require_choice, require_count, require_nonnegative, require_positive
from ..exceptions import InputError
from ..kernels._shallow import ntk
from ..regression._problem import Problem
from ..regression._spectrum import Spectrum
from ..regression._tuning import compute_loo_errors, estimate_rkhs_norm, make_mu_grid
from ..stopping import (
    UPDATES,
    compute_descent_filter,
    compute_step_size_limit,
    compute_stopping_time,
    make_step_grid,
)
from ._base import reset_on_fit
from ._expansion import KernelArgument
from ._kernel_machine import KernelMachine, Splits
from ._training_set import TrainingSet, WeightedRows
from ._validation import Centers, Data, RandomState


class NTKEarlyStopping(MultiOutputMixin, RegressorMixin, KernelMachine):
    """Kernel regression by gradient descent with early stopping, computed in closed form.

    The model is f(x) = h(x, X) ω, after a number of these updates from ω = 0, where H = h(X, X):

        "raskutti"   ω ← ω − η (Hω − y) / n
        "D.19"       ω ← ω − η (H²ω − Hy)

    The step count is `steps` if that is set, or the stopping time k* of rule (4.2) in Hu et al. if `sigma` is
    set. By default each target gets the step count with the minimum validation error.

    Parameters
    ----------
    sigma : float, default=None
        The standard deviation σ of the noise, in y's units, for rule (4.2). The rule assumes a target
        function of RKHS norm 1, so it is applied to σ / `norm`.
    steps : int, default=None
        A fixed number of steps. Mutually exclusive with `sigma`.
    eta : float, default=None
        The step size η. None is 1/20 of the maximum stable step size.
    update : {"raskutti", "D.19"}, default="raskutti"
        The update that rule (4.2) was derived for, or the paper's equation (D.19).
    norm : float, default=None
        The RKHS norm of the target function, in y's units. Requires `sigma`. None estimates it by ridge
        regression if `standardize`, and is otherwise 1, as in the paper.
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
        The cross-validation that selects the step count. None uses the validation set if `fit` receives one,
        and otherwise leave-one-out cross-validation.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed for selecting the Nyström centers and the leave-one-out subsample.
    device : str, default="cpu"
        The torch device: "cpu", "cuda", "cuda:INDEX", or "auto" for a GPU if one is available.

    Attributes
    ----------
    steps_ : float or ndarray of shape (t,)
        The step count of each of the t targets. It is infinite if `sigma` is 0.
    eta_ : float
        The step size.
    step_grid_ : ndarray of shape (p,)
        The p candidate step counts. Set only after a search.
    validation_errors_ : ndarray of shape (p,) or (p, t)
        The mean squared validation error of each candidate, in y's units. Set only after a search.
    sigma_ : float or ndarray of shape (t,)
        The noise standard deviation in rule (4.2). Set only if `sigma` is set.
    norm_ : float or ndarray of shape (t,)
        The RKHS norm in rule (4.2). Set only if `sigma` is set.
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
    Rule (4.2) stops earlier at a higher noise level.

    >>> import numpy as np
    >>> from ntkcompanion import NTKEarlyStopping
    >>> X = np.linspace(-3, 3, 100)[:, None]
    >>> y = np.sin(X[:, 0]) + 0.1 * np.random.default_rng(0).normal(size=100)
    >>> [NTKEarlyStopping(sigma, norm=5).fit(X, y).steps_ for sigma in (0.1, 1.0)]
    [2434.0, 96.0]
    >>> round(NTKEarlyStopping().fit(X, y).score(X, np.sin(X[:, 0])), 3)
    0.996
    """

    def __init__(
        self,
        sigma: float | None = None,
        *,
        steps: int | None = None,
        eta: float | None = None,
        update: str = "raskutti",
        norm: float | None = None,
        kernel: KernelArgument = ntk,
        standardize: bool = True,
        centers: Centers = None,
        cv: Splits = None,
        random_state: RandomState = 0,
        device: str = "cpu",
    ) -> None:
        self.sigma = sigma
        self.steps = steps
        self.eta = eta
        self.update = update
        self.norm = norm
        self.kernel = kernel
        self.standardize = standardize
        self.centers = centers
        self.cv = cv
        self.random_state = random_state
        self.device = device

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
        """Determine the step count, and compute the coefficients after that many steps.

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
            The validation points on which the step count is selected. Requires `cv` to be None.
        y_val : array-like of shape (k,) or (k, t), default=None
            The targets of `X_val`.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._validate_hyperparameters()
        training = self._make_training_set(X, y, sample_weight)
        validation = self._make_validation_set(training.rows, X_val, y_val)
        problem = self._diagonalize_problem(training)
        max_eta = compute_step_size_limit(problem.spectrum, self.update)
        self.eta_ = self.eta or (max_eta / 20 if math.isfinite(max_eta) else 1.0)

        if self.steps is not None:
            steps = np.full(problem.components.shape[1], float(self.steps))
        elif self.sigma is not None:
            steps = self._apply_stopping_rule(problem, self.sigma)
        else:
            steps = self._search_step_counts(problem, training, validation)
        self.steps_ = self._squeeze_single_target(steps)
        filter_factors = compute_descent_filter(
            problem.spectrum, self.eta_, problem.components.new_tensor(steps), self.update
        )
        self._set_coefficients(problem.compute_coefficients(filter_factors))
        return self

    def predict(self, X: Data) -> np.ndarray:
        """Predict the targets of `X`.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (k, d)
            The k points. With kernel="precomputed", their kernel values at the n training points, (k, n).

        Returns
        -------
        ndarray of shape (k,) or (k, t)
            The float64 predictions.
        """
        return self._compute_predictions(self._validate_features(X))

    def _validate_hyperparameters(self) -> None:
        require_choice("update", self.update, UPDATES)
        if self.eta is not None:
            require_positive(eta=self.eta)
        if self.steps is not None:
            require_count(0, steps=self.steps)
        if self.sigma is not None:
            require_nonnegative(sigma=self.sigma)
            if self.steps is not None:
                raise InputError(
                    f"steps={self.steps} and sigma={self.sigma} are mutually exclusive, "
                    "since sigma determines the step count by rule (4.2); set one to None"
                )
        if self.norm is not None:
            require_positive(norm=self.norm)
            if self.sigma is None:
                raise InputError(f"norm={self.norm} requires sigma for rule (4.2); set sigma, or norm=None")

    def _apply_stopping_rule(self, problem: Problem, sigma: float) -> np.ndarray:
        """Set `sigma_` and `norm_`, and return each target's stopping time by rule (4.2) at noise `sigma`."""
        scale = self.y_scaling_.scale
        if self.norm is None and self.standardize:
            norms = estimate_rkhs_norm(problem).cpu().numpy() * scale
        else:
            norms = np.full(len(scale), float(self.norm or 1))
        self.sigma_ = self._squeeze_single_target(np.full(len(scale), float(sigma)))
        self.norm_ = self._squeeze_single_target(norms)
        return np.array(
            [
                compute_stopping_time(problem.spectrum, sigma / norm, self.eta_) if norm else 0.0
                for norm in norms
            ]
        )

    def _search_step_counts(
        self, problem: Problem, training: TrainingSet, validation: WeightedRows | None
    ) -> np.ndarray:
        """Set `step_grid_` and `validation_errors_`, and return each target's step count of minimum error."""
        if (rank := problem.spectrum.rank) == 0:
            return np.zeros(problem.components.shape[1])
        # The grid resolves eigenvalues down to ridge's minimum μ, or to the minimum non-zero eigenvalue.
        min_eigenvalue = max(problem.spectrum.eigenvalues[-rank].item(), make_mu_grid(problem)[0].item())
        grid = make_step_grid(problem.spectrum, self.eta_, min_eigenvalue, self.update)

        def compute_filters(spectrum: Spectrum) -> Tensor:
            return compute_descent_filter(spectrum, self.eta_, grid, self.update)

        errors = self._compute_held_out_errors(compute_filters, problem, training, validation)
        if errors is None:
            errors = compute_loo_errors(problem, compute_filters, min_eigenvalue)
        self.step_grid_ = grid.cpu().numpy()
        self._set_validation_errors(errors)
        return self.step_grid_[errors.argmin(0).cpu().numpy()]
