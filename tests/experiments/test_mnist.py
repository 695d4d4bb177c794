"""The MNIST data and experiments, against the estimators and scikit-learn's metrics."""

import gzip

import numpy as np
import pytest
import torch
from sklearn.metrics import mean_squared_error, root_mean_squared_error, zero_one_loss
from sklearn.preprocessing import normalize

from ntkcompanion import NTKEarlyStopping, NTKRidge, ntk
from ntkcompanion.datasets import load_images
from ntkcompanion.datasets.images import Subset, extract_subset
from ntkcompanion.exceptions import InputError
from ntkcompanion.experiments import mnist
from ntkcompanion.experiments._methods import initialize_networks

SMALL_NETWORK = {"hidden": [12, 12], "steps": 40}


@pytest.mark.parametrize(
    ("split", "image_count", "positive_count", "pixel_sum"),
    [("train", 11_272, 5851, 315_176_502), ("test", 1866, 974, 53_366_240)],
)
def test_mnist_subset_has_expected_counts_and_pixel_sum(split, image_count, positive_count, pixel_sum):
    X, y = load_images("mnist_5_8", split)
    assert (X.shape, (y == 1).sum(), (y == -1).sum()) == (
        (image_count, 784),
        positive_count,
        image_count - positive_count,
    )
    assert (X * 255).round().sum() == pixel_sum


def test_extract_subset_reads_plain_and_gzipped_idx_files(tmp_path):
    labels, images = np.array([3, 1, 0, 1, 1, 0], "u1"), np.arange(24, dtype="u1").reshape(6, 2, 2)
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        (tmp_path / f"train-{name}-ubyte").write_bytes(content)
        (tmp_path / f"t10k-{name}-ubyte.gz").write_bytes(gzip.compress(content))
    subset = extract_subset(Subset(0, 1, 2), tmp_path)
    for split in ("train", "test"):
        assert subset[f"{split}_labels"].tolist() == [1, 0, 1, 0]
        assert subset[f"{split}_images"][:, 0].tolist() == [4, 8, 12, 20]


def test_load_digits_partitions_training_images():
    digits = mnist.load_digits()
    assert torch.equal(torch.cat([digits.X, digits.X_val]), load_images("mnist_5_8", "train")[0])


def test_load_digits_unit_norm_matches_sklearn_normalize():
    unscaled, scaled = mnist.load_digits(50), mnist.load_digits(50, unit_norm=True)
    for name in ("X", "X_val", "X_test"):
        assert getattr(scaled, name).numpy() == pytest.approx(normalize(getattr(unscaled, name).numpy()))


def test_run_rejects_raw_pixels_with_unit_norm():
    with pytest.raises(InputError, match="at most one"):
        mnist.KernelErrors(n=50, raw_pixels=True, unit_norm=True).run()


@pytest.mark.parametrize(
    ("scale", "transform"), [("unit_norm", normalize), ("raw_pixels", lambda images: 255 * images)]
)
def test_pixel_scaling_applies_to_kernels_and_networks(scale, transform):
    digits, options = mnist.load_digits(100), {"n": 100, "sigmas": [1.0], "replications": 1, scale: True}
    X = transform(digits.X.numpy())
    X_test = transform(digits.X_test.numpy())
    (y, _) = digits.draw_noisy_labels(1.0)

    ridge = mnist.KernelErrors(**options, mus=[3.0]).run().set_index("method").loc["NTK+ℓ2"]
    outputs = ntk(X_test, X) @ np.linalg.solve(ntk(X) + 3 * np.eye(100), y.numpy())
    assert ridge.error == pytest.approx(100 * zero_one_loss(digits.y_test, np.sign(outputs)))

    fits = mnist.NetworkFits(**options, mus=[2], **SMALL_NETWORK).run()
    _, fingerprints = initialize_networks(
        SMALL_NETWORK["hidden"], [(0, "mnist", 0)], torch.tensor(X), y[None], 2.0, 32
    )
    assert fits.fingerprint.tolist() == pytest.approx(fingerprints)


def test_kernel_errors_match_estimators():
    table = (
        mnist.KernelErrors(n=200, sigmas=[0.0, 1.0], replications=[3]).run().set_index(["sigma", "method"])
    )
    digits = mnist.load_digits(200)
    y, y_val = digits.draw_noisy_labels(1.0, 3)
    stopping = NTKEarlyStopping(
        1.0, eta=1e-4, update="D.19", kernel=lambda X, Z: ntk(X, Z) / 784, standardize=False
    )
    models = {
        "NTK": NTKRidge(0, standardize=False).fit(digits.X, y),
        "NTK+ES": stopping.fit(digits.X, y),
        "NTK+ℓ2": NTKRidge(mnist.KERNEL_MUS, standardize=False).fit(
            digits.X, y, X_val=digits.X_val, y_val=y_val
        ),
    }
    for method, model in models.items():
        is_misclassified = np.sign(model.predict(digits.X_test)) != digits.y_test.numpy()
        assert table.error[1.0, method] == pytest.approx(100 * is_misclassified.mean())
    assert (0.0, "NTK+ES") not in table.index


def test_network_fits_match_sklearn_metrics():
    (row,) = (
        mnist.NetworkFits(sigmas=[1.0], mus=[2], replications=[3], n=100, **SMALL_NETWORK).run().itertuples()
    )
    digits = mnist.load_digits(100)
    y, y_val = digits.draw_noisy_labels(1.0, 3)
    trainer, _ = initialize_networks(SMALL_NETWORK["hidden"], [(0, "mnist", 3)], digits.X, y[None], 2.0, 32)
    network = trainer.train_to_step(SMALL_NETWORK["steps"])
    assert row.train_rmse == pytest.approx(root_mean_squared_error(y, network(digits.X)[0]), rel=1e-4)
    assert row.validation_error == pytest.approx(
        mean_squared_error(y_val, network(digits.X_val)[0]), rel=1e-4
    )
    assert row.error == pytest.approx(100 * zero_one_loss(digits.y_test, network(digits.X_test)[0].sign()))


def test_network_errors_select_step_and_mu_by_validation_error():
    options = {"sigmas": [1.0], "n": 100, "hidden": [12, 12], "steps": 400}
    table = mnist.NetworkErrors(**options, mus=[1, 5000], replications=3, tuning_replications=2).run()
    assert table.pivot(index="replication", columns="method", values="error").shape == (3, 3)
    curves = mnist.NetworkFits(**options, mus=[0], replications=3, curves=True).run()
    stopped = table.query("method == 'ONN+ES'")
    assert stopped.validation_error.tolist() == curves.groupby("replication").validation_error.min().tolist()
    assert stopped.step.max() < 400
    tuning = (
        mnist.NetworkFits(**options, mus=[1, 5000], replications=2)
        .run()
        .groupby("mu")
        .validation_error.mean()
    )
    assert set(table.query("method == 'ONN+ℓ2'").mu) == {tuning.idxmin()}
