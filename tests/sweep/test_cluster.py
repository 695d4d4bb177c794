"""Sweeps on real dask processes, which listen on the loopback address only."""

import json
import signal
import socket
import threading
import time

import pytest
import torch

from ntkcompanion._utils.settings import SCHEDULER_VARIABLE
from ntkcompanion.exceptions import InputError, WorkerError
from ntkcompanion.experiments.simulated import KernelErrors
from ntkcompanion.sweep import _cluster, _code_version, make_grid

pytestmark = pytest.mark.slow
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskCluster:
    """A dask scheduler and single-threaded workers, whose working directory is `directory`."""

    def __init__(self, processes, directory, *options):
        self.processes, self.directory = processes, directory
        scheduler_file = directory / "scheduler.json"
        arguments = [*LOOPBACK_OPTIONS, "--port", "0", "--scheduler-file", scheduler_file, *options]
        self.scheduler = processes.start_python(
            "-m", "distributed.cli.dask_scheduler", *arguments, cwd=directory
        )
        processes.wait_until(
            lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}")
        )
        self.address = json.loads(scheduler_file.read_text())["address"]

    def add_worker(self, *options):
        arguments = [
            self.address,
            *LOOPBACK_OPTIONS,
            "--nthreads",
            "1",
            "--local-directory",
            self.directory,
            *options,
        ]
        return self.processes.start_python(
            "-m", "distributed.cli.dask_worker", *arguments, cwd=self.directory
        )


@pytest.fixture(scope="module")
def module_cluster(module_processes, tmp_path_factory):
    cluster = DaskCluster(module_processes, tmp_path_factory.mktemp("dask"))
    return cluster, cluster.add_worker("--no-nanny")


@pytest.fixture
def worker(module_cluster, monkeypatch):
    """Return the only worker of the module-scoped cluster, and select that cluster."""
    cluster, worker = module_cluster
    monkeypatch.setenv(SCHEDULER_VARIABLE, cluster.address)
    return worker


@pytest.fixture
def empty_cluster(processes, tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "1")
    cluster = DaskCluster(processes, tmp_path)
    monkeypatch.setenv(SCHEDULER_VARIABLE, cluster.address)
    return cluster


def test_single_worker_runs_tasks_in_order_on_one_thread(stub_tasks, worker):
    table = stub_tasks.run_sweep(stub_tasks.get_worker_info, make_grid(x=range(12)), "cpu", {})
    assert set(table.pid) == {worker.pid}
    assert table.started.is_monotonic_increasing
    assert set(table.torch_threads) == set(table.blas_threads) == {1}


def test_worker_does_not_require_user_files(worker, store, save_module):
    save_module("mine.py", "from helper import SCALE\ndef f(X): return SCALE * (X**2).sum(1)")
    save_module("helper.py", "SCALE = 1")
    table = KernelErrors(targets=["mine:f", "f2"], sigmas=[0.1], replications=1).run()
    assert table.query("target == 'f2'").error.tolist() == pytest.approx(
        table.query("target == 'mine:f'").error.tolist()
    )


def test_worker_rejects_mismatched_library_version(stub_tasks, worker, store, monkeypatch):
    version = _code_version.LOADED_VERSION | {"numpy": "0.1"}
    monkeypatch.setattr(_code_version, "LOADED_VERSION", version)
    monkeypatch.setattr(_code_version, "read_code_version", lambda: version)
    with pytest.raises(WorkerError, match="a worker has a different version of numpy;"):
        stub_tasks.run_sweep(stub_tasks.compute_square, make_grid(x=[1]), "cpu", {})
    assert not list(store.rglob("*.json"))


