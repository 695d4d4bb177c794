"""A single thread pool for torch and NumPy.

Each library has a pool whose threads busy-wait for milliseconds after their work, so alternating between the
two can take several times as long as one thread would. Here OpenBLAS is limited to one thread, and parallel
NumPy calls run on torch's OpenMP pool.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from queue import Empty, SimpleQueue
from typing import TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's own OpenBLAS, so that the controller finds it)
import torch
from threadpoolctl import ThreadpoolController

Result = TypeVar("Result")

_TORCH_LIBRARY = ctypes.CDLL(torch._C.__file__) if sys.platform == "linux" else None
# GOMP_parallel(function, argument, thread_count, flags) implements `#pragma omp parallel`.
_GOMP_PARALLEL = getattr(_TORCH_LIBRARY, "GOMP_parallel", None)
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# The functions that compiled code calls inside `run_callback_in_threads`, or 0 without torch's OpenMP pool.
OPENMP_ADDRESSES = {
    name: ctypes.cast(getattr(_TORCH_LIBRARY, name), ctypes.c_void_p).value if _GOMP_PARALLEL else 0
    for name in ("omp_get_thread_num", "omp_get_num_threads", "GOMP_barrier")
}


def can_use_torch_threads() -> bool:
    """Return whether `run_in_threads` can use `torch.get_num_threads()` threads."""
    return _GOMP_PARALLEL is not None or torch.get_num_threads() == 1


def run_callback_in_threads(callback: Callable[[int], None], address: int, thread_count: int) -> None:
    """Call the ctypes function `callback` with `address` on up to `thread_count` of torch's threads.

    The GIL is released. If `thread_count` is 1, the call is direct, and outside any new parallel region.
    """
    if _GOMP_PARALLEL is None or thread_count == 1:
        callback(address)
    else:
        _GOMP_PARALLEL(callback, ctypes.c_void_p(address), thread_count, 0)


def run_in_threads(tasks: Iterable[Callable[[], Result]]) -> list[Result]:
    """Return the results of `tasks`, run on torch's threads: in parallel only while they release the GIL."""
    queue: SimpleQueue[tuple[int, Callable[[], Result]]] = SimpleQueue()
    for item in enumerate(tasks):
        queue.put(item)
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def drain_queue(_: object = None) -> None:
        try:
            while not errors:
                index, task = queue.get_nowait()
                results[index] = task()
        except Empty:
            pass
        except BaseException as error:  # no exception propagates through OpenMP, not even KeyboardInterrupt
            errors.append(error)

    if _GOMP_PARALLEL is not None:
        _GOMP_PARALLEL(_Callback(drain_queue), None, torch.get_num_threads(), 0)
    drain_queue()  # without OpenMP, this runs the tasks sequentially
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(results))]


_CONTROLLER = ThreadpoolController()


class _ThreadState(threading.local):
    """One thread's nesting depth, and the limit that its outermost block must restore."""

    def __init__(self) -> None:
        self.depth = 0
        self.exit_stack = ExitStack()


class _BlasThreadLimiter:
    """A reentrant, thread-safe context manager that limits OpenBLAS to one thread.

    The limit is process-wide, and threadpoolctl lets only the thread that set it restore it. So a block that
    is entered with the limit at 1 changes nothing, and the block that lowered the limit restores it.
    """

    def __init__(self) -> None:
        # MKL is excluded: it already uses torch's threads, and setting its limit breaks torch's batched LU.
        self._controller = _CONTROLLER.select(internal_api="openblas")
        self._lock = threading.Lock()
        self._state = _ThreadState()

    def __enter__(self) -> None:
        if self._state.depth == 0:
            with self._lock:
                if any(library.num_threads != 1 for library in self._controller.lib_controllers):
                    self._state.exit_stack.enter_context(self._controller.limit(limits=1))
        self._state.depth += 1

    def __exit__(self, *exception: object) -> None:
        self._state.depth -= 1
        if self._state.depth == 0:
            with self._lock:
                self._state.exit_stack.close()


limit_blas_to_one_thread = _BlasThreadLimiter()


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Run torch, NumPy and SciPy on one thread within this block, and restore their limits afterwards.

    `torch.set_num_threads` must not be used: it permanently breaks MKL's batched LU (pytorch#142815).
    OpenMP's limit is thread-local, so concurrent blocks cannot restore each other's.
    """
    torch.get_num_threads()  # torch's first call in a thread sets OpenMP's limit, overriding the one below
    with _CONTROLLER.select(user_api="openmp").limit(limits=1), limit_blas_to_one_thread:
        yield
