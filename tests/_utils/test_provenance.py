import shutil
import subprocess

import pytest

from ntkcompanion._utils import provenance


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_commit_is_dirty_after_code_change_but_not_table_change(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "ROOT_DIRECTORY", tmp_path)
    assert provenance.get_provenance()["commit"] is None

    table, code = tmp_path / "data/results/first.csv", tmp_path / "code.py"
    table.parent.mkdir(parents=True)
    table.write_text("1")
    code.write_text("1")
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for command in ("init", "add .", "commit -m first", "tag -a v1 -m release"):
        subprocess.run([*git, *command.split()], cwd=tmp_path, check=True, capture_output=True)

    table.write_text("2")
    commit = provenance.get_provenance()["commit"]
    assert len(commit) == 40
    code.write_text("2")
    assert provenance.get_provenance()["commit"] == f"{commit}-dirty"
