"""The executor for a dask cluster, whose workers may join and leave during a sweep."""

import contextlib
import os
import queue
import sys
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from pickle import PickleBuffer
from typing import Any, TypeVar

import cloudpickle
import torch

from .._utils.devices import Device, parse_device
from ..exceptions import InputError, WorkerError

try:
    from distributed import Client, Future, KilledWorker

    from ._dask_worker import GPU_RESOURCE, register_gpu_resource, run_pickled_call
except ModuleNotFoundError as error:
    raise WorkerError("--scheduler requires dask; install it with `pip install distributed`") from error

Result = TypeVar("Result")
Workers = dict[str, dict[str, Any]]  # worker address -> the scheduler's information on that worker

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 60  # applies after the last worker is lost; the first worker has no timeout
_POLL_INTERVAL_SECONDS = 0.5
_MIN_SHARED_BYTES = 2**17


class Cluster:
    """An executor that submits calls to the dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        self._address = address
        try:
            self._client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except OSError as error:
            raise WorkerError(
                f"cannot connect to a dask scheduler at {address}; start `dask scheduler`, or correct "
                "--scheduler"
            ) from error
        except ValueError as error:
            raise InputError(f"--scheduler must have the form tcp://HOST:PORT, not {address!r}") from error
        self._has_gpu: dict[str, bool] = {}  # keyed by worker address
        self._shared_arrays: dict[int, tuple[object, Future]] = {}  # keyed by the array's id
        self._last_active_time: float | None = None
        self._has_printed_wait_message = False

    def close(self) -> None:
        """Disconnect, and cancel the queued calls. A running call finishes, and its result is discarded."""
        self._client.close()

    def choose_device(self, device: Device) -> torch.device:
        """Parse `device`. For "auto", wait for a worker, and return "cuda" if any worker has a GPU."""
        if device != "auto":
            return parse_device(device)
        list(self.run_calls([os.getpid], torch.device("cpu"), single_threaded=True))
        return torch.device("cuda" if self._select_gpu_workers(self._get_workers()) else "cpu")

    def run_calls(
        self, calls: Sequence[Callable[[], Result]], device: torch.device, *, single_threaded: bool
    ) -> Generator[tuple[int, Result], None, None]:
        """Start `calls` in order, and yield the index and the result of each one as it completes."""
        self._check_workers(device)
        resources = {GPU_RESOURCE: 1} if device.type == "cuda" else None
        completed: queue.SimpleQueue[Future] = queue.SimpleQueue()
        indices = {}
        for index, call in enumerate(calls):
            future = self._client.submit(
                run_pickled_call, *self._pickle_call(call), pure=False, priority=-index, resources=resources
            )
            indices[future] = index
            future.add_done_callback(completed.put)

        next_check_time = time.monotonic()
        while indices:
            if time.monotonic() >= next_check_time:
                self._check_workers(device)
                next_check_time = time.monotonic() + _POLL_INTERVAL_SECONDS
            try:
                future = completed.get(timeout=_POLL_INTERVAL_SECONDS)
            except queue.Empty:
                continue
            try:
                result = self._fetch_result(future)
            except TimeoutError:
                if future.status == "error":
                    raise
                completed.put(future)  # the worker that held the result was lost, so dask recomputes it
                continue
            yield indices.pop(future), result

    def _pickle_call(self, call: Callable[[], object]) -> list[bytes | Future]:
        """Return the pickle of `call`, and a future for each large read-only array, which is sent once."""
        futures = []

        def is_in_band(buffer: PickleBuffer) -> bool:
            view = buffer.raw()
            if not view.readonly or view.nbytes < _MIN_SHARED_BYTES:
                return True
            if id(view.obj) not in self._shared_arrays:
                self._shared_arrays[id(view.obj)] = (
                    view.obj,
                    self._client.submit(bytes, bytes(view), pure=False),
                )
            futures.append(self._shared_arrays[id(view.obj)][1])
            return False

        return [cloudpickle.dumps(call, buffer_callback=is_in_band), *futures]

    def _fetch_result(self, future: Future) -> Any:
        try:
            return future.result(timeout=CONNECT_TIMEOUT_SECONDS)
        except KilledWorker as error:
            raise WorkerError(
                f"{error.allowed_failures + 1} dask workers died while running one task, probably out of "
                f"memory; check the log of {error.last_worker.address}, and increase its --memory-limit"
            ) from error
        except CancelledError as error:
            raise self._make_disconnect_error() from error

    def _check_workers(self, device: torch.device) -> None:
        """Raise `WorkerError` if `device` had workers, but none was active for `WORKER_TIMEOUT_SECONDS`."""
        workers = self._get_workers()
        if device.type == "cuda":
            workers = self._select_gpu_workers(workers)
        is_first_worker = bool(workers) and self._last_active_time is None
        if is_first_worker or any(map(_is_active, workers.values())):
            self._last_active_time = time.monotonic()
        elif self._last_active_time is None:
            if not self._has_printed_wait_message:
                requirement = "a worker with a GPU" if device.type == "cuda" else "a worker"
                print(f"Waiting for {requirement} to join {self._address}", file=sys.__stderr__, flush=True)
                self._has_printed_wait_message = True
        elif time.monotonic() - self._last_active_time > WORKER_TIMEOUT_SECONDS:
            raise WorkerError(
                f"every worker of {self._address} has died or is out of memory, and none joined within "
                f"{WORKER_TIMEOUT_SECONDS} s; check the workers' logs, memory limits and time limits"
            )

    def _get_workers(self) -> Workers:
        if self._client.status != "running":
            raise self._make_disconnect_error()
        return self._client.scheduler_info(n_workers=-1).get("workers", {})

    def _select_gpu_workers(self, workers: Workers) -> Workers:
        for address in workers:
            if address not in self._has_gpu:
                with contextlib.suppress(OSError):  # the worker has just disconnected
                    self._has_gpu |= self._client.run(register_gpu_resource, workers=[address])
        return {address: worker for address, worker in workers.items() if self._has_gpu.get(address)}

    def _make_disconnect_error(self) -> WorkerError:
        return WorkerError(
            f"the dask scheduler at {self._address} has stopped or has canceled the tasks; check its log, "
            "and rerun the command"
        )


def _is_active(worker: dict[str, Any]) -> bool:
    """Return whether `worker` accepts or is executing tasks. One paused for memory may never resume."""
    return worker["status"] == "running" or bool(worker["metrics"].get("task_counts", {}).get("executing"))
