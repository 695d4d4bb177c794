"""Separating the data rows of a table from its titles, header and footnotes."""

import re
from itertools import takewhile
from statistics import mode

import numpy as np
import pandas as pd

from ...exceptions import InputError
from ._context import ReadContext
from ._patterns import DATE_LIKE, NUMERIC_MISSING_MARKERS, is_number, normalize_name, quote_text

_MAX_FOOTNOTE_COUNT = 30


def format_rows(index: pd.Index) -> str:
    """Format the row numbers in `index`, such as "line 4" or "lines 4, 7, 8, 9, 15 and 3 more"."""
    suffix = f" and {len(index) - 5:,} more" if len(index) > 5 else ""
    return f"{index.name}{'s' if len(index) > 1 else ''} {', '.join(map(str, index[:5]))}{suffix}"


def _count_cells(cells: list[str]) -> int:
    """Return the length of `cells` without its trailing empty cells."""
    return max((j for j, cell in enumerate(cells, 1) if cell), default=0)


def split_header(
    cells: pd.DataFrame, context: ReadContext, *, is_quoted: bool = False
) -> tuple[list[str] | None, pd.DataFrame]:
    """Return the column names in `cells`, or None if there is no header, and the subsequent rows.

    `is_quoted` indicates that a line of the file starts with a quotation mark.
    """
    rows = [[cell for cell in row if cell is not None] for row in cells[:200].to_numpy()]
    # "# of rooms" is a column name, not a comment.
    is_comment = [bool(re.match("# (?!of )", context.separator.join(row))) for row in rows]
    indices = [i for i in range(len(rows)) if not is_comment[i]]
    if not indices:
        raise InputError("the table has no data rows; check the file, first_line and last_line")
    # The titles end at the first row that has the modal cell count, or at least two numbers.
    modal_count = mode(_count_cells(rows[i]) for i in reversed(indices))
    start = next(
        i for i in indices if _count_cells(rows[i]) >= modal_count or sum(map(is_number, rows[i])) > 1
    )
    first_row, line_number = rows[start], cells.index[start]

    is_header = {"yes": True, "no": False}.get(context.header)
    if context.header == "auto":
        is_header = _is_header(first_row, cells[start + 1 : start + 31], context)
    names, title_count = (first_row if is_header else None), start
    if start and context.header == "auto" and not is_header:
        previous_row = rows[start - 1]
        if is_comment[start - 1]:
            names = _parse_comment_header(context.separator.join(previous_row), len(first_row))
        elif _count_cells(previous_row) > 1:
            # In an unquoted comma-separated file, the extra cell may come from a decimal comma.
            allow_row_names = is_quoted or context.separator != ","
            names = _prepend_row_name_column(previous_row, rows[start:], line_number, allow_row_names)
        title_count -= names is not None
    if is_header is None and names is None:
        raise InputError(
            f"line {line_number} may be a header or the first data row; set header to 'yes' or 'no'"
        )

    if title_count:
        context.notes.append(f"Skipped as titles: {format_rows(cells.index[:title_count])}.")
    if names is None:
        context.notes.append(f"There is no header: line {line_number} is data. If not, set header to 'yes'.")
    elif any(map(is_number, names)):
        context.notes.append(f"Line {line_number} is read as the header. If it is data, set header to 'no'.")
    return names, cells[start + 1 if is_header else start :]


def _is_header(row: list[str], next_rows: pd.DataFrame, context: ReadContext) -> bool | None:
    """Return whether `row` contains the column names of `next_rows`, or None if that is ambiguous."""
    markers = NUMERIC_MISSING_MARKERS | context.missing
    numbers = {j: cell for j, cell in enumerate(row) if is_number(cell)}
    words = {j: cell for j, cell in enumerate(row) if j not in numbers and cell.lower() not in markers}
    if not numbers or normalize_name(context.target) in map(normalize_name, words.values()):
        return True
    columns = [[cell for cell in column if cell is not None] for column in next_rows.to_numpy().T]
    for j in words:
        is_numeric = [is_number(cell) for cell in columns[j] if cell.lower() not in markers]
        if sum(is_numeric) > len(is_numeric) / 2:  # the word is a column name, or an invalid data cell
            return None if re.search("[.,]", "".join(numbers.values())) else True

    # Years and pandas' default labels 0, 1, 2, … are column names if one is far from its column's values.
    values = [int(cell) for cell in numbers.values()] if all(map(str.isdecimal, numbers.values())) else []
    are_years = all(1800 <= value <= 2100 for value in values) and len(set(values)) == len(values)
    if not values or not (are_years or values == list(range(len(row)))):
        return False
    for j, value in zip(numbers, values, strict=True):
        integers = np.array([float(cell) for cell in columns[j] if cell.isdecimal()])
        if not len(integers) or np.abs(integers - value).min() > np.ptp(integers) / 2:
            return True
    return None


