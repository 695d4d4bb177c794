"""Reading and writing recorded tables: NAME.csv holds the rows, and NAME.json the metadata."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from .._utils.files import DATA_DIRECTORY, hash_content, make_run_directory
from .._utils.markdown import encode_csv
from .._utils.transaction import replace_files
from ..exceptions import InputError

FORMAT_VERSION = 1
RESULTS_DIRECTORY = DATA_DIRECTORY / "results"


class Record(NamedTuple):
    """A recorded result table, with the parameters and provenance of the run that produced it.

    Parameters
    ----------
    rows : pandas.DataFrame
        The table that `Experiment.run` returned.
    parameters : dict
        The experiment's fields. A missing field has its default.
    about : dict
        The metadata: `name`, `format_version`, `commit`, `versions`, `platform`, `device`, `seconds`,
        `fingerprint` and, if it was stored, `table_hash`.

    Examples
    --------
    >>> import pandas as pd
    >>> from ntkcompanion.experiments import Record
    >>> record = Record(pd.DataFrame({"error": [0.1]}), {"n": 100, "sigmas": [0.1, 0.5]}, {"name": "demo"})
    >>> record.name, record.describe_parameters()
    ('demo', 'n = 100; sigmas = 0.1, 0.5')
    """

    rows: pd.DataFrame
    parameters: dict[str, Any]
    about: dict[str, Any]

    @property
    def name(self) -> str:
        """The table's name, which is the stem of its two files."""
        return self.about["name"]

    def describe_parameters(self) -> str:
        """Format `parameters` as one line.

        Returns
        -------
        str
            For example "n = 100; mus = 100 values from 0.01 to 1". A list of more than seven values is
            summarized by its length and range.
        """
        return "; ".join(f"{name} = {_format_value(value)}" for name, value in self.parameters.items())


def load_record(name: str, folder: Path = RESULTS_DIRECTORY) -> Record | None:
    """Read the recorded table `name` from NAME.csv and NAME.json.

    Parameters
    ----------
    name : str
        The table's name, such as "simulated_kernels".
    folder : pathlib.Path, optional
        The directory of the two files. The default contains the package's paper-scale tables.

    Returns
    -------
    Record or None
        The table and its metadata, or None if NAME.json does not exist.

    Raises
    ------
    InputError
        If the table's `format_version` is newer than this release supports.

    Examples
    --------
    >>> from ntkcompanion.experiments import load_record
    >>> record = load_record("simulated_kernels")
    >>> record.parameters["replications"], len(record.rows)
    (100, 3000)
    >>> record.rows.method.unique().tolist()
    ['NTK', 'NTK+ES', 'NTK+ℓ2']
    """
    metadata_path = folder / f"{name}.json"
    if not metadata_path.exists():
        return None
    metadata = json.loads(metadata_path.read_bytes())
    if metadata["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{metadata_path} has format_version={metadata['format_version']}, but the maximum supported is "
            f"{FORMAT_VERSION}; upgrade ntkcompanion"
        )
    return Record(pd.read_csv(folder / f"{name}.csv"), metadata.pop("parameters"), metadata | {"name": name})


def require_record(name: str) -> Record:
    """Return the package's recorded table `name`, or raise `InputError` if it does not exist."""
    record = load_record(name)
    if record is None:
        raise InputError(
            f"table {name!r} does not exist in {RESULTS_DIRECTORY}; run `ntkcompanion record {name}`"
        )
    return record


def save_record(name: str, record: Record, output_directory: Path = RESULTS_DIRECTORY) -> None:
    """Write `record` to NAME.csv and NAME.json in `output_directory`, in one transaction.

    If `require_replaceable` rejects either path, write both to a new subdirectory and raise `InputError`.
    """
    table_bytes = encode_csv(record.rows.to_csv(index=False, float_format="%.9g", lineterminator="\n"))
    metadata = {"format_version": FORMAT_VERSION, **record.about, "parameters": record.parameters}
    metadata["table_hash"] = hash_content(table_bytes)
    metadata_text = json.dumps(metadata, indent=1, ensure_ascii=False) + "\n"
    files = [(f"{name}.csv", table_bytes), (f"{name}.json", metadata_text.encode())]
    try:
        require_replaceable(name, output_directory)
    except InputError as error:
        fallback_directory = make_run_directory(output_directory)
        replace_files(fallback_directory, files)
        raise InputError(f"{error}. The new table was saved to {fallback_directory}") from error
    replace_files(output_directory, files)


def require_replaceable(name: str, directory: Path) -> None:
    """Raise `InputError` unless NAME.csv and NAME.json in `directory` are absent or unmodified records.

    The tables in `RESULTS_DIRECTORY` are under version control, and may always be replaced.
    """
    if directory.resolve() == RESULTS_DIRECTORY.resolve():
        return
    table_path, metadata_path = directory / f"{name}.csv", directory / f"{name}.json"
    metadata = _read_metadata(metadata_path)
    if os.path.lexists(metadata_path) and metadata is None:
        conflict = metadata_path
    elif os.path.lexists(table_path) and not (
        metadata and _is_table_unmodified(table_path, metadata_path, metadata)
    ):
        conflict = table_path
    else:
        return
    raise InputError(
        f"cannot overwrite {conflict}: `record` did not write it, or it has been modified; move it, or set "
        "--out to another directory"
    )


def _read_metadata(path: Path) -> dict[str, Any] | None:
    """Return the parsed JSON at `path`, or None unless it is table metadata in a supported format."""
    try:
        metadata = json.loads(path.read_bytes())
        return metadata if metadata["format_version"] <= FORMAT_VERSION and "parameters" in metadata else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _is_table_unmodified(table_path: Path, metadata_path: Path, metadata: dict[str, Any]) -> bool:
    if not table_path.is_file():
        return False
    if "table_hash" in metadata:
        return hash_content(table_path.read_bytes()) == metadata["table_hash"]
    # Metadata without `table_hash` was written after its table. Allow 2 seconds for copying the pair.
    return table_path.stat().st_mtime <= metadata_path.stat().st_mtime + 2


def _format_value(value: Any) -> str:
    if not isinstance(value, list):
        return f"{value:g}" if isinstance(value, float) else str(value)
    if len(value) > 7:
        return f"{len(value)} values from {min(value):g} to {max(value):g}"
    return ", ".join(map(_format_value, value))
