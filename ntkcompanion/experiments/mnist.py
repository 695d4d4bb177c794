"""Hu et al.'s MNIST experiment (section 6.2 and appendix G.2), behind Figures 2 and 5.

The digit 5 has the label −1, and the digit 8 has +1. The split is fixed, and a replication draws the noise
of the training and validation labels. All noise levels and methods use the same draw. Test errors are
misclassification rates in percent.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache, partial

import pandas as pd
import torch
from torch import Tensor

from .._utils.devices import Device, choose_device
from .._utils.validation import require_nonnegative
from ..datasets.images import load_images
from ..datasets.synthetic import gaussian
from ..exceptions import InputError
from ..seeding import generator
from ..sweep._cache import Row
from ..sweep._run import Replications, get_replication_indices, make_grid, run_tasks
from ._experiment import Experiment
from ._methods import Sample, fit_kernel_methods, get_ensemble_size, initialize_networks

__all__ = ["KernelErrors", "NetworkErrors", "NetworkFits"]

FULL_SIZE = 9017  # 80% of the 11,272 training images; the remainder is the validation set
SIGMAS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.25, 1.5)
KERNEL_MUS = tuple(float(mu) for mu in range(1, 101))
NETWORK_MUS = (1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0, 1000.0, 2000.0, 5000.0)


class Digits(Sample):
    """The training, validation and test images of the digits 5 and 8, with their noiseless ±1 labels."""

    def draw_noisy_labels(self, sigma: float, replication: int = 0, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Return `y` and `y_val` plus Gaussian noise with the standard deviation `sigma`.

        `replication` and `seed` select the random stream.
        """
        require_nonnegative(sigma=sigma)

        def add_noise(split: str, y: Tensor) -> Tensor:
            return y + sigma * gaussian(generator(seed, "mnist", replication, split), len(y), device=y.device)

        return add_noise("train", self.y), add_noise("validation", self.y_val)

    def compute_error_percentages(self, outputs: Tensor) -> list[float]:
        """Return the misclassification rate in percent for each row of `outputs`, (fit_count, test_count).

        An output of exactly 0 predicts the label +1.
        """
        error_counts = ((outputs >= 0) != (self.y_test > 0)).sum(1).tolist()
        return [100 * count / len(self.y_test) for count in error_counts]


