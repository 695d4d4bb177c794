"""RMSprop on Hu et al.'s objective (5.2), for all networks of an ensemble."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..._utils.validation import require_count, require_nonnegative
from ...exceptions import InputError
from ...seeding import Key, generator
from ._gpu.trainer import GpuTrainer
from .ensemble import Ensemble, validate_shapes

if TYPE_CHECKING:
    from ._cpu.trainer import CpuTrainer

LEARNING_RATE, RHO, EPSILON = 1e-3, 0.9, 1e-7


class RMSprop:
    """A trainer that minimizes Hu et al.'s objective (5.2), times 2/n, for each network of an ensemble.

    The objective is (1/n) Σ (f(xᵢ) − yᵢ)² + (μ/n) Σ ‖W‖², where the biases are not penalized. A parameter θ
    with gradient g is updated by

        v ← ρ v + (1 − ρ) g²,    θ ← θ − η g / (√v + ε)

    with η = 0.001, ρ = 0.9 and ε = 1e-7. This is TensorFlow's optimizer of 2020 with its defaults. Current
    versions of Keras divide by √(v + ε) instead.

    Parameters
    ----------
    networks : Ensemble
        The E networks to train in place. On a CPU, the trainer updates copies whose hidden units it may
        permute, and `train_to_step` overwrites the ensemble's parameters with them.
    X : Tensor of shape (n, d) or (E, n, d)
        The n training inputs of dimension d, for all networks or for each.
    y : Tensor of shape (E, n)
        The targets of each network.
    mu : float
        The penalty coefficient μ ≥ 0.
    batches : iterator of Tensor of shape (E, batch_size), optional
        The row indices of each step's minibatch. By default, every step uses all n rows. On a GPU, all
        batches must have the same size.

    Attributes
    ----------
    networks : Ensemble
        The ensemble that was passed in.
    steps : int
        The number of steps taken.

    Examples
    --------
    >>> import torch
    >>> from ntkcompanion.networks import Ensemble, RMSprop, draw_glorot_weights
    >>> X = torch.eye(3)
    >>> networks = Ensemble(draw_glorot_weights([3, 64, 1], keys=[(0,)], device=X.device))
    >>> trainer = RMSprop(networks, X, y=torch.tensor([[1.0, -1.0, 2.0]]), mu=0.0)
    >>> trainer.train_to_step(500)(X).round(decimals=1)
    tensor([[ 1., -1.,  2.]])
    """

    def __init__(
        self, networks: Ensemble, X: Tensor, y: Tensor, mu: float, batches: Iterator[Tensor] | None = None
    ) -> None:
        require_nonnegative(mu=mu)
        validate_shapes(networks, X)
        self.networks, self.steps, self._batches = networks, 0, batches
        rule = (LEARNING_RATE, RHO, EPSILON, 2 * mu / y.shape[1])
        self._trainer = _get_trainer_class(networks)(networks.weights, networks.biases, X, y, rule)

    def train_to_step(self, step: int) -> Ensemble:
        """Train until the total number of steps reaches `step`.

        Parameters
        ----------
        step : int
            The total number of steps, including those of earlier calls.

        Returns
        -------
        Ensemble
            `networks`, with the trained parameters.

        Raises
        ------
        InputError
            If a gradient has overflowed.
        """
        require_count(0, steps=step)
        while self.steps < step:
            self.steps = self._trainer.run_steps(self.steps, step, self._batches)
        self._copy_parameters_to_ensemble()
        return self.networks

    @torch.inference_mode()  # also allows writing to tensors that were created in this mode
    def _copy_parameters_to_ensemble(self) -> None:
        """Copy the layers' parameters into `networks`, or raise `InputError` if v shows an overflow."""
        layers: Sequence[Any] = self._trainer.layers
        for layer, W, b in zip(layers, self.networks.weights, self.networks.biases, strict=True):
            if not (layer.W_mean_squares.max() < math.inf and layer.b_mean_squares.max() < math.inf):
                raise InputError(f"the gradients overflowed {W.dtype} by step {self.steps}; rescale X and y")
            W.copy_(torch.as_tensor(layer.W))
            b.copy_(torch.as_tensor(layer.b))


def _get_trainer_class(networks: Ensemble) -> "type[CpuTrainer | GpuTrainer]":
    if not networks.weights[0].is_cpu:
        return GpuTrainer
    from ._cpu.trainer import CpuTrainer  # deferred, because importing Numba is slow

    return CpuTrainer


def estimate_training_bytes(widths: Sequence[int], batch_size: int) -> int:
    """Estimate the peak memory of one network: five float64 copies of its weights, and its activations."""
    max_padding = 40  # entries at the end of each row
    weight_count = sum(fan_in * (fan_out + max_padding) for fan_in, fan_out in pairwise(widths))
    return 8 * (5 * weight_count + 3 * batch_size * sum(width + max_padding for width in widths))


def iter_shuffled_batches(
    n: int, batch_size: int | None, keys: Sequence[Key], device: torch.device
) -> Iterator[Tensor] | None:
    """Return an infinite iterator of row indices, (len(keys), batch_size), or None to use all `n` rows.

    Each epoch is a new permutation, and each of `keys` seeds one network's. A batch may span two epochs.
    """
    if batch_size is not None:
        require_count(batch_size=batch_size)
    if batch_size is None or batch_size >= n:
        return None
    generators = {key: generator(*key, "batches") for key in keys}
    generator_indices = torch.tensor([list(generators).index(key) for key in keys], device=device)

    def iter_batches() -> Iterator[Tensor]:
        pending = torch.empty(len(keys), 0, dtype=torch.long, device=device)
        while True:
            permutations = torch.from_numpy(np.stack([rng.permutation(n) for rng in generators.values()]))
            pending = torch.cat([pending, permutations.to(device)[generator_indices]], dim=1)
            while pending.shape[1] >= batch_size:
                yield pending[:, :batch_size]
                pending = pending[:, batch_size:]

    return iter_batches()
