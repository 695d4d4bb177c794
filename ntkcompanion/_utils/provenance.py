"""The provenance of a result: the commit, the library versions and the platform."""

import contextlib
import platform
import shutil
import subprocess
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from .files import ROOT_DIRECTORY

COMPUTING_LIBRARIES = ("torch", "numpy", "scipy", "numba")
_LIBRARIES = ("ntkcompanion", *COMPUTING_LIBRARIES, "pandas", "scikit-learn", "matplotlib", "papermill")


def get_provenance() -> dict[str, Any]:
    """Return the commit (None outside a git checkout), the platform and the installed library versions."""
    return {
        "commit": _get_commit(),
        "platform": f"{platform.system()} {platform.machine()}",
        "versions": {"python": platform.python_version(), **get_installed_versions(_LIBRARIES)},
    }


def get_installed_versions(libraries: Sequence[str]) -> dict[str, str]:
    """Return the version of each of `libraries` that is installed."""
    versions = {}
    for library in libraries:
        with contextlib.suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions


def _get_commit() -> str | None:
    """Return the hash of HEAD, with "-dirty" if a tracked file outside data/results has changed."""
    if not (ROOT_DIRECTORY / ".git").exists() or not shutil.which("git"):
        return None
    commit = _run_git("rev-parse", "--verify", "HEAD")
    changes = _run_git("status", "--porcelain", "--untracked-files=no", "--", ".", ":(exclude)data/results")
    return f"{commit}-dirty" if commit and changes else commit or None


def _run_git(*arguments: str) -> str:
    return subprocess.run(
        ["git", *arguments], cwd=ROOT_DIRECTORY, capture_output=True, text=True
    ).stdout.strip()
