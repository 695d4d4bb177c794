"""The base class of the kernel estimators: data preparation, hyperparameter scoring and prediction."""

from collections.abc import Iterable
from numbers import Integral
from typing import TypeAlias

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.model_selection import BaseCrossValidator, check_cv
from sklearn.utils import Tags
from torch import Tensor

from .._utils.devices import choose_device
from .._utils.linalg import matmul
from ..exceptions import InputError
from ..regression._problem import Problem
from ..regression._tuning import Filters
from . import _validation
from ._base import StandardizingEstimator
from ._duplicates import find_duplicate_groups
from ._expansion import KernelArgument, KernelExpansion, copy_kernel, is_default_kernel
from ._training_set import TrainingSet, WeightedRows
from ._validation import Centers, Data, RandomState
from ._validation_set import check_validation_features, check_validation_targets

Splits: TypeAlias = int | BaseCrossValidator | Iterable[tuple[np.ndarray, np.ndarray]] | None


class KernelMachine(StandardizingEstimator):
    """Base class for models f(x) = h(x, centers) ω + intercept. Subclasses compute the coefficients ω."""

    kernel: KernelArgument
    centers: Centers
    cv: Splits
    random_state: RandomState
    device: str

    def _encode_targets(self, y: Data | None, X: np.ndarray, name: str) -> np.ndarray:
        """Validate `y`, and return the regression targets, (n,) or (n, t)."""
        return _validation.validate_targets(y, X, name)

    def _make_training_set(self, X: Data, y: Data, sample_weight: Data | None) -> TrainingSet:
        """Validate the parameters and the data, fit the scalings of `X` and `y`, and merge duplicate rows."""
        if not callable(self.kernel) and not self._is_precomputed():
            raise InputError(f"kernel must be a callable or 'precomputed', not {self.kernel!r}")
        if self.centers is not None and self._is_precomputed():
            raise InputError("centers must be None if kernel='precomputed'; use a callable kernel to set it")
        X = self._validate_features(X, reset=True)
        if self._is_precomputed() and X.shape != (len(X), len(X)):
            raise InputError(f"X must have shape {(len(X), len(X))} if kernel='precomputed', not {X.shape}")
        weights = _validation.validate_sample_weight(sample_weight, X)
        Y = self._standardize_targets(self._encode_targets(y, X, "y"), weights)
        rows = WeightedRows.from_arrays(X, Y, weights)
        groups = self._find_duplicate_groups(*rows.get_selected_data())
        self.n_duplicates_ = len(groups) - int(groups.max()) - 1
        should_scale_x = self.standardize and is_default_kernel(self.kernel)
        return TrainingSet(
            rows.merge_duplicates(groups),
            copy_kernel(self.kernel),
            x_scaling=self._fit_x_scaling(X, Y, weights) if should_scale_x else None,
            center_targets=self.standardize,
            centers=_validation.validate_centers(self.centers, len(X)),
            seed=_validation.resolve_seed(self.random_state),
            device=choose_device(self.device),
        )

    def _find_duplicate_groups(self, X: np.ndarray, Y: np.ndarray) -> np.ndarray:
        if self._is_precomputed():  # the kernel values of equal points can differ by rounding error
            X = (X / (np.abs(X).max() or 1)).astype(np.float32)
        return find_duplicate_groups(X, Y)

    def _make_validation_set(
        self, training: WeightedRows, X_val: Data | None, y_val: Data | None
    ) -> WeightedRows | None:
        """Return the rows of `X_val` and `y_val` that duplicate no `training` row, or None if none remain."""
        if X_val is None and y_val is None:
            return None
        if X_val is None:
            raise InputError("y_val is set but X_val is None; pass both or neither")
        if self.cv is not None:
            raise InputError("cv and X_val are mutually exclusive; set cv=None, or omit X_val and y_val")
        X_val = self._validate_features(X_val, "X_val")
        Y_val = self._encode_targets(y_val, X_val, "y_val").reshape(len(X_val), -1)
        X, Y = training.get_selected_data()
        if Y_val.shape[1] != Y.shape[1]:
            raise InputError(f"y_val has {Y_val.shape[1]} columns; expected {Y.shape[1]}, as in y")
        if X_val.shape[1:] != X.shape[1:]:
            raise InputError(f"X_val has rows of shape {X_val.shape[1:]}; expected {X.shape[1:]}, as in X")
        validation = WeightedRows.from_arrays(X_val, self.y_scaling_.transform(Y_val), np.ones(len(X_val)))
        if not self._is_precomputed():
            check_validation_features(X, X_val)
        check_validation_targets(Y, validation.Y)

        groups = self._find_duplicate_groups(np.concatenate([X, X_val]), np.concatenate([Y, validation.Y]))
        training_groups, validation_groups = np.split(groups, [len(X)])
        new_indices = np.flatnonzero(~np.isin(validation_groups, training_groups))
        return validation.select_subset(new_indices) if len(new_indices) else None

    def _diagonalize_problem(self, training: TrainingSet) -> Problem:
        """Set `expansion_` and `rank_`, and return the diagonalized regression problem of `training`."""
        training.require_memory(matrix_count=4 if self.cv is None else 5)
        self.expansion_ = training.make_expansion()
        problem = training.make_problem(self.expansion_)
        self.rank_ = problem.spectrum.rank
        return problem

    def _compute_held_out_errors(
        self, filters: Filters, problem: Problem, training: TrainingSet, validation: WeightedRows | None
    ) -> Tensor | None:
        """Return the mean squared errors, (p, t), of p `filters` on `validation` or over `cv`, else None."""
        if validation is not None:
            blocks = validation.iter_blocks(self.expansion_)
            return (
                problem.compute_held_out_errors(filters(problem.spectrum), blocks) / validation.total_weight
            )
        if self.cv is None:
            return None
        errors_by_split, total_weight = [], 0.0
        for split in self._make_splits(training.rows):
            if all(training.rows.select_subset(indices).total_weight for indices in split):
                fold, held_out = training.make_fold(*split)
                errors_by_split.append(_compute_fold_errors(filters, fold, held_out))
                total_weight += held_out.total_weight
        if errors_by_split:
            return torch.stack(errors_by_split).sum(0) / total_weight
        if self.n_duplicates_:  # every split has a part with only merged rows, so fall back to leave-one-out
            return None
        raise InputError("cv has no split whose training and test sets both contain a row of positive weight")

    def _make_splits(self, rows: WeightedRows) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the splits of `cv`. An integer `cv` splits the distinct `rows`; a splitter receives all."""
        indices = np.flatnonzero(rows.copy_counts)
        with _validation.wrap_validation_errors("cv"):
            y = self._get_splitter_targets(rows.Y)
            splitter = check_cv(self.cv, y, classifier=is_classifier(self))
            if not isinstance(self.cv, Integral):
                return list(splitter.split(rows.X, y))
            return [(indices[train], indices[test]) for train, test in splitter.split(indices, y[indices])]

    def _get_splitter_targets(self, Y: np.ndarray) -> np.ndarray:
        """Return the y argument of a cross-validation splitter, given the standardized targets `Y`."""
        return Y

    def _set_validation_errors(self, errors: Tensor) -> None:
        """Set `validation_errors_` from `errors`, (p, t), which are in standardized units."""
        errors = errors * errors.new_tensor(self.y_scaling_.scale).square()
        self.validation_errors_ = errors.cpu().numpy().reshape(len(errors), *self.target_shape_)

    def _set_coefficients(self, omega: Tensor) -> None:
        """Set `dual_coef_`, `intercept_` and `support_` from `omega`, (m, t), in standardized units."""
        coefficients = omega.cpu().numpy() * self.y_scaling_.scale
        self.dual_coef_ = coefficients.reshape(len(omega), *self.target_shape_)
        self.intercept_ = self._squeeze_single_target(self.y_scaling_.offset)
        self.support_ = self.expansion_.indices

    def _compute_predictions(self, X: np.ndarray) -> np.ndarray:
        """Evaluate f at the rows of the validated array `X`, and return shape (k,) or (k, t)."""
        expansion: KernelExpansion = self.expansion_
        expansion.check_kernel_unchanged()
        omega = torch.tensor(self.dual_coef_, device=expansion.device)
        values = torch.cat([matmul(expansion(rows), omega) for rows in expansion.split_rows(X)])
        return values.cpu().numpy() + self.intercept_

    def _validate_features(self, X: Data, name: str = "X", *, reset: bool = False) -> np.ndarray:
        is_custom_kernel = callable(self.kernel) and not is_default_kernel(self.kernel)
        return _validation.validate_features(self, X, name, reset=reset, allow_nd=is_custom_kernel)

    def _squeeze_single_target(self, values: np.ndarray) -> float | np.ndarray:
        """Return `values`, (t,), as a scalar if y was 1-dimensional, and otherwise unchanged."""
        return values if self.target_shape_ else values.item()

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self._is_precomputed()
        return tags


def _compute_fold_errors(filters: Filters, fold: TrainingSet, held_out: WeightedRows) -> Tensor:
    expansion = fold.make_expansion()
    problem = fold.make_problem(expansion)
    return problem.compute_held_out_errors(filters(problem.spectrum), held_out.iter_blocks(expansion))
