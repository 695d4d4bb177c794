"""The recorded paper-scale tables: metadata, replication counts and the file format."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from ntkcompanion._cli.catalog import find_notebooks
from ntkcompanion._cli.main import main
from ntkcompanion._cli.verdicts import get_claims
from ntkcompanion.experiments import load_record, mnist
from ntkcompanion.experiments._registry import TABLES
from ntkcompanion.experiments._row_check import recompute_row
from ntkcompanion.experiments.records import RESULTS_DIRECTORY
from ntkcompanion.report._claim import THIS_RUN
from ntkcompanion.seeding import generator

NETWORK_TABLES = [
    name for name in TABLES if name.startswith(("simulated", "mnist")) and "kernels" not in name
]


@pytest.mark.parametrize("name", [*TABLES, "theorem_claims"])
def test_record_has_provenance_metadata(name):
    metadata = load_record(name).about
    assert metadata.keys() >= {"format_version", "commit", "fingerprint", "versions", "device"}
    assert len(metadata["commit"]) == 40
    assert (metadata["fingerprint"] is not None) == (name in NETWORK_TABLES)


@pytest.mark.parametrize(
    ("name", "columns", "group_count", "replications"),
    [
        ("simulated_kernels", ["method", "target", "sigma"], 3 * 2 * 5, 100),
        ("simulated_networks", ["method", "target", "sigma"], 2 * 2 * 5, 100),
        ("mnist_kernels", ["method", "sigma"], 3 * 7 - 1, 100),
        ("mnist_networks", ["method", "sigma"], 3 * 7, 100),
        ("mnist_tuning", ["sigma", "mu"], 7 * 14, 5),
        ("implicit_width", ["dataset", "width", "epoch"], 2 * 4 * 26, 5),
        ("implicit_width_fan_in", ["dataset", "width", "epoch"], 2 * 4 * 28, 3),
        ("implicit_width_random", ["dataset", "width", "epoch"], 3 * 4 * 28, 3),
        ("implicit_width_random_fan_in", ["dataset", "width", "epoch"], 3 * 4 * 28, 3),
        ("linearized_width", ["dataset", "width", "step", "epoch"], 3 * 2 * 5 * 11, 3),
    ],
)
def test_record_has_expected_replications_per_setting(name, columns, group_count, replications):
    indices = load_record(name).rows.groupby(columns).replication.apply(sorted)
    assert indices.tolist() == [list(range(replications))] * group_count


@pytest.mark.parametrize("name", TABLES)
def test_matches_parameters_ignores_only_seed_and_extra_replications(name):
    experiment, recorded = TABLES[name], load_record(name).parameters
    assert experiment.matches_parameters(recorded)
    assert replace(experiment, seed=7, replications=1000).matches_parameters(recorded)
    assert not replace(experiment, replications=1).matches_parameters(recorded)
    for parameter in experiment.get_parameters().keys() - {"seed", "replications"}:
        assert not replace(experiment, **{parameter: "another value"}).matches_parameters(recorded)


def test_recorded_theorem_claims_match_current_notebooks():
    notebooks = [n for n in find_notebooks(["regularization", "implicit"]) if not n.stem.startswith("figure")]
    record = load_record("theorem_claims")
    assert record.parameters == {
        notebook.name: notebook.resolve_overrides("paper", {}) for notebook in notebooks
    }
    stored = {(n.name, claim.key) for n in notebooks for claim in get_claims(n, source=THIS_RUN)}
    assert stored <= set(zip(record.rows.notebook, record.rows.claim, strict=True))


def sample_row_indices(name, count):
    return generator(0, name).choice(len(load_record(name).rows), count, replace=False).tolist()


def test_recompute_row_matches_simulated_kernel_record():
    for index in sample_row_indices("simulated_kernels", 20):
        recomputation = recompute_row("simulated_kernels", index)
        assert (
            recomputation.agrees
            and "error" in recomputation.compared_columns
            and recomputation.tolerance == 1e-6
        ), recomputation


@pytest.mark.parametrize("name", NETWORK_TABLES)
def test_recompute_row_matches_network_fingerprint(name):
    for index in sample_row_indices(name, 2):
        recomputation = recompute_row(name, index, steps=1)
        assert recomputation.recomputed["fingerprint"] == pytest.approx(
            recomputation.recorded["fingerprint"], rel=1e-6
        )
        assert "They agree in fingerprint, to a relative 1e-06" in str(recomputation)


@pytest.mark.parametrize(
    ("name", "overrides"), [("simulated_kernels", {}), ("simulated_networks", {"steps": 1})]
)
def test_recompute_row_reports_mismatch_for_different_seed(name, overrides):
    recomputation = recompute_row(name, 12, seed=1, **overrides)
    assert not recomputation.agrees and "DIFFER" in str(recomputation)


@pytest.mark.parametrize("name", ["large_designs", "least_width"])
def test_recompute_row_matches_large_design_and_min_width_records(name):
    recomputation = recompute_row(name, 3)
    assert recomputation.agrees and len(recomputation.compared_columns) >= 2, recomputation


@pytest.mark.parametrize("name", ["penalized_networks", "stopped_networks", "stopped_networks_width_test"])
def test_recompute_row_matches_circle_network_records(name):
    recomputation = recompute_row(name, 5)
    assert recomputation.agrees and "error" in recomputation.compared_columns, recomputation


@pytest.mark.parametrize("name", [name for name in TABLES if name.startswith("implicit_width")])
def test_recompute_row_matches_implicit_width_record(name):
    rows = load_record(name).rows.query("width == 500 and replication == 2 and epoch == 5")
    index = rows.query("dataset != 'cifar_10_0_1'").index[-1]
    recomputation = recompute_row(name, index, epochs=5)
    assert (
        recomputation.agrees
        and "test_loss" in recomputation.compared_columns
        and recomputation.tolerance == pytest.approx(1e-4)
    ), recomputation


def test_recompute_row_matches_linearized_width_record():
    recomputation = recompute_row("linearized_width", 40)
    assert recomputation.agrees and "expected_test_loss" in recomputation.compared_columns, recomputation


@pytest.mark.slow
def test_full_size_mnist_kernel_errors_match_record():
    record = load_record("mnist_kernels")
    actual = mnist.KernelErrors(replications=[0, 57]).run()
    assert_frame_equal(actual, record.rows.query("replication in [0, 57]").reset_index(drop=True), rtol=1e-6)


def test_record_and_recompute_commands_reproduce_table(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.chdir(tmp_path)
    assert main(["record", "simulated_kernels", "--out", "tables"]) == 0
    actual, expected = load_record("simulated_kernels", tmp_path / "tables"), load_record("simulated_kernels")
    assert_frame_equal(actual.rows, expected.rows, rtol=1e-6)
    assert actual.parameters == expected.parameters
    assert main(["recompute", "simulated_kernels", "12"]) == 0
    assert "NTK+ES" in capsys.readouterr().out
    assert main(["recompute", "simulated_kernels", "3000"]) == 2


def test_load_record_rejects_newer_format_version(tmp_path):
    metadata = json.loads((RESULTS_DIRECTORY / "mnist_kernels.json").read_bytes())
    (tmp_path / "mnist_kernels.json").write_text(json.dumps(metadata | {"format_version": 99}))
    with pytest.raises(ValueError, match=r"format_version=99.*upgrade ntkcompanion"):
        load_record("mnist_kernels", tmp_path)


@pytest.mark.parametrize("name", ["simulated_networks", "mnist_kernels", "implicit_width", "theorem_claims"])
def test_load_record_reads_format_1_without_loss(name):
    """`format_1/` holds the first rows of four tables, as written by the first release."""
    directory = Path(__file__).parent / "format_1"
    record = load_record(name, directory)
    metadata = json.loads((directory / f"{name}.json").read_bytes())
    assert record.about | {"parameters": record.parameters} == metadata | {"name": name}
    with (directory / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert list(record.rows.columns) == header and len(record.rows) == len(rows) == 6
    for expected_row, actual_row in zip(rows, record.rows.itertuples(index=False), strict=True):
        for cell, value in zip(expected_row, actual_row, strict=True):
            if cell == "":
                assert pd.isna(value)
            else:
                assert value == (cell if isinstance(value, str) else pytest.approx(float(cell), rel=1e-12))
    if name in TABLES:
        assert (
            replace(TABLES[name], **record.parameters).get_parameters().items() >= record.parameters.items()
        )
