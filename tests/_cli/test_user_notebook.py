"""Tests of `run` and `list` on a user's notebook, which is selected by its file path."""

import json
import re
import shlex
from html import unescape
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbformat.v4 import new_code_cell, new_notebook

from ntkcompanion._cli.assignments import convert_argument, parse_assignments, replace_assignments
from ntkcompanion._cli.execute import Outcome
from ntkcompanion._cli.main import main
from ntkcompanion._cli.plan import plan_jobs
from ntkcompanion._cli.run_directory import RunDirectory
from ntkcompanion._cli.user_notebook import select_notebooks
from ntkcompanion._utils.files import NOTEBOOK_DIRECTORY, PACKAGE_DIRECTORY
from ntkcompanion.exceptions import InputError

EXPERIMENT_SOURCE = """\
import matplotlib.pyplot as plt
from ntkcompanion.report import Claims, show
from helper import OFFSET
value = doubled + OFFSET + int(open("offset.txt").read())
plt.plot([1, 2])
plt.show()
figure, ax = plt.subplots()
ax.plot([0, value])
show(figure, "line", "A line.")
claims = Claims()
claims.add("Mine", "Value", value, at_most=109)
claims.show()"""


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE_DIRECTORY.parent))


def write_notebook(name, parameters, *cells, language="python"):
    if parameters is not None:
        cells = [new_code_cell(parameters, metadata={"tags": ["parameters"]}), *cells]
    kernel = {"name": "conda-env-lab-py", "display_name": "lab", "language": language}
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=list(cells), metadata={"kernelspec": kernel}), path)
    return path


def save_without_execution(name, output_directory, user_values=None, sweep=None):
    jobs = plan_jobs(select_notebooks([name]), "quick", user_values, sweep)
    directory = RunDirectory(Path(output_directory), jobs)
    directory.check_conflicts()
    for job in jobs:
        directory.add(Outcome(job, job.notebook, {}))


def test_run_sweeps_notebook_in_its_own_directory():
    parameters = "%matplotlib inline\nthreshold = 5  # σ\ndoubled = 2 * threshold"
    path = write_notebook("secret project/deep_ntk.ipynb", parameters, new_code_cell(EXPERIMENT_SOURCE))
    path.with_name("helper.py").write_text("OFFSET = 100")
    path.with_name("offset.txt").write_text("10")
    original = path.read_bytes()
    assert main(["run", str(path), "--sweep", "threshold", "-1,0", "--out", "my results"]) == 0

    claims = pd.read_csv("my results/claims.csv")
    assert claims[["notebook", "threshold (parameter)", "measured", "verdict"]].to_numpy().tolist() == [
        ["./deep_ntk", -1, 108, "consistent"],
        ["./deep_ntk", 0, 110, "not reproduced"],
    ]
    assert Path("my results/threshold=0/figures/deep_ntk-line.pdf").exists()
    assert json.loads(Path("my results/run.json").read_text())["format_version"] == 2
    report = Path("my results/report.html").read_text("utf-8")
    assert report.count("<img ") == 4
    assert "ntkcompanion run ./deep_ntk.ipynb -p threshold -1" in report
    assert "secret project" not in report and str(Path.cwd()) not in report
    assert path.read_bytes() == original


def test_run_accepts_notebook_without_parameters_and_respects_execution_tags():
    tagged_cells = [
        new_code_cell("1 / 0", metadata={"tags": [tag]}) for tag in ("skip-execution", "raises-exception")
    ]
    write_notebook("my notes.ipynb", None, *tagged_cells, new_code_cell("print(6 * 7)"))
    assert main(["run", "my notes.ipynb", "--out", "results"]) == 0
    assert nbformat.read("results/my notes.ipynb", 4).cells[-1].outputs[0].text == "42\n"
    (command,) = re.findall("<pre>(.*)</pre>", Path("results/report.html").read_text("utf-8"))
    assert shlex.split(unescape(command)) == ["ntkcompanion", "run", "./my notes.ipynb"]


