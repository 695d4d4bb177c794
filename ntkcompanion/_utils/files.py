"""The package's directories, and atomic file writes."""

import hashlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from ..exceptions import InputError, StorageError

PACKAGE_DIRECTORY = Path(__file__).parents[1]
# In a wheel the notebooks and data are inside the package; in a checkout they are in its parent directory.
ROOT_DIRECTORY = PACKAGE_DIRECTORY if (PACKAGE_DIRECTORY / "notebooks").is_dir() else PACKAGE_DIRECTORY.parent
NOTEBOOK_DIRECTORY = ROOT_DIRECTORY / "notebooks"
DATA_DIRECTORY = ROOT_DIRECTORY / "data"
RUNS_DIRECTORY = Path("runs")  # the parent of the default output directories


def make_run_directory(parent: Path) -> Path:
    """Return a path in `parent` that is unique to this process and second. The directory is not created."""
    return parent / f"{datetime.now():%Y-%m-%d_%H%M%S}_{os.getpid()}"


def hash_content(content: bytes) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 hash of `content`."""
    return hashlib.sha256(content).hexdigest()[:32]


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in this block, such as a full disk, to a `StorageError` that names `path`."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror or error}") from error


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write `content` to a temporary file and rename it to `path`, which is never partially written."""
    temporary_path = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    with wrap_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


def prepare_directory(directory: Path) -> None:
    """Create `directory` and test that it is writable, so that any error precedes the computation."""
    for path in (directory, *directory.parents):
        if path.is_file():
            raise InputError(
                f"cannot create the directory {directory}: {path} is a file; choose another path"
            )
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=directory) as probe_file:
            probe_file.write(bytes(2**20))
