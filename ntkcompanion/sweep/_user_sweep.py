"""The public sweep of a user's function over keyword arguments."""

import json
import os
import pickle
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from .._utils.settings import get_settings, use_settings
from .._utils.validation import require_count
from ..exceptions import InputError
from ._cache import Row
from ._pickling import hash_object, register_user_modules, serialize
from ._run import run_tasks
from ._user_modules import hash_installed_packages, hash_sources

_SCALAR_TYPES = (type(None), bool, int, float, str, np.int64, np.float64)


def run_sweep(
    function: Callable[..., Mapping[str, Any]],
    tasks: Iterable[Mapping[str, Any]],
    *,
    store: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Call `function(**task)` for each of `tasks` in parallel, and return one row per task.

    Each call runs on one thread, with its own copy of `function` and of the helpers, globals and user's
    modules that it refers to. A stored row is reused only if those, the task and the installed packages are
    unchanged. Files and environment variables that `function` reads are not compared: read data into a
    global variable before the sweep.

    Parameters
    ----------
    function : callable
        Defined in a notebook cell, a script or a module, which the workers need not have. It returns a dict
        of numbers, strings, booleans, None, or lists of those. Arrays and tensors become numbers or lists.
    tasks : iterable of dict
        The keyword arguments of each call, usually from `make_grid`. Values may be any picklable objects.
    store : str or path-like, optional
        The directory that caches each row as it completes. By default, that of `--store` or
        NTKCOMPANION_STORE; without either, nothing is cached.
    jobs : int, optional
        The number of local processes; with 1, the calls run in this process. By default, NTKCOMPANION_JOBS,
        or else one per available core.
    scheduler : str, optional
        The address of a dask scheduler that replaces the local processes, such as "tcp://HOST:8786". By
        default, that of `--scheduler` or NTKCOMPANION_SCHEDULER.

    Returns
    -------
    pandas.DataFrame
        The rows in the order of `tasks`, with the task's columns followed by those that `function` returns.

    Raises
    ------
    InputError
        If `function` cannot be pickled, imports a user's module in its body, or returns another type.

    Examples
    --------
    >>> from ntkcompanion.sweep import make_grid, run_sweep
    >>> def fit_one(n, sigma):
    ...     return {"variance": sigma**2 / n}
    >>> run_sweep(fit_one, make_grid(n=[1, 4], sigma=[1.0, 2.0]), jobs=1)
       n  sigma  variance
    0  1    1.0      1.00
    1  1    2.0      4.00
    2  4    1.0      0.25
    3  4    2.0      1.00
    """
    task_list = list(tasks)
    if not callable(function):
        raise InputError(f"function must be callable, got {function!r}")
    for task in task_list:
        if not isinstance(task, Mapping):
            raise InputError(f"each of tasks must be a dict, got {task!r}; use make_grid(name=values)")
    if jobs is not None:
        require_count(jobs=jobs)
    defaults = get_settings()
    settings = replace(
        defaults,
        store=Path(store).expanduser() if store else defaults.store,
        jobs=jobs or defaults.jobs,
        scheduler=scheduler or defaults.scheduler,
    )
    payload, encoded_tasks, cache_key = _encode_sweep(function, task_list)
    shared_payload = np.frombuffer(payload, np.uint8)  # a cluster receives a read-only array only once

    def compute_rows(group: list[Row], device: torch.device) -> list[list[Row]]:
        return [[{"result": _run_encoded_task(shared_payload.data, task["arguments"])}] for task in group]

    # The name labels the progress bar and the store's subdirectory.
    compute_rows.__name__ = re.sub(r"\W", "", getattr(function, "__name__", "sweep"))
    with use_settings(settings):
        frame = run_tasks(compute_rows, encoded_tasks, "cpu", {}, cache_key=cache_key)
    results = frame.get("result", [])
    return pd.DataFrame([{**task, **result} for task, result in zip(task_list, results, strict=True)])


def _encode_sweep(
    function: Callable[..., Any], tasks: list[Mapping[str, Any]]
) -> tuple[bytes, list[Row], str]:
    """Return one pickle of `function` and the non-scalar values in `tasks`, the tasks, and the cache key.

    One pickle preserves the identity of a class that both use. Each argument becomes (hash, scalar or None).
    """
    values = {id(value): value for task in tasks for value in task.values()}
    try:
        with register_user_modules() as user_modules:
            hashes = {key: hash_object(value, user_modules) for key, value in values.items()}
            objects = {hashes[key]: values[key] for key in values if type(values[key]) not in _SCALAR_TYPES}
            payload, used_modules = serialize((function, objects), user_modules)
            function_hash = hash_object(function, user_modules)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"cannot pickle function, a global variable that it uses, or a value in tasks: {error}; create "
            "that object inside the function"
        ) from error
    cache_key = str([function_hash, hash_sources(used_modules), hash_installed_packages()])

    def encode_value(value: Any) -> tuple[str, Any]:
        return hashes[id(value)], value if type(value) in _SCALAR_TYPES else None

    encoded_tasks = [{"arguments": {name: encode_value(task[name]) for name in task}} for task in tasks]
    return payload, encoded_tasks, cache_key


def _run_encoded_task(payload: memoryview, arguments: Mapping[str, tuple[str, Any]]) -> Row:
    function, objects = pickle.loads(payload)
    task = {name: objects.get(digest, scalar) for name, (digest, scalar) in arguments.items()}
    try:
        return _convert_result(function(**task), task)
    except Exception as error:
        error.add_note(f"The sweep's task was {task}")
        raise


def _convert_result(result: object, task: Row) -> Row:
    """Return `result` as the cache would load it, without the items that repeat an argument in `task`."""
    if not isinstance(result, Mapping) or not all(isinstance(name, str) for name in result):
        raise InputError(
            f"function must return a dict with string keys, like {{'error': 0.1}}, got {result!r}"
        )
    row = {}
    for name, value in result.items():
        if name not in task:
            try:
                row[name] = json.loads(json.dumps(value, default=lambda array: array.tolist()))
            except (AttributeError, TypeError) as error:
                raise InputError(
                    f"function returned a {type(value).__name__} for {name!r}; expected a number, string, "
                    "boolean or None, or a list or array of those"
                ) from error
        elif value is not task[name] and not np.array_equal(value, task[name]):
            raise InputError(
                f"function returned {name}={value!r}, which would replace argument {name}={task[name]!r}; "
                "use another key"
            )
    return row
