"""The examples in docs/ run, and the pages list the current arguments."""

import inspect
import re
import shlex
import sys
from pathlib import Path

import pytest

import ntkcompanion
from ntkcompanion._cli.catalog import Notebook
from ntkcompanion._cli.main import main

DOCS = Path(__file__).parents[2] / "docs"


def read_page(name):
    return (DOCS / f"{name}.md").read_text(encoding="utf-8")


def run_examples(text, languages="python|sh"):
    """Run the fenced blocks of `text` in order, and return their globals. Save a block headed "# name.py"."""
    namespace = {}
    for language, code in re.findall(rf"^```({languages})\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "sh":
            command, *arguments = shlex.split(code)
            assert (command, main(arguments)) == ("ntkcompanion", 0)
        elif file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code, encoding="utf-8")
        else:
            exec(code, namespace)
    return namespace


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("mine", None)


API_PAGES = ["api", "kernels", "operator", "estimators", "linearization"]


def test_api_examples_run_and_use_all_top_level_names():
    used_names = {name for title in API_PAGES for name in run_examples(read_page(title), "python")}
    assert set(ntkcompanion.__all__) <= used_names


@pytest.mark.parametrize("name", sorted(set(ntkcompanion.__all__) - {"Refusal", "InputError"}))
def test_api_pages_document_every_argument(name):
    text = "\n".join(map(read_page, API_PAGES))
    lines = [line for line in text.splitlines() if re.match(rf"(\| )?`{name}\b", line)]
    for argument in inspect.signature(getattr(ntkcompanion, name)).parameters:
        assert re.search(rf"\b{argument}\b", " ".join(lines)), argument


def test_table_page_example_runs_and_lists_all_options():
    text = read_page("your_data")
    assert run_examples(text[text.index("## Options") :])["flats"].target == "Rent"
    for option in Notebook.read("beyond/your_data").parameters.keys() - {"seed", "device"}:
        assert f"`{option}`" in text


@pytest.mark.slow
def test_extension_experiment_writes_documented_figure_and_table(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(DOCS.parent))
    text = read_page("extending")
    run_examples(text[: text.index("## More checks")])
    assert f"```latex\n{Path('results/sigma=0.3/exponents.tex').read_text()}```" in text
    assert b"/FontFile2" in Path("results/sigma=0.3/figures/rates-error.pdf").read_bytes()
    assert Path("results/claims.csv").read_text("utf-8-sig").count(",consistent,") == 4
    assert len(list(Path("store").rglob("*.json"))) == 240


def test_extension_spectrum_and_sweep_examples_run():
    text = read_page("extending")
    run_examples(text[: text.index("## 2.")])
    assert run_examples(text[text.index("### Its spectrum") : text.index("### Its worst")])["decay"] < 0
    assert run_examples(read_page("sweeps"), "python")["results"].shape == (40, 3)


@pytest.mark.slow
def test_extension_example_reproduces_documented_claims():
    text = read_page("extending")
    user_claims = run_examples(text[: text.index("## 2.")] + text[text.index("### Its worst") :])["yours"]
    assert sorted(set(user_claims.sigma)) == [0.1, 0.3]
    assert all(f"| {measured} |" in text.replace("−", "-") for measured in user_claims.measured)
    assert Path("laplace/sigma=0.3/figures/deep_ntk-rate.pdf").exists()
