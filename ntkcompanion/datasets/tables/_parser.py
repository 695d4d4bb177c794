"""Inferring each column's type from its dtype, its text and the options, and parsing the column."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...exceptions import InputError
from . import _columns, _dates, _roles
from ._cells import Column, TextColumn
from ._context import ReadContext, collect_errors
from ._patterns import (
    AMBIGUOUS_MARKERS,
    MAX_EXACT_INTEGER,
    MISSING_MARKERS,
    NUMERIC_MISSING_MARKERS,
    UNCALCULATED_MARKER,
    quote_text,
)


@dataclass(frozen=True)
class ColumnParser:
    """A parser for the columns in `names`. Dtype object denotes untyped text; any other was in the file."""

    names: dict[int, str]  # by column index
    categorical_indices: set[int]  # the columns in the `categories` option
    context: ReadContext

    def parse_columns(self, cells: pd.DataFrame, errors: list[str]) -> dict[int, Column]:
        """Parse the columns of `cells`. An invalid column is omitted, and its error appended to `errors`."""
        missing, decimal = self.context.missing, self.context.decimal
        series = {j: cells[j] for j in self.names}
        texts = {
            j: TextColumn.from_series(column)
            for j, column in series.items()
            if column.dtype.kind not in "biufmM" or j in self.categorical_indices
        }
        masked_texts = {
            j: column.mask_missing(NUMERIC_MISSING_MARKERS | missing)
            for j, column in texts.items()
            if not self._is_categorical(j, series[j], column)
        }
        numerals = {j: column for j in masked_texts if (column := _columns.extract_numerals(masked_texts[j]))}
        if decimal == "auto":
            with collect_errors(errors):
                numerals_by_location = {self._format_location(j): numerals[j] for j in numerals}
                decimal = _columns.detect_decimal_mark(numerals_by_location, self.context.separator)
        missing_numbers = pd.to_numeric(list(missing), errors="coerce")  # such as -999

        def parse_column(j: int) -> Column:
            if j not in texts:
                return self._finalize_numbers(j, _convert_typed_column(series[j], missing), missing_numbers)
            _reject_uncalculated_formulas(texts[j])
            if j in numerals:
                _columns.reject_mixed_percentages(masked_texts[j])
                numbers = _columns.parse_numbers(numerals[j], decimal)
                if _needs_exact_integers(self.names[j], numerals[j], numbers):
                    return _columns.parse_categories(numerals[j])
                return self._finalize_numbers(j, numbers, missing_numbers)
            if j in masked_texts and (
                temporal := _dates.parse_temporal_column(masked_texts[j], self.context.dates)
            ):
                return temporal
            labels = texts[j].mask_missing(self._get_missing_markers(j, series[j], texts[j]) | missing)
            return _columns.parse_categories(labels, merge_spellings=series[j].dtype != "category")

        columns = {}
        for j in self.names:
            with collect_errors(errors, self._format_location(j)):
                columns[j] = parse_column(j)
        return columns

    def reject_ambiguous_class(self, j: int, cells: pd.Series) -> None:
        """Raise `InputError` if NA or null in `cells`, the target column `j`, may be a class or missing."""
        if cells.dtype != object or j in self.categorical_indices:
            return
        column = TextColumn.from_series(cells).mask_missing(self.context.missing)
        for code, text in enumerate(column.texts):
            if text.lower() in AMBIGUOUS_MARKERS and not _is_numeric(column):
                raise InputError(
                    f"{self._format_location(j)}, {column.format_cell(code)} may be a class or a missing "
                    f"value; add the column to categories if it is a class, or else add {text} to missing"
                )

    def _format_location(self, j: int) -> str:
        return f"column {j + 1} ({quote_text(self.names[j])})"

    def _is_categorical(self, j: int, cells: pd.Series, column: TextColumn) -> bool:
        """Return whether the options or the dtype of `cells` exclude numbers and dates for column `j`."""
        if j in self.categorical_indices or cells.dtype == "category":
            return True
        markers = {""} | self.context.missing
        return cells.dtype != object and all(map(str.isdecimal, column.mask_missing(markers).texts))

    def _get_missing_markers(self, j: int, cells: pd.Series, column: TextColumn) -> set[str]:
        """Return the default missing-value markers for the categorical column `j`."""
        if cells.dtype != object:  # a typed format stores missing values as nulls
            return {""}
        has_empty_cells = "" in column.texts
        if (j in self.categorical_indices or has_empty_cells) and not _is_numeric(column):
            return MISSING_MARKERS - AMBIGUOUS_MARKERS
        return MISSING_MARKERS

    def _finalize_numbers(self, j: int, column: Column, missing_numbers: np.ndarray) -> Column:
        """Replace `missing_numbers` in `column` by NaN, and convert an identifier column to categories."""
        if column.kind != "numbers":
            return column
        if len(missing_numbers):
            is_missing = np.isin(column.values, missing_numbers)
            column = Column("numbers", np.where(is_missing, np.nan, column.values))
        if _roles.is_identifier(self.names[j], column):
            return _columns.parse_categories(TextColumn.from_series(pd.Series(column.values)))
        return column


def _is_numeric(column: TextColumn) -> bool:
    return _columns.extract_numerals(column.mask_missing(MISSING_MARKERS)) is not None


def _convert_typed_column(cells: pd.Series, missing: set[str]) -> Column:
    """Convert `cells` of a numeric, datetime or timedelta dtype to float64. Infinity must be in `missing`."""
    if cells.dtype.kind == "M":
        return Column("dates", _dates.convert_to_days(cells))
    if cells.dtype.kind == "m":
        return Column("times", cells.dt.total_seconds().to_numpy(float, na_value=np.nan) / 3600)
    numbers = cells.to_numpy(float, na_value=np.nan)
    if np.isinf(numbers).any():
        column = TextColumn.from_series(cells).mask_missing(missing)
        column.validate_texts(("inf" not in text for text in column.texts), "a finite number")
    return Column("numbers", numbers)


def _reject_uncalculated_formulas(column: TextColumn) -> None:
    if UNCALCULATED_MARKER in column.texts:
        raise InputError(
            f"{column.format_cell(column.texts.index(UNCALCULATED_MARKER))} is a formula with no cached "
            "value; open and save the workbook in a spreadsheet program, or add the column to drop"
        )


def _needs_exact_integers(name: str, numerals: TextColumn, numbers: Column) -> bool:
    """Return whether `numerals` has integers above 2⁵³ that `name` marks as identifiers, or that collide."""
    if not (np.abs(numbers.values) >= MAX_EXACT_INTEGER).any():
        return False
    if not all(text.removeprefix("-").isdecimal() for text in numerals.texts):
        return False
    return _roles.is_identifier(name, numbers) or len(set(map(float, numerals.texts))) < len(numerals.texts)
