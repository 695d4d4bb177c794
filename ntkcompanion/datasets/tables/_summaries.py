"""Detecting summary rows, such as totals and means, by recomputing their values from the data rows."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

_MAX_ROWS = 10  # summary rows at either end of a table
_MIN_DATA_ROWS = 5  # with fewer, an unlabeled row too often equals their sum by coincidence
_MAX_MATCH_PROBABILITY = 1e-4  # that an unlabeled data row equals the means of the other rows

_TOTAL = r"(?:\w+ |sub)?totals?(?: \d{4})?"
_STATISTICS: dict[str, list[Any]] = {  # reductions over `axis`, keyed by the pattern of their label
    f"{_TOTAL}|sum": [np.nansum, np.nanmean],  # a row of totals often averages its rates
    r"average|avg\.?|mean": [np.nanmean],
    "median": [np.nanmedian],
    r"min(?:imum|\.)?": [np.nanmin],
    r"max(?:imum|\.)?": [np.nanmax],
    r"sd|std|stdev|std\.? dev\.?|standard deviation": [np.nanstd, partial(np.nanstd, ddof=1)],
    "count": [lambda values, axis: np.isfinite(values).sum(axis)],
}
_LABEL = re.compile(f"(?:{'|'.join(f'({pattern})' for pattern in _STATISTICS)}):?", re.IGNORECASE)
_TOTAL_LABEL = re.compile(f"{_TOTAL}:?", re.IGNORECASE)


@dataclass(frozen=True)
class SummaryLabel:
    """A cell such as "Total" or "Mean": its column index, and the index of its entry in `_STATISTICS`."""

    column_index: int
    statistic_index: int


def find_labels(frame: pd.DataFrame) -> tuple[dict[int, SummaryLabel], set[int]]:
    """Return the summary labels in `frame` by row position, and the row positions of other "Total" cells.

    A summary label is unique in its column, and within `_MAX_ROWS` rows of either end.
    """
    labels, total_rows = {}, set()
    for j, column in frame.items():
        if column.dtype.kind != "O":
            continue
        cells = (
            column.to_numpy()
            if column.dtype == object
            else column.astype("string").to_numpy(object, na_value="")
        )
        candidates = cells if "total" in "".join(cells).lower() else [*cells[:_MAX_ROWS], *cells[-_MAX_ROWS:]]
        for match in filter(None, map(_LABEL.fullmatch, set(candidates))):
            rows = np.flatnonzero(cells == match[0]).tolist()
            if len(rows) == 1 and not _MAX_ROWS <= rows[0] < len(cells) - _MAX_ROWS:
                labels[rows[0]] = SummaryLabel(j, (match.lastindex or 1) - 1)
            elif _TOTAL_LABEL.fullmatch(match[0]):
                total_rows.update(rows)
    return labels, total_rows


def clear_labels(cells: pd.DataFrame, labels: dict[int, SummaryLabel]) -> pd.DataFrame:
    """Return `cells` with `labels` replaced by missing values, so that a numeric column remains valid."""
    cleared = cells.copy() if labels else cells
    for row, label in labels.items():
        cleared.iat[row, label.column_index] = "" if cells[label.column_index].dtype == object else None
    return cleared


def classify_rows(values: np.ndarray, labels: dict[int, SummaryLabel]) -> tuple[set[int], set[int]]:
    """Return the positions of the confirmed and of the ambiguous summary rows of `values`, of shape (n, d).

    Only a row in `labels` can be confirmed. Any other row is ambiguous if it is in a block at either end that
    contains the sums or the means of the remaining rows.
    """
    confirmed, ambiguous = _classify_labeled_rows(values, labels)
    ambiguous.update(range(_count_footer_rows(values[::-1])))
    ambiguous.update(range(len(values) - _count_footer_rows(values), len(values)))
    return confirmed, ambiguous - confirmed


def _classify_labeled_rows(values: np.ndarray, labels: dict[int, SummaryLabel]) -> tuple[set[int], set[int]]:
    """Return the confirmed and the ambiguous summary rows among the rows of `values` in `labels`.

    A confirmed row equals its label's statistic of the unlabeled rows in every non-missing column. A row is
    ambiguous if it does so in most columns, or if its label denotes a sum. Any other labeled row is data.
    """
    is_data = np.isin(np.arange(len(values)), list(labels), invert=True)
    if not is_data.any():
        return set(labels), set()
    confirmed, ambiguous = set(), set()
    for row, label in labels.items():
        statistics = list(_STATISTICS.values())[label.statistic_index]
        is_equal = _match_statistics(values[row], values[is_data], statistics)[np.isfinite(values[row])]
        if label.statistic_index != 0 and not len(is_equal):
            continue  # with no number to compare, "Max" or "Average" is a name or a category
        if is_equal.all() and not (is_data[:row].any() and is_data[row:].any()):
            confirmed.add(row)
        elif label.statistic_index == 0 or 2 * is_equal.sum() > len(is_equal):
            ambiguous.add(row)
    return confirmed, ambiguous


def _count_footer_rows(values: np.ndarray) -> int:
    """Return the number of trailing rows of `values` that form a block of summary rows, or 0."""
    max_size = min(_MAX_ROWS, len(values) - _MIN_DATA_ROWS)
    if max_size < 1:
        return 0
    data, tail = values[:-max_size], values[-max_size:]
    tolerances = _compute_tolerance(tail)
    with warnings.catch_warnings(action="ignore"):  # a column may be empty, constant or overflow
        std, data_max = np.nanstd(data, axis=0), np.nanmax(np.abs(data), axis=0)
        probabilities = np.where(std > 0, np.minimum(2 * tolerances / std, 1), 1)
        sums = np.nansum(data, axis=0) + np.nancumsum(tail, axis=0) - np.nan_to_num(tail)
        counts = np.isfinite(data).sum(axis=0) + np.isfinite(tail).cumsum(axis=0) - np.isfinite(tail)
        size = 0
        for start in reversed(range(max_size)):  # row `start` of sums and counts covers all preceding rows
            block, tolerance, is_present = tail[start:], tolerances[start:], np.isfinite(tail[start:])
            is_sum = np.abs(block - sums[start]) <= tolerance + 1e-3 * np.abs(block)
            max_magnitude = np.fmax.reduce(np.abs([data_max, *tail[:start]]))
            is_sum &= (np.abs(block) > 2 * max_magnitude) & (max_magnitude > 0)
            is_mean = np.abs(block - sums[start] / counts[start]) <= tolerance
            probability = np.prod(np.where(is_sum, 0, probabilities[start:]), axis=1, where=is_present)
            is_summary = (2 * is_sum.sum(axis=1) > is_present.sum(axis=1)) | (
                (is_sum | is_mean | ~is_present).all(axis=1) & (probability < _MAX_MATCH_PROBABILITY)
            )
            if is_summary.any() and (not size or _is_any_statistic(values, len(block))):
                size = len(block)
    return size


def _is_any_statistic(values: np.ndarray, size: int) -> bool:
    """Return whether `values[-size]` equals one of the `_STATISTICS` of the preceding rows."""
    row, data = values[-size], values[:-size]
    return any((_match_statistics(row, data, group) | np.isnan(row)).all() for group in _STATISTICS.values())


def _match_statistics(row: np.ndarray, data: np.ndarray, statistics: list[Callable]) -> np.ndarray:
    """Return for each column whether `row` is one of the `statistics` of `data`, up to rounding."""
    tolerance = _compute_tolerance(row) + 1e-3 * np.abs(row)  # the data may be rounded too
    with warnings.catch_warnings(action="ignore"):  # a column may be empty or overflow
        return np.any(
            [np.abs(row - statistic(data, axis=0)) <= tolerance for statistic in statistics], axis=0
        )


def _compute_tolerance(values: np.ndarray) -> np.ndarray:
    """Return half a unit in the last decimal digit of each of `values`, plus 10⁻⁶ times its magnitude."""
    tolerance = np.zeros_like(values)
    with np.errstate(over="ignore"):
        for decimals in reversed(range(7)):
            tolerance[np.round(values, decimals) == values] = 0.5 * 10.0**-decimals
    return tolerance + 1e-6 * np.abs(values)
