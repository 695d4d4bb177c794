"""Tests of beyond/your_network on user-defined networks, run through the command."""

import csv
import json
import re

import numpy as np
import pytest

from ntkcompanion._cli.main import main
from ntkcompanion.seeding import generator

pytestmark = pytest.mark.slow

NETWORKS = """
from torch import nn

linear = nn.Linear(784, 1)


class Narrow(nn.Sequential):
    def __init__(self, width):
        super().__init__(nn.Flatten(), nn.Linear(784, width), nn.ReLU(), nn.Dropout(), nn.Linear(width, 10))


def make_batch_norm_cnn():
    features = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(32, 10))
"""


def run_notebook(directory, monkeypatch, **parameters):
    """Run the notebook in `directory` with `parameters`, and return its conclusion and verdicts."""
    (directory / "mine.py").write_text(NETWORKS)
    monkeypatch.chdir(directory)
    options = [word for name, value in parameters.items() for word in ("-p", name, str(value))]
    assert main(["run", "beyond/your_network", *options, "--out", "out"]) == 0
    cells = json.loads((directory / "out/beyond/your_network.ipynb").read_bytes())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    (conclusion,) = (
        output["metadata"]["conclusion"] for output in outputs if "conclusion" in output.get("metadata", {})
    )
    with (directory / "out/claims.csv").open(encoding="utf-8-sig") as file:
        return conclusion, [row["verdict"] for row in csv.DictReader(file)]


def test_linear_model_is_in_ntk_regime_with_inconclusive_verdicts(tmp_path, monkeypatch):
    conclusion, verdicts = run_notebook(tmp_path, monkeypatch, model="mine:linear", sigma=0, n=20, steps=100)
    assert conclusion.startswith("Your network is in the papers' regime. Its kernel moved by 0%")
    assert verdicts == ["inconclusive"] * 4


def test_narrow_network_is_outside_ntk_regime_at_small_scale(tmp_path, monkeypatch):
    conclusion, verdicts = run_notebook(
        tmp_path, monkeypatch, model="mine:Narrow", widths=8, scales=1.5, steps=100
    )
    assert conclusion.startswith("Your network, at width 8, is not in the papers' regime.")
    assert verdicts[0] == "not reproduced"


def test_wide_network_is_lazy_only_at_large_scale_under_both_losses(tmp_path, monkeypatch):
    conclusion, verdicts = run_notebook(
        tmp_path, monkeypatch, widths=256, scales=100, loss="cross_entropy", seed=7
    )
    assert conclusion.startswith("The tanh network, at width 256, is not in the papers' regime.")
    assert "It is inside the regime at width 256, scale 100." in conclusion
    assert verdicts == ["consistent"] * 4  # each needs its control, at scale 1, to exceed the tolerance


def test_batch_norm_network_runs_on_user_data_and_report_omits_it(tmp_path, monkeypatch):
    rng = generator(0, "images")
    path = tmp_path / "confidential" / "mine.npz"
    path.parent.mkdir()
    np.savez(path, X=rng.normal(size=(60, 3, 4, 4)), y=[f"diagnosis {index % 10}" for index in range(60)])
    options = {"loss": "cross_entropy", "optimizer": "adam", "learning_rate": 0.02, "steps": 40}
    conclusion, verdicts = run_notebook(
        tmp_path, monkeypatch, model="mine:make_batch_norm_cnn", data=path, **options
    )
    assert conclusion.startswith("Your network is not in the papers' regime. Its kernel moved by about")
    assert "adam on the cross-entropy of 20 examples" in conclusion
    assert verdicts[:2] == ["consistent"] * 2
    report = re.sub('src="data:[^"]*"', "", (tmp_path / "out/report.html").read_text("utf-8"))
    assert "mine.npz" in report
    assert [text for text in ("confidential", "diagnosis", tmp_path.name) if text in report] == []


def test_default_network_runs_on_real_targets(tmp_path, monkeypatch):
    X = generator(0, "table").normal(100, 10, size=(60, 30))
    np.savez(tmp_path / "mine.npz", X=X, y=X[:, :2])
    conclusion, verdicts = run_notebook(tmp_path, monkeypatch, data="mine.npz", widths=16, steps=60)
    assert conclusion.startswith("The tanh network, at width 16, is")
    assert verdicts == ["consistent"] * 2
