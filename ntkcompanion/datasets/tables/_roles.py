"""Classifying parsed columns as inputs, targets or identifiers, and detecting missing-value codes."""

import re

import numpy as np
import pandas as pd

from ._cells import Column
from ._patterns import quote_text

_IDENTIFIER_NAME = r"(?i:(.*[\W_])?(uu)?id|id[\W_].*)|.*[a-z]I[dD]"  # id, car_id, PassengerId
_ROW_NUMBER_NAME = r"(?i)(.*[\W_])?(#|index|no|nr|number|obs|row|rownames)\.?|column 1"
_KIND_DESCRIPTIONS = {"numbers": "numbers", "dates": "dates as days since 1970", "times": "times as hours"}


def _drop_missing(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _is_integer_valued(column: Column) -> bool:
    return column.kind == "numbers" and bool((_drop_missing(column.values) % 1 == 0).all())


def is_identifier(name: str, column: Column) -> bool:
    """Return whether `column` is integer-valued and `name` marks it as an identifier, such as car_id."""
    return bool(re.fullmatch(_IDENTIFIER_NAME, name)) and _is_integer_valued(column)


def _is_row_counter(column: Column) -> bool:
    """Return whether the values of `column` are k, k + 1, k + 2, … in some order."""
    if not _is_integer_valued(column):
        return False
    values = _drop_missing(column.values)
    return (
        len(values) > 2 and values.max() == values.min() + len(values) - 1 and len(set(values)) == len(values)
    )


def get_exclusion_reason(index: int, heading: str, column: Column) -> str:
    """Return the reason to exclude `column`, at `index` under `heading`, from the inputs, or else ""."""
    count = np.count_nonzero(pd.notna(column.values))
    if not count:
        return "all values are missing"
    if isinstance(column.values, pd.Categorical) and len(column.values.categories) > count / 2:
        return (
            f"names or identifiers, with {len(column.values.categories):,} distinct values in {count:,} rows"
        )
    is_unnamed = heading.startswith("Unnamed: 0") or (index == 0 and not heading)
    if (is_unnamed and _is_integer_valued(column)) or (
        re.fullmatch(_ROW_NUMBER_NAME, heading) and _is_row_counter(column)
    ):
        return "row numbers"
    return ""


def is_target_candidate(column: Column) -> bool:
    """Return whether `column` is numeric, or has 2 to 20 classes and a value in at least 20% of its rows."""
    if isinstance(column.values, pd.Categorical):
        return 2 <= len(column.values.categories) <= 20 and pd.notna(column.values).mean() >= 0.2
    return column.kind == "numbers"


def find_isolated_extremes(values: np.ndarray) -> list[float]:
    """Return the repeated extremes of `values` that are far from all other values, such as -999 among ages.

    Each tail has up to three such values, each in at least three rows. Their distance to the nearest other
    value exceeds twice the range of the nearest ten distinct values.
    """
    unique_values, counts = np.unique(_drop_missing(values), return_counts=True)
    extremes = []
    for ordered, ordered_counts in ((unique_values, counts), (unique_values[::-1], counts[::-1])):
        for size in (3, 2, 1):
            neighbors = ordered[size : size + 10].tolist()
            if len(neighbors) <= size or ordered_counts[:size].min() < 3:
                continue
            if abs(neighbors[0] - float(ordered[size - 1])) > 2 * abs(neighbors[-1] - neighbors[0]):
                extremes += ordered[:size].tolist()
                break
    return sorted(extremes)


def describe_column(column: Column, *, list_categories: bool) -> str:
    """Describe `column`, such as "numbers, 2 missing". Cell values appear only with `list_categories`."""
    if isinstance(column.values, pd.Categorical):
        labels = column.values.categories
        description = f"{len(labels):,} {'category' if len(labels) == 1 else 'categories'}"
        if list_categories:
            description += f" ({', '.join(map(quote_text, labels[:4]))}{', …' if len(labels) > 4 else ''})"
    elif len(column.values) >= 10 and _is_row_counter(column):
        description = "numbers, consecutive (if they are row numbers, add the column to drop)"
    else:
        description = _KIND_DESCRIPTIONS[column.kind]
    missing_count = np.count_nonzero(pd.isna(column.values))
    return f"{description}, {missing_count:,} missing" if missing_count else description
