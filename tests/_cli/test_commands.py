"""Tests of the `record` subcommand."""

import os
from pathlib import Path

import pandas as pd
import pytest

from ntkcompanion._cli.main import main
from ntkcompanion.experiments import WidthCurves, load_record, simulated
from ntkcompanion.experiments.records import RESULTS_DIRECTORY

LEMMA_SOURCE = """\
from IPython.display import display
assert device == "cpu"
claim = dict(result="Lemma 1", statement="It holds", verdict="holds", measured=f"n is {n}", threshold="< 9")
recorded_claim = claim | {"records": {"other": "n = 1"}}
display({"text/plain": ""}, raw=True, metadata={"claims": [claim, recorded_claim]})"""


def test_record_saves_theorem_claims_only_if_all_notebooks_succeed(notebook_writer, capsys):
    notebook_writer("regularization/lemma", "n: int = 1\ndevice: str = ''", LEMMA_SOURCE, paper={"n": 7})
    notebook_writer("implicit/figure_1", "", "1 / 0")
    assert main(["record", "theorem_claims", "--out", "tables"]) == 0
    record = load_record("theorem_claims", Path("tables"))
    assert record.rows[["claim", "measured"]].values.tolist() == [["Lemma 1: It holds", "n is 7"]]
    assert record.parameters == {"regularization/lemma": {"n": 7}}

    before = Path("tables/theorem_claims.json").read_bytes()
    assert main(["record", "theorem_claims", "--out", "tables", "--device", "auto"]) == 1
    assert "theorem_claims is unchanged" in capsys.readouterr().err
    assert Path("tables/theorem_claims.json").read_bytes() == before
    assert list(Path("runs").glob("*/failed/regularization/lemma.ipynb"))


COMMAND = ["record", "simulated_kernels", "--out", "tables"]
TABLE_PATH, METADATA_PATH = Path("tables/simulated_kernels.csv"), Path("tables/simulated_kernels.json")


@pytest.fixture
def experiment_calls(tmp_path, monkeypatch):
    """Stub `KernelErrors.run` so that its `error` column is the call count, and return the list of calls."""
    monkeypatch.chdir(tmp_path)
    Path("tables").mkdir()
    calls = []

    def run_experiment(experiment, device):
        calls.append(device)
        return pd.DataFrame({"method": ["NTK+ℓ2"], "error": [len(calls)]})

    monkeypatch.setattr(simulated.KernelErrors, "run", run_experiment)
    return calls


@pytest.mark.parametrize("path", [TABLE_PATH, METADATA_PATH])
@pytest.mark.parametrize("is_rerun", [False, True])
def test_record_rejects_user_file_before_computing(experiment_calls, capsys, path, is_rerun):
    assert not is_rerun or main(COMMAND) == 0
    path.write_text('{"notes": "user data"}')
    assert main(COMMAND) == 2
    assert f"cannot overwrite {path}" in capsys.readouterr().err
    assert (path.read_text(), len(experiment_calls)) == ('{"notes": "user data"}', is_rerun)


def test_record_overwrites_previous_table_with_byte_order_mark(experiment_calls):
    assert [main(COMMAND), main(COMMAND)] == [0, 0]
    assert TABLE_PATH.read_bytes().startswith(b"\xef\xbb\xbfmethod,")
    rows = load_record("simulated_kernels", TABLE_PATH.parent).rows
    assert rows.to_dict("records") == [{"method": "NTK+ℓ2", "error": 2}]


@pytest.mark.parametrize(("delay", "exit_code"), [(0, 0), (60, 2)], ids=["unmodified", "modified"])
def test_record_uses_mtime_for_table_without_hash(experiment_calls, delay, exit_code):
    TABLE_PATH.write_bytes((RESULTS_DIRECTORY / TABLE_PATH.name).read_bytes())
    METADATA_PATH.write_text('{"format_version": 1, "parameters": {}}')
    os.utime(TABLE_PATH, (METADATA_PATH.stat().st_mtime + delay,) * 2)
    assert main(COMMAND) == exit_code


def test_record_saves_to_fallback_directory_on_late_conflict(experiment_calls, monkeypatch):
    def run_experiment(experiment, device):
        TABLE_PATH.write_text("user data")
        return pd.DataFrame({"error": [7]})

    monkeypatch.setattr(simulated.KernelErrors, "run", run_experiment)
    assert main(COMMAND) == 2
    assert TABLE_PATH.read_text() == "user data"
    assert pd.read_csv(next(Path("tables").glob(f"*/{TABLE_PATH.name}"))).error.tolist() == [7]


def test_record_rolls_back_on_rename_failure(experiment_calls, monkeypatch):
    assert main(COMMAND) == 0
    before, rename = (TABLE_PATH.read_bytes(), METADATA_PATH.read_bytes()), Path.replace

    def rename_or_fail(source, target):
        if target == METADATA_PATH:
            raise PermissionError("Access is denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", rename_or_fail)
    assert main(COMMAND) == 1
    assert (TABLE_PATH.read_bytes(), METADATA_PATH.read_bytes()) == before
    assert load_record("simulated_kernels", next(Path("tables").glob("*/new"))).rows.error.tolist() == [2]


def test_record_skips_table_with_missing_dataset_unless_named(experiment_calls, monkeypatch, capsys):
    tables = {"images": WidthCurves(datasets=["svhn_0_1"]), "simulated_kernels": simulated.KernelErrors()}
    monkeypatch.setattr("ntkcompanion.experiments._registry.TABLES", tables)
    monkeypatch.setattr("ntkcompanion.datasets.images.DATA_DIRECTORY", Path("empty"))
    assert main(["record", "--out", "tables", "--replications", "1"]) == 0
    assert "Skipped images: build svhn_0_1" in capsys.readouterr().out and TABLE_PATH.exists()
    assert main(["record", "images", "--out", "tables"]) == 2
    assert "svhn_0_1 is not distributed" in capsys.readouterr().err
