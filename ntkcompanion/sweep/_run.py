"""Resumable sweeps of independent tasks, on local cores, a GPU or a dask cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd
import torch

from .._utils.devices import Device
from .._utils.progress import make_progress_bar
from .._utils.settings import Settings, get_settings
from .._utils.validation import require_count
from ..exceptions import InputError
from . import _code_version
from ._cache import ResultCache, Row
from ._local import LocalExecutor
from ._task_spec import TaskFunction, TaskSpec

if TYPE_CHECKING:
    from ._cluster import Cluster

Executor: TypeAlias = "LocalExecutor | Cluster"
Replications = int | Sequence[int]
GroupSize = int | Callable[[torch.device], int]


def get_replication_indices(replications: Replications) -> list[int]:
    """Return the indices 0, 1, … if `replications` is a count, or else the indices that it lists."""
    if isinstance(replications, Sequence):
        return list(replications)
    require_count(replications=replications)
    return list(range(replications))


def make_grid(**axes: Iterable[Any]) -> list[Row]:
    """Return the Cartesian product of `axes`, as one task per combination of values.

    Parameters
    ----------
    **axes : iterable
        The values of each parameter, keyed by the parameter's name.

    Returns
    -------
    list of dict
        The tasks, each of which maps every name to one value. The last axis varies fastest.

    Raises
    ------
    InputError
        If an axis is a string or a single value.

    Examples
    --------
    >>> from ntkcompanion.sweep import make_grid
    >>> for task in make_grid(seed=range(2), sigma=[0.1, 0.3]):
    ...     print(task)
    {'seed': 0, 'sigma': 0.1}
    {'seed': 0, 'sigma': 0.3}
    {'seed': 1, 'sigma': 0.1}
    {'seed': 1, 'sigma': 0.3}
    """
    for name, values in axes.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"{name} must be a list of values, got {values!r}; use {name}=[{values!r}]")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def run_tasks(
    function: TaskFunction,
    tasks: Sequence[Row],
    device: Device,
    arguments: Row,
    *,
    group_size: GroupSize = 1,
    group_by: Sequence[str] = (),
    cache_key: str | None = None,
) -> pd.DataFrame:
    """Run `function` on `tasks`, and return all rows in task order, each prefixed with its task's columns.

    `function(tasks, device, **arguments)` receives up to `group_size` tasks that have equal values in the
    `group_by` columns. A callable `group_size` is evaluated on a worker, with that worker's device. On a CPU,
    single tasks run in parallel on one thread each, and larger groups run serially on all cores.

    `get_settings()` selects the executor and the cache directory. A `function` from this package must depend
    only on its arguments and on the package's files, unless it has a `cache_key`. Any other may read unknown
    closures, globals or modules, so it is cached only under a `cache_key`, which must change when they do.
    """
    settings = get_settings()
    name = function.__name__.strip("_")
    is_package_function = function.__module__.startswith("ntkcompanion.") and cache_key is None
    with closing(_create_executor(settings, reuse_processes=is_package_function)) as executor:
        spec = TaskSpec(function, arguments, executor.choose_device(device))
        cache = None
        if settings.store and (is_package_function or cache_key is not None):
            cache = ResultCache(settings.store / name, [spec.make_cache_key(), cache_key])
        results = [cache.load_rows(task) if cache else None for task in tasks]
        pending_indices = [index for index, rows in enumerate(results) if rows is None]

        size = _resolve_group_size(group_size, executor, spec.device) if pending_indices else 1
        groups = _make_groups(tasks, pending_indices, size, group_by)
        single_threaded = size == 1 and spec.device.type == "cpu"
        version = _code_version.LOADED_VERSION if cache or settings.scheduler else None
        compute_rows = partial(spec.compute_rows, single_threaded=single_threaded, expected_version=version)
        calls = [partial(compute_rows, [tasks[index] for index in group]) for group in groups]

        description, cached_count = name.replace("_", " "), len(tasks) - len(pending_indices)
        with (
            make_progress_bar(
                description, len(tasks), cached_count, unit="fit", show_in_batch_mode=bool(cache)
            ) as bar,
            closing(executor.run_calls(calls, spec.device, single_threaded=single_threaded)) as completed,
        ):
            for group_index, group_results in completed:
                for index, rows in zip(groups[group_index], group_results, strict=True):
                    results[index] = rows
                    if cache:
                        cache.save_rows(tasks[index], rows)
                    bar.update()
    return pd.DataFrame([task | row for task, rows in zip(tasks, results, strict=True) for row in rows or []])


def _create_executor(settings: Settings, *, reuse_processes: bool) -> Executor:
    if not settings.scheduler:
        return LocalExecutor(settings.jobs, reuse_processes=reuse_processes)
    from ._cluster import Cluster  # dask is optional

    return Cluster(settings.scheduler)


def _resolve_group_size(group_size: GroupSize, executor: Executor, device: torch.device) -> int:
    if not callable(group_size):
        return group_size
    [(_, size)] = executor.run_calls([partial(group_size, device)], device, single_threaded=False)
    return size


def _make_groups(
    tasks: Sequence[Row], indices: list[int], size: int, group_by: Sequence[str]
) -> list[list[int]]:
    """Split `indices` into groups of at most `size` with equal `group_by` values, sorted by first index."""
    partitions = defaultdict(list)
    for index in indices:
        partitions[tuple(tasks[index][column] for column in group_by)].append(index)
    return sorted(
        part[start : start + size] for part in partitions.values() for start in range(0, len(part), size)
    )
