"""Confidence intervals, at the 95% level, for means, medians and power-law exponents."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_CONFIDENCE_LEVEL = 0.95


class Interval(NamedTuple):
    """A point estimate and its confidence limits.

    Parameters
    ----------
    value : float
        The point estimate, or NaN if it is undefined.
    low : float
        The lower limit, or -inf if the sample is too small to give one.
    high : float
        The upper limit, or inf if the sample is too small to give one.

    Examples
    --------
    >>> from ntkcompanion.report import Interval, number
    >>> number(Interval(0.5, 0.25, 0.75))
    '0.5 [0.25, 0.75]'
    """

    value: float
    low: float
    high: float


UNDEFINED_INTERVAL = Interval(math.nan, -math.inf, math.inf)  # for an empty sample or a missing value


def mean_interval(samples: ArrayLike) -> Interval:
    """Return the mean of `samples` with its 95% Student's t interval.

    The limits are mean ± t·s/√n, where s is the sample standard deviation and t is the 0.975 quantile of
    Student's t distribution with n − 1 degrees of freedom.

    Parameters
    ----------
    samples : array-like of shape (n,)
        n independent observations. An array of any other shape is flattened.

    Returns
    -------
    Interval
        The limits are infinite if n = 1. If n = 0 or a value is not finite, the estimate is NaN too.

    Examples
    --------
    >>> from ntkcompanion.report import mean_interval, number
    >>> number(mean_interval([1, 2, 3, 4, 5]))
    '3 [1.04, 4.96]'
    """
    values = np.asarray(samples, dtype=float).ravel()
    if len(values) == 0 or not np.isfinite(values).all():
        return UNDEFINED_INTERVAL
    mean = float(values.mean())
    if len(values) == 1:
        return Interval(mean, -math.inf, math.inf)
    standard_error = values.std(ddof=1) / math.sqrt(len(values))
    margin = float(stats.t.ppf((1 + _CONFIDENCE_LEVEL) / 2, len(values) - 1) * standard_error)
    return Interval(mean, mean - margin, mean + margin)


def median_interval(samples: ArrayLike) -> Interval:
    """Return the median of `samples` with a distribution-free confidence interval of at least 95%.

    The limits are the r-th smallest and the r-th largest observation, where r is the 0.025 quantile of
    Binomial(n, ½). They are valid for heavy-tailed distributions.

    Parameters
    ----------
    samples : array-like of shape (n,)
        n independent observations. An array of any other shape is flattened.

    Returns
    -------
    Interval
        The limits are infinite if n < 6. If n = 0 or a value is NaN, the estimate is NaN too.

    Examples
    --------
    >>> from ntkcompanion.report import median_interval
    >>> median_interval([1, 2, 3, 4, 5, 6, 7, 8, 1000])
    Interval(value=5.0, low=2.0, high=8.0)
    """
    values = np.sort(np.asarray(samples, dtype=float).ravel())
    if len(values) == 0 or np.isnan(values).any():
        return UNDEFINED_INTERVAL
    median = float(np.median(values))
    rank = int(stats.binom.ppf((1 - _CONFIDENCE_LEVEL) / 2, len(values), 0.5))
    if rank < 1:
        return Interval(median, -math.inf, math.inf)
    return Interval(median, float(values[rank - 1]), float(values[-rank]))


def slope_interval(x: ArrayLike, y: ArrayLike) -> Interval:
    """Estimate the exponent b in `y` ∝ `x`ᵇ, with a 95% confidence interval.

    A least-squares slope of log y against log x is fitted to each replication, and `mean_interval` is
    applied to those slopes.

    Parameters
    ----------
    x : array-like of shape (p,)
        p positive values, such as sample sizes.
    y : array-like of shape (r, p) or (p,)
        The measurements of r independent replications, or of a single one.

    Returns
    -------
    Interval
        The limits are infinite if r = 1. If `x` has fewer than two distinct values, or `y` is not positive
        and finite, the estimate is NaN too.

    Examples
    --------
    >>> from ntkcompanion.report import number, slope_interval
    >>> errors = [[1.0, 0.21, 0.05], [1.1, 0.25, 0.04], [0.9, 0.2, 0.045]]
    >>> number(slope_interval([10, 100, 1000], errors), digits=2)
    '-0.67 [-0.77, -0.57]'
    """
    x, y = np.asarray(x, dtype=float), np.atleast_2d(np.asarray(y, dtype=float))
    if len(np.unique(x)) < 2 or not (np.isfinite(y) & (y > 0)).all():
        return UNDEFINED_INTERVAL
    slopes, _ = np.polyfit(np.log(x), np.log(y).T, 1)
    return mean_interval(slopes)
