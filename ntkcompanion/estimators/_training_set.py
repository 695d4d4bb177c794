"""The training data of a kernel estimator, and its conversion to an exact or Nyström regression problem."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .._migrations import Migratable
from .._utils.devices import require_memory
from .._utils.progress import make_progress_bar
from ..exceptions import InsufficientMemoryError
from ..regression._nystrom import NystromProblem
from ..regression._problem import Block, ExactProblem, Problem
from ..seeding import generator
from ._centers import select_centers
from ._expansion import KernelArgument, KernelExpansion, compute_block_size
from ._scaling import Scaling

_MAX_LOO_ROW_COUNT = 10_000  # the subsample on which a Nyström fit's leave-one-out error is computed


@dataclass(frozen=True)
class WeightedRows(Migratable):
    """The rows `indices` of the raw features `X`, the standardized targets `Y`, (n, t), and `weights`, (n,).

    `copy_counts`, (n,), is the number of duplicates that each row represents, itself included. It is 0 for a
    row that was merged into an earlier one.
    """

    X: np.ndarray
    Y: np.ndarray
    weights: np.ndarray
    indices: np.ndarray
    copy_counts: np.ndarray

    @classmethod
    def from_arrays(cls, X: np.ndarray, Y: np.ndarray, weights: np.ndarray) -> Self:
        """Select the rows of `X` and `Y` whose entry in `weights` is non-zero."""
        return cls(X, Y, weights, np.flatnonzero(weights), np.ones(len(X)))

    def merge_duplicates(self, groups: np.ndarray) -> Self:
        """Keep the first row of each group, with the group's total weight, which leaves the loss unchanged.

        `groups` labels the selected rows from 0, in order of first occurrence.
        """
        if groups.max() + 1 == len(groups):
            return self
        first_indices = self.indices[np.unique(groups, return_index=True)[1]]
        weights, copy_counts = np.zeros(len(self.X)), self.copy_counts.copy()
        weights[first_indices] = np.bincount(groups, self.weights[self.indices])
        copy_counts[self.indices] = 0
        copy_counts[first_indices] = np.bincount(groups)
        return replace(self, weights=weights, indices=first_indices, copy_counts=copy_counts)

    @property
    def total_weight(self) -> float:
        """The sum of the weights of the selected rows."""
        return self.weights[self.indices].sum()

    def select_subset(self, indices: np.ndarray) -> Self:
        """Return a copy whose selection is intersected with `indices`."""
        return replace(self, indices=np.intersect1d(self.indices, indices))

    def get_selected_data(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the selected rows of `X` and `Y`, without a copy if all rows are selected."""
        selection = slice(None) if len(self.indices) == len(self.X) else self.indices
        return self.X[selection], self.Y[selection]

    def get_observation_weights(self) -> np.ndarray:
        """Return the selected rows' weights with duplicates counted once, for leave-one-out residuals."""
        return self.weights[self.indices] / self.copy_counts[self.indices]

    def make_block(self, K: Tensor, indices: np.ndarray) -> Block:
        """Return the `Block` of the rows `indices`, whose kernel matrix is `K`."""
        return Block(K, K.new_tensor(self.Y[indices]), K.new_tensor(self.weights[indices]))

    def iter_blocks(self, expansion: KernelExpansion) -> Iterator[Block]:
        """Yield the selected rows in blocks, with their kernel values from `expansion`, and show progress."""
        with make_progress_bar(
            "Kernel values", len(self.indices), 0, unit="row", show_in_batch_mode=False
        ) as bar:
            for indices in expansion.split_rows(self.indices):
                yield self.make_block(expansion(self.X[indices]), indices)
                bar.update(len(indices))


