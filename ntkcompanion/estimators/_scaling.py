"""Standardization of X and y, which makes every estimator invariant to the offsets and units of the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from .._migrations import Migratable
from ..kernels._matrices import iter_slices
from ._outliers import find_clipping_limits

_MAX_OUTPUT = 1e100  # bounds the standardized values, so that their products cannot overflow
_CONSTANT_COLUMN_TOLERANCE = 4 * np.finfo(np.float64).eps
_BLOCK_ENTRIES = 2**22
_MIN_SENTINEL_FRACTION = 0.01  # of the rows; outliers this frequent are a sentinel that new rows can have too

ColumnStatistics = dict[str, np.ndarray]  # name -> one value for each column


@dataclass(frozen=True)
class Scaling(Migratable):
    """The column-wise transformation (value − `offset`) / `scale`, clipped to [`output_min`, `output_max`].

    `relative_offset`, `relative_scale`, `domain_min` and `domain_max` are multiples of `unit`, the column's
    maximum magnitude, which prevents overflow. A constant column has scale 0 and maps to 0. A value outside
    [`domain_min`, `domain_max`] is too far from the training data for an error estimate. `data_min` and
    `data_max` are a feature's training range, in its original units.
    """

    unit: np.ndarray
    relative_offset: np.ndarray
    relative_scale: np.ndarray
    output_min: np.ndarray
    output_max: np.ndarray
    domain_min: np.ndarray
    domain_max: np.ndarray
    data_min: np.ndarray
    data_max: np.ndarray

    @classmethod
    def from_targets(cls, Y: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Return the scaling that gives each column of `Y`, (n, t), mean 0 and standard deviation 1."""
        moments = _compute_in_column_blocks(_compute_moments, Y, weights)
        limits = np.full(Y.shape[1], _MAX_OUTPUT)
        return replace(cls.make_identity(Y.shape[1]), **moments, output_min=-limits, output_max=limits)

    @classmethod
    def from_features(
        cls, X: np.ndarray, weights: np.ndarray | None = None, Y: np.ndarray | None = None
    ) -> Self:
        """Return the scaling that standardizes `X`, (n, d), and normalizes its mean squared row norm to 1.

        The papers assume that norm. With a larger one, a network's output at initialization is large.

        A column is sparse if most rows have the same value. If a fraction p of the rows differ from it, the
        standard deviation is small, and those rows' values would dominate all other columns. So it is divided
        by 2√(p(1 − p)), which maps a binary column to two values 2 apart for every p. Few rows determine the
        range of a sparse column, so new values are clipped to that range extended by its width on each side.

        Outliers are clipped before the statistics are computed, unless the targets `Y`, (n, t), confirm them.
        """
        Y = np.zeros((len(X), 1)) if Y is None else Y
        compute_statistics = partial(_compute_feature_statistics, Y if weights is None else Y[weights > 0])
        statistics = _compute_in_column_blocks(compute_statistics, X, weights)
        row_norm = math.sqrt(statistics.pop("output_variance").sum()) or 1.0
        statistics["relative_scale"] *= row_norm
        statistics["output_min"] /= row_norm
        statistics["output_max"] /= row_norm
        return cls(**statistics)

    @classmethod
    def make_identity(cls, column_count: int) -> Self:
        """Return the scaling that leaves `column_count` columns unchanged."""
        ones, zeros = np.ones(column_count), np.zeros(column_count)
        limits = np.full(column_count, math.inf)
        return cls(ones, zeros, ones, -limits, limits, -limits, limits, -limits, limits)

    @property
    def offset(self) -> np.ndarray:
        """The value of each column that maps to 0, in the original units."""
        return self.relative_offset * self.unit

    @property
    def scale(self) -> np.ndarray:
        """The divisor of each column, in the original units."""
        return self.relative_scale * self.unit

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Standardize and clip `values`, (k, d), in float64."""
        is_varying = self.relative_scale > 0
        with np.errstate(over="ignore"):
            deviations = np.where(is_varying, values / self.unit - self.relative_offset, 0)
            standardized = deviations / np.where(is_varying, self.relative_scale, 1)
        return standardized.clip(self.output_min, self.output_max)

    def transform_with_bias(self, values: np.ndarray) -> np.ndarray:
        """Standardize `values`, (k, d), and append a column of ones, which gives every neuron a bias."""
        return np.column_stack([self.transform(values), np.ones(len(values))])

    def inverse_transform(self, standardized: np.ndarray) -> np.ndarray:
        """Convert the values `standardized`, (k, d), to the original units."""
        return (standardized * self.relative_scale + self.relative_offset) * self.unit

    def is_outside_domain(self, values: np.ndarray) -> np.ndarray:
        """Return, for each row of `values`, (k, d), whether a non-constant column is outside its domain."""
        with np.errstate(over="ignore"):
            relative_values = values / self.unit
        is_outside = (relative_values < self.domain_min) | (relative_values > self.domain_max)
        return (is_outside & (self.relative_scale > 0)).any(1)

    def is_clipped(self, values: np.ndarray) -> np.ndarray:
        """Return, for each row of `values`, (k, d), whether `transform` clips any of its entries."""
        standardized = self.transform(values)
        return ((standardized == self.output_min) | (standardized == self.output_max)).any(1)


def _compute_in_column_blocks(
    compute_statistics: Callable[[np.ndarray, np.ndarray | None], ColumnStatistics],
    table: np.ndarray,
    weights: np.ndarray | None,
) -> ColumnStatistics:
    """Apply `compute_statistics` to float64 copies of column blocks of `table`, without zero-weight rows."""
    rows: slice | np.ndarray = slice(None)
    if weights is not None and (weights == weights[0]).all():
        weights = None  # the unweighted median is faster
    if weights is not None:
        rows, weights = weights > 0, weights[weights > 0]
    results = [
        compute_statistics(np.array(table[rows, columns], dtype=np.float64, order="F"), weights)
        for columns in iter_slices(0, table.shape[1], max(1, _BLOCK_ENTRIES // len(table)))
    ]
    return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


def _compute_moments(values: np.ndarray, weights: np.ndarray | None) -> ColumnStatistics:
    """Return each column's unit, mean and standard deviation, and divide `values` by the unit in place."""
    unit = np.abs(values).max(0)
    unit[unit == 0] = 1
    values /= unit
    mean = np.average(values, 0, weights)
    std = np.sqrt(np.average((values - mean) ** 2, 0, weights))
    is_varying = np.ptp(values, axis=0) > _CONSTANT_COLUMN_TOLERANCE
    return {"unit": unit, "relative_offset": mean, "relative_scale": std * is_varying}


