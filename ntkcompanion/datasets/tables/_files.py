"""Reading text files into cells indexed by line number, and Parquet and NPZ files into typed columns."""

import csv
import io
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet

from ...exceptions import InputError
from ._patterns import MAX_EXACT_INTEGER, find_column, is_number

MAX_BYTES = 200_000_000  # of text, or of any other format after decompression
_SEPARATORS = "\t;|, "  # in order of precedence, which breaks ties

Rows = dict[int, list[str]]  # the cells of each non-blank row, by line number


def validate_size(byte_count: int) -> None:
    """Raise `InputError` if `byte_count` exceeds `MAX_BYTES`."""
    if byte_count > MAX_BYTES:
        raise InputError(
            f"the uncompressed size is {byte_count / 1e6:,.1f} MB, and the limit is {MAX_BYTES / 1e6:g} MB; "
            "use a sample of the rows"
        )


def validate_archive_size(path: Path) -> None:
    """Raise `InputError` if the uncompressed members of the ZIP archive `path` exceed `MAX_BYTES`."""
    with zipfile.ZipFile(path) as archive:
        validate_size(sum(member.file_size for member in archive.infolist()))


def is_blank(cells: list[str]) -> bool:
    """Return whether all `cells` are empty or contain only dashes."""
    return not any(cell.strip("-") for cell in cells)


def make_cell_frame(rows: Rows, padding: str | None) -> pd.DataFrame:
    """Return `rows` as a frame of dtype object, indexed by line number, with `padding` after short rows."""
    column_count = max(map(len, rows.values()), default=0)
    validate_size(len(rows) * column_count)
    cells = np.full((len(rows), column_count), padding, dtype=object)  # pandas deprecates ragged lists
    for index, row in enumerate(rows.values()):
        cells[index, : len(row)] = row
    return pd.DataFrame(cells, index=pd.Index(list(rows), name="line"), dtype=object, copy=False)


def split_text(text: str, first_line: int, last_line: int | None) -> tuple[pd.DataFrame, str]:
    """Return the cell frame of `text` from `first_line` to `last_line`, and the detected separator."""
    lines = [line.rstrip(" \n") + "\n" for line in io.StringIO(text)][first_line - 1 : last_line]
    sample = [line for line in lines[:200] if not line.startswith("# ")]
    separator = max(_SEPARATORS, key=lambda candidate: _score_separator(sample, candidate))
    return make_cell_frame(_split_lines(lines, separator, first_line), None), separator


def _score_separator(lines: list[str], separator: str) -> int:
    """Return the maximum number of `lines` that `separator` splits into the same cell count, at least 2."""
    length_counts: Counter[int] = Counter()
    for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        words = "".join(cell for cell in cells if not is_number(cell)) if separator == " " else ""
        if len(cells) > 1 and set(words).isdisjoint("\t;|,"):  # any other separator overrides the space
            length_counts[len(cells)] += 1
    return max(length_counts.values(), default=0)


def _split_lines(lines: list[str], separator: str, first_line: int) -> Rows:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows, line_number = {}, first_line
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not is_blank(cells):
                rows[line_number] = cells
            line_number = first_line + reader.line_num  # a quoted cell may span several lines
    except csv.Error as error:
        raise InputError(f"line {line_number}: {error}; check for an unmatched quotation mark") from None
    return rows


def read_parquet(path: Path) -> pd.DataFrame:
    """Read the Parquet file `path`, after validating the size that its metadata declares."""
    try:
        metadata = pyarrow.parquet.read_metadata(path)
        byte_count = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        validate_size(max(byte_count, 8 * metadata.num_rows * metadata.num_columns))
        # By default, one null converts a column of 64-bit integers to float64.
        integer_types = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
        return pyarrow.parquet.read_table(path).to_pandas(types_mapper=integer_types.get)
    except MemoryError:  # ArrowMemoryError is also an ArrowException
        raise
    except pyarrow.ArrowException as error:
        raise InputError(f"the file is corrupt or is not a Parquet file: {error}") from None


def read_npz(path: Path, target: str, drop: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """Return the arrays of `path` that are not in `drop` as columns, and the exact name of `target`."""
    validate_archive_size(path)
    with np.load(path, allow_pickle=False) as archive:
        names = dict(enumerate(archive.files))
        dropped_indices = {find_column("drop", name, names) for name in drop}
        names = {j: name for j, name in names.items() if j not in dropped_indices}
        frames = {name: _read_array(archive, name) for name in names.values()}
    target = names[find_column("target", target, names)]
    shapes = {name: frame.shape for name, frame in frames.items()}
    if any((row_count, 1) != shapes[target] for row_count, _ in shapes.values()):
        raise InputError(
            f"target {target!r} must have one column, and all arrays must have the same row count, but the "
            f"shapes are {shapes}; change target, or add the mismatched arrays to drop"
        )
    return pd.concat(frames.values(), axis=1), target


def _read_array(archive: np.lib.npyio.NpzFile, name: str) -> pd.DataFrame:
    try:
        frame = pd.DataFrame(archive[name])
    except ValueError as error:
        raise InputError(
            f"cannot read array {name!r}: {error}; save it as a vector or a matrix, or add it to drop"
        ) from None
    return frame.rename(columns=lambda j: name if frame.shape[1] == 1 else f"{name}[{j}]")


def normalize_frame(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return the named index levels and the columns of `frame`, labeled by position, and their names.

    Numbers, dates, durations, strings and categoricals keep their types. Any other column becomes text of
    dtype object, which is parsed like a column of a text file.
    """
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = [str(name) for name in frame.columns]
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
    columns = {j: _normalize_column(names[j], column) for j, (_, column) in enumerate(frame.items())}
    return pd.DataFrame(columns, index=frame.index), names


def _normalize_column(name: str, column: pd.Series) -> pd.Series:
    if column.dtype.kind == "c":
        raise InputError(f"column {name!r} has dtype {column.dtype}; convert it to a real dtype")
    if column.dtype.kind in "bfmM" or column.dtype == "category":
        return column
    if isinstance(column.dtype, pd.ArrowDtype) and pyarrow.types.is_dictionary(column.dtype.pyarrow_dtype):
        return column.astype(object).astype("category")
    inferred_type = pd.api.types.infer_dtype(column)
    if inferred_type == "string":
        return column.astype("string")
    if inferred_type in ("integer", "decimal", "floating", "mixed-integer-float"):
        numbers = column.to_numpy(float, na_value=np.nan)
        if not (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
            return column if column.dtype.kind in "iu" else pd.Series(numbers, column.index)
    texts = [str(value) for value in column.astype(object).where(column.notna(), "")]
    return pd.Series(texts, column.index, dtype=object)
