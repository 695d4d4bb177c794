"""In-process tests of `main`: argument validation, exit codes and failing notebooks."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ntkcompanion._cli import commands
from ntkcompanion._cli.main import main
from ntkcompanion._utils.files import ROOT_DIRECTORY
from ntkcompanion._utils.settings import STORE_VARIABLE, get_settings
from ntkcompanion.experiments import _registry, _row_check


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["implicit/figure_1", "-p", "widht", "64"], "unknown parameter 'widht'; did you mean 'widths'?"),
        (
            ["regularization/figure_4", "-p", "sigma", "-0.5"],
            "sigma must be a finite number >= 0, got '-0.5'",
        ),
        (["regularization/figure_4", "-p", "n", "1.5"], "n must be an integer"),
        (["regularization/figure_4", "--sweep", "sigma", "0.1,much"], "sigma must be a finite number"),
        (["regularization/figure_4", "--jobs", "0"], "--jobs must be an integer >= 1"),
        (["regularization/figure_4", "--sweep", "n", "8,9", "--sweep", "seed", "1,2"], "got n, seed"),
        (["figure_4"], "did you mean regularization/figure_4_fitted_surfaces?"),
    ],
)
def test_run_rejects_invalid_arguments_before_execution(arguments, message, tmp_path, capsys):
    assert main(["run", *arguments, "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_run_rejects_notebook_directory_as_output(capsys):
    assert main(["run", "--out", str(ROOT_DIRECTORY / "notebooks")]) == 2
    assert "would overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("value", ["-999,-998", "-1e30", "-inf", "-,tbd", "-p"])
def test_main_parses_parameter_value_with_leading_dash(value, monkeypatch):
    calls = []
    monkeypatch.setattr(commands, "handle_run", calls.append)
    main(["run", "demo", "-p", "missing", value, "--sweep", "shift", value, "-p", "n", "5"])
    assert (calls[0].p, calls[0].sweep) == ([["missing", value], ["n", "5"]], [["shift", value]])


def test_list_prints_parameters(capsys):
    assert main(["list", "regularization/figure_2"]) == 0
    assert "n = 1500    (paper: 9017)" in capsys.readouterr().out


@pytest.mark.parametrize("command", [["run", "start_here"], ["record", "simulated_kernels"]])
@pytest.mark.parametrize("output_path", ["notes.txt", "notes.txt/child"])
def test_main_rejects_file_as_output_directory(command, output_path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("user data")
    assert main([*command, "--out", output_path]) == 2
    assert "notes.txt is a file" in capsys.readouterr().err
    assert Path("notes.txt").read_text() == "user data"


def test_list_skips_blank_and_invalid_notebooks(notebook_writer, capsys):
    path = notebook_writer("demo", "fraction: float = 1 / 3\nname: str | None = None")
    notebook_writer("Untitled", "")
    path.with_name("Untitled1.ipynb").touch()
    path.with_name("merged.ipynb").write_text("<<<<<<< HEAD")
    assert main(["list"]) == 0
    stdout, stderr = capsys.readouterr()
    assert stdout.split() == ["demo", "demo"]
    assert "merged.ipynb is not a notebook" in stderr
    assert main(["list", "demo"]) == 0
    assert "fraction = '1 / 3'" in capsys.readouterr().out
    assert main(["run"]) == main(["run", "Untitled"]) == 2


def test_help_and_list_do_not_import_torch_or_numpy():
    program = (
        "import contextlib, sys; from ntkcompanion._cli.main import main; main(['list'])\n"
        "with contextlib.suppress(SystemExit): main(['--help'])\n"
        "assert not {'torch', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT_DIRECTORY, check=True, capture_output=True)


def test_main_propagates_unexpected_exception(monkeypatch):
    monkeypatch.setattr(commands, "select_notebooks", lambda *_, **__: int("unexpected"))
    with pytest.raises(ValueError, match="unexpected"):
        main(["list"])


FAILING_SOURCE = """\
import errno
from ntkcompanion import Refusal
class CustomRefusal(Refusal): pass
class InputError(ValueError): pass  # not a subclass of Refusal, despite its name
def raise_error():
    raise {
        "refusal": CustomRefusal("choose another"),
        "disk": OSError(errno.ENOSPC, "No space left on device"),
        "bug": InputError("shapes differ"),
    }[kind]
if kind != "none":
    raise_error()"""


def test_run_reports_each_failure_and_continues(notebook_writer, capsys):
    notebook_writer("demo", "kind: str = ''", FAILING_SOURCE, "print('later')")
    assert main(["run", "--sweep", "kind", "refusal,disk,bug,none", "--out", "out", "--jobs", "1"]) == 1
    refusal_line, disk_line, *traceback_lines = capsys.readouterr().err.splitlines()
    assert refusal_line == "FAILED demo kind=refusal: choose another"
    assert disk_line == "FAILED demo kind=disk: [Errno 28] No space left on device"
    assert traceback_lines[0].startswith("FAILED demo kind=bug: InputError in cell")
    assert "raise_error" in "".join(traceback_lines)
    assert "out/failed/kind=bug/demo.ipynb" in "".join(traceback_lines)
    directories = sorted(path.parent.as_posix() for path in Path("out").rglob("*.ipynb"))
    assert directories == ["out/failed/kind=bug", "out/kind=none"]
    *_, failed_cell, next_cell = json.loads(Path("out/failed/kind=bug/demo.ipynb").read_bytes())["cells"]
    assert (failed_cell["outputs"][0]["evalue"], next_cell["outputs"]) == ("shapes differ", [])


def test_run_saves_to_fallback_directory_on_late_conflict(notebook_writer, capsys):
    source = (
        "from ntkcompanion._utils.settings import get_output_path\n"
        "get_output_path('table.csv').write_text('new')"
    )
    notebook_writer("demo", "", source)
    Path("table.csv").write_text("user data")
    assert main(["run", "--out", "."]) == 1
    assert Path("table.csv").read_text() == "user data"
    (fallback_path,) = Path().glob("*/table.csv")
    assert fallback_path.read_text() == "new"
    assert str(fallback_path.parent) in capsys.readouterr().err


def test_record_passes_settings_without_modifying_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = []
    monkeypatch.setattr(_registry, "record_table", lambda *table: calls.append((table, get_settings())))
    before = dict(os.environ)
    assert main(["record", "mnist_kernels", "--jobs", "3", "--replications", "2"]) == 2
    assert main(["record", "mnist_kernels", "--jobs", "3", "--replications", "2", "--out", "tables"]) == 0
    [(table, settings)] = calls
    assert table == ("mnist_kernels", "cpu", Path("tables"), 2)
    assert (settings.jobs, settings.store) == (3, Path("runs/store"))
    assert os.environ == before


def test_recompute_bypasses_cache_and_fails_on_mismatch(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(STORE_VARIABLE, str(tmp_path / "store"))
    assert main(["recompute", "simulated_kernels", "12"]) == 0
    assert "They agree" in capsys.readouterr().out
    assert not (tmp_path / "store").exists()

    record = _row_check.require_record("simulated_kernels")
    perturbed_record = record._replace(rows=record.rows.assign(error=1.001 * record.rows.error))
    monkeypatch.setattr(_row_check, "require_record", lambda name: perturbed_record)
    assert main(["recompute", "simulated_kernels", "12"]) == 1
    assert "DIFFER in error" in capsys.readouterr().out
