import pytest


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    """Change to `tmp_path`, because `show` and `save_table` write to runs/ outside a notebook."""
    monkeypatch.chdir(tmp_path)
