"""The base class of all estimators, which standardizes X and y, and the decorator of their `fit` methods."""

import functools
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from .._migrations import Migratable
from .._utils.validation import require_choice
from ._scaling import Scaling

_Estimator = TypeVar("_Estimator", bound=BaseEstimator)
_Arguments = ParamSpec("_Arguments")


class StandardizingEstimator(Migratable, BaseEstimator):
    """Base class that standardizes X and y if `standardize` is true, and otherwise applies the identity."""

    standardize: bool

    # scikit-learn's HTML display omits the parameter descriptions unless the class has a documentation link.
    _doc_link_module = "ntkcompanion"
    _doc_link_template = "https://arxiv.org/abs/2007.02486"

    def _fit_x_scaling(self, X: np.ndarray, Y: np.ndarray, weights: np.ndarray | None = None) -> Scaling:
        return Scaling.from_features(X, weights, Y) if self.standardize else Scaling.make_identity(X.shape[1])

    def _standardize_targets(self, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Fit `y_scaling_` to `y`, (n,) or (n, t), and return the standardized targets, (n, t)."""
        require_choice("standardize", self.standardize, (True, False))
        Y = y.reshape(len(y), -1)
        self.target_shape_ = y.shape[1:]
        self.y_scaling_ = (
            Scaling.from_targets(Y, weights) if self.standardize else Scaling.make_identity(Y.shape[1])
        )
        return self.y_scaling_.transform(Y)

    def _unstandardize_targets(self, Y: np.ndarray) -> np.ndarray:
        """Convert the standardized targets `Y`, (k, t), to the units and shape of y."""
        return self.y_scaling_.inverse_transform(Y).reshape(len(Y), *self.target_shape_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def reset_on_fit(
    fit: Callable[Concatenate[_Estimator, _Arguments], _Estimator],
) -> Callable[Concatenate[_Estimator, _Arguments], _Estimator]:
    """Wrap `fit` so that it deletes all fitted attributes before it runs, and again if it raises."""

    @functools.wraps(fit)
    def reset_and_fit(self: _Estimator, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Estimator:
        _delete_fitted_attributes(self)
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            _delete_fitted_attributes(self)
            raise

    return reset_and_fit


def _delete_fitted_attributes(estimator: BaseEstimator) -> None:
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)
