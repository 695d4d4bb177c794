"""An output directory that supports sequential and concurrent runs."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from .._utils.files import hash_content, prepare_directory, wrap_write_errors
from .._utils.markdown import encode_csv
from .._utils.provenance import get_provenance
from .._utils.transaction import replace_files
from ..exceptions import InputError
from .catalog import Notebook
from .execute import Outcome
from .manifest import CLAIMS_FILE, FAILED_DIRECTORY, MANIFEST_FILE, REPORT_FILE, Entry, RunManifest, join_path
from .plan import Job
from .report_page import render_report
from .user_notebook import UserNotebook
from .verdicts import format_claims_csv, make_claim_rows

_SUMMARY_FILES = (CLAIMS_FILE, REPORT_FILE)  # each covers every entry of the directory
_LOCK_FILE = ".ntkcompanion.lock"


class RunDirectory:
    """The output directory at `path`, for a run of `jobs`."""

    def __init__(self, path: Path, jobs: Sequence[Job]) -> None:
        self.path = path
        self._jobs = jobs
        self._provenance = get_provenance()
        self._input_paths = {path for job in jobs for path in _get_input_paths(job)}

    def check_conflicts(self) -> None:
        """Raise `InputError` if a job's notebook, figures or summary files would overwrite a user's file."""
        prepare_directory(self.path)
        with self._lock_manifest() as manifest:
            for job in self._jobs:
                self._require_same_source(manifest, job.notebook)
                _, replaceable = _partition_manifest(manifest, job.notebook.name, [job.subdirectory])
                names = [join_path(job.subdirectory, name) for name in job.notebook.files]
                self._require_no_conflicts(names, replaceable)

    def add(self, outcome: Outcome) -> Path:
        """Save `outcome`, replacing the job's previous entry, and return the path of its notebook.

        A failed `outcome` is saved under failed/, so it never replaces a successful one.
        """
        job, name = outcome.job, outcome.notebook.name
        failed_subdirectory = join_path(FAILED_DIRECTORY, job.subdirectory)
        subdirectory = failed_subdirectory if outcome.failed else job.subdirectory
        files = {f"{name}.ipynb": outcome.serialize_notebook(), **outcome.files}
        contents = {join_path(subdirectory, file): content for file, content in files.items()}
        hashes = {file: hash_content(content) for file, content in contents.items()}
        claims = [] if outcome.failed else make_claim_rows(outcome.notebook, job.sweep_values)
        provenance = self._provenance
        if isinstance(job.notebook, UserNotebook):
            provenance = provenance | {"path": str(job.notebook.path), "overrides": list(job.overrides)}
        entry = Entry(name, subdirectory, job.parameters, provenance, claims, hashes)

        with self._lock_manifest() as manifest:
            self._require_same_source(manifest, job.notebook)
            retained, replaceable = _partition_manifest(manifest, name, [subdirectory, failed_subdirectory])
            self._require_no_conflicts(contents, replaceable)
            self._commit_entry(retained, entry, contents, replaceable)
        return self.path / subdirectory / f"{name}.ipynb"

    @contextlib.contextmanager
    def _lock_manifest(self) -> Iterator[RunManifest]:
        """Hold the directory's exclusive lock, and yield its manifest without the files that were deleted."""
        with wrap_write_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / _LOCK_FILE):
                manifest = RunManifest.from_directory(self.path)
                entries = []
                for entry in manifest.entries:
                    files = {
                        name: digest for name, digest in entry.files.items() if (self.path / name).exists()
                    }
                    if files:
                        entries.append(replace(entry, files=files))
                yield replace(manifest, entries=entries)

    def _require_same_source(self, manifest: RunManifest, notebook: Notebook) -> None:
        """Raise `InputError` if `manifest` has the results of another existing file named like `notebook`."""
        for entry in manifest.entries:
            if isinstance(notebook, UserNotebook) and entry.notebook == notebook.name:
                source = Path(entry.provenance["path"])
                if source.exists() and source.resolve() != notebook.path.resolve():
                    raise InputError(
                        f"{self.path} has the results of {source}, which those of {notebook.path} would "
                        "replace; set --out to another directory"
                    )

    def _require_no_conflicts(self, names: Iterable[str], replaceable: set[tuple[str, str]]) -> None:
        """Raise `InputError` if `names` or a summary file collides with a file not in `replaceable`."""
        for name in [*_SUMMARY_FILES, *names]:
            path = self.path / name
            conflicts = [parent for parent in path.parents if parent.is_file()]
            if os.path.lexists(path) and not self._is_replaceable(name, replaceable):
                conflicts.append(path)
            if conflicts:
                raise InputError(
                    f"cannot overwrite {conflicts[0]}: it is an input, has been modified, or is not listed "
                    f"in {MANIFEST_FILE} for this notebook; move it, or set --out to another directory"
                )

    def _is_replaceable(self, name: str, replaceable: set[tuple[str, str]]) -> bool:
        path = self.path / name
        if not path.is_file() or os.path.realpath(path) in self._input_paths:
            return False
        return (name, hash_content(path.read_bytes())) in replaceable

    def _commit_entry(
        self, retained: list[Entry], entry: Entry, contents: dict[str, bytes], old_files: set[tuple[str, str]]
    ) -> None:
        """Replace `old_files` by `contents`, and rewrite the summary files, in one transaction.

        The first write removes the old entry from the manifest, and the last adds `entry`. If the process is
        killed in between, the manifest lists only complete entries, and `other_files` has the remainder.
        """
        entries = sorted([*retained, entry], key=self._get_job_index)
        summaries = self._render_summaries(entries, contents)
        summary_files = [(name, hash_content(content)) for name, content in summaries.items()]
        interim_manifest = RunManifest(retained, sorted({*old_files, *entry.files.items(), *summary_files}))
        final_manifest = RunManifest(entries, summary_files)
        old_names = dict.fromkeys([*_SUMMARY_FILES, *sorted(name for name, _ in old_files)])
        changes = [
            (MANIFEST_FILE, interim_manifest.to_json(self._provenance)),
            *((name, None) for name in old_names if self._is_replaceable(name, old_files)),
            *contents.items(),
            *summaries.items(),
            (MANIFEST_FILE, final_manifest.to_json(self._provenance)),
        ]
        replace_files(self.path, changes)

    def _render_summaries(self, entries: list[Entry], pending_contents: dict[str, bytes]) -> dict[str, bytes]:
        """Return claims.csv and report.html for `entries`, as if `pending_contents` had been written."""

        def read_unmodified_file(entry: Entry, name: str) -> bytes | None:
            if name in pending_contents:
                return pending_contents[name]
            if name not in entry.files or not (self.path / name).is_file():
                return None
            content = (self.path / name).read_bytes()
            return content if hash_content(content) == entry.files[name] else None

        table = format_claims_csv([row for entry in entries for row in entry.claims])
        report = render_report(entries, read_unmodified_file)
        # A path parameter may contain surrogate escapes, which UTF-8 cannot encode.
        return {CLAIMS_FILE: encode_csv(table), REPORT_FILE: report.encode(errors="replace")}

    def _get_job_index(self, entry: Entry) -> int:
        """Return the index of the job that produces `entry`, or -1 so that earlier runs sort first."""
        for index, job in enumerate(self._jobs):
            if (job.notebook.name, job.subdirectory) == (entry.notebook, entry.folder):
                return index
        return -1


def _get_input_paths(job: Job) -> set[str]:
    """Return the real paths that `job` may read: its string parameters, and a user's notebook itself."""
    directory, values = Path(), list(job.overrides.values())
    if isinstance(job.notebook, UserNotebook):
        directory, values = job.notebook.path.parent, [str(job.notebook.path), *job.parameters.values()]
    texts = [value for value in values if isinstance(value, str) and "\0" not in value]
    return {os.path.realpath(directory / os.path.expanduser(text)) for text in texts}  # noqa: PTH111


def _partition_manifest(
    manifest: RunManifest, notebook: str, subdirectories: list[str]
) -> tuple[list[Entry], set[tuple[str, str]]]:
    """Return the entries other than `notebook` in `subdirectories`, and the files that none of them lists."""
    retained = [
        entry
        for entry in manifest.entries
        if entry.notebook != notebook or entry.folder not in subdirectories
    ]
    return retained, manifest.files - RunManifest(retained).files
