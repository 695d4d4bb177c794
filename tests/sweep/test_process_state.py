"""A sweep does not change the global state of the calling process."""

import importlib
import os
import subprocess
import sys

import joblib
import pytest
import torch

from ntkcompanion._utils.settings import JOBS_VARIABLE
from ntkcompanion.datasets import find_target
from ntkcompanion.experiments.simulated import KernelErrors
from ntkcompanion.sweep import make_grid
from ntkcompanion.sweep._run import run_tasks

SOLVE_AFTER_SWEEP = """
import torch
from ntkcompanion.sweep._run import run_tasks

def get_thread_count(tasks, device):
    return [[{"threads": torch.get_num_threads()}]]

threads = torch.get_num_threads()
assert run_tasks(get_thread_count, [{}], "cpu", {}).threads[0] == 1 and torch.get_num_threads() == threads
torch.manual_seed(0)
A, B = torch.randn(2, 4, 300, 300, dtype=torch.float64)
print((A @ torch.linalg.solve(A, B) - B).abs().max().item())
"""


def test_batched_solve_is_accurate_after_sweep(processes, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    process = processes.start_python("-c", SOLVE_AFTER_SWEEP, stdout=subprocess.PIPE)
    assert float(process.communicate(timeout=120)[0]) < 1e-6


def test_default_worker_count_respects_cpu_quota(stub_tasks, monkeypatch):
    monkeypatch.delenv(JOBS_VARIABLE)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    assert set(run_tasks(stub_tasks.get_worker_info, make_grid(x=range(2)), "cpu", {}).pid) == {os.getpid()}


@pytest.mark.parametrize(
    "use_target",
    [find_target, lambda name: KernelErrors(targets=[name], sigmas=[0.1], replications=1, n=10).run()],
    ids=["find_target", "sweep"],
)
def test_user_target_does_not_modify_import_system(save_module, use_target):
    save_module("mine.py", "def f(X): return X[:, 0]")
    expected = list(sys.path), list(sys.meta_path)
    use_target("mine:f")
    assert (sys.path, sys.meta_path) == expected


def test_sweep_does_not_replace_imported_module(save_module):
    save_module("mine.py", "def f(X): return X[:, 0]")
    sys.path.append(".")
    importlib.invalidate_caches()
    module = importlib.import_module("mine")
    KernelErrors(targets=["mine:f"], sigmas=[0.1], replications=1, n=10).run()
    assert sys.modules["mine"] is module
