"""Mutation tests: each error, planted alone in a copy of the project, makes a named test fail."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from ntkcompanion._cli.catalog import find_notebooks
from ntkcompanion._utils.files import ROOT_DIRECTORY

# error -> (file, a unit test that fails, a notebook that fails nbval, the original text, the mutated text)
PLANTED = {
    "kernel constant off by 1%": (
        "ntkcompanion/kernels/_shallow.py",
        "kernels/test_shallow.py::test_shallow_kernel_matches_neural_tangents", "start_here",
        "(-2 * math.pi)", "(-2.02 * math.pi)",
    ),
    "ridge penalty doubled": (
        "ntkcompanion/regression/_spectrum.py",
        "regression/test_spectrum.py::test_ridge_matches_sklearn", "figure_3",
        "1 / (values + mu)", "1 / (values + 2 * mu)",
    ),
    "stopping rule without its e": (
        "ntkcompanion/stopping.py",
        "test_stopping.py::test_stopping_time_matches_direct_evaluation_of_rule", "figure_3",
        "(2 * math.e * sigma)", "(2 * sigma)",
    ),
    "(D.19) with the other update's speed": (
        "ntkcompanion/stopping.py",
        "test_stopping.py::test_descent_filter_matches_explicit_iteration", "figure_5",
        "else eigenvalues**2", "else eigenvalues",
    ),
    "RMSprop with ρ = 0.99": (
        "ntkcompanion/networks/mlp/rmsprop.py",
        "networks/mlp/test_rmsprop.py::test_rmsprop_matches_torch_optimizer", "figure_5",
        "1e-3, 0.9, 1e-7", "1e-3, 0.99, 1e-7",
    ),
    "RMSprop's penalty halved": (
        "ntkcompanion/networks/mlp/rmsprop.py",
        "networks/mlp/test_rmsprop.py::test_rmsprop_matches_torch_optimizer", "figure_5",
        "2 * mu / y", "mu / y",
    ),
    "the last active units skipped": (
        "ntkcompanion/networks/mlp/_cpu/loops.py",
        "networks/mlp/test_rmsprop.py::test_rmsprop_matches_torch_optimizer", "figure_5",
        "return min(start + lanes, h.shape[1])", "return start",
    ),
    "a sign in the weight decay": (
        "ntkcompanion/networks/shallow.py",
        "networks/test_shallow.py::test_train_hidden_layer_matches_autograd", "theorem_5_1",
        "1 - eta2 * mu", "1 + eta2 * mu",
    ),
    "wrong weight in the eigenvalue recurrence": (
        "ntkcompanion/harmonics.py",
        "test_harmonics.py::test_ntk_eigenvalues_match_known_values", "lemma_3_1",
        "(k + d - 2) * squares[k + 1]", "(k + d - 1) * squares[k + 1]",
    ),
    "a dropped transpose in the adjoint": (
        "ntkcompanion/networks/implicit/_model.py",
        "networks/implicit/test_model.py::test_implicit_and_explicit_gradients_match_unrolled_autograd",
        "lemma_3_4",
        "mask=Z.sign(),", "mask=Z.sign(), transpose=True,",
    ),
    "H without the square of γ": (
        "ntkcompanion/networks/implicit/_model.py",
        "networks/implicit/test_model.py::test_gram_terms_match_jacobian_products",
        "lemma_3_4",
        "self.feedback_scale**2 * _compute_gram(self.B)", "self.feedback_scale * _compute_gram(self.B)",
    ),
    "a Hermite coefficient's denominator": (
        "ntkcompanion/hermite.py",
        "test_hermite.py::test_relu_coefficients_match_quadrature", "lemma_3_5",
        ".sqrt() / (2 * j - 1)", ".sqrt() / (2 * j + 1)",
    ),
    "a deep kernel without a bias term": (
        "ntkcompanion/kernels/_deep.py",
        "kernels/test_deep.py::test_deep_ntk_matches_neural_tangents", "deep_ntk",
        "cosine) + bias_std * bias_std", "cosine)",
    ),
    "an implicit kernel without the term of A": (
        "ntkcompanion/kernels/_implicit.py",
        "kernels/test_implicit.py::test_implicit_ntk_terms_satisfy_fixed_point_equations", "implicit_ntk",
        '"A": gamma**2 * P', '"A": 0 * P',
    ),
    "an implicit kernel without the term of W": (
        "ntkcompanion/kernels/_implicit.py", None, "implicit_ntk",
        '"W": (T /', '"W": 0 * (T /',
    ),
    "an implicit kernel without the term of u": (
        "ntkcompanion/kernels/_implicit.py", None, "implicit_ntk",
        '"u": K,', '"u": 0 * K,',
    ),
    "an implicit kernel without the term of v": (
        "ntkcompanion/kernels/_implicit.py", None, "implicit_ntk",
        '"v": np.sin(_ANGLES) / (2 * math.pi) + S * cosine,', '"v": 0 * cosine,',
    ),
    "an explorer frame that differs from its static image": (
        "notebooks/start_here.ipynb", None, "start_here",
        "evaluate_target(X) + noise_level * noise", "evaluate_target(X) + min(noise_level, 0.5) * noise",
    ),
    "noise of variance σ, not σ²": (
        "ntkcompanion/experiments/simulated.py",
        "experiments/test_records.py::test_recompute_row_matches_simulated_kernel_record", "figure_3",
        '("train", n, sigma)', '("train", n, sigma**0.5)',
    ),
    "a verdict that ignores its interval": (
        "ntkcompanion/report/_verdicts.py",
        "report/test_verdicts.py::test_add_computes_verdict_for_each_kind", "figure_5",
        "satisfies_all &= all(", "satisfies_all &= any(",
    ),
    "a plot of the wrong column": (
        "notebooks/regularization/figure_3_simulated_tuning.ipynb", None, "figure_3",
        'y=\\"k_star\\"', 'y=\\"error\\"',
    ),
    "μ chosen on the test error": (
        "ntkcompanion/experiments/_methods.py",
        "experiments/test_simulated.py::test_kernel_errors_match_estimators", None,
        "K_val, sample.y_val)", "K_test, sample.y_test)",
    ),
    "ONN+ES never stops": (
        "ntkcompanion/experiments/mnist.py",
        "experiments/test_mnist.py::test_network_errors_select_step_and_mu_by_validation_error", None,
        "validation_error.idxmin()]", "step.idxmax()]",
    ),
    "train_rmse without its root": (
        "ntkcompanion/experiments/mnist.py",
        "experiments/test_mnist.py::test_network_fits_match_sklearn_metrics", None,
        ".mean(1).sqrt()", ".mean(1)",
    ),
    "recompute returns the recorded row": (
        "ntkcompanion/experiments/_row_check.py",
        "experiments/test_records.py::test_recompute_row_reports_mismatch_for_different_seed", None,
        'row, recomputed.to_dict("records")[0],', 'row, row,',
    ),
    "a cache key without the device": (
        "ntkcompanion/sweep/_task_spec.py",
        "sweep/test_run.py::test_cache_key_includes_device_type", None,
        "self.arguments, self.device.type,", "self.arguments,",
    ),
    "a cache key without the libraries": (
        "ntkcompanion/sweep/_code_version.py",
        "sweep/test_run.py::test_cache_key_includes_library_versions", None,
        "[*COMPUTING_LIBRARIES, ", "[",
    ),
    "a cache key without the code": (
        "ntkcompanion/sweep/_code_version.py",
        "sweep/test_run.py::test_cache_key_includes_package_source", None,
        '"ntkcompanion": _hash_package(),', "",
    ),
    "a run replaces any file": (
        "ntkcompanion/_cli/run_directory.py",
        "_cli/test_run_directory.py::test_add_does_not_overwrite_user_file", None,
        "return (name, hash_content(path.read_bytes())) in replaceable", "return True",
    ),
    "rare pixels scaled like any column": (
        "ntkcompanion/estimators/_scaling.py",
        "estimators/test_scaling.py::test_binary_column_range_is_two_standard_deviations", None,
        "4 * p * (1 - p)", "np.ones_like(p)",
    ),
    "imputation with the mean": (
        "ntkcompanion/datasets/tables/_encoding.py",
        "datasets/tables/test_encoding.py::test_input_coder_fits_training_rows_only", None,
        'strategy="median"', 'strategy="mean"',
    ),
    "a conformal quantile without its weights": (
        "ntkcompanion/regression/_posterior.py",
        "regression/test_posterior.py::test_conformal_quantile_uses_sample_weights", None,
        "weights=self.weights, ", "",
    ),
    "the rate's bound one step late": (
        "ntkcompanion/experiments/least_width.py",
        "experiments/test_least_width.py::test_satisfies_rate_applies_bound_without_step_offset", None,
        "alpha * step)", "alpha * (step - 1))",
    ),
}  # fmt: skip


def run_pytest(directory, target):
    """Return pytest's exit code and output for `target`, in a copy of the project."""
    environment = os.environ | {"PYTHONPATH": str(directory)}
    command = [sys.executable, "-B", "-m", "pytest", "-qx", target]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@pytest.fixture(scope="module")
