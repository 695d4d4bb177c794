"""Double descent in implicit networks: samples, fits and model selection near the interpolation threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._utils.devices import Device
from ..datasets.images import load_images
from ..datasets.synthetic import gaussian
from ..exceptions import InputError
from ..networks.implicit._model import ImplicitNetwork
from ..networks.implicit._stacked import TrainingRun, train_stacked
from ..regression._spectrum import Spectrum
from ..seeding import generator
from ..stopping import compute_descent_filter
from .implicit_width import load_normalized_images

TRAIN, VALIDATION, TEST = range(3)  # indices into the last axis of `Sample.compute_errors`
RANK_TOLERANCE = 1e-7  # singular values below this fraction of the largest count as 0


class Sample(NamedTuple):
    """Training, validation and test images, in that order, with their labels at several noise levels."""

    X: Tensor  # (row_count, d), unit-norm rows
    labels: Tensor  # (noise_count, row_count); the test labels are ±1 at every noise level
    n: int  # the number of training rows
    validation_count: int

    def compute_errors(self, predictions: np.ndarray) -> np.ndarray:
        """Return the mean squared error of `predictions` on each split, (..., noise_count, fit_count, 3).

        `predictions` is (..., noise_count, fit_count, row_count).
        """
        squared_errors = (predictions - self.labels.cpu().numpy()[:, None]) ** 2
        splits = np.split(squared_errors, [self.n, self.n + self.validation_count], axis=-1)
        return np.stack([split.mean(-1) for split in splits], axis=-1)


def draw_samples(
    dataset: str,
    sizes: tuple[int, int, int],
    sigmas: Sequence[float],
    replications: int,
    seed: int,
    device: Device = "cpu",
) -> list[Sample]:
    """Draw a sample of `dataset` for each replication, with `sizes` training, validation and test images.

    Training and validation images are disjoint random draws from the training split. Their labels get one
    draw of Gaussian noise, scaled to each standard deviation in `sigmas`. All samples use one test set.
    """
    n, validation_count, test_count = sizes
    available_count, labeled_count = len(load_images(dataset, "train")[1]), n + validation_count
    if labeled_count > available_count:
        raise InputError(
            f"n={n} and validation_count={validation_count} exceed the {available_count:,} training images "
            f"of dataset={dataset!r}; reduce their sum"
        )
    X, y = load_normalized_images(dataset, "train", available_count, device)
    X_test, y_test = load_normalized_images(dataset, "test", test_count, device)
    samples = []
    for replication in range(replications):
        rng = generator(seed, "double descent sample", dataset, replication)
        indices = rng.permutation(available_count)[:labeled_count].tolist()
        noise = gaussian(rng, labeled_count, device=device)
        noisy_labels = y[indices] + y.new_tensor(sigmas)[:, None] * noise
        labels = torch.cat([noisy_labels, y_test.expand(len(sigmas), -1)], dim=1)
        samples.append(Sample(torch.cat([X[indices], X_test]), labels, n, validation_count))
    return samples


@torch.no_grad()
def compute_features(network: ImplicitNetwork, X: Tensor) -> Tensor:
    """Return the output layer's inputs [Z, Φ] at `X`, (n, d), as (n, 2m). Their weights are [u, v]."""
    Phi = network.compute_features(X)
    return torch.cat([network.solve_equilibrium(Phi), Phi], dim=1)


def choose_step_size(eigenvalues: Tensor, n: int) -> float:
    """Return α = 1/max(λmax, `n`) for a Gram matrix's `eigenvalues`: stable, and finite if λmax = 0."""
    return 1 / max(eigenvalues.max().item(), n)


@torch.no_grad()
def fit_output_layer(
    network: ImplicitNetwork, sample: Sample, steps: Sequence[float], penalties: Sequence[float]
) -> np.ndarray:
    """Fit θ = [u, v] in closed form, by gradient descent and by ridge regression, with A and W fixed.

    Descent is initialized at the network's θ(0), and the ridge penalty is ½μ‖θ‖². The features are decomposed
    by an SVD, because their Gram matrix would square a condition number that is large near the threshold.

    Parameters
    ----------
    network : ImplicitNetwork
        The source of the features and of θ(0). It is not modified.
    sample : Sample
        The inputs and labels. Only the first `sample.n` rows are fitted.
    steps : sequence of float
        Step counts of gradient descent on ½‖ŷ − y‖². `math.inf` gives its limit, a least-squares fit.
    penalties : sequence of float
        Values of μ.

    Returns
    -------
    ndarray
        The predictions, (noise_count, len(steps) + len(penalties), row_count), with those of descent first.
    """
    n, features = sample.n, compute_features(network, sample.X)
    initial_predictions = features @ torch.cat([network.u, network.v])
    U, singular_values, Vh = torch.linalg.svd(features[:n], full_matrices=False)
    singular_values = singular_values.where(singular_values > RANK_TOLERANCE * singular_values[0], 0)
    spectrum = Spectrum(singular_values.square().flip(0), U.flip(1), total_weight=n)
    eta = n * choose_step_size(spectrum.eigenvalues, n)
    projected = (Vh @ features.T * singular_values[:, None]).flip(0)  # the kernel in the eigenbasis

    def compute_predictions(filter_factors: Tensor, offset: Tensor) -> Tensor:
        components = spectrum.project_targets((sample.labels - offset)[:, :n].T)
        return offset + (components.T[:, None] * filter_factors.T) @ projected

    descent_filter = compute_descent_filter(spectrum, eta, features.new_tensor(steps))
    ridge_filter = spectrum.compute_ridge_filter(features.new_tensor(penalties))
    descent = compute_predictions(descent_filter, initial_predictions)
    ridge = compute_predictions(ridge_filter, torch.zeros_like(initial_predictions))
    return torch.cat([descent, ridge], dim=1).cpu().numpy()


def train_all_weights(
    networks: Sequence[ImplicitNetwork],
    samples: Sequence[Sample],
    checkpoints: Sequence[int],
    penalties: Sequence[float] = (0.0,),
) -> np.ndarray:
    """Train each of `networks` on its sample by gradient descent, at each noise level and each penalty.

    `penalties` lists μ in ½μ‖θ‖², and `checkpoints` lists step counts. The result is the predictions,
    (len(networks), noise_count, len(penalties) · len(checkpoints), row_count). Along axis 2 the checkpoints
    vary fastest.
    """
    runs = []
    for network, sample in zip(networks, samples, strict=True):
        n = sample.n
        eigenvalues = torch.linalg.eigvalsh(network.linearize(sample.X[:n]).gram())
        runs += [
            TrainingRun(network, sample.X, y[:n], choose_step_size(eigenvalues + mu, n), mu)
            for y in sample.labels
            for mu in penalties
        ]
    predictions = train_stacked(runs, checkpoints).cpu().numpy()
    return predictions.reshape(len(networks), -1, len(penalties) * len(checkpoints), predictions.shape[-1])


def select_by_validation(sample: Sample, predictions: np.ndarray) -> np.ndarray:
    """Return the `predictions` with the minimum validation error on `sample`, for each noise level.

    `predictions` is (..., noise_count, fit_count, row_count), and the result has fit_count = 1.
    """
    best_indices = sample.compute_errors(predictions)[..., VALIDATION].argmin(-1)
    return np.take_along_axis(predictions, best_indices[..., None, None], axis=-2)
