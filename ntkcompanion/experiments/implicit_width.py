"""Gao et al.'s Figure 1: implicit networks of several widths, trained on binary image classification."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .._utils.devices import Device, choose_device
from .._utils.files import DATA_DIRECTORY
from .._utils.linalg import compute_operator_norm
from .._utils.validation import require_count, require_positive
from ..datasets.images import load_images
from ..exceptions import InputError
from ..kernels._shallow import ntk, relu_covariance
from ..networks.implicit._model import ImplicitNetwork
from ..networks.implicit.training import run_gradient_descent
from ..seeding import generator
from ..sweep._cache import Row
from ..sweep._run import Replications, get_replication_indices, make_grid, run_tasks
from ._experiment import Experiment

# Learning rates on half the mean squared error for start="fan_in", by dataset. They are calibrated so that a
# linearized network best fits the paper's curves. Any other dataset uses the minimum.
FAN_IN_RATES = {"mnist_0_1": 0.25, "fashion_mnist_0_1": 0.05, "cifar_10_0_1": 0.04}


def load_published_curves() -> pd.DataFrame:
    """Return the `train_loss` and `test_loss` of the paper's Figure 1, by `dataset`, `width` and `epoch`.

    The figure's logarithm is interpreted as the natural logarithm.
    """
    curves = pd.read_csv(DATA_DIRECTORY / "gao_figure_1.csv")
    return curves.assign(train_loss=np.exp(curves.log_train_loss), test_loss=np.exp(curves.log_test_loss))


def load_normalized_images(dataset: str, split: str, n: int, device: Device = "cpu") -> tuple[Tensor, Tensor]:
    """Return the first `n`/2 images of each class in `split` of `dataset`, and their labels.

    The images, (n, pixel_count), have unit norm. The labels, (n,), are ±1.
    """
    require_count(2, n=n)
    X, y = load_images(dataset, split)
    negative, positive = (y == -1).nonzero().flatten(), (y == 1).nonzero().flatten()
    max_n = 2 * min(len(negative), len(positive))
    if n % 2 or n > max_n:
        raise InputError(f"n must be even and at most {max_n:,} for dataset={dataset!r}, not {n}")
    indices = torch.cat([negative[: n // 2], positive[: n // 2]])
    X = X[indices] / X[indices].norm(dim=1, keepdim=True)
    return X.to(choose_device(device)), y[indices].to(choose_device(device))


def compute_common_step_size(X: Tensor, dataset: str = "", start: str = "published") -> float:
    """Return the step size on ½‖ŷ − y‖² for networks of every width, given images `X`, (n, d), of `dataset`.

    For `start="fan_in"` it is `FAN_IN_RATES[dataset]`/n. Otherwise it is 1/λmax of 2(G∞ + NTK), which is the
    limit of H(0) for large m and small γ when u and v are initialized to ±1.
    """
    if start == "fan_in":
        return FAN_IN_RATES.get(dataset.removesuffix("_random"), min(FAN_IN_RATES.values())) / len(X)
    return 1 / torch.linalg.eigvalsh(2 * (relu_covariance(X) + ntk(X)))[-1].item()


@dataclass(frozen=True, kw_only=True)
class WidthExperiment(Experiment):
    """Base class of the experiments on Figure 1's networks and data. `WidthCurves` documents the fields."""

    datasets: Sequence[str] = ("mnist_0_1", "fashion_mnist_0_1")
    widths: Sequence[int] = (500, 1000, 2000, 4000)
    replications: Replications = 5
    n: int = 1000
    epochs: int = 1000
    start: str = "published"
    labels: Sequence[float] = (-1.0, 1.0)
    gamma: float = 0.1
    tolerance: float = 1e-5

    @abstractmethod
    def _compute_curves(self, network: ImplicitNetwork, dataset: str) -> list[Row]:
        """Return the rows of the initialized `network` on `dataset`."""

    def _sweep_networks(self, device: Device) -> pd.DataFrame:
        """Return the rows of `_compute_curves` for each dataset, width and replication."""
        require_count(epochs=self.epochs)
        if len(set(self.labels)) != 2 or len(self.labels) != 2:
            raise InputError(f"labels must contain exactly two distinct numbers, not {self.labels}")
        for dataset in self.datasets:  # raise for a missing dataset before any network is trained
            load_normalized_images(dataset, "test", self.n)
        replications = get_replication_indices(self.replications)
        tasks = make_grid(dataset=self.datasets, width=self.widths, replication=replications)
        settings = {"experiment": self._clear_fields("datasets", "widths", "replications")}
        widest_first = sorted(tasks, key=lambda task: -task["width"])  # balances the workers' load
        curves = run_tasks(_run_network_tasks, widest_first, device, settings)
        return pd.DataFrame(tasks).drop_duplicates().merge(curves)  # restores the order of `tasks`

    def _load_split(self, dataset: str, split: str, device: Device) -> tuple[Tensor, Tensor]:
        """Return the images of `split`, (n, d), and their `labels`, (n,)."""
        X, signs = load_normalized_images(dataset, split, self.n, device)
        low, high = self.labels
        return X, (low + high) / 2 + (high - low) / 2 * signs

    def _make_network(self, device: Device, dataset: str, width: int, replication: int) -> ImplicitNetwork:
        return ImplicitNetwork(
            load_normalized_images(dataset, "train", 2)[0].shape[1],
            width,
            gamma=self.gamma,
            start=self.start,
            seed=generator(self.seed, "implicit width", dataset, width, replication),
            tolerance=self.tolerance,
            device=device,
        ).requires_grad_(False)


