"""Running Python tasks on torch's threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from threadpoolctl import ThreadpoolController, threadpool_limits

from ntkcompanion._utils import threads
from ntkcompanion._utils.linalg import matmul
from ntkcompanion._utils.threads import can_use_torch_threads, limit_blas_to_one_thread, run_in_threads


@pytest.fixture
def two_threads():
    torch.get_num_threads()  # torch's first call resets OpenMP's limit
    with threadpool_limits(2, user_api="openmp"):
        yield


def test_run_in_threads_runs_tasks_concurrently(two_threads):
    if not can_use_torch_threads() or torch.get_num_threads() == 1:
        pytest.skip("requires access to torch's OpenMP pool, with two threads")
    barrier = threading.Barrier(2, timeout=30)
    run_in_threads([barrier.wait, barrier.wait])
    assert not barrier.broken


def test_run_in_threads_runs_each_task_once(two_threads):
    completed = []
    run_in_threads(partial(completed.append, k) for k in range(100))
    assert sorted(completed) == list(range(100))


def test_run_in_threads_returns_results_in_task_order(two_threads):
    assert run_in_threads(partial(pow, k, 2) for k in range(100)) == [k**2 for k in range(100)]


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt])
def test_run_in_threads_propagates_exception(two_threads, error_type):
    def raise_error():
        raise error_type("from a task")

    with pytest.raises(error_type, match="from a task"):
        run_in_threads([raise_error, raise_error])


def test_run_in_threads_runs_sequentially_without_openmp(two_threads, monkeypatch):
    monkeypatch.setattr(threads, "_GOMP_PARALLEL", None)
    completed, ones = [], torch.ones(300, 300)
    run_in_threads(partial(completed.append, k) for k in range(3))
    assert completed == [0, 1, 2] and (matmul(ones, ones) == 300).all()


@pytest.fixture
def blas_limit_reader():
    """Yield a function that reads OpenBLAS's limits, after setting them to 2.

    They are set from a temporary thread: while that thread lives, threadpoolctl ignores all others.
    """
    controller = ThreadpoolController().select(internal_api="openblas")
    if {library["threading_layer"] for library in controller.info()} != {"pthreads"}:
        pytest.skip("needs OpenBLAS with a process-wide thread limit")
    with controller.limit(limits=1):  # releases any control that this thread has
        pass
    with ThreadPoolExecutor(1) as pool:
        limiter = pool.submit(controller.limit, limits=2).result()
    assert {library.num_threads for library in controller.lib_controllers} == {2}
    yield lambda: {library.num_threads for library in controller.lib_controllers}
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limiter.restore_original_limits).result()


def test_blas_limit_is_restored_after_overlapping_threads(blas_limit_reader):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        for pool in (first, second):
            pool.submit(limit_blas_to_one_thread.__enter__).result()
        limits_inside = blas_limit_reader()
        for pool in (first, second):
            pool.submit(limit_blas_to_one_thread.__exit__, None, None, None).result()
        assert (limits_inside, blas_limit_reader()) == ({1}, {2})


def test_blas_limit_remains_settable_after_call_in_other_thread(blas_limit_reader):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(matmul, torch.ones(100, 100), torch.ones(100, 100)).result()
        with threadpool_limits(1, user_api="blas"):
            assert blas_limit_reader() == {1}
