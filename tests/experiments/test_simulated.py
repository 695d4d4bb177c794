"""The simulated experiments, against the estimators and direct linear solves."""

import numpy as np
import pytest

from ntkcompanion import NTKEarlyStopping, NTKRidge, ntk
from ntkcompanion._utils.settings import Settings, use_settings
from ntkcompanion.experiments import simulated

SMALL_NETWORK = {"hidden": [12, 12], "steps": 40}


def test_kernel_errors_match_estimators():
    table = (
        simulated.KernelErrors(replications=[7])
        .run()
        .query("target == 'f2' and sigma == 0.3")
        .set_index("method")
    )
    X, y, X_val, y_val, X_test, y_test = (tensor.numpy() for tensor in simulated.draw_sample("f2", 0.3, 7))
    assert y_test == pytest.approx((X_test**2).sum(1))
    models = {
        "NTK": NTKRidge(0, standardize=False).fit(X, y),
        "NTK+ES": NTKEarlyStopping(0.3, eta=0.01, update="D.19", standardize=False).fit(X, y),
        "NTK+ℓ2": NTKRidge(simulated.KERNEL_MUS, standardize=False).fit(X, y, X_val=X_val, y_val=y_val),
    }
    for method, model in models.items():
        assert table.error[method] == pytest.approx(np.mean((model.predict(X_test) - y_test) ** 2))
    assert (table.mu["NTK+ℓ2"], table.k_star["NTK+ES"]) == (models["NTK+ℓ2"].mu_, models["NTK+ES"].steps_)


def test_cache_is_invalidated_when_target_input_file_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "from_file.py").write_text("def f(X): return float(open('scale').read()) * X[:, 0] ** 2")
    experiment, errors = simulated.KernelErrors(targets=["from_file:f"], sigmas=[0.01], replications=1), []
    for scale in ("1", "100"):
        (tmp_path / "scale").write_text(scale)
        with use_settings(Settings(store=tmp_path / "store")):
            errors.append(experiment.run().error.min())
    assert errors[1] > 1000 * errors[0]


def test_unstable_step_size_is_reduced_at_constant_training_time():
    errors = [
        simulated.KernelErrors(targets=["f2"], sigmas=[0.1], replications=1, eta=eta)
        .run()
        .set_index("method")
        .loc["NTK+ES"]
        for eta in (0.01, 0.16)
    ]
    assert errors[1].eta in (0.01, 0.005)
    assert errors[1].error == pytest.approx(errors[0].error, rel=1e-3)


def test_kernel_errors_select_mu_by_validation_error():
    """With noisy validation labels, the validation and test errors often have different minimizers μ."""
    experiment = simulated.KernelErrors(targets=["f2"], sigmas=[0.5], replications=4, noisy_validation=True)
    for row in experiment.run().query("method == 'NTK+ℓ2'").itertuples():
        sample = simulated.draw_sample("f2", 0.5, row.replication, noisy_validation=True)
        H, K_val = ntk(sample.X).numpy(), ntk(sample.X_val, sample.X).numpy()
        fits = {mu: K_val @ np.linalg.solve(H + mu * np.eye(100), sample.y.numpy()) for mu in experiment.mus}
        assert row.mu == min(fits, key=lambda mu: np.mean((fits[mu] - sample.y_val.numpy()) ** 2))


def test_network_errors_select_mu_by_validation_error():
    options = {
        "targets": ["f2"],
        "sigmas": [0.3],
        "replications": 2,
        "mus": [0.1, 1, 5, 20, 99],
        **SMALL_NETWORK,
    }
    all_fits = simulated.NetworkErrors(**options, search="exhaustive", every_fit=True).run().query("mu > 0")
    selected = simulated.NetworkErrors(**options, search="exhaustive").run().query("mu > 0")
    assert len(all_fits) == 10
    assert (
        selected.validation_error.tolist() == all_fits.groupby("replication").validation_error.min().tolist()
    )
