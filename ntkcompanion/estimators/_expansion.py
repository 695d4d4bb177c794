"""The basis functions h(·, center) of a kernel model, for a callable or precomputed kernel."""

import copy
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._migrations import Migratable
from .._utils.validation import as_tensor
from ..exceptions import InputError
from ..kernels._matrices import iter_slices
from ..kernels._shallow import ntk
from ._scaling import Scaling

KernelArgument = Callable[[np.ndarray, np.ndarray], ArrayLike | Tensor] | Literal["precomputed"]

_BLOCK_ENTRIES = 4_000_000
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 1024, 8192
_DIAGONAL_BLOCK_SIZE = 128
_SYMMETRY_TOLERANCE = 1e-5  # relative to the maximum diagonal entry
_FINGERPRINT_POINT_COUNT = 4
_FINGERPRINT_TOLERANCE = 1e-3  # relative; allows for float32 and TF32 kernels on another processor


def is_default_kernel(kernel: KernelArgument) -> bool:
    """Return whether `kernel` is `ntk`, which is positive semi-definite and takes standardized inputs."""
    return kernel is ntk


def copy_kernel(kernel: KernelArgument) -> KernelArgument:
    """Return a deep copy of `kernel`, including the arguments of a `functools.partial`.

    Functions stay shared, as do objects that hold a lock, a C pointer or a non-leaf tensor, which `deepcopy`
    rejects. `KernelExpansion.check_kernel_unchanged` detects changes to those.
    """
    try:
        return copy.deepcopy(kernel)
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError):
        return kernel


def compute_block_size(center_count: int) -> int:
    """Return the number of rows to evaluate against `center_count` centers in one kernel call."""
    return min(max(_MIN_BLOCK_SIZE, _BLOCK_ENTRIES // center_count), _MAX_BLOCK_SIZE)


@dataclass(frozen=True)
class KernelExpansion(Migratable):
    """A kernel and its m centers, which are the rows `indices` of the training X.

    If `scaling` is set, the kernel receives standardized rows with a bias column. For a precomputed kernel,
    `centers` has no columns, since each row of X holds the kernel values at the training points.
    `fingerprint` is a custom kernel's Gram matrix of the first few centers, computed during `fit`.
    """

    kernel: KernelArgument
    scaling: Scaling | None
    indices: np.ndarray
    centers: np.ndarray
    device: torch.device
    fingerprint: np.ndarray | None

    @classmethod
    def from_indices(
        cls,
        X: np.ndarray,
        indices: np.ndarray,
        kernel: KernelArgument,
        scaling: Scaling | None,
        device: torch.device,
    ) -> Self:
        """Return the expansion whose centers are the rows `indices` of the training data `X`."""
        centers = _to_kernel_inputs(X[indices], scaling) if callable(kernel) else np.empty((len(indices), 0))
        expansion = cls(kernel, scaling, indices, centers, device, fingerprint=None)
        if is_default_kernel(kernel) or not callable(kernel):
            return expansion
        return replace(expansion, fingerprint=expansion._compute_fingerprint())

    def check_kernel_unchanged(self) -> None:
        """Raise `InputError` if `kernel` depends on state that has been modified since `fit`."""
        if self.fingerprint is None:
            return
        difference = np.abs(self._compute_fingerprint() - self.fingerprint).max()
        if difference > _FINGERPRINT_TOLERANCE * np.abs(self.fingerprint).max():
            raise InputError(
                f"kernel values have changed by up to {difference:.3g} since fit; refit, or pass the model "
                "in functools.partial, whose arguments fit copies, instead of a closure or a global variable"
            )

    def __call__(self, X: np.ndarray) -> Tensor:
        """Compute the kernel matrix h(`X`, centers), (k, m)."""
        if not callable(self.kernel):
            return as_tensor("X", X[:, self.indices], (2,), self.device)
        if X.shape[1:] != self.centers.shape[1:] and self.scaling is None:
            raise InputError(
                f"X has rows of shape {X.shape[1:]}; expected {self.centers.shape[1:]}, as in fit"
            )
        return self._evaluate_kernel(_to_kernel_inputs(X, self.scaling), self.centers)

    def compute_gram(self, X_train: np.ndarray | None = None) -> Tensor:
        """Compute the Gram matrix of the centers, (m, m). A precomputed kernel reads it from `X_train`."""
        if is_default_kernel(self.kernel):
            return ntk(torch.from_numpy(self.centers).to(self.device))
        if callable(self.kernel) or X_train is None:
            gram = self._evaluate_kernel(self.centers, self.centers)
        else:
            gram = as_tensor("X", X_train[np.ix_(self.indices, self.indices)], (2,), self.device)
        asymmetry = (gram - gram.T).abs_().max()
        if asymmetry > _SYMMETRY_TOLERANCE * gram.diagonal().abs().max():
            raise InputError(f"kernel must give a symmetric Gram matrix H, but max|H − Hᵀ| = {asymmetry:.3g}")
        return gram

    def compute_diagonal(self, X: np.ndarray) -> Tensor:
        """Compute h(x, x) for each row x of `X`, (k,)."""
        if is_default_kernel(self.kernel):  # ‖x‖² / 2, because θ = 0
            return torch.from_numpy(_to_kernel_inputs(X, self.scaling)).to(self.device).square().sum(1) / 2
        slices = iter_slices(0, len(X), _DIAGONAL_BLOCK_SIZE)
        blocks = (_to_kernel_inputs(X[rows], self.scaling) for rows in slices)
        return torch.cat([self._evaluate_kernel(points, points).diagonal().clone() for points in blocks])

    def split_rows(self, array: np.ndarray) -> list[np.ndarray]:
        """Split `array` into views of consecutive rows, whose kernel matrices have a bounded size."""
        return [array[rows] for rows in iter_slices(0, len(array), compute_block_size(len(self.indices)))]

    def _compute_fingerprint(self) -> np.ndarray:
        points = self.centers[:_FINGERPRINT_POINT_COUNT]
        return self._evaluate_kernel(points, points).cpu().numpy().copy()

    def _evaluate_kernel(self, X: np.ndarray, Z: np.ndarray) -> Tensor:
        if is_default_kernel(self.kernel):
            return ntk(torch.from_numpy(X).to(self.device), Z)
        if not callable(self.kernel):
            raise InputError(
                "return_std and predict_interval require a callable kernel, "
                "since kernel='precomputed' does not provide h(x, x)"
            )
        K = as_tensor("kernel(X, Z)", self.kernel(X, Z), (2,), self.device)
        if K.shape != (len(X), len(Z)):
            raise InputError(f"kernel(X, Z) must have shape {(len(X), len(Z))}, not {tuple(K.shape)}")
        return K


def _to_kernel_inputs(X: np.ndarray, scaling: Scaling | None) -> np.ndarray:
    return X.astype(np.float64, order="C") if scaling is None else scaling.transform_with_bias(X)
