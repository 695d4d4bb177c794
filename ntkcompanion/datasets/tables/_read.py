"""`read_table`, which runs the stages of the table reader in order."""

import csv
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ...exceptions import InputError, InsufficientMemoryError
from . import _files, _layout, _roles, _summaries, _workbooks
from ._cells import Column
from ._context import ReadContext, collect_errors
from ._parser import ColumnParser
from ._patterns import find_column, quote_text
from ._table import Table


def read_table(
    path: str | Path | pd.DataFrame,
    target: str = "",
    *,
    drop: Sequence[str] = (),
    categories: Sequence[str] = (),
    missing: Sequence[str] = (),
    decimal: str = "auto",
    dates: str = "auto",
    header: str = "auto",
    first_line: int = 1,
    last_line: int = 0,
    summary_rows: str = "auto",
    sheet: str = "",
) -> Table:
    r"""Read the table at `path`, and split it into input columns and a `target` column.

    Missing values remain NaN, and categories are not encoded: `input_coder` does both. Dates become days
    since 1970, and times become hours. Identifier columns are excluded.

    Parameters
    ----------
    path : str, Path or DataFrame
        A UTF-8 text, Excel (.xlsx, .xlsm), Parquet or NPZ file of up to 200 MB uncompressed, or a data frame.
    target : str, default=""
        The target column, as a case-insensitive name or as "column 3". The default is the last column of
        numbers or classes, or the array "y" of an NPZ file.
    drop : sequence of str, default=()
        The columns to exclude, identified like `target`.
    categories : sequence of str, default=()
        The columns to read as categorical, identified like `target`.
    missing : sequence of str, default=()
        Additional missing-value markers, such as "-999". They are case-insensitive.
    decimal : {"auto", "point", "comma"}, default="auto"
        The decimal mark: "point" for 1,234.5, or "comma" for 1.234,5.
    dates : {"auto", "day first", "month first"}, default="auto"
        The field order of dates such as 01/02/2024.
    header : {"auto", "yes", "no"}, default="auto"
        Whether the first row after any titles contains the column names.
    first_line : int, default=1
        The first line of a text file or a sheet to read, counted from 1.
    last_line : int, default=0
        The last line to read, inclusive. 0 means the end of the file.
    summary_rows : {"auto", "drop", "keep"}, default="auto"
        How to handle rows that may be totals, means or other statistics of the data rows. "auto" drops a row
        whose label and values agree, and raises `InputError` for any other such row.
    sheet : str, default=""
        The name of the workbook's sheet. The default is the largest visible sheet.

    Returns
    -------
    Table
        The inputs, the target, and a description of how each column was read.

    Raises
    ------
    InputError
        If the table is invalid or ambiguous. The message names each cause, and the option that resolves it.
    InsufficientMemoryError
        If the file does not fit in memory.

    Examples
    --------
    >>> from pathlib import Path
    >>> from ntkcompanion.datasets import read_table
    >>> lines = ["Street;Area;Rooms;Rent", "Elm;54,5;2;810", "Oak;71;3;1040"]
    >>> _ = Path("flats.csv").write_text("\n".join(lines))
    >>> table = read_table("flats.csv", "rent", drop=["street"])
    >>> table.features, table.X.tolist()
    (['Area', 'Rooms'], [[54.5, 2.0], [71.0, 3.0]])
    >>> table.target, table.y.tolist()
    ('Rent', [810.0, 1040.0])
    """
    for option, value, choices in (  # require_choice would import torch
        ("decimal", decimal, ("auto", "point", "comma")),
        ("dates", dates, ("auto", "day first", "month first")),
        ("header", header, ("auto", "yes", "no")),
        ("summary_rows", summary_rows, ("auto", "drop", "keep")),
    ):
        if value not in choices:
            raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    if last_line and last_line < max(first_line, 1):
        raise InputError(f"last_line={last_line} must be 0, or at least first_line={first_line}")
    context = ReadContext(
        target=target,
        drop=_to_string_list(drop),
        categories=_to_string_list(categories),
        missing={marker.lower() for marker in _to_string_list(missing)},
        decimal=decimal,
        dates=dates,
        header=header,
        first_line=max(first_line, 1),
        last_line=last_line or None,
        summary_rows=summary_rows,
        sheet=sheet,
    )
    if isinstance(path, pd.DataFrame):
        return _build_table(*_files.normalize_frame(path), context)
    path = Path(path).expanduser()
    try:
        return _build_table(*_read_file(path, context), context)
    except UnicodeDecodeError:
        raise InputError(
            f"{path}: the encoding is not UTF-8; save the table as 'CSV UTF-8' or .xlsx"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path.absolute()}: {error.strerror or error}") from None
    except (InputError, zipfile.BadZipFile, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None
    except MemoryError:
        pass  # exiting the handler frees the partial table, which the traceback references
    raise InsufficientMemoryError(
        f"{path}: not enough memory to read {path.stat().st_size / 1e6:,.1f} MB; use a sample of the rows, "
        "or increase the memory limit"
    )


def _to_string_list(values: Sequence[str]) -> list[str]:
    return [values] if isinstance(values, str) else [str(value) for value in values]


def _read_file(path: Path, context: ReadContext) -> tuple[pd.DataFrame, list[str]]:
    """Return the data rows and the column headings of `path`, whose extension determines the format."""
    _files.validate_size(path.stat().st_size)
    match path.suffix.lower():
        case ".npz":
            frame, context.target = _files.read_npz(path, context.target or "y", context.drop)
            context.drop = []
            return _files.normalize_frame(frame)
        case ".parquet":
            return _files.normalize_frame(_files.read_parquet(path))
        case ".xlsx" | ".xlsm":
            cells, merged_ranges = _workbooks.read_sheet(path, context)
            names, rows = _layout.split_header(cells, context)
            header_line = cells.index[-len(rows) - 1] if names else None
            _workbooks.reject_merged_columns(merged_ranges, header_line, rows.index)
            rows, headings = _layout.select_data_rows(rows, names, context)
            return _workbooks.cast_zero_padded_columns(rows), headings
        case _:
            text = path.read_text(encoding="utf-8-sig")
            cells, context.separator = _files.split_text(text, context.first_line, context.last_line)
            names, rows = _layout.split_header(cells, context, is_quoted='\n"' in text)
            return _layout.select_data_rows(rows, names, context)


def _find_columns(option: str, values: list[str], names: dict[int, str], errors: list[str]) -> set[int]:
    """Return the indices in `names` that the `values` of `option` match. Append failures to `errors`."""
    indices = set()
    for value in filter(None, values):
        with collect_errors(errors):
            indices.add(find_column(option, value, names))
    return indices


def _build_table(cells: pd.DataFrame, headings: list[str], context: ReadContext) -> Table:
    """Parse `cells`, raise all of `context.errors` together, and then select the inputs and the target."""
    errors = context.errors
    names = {j: heading or f"column {j + 1}" for j, heading in enumerate(headings)}
    dropped_indices = _find_columns("drop", context.drop, names, errors)
    selected_names = {j: name for j, name in names.items() if j not in dropped_indices}
    categorical_indices = _find_columns("categories", context.categories, names, errors)
    target_indices = _find_columns("target", [context.target], selected_names, errors)
    for name, count in Counter(selected_names.values()).items():
        if count > 1:
            duplicates = " and ".join(
                f"'column {j + 1}'" for j in selected_names if selected_names[j] == name
            )
            errors.append(f"{duplicates} have the same name, {name!r}; rename one, or add it to drop")
    parser = ColumnParser(selected_names, categorical_indices, context)
    cells, columns = _parse_data_rows(cells, headings, parser, context)
    if errors:
        raise InputError("\n- ".join([f"{len(errors)} errors:", *errors[:30]]) if errors[1:] else errors[0])
    if cells.empty:
        raise InputError("the table has no data rows; check the file, header, first_line and last_line")

    exclusion_reasons = dict.fromkeys(dropped_indices, "listed in drop")
    for j in selected_names.keys() - categorical_indices - target_indices:
        if reason := _roles.get_exclusion_reason(j, headings[j], columns[j]):
            exclusion_reasons[j] = reason
    used_indices = [j for j in selected_names if j not in exclusion_reasons]
    candidates = list(target_indices) or [j for j in used_indices if _roles.is_target_candidate(columns[j])]
    if len(used_indices) < 2 or not candidates:
        details = "".join(
            f"; {quote_text(names[j])} is left out: {reason}"
            for j, reason in sorted(exclusion_reasons.items())
        )
        raise InputError(
            "expected a numeric or categorical target and at least one input, but the usable columns are "
            f"{[names[j] for j in used_indices]!s:.400}{details:.600}"
        )
    target = candidates[-1]
    if columns[target].kind == "categories":
        parser.reject_ambiguous_class(target, cells[target])
    if not target_indices:
        name = quote_text(names[target])
        context.notes.append(f"No target was named, so it is {name}, the last column of numbers or classes.")

    treatment = {names[j]: f"left out: {reason}" for j, reason in sorted(exclusion_reasons.items())}
    extremes = {}
    for j in used_indices:
        description = _roles.describe_column(columns[j], list_categories=j == target)
        treatment[names[j]] = f"{'target' if j == target else 'input'}: {description}"
        if columns[j].kind == "numbers" and (values := _roles.find_isolated_extremes(columns[j].values)):
            extremes[names[j]] = values
    treatment = {name: treatment[name] for name in names.values()}  # in file order
    inputs = pd.DataFrame({names[j]: columns[j].values for j in used_indices if j != target}, cells.index)
    labels = pd.Series(columns[target].values, cells.index, name=names[target], copy=True)
    compact_dtypes = dict.fromkeys(cells.columns[cells.dtypes == np.dtype(object)], "string[pyarrow]")
    originals = cells.astype(compact_dtypes).drop(columns=target).rename(columns=names)
    return Table(inputs, labels, originals, treatment, context.notes, extremes)


def _parse_data_rows(
    cells: pd.DataFrame, headings: list[str], parser: ColumnParser, context: ReadContext
) -> tuple[pd.DataFrame, dict[int, Column]]:
    """Return `cells` without its summary rows, and the parsed columns of the remaining rows."""
    if context.summary_rows == "keep":
        return cells, parser.parse_columns(cells, context.errors)
    labels, total_rows = _summaries.find_labels(cells.drop(columns=list(parser.categorical_indices)))
    errors: list[str] = []
    columns = parser.parse_columns(_summaries.clear_labels(cells, labels), errors)
    numbers = [
        column.values
        for j, column in columns.items()
        if column.kind == "numbers" and not _roles.get_exclusion_reason(j, headings[j], column)
    ]
    confirmed, ambiguous = _summaries.classify_rows(np.reshape(numbers, (len(numbers), len(cells))).T, labels)
    ambiguous |= total_rows
    if not (labels or ambiguous):
        context.errors += errors
        return cells, columns

    summary_index = cells.index[sorted(confirmed | ambiguous)]
    labeled_data_index = cells.index[sorted(labels.keys() - confirmed - ambiguous)]
    if ambiguous and context.summary_rows == "auto":
        context.errors.append(
            f"{_layout.format_rows(summary_index)} may summarize the other rows, by a label such as 'Total' "
            "or by values equal to their sums or means; set summary_rows to 'drop' or 'keep'"
        )
    if len(summary_index):
        context.notes.append(f"Left out as totals or averages: {_layout.format_rows(summary_index)}.")
    if len(labeled_data_index):
        context.notes.append(
            f"Kept as data despite a summary label: {_layout.format_rows(labeled_data_index)}."
        )
    rows = cells.drop(index=summary_index)
    return rows, parser.parse_columns(rows, context.errors)