def _run_network_tasks(
    tasks: list[Row], device: torch.device, *, experiment: WidthExperiment
) -> list[list[Row]]:
    return [
        experiment._compute_curves(experiment._make_network(device, **task), task["dataset"])
        for task in tasks
    ]


@dataclass(frozen=True, kw_only=True)
class WidthCurves(WidthExperiment):
    """Loss curves of implicit networks of several widths under full-batch gradient descent.

    This is the experiment of Gao et al.'s Figure 1. Each network minimizes ½‖ŷ − y‖², and every width uses
    the same step size α.

    Parameters
    ----------
    replications : int or sequence of int, default=5
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    datasets : sequence of str, default=("mnist_0_1", "fashion_mnist_0_1")
        Names of two-class image subsets, as accepted by `ntkcompanion.datasets.load_images`.
    widths : sequence of int, default=(500, 1000, 2000, 4000)
        The network widths m.
    n : int, default=1000
        The number of training images, and of test images. It must be even. Images are scaled to unit norm.
    epochs : int, default=1000
        The number of gradient descent steps.
    start : str, default="published"
        The initialization; see `ntkcompanion.ImplicitNetwork`.
    labels : pair of float, default=(-1.0, 1.0)
        The regression targets of the two classes.
    gamma : float, default=0.1
        The feedback scale γ in z = relu(γAz/√m + φ).
    tolerance : float, default=1e-5
        The relative tolerance of the fixed-point solver. From 1e-6 upward, the m × m products run in
        float32. The weights stay in float64, because a wide network's late updates of A are about as small
        as the spacing of float32, and would be lost to rounding.
    step : float, default=1.0
        A multiplier of the base step size, which is 1/λmax(2(G∞ + NTK)) on the training images. For
        `start="fan_in"` the base is the dataset's calibrated learning rate, divided by `n`.

    Examples
    --------
    >>> from ntkcompanion.experiments import WidthCurves
    >>> experiment = WidthCurves(datasets=["mnist_0_1"], widths=[20], replications=1, n=10, epochs=5)
    >>> print(experiment.run()[["epoch", "train_loss"]].round(2))
       epoch  train_loss
    0      0        0.40
    1      1        0.28
    2      2        0.21
    3      5        0.11
    """

    step: float = 1.0

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Train a network for each dataset, width and replication.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device to compute on: "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        pandas.DataFrame
            A row for each `dataset`, `width`, `replication` and checkpoint `epoch`: 0, 1, 2, 5, 10, 20, 30,
            70, every 50th and the last. The other columns are:

            - `alpha`: the step size α.
            - `train_loss`, `test_loss`: the means of ½(ŷ − y)².
            - `test_error`: the fraction of test predictions that are nearer to the other class's label.
            - `operator_norm`: γ‖A‖/√m.
        """
        require_positive(step=self.step)
        return self._sweep_networks(device)

    def _compute_curves(self, network: ImplicitNetwork, dataset: str) -> list[Row]:
        X, y = self._load_split(dataset, "train", network.A.device)
        X_test, y_test = self._load_split(dataset, "test", network.A.device)
        midpoint = sum(self.labels) / 2
        alpha = self.step * compute_common_step_size(X, dataset, self.start)
        checkpoints = {1, 2, 5, 10, 20, 30, 70, *range(0, self.epochs, 50), self.epochs}
        rows = []
        for epoch, state in enumerate(run_gradient_descent(network, X, y, alpha, self.epochs)):
            if epoch in checkpoints:
                test_predictions = network(X_test)
                is_misclassified = (test_predictions - midpoint) * (y_test - midpoint) <= 0
                rows.append(
                    {
                        "epoch": epoch,
                        "alpha": alpha,
                        "train_loss": (state.prediction - y).square().mean().item() / 2,
                        "test_loss": (test_predictions - y_test).square().mean().item() / 2,
                        "test_error": is_misclassified.double().mean().item(),
                        "operator_norm": state.feedback_scale * compute_operator_norm(network.A),
                    }
                )
        return rows
