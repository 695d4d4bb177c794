"""The version of everything in the installation that can change a task's result."""

import hashlib
import sys

from .._utils.files import DATA_DIRECTORY, PACKAGE_DIRECTORY
from .._utils.provenance import COMPUTING_LIBRARIES, get_installed_versions

_EXCLUDED_SUBPACKAGES = ("_cli", "analysis", "report")  # the layers that no task can import


def read_code_version() -> dict[str, str]:
    """Return one hash of the package's source and images, and the versions of Python and the libraries.

    A local version label, such as "+cpu", is dropped, since only the workers need a CUDA build.
    """
    versions = get_installed_versions([*COMPUTING_LIBRARIES, "llvmlite", "pandas"])
    return {library: version.partition("+")[0] for library, version in versions.items()} | {
        "ntkcompanion": _hash_package(),
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
    }


def _hash_package() -> str:
    """Hash the source files with normalized line endings, so that every platform gives the same result."""
    contents = {path.name: path.read_bytes() for path in DATA_DIRECTORY.glob("*.npz")}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        is_importable = all(part.isidentifier() for part in relative_path.with_suffix("").parts)
        if is_importable and relative_path.parts[0] not in _EXCLUDED_SUBPACKAGES:
            contents[relative_path.as_posix()] = path.read_bytes().replace(b"\r\n", b"\n")
    hasher = hashlib.sha256()
    for name, content in sorted(contents.items()):
        hasher.update(name.encode() + hashlib.sha256(content).digest())
    return hasher.hexdigest()


LOADED_VERSION = read_code_version()  # the code that this process runs, even if the files change later
