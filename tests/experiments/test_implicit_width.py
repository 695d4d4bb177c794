"""The experiment of Gao et al.'s Figure 1."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

from ntkcompanion import ImplicitNetwork
from ntkcompanion.experiments import WidthCurves
from ntkcompanion.experiments.implicit_width import compute_common_step_size, load_normalized_images
from ntkcompanion.networks import compute_max_step_size
from ntkcompanion.seeding import generator

SMALL_EXPERIMENT = WidthCurves(widths=[12, 30], replications=2, n=10, epochs=8, tolerance=1e-10)


def test_load_normalized_images_returns_balanced_unit_norm_rows():
    X, y = load_normalized_images("fashion_mnist_0_1", "test", 1000)
    assert X.shape == (1000, 784) and y.sum() == 0
    torch.testing.assert_close(X.norm(dim=1), y.abs())
    for n in (11, 1002):
        with pytest.raises(ValueError, match="n must be even and at most 1,000"):
            load_normalized_images("mnist_0_1", "train", n)


def test_common_step_size_is_half_of_wide_network_stability_limit():
    X, _ = load_normalized_images("mnist_0_1", "train", 10)
    limit = compute_max_step_size(ImplicitNetwork(784, 1500, start="published").linearize(X))
    assert compute_common_step_size(X) == pytest.approx(limit / 2, rel=0.15)


def test_width_curves_match_single_task_run_and_torch_sgd():
    curves = SMALL_EXPERIMENT.run()
    assert len(curves) == 2 * 2 * 2 * 5 and (curves.groupby("dataset").alpha.nunique() == 1).all()
    subset = replace(SMALL_EXPERIMENT, datasets=["mnist_0_1"], widths=[30], replications=[1]).run()
    pd.testing.assert_frame_equal(curves.merge(subset), subset)

    (X, y), (X_test, y_test) = (load_normalized_images("mnist_0_1", split, 10) for split in ("train", "test"))
    network = ImplicitNetwork(
        784, 30, start="published", seed=generator(0, "implicit width", "mnist_0_1", 30, 1)
    )
    last_row = subset.iloc[-1]
    optimizer = torch.optim.SGD(network.parameters(), lr=last_row.alpha)
    for _ in range(8):
        optimizer.zero_grad()
        ((network(X) - y).square().sum() / 2).backward()
        optimizer.step()
    assert last_row.train_loss == pytest.approx((network(X) - y).square().mean().item() / 2)
    assert last_row.test_loss == pytest.approx((network(X_test) - y_test).square().mean().item() / 2)
    assert last_row.test_error == (network(X_test) * y_test < 0).sum().item() / 10
    assert last_row.operator_norm == pytest.approx(
        0.1 * torch.linalg.matrix_norm(network.A, 2).item() / 30**0.5
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_default_tolerance_matches_float64_curves(device):
    actual = replace(SMALL_EXPERIMENT, tolerance=WidthCurves().tolerance).run(device)
    pd.testing.assert_frame_equal(actual, SMALL_EXPERIMENT.run(), rtol=1e-4)


def test_run_submits_by_descending_width_and_preserves_row_order(monkeypatch):
    submitted_widths = []

    def run_tasks_stub(work, tasks, device, settings):
        submitted_widths.extend(task["width"] for task in tasks)
        return pd.DataFrame([task | {"epoch": epoch} for task in tasks for epoch in range(30)])

    monkeypatch.setattr("ntkcompanion.experiments.implicit_width.run_tasks", run_tasks_stub)
    curves = WidthCurves(widths=[20, 30, 10], replications=1).run()
    assert submitted_widths == [30, 30, 20, 20, 10, 10]
    assert curves.epoch.tolist() == list(range(30)) * 6
    assert curves.width[::30].tolist() == [20, 30, 10] * 2
    assert curves.dataset.unique().tolist() == list(WidthCurves.datasets)


def test_fan_in_training_matches_unrolled_network_with_sgd():
    experiment = replace(SMALL_EXPERIMENT, datasets=["mnist_0_1"], widths=[30], replications=1)
    last_row = replace(experiment, start="fan_in", labels=(0, 1)).run().iloc[-1]

    X, signs = load_normalized_images("mnist_0_1", "train", 10)
    y = (signs + 1) / 2
    network = ImplicitNetwork(
        784, 30, start="fan_in", seed=generator(0, "implicit width", "mnist_0_1", 30, 0)
    )
    assert network.W.std().item() == pytest.approx(784**-0.5, rel=0.02)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.25)
    for _ in range(9):
        Phi = Z = (X @ network.W.T).relu()
        for _ in range(30):
            Z = (0.1 * Z @ network.A.T / 30**0.5 + Phi).relu()
        loss = (Z @ network.u + Phi @ network.v - y).square().mean() / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert last_row.train_loss == pytest.approx(loss.item())
