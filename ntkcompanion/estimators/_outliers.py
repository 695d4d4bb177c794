"""Clipping limits for the outliers of a feature column, such as a typing error or a sentinel value 9999.

One such value inflates the column's standard deviation, so that the kernel no longer resolves the other rows.
"""

import math

import numpy as np

_CORE_TAIL_FRACTION = 0.1  # of the distinct values, on each side of the core
_MIN_CONTINUOUS_VALUE_COUNT = 20
_DISCRETE_GAP_FACTOR = 5.0  # with fewer distinct values, the core width is uncertain and gaps are common
_TAIL_GAP_FACTOR = 0.3
_MARGIN = 0.15  # of the inliers' range, which keeps a clipped value distinct from every inlier
_MIN_SLOPE_T_STATISTIC = 3.0


def find_clipping_limits(
    X: np.ndarray, Y: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper limits, each (d,), for `X`, (n, d). Without outliers a limit is infinite.

    An outlier lies beyond a gap that is wider than the core, the central 80% of a column's distinct values.
    The gap threshold grows with the length of the preceding tail, so log-normal columns are rarely clipped.
    Outliers are not clipped if the targets `Y`, (n, t), confirm them.
    """
    units = np.abs(X).max(0)
    units[units == 0] = 1
    X = X / units
    X_sorted = np.sort(X, axis=0)
    minima, maxima = -_find_max_inliers(-X_sorted[::-1]), _find_max_inliers(X_sorted)
    lower, upper = np.full(len(units), -math.inf), np.full(len(units), math.inf)
    for index in np.flatnonzero((minima > X_sorted[0]) | (maxima < X_sorted[-1])):
        column, minimum, maximum = X[:, index], minima[index], maxima[index]
        margin = _MARGIN * (maximum - minimum)
        is_inlier = (minimum <= column) & (column <= maximum)
        if _should_clip(-column, margin - minimum, is_inlier, Y, weights):
            lower[index] = (minimum - margin) * units[index]
        if _should_clip(column, maximum + margin, is_inlier, Y, weights):
            upper[index] = (maximum + margin) * units[index]
    return lower, upper


def _find_max_inliers(X_sorted: np.ndarray) -> np.ndarray:
    """Return, for each column of `X_sorted`, the value before the first wide gap above its core.

    A column without such a gap gives its maximum.
    """
    gaps = np.diff(X_sorted, axis=0, append=X_sorted[-1:])
    ranks: np.ndarray = np.cumsum(gaps > 0, axis=0) - (gaps > 0)  # among the distinct values
    value_counts, columns = ranks[-1] + 1, np.arange(X_sorted.shape[1])
    tail_counts = np.maximum(1, np.floor(_CORE_TAIL_FRACTION * value_counts))
    core_min = X_sorted[(ranks >= tail_counts).argmax(0), columns]
    core_max = X_sorted[(ranks >= value_counts - 1 - tail_counts).argmax(0), columns]
    core_widths = np.where(value_counts >= 4, core_max - core_min, math.inf)
    gap_factors = np.where(value_counts >= _MIN_CONTINUOUS_VALUE_COUNT, 1, _DISCRETE_GAP_FACTOR)

    rows, columns = np.nonzero((gaps > gap_factors * core_widths) & (X_sorted >= core_max))
    values = X_sorted[rows, columns]
    with np.errstate(over="ignore"):
        tail_ratios = ((values - core_min[columns]) / core_widths[columns]) ** 2
    is_wide = gaps[rows, columns] > _TAIL_GAP_FACTOR * tail_ratios * core_widths[columns]
    max_inliers = X_sorted[-1].copy()
    np.minimum.at(max_inliers, columns[is_wide], values[is_wide])
    return max_inliers


def _should_clip(
    column: np.ndarray, limit: float, is_inlier: np.ndarray, Y: np.ndarray, weights: np.ndarray | None
) -> bool:
    """Return whether `column` has values above `limit` that no target in `Y` confirms.

    A target confirms them if it is extreme in those rows too, or if the inliers' regression line has a
    significant slope and predicts those rows better from their own values than from `limit`.
    """
    weights = np.ones(len(column)) if weights is None else weights
    is_outlier = column > limit
    if not is_outlier.any():
        return False
    x, inlier_Y, inlier_weights = column[is_inlier], Y[is_inlier], weights[is_inlier]
    outlier_Y, outlier_weights = Y[is_outlier], weights[is_outlier]
    midrange = (inlier_Y.max(0) + inlier_Y.min(0)) / 2
    is_extreme = np.abs(outlier_Y - midrange) > np.ptp(inlier_Y, axis=0)
    if (np.average(is_extreme, 0, outlier_weights) >= 0.5).any():
        return False

    def average_inliers(values: np.ndarray) -> np.ndarray:
        return np.average(values, 0, inlier_weights)

    x_mean, y_mean = average_inliers(x), average_inliers(inlier_Y)
    x_variance, y_variance = average_inliers((x - x_mean) ** 2), average_inliers((inlier_Y - y_mean) ** 2)
    if x_variance == 0:  # underflow: the outliers are over 1e150 times as large as the inliers
        return True
    slopes = average_inliers((x - x_mean)[:, None] * (inlier_Y - y_mean)) / x_variance
    is_significant = len(x) * slopes**2 * x_variance > _MIN_SLOPE_T_STATISTIC**2 * y_variance
    raw_errors = outlier_weights @ (outlier_Y - y_mean - np.outer(column[is_outlier] - x_mean, slopes)) ** 2
    clipped_errors = outlier_weights @ (outlier_Y - y_mean - (limit - x_mean) * slopes) ** 2
    return not (is_significant & (raw_errors < clipped_errors)).any()
