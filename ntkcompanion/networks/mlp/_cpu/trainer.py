"""Training and prediction for an ensemble on a CPU, with the bounds checks that the compiled code omits."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from torch import Tensor

from ....exceptions import InputError
from .._update_rule import UpdateRule
from .layers import make_cpu_layers
from .sorting import UnitSorter
from .workspace import Workspace, estimate_step_cost

_SORT_INTERVAL = 25  # steps
_MAX_COST_PER_CALL = 2**32  # multiplications; compiled code cannot be interrupted, so a call must be short


class CpuTrainer:
    """A trainer of copies of `weights` and `biases`, on `X`, (n, d) or (E, n, d), and `y`, (E, n)."""

    def __init__(
        self, weights: Sequence[Tensor], biases: Sequence[Tensor], X: Tensor, y: Tensor, rule: UpdateRule
    ) -> None:
        self.layers = make_cpu_layers(weights, biases)
        self._X, self._y = _convert_to_stack(X, weights[0]), _convert_to_stack(y[..., None], weights[0])
        if self._y.shape != (*self._X.shape[:2], 1):
            raise InputError(f"y must have shape {self._X.shape[:2]}, not {tuple(y.shape)}")
        self._rule, self._sorter = rule, UnitSorter(self.layers)
        self._workspace: Workspace | None = None

    def run_steps(self, first_step: int, last_step: int, batches: Iterator[Tensor] | None) -> int:
        """Train from `first_step` until `last_step` or an earlier step, and return the step reached."""
        member_count, n, _ = self._X.shape
        row_indices = [] if batches is None else [self._validate_batch(next(batches))]
        cost = member_count * estimate_step_cost(self.layers, row_indices[0].shape[1] if row_indices else n)
        step_count = min(
            last_step - first_step,
            _SORT_INTERVAL - first_step % _SORT_INTERVAL,
            _MAX_COST_PER_CALL // max(cost, 1) + 1,
        )
        if batches is None:
            self._train_networks(np.empty((member_count, 0, n), np.intp), step_count)
        else:
            row_indices += [self._validate_batch(next(batches)) for _ in range(step_count - 1)]
            for _, group in groupby(row_indices, np.shape):
                stacked = np.stack(list(group), axis=1)
                self._train_networks(stacked, stacked.shape[1])
        if (first_step + step_count) % _SORT_INTERVAL == 0:
            self._sorter.sort_units()
        return first_step + step_count

    def _validate_batch(self, batch: Tensor) -> np.ndarray:
        """Return a copy of the row indices in `batch`, with shape (E, batch_size)."""
        rows = np.array(batch.numpy(force=True), np.intp, ndmin=2)
        if rows.ndim > 2 or len(rows) not in (1, len(self._X)) or rows.size == 0:
            raise InputError(
                f"batches must have shape ({len(self._X)}, batch_size), not {tuple(batch.shape)}"
            )
        return rows if len(rows) > 1 else rows.repeat(len(self._X), axis=0)

    def _train_networks(self, row_indices: np.ndarray, step_count: int) -> None:
        n, batch_size = self._X.shape[1], row_indices.shape[2]
        if row_indices.size and not -n <= row_indices.min() <= row_indices.max() < n:
            low, high = row_indices.min(), row_indices.max()
            raise InputError(
                f"batches must index the {n} rows of X, but contain indices from {low} to {high}"
            )
        row_indices = np.ascontiguousarray(row_indices % n)
        if self._workspace is None or not self._workspace.is_valid_for(batch_size):
            self._workspace = Workspace(self.layers, batch_size, is_training=True)
        self._workspace.train_networks(self._X, self._y, row_indices, step_count, self._rule)


def predict_outputs(
    weights: Sequence[Tensor], biases: Sequence[Tensor], X: Tensor, max_batch_size: int
) -> Tensor:
    """Return the outputs, (E, n), for `X` of shape (n, d) or (E, n, d), in batches of equal size."""
    W, n = weights[0], X.shape[-2]
    outputs = W.new_empty(len(W), n)
    if n == 0:
        return outputs
    batch_size = math.ceil(n / math.ceil(n / max_batch_size))
    workspace = Workspace(make_cpu_layers(weights, biases), batch_size, is_training=False)
    for start in (*range(0, n - batch_size, batch_size), n - batch_size):  # the last two batches may overlap
        rows = slice(start, start + batch_size)
        workspace.predict_outputs(_convert_to_stack(X[..., rows, :], W), outputs.numpy()[:, rows, None])
    return outputs


def _convert_to_stack(tensor: Tensor, W: Tensor) -> np.ndarray:
    """Return `tensor` as one contiguous matrix for each network of `W`, in the dtype of `W`."""
    return tensor.detach().to(W).contiguous().expand(len(W), -1, -1).numpy()
