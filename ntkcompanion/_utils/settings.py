"""Execution and output settings, which a command passes to its notebooks as environment variables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from .parameters import convert_parameter

OUTPUT_VARIABLE = "NTKCOMPANION_OUTPUT"
NOTEBOOK_VARIABLE = "NTKCOMPANION_NOTEBOOK"
STORE_VARIABLE = "NTKCOMPANION_STORE"
JOBS_VARIABLE = "NTKCOMPANION_JOBS"
SCHEDULER_VARIABLE = "NTKCOMPANION_SCHEDULER"


@dataclass(frozen=True)
class Settings:
    """The output locations and the parallelism of a run. No field affects a result."""

    output: Path | None = None  # the running notebook's output directory; if None, no files are written
    notebook: str | None = None  # the stem of the running notebook's file name
    store: Path | None = None  # the directory of the result cache; if None, nothing is cached
    jobs: int | None = None  # the number of local worker processes; if None, one per available core
    scheduler: str | None = None  # the address of a dask scheduler, which replaces the local workers

    @classmethod
    def from_environment(cls) -> "Settings":
        """Read the settings from the environment variables. An empty variable counts as unset."""
        output, store, jobs = map(os.environ.get, (OUTPUT_VARIABLE, STORE_VARIABLE, JOBS_VARIABLE))
        return cls(
            output=Path(output) if output else None,
            notebook=os.environ.get(NOTEBOOK_VARIABLE) or None,
            store=Path(store) if store else None,
            jobs=convert_parameter(JOBS_VARIABLE, jobs, int) if jobs else None,
            scheduler=os.environ.get(SCHEDULER_VARIABLE) or None,
        )

    def to_environment(self) -> dict[str, str]:
        """Return the variables that give a subprocess these settings, overriding inherited ones."""
        return {
            OUTPUT_VARIABLE: str(self.output.resolve()) if self.output else "",
            NOTEBOOK_VARIABLE: self.notebook or "",
            STORE_VARIABLE: str(self.store.resolve()) if self.store else "",
            JOBS_VARIABLE: str(self.jobs or ""),
            SCHEDULER_VARIABLE: self.scheduler or "",
        }


_settings_override: ContextVar[Settings | None] = ContextVar("settings", default=None)


def get_settings() -> Settings:
    """Return the settings of the enclosing `use_settings` block, or else those of the environment."""
    return _settings_override.get() or Settings.from_environment()


@contextmanager
def use_settings(settings: Settings) -> Iterator[None]:
    """Use `settings` instead of the environment variables within this block."""
    token = _settings_override.set(settings)
    try:
        yield
    finally:
        _settings_override.reset(token)


def get_output_path(relative_path: str) -> Path | None:
    """Return `relative_path`, such as "figures/x.png", within the output directory, or None outside a run.

    The parent directory is created if missing. The command collects the file after the notebook finishes.
    """
    output_directory = get_settings().output
    if output_directory is None:
        return None
    path = output_directory / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def get_notebook_stem() -> str | None:
    """Return the running notebook's file name without its directory or suffix, or None outside a run."""
    return get_settings().notebook
