"""End-to-end tests of the command, in subprocesses, on a copy of the package with one small notebook."""

import csv
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from ntkcompanion._cli.main import main
from ntkcompanion._utils.files import PACKAGE_DIRECTORY, ROOT_DIRECTORY

PARAMETERS_SOURCE = "width: int = 2\nsizes: list[int] = [1, 2, 3]\nflag: bool = True"
BODY_SOURCE = """\
import os, pathlib, time
if os.environ.get("INJECTED_FAULT") == "kill": os.kill(os.getpid(), 9)
if os.environ.get("INJECTED_FAULT") == "wait": pathlib.Path("waiting").touch(); time.sleep(60)
if os.environ.get("INJECTED_FAULT") == "edit":
    saved = pathlib.Path("notebooks/beyond/demo.ipynb")
    saved.write_bytes(saved.read_bytes().replace(b"# " + b"Demo", b"# Edited"))
from ntkcompanion.report import Claims, check_parameters, panels, show
check_parameters()
figure, ax = panels()
ax.plot(sizes, [width * size for size in sizes], label="line")
show(figure, "", "A line.")
claims = Claims()
claims.add("Lemma 1", "The width is small", width, at_most=2, kind="exact")
claims.show()
print(sizes, flag, 0.25, f"≈{time.time() % 1:.3f}")"""
DEMO_PATH = "notebooks/beyond/demo.ipynb"


def run_module(directory, *arguments, launcher=subprocess.run, environment=None, **options):
    """Run `python -m` with `arguments` in `directory`, merging stderr into stdout."""
    environment = os.environ | {"PYTHONPATH": str(directory)} | (environment or {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return launcher(
        [sys.executable, "-B", "-m", *arguments], cwd=directory, env=environment, **pipes, **options
    )


def read_tracked_files(directory):
    paths = [
        path for name in ("notebooks", "figures") for path in (directory / name).rglob("*") if path.is_file()
    ]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def updated_checkout(tmp_path_factory):
    directory = tmp_path_factory.mktemp("checkout")
    shutil.copytree(PACKAGE_DIRECTORY, directory / "ntkcompanion")
    cells = [
        new_markdown_cell("# Demo"),
        new_code_cell(PARAMETERS_SOURCE, metadata={"tags": ["parameters"]}),
        new_code_cell(BODY_SOURCE, metadata={"jupyter": {"source_hidden": True, "outputs_hidden": True}}),
    ]
    kernel = {"name": "python3", "language": "python", "display_name": "Python 3"}
    notebook = new_notebook(
        cells=cells, metadata={"kernelspec": kernel, "ntkcompanion": {"paper": {"width": 7}}}
    )
    (directory / DEMO_PATH).parent.mkdir(parents=True)
    nbformat.write(notebook, directory / DEMO_PATH)
    (directory / "notebooks/README.md").write_text("# Summary\n")
    result = run_module(directory, "ntkcompanion", "update")
    assert result.returncode == 0, result.stdout
    return directory


@pytest.fixture
def checkout(updated_checkout, tmp_path):
    return Path(shutil.copytree(updated_checkout, tmp_path / "checkout"))


def test_update_is_idempotent_except_for_approximate_numbers(checkout):
    (checkout / "figures/demo-user.png").write_text("user data")
    before = read_tracked_files(checkout)
    assert json.loads(before[DEMO_PATH])["cells"][-1]["metadata"] == {"jupyter": {"source_hidden": True}}
    assert before["notebooks/README.md"].startswith(b"# Summary\n")
    assert "--claim 1` | ✓ holds | 2 |".encode() in before["notebooks/README.md"]
    assert b"(demo.png)" in before["figures/README.md"]
    assert run_module(checkout, "ntkcompanion", "update").returncode == 0
    after = read_tracked_files(checkout)
    lines = zip(
        before.pop(DEMO_PATH).decode().splitlines(), after.pop(DEMO_PATH).decode().splitlines(), strict=True
    )
    assert all(old == new or "≈" in new for old, new in lines)
    assert after == before
    assert {"figures/demo.pdf", "figures/narrow/demo.png"} <= after.keys()
    assert "figures/demo.svg" not in after


def test_run_sweep_uses_current_interpreter_and_preserves_checkout(checkout):
    fake_spec_directory = checkout / "jupyter/kernels/python3"
    fake_spec_directory.mkdir(parents=True)
    (fake_spec_directory / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "display_name": "", "language": "python"})
    )
    before = read_tracked_files(checkout)
    options = ["-p", "sizes", "(4, 5)", "--sweep", "width", "1,3", "--out", "out"]
    environment = {"JUPYTER_PATH": "jupyter", "PYTHONIOENCODING": "cp1252"}
    result = run_module(checkout, "ntkcompanion", "run", "beyond/de", *options, environment=environment)
    assert result.returncode == 0, result.stdout
    assert "This run: 1 holds, 1 fails as printed." in result.stdout
    assert r"threshold \u2264 2" in result.stdout
    with (checkout / "out/claims.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (
        ",".join(rows[0])
        == "notebook,claim,verdict,measured,threshold,caveat,source,recorded_at,control,width"
    )
    assert [(row["width"], row["verdict"]) for row in rows] == [("1", "holds"), ("3", "fails as printed")]
    assert (checkout / "out/width=3/figures/demo.csv").read_text().split()[1:] == [
        "1,line,4.0,12.0",
        "1,line,5.0,15.0",
    ]
    manifest = json.loads((checkout / "out/run.json").read_bytes())
    assert manifest["notebooks"][1]["parameters"] == {"width": 3, "sizes": [4, 5], "flag": True}
    assert "torch" in manifest["versions"]
    assert read_tracked_files(checkout) == before


