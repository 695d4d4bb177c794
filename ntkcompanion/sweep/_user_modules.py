"""Classification of modules as the user's source files or as installed libraries."""

import hashlib
import os
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from .._utils.files import PACKAGE_DIRECTORY, hash_content
from ..exceptions import InputError

_first_seen_sources: dict[str, tuple[object, str]] = {}  # path -> (the module's spec, the file's hash)


def find_user_modules() -> dict[str, ModuleType]:
    """Return the imported source modules and namespace packages outside the libraries, except `__main__`."""
    prefixes = _get_library_prefixes()
    modules = {}
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType) and vars(module).get("__name__") == name != "__main__":
            file = vars(module).get("__file__")
            locations = [file] if file else list(vars(module).get("__path__") or [])
            if (not file or file.endswith(".py")) and _are_user_locations(locations, prefixes):
                modules[name] = module
    return modules


def is_library_module(name: str) -> bool:
    """Return whether the top-level package of the module `name` is installed, without importing it."""
    spec = find_spec(name.partition(".")[0])
    if spec is None:
        return False
    locations = [spec.origin or ""] if spec.has_location else list(spec.submodule_search_locations or [])
    return not _are_user_locations(locations, _get_library_prefixes())


def hash_sources(modules: Iterable[ModuleType]) -> list[str]:
    """Hash the file of each of `modules`, or raise `InputError` if one was edited but not reloaded."""
    digests = []
    for module in modules:
        if (file := vars(module).get("__file__")) and Path(file).is_file():
            digest = hash_content(Path(file).read_bytes())
            spec, first_digest = _first_seen_sources.get(file, (None, digest))
            if spec is module.__spec__ and digest != first_digest:  # a reload replaces the spec
                raise InputError(
                    f"{file} was edited after it was imported, so the sweep would run its old code; call "
                    f"importlib.reload({module.__name__}) and repeat the import, or restart Python"
                )
            _first_seen_sources[file] = (module.__spec__, digest)
            digests.append(digest)
    return sorted(digests)


@cache  # this process keeps running the libraries that it has loaded, even if they are upgraded
def hash_installed_packages() -> str:
    """Hash each installed package's RECORD, which lists its files' hashes and so reflects any reinstall."""
    hasher = hashlib.sha256()
    for directory in _find_site_directories(tuple(sys.path), Path.cwd()):
        for path in sorted(directory.glob("*.dist-info/RECORD")):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()


def _are_user_locations(locations: list[str], library_prefixes: tuple[str, ...]) -> bool:
    return bool(locations) and all(
        not location.startswith(library_prefixes) and Path(location).is_absolute() for location in locations
    )


def _get_library_prefixes() -> tuple[str, ...]:
    site_directories = _find_site_directories(tuple(sys.path), Path.cwd())
    directories = [PACKAGE_DIRECTORY, Path(os.__file__).parent, *site_directories]
    return tuple(f"{directory}{os.sep}" for directory in directories)


@cache
def _find_site_directories(search_path: tuple[str, ...], working_directory: Path) -> list[Path]:
    """Return the entries of `search_path` that pip has installed into, except those inside another."""
    entries = {working_directory / entry for entry in search_path} - {working_directory}
    directories = {entry for entry in entries if any(entry.glob("*.dist-info"))}
    return sorted(directory for directory in directories if directories.isdisjoint(directory.parents))
