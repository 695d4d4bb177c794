import torch
from torch.testing import assert_close

from ntkcompanion import ntk
from ntkcompanion.datasets import gaussian, sphere
from ntkcompanion.experiments._methods import Sample, fit_kernel_methods
from ntkcompanion.seeding import generator


def test_ridge_selects_mu_per_column_by_validation_error():
    rng, sigmas = generator(0, "tuning"), [0.1, 1.0]
    X = sphere(rng, 80, 3)
    Y = X[:, :1] + gaussian(rng, 80, 2) * X.new_tensor(sigmas)
    sample = Sample(X[:40], Y[:40], X[40:60], Y[40:60], X[60:], Y[60:])
    mus = torch.logspace(-3, 2, 11, dtype=torch.float64)
    fit = fit_kernel_methods(sample, sigmas, mus.tolist(), 0.01, "raskutti")["NTK+ℓ2"]

    H, identity = ntk(sample.X), torch.eye(40, dtype=torch.float64)
    omegas = torch.stack([torch.linalg.solve(H + mu * identity, sample.y) for mu in mus])
    best_indices = (ntk(sample.X_val, sample.X) @ omegas - sample.y_val).square().mean(1).argmin(0)
    assert [choice["mu"] for choice in fit.choices] == mus[best_indices].tolist()
    assert fit.choices[0]["mu"] < fit.choices[1]["mu"]
    assert_close(fit.predictions, ntk(sample.X_test, sample.X) @ omegas[best_indices, :, [0, 1]].T)
