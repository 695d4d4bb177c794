import json
from dataclasses import asdict

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from ntkcompanion._cli import catalog
from ntkcompanion._cli.catalog import Notebook
from ntkcompanion._utils.files import PACKAGE_DIRECTORY


@pytest.fixture
def notebook_factory():
    """Return a function that builds an executed notebook with `claims`, `figures` and other `metadata`."""

    def make_notebook(name="beyond/demo", claims=(), figures=(), **metadata):
        items = [{"claims": [asdict(claim) for claim in claims]}, metadata]
        items += [{"figure": figure, "caption": "A line."} for figure in figures]
        outputs = [new_output("display_data", {"text/plain": ""}, metadata=item) for item in items]
        parameters = new_code_cell("width: int = 2\ndata: str = ''", metadata={"tags": ["parameters"]})
        cells = [new_markdown_cell("# Demo"), parameters, new_code_cell("pass", outputs=outputs)]
        return Notebook(name, json.loads(nbformat.writes(new_notebook(cells=cells))))

    return make_notebook


@pytest.fixture
def notebook_writer(tmp_path, monkeypatch):
    """Return a function that writes to a temporary `NOTEBOOK_DIRECTORY`, and chdir to an empty directory."""
    directory = tmp_path / "notebooks"
    directory.mkdir()
    monkeypatch.setattr(catalog, "NOTEBOOK_DIRECTORY", directory)
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE_DIRECTORY.parent))
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")

    def write_notebook(name, parameters, *sources, **settings):
        cells = [new_code_cell(parameters, metadata={"tags": ["parameters"]}), *map(new_code_cell, sources)]
        path = directory / f"{name}.ipynb"
        path.parent.mkdir(exist_ok=True)
        nbformat.write(new_notebook(cells=cells, metadata={"ntkcompanion": settings}), path)
        return path

    return write_notebook
