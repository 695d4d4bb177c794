"""The executor for the local machine.

It uses loky directly. `joblib.Parallel` raises a task's exception before it yields the results that completed
just before it, so those results would not reach the cache.
"""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import as_completed
from typing import TypeVar

import joblib
import torch
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.process_executor import TerminatedWorkerError

from .._utils.devices import Device, choose_device
from .._utils.processes import initialize_worker
from ..exceptions import WorkerError

Result = TypeVar("Result")

_WORKER_ENVIRONMENT = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_IDLE_TIMEOUT_SECONDS = 300
_idle_pools: dict[int, ProcessPoolExecutor] = {}  # keyed by size, and reused since startup takes seconds


class LocalExecutor:
    """An executor that runs single-threaded calls in up to `jobs` processes, and others serially in this one.

    If `reuse_processes` is true, later sweeps reuse the processes. A process keeps its imported modules,
    working directory and environment, so the calls must depend on none of those.
    """

    def __init__(self, jobs: int | None, *, reuse_processes: bool) -> None:
        # torch respects OMP_NUM_THREADS, and joblib respects a container's CPU quota.
        self._jobs = jobs or min(torch.get_num_threads(), joblib.cpu_count())
        self._reuse_processes = reuse_processes

    def choose_device(self, device: Device) -> torch.device:
        """Resolve `device` on this machine."""
        return choose_device(device)

    def run_calls(
        self, calls: Sequence[Callable[[], Result]], device: torch.device, *, single_threaded: bool
    ) -> Generator[tuple[int, Result], None, None]:
        """Start `calls` in order, and yield the index and the result of each one as it completes."""
        if single_threaded and self._jobs > 1 and len(calls) > 1:
            yield from _run_in_processes(calls, min(self._jobs, len(calls)), self._reuse_processes)
        else:
            for index, call in enumerate(calls):
                yield index, call()

    def close(self) -> None:
        """Do nothing: idle workers exit after `_IDLE_TIMEOUT_SECONDS`."""


def _run_in_processes(
    calls: Sequence[Callable[[], Result]], pool_size: int, reuse_processes: bool
) -> Generator[tuple[int, Result], None, None]:
    pool = (_idle_pools.pop(pool_size, None) if reuse_processes else None) or _create_pool(pool_size)
    try:
        indices = {pool.submit(call): index for index, call in enumerate(calls)}
        for future in as_completed(indices):
            yield indices[future], future.result()
    except BaseException as error:
        pool.shutdown(kill_workers=True)
        if isinstance(error, TerminatedWorkerError):
            signal_message = "".join(line for line in str(error).splitlines() if "exit codes" in line)
            raise WorkerError(
                f"one of {pool_size} worker processes was killed, probably out of memory; reduce --jobs. "
                f"{signal_message}"
            ) from error
        raise
    if reuse_processes:
        _idle_pools[pool_size] = pool
    else:
        pool.shutdown()


def _create_pool(size: int) -> ProcessPoolExecutor:
    """Shut down the idle pools, and return a new pool of `size` workers."""
    while _idle_pools:
        _, idle_pool = _idle_pools.popitem()
        idle_pool.shutdown()
    return ProcessPoolExecutor(
        size,
        timeout=_IDLE_TIMEOUT_SECONDS,
        initializer=initialize_worker,
        initargs=(os.getpid(),),
        env=_WORKER_ENVIRONMENT,
    )
