"""Gao et al.'s Figure 1 for the linearized networks, whose loss curves have a closed form."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from .._utils.devices import Device
from .._utils.linalg import matmul
from .._utils.validation import require_positive
from ..exceptions import DivergenceError
from ..networks.implicit._model import ImplicitNetwork
from ..sweep._cache import Row
from ..sweep._run import make_grid
from .implicit_width import WidthExperiment, compute_common_step_size

_CHECKPOINTS = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500)


@dataclass(frozen=True, kw_only=True)
class LinearizedWidthCurves(WidthExperiment):
    """Loss curves of the networks of `WidthCurves`, linearized at initialization, at several step sizes.

    With the Gram matrix H = H(0) of Gao et al.'s equation (14) held constant, k steps of size α give

        r(k) = (I − αH)ᵏ r(0),    ŷ_test(k) = ŷ_test(0) − α H_test (r(0) + … + r(k − 1))

    Here r = ŷ − y is the training residual, and H_test holds the inner products of the test predictions'
    gradients with the training predictions'. One eigendecomposition of H serves every α and k.

    Parameters
    ----------
    replications, seed, datasets, widths, n, epochs, start, labels, gamma, tolerance
        As in `WidthCurves`. Equal values give the same initial networks.
    steps : sequence of float, default=(0.01, 0.05, 0.25, 1.0, 1.5)
        The multipliers of the base step size; see `step` in `WidthCurves`.
    """

    steps: Sequence[float] = (0.01, 0.05, 0.25, 1.0, 1.5)

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Compute the loss curves on `device`.

        There is a row for each `dataset`, `width`, `replication`, `step` and checkpoint `epoch`: 0, 1, 2, 5,
        10, 20, 50, 100, 200, 500 and the last. `train_loss` and `test_loss` are the means of ½(ŷ − y)² from
        the network's own initial predictions. `expected_train_loss` and `expected_test_loss` are their
        expected values over the signs of u and v in ŷ(0), with H and H_test held fixed.
        """
        for step in self.steps:
            require_positive(step=step)
        return self._sweep_networks(device)

    def _compute_curves(self, network: ImplicitNetwork, dataset: str) -> list[Row]:
        X, y = self._load_split(dataset, "train", network.A.device)
        X_test, y_test = self._load_split(dataset, "test", network.A.device)
        state, targets = network.linearize(torch.cat([X, X_test])), torch.cat([y, y_test])
        terms = state.compute_gram_terms()
        H, H_test = (terms["A"] + terms["W"] + terms["u"] + terms["v"])[:, : self.n].split(self.n)
        eigenvalues, eigenvectors = torch.linalg.eigh(H)

        alphas = eigenvalues.new_tensor(self.steps) * compute_common_step_size(X, dataset, self.start)
        if alphas.max() * eigenvalues[-1] >= 2:
            raise DivergenceError(
                f"step={max(self.steps):g} gives alpha={alphas.max():.3g}, above the stable limit "
                f"2/λmax(H)={2 / eigenvalues[-1]:.3g} at width {len(network.A)}; reduce steps"
            )
        epochs = [epoch for epoch in _CHECKPOINTS if epoch < self.epochs] + [self.epochs]
        filters = _compute_filters(eigenvalues, alphas, epochs)

        # The entries of u and v are independent, with mean 0 and one magnitude, so E ŷ(0)ŷ(0)ᵀ ∝ ZZᵀ + ΦΦᵀ.
        covariance = network.u[0].square() * (terms["u"] + terms["v"])
        residuals = state.prediction - targets
        moments = {"": residuals.outer(residuals), "expected_": covariance + targets.outer(targets)}
        rows = pd.DataFrame(make_grid(step=self.steps, epoch=epochs))
        for prefix, second_moments in moments.items():
            losses = _compute_losses(second_moments, eigenvalues, eigenvectors, H_test, filters)
            rows[[f"{prefix}train_loss", f"{prefix}test_loss"]] = losses.cpu().numpy()
        return rows.to_dict("records")


def _compute_filters(eigenvalues: Tensor, alphas: Tensor, epochs: list[int]) -> Tensor:
    """Return α(1 + (1 − αλ) + … + (1 − αλ)ᵏ⁻¹), with a row for each (α, k) and a column for each λ."""
    filters, checkpoints = alphas.new_zeros(len(alphas), len(eigenvalues)), []
    for epoch in range(epochs[-1] + 1):
        if epoch in epochs:
            checkpoints.append(filters)
        filters = filters + alphas[:, None] * (1 - eigenvalues * filters)
    return torch.stack(checkpoints, dim=1).flatten(0, 1)


def _compute_losses(
    second_moments: Tensor, eigenvalues: Tensor, eigenvectors: Tensor, H_test: Tensor, filters: Tensor
) -> Tensor:
    """Return the training and test losses, (len(filters), 2), given E rrᵀ of the initial residuals r.

    `second_moments` is (2n, 2n), with the n training inputs first.
    """
    n = len(eigenvalues)
    train_moments, cross_moments = matmul(second_moments[:, :n], eigenvectors).split(n)
    train_moments = matmul(eigenvectors.T, train_moments)
    test_basis = matmul(H_test, eigenvectors)
    train_sums = (1 - eigenvalues * filters).square() @ train_moments.diagonal()
    test_sums = (
        second_moments.diagonal()[n:].sum()
        - 2 * filters @ (test_basis * cross_moments).sum(0)
        + (filters @ (matmul(test_basis.T, test_basis) * train_moments) * filters).sum(1)
    )
    return torch.stack([train_sums, test_sums], dim=1) / (2 * n)