@dataclass(frozen=True)
class TrainingSet:
    """Training rows and fit options. `centers` is None for all rows, a center count, or row indices."""

    rows: WeightedRows
    kernel: KernelArgument
    x_scaling: Scaling | None
    center_targets: bool
    centers: int | np.ndarray | None
    seed: int
    device: torch.device

    @property
    def is_exact(self) -> bool:
        """Whether every selected row is a center, so that no Nyström approximation is used."""
        return not isinstance(self.centers, np.ndarray) and self.center_count == len(self.rows.indices)

    @property
    def center_count(self) -> int:
        """The number of centers, m."""
        if isinstance(self.centers, np.ndarray):
            return len(self.centers)
        return min(len(self.rows.indices), self.centers or len(self.rows.indices))

    def make_fold(self, train_indices: np.ndarray, test_indices: np.ndarray) -> tuple[Self, WeightedRows]:
        """Return one cross-validation split, with the targets centered on the rows `train_indices`."""
        train = self.rows.select_subset(train_indices)
        if self.center_targets:
            mean = np.average(train.Y[train.indices], 0, train.weights[train.indices])
            train = replace(train, Y=train.Y - mean)
        return replace(self, rows=train), replace(self.rows.select_subset(test_indices), Y=train.Y)

    def make_expansion(self) -> KernelExpansion:
        """Select the centers, and return their kernel expansion."""
        if isinstance(self.centers, np.ndarray):
            return self._make_expansion_at(self.centers)
        indices = self.rows.indices
        if self.is_exact:
            return self._make_expansion_at(indices)
        X, Y = self.rows.get_selected_data()

        def evaluate_kernel(row_indices: np.ndarray, center_indices: np.ndarray) -> Tensor:
            pilot = self._make_expansion_at(indices[center_indices])
            return torch.cat([pilot(X[block_indices]) for block_indices in pilot.split_rows(row_indices)])

        weights, rng = self.rows.weights[indices], generator(self.seed, "centres")
        center_indices = select_centers(X, Y, weights, self.center_count, evaluate_kernel, rng)
        return self._make_expansion_at(indices[center_indices])

    def sample_loo_rows(self) -> WeightedRows:
        """Return the seeded subsample on which a Nyström fit's leave-one-out error is computed."""
        row_count = min(_MAX_LOO_ROW_COUNT, len(self.rows.indices))
        indices = generator(self.seed, "sample").choice(self.rows.indices, row_count, replace=False)
        return replace(self.rows, indices=np.sort(indices))

    def make_gram_block(self, expansion: KernelExpansion) -> Block:
        """Return all rows of an exact fit as one `Block`, whose K is the Gram matrix of `expansion`."""
        return self.rows.make_block(expansion.compute_gram(self.rows.X), self.rows.indices)

    def make_problem(self, expansion: KernelExpansion) -> Problem:
        """Return the diagonalized regression problem on the centers of `expansion`."""
        problem: Problem
        if self.is_exact:
            loo_rows = self.rows
            problem = ExactProblem.from_block(self.make_gram_block(expansion), centered=self.center_targets)
        else:
            loo_rows, gram = self.sample_loo_rows(), expansion.compute_gram(self.rows.X)
            problem = NystromProblem.from_blocks(
                gram, self.rows.iter_blocks(expansion), loo_rows.iter_blocks(expansion)
            )
        weight_ratio = loo_rows.total_weight / loo_rows.get_observation_weights().sum()
        error_factors = weight_ratio / loo_rows.copy_counts[loo_rows.indices, None]
        return replace(problem, error_factors=problem.basis.new_tensor(error_factors))

    def require_memory(self, matrix_count: int) -> None:
        """Raise `InsufficientMemoryError` unless `matrix_count` (m, m) matrices and the row blocks fit."""
        n, m = len(self.rows.indices), self.center_count
        if self.is_exact:
            is_weighted = (self.rows.weights != 1).any()
            entry_count = (matrix_count + is_weighted) * m**2
            hint = "set centers, such as centers=2000, to use the Nyström approximation"
        else:
            block_row_count = 2 * min(n, _MAX_LOO_ROW_COUNT) + 3 * min(n, compute_block_size(m))
            entry_count = (matrix_count + 3) * m**2 + block_row_count * m
            hint = f"reduce centers from {m}"
        try:
            require_memory(8 * entry_count, f"fitting {n:,} points", self.device)
        except InsufficientMemoryError as error:
            raise InsufficientMemoryError(f"{error}; {hint}") from None

    def _make_expansion_at(self, indices: np.ndarray) -> KernelExpansion:
        return KernelExpansion.from_indices(self.rows.X, indices, self.kernel, self.x_scaling, self.device)
