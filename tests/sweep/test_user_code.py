"""A sweep never returns a stale result after the user's code or data changes."""

import subprocess
import sys

import pytest
from pandas.testing import assert_frame_equal

from ntkcompanion._utils.settings import JOBS_VARIABLE
from ntkcompanion.exceptions import InputError, WorkerError
from ntkcompanion.experiments.simulated import KernelErrors, NetworkErrors, draw_sample
from ntkcompanion.sweep import make_grid
from ntkcompanion.sweep._run import run_tasks


def compute_error(target="mine:f"):
    """Return the interpolant's error without noise, which is proportional to the target's squared scale."""
    return KernelErrors(targets=[target], sigmas=[1e-9], replications=1, n=10).run().error[0]


def get_modification_times(store):
    return {path: path.stat().st_mtime_ns for path in store.rglob("*.json")}


HELPER = ("helper.py", "SCALE = {}\ndef g(X): return SCALE * X[:, 0] ** 2")


@pytest.mark.parametrize(
    ("module_source", "edited_file"),
    [
        ("", ("mine.py", "def f(X): return {} * X[:, 0] ** 2")),
        ("from helper import g as f", HELPER),
        ("def f(X):\n    import helper\n    return helper.g(X)", HELPER),
        ("import importlib\nf = importlib.import_module('helper').g", HELPER),
        ("from tools.helper import g as f", ("tools/helper.py", HELPER[1])),
        ("W = float(open('scale').read())\ndef f(X): return W * X[:, 0] ** 2", ("scale", "{}")),
    ],
    ids=["function", "helper module", "late import", "dynamic import", "namespace package", "data file"],
)
def test_edited_target_is_recomputed(store, save_module, module_source, edited_file):
    save_module("mine.py", module_source)
    errors = []
    for scale in (1, 3):
        save_module(edited_file[0], edited_file[1].format(scale))
        errors.append(compute_error())
    assert errors[1] == pytest.approx(9 * errors[0])


def test_data_file_edited_at_one_training_point_is_recomputed(store, save_module):
    point = draw_sample("f1", 0.0, n=10).X[0, 0].item()
    save_module("mine.py", f"def f(X): return float(open('height').read()) * (X[:, 0] == {point!r})")
    errors = []
    for height in ("1", "3"):
        save_module("height", height)
        errors.append(compute_error())
    assert errors[1] == pytest.approx(9 * errors[0])


def test_unchanged_target_values_reuse_cache(store, save_module):
    save_module("mine.py", "def f(X): return X[:, 0]")
    KernelErrors(targets=["mine:f"], sigmas=[0.1], replications=2, n=10).run()
    cached_times = get_modification_times(store)
    save_module("mine.py", "def f(points): return 1.0 * points[:, 0]")
    KernelErrors(targets=["mine:f"], sigmas=[0.1], replications=3, n=10).run()
    assert (len(cached_times), len(get_modification_times(store))) == (2, 3)
    assert cached_times.items() < get_modification_times(store).items()


@pytest.mark.parametrize(
    ("experiment", "options"),
    [
        (KernelErrors, {"design": "circle"}),
        (KernelErrors, {"design": "append_one"}),
        (NetworkErrors, {"mus": [0.5], "hidden": [8, 8], "steps": 3}),
    ],
)
def test_user_target_matches_equivalent_builtin_target(save_module, experiment, options):
    save_module("mine.py", "def f(X): return (X * X).sum(1)")
    actual, expected = (
        experiment(targets=["f1", target], sigmas=[0.1], replications=[4, 2], n=10, seed=3, **options).run()
        for target in ("mine:f", "f2")
    )
    assert_frame_equal(actual.replace({"target": {"mine:f": "f2"}}), expected)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("absent:f", "No module named 'absent'"),
        ("mine:g", "mine has no function named g"),
        ("./mine.py:f", "expected 'module:function'"),
        ("__main__:f", "save the function in mine.py"),
        ("mine:f", "returned 2 values for 10 points"),
    ],
)
def test_invalid_target_is_rejected(save_module, target, message):
    save_module("mine.py", "def f(X): return X[0]")
    with pytest.raises(InputError, match=message):
        compute_error(target)


def test_target_process_crash_raises_worker_error(save_module):
    save_module("mine.py", "import os\ndef f(X): os._exit(1)")
    with pytest.raises(WorkerError, match="evaluates mine:f crashed"):
        compute_error()


def test_edited_task_function_in_main_is_recomputed(store, processes, tmp_path):
    for value in (3, 5):
        (tmp_path / "script.py").write_text(
            "from ntkcompanion.sweep._run import run_tasks\n"
            f"def compute_rows(tasks, device): return [[{{'y': {value}}}]]\n"
            "print(run_tasks(compute_rows, [{'x': 0}], 'cpu', {}).y[0])"
        )
        output, _ = processes.start_python(tmp_path / "script.py", stdout=subprocess.PIPE).communicate()
        assert int(output) == value


def test_task_function_with_different_closure_is_recomputed(store):
    def make_task_function(value):
        return lambda tasks, device: [[{"y": value}]]

    assert [run_tasks(make_task_function(value), make_grid(x=[0]), "cpu", {}).y[0] for value in (3, 5)] == [
        3,
        5,
    ]


@pytest.mark.slow
def test_workers_reimport_user_modules_in_each_sweep(save_module, monkeypatch):
    def compute_rows(tasks, device):
        import helper

        return [[{"y": helper.VALUE}]]

    monkeypatch.setenv(JOBS_VARIABLE, "2")
    sys.path.append(".")
    for value in (3, 50):
        save_module("helper.py", f"VALUE = {value}")
        assert run_tasks(compute_rows, make_grid(x=range(4)), "cpu", {}).y.tolist() == [value] * 4
