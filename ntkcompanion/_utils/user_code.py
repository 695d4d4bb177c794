"""Import of a user-defined function that is specified as "module:function"."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.process_executor import TerminatedWorkerError

from ..exceptions import InputError, WorkerError
from .processes import initialize_worker


def import_function(name: str) -> Callable[..., Any]:
    """Import the function `name` from the Python path or the working directory.

    The Python path takes precedence, and a module that is already imported is not reloaded.

    Parameters
    ----------
    name : str
        The function as "module:function". For example, "mine:f" is the function `f` in the file mine.py.

    Returns
    -------
    callable
        The function, class or other callable object.

    Raises
    ------
    InputError
        If `name` is malformed, the module is not found, or it has no such callable.

    Examples
    --------
    >>> from ntkcompanion.report import import_function
    >>> import_function("math:hypot")(3, 4)
    5.0
    """
    module_name, _, function_name = name.partition(":")
    if not function_name.isidentifier() or not all(part.isidentifier() for part in module_name.split(".")):
        raise InputError(f"cannot load {name!r}: expected 'module:function', such as 'mine:f' for mine.py")
    try:
        module = sys.modules.get(module_name) or _import_from_working_directory(module_name)
        function = getattr(module, function_name, None)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot load {name!r} from {Path.cwd()} or the Python path: {error}") from error
    if not callable(function):
        raise InputError(f"cannot load {name!r}: module {module_name} has no function named {function_name}")
    return function


def _import_from_working_directory(name: str) -> object:
    """Import the module `name` with the working directory temporarily appended to `sys.path`."""
    directory = str(Path.cwd())
    sys.path.append(directory)
    try:
        importlib.invalidate_caches()  # the file may be newer than the cached directory listing
        return importlib.import_module(name)
    finally:
        # Compare by identity: the user may have added an equal entry.
        sys.path[:] = [entry for entry in sys.path if entry is not directory]


def map_in_subprocess(name: str, arguments: Sequence[object]) -> list[Any]:
    """Apply the function `name`, given as "module:function", to each of `arguments` in a new process.

    That process imports the current files of the module and its dependencies, not those in `sys.modules`.
    """
    if name.startswith("__main__:"):
        raise InputError(f"a sweep cannot import {name!r}; save the function in mine.py, and pass 'mine:f'")
    executor = ProcessPoolExecutor(1, initializer=initialize_worker, initargs=(os.getpid(),))
    try:
        return executor.submit(_map_function, name, arguments).result()
    except TerminatedWorkerError as error:
        raise WorkerError(
            f"the process that evaluates {name} crashed or was killed; call the function directly to debug it"
        ) from error
    finally:
        executor.shutdown(kill_workers=True)


def _map_function(name: str, arguments: Sequence[object]) -> list[Any]:
    sys.path.append(str(Path.cwd()))  # for imports inside the function
    sys.dont_write_bytecode = True  # a .pyc file can hide an edit made within the same second
    function = import_function(name)
    return [function(argument) for argument in arguments]
