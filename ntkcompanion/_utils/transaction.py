"""Transactional replacement of several files: a failure loses neither the old files nor the new ones."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..exceptions import StorageError
from .files import wrap_write_errors

Change = tuple[str, bytes | None]  # a relative path, and its new content or None to delete it


def replace_files(directory: Path, changes: Sequence[Change]) -> None:
    """Apply `changes` to the files in `directory`, in order and each by one atomic rename.

    All the content is written to a staging directory first, so a full disk changes nothing. If a rename
    fails, the earlier ones are rolled back, and `StorageError` names the directory that has the new files.
    """
    with wrap_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix="unsaved-", dir=directory))
        try:
            _stage_changes(directory, staging, changes)
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise

    changed_names: list[str] = []
    for index, (name, content) in enumerate(changes):
        try:
            if content is None:
                (directory / name).unlink(missing_ok=True)
            else:
                (staging / str(index)).replace(directory / name)
        except OSError as error:
            unrestored_names = _roll_back_changes(directory, staging, changed_names)
            outcome = (
                f"Restore {', '.join(unrestored_names)} from {staging / 'old'}"
                if unrestored_names
                else "No file was replaced"
            )
            raise StorageError(
                f"cannot replace {directory / name}: {error.strerror or error}; close it if another program "
                f"has it open. {outcome}, and the new files are in {staging / 'new'}"
            ) from error
        changed_names.append(name)
    shutil.rmtree(staging, ignore_errors=True)


def _stage_changes(directory: Path, staging: Path, changes: Sequence[Change]) -> None:
    """Fill `staging` with a numbered file per rename, the final files in new/, and backups in old/."""
    for index, (name, content) in enumerate(changes):
        for root in (directory, staging / "old", staging / "new"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
        if (directory / name).exists():
            shutil.copy2(directory / name, staging / "old" / name)
        if content is not None:
            (staging / str(index)).write_bytes(content)
            (staging / "new" / name).write_bytes(content)


def _roll_back_changes(directory: Path, staging: Path, changed_names: list[str]) -> list[str]:
    """Restore `changed_names` in reverse order, and return the names that could not be restored."""
    unrestored_names = []
    for name in reversed(dict.fromkeys(changed_names)):
        backup = staging / "old" / name
        try:
            if backup.exists():
                shutil.move(backup, directory / name)
            else:
                (directory / name).unlink(missing_ok=True)
        except OSError:
            unrestored_names.append(name)
    for numbered_file in staging.glob("[0-9]*"):
        with suppress(OSError):
            numbered_file.unlink()
    if not unrestored_names:
        shutil.rmtree(staging / "old", ignore_errors=True)
    return unrestored_names
