"""Task grouping and cache invalidation in `run_tasks`."""

import shutil
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from ntkcompanion._utils.settings import STORE_VARIABLE
from ntkcompanion.exceptions import InputError, Refusal
from ntkcompanion.sweep import _code_version, make_grid


@pytest.fixture
def computed_groups(stub_tasks):
    """Return a function that runs a sweep over x = 0, 1, …, and returns the groups that missed the cache."""

    def get_computed_groups(count, device="cpu", offset=0, **options):
        stub_tasks.CALLS.clear()
        table = stub_tasks.run_sweep(
            stub_tasks.compute_square, make_grid(x=range(count)), device, {"offset": offset}, **options
        )
        assert table.square.tolist() == [x**2 + offset for x in range(count)]
        return stub_tasks.CALLS

    return get_computed_groups


def test_run_tasks_recomputes_without_cache(computed_groups):
    computed_groups(3)
    assert computed_groups(3) == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("size", "groups"),
    [
        (1, [[0], [1], [2], [3], [4], [5], [6]]),
        (3, [[0, 2, 4], [1, 3, 5], [6]]),
        (lambda device: len(device.type) - 1, [[0, 2], [1, 3], [4, 6], [5]]),
    ],
)
def test_run_tasks_groups_by_column_and_preserves_order(stub_tasks, size, groups):
    tasks = [{"x": x, "odd": x % 2} for x in range(7)]
    table = stub_tasks.run_sweep(
        stub_tasks.compute_square, tasks, "cpu", {}, group_size=size, group_by=["odd"]
    )
    assert table.x.tolist() == list(range(7))
    assert groups == stub_tasks.CALLS


def test_run_tasks_limits_threads_only_for_single_tasks(stub_tasks):
    torch.get_num_threads()  # torch's first call resets OpenMP's limit
    with threadpool_limits(2):
        single = stub_tasks.run_sweep(stub_tasks.get_worker_info, make_grid(x=[0]), "cpu", {}).iloc[0]
        grouped = stub_tasks.run_sweep(
            stub_tasks.get_worker_info, make_grid(x=[0]), "cpu", {}, group_size=5
        ).iloc[0]
    assert (single.torch_threads, single.blas_threads) == (1, 1)
    assert (grouped.torch_threads, grouped.blas_threads) == (2, 2)


def test_run_tasks_computes_only_uncached_tasks(computed_groups, store):
    computed_groups(2)
    assert computed_groups(4) == [[2], [3]]


@pytest.mark.parametrize("corrupt_content", [b'[{"square"', b"", b"7", b"\xff\xfe\x00"])
def test_corrupt_cache_entry_is_recomputed(computed_groups, store, corrupt_content):
    computed_groups(3)
    next(store.rglob("*.json")).write_bytes(corrupt_content)
    assert len(computed_groups(3)) == 1


def test_run_tasks_rejects_file_as_cache_directory_before_computing(stub_tasks, tmp_path, monkeypatch):
    (tmp_path / "notes").write_text("mine")
    monkeypatch.setenv(STORE_VARIABLE, str(tmp_path / "notes"))
    with pytest.raises(InputError, match="notes is a file"):
        stub_tasks.run_sweep(stub_tasks.compute_square, make_grid(x=[1]), "cpu", {})
    assert not stub_tasks.CALLS


def test_cache_key_includes_arguments(computed_groups, store):
    computed_groups(1)
    assert computed_groups(1, offset=5)
    assert not computed_groups(1)


def test_cache_key_includes_dataclass_fields(stub_tasks, store):
    @dataclass(frozen=True)
    class StubExperiment:
        sizes: object

    def sum_sizes(tasks, device, *, experiment):
        return [[{"total": np.sum(experiment.sizes)}] for _ in tasks]

    for sizes in [(1, 2), (1, 3), range(4), np.arange(5), np.arange(5) + 1]:
        table = stub_tasks.run_sweep(
            sum_sizes, make_grid(x=[0]), "cpu", {"experiment": StubExperiment(sizes)}
        )
        assert table.total[0] == sum(sizes)


def test_cache_key_includes_device_type(computed_groups, store, monkeypatch):
    computed_groups(1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert computed_groups(1, device="cuda")
    assert not computed_groups(1, device="auto")


def test_cache_key_includes_matmul_precision(computed_groups, store):
    computed_groups(1)
    previous = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        assert computed_groups(1)
    finally:
        torch.backends.cuda.matmul.fp32_precision = previous


def test_cache_key_includes_caller_key(computed_groups, store):
    computed_groups(1, cache_key="first")
    assert computed_groups(1, cache_key="second")
    assert not computed_groups(1, cache_key="first")


def simulate_restart(monkeypatch):
    monkeypatch.setattr(_code_version, "LOADED_VERSION", _code_version.read_code_version())


@pytest.mark.parametrize("library", ["torch", "numpy", "scipy", "numba", "llvmlite", "pandas"])
def test_cache_key_includes_library_versions(computed_groups, store, monkeypatch, library):
    computed_groups(1)
    installed_versions = _code_version.get_installed_versions
    monkeypatch.setattr(
        _code_version,
        "get_installed_versions",
        lambda names: installed_versions(names) | {name: "0.1" for name in names if name == library},
    )
    simulate_restart(monkeypatch)
    assert computed_groups(1)


@pytest.fixture
def append_line(tmp_path, monkeypatch):
    """Return a function that appends a line to a file in a copy of the installation."""
    for name in ("PACKAGE_DIRECTORY", "DATA_DIRECTORY"):
        original = getattr(_code_version, name)
        shutil.copytree(original, tmp_path / original.name, ignore=shutil.ignore_patterns("__pycache__"))
        monkeypatch.setattr(_code_version, name, tmp_path / original.name)

    def append_to_file(name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        with (tmp_path / name).open("a") as file:
            file.write("SALT = 1\n")

    return append_to_file


@pytest.mark.parametrize(
    ("file", "is_stale"),
    [
        ("ntkcompanion/seeding.py", True),
        ("ntkcompanion/networks/mlp/_cpu/loops.py", True),
        ("data/mnist_5_8.npz", True),
        ("ntkcompanion/_cli/main.py", False),
        ("ntkcompanion/report/_theme.py", False),
        ("ntkcompanion/.ipynb_checkpoints/seeding-checkpoint.py", False),
    ],
)
def test_cache_key_includes_package_source(computed_groups, store, monkeypatch, append_line, file, is_stale):
    computed_groups(1)
    append_line(file)
    simulate_restart(monkeypatch)
    assert bool(computed_groups(1)) == is_stale


def test_run_tasks_rejects_source_modified_after_import(computed_groups, store, append_line):
    append_line("ntkcompanion/seeding.py")
    with pytest.raises(Refusal, match="ntkcompanion changed on disk after this process started"):
        computed_groups(1)
