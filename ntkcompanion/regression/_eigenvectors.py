"""A symmetric eigendecomposition that forms the eigenvector matrix lazily, saving a third of the time.

LAPACK reduces H to tridiagonal form by Householder reflections, H = Q T Qᵀ, computes T = Z diag(λ) Zᵀ, and
forms V = Q Z. A fit applies V to only a few vectors, and for that the factors Q and Z suffice.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import eigh, eigh_tridiagonal, lapack
from torch import Tensor

from .._utils.linalg import matmul

_MAX_TORCH_SIZE = 500  # up to this n, torch.linalg.eigh is the fastest
_MAX_SCIPY_SIZE = 1500  # up to this n, scipy.linalg.eigh is; the factored form saves little
_LAPACK_INDEX_LIMIT = 2**31  # LAPACK uses 32-bit integers
_PANEL_WIDTH = 128  # the number of reflections in one block reflector
_COLUMN_BATCH_SIZE = 1024


class _BlockReflector(NamedTuple):
    """A product of Householder reflections in compact WY form, I − U S Uᵀ, on the last len(U) coordinates."""

    U: Tensor
    S: Tensor


class Eigenvectors:
    """The orthogonal matrix V = Q Z, (n, n), where Q is the product of `reflectors`."""

    def __init__(self, Z: Tensor, reflectors: Sequence[_BlockReflector] = ()) -> None:
        self._factors = (reflectors, Z)
        self._applied_column_count = 0

    def to_dense(self) -> Tensor:
        """Return V as a dense matrix, which from then on replaces its factors."""
        reflectors, Z = self._factors
        V = _apply_reflectors(reflectors[::-1], Z)
        self._factors = ((), V)
        return V

    def apply_matrix(self, C: Tensor) -> Tensor:
        """Return V C, for `C` of shape (n, t)."""
        reflectors, Z = self._get_factors(C)
        return _apply_reflectors(reflectors[::-1], matmul(Z, C))

    def apply_transpose(self, Y: Tensor) -> Tensor:
        """Return Vᵀ Y, for `Y` of shape (n, t)."""
        reflectors, Z = self._get_factors(Y)
        return matmul(Z.T, _apply_reflectors([_BlockReflector(U, S.T) for U, S in reflectors], Y))

    def _get_factors(self, operand: Tensor) -> tuple[Sequence[_BlockReflector], Tensor]:
        """Return the factors to apply to `operand`, forming V once all operands exceed n columns in total."""
        self._applied_column_count += operand.shape[1]
        if self._applied_column_count > len(operand):
            self.to_dense()
        return self._factors


def compute_eigendecomposition(H: Tensor) -> tuple[Tensor, Eigenvectors]:
    """Return the ascending eigenvalues (n,) and the eigenvectors of the symmetric float64 matrix `H`."""
    n = len(H)
    if not H.is_cpu or n <= _MAX_TORCH_SIZE:
        eigenvalues, V = torch.linalg.eigh(H)
        return eigenvalues, Eigenvectors(V)
    if n <= _MAX_SCIPY_SIZE:
        eigenvalues, V = map(torch.from_numpy, eigh(H.numpy().T, driver="evd", check_finite=False))
        return eigenvalues, Eigenvectors(V)
    packed, diagonal, off_diagonal, tau, _ = lapack.dsytrd(H.numpy().T, lower=True, lwork=64 * n)
    panels = list(_iter_panels(packed))
    del packed
    eigenvalues, Z = eigh_tridiagonal(diagonal, off_diagonal, lapack_driver=_select_lapack_driver(n))
    # All torch calls come last: the thread pools of torch and SciPy contend at every switch between them.
    panel_taus = torch.from_numpy(tau).split(_PANEL_WIDTH)
    reflectors = list(map(_make_block_reflector, map(torch.from_numpy, panels), panel_taus))
    return torch.from_numpy(eigenvalues), Eigenvectors(torch.from_numpy(Z), reflectors)


def _select_lapack_driver(n: int) -> str:
    """Return "auto" (divide and conquer, the fastest) unless its workspace overflows, at `n` ≥ 46,339."""
    return "auto" if n**2 + 4 * n + 1 < _LAPACK_INDEX_LIMIT else "stemr"


def _iter_panels(packed: np.ndarray) -> Iterator[np.ndarray]:
    """Yield panels U of the Householder vectors, which LAPACK stores below the subdiagonal of `packed`."""
    vectors = packed[1:, :-1]
    for start in range(0, len(vectors), _PANEL_WIDTH):
        U = vectors[start:, start : start + _PANEL_WIDTH].copy(order="F")
        top = U[: U.shape[1]]
        top[:] = np.tril(top, -1) + np.eye(len(top))
        yield U


def _make_block_reflector(U: Tensor, tau: Tensor) -> _BlockReflector:
    """Return the product of the reflections I − τ u uᵀ, for each column u of `U` and each τ in `tau`.

    Expanding the product gives S = (I + diag(τ) N)⁻¹ diag(τ), where N is the strict upper triangle of UᵀU.
    """
    system = tau[:, None] * matmul(U.T, U)
    S = torch.linalg.solve_triangular(system, tau.diag(), upper=True, unitriangular=True)
    return _BlockReflector(U, S)


def _apply_reflectors(reflectors: Sequence[_BlockReflector], matrix: Tensor) -> Tensor:
    """Return `matrix`, (n, t), multiplied on the left by each of `reflectors` in order."""
    if not reflectors:
        return matrix
    result = matrix.clone(memory_format=torch.contiguous_format)
    for columns in result.split(_COLUMN_BATCH_SIZE, dim=1):
        for U, S in reflectors:
            rows = columns[-len(U) :]
            rows -= matmul(U, matmul(S, matmul(U.T, rows)))
    return result