def test_check_parameters_converts_papermill_strings(checkout):
    options = ["-p", "sizes", "[64,256]", "-p", "flag", "false", "-p", "width", "1e1"]
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = run_module(checkout, "papermill", DEMO_PATH, "out.ipynb", *options, environment=path)
    assert result.returncode == 0, result.stdout
    assert "[64, 256] False" in nbformat.read(checkout / "out.ipynb", 4).cells[-1].outputs[-1].text


def test_nbval_ignores_approximate_numbers_and_detects_changed_output(checkout):
    text = (checkout / DEMO_PATH).read_text("utf-8")
    for name, edit in {
        "number": ("flag, 0.25", "flag, 0.26"),
        "plot": ("width * size", "width * size * 1.01"),
    }.items():
        (checkout / f"notebooks/{name}.ipynb").write_text(text.replace(*edit), "utf-8")
    options = [
        "--nbval",
        "--nbval-current-env",
        "--nbval-sanitize-with",
        ROOT_DIRECTORY / "tests/nbval_sanitize.cfg",
    ]
    output = run_module(checkout, "pytest", "notebooks", "-rf", *options).stdout
    failed = sorted(Path(line.split()[1]).name for line in output.splitlines() if line.startswith("FAILED"))
    assert failed == ["number.ipynb::Cell", "plot.ipynb::Cell"], output


@pytest.mark.slow
def test_update_preserves_concurrent_edit(checkout):
    edited = read_tracked_files(checkout)[DEMO_PATH].replace(b"# Demo", b"# Edited")
    result = run_module(checkout, "ntkcompanion", "update", environment={"INJECTED_FAULT": "edit"})
    assert (result.returncode, read_tracked_files(checkout)[DEMO_PATH]) == (1, edited)
    assert "modified during execution" in result.stdout


@pytest.mark.slow
def test_update_deletes_obsolete_images(checkout):
    (checkout / DEMO_PATH).write_bytes(
        read_tracked_files(checkout)[DEMO_PATH].replace(rb"figure, \"\"", rb"figure, \"new\"")
    )
    assert run_module(checkout, "ntkcompanion", "update").returncode == 0
    assert sorted(path.name for path in checkout.glob("figures/demo*")) == ["demo-new.pdf", "demo-new.png"]
    assert [path.name for path in checkout.glob("figures/narrow/*")] == ["demo-new.png"]


