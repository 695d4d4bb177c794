"""Reading Excel workbooks, including sheet visibility, merged ranges and uncalculated formulas."""

import re
import warnings
import zipfile
from bisect import bisect_left, bisect_right
from contextlib import closing
from pathlib import Path
from xml.etree.ElementTree import iterparse

import openpyxl
import pandas as pd
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.worksheet.cell_range import CellRange

from ...exceptions import InputError
from ._context import ReadContext
from ._files import Rows, is_blank, make_cell_frame, validate_archive_size, validate_size
from ._patterns import UNCALCULATED_MARKER


def read_sheet(path: Path, context: ReadContext) -> tuple[pd.DataFrame, list[CellRange]]:
    """Return the cells of the selected sheet of the workbook `path` as text, and its merged ranges.

    The value of a merged range is repeated in each of its rows.
    """
    validate_archive_size(path)
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # openpyxl warns of unsupported styles and extensions
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as book,
        ):
            title, rows = _select_sheet(book, context)
            merged_ranges, uncalculated = _scan_xml(book[title], _has_recalculation_flag(path), context.notes)
    except InputError:
        raise
    except (KeyError, ValueError, SyntaxError) as error:
        raise InputError(f"the file is corrupt or is not an Excel workbook: {error}") from None

    for cell in map(CellRange, uncalculated):
        _set_cell(rows.setdefault(cell.min_row, []), cell.min_col, UNCALCULATED_MARKER)
    lines = sorted(rows)
    for merged in merged_ranges:
        value = "".join(rows.get(merged.min_row, [])[merged.min_col - 1 : merged.min_col])
        for line in lines[bisect_left(lines, merged.min_row) : bisect_right(lines, merged.max_row)]:
            _set_cell(rows[line], merged.min_col, value)
    rows = {line: rows[line] for line in lines if context.first_line <= line <= (context.last_line or line)}
    return make_cell_frame(rows, ""), merged_ranges


def _select_sheet(book: openpyxl.Workbook, context: ReadContext) -> tuple[str, Rows]:
    """Return the title and the rows of `context.sheet`, or else of the largest visible sheet of `book`."""
    titles = [sheet.title for sheet in book.worksheets]
    visible = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if context.sheet and context.sheet not in titles:
        raise InputError(f"sheet must be one of {titles}, not {context.sheet!r}")
    candidates = [context.sheet] if context.sheet else visible
    rows_by_title = {title: _read_rows(book[title], context.decimal) for title in candidates}
    if not context.sheet and not any(rows_by_title.values()) and visible != titles:
        raise InputError(f"the visible sheets {visible} are empty; set sheet to one of {titles}")
    title = max(candidates, key=lambda title: sum(map(len, rows_by_title[title].values())))
    if len(titles) > 1:
        context.notes.append(
            f"Read the sheet {title!r}. Visible sheets: {visible}. Hidden sheets: "
            f"{len(titles) - len(visible)}. To read another, set sheet."
        )
    return title, rows_by_title[title]


def _read_rows(sheet: ReadOnlyWorksheet, decimal: str) -> Rows:
    sheet.reset_dimensions()  # some programs write incorrect dimensions
    rows, cell_count = {}, 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cell_count += len(values)
        validate_size(cell_count)
        cells = ["" if value is None else _format_value(value, decimal) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if not is_blank(cells):
            rows[line] = cells
    return rows


def _format_value(value: object, decimal: str) -> str:
    """Return the text that the column parsers convert back to `value`, given the `decimal` option."""
    if not isinstance(value, float):
        return str(value).strip()
    text = f"{value}0" if str(value)[-4:-3] == "." else str(value)  # 1.234 could be parsed as 1234
    return text.replace(".", ",") if decimal == "comma" else text


def _set_cell(row: list[str], column_number: int, text: str) -> None:
    row += [""] * (column_number - len(row))
    row[column_number - 1] = text


def _has_recalculation_flag(path: Path) -> bool:
    """Return whether the workbook `path` sets fullCalcOnLoad, which openpyxl reports as true when absent."""
    with zipfile.ZipFile(path) as archive:
        return bool(re.search(b'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))


def _scan_xml(
    sheet: ReadOnlyWorksheet, has_recalculation_flag: bool, notes: list[str]
) -> tuple[list[CellRange], list[str]]:
    """Return the merged ranges of `sheet`, and the coordinates of its formulas that have no cached value.

    Hidden rows and columns are reported in `notes`. openpyxl's streaming reader omits all three, and its full
    reader loads every sheet into memory, once for the formulas and once for their values.
    """
    merged_ranges, has_hidden_cells = [], False
    cached_values: dict[str, str | None] = {}  # by the coordinates of each formula
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            namespace, _, tag = element.tag.rpartition("}")
            if tag == "c" and element.find(namespace + "}f") is not None:
                is_text = element.get("t") == "str"  # an empty string is a valid cached value
                value = element.findtext(namespace + "}v")
                cached_values[element.attrib["r"]] = value if is_text else value or None
            elif tag == "mergeCell":
                merged_ranges.append(CellRange(element.get("ref")))
            elif tag in ("row", "col"):
                has_hidden_cells |= element.get("hidden") in ("1", "true")
                element.clear()
    if has_hidden_cells:
        notes.append("The sheet has hidden rows or columns, which are read as data.")
    # XlsxWriter caches 0 for every formula, and sets the recalculation flag.
    are_placeholders = has_recalculation_flag and set(cached_values.values()) == {"0"}
    return merged_ranges, [cell for cell, value in cached_values.items() if value is None or are_placeholders]


def reject_merged_columns(merged_ranges: list[CellRange], header_line: int | None, lines: pd.Index) -> None:
    """Raise `InputError` if a merged range joins `header_line` to the data `lines`, or columns of either."""
    if lines.empty:
        return
    for merged in merged_ranges:
        is_multicolumn = merged.max_col > merged.min_col
        if header_line and merged.min_row <= header_line <= merged.max_row:
            if is_multicolumn or merged.max_row >= lines[0]:
                raise InputError(
                    f"the header in line {header_line} has merged cells ({merged.coord}); set first_line to "
                    "the last row of a multi-row header, or else give each column one name"
                )
        elif is_multicolumn and merged.max_row >= lines[0] and merged.min_row <= lines[-1]:
            raise InputError(
                f"line {merged.min_row} has cells merged across columns ({merged.coord}); unmerge them, or "
                "set first_line or last_line to exclude a header or a footnote"
            )


def cast_zero_padded_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Cast to dtype "string" each column of `cells` with a value such as 01067, which implies a text cell."""
    is_padded = re.compile(r"0\d+").fullmatch
    padded_indices = [j for j, column in enumerate(cells.to_numpy().T) if any(map(is_padded, column))]
    return cells.astype(dict.fromkeys(padded_indices, "string")) if padded_indices else cells
