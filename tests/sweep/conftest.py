import importlib
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from pandas.testing import assert_frame_equal

from ntkcompanion._utils.files import PACKAGE_DIRECTORY
from ntkcompanion._utils.settings import STORE_VARIABLE, Settings, use_settings
from ntkcompanion.sweep import make_grid

PROGRAM_DIRECTORY = Path(__file__).parent / "programs"


class ProcessManager:
    """A manager of Python subprocesses that can import `stub_tasks`. `close` kills any that remain."""

    def __init__(self):
        self.started = []

    def start_python(self, *arguments, **options):
        path = os.pathsep.join([str(PROGRAM_DIRECTORY), str(PACKAGE_DIRECTORY.parent)])
        process = psutil.Popen(
            [sys.executable, *arguments],
            env=os.environ | {"PYTHONPATH": path},
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **{"stderr": subprocess.DEVNULL} | options,
        )
        self.started.append(process)
        return process

    def start_sweep(self, call):
        return self.start_python("-c", f"import stub_tasks; from ntkcompanion.sweep import make_grid; {call}")

    def close(self):
        for process in self.started:
            if process.poll() is None:
                for member in [process, *process.children(recursive=True)]:
                    member.kill()
                process.wait()

    @staticmethod
    def wait_until(condition, timeout=120):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, f"condition was not met within timeout={timeout} s"
            time.sleep(0.01)

    def wait_for_exit(self, process_tree):
        def has_exited(process):
            try:
                return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        self.wait_until(lambda: all(map(has_exited, process_tree)), timeout=20)


@pytest.fixture(autouse=True)
def _timeout():
    previous_handler = signal.signal(
        signal.SIGALRM, lambda *_: pytest.fail("the test exceeded its timeout of 300 s")
    )
    signal.alarm(300)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous_handler)


@pytest.fixture
def processes():
    processes = ProcessManager()
    yield processes
    processes.close()


@pytest.fixture(scope="module")
def module_processes():
    processes = ProcessManager()
    yield processes
    processes.close()


@pytest.fixture
def stub_tasks(monkeypatch):
    monkeypatch.syspath_prepend(PROGRAM_DIRECTORY)
    module = importlib.import_module("stub_tasks")
    module.CALLS.clear()
    return module


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv(STORE_VARIABLE, str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def save_module(tmp_path, monkeypatch):
    """Return a function that saves a user's file in a working directory that no dask worker has."""
    directory = tmp_path / "home"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def save_file(name, text):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)

    yield save_file
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(directory)):
            del sys.modules[name]


@pytest.fixture
def kill_and_resume_check(stub_tasks, store, processes):
    """Return a check that a sweep, killed at ten random times, leaves no process and resumes correctly."""

    def check_resume():
        tasks = make_grid(x=range(200))
        with use_settings(Settings(jobs=1)):
            expected = stub_tasks.run_sweep(stub_tasks.draw_noise, tasks, "cpu", {"seconds": 0})
        call = f"stub_tasks.run_sweep(stub_tasks.draw_noise, {tasks}, 'cpu', dict(seconds=0.05))"
        rng = random.Random(0)
        modification_times = {}
        for _ in range(10):
            process = processes.start_sweep(call)
            min_count = len(modification_times) + rng.randint(1, 5)
            processes.wait_until(lambda min_count=min_count: len(list(store.rglob("*.json"))) >= min_count)
            process_tree = [process, *process.children(recursive=True)]
            time.sleep(rng.uniform(0, 0.1))
            process.send_signal(rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            processes.wait_for_exit(process_tree)
            for path in store.rglob("*.json"):
                modification_times.setdefault(path, path.stat().st_mtime_ns)
        assert 10 <= len(modification_times) < len(tasks)
        assert_frame_equal(
            stub_tasks.run_sweep(stub_tasks.draw_noise, tasks, "cpu", {"seconds": 0.05}),
            expected,
            check_exact=True,
        )
        assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}

    return check_resume
