"""Training of a model and of its linearization on the same batches, to measure how far they separate."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.optim import Optimizer

from ..._utils.progress import make_progress_bar
from ..._utils.validation import require_count
from ...exceptions import InputError
from .._matrices import Array
from .checks import require_trainable_module
from .drift import KernelDrift
from .function import OutputFunction, prepare_model
from .inputs import Batch, Examples, Inputs, get_batch_size, read_examples, select_rows
from .linearized import linearize_model, set_mode_except_normalization
from .model import fork_rng, get_parameter_dtype, get_trainable_parameters
from .model_copy import ModelCopy
from .training_data import read_training_data

Loss = Callable[[Tensor, Tensor], Tensor]
OptimizerFactory = Callable[[list[Tensor]], Optimizer]


@dataclass(frozen=True)
class LinearizationComparison:
    """The result of `compare_with_linearization`, at c checkpoints, for k examples with C outputs each.

    If either copy diverges, training stops, and all later values are NaN. The parameters are attributes.

    Parameters
    ----------
    steps : numpy.ndarray of shape (c,)
        The number of optimizer steps before each checkpoint.
    kernel_drift : numpy.ndarray of shape (c,)
        ‖K − K₀‖ / ‖K₀‖ in the Frobenius norm, for the full kernel on the probe set.
    is_drift_exact : bool
        False if `kernel_drift` is estimated from the products of K with 32 random vectors.
    initial_outputs : numpy.ndarray of shape (k, C)
        The outputs f₀ before training, on `X_test` or else on the probe set.
    outputs, linearized_outputs : numpy.ndarray of shape (c, k, C)
        The outputs f of the model and f_lin of its linearization, on the same examples.
    losses, linearized_losses : numpy.ndarray of shape (steps[-1],)
        The loss of each training batch, before its step.

    Examples
    --------
    >>> from functools import partial
    >>> import torch
    >>> from torch import nn
    >>> from ntkcompanion import compare_with_linearization
    >>> sgd, X = partial(torch.optim.SGD, lr=0.1), torch.eye(2)
    >>> result = compare_with_linearization(nn.Linear(2, 2), X, X, loss=nn.MSELoss(), optimizer=sgd, steps=3)
    >>> result.steps, result.outputs.shape, result.diverged
    (array([1, 2, 3]), (3, 2, 2), False)
    """

    steps: NDArray[np.int64]
    kernel_drift: Array
    is_drift_exact: bool
    initial_outputs: Array
    outputs: Array
    linearized_outputs: Array
    losses: Array
    linearized_losses: Array

    @property
    def prediction_gap(self) -> Array:
        """‖f − f_lin‖ / ‖f_lin − f₀‖ at each checkpoint: the error relative to the predicted change."""
        errors = np.linalg.norm(self.outputs - self.linearized_outputs, axis=(1, 2))
        changes = np.linalg.norm(self.linearized_outputs - self.initial_outputs, axis=(1, 2))
        return np.divide(errors, changes, out=np.zeros_like(errors), where=errors != 0)

    @property
    def diverged(self) -> bool:
        """Whether training stopped because a loss or an output overflowed."""
        return math.isnan(self.kernel_drift[-1])


def compare_with_linearization(
    model: nn.Module,
    X: Inputs,
    y: ArrayLike | Tensor | str | None = None,
    *,
    loss: Loss,
    optimizer: OptimizerFactory,
    steps: int,
    batch_size: int | None = None,
    X_test: Inputs | None = None,
    probe_size: int = 64,
    checkpoint_count: int = 12,
    train_mode: bool = True,
    output_fn: OutputFunction | None = None,
    dtype: torch.dtype = torch.float64,
) -> LinearizationComparison:
    """Train a copy of a model and its linearization alike, and measure the kernel drift and prediction gap.

        drift = ‖K − K₀‖ / ‖K₀‖,    gap = ‖f − f_lin‖ / ‖f_lin − f₀‖

    K is the model's tangent kernel, f its output, and f_lin the output of `linearize_model(model)`. Both
    are small in the lazy regime. The two copies get the same batches and dropout masks, which come from
    torch's global generator. Dropout is off at checkpoints. Batch normalization stays in the mode in which it
    is trained, so in training mode K includes the derivatives of the batch statistics.

    Parameters
    ----------
    model : torch.nn.Module
        The network at initialization. It is never called or modified.
    X : array-like, torch.Tensor, mapping, tuple or torch.utils.data.DataLoader
        n training examples. A mapping is passed as keyword arguments, and a tuple as positional ones. A
        `DataLoader` yields (input, ..., targets) or mappings, may shuffle, and restarts for each epoch.
    y : array-like or torch.Tensor of shape (n, ...), or str, optional
        The targets. For a `DataLoader`, omit it, or give the key of the targets in a mapping.
    loss : callable
        `loss(outputs, targets)` returns a scalar tensor, like `torch.nn.CrossEntropyLoss()`.
    optimizer : callable
        `optimizer(parameters)` returns a new optimizer, like `partial(torch.optim.Adam, lr=1e-3)`.
    steps : int
        The number of optimizer steps.
    batch_size : int, optional
        The size of the shuffled batches of arrays. The default is full-batch training.
    X_test : array-like, torch.Tensor, mapping, tuple or torch.utils.data.DataLoader, optional
        The examples whose outputs are recorded, in batches of up to `probe_size`. Defaults to the probe set.
    probe_size : int, default=64
        The maximum number of training examples on which K is computed, as one batch. They are evenly spaced
        in arrays, or come from the first batches of a `DataLoader`.
    checkpoint_count : int, default=12
        The maximum number of checkpoints, which are spaced geometrically up to `steps`.
    train_mode : bool, default=True
        Whether to call `train()` on the copies. If false, each layer keeps the mode that it has in `model`.
    output_fn : callable, optional
        A function from the result of `model` to the tensor that `loss` receives.
    dtype : {torch.float64, torch.float32}, default=torch.float64
        The precision of both copies.

    Returns
    -------
    LinearizationComparison
        `kernel_drift` and `prediction_gap` at the checkpoints `steps`, with the outputs and losses.

    Raises
    ------
    InputError
        If an argument is invalid, or `model` is random in evaluation mode or cannot be linearized.

    Examples
    --------
    A linear model is its own linearization, under any loss and optimizer.

    >>> from functools import partial
    >>> import torch
    >>> from torch import nn
    >>> from ntkcompanion import compare_with_linearization
    >>> result = compare_with_linearization(
    ...     nn.Linear(3, 3), torch.eye(3), [0, 1, 2],
    ...     loss=nn.CrossEntropyLoss(), optimizer=partial(torch.optim.Adam, lr=0.1), steps=3,
    ... )
    >>> result.kernel_drift.round(6), result.prediction_gap.round(6)
    (array([0., 0., 0.]), array([0., 0., 0.]))
    """
    require_trainable_module(model)
    require_count(steps=steps, checkpoint_count=checkpoint_count)
    require_count(2, probe_size=probe_size)
    if not callable(loss):
        raise InputError(f"loss must be callable, like torch.nn.MSELoss(), got {loss!r}")
    with torch.inference_mode(False), torch.enable_grad():
        probe, batches = read_training_data(model, X, y, batch_size, probe_size)
        all_examples = [probe] if X_test is None else [probe, read_examples("X_test", X_test, model)]
        if all_examples[-1].structure != probe.structure:
            raise InputError(
                f"X_test must have the structure of X, {probe.structure}, got {all_examples[-1].structure}"
            )
        selector = _OutputSelector(output_fn)
        function = prepare_model(model, all_examples, output_fn=selector, dtype=dtype)
        if train_mode:
            function.train()
        linearized = linearize_model(function)
        trainers = [_Trainer(copy, loss, optimizer, selector) for copy in (function, linearized)]
        with _disable_dropout(function):
            drift_meter = KernelDrift(function, probe)
        initial_outputs = _predict(linearized, all_examples[-1], probe_size)

        checkpoints = np.unique(np.geomspace(steps, 1, checkpoint_count).round().astype(np.int64))
        drifts = np.full(len(checkpoints), np.nan)
        outputs = np.full((2, len(checkpoints), *initial_outputs.shape), np.nan)
        losses = np.full((2, steps), np.nan)
        max_output = torch.finfo(get_parameter_dtype(function)).max ** 0.25  # keeps ‖K‖² finite
        with make_progress_bar("Training", steps, 0, unit="step", show_in_batch_mode=False) as progress:
            for step, (batch, targets) in zip(range(steps), batches, strict=False):
                with fork_rng(probe.device):  # the second copy draws the same dropout masks
                    losses[0, step] = trainers[0].run_step(batch, targets)
                losses[1, step] = trainers[1].run_step(batch, targets)
                if not np.isfinite(losses[:, step]).all():
                    break
                for index in np.flatnonzero(checkpoints == step + 1):
                    values = [_predict(copy, all_examples[-1], probe_size) for copy in (function, linearized)]
                    if np.abs(values).max() < max_output:
                        outputs[:, index] = values
                        with _disable_dropout(function):
                            drifts[index] = drift_meter.measure()
                progress.update()
    return LinearizationComparison(
        checkpoints, drifts, drift_meter.is_exact, initial_outputs, *outputs, *losses
    )


class _OutputSelector:
    """A wrapper of `output_fn` that records the shape of its last result, which `ModelFunction` flattens."""

    def __init__(self, output_fn: OutputFunction | None) -> None:
        self._output_fn = output_fn
        self.shape = torch.Size()

    def __call__(self, output: Any) -> Tensor:
        output = output if self._output_fn is None else self._output_fn(output)
        if not isinstance(output, Tensor):
            raise InputError(f"loss needs one tensor, got {type(output).__name__}; select it with output_fn")
        self.shape = output.shape
        return output


class _Trainer:
    """The optimizer and the loss of one copy of the model."""

    def __init__(
        self, model: nn.Module, loss: Loss, optimizer: OptimizerFactory, selector: _OutputSelector
    ) -> None:
        self._model, self._selector, self._dtype = model, selector, get_parameter_dtype(model)
        # A module may hold tensors, such as class weights, which need the dtype of the outputs.
        self._loss = ModelCopy(loss, dtype=self._dtype) if isinstance(loss, nn.Module) else loss
        self._parameters = list(get_trainable_parameters(model).values())
        result = optimizer(self._parameters) if callable(optimizer) else optimizer
        if not callable(optimizer) or not isinstance(result, Optimizer):
            raise InputError(
                "optimizer must be a function from parameters to a new optimizer, like "
                f"partial(torch.optim.Adam, lr=1e-3), got {type(result).__name__}"
            )
        optimized = {parameter for group in result.param_groups for parameter in group["params"]}
        if not optimized <= set(self._parameters):
            raise InputError("optimizer must use the parameters that it receives, not those of model")
        self._optimizer = result

    def run_step(self, batch: Batch, targets: Tensor) -> float:
        """Take one optimizer step on `batch`, and return the loss before it."""
        if targets.dtype != torch.bool:  # torch's losses take class indices only as int64
            targets = targets.to(self._dtype if targets.is_floating_point() else torch.int64)
        values = []

        def compute_loss() -> Any:
            self._optimizer.zero_grad()
            outputs = self._model(batch)
            value = self._loss(outputs.reshape(self._selector.shape), targets)
            if not isinstance(value, Tensor) or value.numel() != 1:
                actual = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
                raise InputError(f"loss must return a scalar tensor, got {actual}")
            value.backward(inputs=self._parameters)  # `inputs` skips the gradients with respect to θ₀
            values.append(value.item())
            return value

        self._optimizer.step(compute_loss)
        return values[0]


@contextmanager
def _disable_dropout(model: nn.Module) -> Iterator[None]:
    """Put all layers of `model` but normalization layers in evaluation mode, and restore them on exit."""
    modes = {layer: layer.training for layer in model.modules()}
    set_mode_except_normalization(model, False)
    yield
    for layer, mode in modes.items():
        layer.training = mode


def _predict(model: nn.Module, examples: Examples, batch_size: int) -> Array:
    """Return the outputs (k, C) of `model` without dropout, in near-equal batches of at most `batch_size`."""
    parts = []
    with _disable_dropout(model):
        for batch in examples.iter_batches(len(examples)):
            row_count = get_batch_size(batch)
            for rows in torch.arange(row_count).tensor_split(math.ceil(row_count / batch_size)):
                parts.append(model(select_rows(batch, rows)).detach())
    return torch.cat(parts).double().cpu().numpy()
