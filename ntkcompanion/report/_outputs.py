"""Display and file output under `ntkcompanion run`, in a notebook, or in a script."""

from functools import cache
from pathlib import Path
from typing import Any

import IPython.display
import pandas as pd

from .._utils.files import RUNS_DIRECTORY, make_run_directory, write_atomically
from .._utils.frontend import is_in_kernel, is_in_live_notebook
from .._utils.markdown import encode_csv, format_csv
from .._utils.settings import get_notebook_stem, get_output_path
from .._utils.validation import require_count
from ..exceptions import InputError
from ._latex import format_latex_table


def display_bundle(data: dict[str, str], *, metadata: dict[str, Any]) -> None:
    """Display the MIME bundle `data` with `metadata` in a kernel, or else print its text/plain entry."""
    if is_in_kernel():
        IPython.display.display(data, raw=True, metadata=metadata)
    else:
        print(data["text/plain"])


def save_file(name: str, content: bytes) -> None:
    """Write `content` to the relative path `name` in the run's output directory.

    A script or a live notebook has none, so it gets a new directory in runs/, and the path is printed. Under
    nbval or plain papermill, which must reproduce a notebook's stored outputs, nothing is written.
    """
    if path := get_output_path(name):
        write_atomically(path, content)
    elif not is_in_kernel() or is_in_live_notebook():
        path = _get_default_directory(Path.cwd()) / name
        write_atomically(path, content)
        print(f"Saved {path}")


def save_table(name: str, frame: pd.DataFrame, *, latex: bool = False, digits: int = 3) -> None:
    """Save `frame` as `name`.csv, and optionally as `name`.tex, in the run's output directory.

    In a script or JupyterLab, the file is written to a new directory in runs/, and its path is printed.
    Under nbval or plain papermill nothing is written, unless NTKCOMPANION_OUTPUT names a directory.

    Parameters
    ----------
    name : str
        The relative path of the file, without the suffix. The encoding is UTF-8 with a byte order mark.
    frame : pandas.DataFrame
        The table. Its index is written only if it has a name, and missing values are empty cells. In the
        CSV file, text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    latex : bool, default=False
        Whether to also write a `tabular` environment, which needs the LaTeX package booktabs. All text is
        escaped, so that it is typeset literally.
    digits : int, default=3
        The number of significant digits of each float in the LaTeX table. The CSV file has all digits.

    Examples
    --------
    >>> import pandas as pd
    >>> from ntkcompanion.report import save_table
    >>> save_table("errors", pd.DataFrame({"n": [100, 200], "error": [0.31, 0.2]}), latex=True)
    Saved ...errors.csv
    Saved ...errors.tex
    """
    require_count(digits=digits)
    if name.casefold() == "claims" and get_notebook_stem():
        raise InputError(f"name={name!r} is reserved for the run's claims.csv; choose another table name")
    frame = frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame
    if frame.columns.nlevels > 1:
        frame = frame.set_axis([" ".join(map(str, labels)).strip() for labels in frame.columns], axis=1)
    cells = frame.astype(object).where(frame.notna(), "")
    save_file(f"{name}.csv", encode_csv(format_csv(list(frame.columns), cells.itertuples(index=False))))
    if latex:
        save_file(f"{name}.tex", format_latex_table(frame, digits).encode())


@cache
def _get_default_directory(working_directory: Path) -> Path:
    """Return a new directory in runs/ under `working_directory`, cached for the lifetime of the process."""
    return make_run_directory(working_directory / RUNS_DIRECTORY)
