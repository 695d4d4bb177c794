"""Tests of `run_sweep`: its rows, and the edits that must and must not invalidate its cache."""

import importlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from nbformat.v4 import new_code_cell, new_notebook

from ntkcompanion._cli.main import main
from ntkcompanion._utils.files import PACKAGE_DIRECTORY
from ntkcompanion.exceptions import InputError
from ntkcompanion.sweep import _cluster, _user_modules, make_grid, run_sweep

# Each digit of "value" comes from another kind of dependency. "nonce" changes whenever the row is recomputed.
PROGRAM = """
import dataclasses, enum, functools, uuid
import numpy as np, pandas as pd, torch

CONSTANT = 1
ARRAY = np.array([10])
FRAME = pd.DataFrame({"a": [100], "b": ["text"]})
NAMES = {"alpha", "beta", "gamma", "delta"}
LAYER = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.constant_(LAYER.weight, 1000)
Kind = enum.Enum("Kind", "FIRST SECOND")

@dataclasses.dataclass
class Model:
    weight: int = 10_000
    @functools.cached_property
    def prediction(self):
        return self.weight + CONSTANT

@functools.cache
def load_offset(offset=100_000):
    return offset

@torch.no_grad()
def evaluate_layer():
    return LAYER(torch.ones(1)).item()

def fit_one(seed):
    import scipy.linalg
    assert "alpha" in NAMES and Kind.FIRST.name in {"FIRST", "SECOND", "THIRD"}
    value = Model().prediction + ARRAY[0] + FRAME.a[0] + evaluate_layer() + load_offset()
    return {"value": value + seed, "nonce": uuid.uuid4().hex}
"""
EDITS = [
    ("CONSTANT = 1", "CONSTANT = 2", 111_112),
    ("[10]", "[20]", 111_121),
    ("[100]", "[200]", 111_211),
    ("weight, 1000", "weight, 2000", 112_111),
    ("int = 10_000", "int = 20_000", 121_111),
    ("weight + CONSTANT", "weight - CONSTANT", 111_109),
    ("offset=100_000", "offset=200_000", 211_111),
    ("return offset", "return 0", 11_111),
    (".item()", ".item() * 2", 112_111),
    ("value + seed", "-value + seed", -111_111),
]
TASKS = make_grid(seed=[0, 1])


def execute_cell(source, namespace=None):
    namespace = {"__name__": "__main__"} if namespace is None else namespace
    exec(source, namespace)
    return namespace


def sweep_cell(source):
    return run_sweep(execute_cell(source)["fit_one"], TASKS, jobs=1)


@pytest.fixture
def import_fresh(save_module, monkeypatch):
    """Return a function that imports a module from the working directory, as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sys.path.append(str(Path.cwd()))

    def import_module(name):
        for loaded_name in [key for key in sys.modules if key.partition(".")[0] in ("mine", "helper", "lab")]:
            del sys.modules[loaded_name]
        importlib.invalidate_caches()
        return importlib.import_module(name)

    return import_module


def test_run_sweep_returns_equal_rows_from_function_and_cache(store):
    def fit_one(n, shape):
        return {"n": n, "mean": np.float32(n / 2), "loss": torch.tensor(np.nan), "curve": np.arange(n)}

    tasks = make_grid(n=np.arange(1, 3), shape=[(2, 3)])
    expected = pd.DataFrame(
        {"n": [1, 2], "shape": [(2, 3)] * 2, "mean": [0.5, 1], "loss": np.nan, "curve": [[0], [0, 1]]}
    )
    for _ in range(2):
        pd.testing.assert_frame_equal(run_sweep(fit_one, tasks, jobs=1), expected)
    assert len(list(store.glob("fit_one/*.json"))) == 2
    assert run_sweep(fit_one, []).empty


@pytest.mark.parametrize(("old", "new", "expected"), EDITS)
def test_run_sweep_recomputes_after_edit(store, old, new, expected):
    assert sweep_cell(PROGRAM).value[0] == 111_111
    assert sweep_cell(PROGRAM.replace(old, new)).value[0] == expected


def test_run_sweep_resumes_after_unrelated_edit_and_larger_grid(store):
    first = sweep_cell(PROGRAM)
    fit_one = execute_cell(f"# A comment\nUNUSED = 3\n{PROGRAM}")["fit_one"]
    assert (
        run_sweep(fit_one, make_grid(seed=[2, 1, 0]), jobs=1).nonce.tolist()[1:] == first.nonce.tolist()[::-1]
    )


def test_run_sweep_caches_nothing_by_default():
    assert set(sweep_cell(PROGRAM).nonce).isdisjoint(sweep_cell(PROGRAM).nonce)


def test_run_sweep_does_not_detach_class_from_its_globals(store):
    namespace = execute_cell(PROGRAM)
    run_sweep(namespace["fit_one"], TASKS, jobs=1)
    execute_cell("CONSTANT = 2", namespace)
    assert run_sweep(namespace["fit_one"], TASKS, jobs=1).value[0] == 111_112


@pytest.mark.parametrize(("signature", "expected"), [("", 2.5), ("'int64(float64)'", 2)])
def test_run_sweep_recompiles_numba_function_after_edit_of_global(store, signature, expected):
    namespace = execute_cell(
        f"import numba\nOFFSET = 1\n@numba.njit({signature})\ndef shift(x): return x + OFFSET"
    )
    execute_cell("shift(0.5)\nOFFSET = 2\ndef fit_one(): return {'value': shift(0.5)}", namespace)
    assert run_sweep(namespace["fit_one"], [{}]).value[0] == expected


def test_run_sweep_isolates_tasks_from_mutated_globals():
    source = "seen = []\ndef fit_one(seed):\n    seen.append(seed)\n    return {'count': len(seen)}"
    assert sweep_cell(source)["count"].tolist() == [1, 1]


def test_run_sweep_hashes_objects_in_tasks_and_preserves_their_identity(store):
    source = """