@pytest.mark.parametrize(("kind", "error"), [("input_error", InputError), ("bug", ZeroDivisionError)])
def test_cluster_propagates_task_exception(stub_tasks, worker, store, tmp_path, kind, error):
    (tmp_path / "flag_file").touch()
    with pytest.raises(error, match="injected failure"):
        stub_tasks.run_sweep(
            stub_tasks.inject_failure,
            make_grid(x=range(3)),
            "cpu",
            {"kind": kind, "flag_file": str(tmp_path / "flag_file")},
        )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupt_cancels_queued_tasks_and_keeps_worker(
    stub_tasks, worker, processes, tmp_path, signal_number
):
    arguments = {"directory": str(tmp_path), "count": 500}
    process = processes.start_sweep(
        f"stub_tasks.run_sweep(stub_tasks.write_heartbeats, make_grid(x=range(9)), 'cpu', {arguments})"
    )
    heartbeat_file = tmp_path / f"{worker.pid}.heartbeats"
    processes.wait_until(heartbeat_file.exists)
    process.send_signal(signal_number)
    processes.wait_for_exit([process])
    assert stub_tasks.run_sweep(stub_tasks.get_worker_info, make_grid(x=[0]), "cpu", {}).pid[0] == worker.pid
    assert heartbeat_file.stat().st_size == arguments["count"]  # only the running task completed


def test_cluster_sweep_resumes_after_repeated_kills(worker, kill_and_resume_check):
    kill_and_resume_check()
    assert not worker.children()


def test_cluster_waits_for_workers_and_selects_gpu_worker(stub_tasks, empty_cluster, monkeypatch, capfd):
    monkeypatch.setattr(_cluster, "WORKER_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    workers = []

    def add_workers():
        time.sleep(1)
        workers.append(empty_cluster.add_worker("--no-nanny"))
        workers.append(empty_cluster.add_worker("--no-nanny", "--preload", "mock_gpu"))

    threading.Thread(target=add_workers).start()
    for device in ("cuda", "auto"):
        table = stub_tasks.run_sweep(
            stub_tasks.get_worker_info,
            make_grid(x=range(8)),
            device,
            {},
            group_size=stub_tasks.get_group_size,
        )
        assert set(zip(table.pid, table.device, table.group, strict=True)) == {(workers[1].pid, "cuda", 4)}
    assert "Waiting for a worker with a GPU" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("nanny", "timeout", "message"),
    [
        ("--nanny", 120, "2 dask workers died while running one task.*memory"),
        ("--no-nanny", 1, "every worker of .* has died"),
    ],
)
def test_cluster_raises_when_task_kills_workers(
    stub_tasks, empty_cluster, store, tmp_path, monkeypatch, nanny, timeout, message
):
    monkeypatch.setattr(_cluster, "WORKER_TIMEOUT_SECONDS", timeout)
    empty_cluster.add_worker(nanny)
    (tmp_path / "flag_file").touch()
    with pytest.raises(WorkerError, match=message):
        stub_tasks.run_sweep(
            stub_tasks.inject_failure,
            make_grid(x=range(3)),
            "cpu",
            {"kind": "sigkill", "flag_file": str(tmp_path / "flag_file")},
        )
    assert len(list(store.rglob("*.json"))) == 2


@pytest.mark.parametrize("limit", ["20MB", "160MB"], ids=["at startup", "after importing torch"])
def test_cluster_raises_when_worker_pauses_at_memory_limit(stub_tasks, empty_cluster, monkeypatch, limit):
    monkeypatch.setattr(_cluster, "WORKER_TIMEOUT_SECONDS", 2)
    empty_cluster.add_worker("--no-nanny", "--memory-limit", limit)
    with pytest.raises(WorkerError, match="out of memory"):
        stub_tasks.run_sweep(stub_tasks.draw_noise, make_grid(x=range(100)), "cpu", {"seconds": 0.2})


def test_cluster_raises_when_scheduler_exits(stub_tasks, empty_cluster):
    threading.Timer(3, empty_cluster.scheduler.kill).start()
    with pytest.raises(WorkerError, match="dask scheduler"):
        stub_tasks.run_sweep(stub_tasks.compute_square, make_grid(x=[1]), "cpu", {})


def test_cluster_raises_when_scheduler_is_unreachable(stub_tasks, monkeypatch):
    monkeypatch.setattr(_cluster, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))  # reserve the port without listening
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        monkeypatch.setenv(SCHEDULER_VARIABLE, address)
        with pytest.raises(ConnectionError, match=f"cannot connect to a dask scheduler at {address}"):
            stub_tasks.run_sweep(stub_tasks.compute_square, make_grid(x=[1]), "cpu", {})