@lru_cache(maxsize=1)
def load_digits(
    n: int = FULL_SIZE, device: Device = "cpu", raw_pixels: bool = False, unit_norm: bool = False
) -> Digits:
    """Return the first `n` training images, ⌈n/4⌉ validation images and all test images.

    Each image is a row of 784 pixels in [0, 1], or in [0, 255] with `raw_pixels`. With `unit_norm`, it is
    scaled to the unit sphere, as the paper's theorems assume.
    """
    if raw_pixels and unit_norm:
        raise InputError("raw_pixels=True and unit_norm=True are mutually exclusive; set at most one of them")
    if not 1 <= n <= FULL_SIZE:
        raise InputError(f"n must be between 1 and {FULL_SIZE:,}, the size of the training set, not {n}")
    X, y = load_images("mnist_5_8", "train")
    X_test, y_test = load_images("mnist_5_8", "test")
    if raw_pixels:
        X, X_test = 255 * X, 255 * X_test
    if unit_norm:
        X, X_test = X / X.norm(dim=1, keepdim=True), X_test / X_test.norm(dim=1, keepdim=True)
    validation_slice = slice(FULL_SIZE, FULL_SIZE + (n + 3) // 4)
    tensors = X[:n], y[:n], X[validation_slice], y[validation_slice], X_test, y_test
    return Digits(*(tensor.to(choose_device(device)) for tensor in tensors))


@dataclass(frozen=True, kw_only=True)
class _MnistExperiment(Experiment):
    sigmas: Sequence[float] = SIGMAS
    n: int = FULL_SIZE
    raw_pixels: bool = False
    unit_norm: bool = False

    def _load_noisy_digits(self, tasks: list[Row], device: Device) -> Digits:
        """Return the images, with a column of noisy labels for the sigma and replication of each task."""
        digits = load_digits(self.n, device, self.raw_pixels, self.unit_norm)
        pairs = [digits.draw_noisy_labels(task["sigma"], task["replication"], self.seed) for task in tasks]
        y, y_val = map(torch.column_stack, zip(*pairs, strict=True))
        return digits._replace(y=y, y_val=y_val)


@dataclass(frozen=True, kw_only=True)
class KernelErrors(_MnistExperiment):
    """Test errors of three kernel methods on MNIST with noisy labels, as in Hu et al.'s Figures 2 and 5.

    "NTK" is the interpolant, "NTK+ES" is gradient descent stopped by rule (4.2) at the true σ, and "NTK+ℓ2"
    is kernel ridge regression, f(x) = h(x, X)(H + μI)⁻¹y, with μ selected on the validation set. Only NTK+ES
    divides the kernel by the input dimension d = 784.

    Parameters
    ----------
    replications : int or sequence of int, default=100
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    sigmas : sequence of float, default=(0.0, 0.25, ..., 1.5)
        The standard deviations σ of the Gaussian noise on the training and validation labels.
    n : int, default=9017
        The number of training images, at most 9,017. The validation set has ⌈n/4⌉ images.
    raw_pixels : bool, default=False
        Whether pixels are in [0, 255] instead of [0, 1].
    unit_norm : bool, default=False
        Whether each image is scaled to unit norm. It cannot be combined with `raw_pixels`.
    mus : sequence of float, default=(1.0, 2.0, ..., 100.0)
        The candidate penalties μ of NTK+ℓ2.
    eta : float, default=1e-4
        The step size η of NTK+ES. A divergent step size is halved repeatedly, with ηk held fixed.
    update : {"D.19", "raskutti"}, default="D.19"
        The gradient descent update of NTK+ES; see `ntkcompanion.NTKEarlyStopping`.

    Examples
    --------
    >>> from ntkcompanion.experiments.mnist import KernelErrors
    >>> table = KernelErrors(n=100, sigmas=[1.0], replications=1).run()
    >>> print(table[["method", "error"]].round())
       method  error
    0     NTK   12.0
    1  NTK+ES   22.0
    2  NTK+ℓ2    9.0
    """

    mus: Sequence[float] = KERNEL_MUS
    eta: float = 1e-4
    update: str = "D.19"

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Fit the three methods for each noise level and replication.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device to compute on: "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        pandas.DataFrame
            A row for each `sigma`, `replication` and `method`, except NTK+ES at σ = 0, whose stopping time is
            infinite. The other columns are:

            - `error`: the percentage of test images that are misclassified.
            - `mu`: the penalty μ, which is 0 for NTK and NaN for NTK+ES.
            - `k_star`, `eta`: the stopping time of NTK+ES at the requested step size, and the stable step
              size that was used. Both are NaN for the other methods.
        """
        tasks = make_grid(sigma=self.sigmas, replication=get_replication_indices(self.replications))
        settings = {"experiment": self._clear_fields("sigmas", "replications")}
        return run_tasks(_fit_mnist_kernels, tasks, device, settings, group_size=5000)


@dataclass(frozen=True, kw_only=True)
class _NetworkExperiment(_MnistExperiment):
    mus: Sequence[float] = NETWORK_MUS
    hidden: Sequence[int] = (500, 500)
    steps: int = 10_000
    batch_size: int = 32


@dataclass(frozen=True, kw_only=True)
class NetworkFits(_NetworkExperiment):
    """Errors of ReLU networks on MNIST with noisy labels, for every penalty μ of a grid.

    This gives the training curves of Hu et al.'s Figure 2(b) and the validation curves of Figure 5. Training
    is minibatch RMSprop in float32.

    Parameters
    ----------
    replications : int or sequence of int, default=5
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    sigmas : sequence of float, default=(0.0, 0.25, ..., 1.5)
        The standard deviations σ of the Gaussian noise on the training and validation labels.
    n : int, default=9017
        The number of training images, at most 9,017. The validation set has ⌈n/4⌉ images.
    raw_pixels : bool, default=False
        Whether pixels are in [0, 255] instead of [0, 1].
    unit_norm : bool, default=False
        Whether each image is scaled to unit norm. It cannot be combined with `raw_pixels`.
    mus : sequence of float, default=(1.0, 2.0, 5.0, ..., 5000.0)
        The ℓ2 penalties μ on the weights.
    hidden : sequence of int, default=(500, 500)
        The widths of the hidden layers.
    steps : int, default=10000
        The number of RMSprop steps.
    batch_size : int, default=32
        The number of images in a minibatch.
    curves : bool, default=False
        Whether to measure at six steps per decade from step 10, in addition to the last step.

    Examples
    --------
    >>> from ntkcompanion.experiments.mnist import NetworkFits
    >>> options = dict(n=100, sigmas=[1.0], replications=1, hidden=[8], steps=50)
    >>> table = NetworkFits(**options, mus=[1.0], curves=True).run()
    >>> table.step.tolist()
    [10, 15, 20, 30, 50]
    >>> table.train_rmse.round(1).tolist()
    [1.1, 1.1, 1.0, 1.0, 0.8]
    """

    replications: Replications = 5
    curves: bool = False

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Train a network for each noise level, penalty and replication.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device to compute on: "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        pandas.DataFrame
            A row for each `sigma`, `mu`, `replication` and `step` in `checkpoints`. The other columns are:

            - `error`: the percentage of test images that are misclassified.
            - `validation_error`: the mean squared error on the noisy validation labels.
            - `train_rmse`: the root mean squared error on the noisy training labels.
            - `fingerprint`: the mean squared error on the first 100 training points after 20 steps in
              float64, which is reproducible across processors, unlike the float32 results.
        """
        mus = [float(mu) for mu in self.mus]
        tasks = make_grid(sigma=self.sigmas, mu=mus, replication=get_replication_indices(self.replications))
        settings = {"experiment": self._clear_fields("sigmas", "mus", "replications")}
        group_size = partial(get_ensemble_size, [784, *self.hidden, 1], self.batch_size)
        return run_tasks(
            _train_mnist_networks, tasks, device, settings, group_size=group_size, group_by=["mu"]
        )

    @property
    def checkpoints(self) -> list[int]:
        """The training steps at which the metrics are measured, in increasing order."""
        step_grid = [step * 10**decade for decade in range(9) for step in (10, 15, 20, 30, 50, 70)]
        intermediate_steps = [step for step in step_grid if step < self.steps] if self.curves else []
        return [*intermediate_steps, self.steps]


@dataclass(frozen=True, kw_only=True)
class NetworkErrors(_NetworkExperiment):
    """Test errors of three network methods on MNIST with noisy labels, as in Hu et al.'s Figure 2(a).

    "ONN" is trained without regularization, and "ONN+ES" is the same network at the checkpoint with the
    minimum validation error. "ONN+ℓ2" has an ℓ2 penalty on the weights, with μ selected once for each σ.

    Parameters
    ----------
    replications : int or sequence of int, default=100
        The number of replications, or a list of their indices.
    seed : int, default=0
        The seed of every random stream.
    sigmas : sequence of float, default=(0.0, 0.25, ..., 1.5)
        The standard deviations σ of the Gaussian noise on the training and validation labels.
    n : int, default=9017
        The number of training images, at most 9,017. The validation set has ⌈n/4⌉ images.
    raw_pixels : bool, default=False
        Whether pixels are in [0, 255] instead of [0, 1].
    unit_norm : bool, default=False
        Whether each image is scaled to unit norm. It cannot be combined with `raw_pixels`.
    mus : sequence of float, default=(1.0, 2.0, 5.0, ..., 5000.0)
        The candidate ℓ2 penalties μ on the weights.
    hidden : sequence of int, default=(500, 500)
        The widths of the hidden layers.
    steps : int, default=10000
        The number of RMSprop steps.
    batch_size : int, default=32
        The number of images in a minibatch.
    tuning_replications : int, default=5
        The number of initial replications whose mean validation error selects μ.

    Examples
    --------
    >>> from ntkcompanion.experiments.mnist import NetworkErrors
    >>> table = NetworkErrors(n=100, sigmas=[1.0], replications=1, hidden=[8], steps=200, mus=[10.0]).run()
    >>> print(table[["method", "mu", "step", "validation_error"]].round(1))
       method    mu  step  validation_error
    0     ONN   0.0   200               2.2
    1  ONN+ES   0.0    30               1.7
    2  ONN+ℓ2  10.0   200               1.8
    """

    tuning_replications: int = 5

    def run(self, device: Device = "cpu") -> pd.DataFrame:
        """Train and tune the networks for each noise level and replication.

        Parameters
        ----------
        device : str or torch.device, default="cpu"
            The device to compute on: "cpu", "cuda", "cuda:N" or "auto".

        Returns
        -------
        pandas.DataFrame
            A row for each `method`, `sigma` and `replication`, with the selected `mu` and `step`. The columns
            `error`, `validation_error`, `train_rmse` and `fingerprint` are those of `NetworkFits.run`.
        """
        fits = NetworkFits(**{field.name: getattr(self, field.name) for field in fields(_NetworkExperiment)})
        unregularized = replace(fits, mus=[0.0], curves=True).run(device)
        stopped = unregularized.loc[unregularized.groupby(["sigma", "replication"]).validation_error.idxmin()]
        tables = [
            unregularized[unregularized.step == self.steps].assign(method="ONN"),
            stopped.assign(method="ONN+ES"),
        ]

        indices = get_replication_indices(self.replications)
        tuning_indices = indices[: self.tuning_replications]
        other_indices = indices[self.tuning_replications :]
        tuning = replace(fits, replications=tuning_indices).run(device)
        for sigma, mu in select_best_mus(tuning).items():
            tables.append(tuning[(tuning.sigma == sigma) & (tuning.mu == mu)].assign(method="ONN+ℓ2"))
            if other_indices:
                other_fits = replace(fits, sigmas=[sigma], mus=[mu], replications=other_indices)
                tables.append(other_fits.run(device).assign(method="ONN+ℓ2"))
        return pd.concat(tables, ignore_index=True)[["method", *unregularized.columns]]


def select_best_mus(fits: pd.DataFrame) -> pd.Series:
    """Return the μ with the minimum mean validation error for each σ in `fits`, a `NetworkFits` table."""
    return fits.pivot_table("validation_error", "sigma", "mu").idxmin(axis="columns")


def _fit_mnist_kernels(
    tasks: list[Row], device: torch.device, *, experiment: KernelErrors
) -> list[list[Row]]:
    digits = experiment._load_noisy_digits(tasks, device)
    sigmas, d = [task["sigma"] for task in tasks], digits.X.shape[1]
    fits = fit_kernel_methods(
        digits, sigmas, experiment.mus, experiment.eta, experiment.update, descent_divisor=d
    )
    results: list[list[Row]] = [[] for _ in tasks]
    for method, fit in fits.items():
        errors = digits.compute_error_percentages(fit.predictions.T)
        for rows, sigma, error, hyperparameters in zip(results, sigmas, errors, fit.choices, strict=True):
            if sigma > 0 or method != "NTK+ES":  # the stopping time is infinite at sigma=0
                rows.append({"method": method, "error": error, **hyperparameters})
    return results


def _train_mnist_networks(
    tasks: list[Row], device: torch.device, *, experiment: NetworkFits
) -> list[list[Row]]:
    digits = experiment._load_noisy_digits(tasks, device)
    y, y_val = digits.y.T.contiguous(), digits.y_val.T  # a row for each network
    keys = [(experiment.seed, "mnist", task["replication"]) for task in tasks]
    mu = tasks[0]["mu"]
    trainer, fingerprints = initialize_networks(
        experiment.hidden, keys, digits.X, y, mu, experiment.batch_size
    )
    results: list[list[Row]] = [[] for _ in tasks]
    for step in experiment.checkpoints:
        networks = trainer.train_to_step(step)
        metrics = {
            "error": digits.compute_error_percentages(networks(digits.X_test)),
            "validation_error": (networks(digits.X_val) - y_val).square().mean(1).tolist(),
            "train_rmse": (networks(digits.X) - y).square().mean(1).sqrt().tolist(),
            "fingerprint": fingerprints,
        }
        for network_index, rows in enumerate(results):
            rows.append({"step": step} | {name: values[network_index] for name, values in metrics.items()})
    return results
