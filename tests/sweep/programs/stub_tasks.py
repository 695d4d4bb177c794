"""Stub task functions for the sweep tests. Workers and subprocesses import this module."""

import os
import signal
import time
from functools import partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_info

from ntkcompanion.exceptions import InputError
from ntkcompanion.seeding import generator
from ntkcompanion.sweep import _run

CALLS = []
run_sweep = partial(_run.run_tasks, cache_key="stub")  # external functions are cached only under a key


def compute_square(tasks, device, *, offset=0):
    CALLS.append([task["x"] for task in tasks])
    return [[{"square": task["x"] ** 2 + offset}] for task in tasks]


def draw_noise(tasks, device, *, seconds):
    time.sleep(seconds)
    return [[{"noise": generator(0, "tiny", task["x"]).normal()}] for task in tasks]


def get_worker_info(tasks, device):
    blas_threads = max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
    row = {"pid": os.getpid(), "device": device.type, "group": len(tasks), "started": time.time_ns()}
    return [[row | {"torch_threads": torch.get_num_threads(), "blas_threads": blas_threads}] for _ in tasks]


def get_group_size(device):
    return 4 if device.type == "cuda" and torch.cuda.is_available() else 1


def inject_failure(tasks, device, *, kind, flag_file):
    """If `flag_file` exists, fail the task x = 2 after the two earlier tasks are cached."""
    (task,) = tasks
    if task["x"] == 2 and Path(flag_file).exists():
        while len(list(Path(flag_file).parent.glob("store/*/*.json"))) < 2:
            time.sleep(0.01)
        if kind == "sigkill":
            os.kill(os.getpid(), signal.SIGKILL)
        raise {"input_error": InputError, "bug": ZeroDivisionError}[kind]("injected failure")
    return [[{"pid": os.getpid()}]]


def fail_immediately(tasks, device):
    """Block one worker on x = 1, so that the other completes x = 2 and then raises at once on x = 3."""
    (task,) = tasks
    if task["x"] == 1:
        time.sleep(120)
    if task["x"] == 3:
        raise InputError("injected failure")
    return [[{}]]


def write_heartbeats(tasks, device, *, directory, count=3000):
    """Append `count` bytes, one every 20 ms, to a file in `directory` that is named after this process."""
    for _ in range(count):
        with Path(directory, f"{os.getpid()}.heartbeats").open("a") as file:
            file.write(".")
        time.sleep(0.02)
    return [[] for _ in tasks]
