"""Thread limits, failures and termination of local worker processes."""

import os
import signal

import pytest

from ntkcompanion._utils.settings import JOBS_VARIABLE
from ntkcompanion.exceptions import InputError, WorkerError
from ntkcompanion.sweep import make_grid


@pytest.fixture(autouse=True)
def _two_workers(monkeypatch):
    """Override the root conftest's autouse fixture, which runs first and selects one job."""
    monkeypatch.setenv(JOBS_VARIABLE, "2")


def test_workers_are_single_threaded(stub_tasks):
    table = stub_tasks.run_sweep(stub_tasks.get_worker_info, make_grid(x=range(6)), "cpu", {})
    assert table.x.tolist() == list(range(6))
    assert os.getpid() not in set(table.pid)
    assert set(table.torch_threads) == set(table.blas_threads) == {1}


@pytest.mark.parametrize(
    ("kind", "error", "message"),
    [
        ("sigkill", WorkerError, r"was killed.*memory.*SIGKILL"),
        pytest.param("input_error", InputError, "injected failure", marks=pytest.mark.slow),
    ],
)
def test_task_failure_reports_cause_and_keeps_cached_results(
    stub_tasks, store, tmp_path, kind, error, message
):
    flag_file = tmp_path / "flag_file"
    flag_file.touch()
    arguments = (
        stub_tasks.inject_failure,
        make_grid(x=range(3)),
        "cpu",
        {"kind": kind, "flag_file": str(flag_file)},
    )
    with pytest.raises(error, match=message):
        stub_tasks.run_sweep(*arguments)
    flag_file.unlink()
    assert [pid == os.getpid() for pid in stub_tasks.run_sweep(*arguments).pid] == [False, False, True]


@pytest.mark.slow
def test_result_is_cached_when_next_task_raises_immediately(stub_tasks, store):
    with pytest.raises(InputError, match="injected failure"):
        stub_tasks.run_sweep(stub_tasks.fail_immediately, make_grid(x=range(4)), "cpu", {})
    assert len(list(store.rglob("*.json"))) == 2


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_workers_exit_mid_task_when_parent_is_signaled(processes, tmp_path, signal_number):
    arguments = {"directory": str(tmp_path)}
    process = processes.start_sweep(
        f"stub_tasks.run_sweep(stub_tasks.write_heartbeats, make_grid(x=range(9)), 'cpu', {arguments})"
    )
    processes.wait_until(lambda: len(list(tmp_path.glob("*.heartbeats"))) == 2)
    process_tree = [process, *process.children(recursive=True)]
    process.send_signal(signal_number)
    processes.wait_for_exit(process_tree)


@pytest.mark.slow
def test_cache_supports_concurrent_sweeps(stub_tasks, store, processes, monkeypatch):
    monkeypatch.setenv(JOBS_VARIABLE, "1")
    call = "stub_tasks.run_sweep(stub_tasks.compute_square, make_grid(x=range(300)), 'cpu', {})"
    runs = [processes.start_sweep(call), processes.start_sweep(call)]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(list(store.rglob("*.*"))) == 300
    table = stub_tasks.run_sweep(stub_tasks.compute_square, make_grid(x=range(300)), "cpu", {})
    assert table.square.tolist() == [x**2 for x in range(300)]
    assert not stub_tasks.CALLS


@pytest.mark.slow
def test_local_sweep_resumes_after_repeated_kills(kill_and_resume_check):
    kill_and_resume_check()