def test_update_preserves_checkout_on_kernel_death(checkout):
    before = read_tracked_files(checkout)
    result = run_module(checkout, "ntkcompanion", "update", environment={"INJECTED_FAULT": "kill"})
    assert (result.returncode, read_tracked_files(checkout)) == (1, before)
    assert "FAILED beyond/demo" in result.stdout


def run_and_interrupt(directory, *command):
    """Run `command` in `directory`, send SIGINT while its notebook sleeps, and return the exit code."""
    options = {
        "launcher": subprocess.Popen,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with run_module(directory, *command, environment={"INJECTED_FAULT": "wait"}, **options) as process:
        while not (directory / "waiting").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=30)  # the kernel inherits the pipe, so it has exited too
    assert "interrupted" in output
    return process.returncode


def test_update_preserves_checkout_on_sigint(checkout):
    before = read_tracked_files(checkout)
    assert run_and_interrupt(checkout, "ntkcompanion", "update") == 130
    assert read_tracked_files(checkout) == before


RERUN_SOURCE = """\
import os, pathlib, time
from ntkcompanion._utils.settings import get_output_path
get_output_path("figures/rerun.png").write_text(str(os.getpid()))
if os.environ.get("INJECTED_FAULT") == "wait": pathlib.Path("waiting").touch(); time.sleep(60)"""


def test_run_preserves_previous_results_on_sigint(checkout):
    nbformat.write(new_notebook(cells=[new_code_cell(RERUN_SOURCE)]), checkout / "notebooks/rerun.ipynb")
    command = ["ntkcompanion", "run", "rerun", "--out", "figures/out"]
    assert run_module(checkout, *command).returncode == 0
    before = read_tracked_files(checkout)
    assert "figures/out/figures/rerun.png" in before
    assert run_and_interrupt(checkout, *command) == 130
    assert read_tracked_files(checkout) == before


def test_update_preserves_checkout_on_write_error(checkout):
    before = read_tracked_files(checkout)
    result = run_module(
        checkout,
        "ntkcompanion",
        "update",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert (result.returncode, read_tracked_files(checkout)) == (1, before)
    assert "File too large" in result.stdout
    assert "Traceback" not in result.stdout


WORKER_SOURCE = """\
import os, pathlib, time
def block_worker(tasks, device):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    time.sleep(60)"""
SWEEP_SOURCE = """\
from blocking import block_worker
from ntkcompanion.sweep._run import make_grid, run_tasks
run_tasks(block_worker, make_grid(x=range(9)), "cpu", {})"""


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_run_terminates_sweep_workers_on_signal(checkout, signal_number):
    nbformat.write(new_notebook(cells=[new_code_cell(SWEEP_SOURCE)]), checkout / "notebooks/long.ipynb")
    (checkout / "blocking.py").write_text(WORKER_SOURCE)
    options = {
        "launcher": subprocess.Popen,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with run_module(
        checkout, "ntkcompanion", "run", "long", "--profile", "paper", "--jobs", "2", **options
    ) as process:
        while len(list(checkout.glob("*.pid"))) < 2 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal_number)
        output, _ = process.communicate(timeout=20)  # the kernel and its workers inherit the pipe
    assert len(list(checkout.glob("*.pid"))) == 2
    if signal_number == signal.SIGKILL:  # ipykernel logs this if it detects the exit before we stop it
        output = re.sub(r".*Parent appears to have exited.*\n", "", output)
    assert output == (
        "ntkcompanion: interrupted; completed results are saved\n" if signal_number == signal.SIGINT else ""
    )


def test_run_connects_to_kernel_over_unix_sockets(notebook_writer):
    source = "import ipykernel; assert ipykernel.get_connection_info(unpack=True)['transport'] == 'ipc'"
    notebook_writer("sockets", "", source)
    assert main(["run", "sockets", "--out", "out"]) == 0