def test_list_prints_unannotated_parameters(capsys):
    write_notebook("mine.ipynb", "n, name = 3, 'a'\nrate = 1 / 3\nlimit: int | None = None")
    assert main(["list", "./mine.ipynb"]) == 0
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert lines[1:] == ["n = 3", "name = 'a'", "rate = 1 / 3", "limit = None"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run ./plain.ipynb -p n 3", "Assign n in a cell that has the tag 'parameters'"),
        ("run ./mine.ipynb -p m 3", "did you mean 'n'"),
        ("run ./mine.ipynb -p n many", "n must be a finite number, got 'many'"),
        ("run ./mine.ipynb --out .", "cannot overwrite mine.ipynb"),
        ("run ./mine.ipynb other/mine.ipynb", "several selected notebooks are named mine.ipynb"),
        ("run ./missing.ipynb", "is not an existing .ipynb file"),
        ("run mine", "did you mean `run ./mine.ipynb`"),
        ("run ./julia.ipynb", "kernel language 'julia'"),
        ("update ./mine.ipynb", "no notebook path starts with"),
    ],
)
def test_command_rejects_invalid_arguments_and_preserves_notebook(capsys, arguments, message):
    original = write_notebook("mine.ipynb", "n = 1").read_bytes()
    write_notebook("other/mine.ipynb", "n = 2")
    write_notebook("plain.ipynb", None, new_code_cell("n = 1"))
    write_notebook("julia.ipynb", "n = 1", language="julia")
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert Path("mine.ipynb").read_bytes() == original


def test_select_notebooks_maps_packaged_file_to_its_name():
    (notebook,) = select_notebooks([str(NOTEBOOK_DIRECTORY / "beyond/deep_ntk.ipynb")])
    assert notebook.name == "beyond/deep_ntk"


def test_run_does_not_overwrite_input_that_earlier_run_wrote():
    source = write_notebook("mine.ipynb", "n = 1")
    save_without_execution("mine.ipynb", "results")
    source.unlink()
    with pytest.raises(InputError, match="cannot overwrite"):
        save_without_execution("results/mine.ipynb", "results")


def test_run_replaces_results_of_same_file_only():
    for name in ("first/mine.ipynb", "second/mine.ipynb"):
        write_notebook(name, "n = 1")
    save_without_execution("first/mine.ipynb", "results")
    save_without_execution("first/mine.ipynb", "results", {"n": "2"})
    with pytest.raises(InputError, match=r"has the results of .*first"):
        save_without_execution("second/mine.ipynb", "results")
    (entry,) = json.loads(Path("results/run.json").read_text())["notebooks"]
    assert entry["parameters"] == {"n": 2}


@pytest.mark.parametrize("values", ["[/secret/a],[/secret/b]", f"[/{'x' * 90}/secret/a],[/secret/b]"])
def test_report_omits_directories_in_any_parameter(values):
    parameters = "root = '/home/secret'\nfile = ''\nfiles = ['a']\ncache = Path('/secret')\nids = {1, 2}"
    write_notebook("mine.ipynb", parameters)
    save_without_execution("mine.ipynb", "results", {"file": r"C:\secret\x.csv"}, ["files", values])
    report = Path("results/report.html").read_text("utf-8")
    assert "secret" not in report and "-p file x.csv" in report


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        ("x = 1", "0", 0),
        ("x = 1", "-0.5", -0.5),
        ("x = 1", "1e3", 1000),
        ("x = 1", "None", None),
        ("x = 0.1", "2", 2.0),
        ("x: int = 1", "-3", -3),
        ("x = True", "false", False),
        ("x = 'a'", "007", "007"),
        ("x = [64]", "8,8", [8, 8]),
        ("x = ['a']", "[1, 'b']", ["1", "b"]),
        ("x: list[float] = []", "1", [1.0]),
        ("x = (3, 4)", "5,6", (5, 6)),
        ("x = [[1, 2]]", "[[3, 4], [5]]", [[3, 4], [5]]),
        ("x = None", "3", 3),
        ("x = None", "a.csv", "a.csv"),
        ("x = {}", "{'a': 1}", {"a": 1}),
        ("x = 1 / 3", "0.5", 0.5),
    ],
)
def test_convert_argument_follows_annotation_or_default(source, text, expected):
    (assignment,) = parse_assignments(source)
    assert repr(convert_argument("x", text, assignment.parameter)) == repr(expected)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text() | st.integers() | st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_replace_assignments_sets_value_and_derived_values(value):
    source = "σ, x = 'é', 1  # ℓ\r\ny = [\n  2,\n]; z = [x]\ny = [y]"
    namespace = {}
    exec(replace_assignments(source, {"x": value, "y": value}), namespace)
    assert [namespace[name] for name in "σxyz"] == ["é", value, [value], [value]]