def _compute_feature_statistics(
    Y: np.ndarray, values: np.ndarray, weights: np.ndarray | None
) -> ColumnStatistics:
    """Return the fields of `Scaling` for `values`, before row normalization, and the output variances."""
    clip_min, clip_max = find_clipping_limits(values, Y, weights)
    has_low_sentinel = np.average(values < clip_min, 0, weights) >= _MIN_SENTINEL_FRACTION
    has_high_sentinel = np.average(values > clip_max, 0, weights) >= _MIN_SENTINEL_FRACTION
    data_min, data_max = values.min(0), values.max(0)
    values.clip(clip_min, clip_max, out=values)
    moments = _compute_moments(values, weights)
    unit, mean, std = moments["unit"], moments["relative_offset"], moments["relative_scale"]
    is_varying = std > 0

    median = np.quantile(values, 0.5, axis=0, weights=weights, method="inverted_cdf")
    non_median_fraction = np.average(values != median, 0, weights)
    is_sparse = is_varying & (non_median_fraction < 0.5)
    p = np.where(is_sparse, non_median_fraction, 0.5)
    output_variance = 4 * p * (1 - p)
    scale = np.where(is_varying, std / np.sqrt(output_variance), 1)

    minimum, maximum = values.min(0), values.max(0)
    domain_min = np.maximum(minimum - (maximum - minimum), clip_min / unit)
    domain_max = np.minimum(maximum + (maximum - minimum), clip_max / unit)
    output_min = (np.where(is_sparse, domain_min, clip_min / unit) - mean) / scale
    output_max = (np.where(is_sparse, domain_max, clip_max / unit) - mean) / scale
    with np.errstate(over="ignore"):
        return moments | {
            "relative_scale": scale * is_varying,
            "output_variance": output_variance * is_varying,
            "output_min": output_min.clip(min=-_MAX_OUTPUT),
            "output_max": output_max.clip(max=_MAX_OUTPUT),
            "domain_min": np.where(has_low_sentinel, data_min / unit, domain_min),
            "domain_max": np.where(has_high_sentinel, data_max / unit, domain_max),
            "data_min": data_min,
            "data_max": data_max,
        }
