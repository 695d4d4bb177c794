"""Argument validation by scikit-learn's conventions, with errors that name the invalid argument."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import TypeAlias

import numpy as np
import scipy.sparse
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from .._utils.devices import require_memory
from .._utils.validation import require_count
from ..exceptions import InputError

Data: TypeAlias = ArrayLike | torch.Tensor | scipy.sparse.sparray | scipy.sparse.spmatrix
Centers: TypeAlias = int | ArrayLike | None
RandomState = int | np.random.RandomState | np.random.Generator | None


def validate_features(
    estimator: BaseEstimator, X: Data, name: str = "X", *, reset: bool, allow_nd: bool = False
) -> np.ndarray:
    """Return `X` as a finite numeric array of shape (n, d), or (n, ...) if `allow_nd`.

    With `reset`, record its columns on `estimator`. Otherwise `estimator` must be fitted to these columns.
    """
    if not reset:
        check_is_fitted(estimator)
    with wrap_validation_errors(name):
        return validate_data(estimator, _to_dense(name, X), reset=reset, allow_nd=allow_nd)


def validate_targets(
    y: Data | None, X: np.ndarray, name: str = "y", dtype: type | None = np.float64
) -> np.ndarray:
    """Return `y` as a finite array of `dtype`, (n,) or (n, t), with one row for each row of `X`."""
    if y is None:  # scikit-learn's estimator checks match this message
        raise InputError(f"fit requires {name} to be passed, but the target {name} is None")
    with wrap_validation_errors(name):
        array = check_array(_to_dense(name, y), dtype=dtype, ensure_2d=False, input_name=name)
    if len(array) != len(X):
        x_name = "X_val" if name == "y_val" else "X"
        raise InputError(f"{name} has {len(array)} rows but {x_name} has {len(X)}; the counts must be equal")
    return array


def validate_single_target(y: Data | None, X: np.ndarray) -> np.ndarray:
    """Return `y` as a finite float64 array of shape (n,), with one value for each row of `X`."""
    array = validate_targets(y, X)
    with wrap_validation_errors("y"):
        return column_or_1d(array, warn=True)


def validate_class_labels(y: Data | None, X: np.ndarray, name: str = "y") -> np.ndarray:
    """Return `y` as an array of shape (n,), with one class label for each row of `X`."""
    array = validate_targets(y, X, name, dtype=None)
    with wrap_validation_errors(name):
        array = column_or_1d(array, warn=True)
        check_classification_targets(array)
    return array


def validate_sample_weight(sample_weight: Data | None, X: np.ndarray) -> np.ndarray:
    """Return a float64 copy of `sample_weight`, with one weight for each row of `X`; None gives ones."""
    if sample_weight is None:
        return np.ones(len(X))
    if np.isscalar(sample_weight):
        sample_weight = np.full(len(X), sample_weight)
    weights = validate_targets(sample_weight, X, "sample_weight")
    if weights.ndim != 1:
        raise InputError(f"sample_weight must have shape {(len(X),)}, not {weights.shape}")
    if weights.min() < 0 or weights.max() == 0:
        raise InputError(
            "sample_weight must be non-negative with at least one non-zero weight, "
            f"but its range is [{weights.min():g}, {weights.max():g}]"
        )
    return weights.copy()


def validate_centers(centers: Centers, row_count: int) -> int | np.ndarray | None:
    """Return `centers` as None, a positive count, or a new array of distinct ascending row indices."""
    if centers is None:
        return None
    with wrap_validation_errors("centers"):
        indices = np.asarray(centers)
    if indices.ndim == 0:
        require_count(centers=centers)
        return int(indices)
    if indices.ndim != 1 or indices.size == 0 or indices.dtype.kind not in "iu":
        raise InputError(
            "centers must be a count or a non-empty 1-dimensional array of integer row indices, "
            f"not an array of shape {indices.shape} and dtype {indices.dtype}"
        )
    if indices.min() < 0 or indices.max() >= row_count:
        raise InputError(
            f"centers has row indices from {indices.min()} to {indices.max()}; "
            f"expected indices from 0 to {row_count - 1}, since X has {row_count} rows"
        )
    return np.unique(indices).astype(np.intp)


def resolve_seed(random_state: RandomState) -> int:
    """Return `random_state` if it is an integer, or else draw a seed from it; None is the global RNG."""
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31 - 1))
    if not isinstance(random_state, Integral):
        raise InputError(f"random_state must be an integer, a NumPy generator or None, not {random_state!r}")
    require_count(0, random_state=random_state)
    return int(random_state)


def _to_dense(name: str, values: Data) -> ArrayLike:
    """Convert `values` to an array if it is a tensor or a sparse matrix; otherwise return it unchanged."""
    if isinstance(values, torch.Tensor):
        tensor = values.detach().cpu().to_dense()
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if isinstance(values, scipy.sparse.sparray | scipy.sparse.spmatrix):
        byte_count = np.prod(values.shape, dtype=float) * values.dtype.itemsize
        require_memory(byte_count, f"a dense copy of the sparse {name}", torch.device("cpu"))
        return values.toarray()
    return values


@contextmanager
def wrap_validation_errors(name: str) -> Iterator[None]:
    """Re-raise scikit-learn's and NumPy's validation errors as an `InputError` for the argument `name`."""
    try:
        yield
    except (ValueError, np.exceptions.DTypePromotionError) as error:
        raise InputError(f"{name} is invalid: {error}") from None
