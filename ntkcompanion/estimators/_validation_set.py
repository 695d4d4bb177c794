"""Checks that X_val and y_val are in the same units as X and y.

A `Pipeline` or a `TransformedTargetRegressor` can transform the training data and pass the validation data on
unchanged. Model selection on such data is meaningless, so `fit` raises an error.
"""

import math

import numpy as np
from scipy.stats import ks_2samp

from ..exceptions import InputError

_MAX_COMPARED_ROWS = 1000
_MIN_VALIDATION_ROWS = 5
_MIN_DISTRIBUTION_DISTANCE = 0.2  # Kolmogorov-Smirnov statistic
_CRITICAL_VALUE = 2.0  # of that statistic over √(1/n + 1/k): p < 0.001
_SCALER_TOLERANCE = 1e-5
_CV_HINT = "append the validation rows to X and y, and select them with cv"


def check_validation_features(X: np.ndarray, X_val: np.ndarray) -> None:
    """Raise `InputError` if `X_val`, (k, ...), appears to lack a transformation applied to `X`, (n, ...)."""
    X, X_val = X.reshape(len(X), -1), X_val.reshape(len(X_val), -1)
    reason = _describe_range_mismatch(X, X_val) or _describe_scaler_mismatch(X, X_val)
    if reason:
        raise InputError(
            f"X_val is not on the scale of X: {reason}. If a pipeline transforms X, set its "
            f"transform_input=['X_val'], with metadata routing enabled. Otherwise {_CV_HINT}"
        )


def check_validation_targets(Y: np.ndarray, Y_val: np.ndarray) -> None:
    """Raise `InputError` if `Y_val`, (k, t), appears to lack a transformation applied to `Y`, (n, t)."""
    if reason := _describe_range_mismatch(Y, Y_val):
        raise InputError(
            f"y_val is not on the scale of y: {reason}. TransformedTargetRegressor transforms y but not "
            f"y_val; {_CV_HINT}"
        )


def _describe_range_mismatch(training: np.ndarray, validation: np.ndarray) -> str | None:
    """Describe a column in which most `validation` values exceed the `training` range by over its width."""
    if min(len(training), len(validation)) < _MIN_VALIDATION_ROWS:
        return None
    minimum, maximum = training.min(0).astype(float), training.max(0).astype(float)
    width = maximum - minimum
    outside_fractions = ((validation < minimum - width) | (validation > maximum + width)).mean(0)
    outside_fractions[width == 0] = 0
    column = outside_fractions.argmax()
    if outside_fractions[column] <= 0.5:
        return None
    return (
        f"{outside_fractions[column]:.0%} of its values in column {column} are far outside the training range"
    )


def _describe_scaler_mismatch(training: np.ndarray, validation: np.ndarray) -> str | None:
    """Describe the mismatch if `training` is centered or spans [0, 1], and `validation` mostly differs."""
    minimum, maximum = training.min(0).astype(float), training.max(0).astype(float)
    tolerance = _SCALER_TOLERANCE * (maximum - minimum)
    is_centered = np.abs(training.mean(0, dtype=float)) < tolerance
    is_unit_range = np.abs(minimum) + np.abs(maximum - 1) < tolerance
    if not (is_centered | is_unit_range)[maximum > minimum].all():
        return None
    training, validation = (
        rows[:: math.ceil(len(rows) / _MAX_COMPARED_ROWS), maximum > minimum].astype(float)
        for rows in (training, validation)
    )
    threshold = _CRITICAL_VALUE * math.sqrt(1 / len(training) + 1 / len(validation))
    if threshold >= 1 or training.shape[1] < 2:  # a single column that differs may be a trend in time
        return None
    distances = ks_2samp(training, validation, method="asymp").statistic
    mismatch_count = np.count_nonzero(distances > max(threshold, _MIN_DISTRIBUTION_DISTANCE))
    if 2 * mismatch_count <= len(distances):
        return None
    return f"X is a scaler's output, and {mismatch_count} of {len(distances)} columns differ in distribution"
