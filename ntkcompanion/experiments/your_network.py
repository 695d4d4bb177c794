"""The data, networks and training settings with which a notebook calls `compare_with_linearization`.

The trained function is F(x) = α (f(x; θ) − f(x; θ₀)), which is 0 at initialization. The scale α is that of
Chizat, Oyallon and Bach (2019). Training is full-batch in float64, without dropout.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor, nn, optim

from .._utils.devices import Device, choose_device
from .._utils.user_code import import_function
from .._utils.validation import require_choice
from ..datasets._arrays import read_labeled_arrays
from ..datasets.images import load_images
from ..exceptions import InputError
from ..kernels._empirical.checks import require_trainable_module
from ..kernels._empirical.comparison import LinearizationComparison, compare_with_linearization
from ..kernels._empirical.drift import make_kernel_product
from ..kernels._empirical.linearized import set_mode_except_normalization
from ..kernels._empirical.model import get_model_device
from ..kernels._empirical.model_copy import ModelCopy
from ..kernels._matrices import Array
from ..seeding import generator

Builder = Callable[..., nn.Module]  # takes the keyword `width`, or no argument

LOSSES = ("squared_error", "cross_entropy")
_GRADIENT_OPTIMIZERS = {"sgd": partial(optim.SGD), "momentum": partial(optim.SGD, momentum=0.9)}
_ADAPTIVE_OPTIMIZERS = {"adam": optim.Adam, "adamw": optim.AdamW, "rmsprop": optim.RMSprop}
_ADAPTIVE_LEARNING_RATE = 1e-3
_MAX_TEST_COUNT = 400
_PROBE_SIZE = 128
_DIGIT_SHAPES = ((1, 28, 28), (784,), (28, 28))  # a network may take a 28 × 28 image in any of these


class DataSplit(NamedTuple):
    """Inputs and targets (rows, C): `n` rows for training, `n` for validation, and then those for testing.

    Real targets are standardized. Classes are one-vs-rest targets ±1, in one column if there are two.
    """

    X: Tensor
    y: Tensor
    n: int
    is_classification: bool

    def add_noise(self, sigma: float, seed: int = 0) -> "DataSplit":
        """Return a copy with N(0, `sigma`²) noise on the training and validation targets."""
        noise = generator(seed, "your network", "noise").normal(0, sigma, tuple(self.y.shape))
        noise[2 * self.n :] = 0
        return self._replace(y=self.y + torch.from_numpy(noise))


def load_digits(n: int, seed: int = 0) -> DataSplit:
    """Return `n` training, `n` validation and 400 test images (1, 28, 28) of fives (−1) and eights (+1).

    All images get the same shift and scale, so that the training pixels have mean 0 and a mean variance of 1.
    """
    (images, labels), (test_images, test_labels) = (
        load_images("mnist_5_8", split) for split in ("train", "test")
    )
    if not 2 <= n <= len(images) // 2:
        raise InputError(f"n must be between 2 and {len(images) // 2:,}, not {n}")
    rng = generator(seed, "your network", "digits")
    indices = rng.permutation(len(images))[: 2 * n]
    test_indices = rng.permutation(len(test_images))[:_MAX_TEST_COUNT]
    X = standardize_inputs(torch.cat([images[indices], test_images[test_indices]]), n)
    y = torch.cat([labels[indices], test_labels[test_indices]])
    return DataSplit(X.view(-1, *_DIGIT_SHAPES[0]), y[:, None], n, is_classification=True)


def standardize_inputs(X: Tensor, n: int) -> Tensor:
    """Shift each feature of `X` and scale all, so that the first `n` rows have mean 0 and mean variance 1."""
    centered = X.double() - X[:n].double().mean(0)
    return centered / (centered[:n].square().mean().sqrt().item() or 1)


def load_user_data(path: str, n: int, seed: int = 0, *, require_classes: bool = False) -> DataSplit:
    """Return a random split of the NPZ file `path`, with `n` training rows, or a third if it is smaller."""
    X, y, class_count = read_labeled_arrays(path, require_classes=require_classes)
    if (n := min(n, len(X) // 3)) < 2:
        raise InputError(f"n must be at least 2, and data must have at least 6 examples; it has {len(X)}")
    indices = generator(seed, "your network", "data").permutation(len(X))[: 2 * n + _MAX_TEST_COUNT]
    if class_count:
        classes = [1] if class_count == 2 else np.arange(class_count)
        targets = np.where(y[indices, None] == classes, 1.0, -1.0)
    else:
        targets = (y[indices] - y.mean(0)) / y.var(0).mean() ** 0.5
    inputs = X[indices].astype(np.float64 if X.dtype.kind == "f" else np.int64)
    return DataSplit(torch.from_numpy(inputs), torch.from_numpy(targets), n, class_count > 0)


def find_builder(name: str) -> Builder:
    """Import the builder `name`, given as "module:function". A module instance is wrapped in a function."""
    imported = import_function(name)
    return (lambda: imported) if isinstance(imported, nn.Module) else imported


def has_width_parameter(builder: Builder) -> bool:
    """Return whether `builder` has a parameter `width`. Raise if any other parameter has no default."""
    parameters = inspect.signature(builder).parameters
    for name, parameter in parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name != "width" and parameter.default is parameter.empty and not is_variadic:
            raise InputError(f"model has the required parameter {name!r}; add a default, or name it 'width'")
    return "width" in parameters


class ScoreNetwork(nn.Module):
    """A wrapper that converts the inputs of `network`, and reduces its output to one score per target.

    For two classes and several outputs, the score is the second output minus the first.
    """

    def __init__(
        self, network: nn.Module, split: DataSplit, input_shape: tuple[int, ...], input_dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.network, self.input_shape, self.input_dtype = network, input_shape, input_dtype
        self.target_count, self.is_classification = split.y.shape[1], split.is_classification

    def forward(self, X: Tensor) -> Tensor:
        """Return the scores (n, C) of the examples `X`."""
        outputs = self.network(X.reshape(len(X), *self.input_shape).to(self.input_dtype, copy=True))
        if not isinstance(outputs, Tensor) or (len(X) > 1 and outputs.shape[:1] != (len(X),)):
            actual = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise InputError(f"forward must return one tensor of shape (n,) or (n, outputs), not {actual}")
        scores = outputs.reshape(len(X), -1)
        if scores.shape[1] == self.target_count:
            return scores
        if self.is_classification and scores.shape[1] > self.target_count and outputs.shape[2:].numel() == 1:
            return (
                scores[:, 1:2] - scores[:, :1] if self.target_count == 1 else scores[:, : self.target_count]
            )
        expected = (
            f"{max(2, self.target_count)} classes"
            if self.is_classification
            else f"{self.target_count} real targets"
        )
        raise InputError(
            f"model has the output shape {tuple(outputs.shape[1:])} per example, but y has {expected}; "
            "change the last layer, or save y as integers for classification or as floats for regression"
        )


def build_network(
    builder: Builder, width: int | None, split: DataSplit, seed: int = 0, device: Device = "cpu"
) -> ScoreNetwork:
    """Return a float64 network from `builder` that accepts `split`, initialized from `seed`.

    Normalization layers are in training mode, and all other layers in evaluation mode.
    """
    torch_seed = int(generator(seed, "your network", "weights").integers(2**63))
    stored_shape = tuple(split.X.shape[1:])
    shapes = dict.fromkeys([stored_shape, *(_DIGIT_SHAPES if stored_shape in _DIGIT_SHAPES else ())])
    error_messages = []
    for input_shape, input_dtype in product(shapes, dict.fromkeys([torch.float64, split.X.dtype])):
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(torch_seed)
            network = builder() if width is None else builder(width=width)
            if not isinstance(network, nn.Module):
                raise InputError(f"model must return a torch.nn.Module, not {type(network).__name__}")
            # Copy the module, since `builder` may return the user's instance, which must not be modified.
            network_copy = ModelCopy(network, dtype=torch.float64)
            wrapper = ScoreNetwork(network_copy, split, input_shape, input_dtype)
            set_mode_except_normalization(wrapper.to("cpu", torch.float64).train(), False)
            try:
                wrapper(split.X[:5])  # this also initializes lazy layers
            except (RuntimeError, ValueError, IndexError, AssertionError) as error:
                error_messages.append(f"With {input_dtype} examples of shape {input_shape}: {error}")
            else:
                require_trainable_module(wrapper)
                return wrapper.to(choose_device(device))
    raise InputError("\n".join(["model fails on a batch of the data.", *error_messages]))


@dataclass(frozen=True)
class TrainingHistory:
    """A `comparison` whose outputs are F on the validation and test rows of `split`."""

    comparison: LinearizationComparison
    split: DataSplit

    @property
    def drift(self) -> float:
        """The maximum kernel drift over the checkpoints, or NaN if training diverged."""
        return float(self.comparison.kernel_drift.max())

    @property
    def gap(self) -> float:
        """The maximum prediction gap over the checkpoints, or NaN if training diverged."""
        return float(self.comparison.prediction_gap.max())

    @property
    def fitted(self) -> float:
        """The fraction of the initial training loss that the network has removed by its last step."""
        return float(1 - self.comparison.losses[-1] / self.comparison.losses[0])

    @property
    def best_index(self) -> int:
        """The index of the checkpoint with the minimum squared error on the validation rows."""
        n = self.split.n
        errors = np.square(self.comparison.outputs[:, :n] - self.split.y[n : 2 * n].numpy()).mean((1, 2))
        return int(np.nan_to_num(errors, nan=np.inf).argmin())

    def compute_test_errors(self, *, linearized: bool = False) -> Array:
        """Return the mean squared error on the test rows at each checkpoint."""
        n, outputs = (
            self.split.n,
            self.comparison.linearized_outputs if linearized else self.comparison.outputs,
        )
        return np.square(outputs[:, n:] - self.split.y[2 * n :].numpy()).mean((1, 2))

    def find_last_accurate_step(self, tolerance: float) -> int:
        """Return the last checkpoint step up to which the prediction gap stays within `tolerance`, or 0."""
        is_accurate = np.logical_and.accumulate(self.comparison.prediction_gap <= tolerance)
        return int(self.comparison.steps[is_accurate].max(initial=0))


def train_network(
    network: nn.Module,
    split: DataSplit,
    steps: int,
    *,
    scale: float = 1,
    loss: str = "squared_error",
    optimizer: str = "sgd",
    learning_rate: float = 0,
    decay: float = 0,
) -> TrainingHistory:
    """Compare F, for α = `scale`, with its linearization over `steps` full-batch steps on the mean `loss`.

    `learning_rate` is that for α = 1. It is divided by α² for SGD and by α for an adaptive optimizer, so that
    the linearized outputs do not depend on α. If it is 0, an adaptive optimizer uses 0.001, and SGD uses
    1 / (2 λ h), where λ is the largest eigenvalue of f's initial kernel and h that of the loss's initial
    Hessian in the outputs. That is a quarter of the linearized network's stability limit.

    With SGD, a ridge penalty shrinks θ − θ₀ by the fraction `decay` in each step.
    """
    require_choice("loss", loss, LOSSES)
    require_choice("optimizer", optimizer, _GRADIENT_OPTIMIZERS | _ADAPTIVE_OPTIMIZERS)
    X, y = split.X[: split.n].to(get_model_device(network)), split.y[: split.n]
    with torch.no_grad():
        initial_scores = network(X)
    loss_function, targets, curvature = _select_loss(loss, y)
    if optimizer in _ADAPTIVE_OPTIMIZERS:
        learning_rate = (learning_rate or _ADAPTIVE_LEARNING_RATE) / scale
    else:
        learning_rate = learning_rate or 0.5 / (curvature * _compute_top_eigenvalue(network, X, y.numel()))
        learning_rate /= scale**2

    def make_optimizer(parameters: list[Tensor]) -> optim.Optimizer:
        for parameter in parameters if decay else []:
            _add_ridge_gradient(parameter, decay / learning_rate)
        return (_GRADIENT_OPTIMIZERS | _ADAPTIVE_OPTIMIZERS)[optimizer](parameters, lr=learning_rate)

    comparison = compare_with_linearization(
        network,
        X,
        targets,
        loss=lambda scores, targets: loss_function(scale * (scores - initial_scores), targets),
        optimizer=make_optimizer,
        steps=steps,
        X_test=split.X[split.n :],
        probe_size=_PROBE_SIZE,
        train_mode=False,
    )
    f0 = comparison.initial_outputs
    centered = replace(
        comparison,
        initial_outputs=np.zeros_like(f0),
        outputs=scale * (comparison.outputs - f0),
        linearized_outputs=scale * (comparison.linearized_outputs - f0),
    )
    return TrainingHistory(centered, split)


def _select_loss(name: str, y: Tensor) -> tuple[Callable[[Tensor, Tensor], Tensor], Tensor, float]:
    """Return the loss `name`, its targets, and the largest eigenvalue of its Hessian at zero outputs.

    For cross-entropy, the label is the class with the largest target in `y`, so noise in `y` flips labels.
    """
    if name == "squared_error":
        return F.mse_loss, y, 2 / y.numel()
    if y.shape[1] == 1:
        return F.binary_cross_entropy_with_logits, (y > 0).double(), 0.25 / len(y)
    return F.cross_entropy, y.argmax(1), 1 / y.numel()


def _add_ridge_gradient(parameter: Tensor, mu: float) -> None:
    """Add the gradient of ½ `mu` ‖θ − θ₀‖² to that of `parameter` in every backward pass."""
    initial = parameter.detach().clone()
    parameter.register_hook(lambda gradient: gradient + mu * (parameter.detach() - initial))


def _compute_top_eigenvalue(network: nn.Module, X: Tensor, size: int) -> float:
    """Return the largest eigenvalue of the (`size`, `size`) kernel of `network` on the batch `X`."""
    multiply = make_kernel_product(network, X)

    def multiply_array(vector: Array) -> Array:
        return multiply(torch.tensor(vector.ravel(), device=X.device)).cpu().numpy()

    initial_vector = generator(0, "your network", "Lanczos").normal(size=size)
    if not multiply_array(initial_vector).any():
        raise InputError("model has a zero gradient on every training example; change its initialization")
    kernel = LinearOperator((size, size), multiply_array, dtype=np.float64)
    return float(eigsh(kernel, 1, v0=initial_vector, return_eigenvectors=False)[0])
