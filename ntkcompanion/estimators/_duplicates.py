"""Detection of duplicate rows: copies of one observation, which no train-test split may separate."""

from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..exceptions import InputError

_MIN_LEVEL_FREQUENCY = 0.01  # a rarer value of a column is a measurement, not a level of a discrete variable
_MIN_CHANCE_TIE_COUNT = 10  # rows with one X and one y, from which the tie can be attributed to chance

Column: TypeAlias = np.ndarray | pd.api.extensions.ExtensionArray


def find_duplicate_groups(X: ArrayLike | pd.DataFrame, y: ArrayLike | pd.DataFrame) -> np.ndarray:
    """Label each row, so that the copies of one observation share a label.

    Rows are copies if they are equal in both X and y, with NaN equal to NaN. Rows with equal X and different
    y are replicates, which are independent observations.

    Independent rows of a discrete table are also equal by chance. Holding them out together would bias the
    error upwards, so equal rows keep separate labels in two cases:

    - y is discrete (it has at most half as many values as there are distinct rows), and their X also occurs
      with another y.
    - y is a noiseless function of a discrete X: most values of X repeat, theirs occurs at least 10 times and
      with no other y, and its entries are so frequent that independent columns would produce it too.

    Parameters
    ----------
    X : array or DataFrame of shape (n, ...)
        The inputs, of any dtype.
    y : array, Series or DataFrame of shape (n,) or (n, t)
        The targets, of any dtype.

    Returns
    -------
    ndarray of shape (n,)
        Integer labels from 0, in order of first occurrence, as `GroupKFold` takes for `groups`.

    Examples
    --------
    >>> from ntkcompanion.estimators import find_duplicate_groups
    >>> find_duplicate_groups([[0.5], [0.7], [0.5], [0.5]], [1.0, 2.0, 1.0, 3.0]).tolist()
    [0, 1, 0, 2]
    """
    x_columns, y_columns = _split_columns(X), _split_columns(y)
    row_count = len(y_columns[0])
    if x_columns and len(x_columns[0]) != row_count:
        raise InputError(f"y has {row_count} rows but X has {len(x_columns[0])}; the counts must be equal")
    row_indices = np.arange(row_count)
    first_with_x = _find_first_equal_rows(x_columns, row_count)
    if (first_with_x == row_indices).all():
        return row_indices

    first_with_y = _find_first_equal_rows(y_columns, row_count)
    first_with_both = _find_first_equal_rows([first_with_x, first_with_y], row_count)
    is_distinct = first_with_both == row_indices
    has_replicates = np.bincount(first_with_x, is_distinct)[first_with_x] > 1
    is_y_discrete = 2 * np.count_nonzero(first_with_y == row_indices) <= np.count_nonzero(is_distinct)
    x_counts = np.bincount(first_with_x)
    is_x_discrete = np.count_nonzero(x_counts > 1) > np.count_nonzero(x_counts == 1)
    is_x_frequent = (x_counts[first_with_x] >= _MIN_CHANCE_TIE_COUNT) & is_x_discrete
    if is_x_frequent.any():
        is_x_frequent &= _is_expected_by_chance(x_columns, row_count)
    is_independent = np.where(has_replicates, is_y_discrete, is_x_frequent)
    return pd.factorize(np.where(is_independent, row_indices, first_with_both))[0]


def _split_columns(table: ArrayLike | pd.DataFrame) -> list[Column]:
    if isinstance(table, pd.DataFrame | pd.Series):
        return [column.array for _, column in pd.DataFrame(table).items()]
    array = np.asarray(table)
    return list(array.reshape(len(array), -1).T)


def _encode_values(column: Column) -> np.ndarray:
    """Return a non-negative integer code for each value of `column`; missing values get code 0."""
    return pd.factorize(column)[0] + 1


def _find_first_equal_rows(columns: list[Column], row_count: int) -> np.ndarray:
    """Return, for each row, the index of the first row that equals it in all `columns`.

    Each column refines the partition of the rows that are still tied, so continuous data need one column.
    """
    tied_indices, labels = np.arange(row_count), np.zeros(row_count, dtype=np.int64)
    for column in columns:
        labels = _encode_values(labels * (row_count + 1) + _encode_values(column[tied_indices]))
        is_tied = np.bincount(labels)[labels] > 1
        tied_indices, labels = tied_indices[is_tied], labels[is_tied]
        if len(tied_indices) == 0:
            break
    _, first_occurrences, inverse = np.unique(labels, return_index=True, return_inverse=True)
    first_indices = np.arange(row_count)
    first_indices[tied_indices] = tied_indices[first_occurrences][inverse]
    return first_indices


def _is_expected_by_chance(columns: list[Column], row_count: int) -> np.ndarray:
    """Return whether each row's expected count is at least 1 if `columns` are independent and discrete."""
    expected_counts = np.full(row_count, float(row_count))
    for column in columns:
        codes = _encode_values(column)
        frequencies = np.bincount(codes)[codes] / row_count
        expected_counts *= np.where(frequencies >= _MIN_LEVEL_FREQUENCY, frequencies, 0)
        if expected_counts.max() < 1:
            break
    return expected_counts >= 1
