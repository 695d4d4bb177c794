"""Checks that nbval omits: stored notebooks are fully executed, and generated pages are current."""

import copy
import re

import pytest

from ntkcompanion._cli.catalog import Notebook, find_notebooks
from ntkcompanion._cli.update import render_generated_pages
from ntkcompanion._utils.files import NOTEBOOK_DIRECTORY, ROOT_DIRECTORY

NOTEBOOKS = find_notebooks()
for_each_notebook = pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.name)


def get_markdown_cells(notebook):
    return ["".join(cell["source"]) for cell in notebook.content["cells"] if cell["cell_type"] == "markdown"]


def assert_fully_executed(notebook):
    assert not notebook.find_unexecuted_cells(), "nbval skips cells that never ran; run `make update`"
    outputs = [output for cell in notebook.content["cells"] for output in cell.get("outputs", [])]
    assert not [
        output for output in outputs if output["output_type"] == "error" or output.get("name") == "stderr"
    ]
    images = [output for output in outputs if "image/png" in output.get("data", {})]
    assert 0 < len(images) == len(list(notebook.get_output_metadata("figure"))), (
        "draw every figure with show()"
    )
    assert notebook.claims


@for_each_notebook
def test_stored_notebook_is_fully_executed_and_under_1_mb(notebook):
    assert_fully_executed(notebook)
    assert (NOTEBOOK_DIRECTORY / f"{notebook.name}.ipynb").stat().st_size < 1_000_000


@pytest.mark.parametrize("executed_cell_count", [0, 4])
def test_check_rejects_partially_executed_notebook(executed_cell_count):
    content = copy.deepcopy(NOTEBOOKS[0].content)
    for cell in [cell for cell in content["cells"] if cell["cell_type"] == "code"][executed_cell_count:]:
        cell.update(outputs=[], execution_count=None)
    with pytest.raises(AssertionError, match="never ran"):
        assert_fully_executed(Notebook("stripped", content))


@for_each_notebook
def test_notebook_has_common_parameters_and_valid_paper_profile(notebook):
    assert (notebook.parameters["seed"], notebook.parameters["device"]) == ((int, 0), (str, "cpu"))
    assert notebook.resolve_overrides("paper", {}) == notebook.settings["paper"]


def test_stored_explorers_embed_current_script():
    script = (ROOT_DIRECTORY / "ntkcompanion/report/explorer.js").read_text("utf-8")
    explorers = [figure for notebook in NOTEBOOKS for figure in notebook.figures if figure.explorer]
    assert explorers and [figure.name for figure in explorers if script not in figure.explorer] == []


def test_notebooks_link_to_adjacent_chapters():
    assert [notebook.settings["chapter"] for notebook in NOTEBOOKS] == list(range(len(NOTEBOOKS)))
    for index, notebook in enumerate(NOTEBOOKS):
        neighbors = [
            other.stem for other in NOTEBOOKS[max(index - 1, 0) : index + 2] if other is not notebook
        ]
        assert re.findall(r"(\w+)\.ipynb", get_markdown_cells(notebook)[-1]) == neighbors


def test_relative_links_resolve():
    pages = [
        ROOT_DIRECTORY / "README.md",
        *ROOT_DIRECTORY.glob("*/README.md"),
        *ROOT_DIRECTORY.glob("docs/*.md"),
    ]
    texts = [(page, page.read_text("utf-8")) for page in pages if not page.parent.name.startswith(".")]
    texts += [
        (NOTEBOOK_DIRECTORY / notebook.name, "\n".join(get_markdown_cells(notebook)))
        for notebook in NOTEBOOKS
    ]
    links = [
        page.parent / link
        for page, text in texts
        for link in re.findall(r"\]\((?!https?:)([\w./-]+)[#)]", text)
    ]
    assert len(links) > 100
    assert [link for link in links if not link.exists()] == []


def test_ledger_and_gallery_are_current():
    for path, text in render_generated_pages().items():
        assert path.read_text("utf-8") == text, "run `make update`"


@pytest.mark.parametrize(
    ("directory", "kind", "numbers"),
    [
        ("regularization", "Lemma", "3.1 B.1 C.1 C.2 C.3 D.1 D.2 D.3 D.4 D.5 D.6 D.7"),
        ("regularization", "Theorem", "3.2 4.1 4.2 5.1 5.2"),
        ("regularization", "Figure", "1 2 3 4 5"),
        ("implicit", "Lemma", "2.1 2.2 2.3 3.1 3.2 3.3 3.4 3.5 3.6 A.1 A.4 A.5 A.6 A.7 A.8 A.9"),
        ("implicit", "Theorem", "3.1 3.2"),
        ("implicit", "Section", "A.8"),
        ("implicit", "Figure", "1"),
    ],
)
def test_ledger_lists_all_numbered_results(directory, kind, numbers):
    notebooks = find_notebooks([directory])
    results = [claim["result"] for notebook in notebooks for claim in notebook.claims]
    results += [
        result
        for notebook in notebooks
        for stored in notebook.get_output_metadata("unchecked")
        for result in stored["unchecked"]
    ]
    listed = {
        number
        for result in results
        if result.startswith(kind)
        for number in re.findall(r"\w(?:\.\d)?", result.split("(")[0])
    }
    assert set(numbers.split()) <= listed
