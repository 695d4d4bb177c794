"""The benchmark harness, without its peers and without assertions on time."""

import ast
import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

BENCHMARK_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
RATES = {"float32": 1e9, "float64": 1e9}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")


@pytest.fixture
def run(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARK_DIRECTORY)
    return importlib.import_module("run")


@pytest.fixture
def processes(run):
    return importlib.import_module("processes")


@pytest.fixture
def case(run):
    inputs = {"X": np.eye(3)}
    implementations = {
        "ntkcompanion": "with_ntkcompanion:prepare_gram",
        "slow": "missing_module:prepare_gram",
    }
    return importlib.import_module("cases").Case(
        "Gram", lambda: inputs, implementations, slow_peers=("slow",)
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_cases_name_existing_functions(run, device):
    for cases in run.make_case_groups(device).values():
        for case in cases:
            assert next(iter(case.implementations)) == run.REFERENCE_LABEL
            for implementation in case.implementations.values():
                module, function = implementation.split(":")
                tree = ast.parse((BENCHMARK_DIRECTORY / "implementations" / f"{module}.py").read_text())
                names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
                names += [
                    node.targets[0].id for node in tree.body if ast.unparse(node).startswith("prepare_")
                ]
                assert function in names


def test_short_mode_keeps_a_peer_in_every_case(run):
    options, groups = run.parse_options(["--short"]), run.make_case_groups("cpu")
    assert set(options.names) < set(run.parse_options([]).names)
    for name in options.names:
        assert all(len(case.implementations.keys() - case.slow_peers) >= 2 for case in groups[name])


def test_summary_compares_with_fastest_peer_and_lists_baseline_separately(run, processes, case):
    seconds = {"ntkcompanion": 2, "slow": 20, "fast": 5, run.BASELINE_LABEL: 3}
    measurements = {label: processes.Measurement(value, 0, np.ones(1)) for label, value in seconds.items()}
    assert run.make_summary_row(case, measurements) == ["Gram", "2,000", "fast", "2.50×", "1.50×"]


@pytest.mark.parametrize("output", [[1, 1.001], [1, np.nan], [1]])
def test_different_output_stops_the_benchmark(run, processes, case, output):
    outputs = {"ntkcompanion": [1, 1], "peer": output}
    measurements = {label: processes.Measurement(1, 0, np.array(value)) for label, value in outputs.items()}
    with pytest.raises(SystemExit, match="Gram: peer's"):
        list(run.iter_detail_rows(case, measurements, RATES))


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["grm"], "unknown names ['grm']"),
        (["--baseline", str(BENCHMARK_DIRECTORY)], "does not contain the package"),
        (["--cpu-time", "--device", "cuda"], "needs --device cpu"),
    ],
)
def test_invalid_options_are_rejected(run, capsys, argv, message):
    with pytest.raises(SystemExit):
        run.parse_options(argv)
    assert message in capsys.readouterr().err


def test_environment_lets_openblas_select_its_kernel(run, processes, monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Nehalem")
    assert "OPENBLAS_CORETYPE" not in processes.make_environment(run.parse_options([]))


@pytest.mark.slow
def test_baseline_is_imported_from_its_checkout_and_short_mode_skips_slow_peers(run, case, tmp_path):
    (tmp_path / "ntkcompanion").mkdir()
    (tmp_path / "ntkcompanion" / "__init__.py").write_text("def ntk(X):\n    return 7 * X\n")
    measurements = run.measure_case(case, run.parse_options(["--short", "--baseline", str(tmp_path)]))
    outputs = {label: measurement.output.item() for label, measurement in measurements.items()}
    assert outputs == {"ntkcompanion": 0.5, run.BASELINE_LABEL: 7}


@pytest.mark.slow
@pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs AVX2")
def test_avx2_mode_selects_avx2_kernels(run, processes):
    environment = processes.make_environment(run.parse_options(["--avx2"]))
    output = subprocess.check_output(
        [sys.executable, BENCHMARK_DIRECTORY / "machine.py", "cpu"], env=environment
    )
    description = json.loads(output)["description"]
    assert "on AVX2" in description
    assert "on haswell" in description
    assert description.count("openblas") == description.count("on Haswell")