import enum
Kind = enum.Enum("Kind", "FIRST SECOND")
def fit_one(kind, activation): return {"value": activation(kind is Kind.FIRST)}
axes = {"kind": Kind, "activation": [lambda x: 2 * x]}"""
    for factor in (2, 3):
        namespace = execute_cell(source.replace("2 *", f"{factor} *"))
        frame = run_sweep(namespace["fit_one"], make_grid(**namespace["axes"]), jobs=1)
        assert frame.value.tolist() == [factor, 0] and frame.kind.tolist() == list(namespace["Kind"])


@pytest.mark.parametrize(
    ("statement", "expression"),
    [("import lab.util", "lab.util.get_scale()"), ("from lab.util import get_scale", "get_scale()")],
)
def test_run_sweep_recomputes_after_edit_of_imported_module(
    store, save_module, import_fresh, statement, expression
):
    save_module("mine.py", f"{statement}\ndef fit_one(seed): return {{'value': {expression}}}")
    for scale in (1, 2):
        save_module("lab/util.py", f"import lab.util\nSCALE = {scale}\ndef get_scale(): return SCALE")
        assert run_sweep(import_fresh("mine").fit_one, TASKS, jobs=1).value[0] == scale


def test_run_sweep_shares_module_attributes_with_its_functions(save_module, import_fresh):
    save_module("helper.py", "SCALE = 1\ndef get_scale(): return SCALE")
    helper = import_fresh("helper")

    def fit_one(seed):
        helper.SCALE = 10 + seed
        return {"value": helper.get_scale()}

    assert run_sweep(fit_one, TASKS, jobs=1).value.tolist() == [10, 11] and helper.SCALE == 1


def test_run_sweep_rejects_edited_module_until_reload(store, save_module, import_fresh):
    save_module("mine.py", "def fit_one(seed): return {'value': 1}")
    module = import_fresh("mine")
    run_sweep(module.fit_one, TASKS, jobs=1)
    save_module("mine.py", "def fit_one(seed): return {'value': 2}")
    with pytest.raises(InputError, match=r"importlib.reload\(mine\)"):
        run_sweep(module.fit_one, TASKS, jobs=1)
    assert run_sweep(importlib.reload(module).fit_one, TASKS, jobs=1).value[0] == 2


@pytest.mark.parametrize(
    "statement",
    ["import helper", "from .json import x", "import absent", "importlib.import_module('helper')"],
)
def test_run_sweep_rejects_user_import_in_function_body(save_module, import_fresh, statement):
    save_module("helper.py", "")
    with pytest.raises(InputError, match="move the import to the top"):
        sweep_cell(f"def fit_one(seed):\n    def load():\n        {statement}")


def test_installed_packages_hash_reflects_reinstall(tmp_path, monkeypatch):
    record = tmp_path / "site/lab-1.0.dist-info/RECORD"
    record.parent.mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    digests = set()
    for text in ("lab.py,sha256=a,1", "lab.py,sha256=b,1"):
        record.write_text(text)
        digests.add(_user_modules.hash_installed_packages.__wrapped__())
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (0.1, "must return a dict"),
        ({"model": object()}, "returned a object for 'model'"),
        ({"seed": 7}, "would replace argument seed=0"),
        (threading.Lock(), "cannot pickle function"),
    ],
)
def test_run_sweep_rejects_invalid_function(result, message):
    with pytest.raises(InputError, match=message):
        run_sweep(lambda seed: result, TASKS, jobs=1)


def test_run_sweep_names_failed_task_and_keeps_completed_rows(store):
    with pytest.raises(ZeroDivisionError, match="'seed': 1"):
        run_sweep(lambda seed: {"value": 1 / (1 - seed)}, TASKS, jobs=1)
    assert len(list(store.rglob("*.json"))) == 1


@pytest.mark.parametrize("values", [3, "relu"])
def test_make_grid_rejects_single_value(values):
    with pytest.raises(InputError, match="must be a list of values"):
        make_grid(axis=values)


@pytest.mark.slow
@pytest.mark.parametrize("definition", [PROGRAM, "from mine import fit_one"], ids=["script", "module"])
def test_run_sweep_resumes_in_new_process(save_module, processes, monkeypatch, definition):
    save_module("mine.py", PROGRAM)
    call = "run_sweep(fit_one, make_grid(seed=[0, 1]), store='store', jobs=2)"
    save_module("main.py", f"{definition}\nfrom ntkcompanion.sweep import *\nprint({call}.to_csv())")
    outputs = []
    for hash_seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        outputs.append(
            processes.start_python("main.py", stdout=subprocess.PIPE, stderr=None).communicate()[0]
        )
    assert b"111112" in outputs[0] and outputs[0] == outputs[1]


@pytest.mark.slow
def test_run_sweep_resumes_in_new_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE_DIRECTORY.parent))
    call = "from ntkcompanion.sweep import run_sweep\nprint(run_sweep(fit_one, [{'seed': 0}]).to_csv())"
    outputs = []
    for sources in ([PROGRAM, call], ["1 + 1", PROGRAM, "fit_one(3)", call]):
        nbformat.write(new_notebook(cells=[*map(new_code_cell, sources)]), "mine.ipynb")
        assert main(["run", "mine.ipynb", "--store", "store", "--out", "results"]) == 0
        outputs.append(nbformat.read("results/mine.ipynb", 4).cells[-1].outputs[0].text)
    assert "111111" in outputs[0] and outputs[0] == outputs[1]


@pytest.mark.slow
def test_run_sweep_sends_module_to_dask_workers(save_module, monkeypatch, request):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        import_fresh = request.getfixturevalue("import_fresh")  # after the worker has copied `sys.path`
        submitted_sizes, submit = [], _cluster.Client.submit

        def record_submit(client, function, content, *futures, **keywords):
            submitted_sizes.append(len(content))
            return submit(client, function, content, *futures, **keywords)

        def sweep_module(source):
            save_module("mine.py", source.replace("np.array([10])", "np.full(100_000, 10)"))
            fit_one = import_fresh("mine").fit_one
            return run_sweep(fit_one, TASKS, store="store", scheduler=cluster.scheduler_address)

        monkeypatch.setattr(_cluster.Client, "submit", record_submit)
        first = sweep_module(PROGRAM)
        assert first.value.tolist() == [111_111, 111_112]
        assert sum(size > 800_000 for size in submitted_sizes) == 1
        assert sweep_module(PROGRAM).equals(first)
        assert sweep_module(PROGRAM.replace("weight + CONSTANT", "weight - CONSTANT")).value[0] == 111_109

        def inspect_worker():
            is_importable = importlib.util.find_spec("mine") is not None
            return {"pid": os.getpid(), "is_importable": is_importable, "bytes": torch.ones(1).itemsize}

        request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
        torch.set_default_dtype(torch.float64)
        row = run_sweep(inspect_worker, [{}], scheduler=cluster.scheduler_address).iloc[0]
        assert row.pid != os.getpid() and not row.is_importable and row.bytes == 8