def passed_controls():
    """The targets that have passed without a planted error. Several errors share one."""
    return set()


@pytest.mark.parametrize("error", PLANTED)
def test_original_text_occurs_once(error):
    file, _, _, original, _ = PLANTED[error]
    assert (ROOT_DIRECTORY / file).read_text("utf-8").count(original) == 1


@pytest.mark.parametrize("unit_test", sorted({entry[1] for entry in PLANTED.values()} - {None}))
def test_named_unit_test_exists(unit_test):
    file, name = unit_test.split("::")
    assert f"def {name}(" in (ROOT_DIRECTORY / "tests" / file).read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("error", PLANTED)
def test_planted_error_fails_named_test(error, tmp_path, passed_controls):
    file, unit_test, notebook, original, mutation = PLANTED[error]
    targets = [f"tests/{unit_test}"] if unit_test else []
    if notebook:
        (name,) = (other.name for other in find_notebooks() if other.stem.startswith(notebook))
        targets.append(f"notebooks/{name}.ipynb")
    shutil.copytree(
        ROOT_DIRECTORY,
        tmp_path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".*", "runs", "figures", "site", "node_modules", "__pycache__"),
    )
    for target in set(targets) - passed_controls:
        exit_code, output = run_pytest(tmp_path, target)
        assert exit_code == 0, f"{target} fails without the planted error:\n{output}"
        passed_controls.add(target)

    source = (ROOT_DIRECTORY / file).read_text("utf-8")
    (tmp_path / file).write_text(source.replace(original, mutation), "utf-8")
    for target in targets:
        _, output = run_pytest(tmp_path, target)
        assert re.search(rf"^FAILED {re.escape(target)}\b", output, re.MULTILINE), output