def _parse_comment_header(comment: str, column_count: int) -> list[str] | None:
    """Split the `np.savetxt` header `comment` into `column_count` names at any separator, or return None."""
    text = comment.lstrip("# ")
    splits = (re.split(r" *[,;\t|] *", text), text.split())
    return next((names for names in splits if len(names) == column_count), None)


def _prepend_row_name_column(
    names: list[str], rows: list[list[str]], line_number: int, allow_row_names: bool
) -> list[str]:
    """Complete `names` from R's `write.table`, which omits the name of the row-name column of `rows`."""
    row_names = {row[0] for row in rows if row[0].isdigit() or not is_number(row[0])}
    if len(names) + 1 == len(rows[0]) and len(row_names) == len(rows) and allow_row_names:
        return ["", *names]
    raise InputError(
        f"line {line_number} has {_count_cells(rows[0])} cells, but the previous row has "
        f"{_count_cells(names)} column names; name every column (an unquoted decimal comma splits a cell), "
        f"or set first_line to {line_number} if the previous row is a title"
    )


def select_data_rows(
    cells: pd.DataFrame, names: list[str] | None, context: ReadContext
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of `cells` that have one cell per element of `names`, and the column names.

    Any other row is reported in `context.errors`. If `names` is None, the modal row length is expected.
    """
    if names and context.header == "auto":
        _reject_second_header(cells, names)
    lengths = cells.notna().sum(axis=1)
    column_count = _count_cells(names) if names else mode(lengths)
    is_valid = (lengths >= column_count) & ~cells.iloc[:, column_count:].to_numpy().astype(bool).any(axis=1)
    if not is_valid.all():
        invalid = lengths[~is_valid]
        context.errors.append(
            f"{format_rows(invalid.index)}: {invalid.iloc[0]} cells, expected {column_count}; "
            "check for a missing or extra separator or an unnamed column, set first_line to the header's "
            "line, or set last_line to exclude a footnote"
        )
    cells = cells.loc[is_valid].iloc[:, :column_count]
    if not context.last_line:
        _reject_footnotes(cells)
    return cells, names[:column_count] if names else [f"column {j + 1}" for j in cells]


def _reject_second_header(cells: pd.DataFrame, names: list[str]) -> None:
    """Raise `InputError` if the first row of `cells` has no row label and fills a column empty in `names`."""
    if cells.empty or cells.iat[0, 0] or (len(cells) > 1 and not cells.iat[1, 0]):
        return
    if any(cell and not name for name, cell in zip(names, cells.iloc[0], strict=False)):
        raise InputError(
            f"line {cells.index[0]} may be the second row of a header; set first_line to {cells.index[0]} "
            "if it is, or set header to 'yes' if it is data"
        )


def _reject_footnotes(cells: pd.DataFrame) -> None:
    """Raise `InputError` if the last rows of `cells` are at least half empty and contain only unique text.

    A spreadsheet pads a footnote with empty cells, so the row length does not identify it.
    """
    rows = cells.to_numpy()

    def is_footnote(row: np.ndarray) -> bool:
        nonempty_indices = np.flatnonzero(row != "")
        if 2 * len(nonempty_indices) > len(row):
            return False
        return not any(
            is_number(row[j])
            or re.match(r"[-\d]+[./:-]\d", row[j])
            or DATE_LIKE.fullmatch(row[j])
            or (rows[:, j] == row[j]).sum() > 1
            for j in nonempty_indices
        )

    count = sum(1 for _ in takewhile(is_footnote, rows[:0:-1][:_MAX_FOOTNOTE_COUNT]))
    if count:
        raise InputError(
            f"{format_rows(cells.index[-count:])}: {quote_text(next(filter(None, rows[-count])))} may be a "
            f"footnote; set last_line to the last data line, such as {cells.index[-count - 1]}"
        )
