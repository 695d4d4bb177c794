"""Objects pickled by earlier releases load and reproduce their stored outputs."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.base import clone

import ntkcompanion
from ntkcompanion import InputError, ntk
from ntkcompanion._migrations import MOVED_NAMES, REMOVED_MODULES

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

FIXTURE_DIRECTORY = Path(__file__).with_name("stored_estimators")
CASES = {}
for path in sorted(FIXTURE_DIRECTORY.glob("*.npz")):
    with np.load(path) as archive:
        for key, array in archive.items():
            case, name = key.split("/")
            CASES.setdefault(f"{path.stem}-{case}", {})[name] = array
NETWORK_CASES = [case for case in CASES if "forward" in CASES[case]]
FITTED_CASES = [case for case in CASES if "predict" in CASES[case]]


def load_estimator(case):
    return pickle.loads(CASES[case]["pickle"].tobytes())


def test_fixtures_cover_both_releases():
    assert {case.split("-")[0] for case in FITTED_CASES} >= {"0.1.0", "0.3.0"}
    assert {case.split("-")[0] for case in NETWORK_CASES} >= {"0.1.0", "0.3.0"}


@pytest.mark.parametrize("case", FITTED_CASES)
def test_unpickled_estimator_reproduces_outputs(case):
    expected = CASES[case]
    loaded = load_estimator(case)
    for model in (loaded, pickle.loads(pickle.dumps(loaded))):
        for method in expected.keys() & {"predict", "decision_function", "predict_interval"}:
            actual = getattr(model, method)(expected["X"])
            if expected[method].dtype.kind == "f":
                assert_allclose(actual, expected[method], rtol=1e-6, atol=1e-8, strict=True)
            else:
                assert actual.tolist() == expected[method].tolist()
        if "std" in expected:
            assert_allclose(model.predict(expected["X"], return_std=True)[1], expected["std"], rtol=1e-6)


@pytest.mark.parametrize("case", NETWORK_CASES)
def test_unpickled_implicit_network_reproduces_outputs(case):
    expected = CASES[case]
    network = torch.load(io.BytesIO(expected["pickle"].tobytes()), weights_only=False)
    assert_allclose(network(expected["X"]).detach(), expected["forward"], rtol=1e-8)
    assert_allclose(network.linearize(expected["X"]).prediction, expected["forward"], rtol=1e-8)


@pytest.mark.parametrize("case", [case for case in CASES if case not in NETWORK_CASES])
def test_unpickled_estimator_supports_clone_and_refit(case):
    X = np.random.default_rng(0).normal(size=(20, 3))
    inputs, targets = ntk(X) if "precomputed" in case else X, np.sign(X[:, 0])
    model = load_estimator(case)
    assert_allclose(
        clone(model).fit(inputs, targets).predict(inputs), model.fit(inputs, targets).predict(inputs)
    )


def test_ridge_from_0_1_refits_without_standardization():
    X = np.random.default_rng(0).normal(size=(20, 3))
    expected = np.linalg.solve(ntk(X) + 0.3 * np.eye(20), X[:, 0])
    assert_allclose(load_estimator("0.1.0-ridge_unfitted").fit(X, X[:, 0]).dual_coef_, expected)


def test_ridge_from_0_1_rejects_predict_interval():
    with pytest.raises(InputError, match=r"0\.1\.0 did not store; refit"):
        load_estimator("0.1.0-ridge").predict_interval(np.ones((1, 3)))


def test_unpickling_resolves_removed_module_before_package_import():
    program = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    stored = CASES["0.1.0-ridge_deep_ntk"]["pickle"].tobytes()
    result = subprocess.run([sys.executable, "-c", program], input=stored, capture_output=True)
    assert result.stdout.strip() == b"NTKRidge", result.stderr


def test_moved_names_resolve_as_first_import():
    program = """
import pickle, sys
for path in sys.argv[1:]:
    for module in [module for module in sys.modules if module.startswith("ntkcompanion")]:
        del sys.modules[module]
    module, name = path.split(":")
    pickle.loads(f"cntkcompanion.{module}\\n{name}\\n.".encode())  # the GLOBAL and STOP opcodes
"""
    result = subprocess.run([sys.executable, "-c", program, *MOVED_NAMES], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("module", sorted(REMOVED_MODULES))
def test_removed_module_does_not_shadow_source_file(module):
    path = Path(ntkcompanion.__file__).parent.joinpath(*module.split("."))
    assert not path.with_suffix(".py").exists()
    assert not (path / "__init__.py").exists()
