"""The inputs of the benchmark cases, as arrays and scalars that every implementation receives."""

from itertools import islice

import numpy as np
import torch

from ntkcompanion import ntk
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.experiments.mnist import load_digits
from ntkcompanion.experiments.simulated import draw_sample
from ntkcompanion.networks import draw_glorot_weights
from ntkcompanion.networks.mlp.rmsprop import iter_shuffled_batches
from ntkcompanion.seeding import generator


def make_rmsprop_inputs(X, y, mus, copies, steps, batch, width=500, key=(0,)):
    """Return shared weights and batch indices for training `copies` networks for each of `mus`."""
    weights = draw_glorot_weights([X.shape[1], width, width, 1], [key], torch.device("cpu"))
    rows = generator(0, "rows").integers(len(X), size=(steps, batch))
    layers = {f"W{layer}": W[0].float() for layer, W in enumerate(weights)}
    return {
        "X": X.float(),
        "y": y.float(),
        "mus": mus,
        "copies": copies,
        "steps": steps,
        "rows": rows,
        **layers,
    }


def make_simulated_inputs(copies, steps):
    """Return the inputs of the first round of Figure 1's search for μ."""
    return make_rmsprop_inputs(*draw_sample("f2", 0.3)[:2], [0, 0.1, 0.5, 2.2, 10], copies, steps, batch=0)


def make_mnist_inputs(copies, steps):
    digits = load_digits()
    return make_rmsprop_inputs(digits.X, digits.draw_noisy_labels(1.0)[0], [0, 100], copies, steps, batch=32)


def make_estimator_inputs(X, y, width, steps, batch=0):
    """Return the inputs for `steps` steps with the initial weights and the batches of `NetworkRegressor`."""
    key = (0, "NetworkRegressor")
    inputs = make_rmsprop_inputs(X, y, [0.2], 1, steps, batch, width, key)
    if batch:
        batches = iter_shuffled_batches(len(X), batch, [key], torch.device("cpu"))
        inputs["rows"] = torch.cat(list(islice(batches, steps)))
    return inputs


def make_point_estimator_inputs(n, d, width, steps, target_count=1):
    """Return `n` points on a sphere, with `target_count` columns of random labels ±1."""
    rng = generator(0, "points")
    X, y = sphere(rng, n, d), gaussian(rng, n, target_count).sign().squeeze(1)
    return make_estimator_inputs(X, y, width, steps)


def make_image_estimator_inputs(n, width, steps, batch):
    digits = load_digits(n)
    return make_estimator_inputs(digits.X, digits.draw_noisy_labels(1.0)[0], width, steps, batch)


def make_ridge_inputs():
    digits = load_digits(3000)
    pairs = [
        digits.draw_noisy_labels(sigma, replication)
        for sigma in np.linspace(0, 1.5, 7)
        for replication in range(100)
    ]
    Y, Y_val = (torch.stack(columns, dim=1) for columns in zip(*pairs, strict=True))
    return {
        "K": ntk(torch.cat([digits.X, digits.X_val])),
        "Y": torch.cat([Y, Y_val]),
        "n": 3000,
        "mus": np.arange(1.0, 101),
    }


def make_sphere_inputs(n, d, **extra_inputs):
    rng = generator(0, "points")
    return {"X": sphere(rng, n, d), "y": gaussian(rng, n).sign(), **extra_inputs}


def make_implicit_inputs(n, d, m, **extra_inputs):
    rng = generator(0, "implicit")
    u, v = gaussian(rng, 2, m).sign() / m**0.5
    return make_sphere_inputs(
        n, d, W=gaussian(rng, m, d), A=gaussian(rng, m, m), u=u, v=v, gamma=0.1, **extra_inputs
    )


def make_shallow_inputs(m):
    rng = generator(0, "shallow")
    return make_sphere_inputs(
        50, 3, W=gaussian(rng, 3, m), a=gaussian(rng, m).sign(), eta=0.05, mu=1.0, steps=200
    )


def make_model_inputs(architecture, n, output_count, **extra_inputs):
    """Return `n` MNIST images, and the arguments of `make_model`."""
    return {"X": load_digits(n).X, "architecture": architecture, "output_count": output_count, **extra_inputs}


def make_table_inputs(n, d):
    """Return `n` rows for an RBF kernel. scikit-learn would call the NTK once for each pair of rows."""
    rng = generator(0, "table")
    X = gaussian(rng, n + 2000, d)
    y = X[:, 0].abs() + X[:, 1] * X[:, 2] + 0.5 * gaussian(rng, n + 2000)
    return {"X": X[:n], "y": y[:n], "X_test": X[n:], "y_test": y[n:], "gamma": 0.3 / d}
