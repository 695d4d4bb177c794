"""Classification by kernel ridge regression on one-vs-rest targets."""

from typing import Self

import numpy as np
from sklearn.base import ClassifierMixin

from ..exceptions import InputError
from ._base import reset_on_fit
from ._ridge import BaseKernelRidge
from ._validation import Data, validate_class_labels


class NTKClassifier(ClassifierMixin, BaseKernelRidge):
    """Kernel ridge classifier: equation (3.4) of Hu et al., with the class labels encoded as ±1 targets.

    Two classes give one target, whose predicted sign determines the class, as in the paper's MNIST
    experiment. With c > 2 classes there are c one-vs-rest targets, and the maximum prediction determines it.

    Parameters
    ----------
    mu : float or array-like of shape (p,), default=None
        The regularization parameter μ ≥ 0 of all classes. From a grid of p values, the one with the minimum
        total squared validation error is selected. None is a grid of 51 values over ten decades.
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
        The cross-validation that selects μ from a grid; an integer gives stratified folds. None uses the
        validation set if `fit` receives one, and otherwise exact leave-one-out cross-validation.
    random_state : int, numpy.random.Generator, numpy.random.RandomState or None, default=0
        The seed for selecting the Nyström centers and the leave-one-out subsample.
    device : str, default="cpu"
        The torch device: "cpu", "cuda", "cuda:INDEX", or "auto" for a GPU if one is available.

    Attributes
    ----------
    classes_ : ndarray of shape (c,)
        The sorted class labels.
    mu_ : float
        The μ of the fit.
    mus_ : ndarray of shape (p,)
        The grid of μ. Set only after a search.
    validation_errors_ : ndarray of shape (p,)
        The mean squared validation error of each value in `mus_`, summed over the ±1 targets. Set only after
        a search.
    dual_coef_ : ndarray of shape (m,) or (m, c)
        The coefficients ω of the m centers.
    intercept_ : float or ndarray of shape (c,)
        The weighted mean of each ±1 target if `standardize`, and otherwise 0.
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
    >>> from sklearn.datasets import load_iris
    >>> from ntkcompanion import NTKClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = NTKClassifier().fit(X[::2], y[::2])
    >>> model.predict(X[[1, 51, 101]]).tolist()
    [0, 1, 2]
    >>> round(model.score(X[1::2], y[1::2]), 2)
    0.96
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
        """Encode the class labels as ±1 targets, and fit kernel ridge regression to them.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (n, d)
            The n training points. A custom kernel also accepts shape (n, ...), and kernel="precomputed"
            requires the Gram matrix, (n, n).
        y : array-like of shape (n,)
            The class labels, such as integers or strings.
        sample_weight : array-like of shape (n,), default=None
            The non-negative weight of each row's squared error. None gives equal weights of 1.
        X_val : array-like of shape (k, d), default=None
            The validation points on which μ is selected. Requires `cv` to be None.
        y_val : array-like of shape (k,), default=None
            The class labels of `X_val`.

        Returns
        -------
        self
            The fitted estimator.
        """
        training = self._make_training_set(X, y, sample_weight)
        self._fit_ridge(training, self._make_validation_set(training.rows, X_val, y_val))
        return self

    def decision_function(self, X: Data) -> np.ndarray:
        """Predict the ±1 targets of `X`, which are not probabilities.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (k, d)
            The k points. With kernel="precomputed", their kernel values at the n training points, (k, n).

        Returns
        -------
        ndarray of shape (k,) or (k, c)
            For two classes, one score that is positive for `classes_[1]`. Otherwise one score for each class.
        """
        return self._compute_predictions(self._validate_features(X))

    def predict(self, X: Data) -> np.ndarray:
        """Predict the class labels of `X`.

        Parameters
        ----------
        X : array-like, tensor or sparse matrix of shape (k, d)
            The k points. With kernel="precomputed", their kernel values at the n training points, (k, n).

        Returns
        -------
        ndarray of shape (k,)
            The class label of each point.
        """
        scores = self.decision_function(X)
        class_indices = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)
        return self.classes_[class_indices]

    def _encode_targets(self, y: Data | None, X: np.ndarray, name: str) -> np.ndarray:
        labels = validate_class_labels(y, X, name)
        if name == "y":
            self.classes_ = np.unique(labels)
        elif not np.isin(labels, self.classes_).any():
            raise InputError(f"{name} has classes {np.unique(labels)}; expected some of y's, {self.classes_}")
        targets = np.where(labels[:, None] == self.classes_, 1.0, -1.0)
        return targets[:, 1] if len(self.classes_) == 2 else targets

    def _get_splitter_targets(self, Y: np.ndarray) -> np.ndarray:
        """Return the class index of each row of `Y`, so that an integer `cv` gives stratified folds."""
        return np.unique(Y, axis=0, return_inverse=True)[1].ravel()

    def _select_mu(self, errors: np.ndarray) -> float:
        self.validation_errors_ = errors @ self.y_scaling_.scale**2
        return self.mus_[self.validation_errors_.argmin()].item()
