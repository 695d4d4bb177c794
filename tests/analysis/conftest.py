import pytest


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    """Change to `tmp_path`, because outside a notebook the display functions write to runs/."""
    monkeypatch.chdir(tmp_path)
