"""Arc-cosine kernels: functions of the norms of two inputs and of the angle between them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._utils.devices import require_memory
from .._utils.linalg import is_tracked_by_autograd, matmul
from .._utils.validation import as_tensor
from ..exceptions import InputError
from ._matrices import Matrix, allocate_tensor, iter_slices

# Rows and columns per tile. A CPU tile fits in the cache, and avoids 512, whose stride transposes slowly.
_TILE_SIZE = {"cpu": 504, "cuda": 4096}
_MIN_FEATURES_TO_PRECOMPUTE = 48  # from this d, the inner products cost more than the rest of the formula
_MAX_ACOS_ARGUMENT = 1 - 1e-6  # above this |cos θ|, arccos loses more than three digits
_MIN_NORM = 1e-140  # kernel values, which scale with the squared norm, may underflow below this
_AUTOGRAD_MATRIX_COUNT = 8  # autograd saves at least this many matrices of the result's size


class _NormedRows(NamedTuple):
    """Points and their norms. `points * inverse_norm` has unit rows, or zero rows where the norm is 0."""

    points: Tensor  # (n, d)
    norm: Tensor  # (n, 1)
    inverse_norm: Tensor  # (n, 1)

    def select_rows(self, rows: slice) -> "_NormedRows":
        return _NormedRows(self.points[rows], self.norm[rows], self.inverse_norm[rows])


class PairGeometry(NamedTuple):
    """The inner product, angle and norms of each pair of rows (x, z). The tensors broadcast to (n, k)."""

    inner_product: Tensor
    cosine: Tensor
    angle: Tensor  # a formula may modify this tensor in place
    x_norm: Tensor
    z_norm: Tensor


Formula = Callable[[PairGeometry], Tensor]


def compute_arc_cosine_kernel(
    formula: Formula,
    X: ArrayLike | Tensor,
    Z: ArrayLike | Tensor | None = None,
    embed_points: Callable[[Tensor], Tensor] = lambda points: points,
) -> Matrix:
    """Evaluate a symmetric `formula` on every pair of rows of `embed_points(X)` and `embed_points(Z)`.

    The result is a float64 tensor if `X` or `Z` is a tensor, and otherwise a float64 array. If `Z` is None,
    it is exactly symmetric.
    """
    tensors = [points for points in (X, Z) if isinstance(points, Tensor)]
    device = tensors[0].device if tensors else torch.device("cpu")
    Z = None if Z is X else Z
    X = _validate_points("X", X, device)
    Z = X if Z is None else _validate_points("Z", Z, device)
    if X.shape[1] != Z.shape[1]:
        raise InputError(
            f"X and Z must have the same number of columns, but X has {X.shape[1]} and Z has {Z.shape[1]}"
        )
    x = _compute_row_norms("X", embed_points(X))
    z = x if Z is X else _compute_row_norms("Z", embed_points(Z))

    is_tracked = any(map(is_tracked_by_autograd, tensors))
    byte_count = 8 * len(X) * len(Z) * (_AUTOGRAD_MATRIX_COUNT if is_tracked else 1)
    require_memory(byte_count, f"a {len(X):,} × {len(Z):,} kernel matrix", device)
    if is_tracked or len(X) * len(Z) <= _TILE_SIZE[device.type] ** 2:
        K = formula(_compute_geometry(x, z, matmul(x.points, z.points.T)))
        K = (K + K.T).div_(2) if z is x else K
    else:
        K = _compute_tiled_kernel(formula, x, z)
    return K if tensors else K.numpy()


def _validate_points(name: str, points: ArrayLike | Tensor, device: torch.device) -> Tensor:
    """Return `points` as a finite float64 matrix on `device`, preserving its autograd graph."""
    detached = as_tensor(name, points, (2,), device)
    if isinstance(points, Tensor) and is_tracked_by_autograd(points):
        return points.to(device, torch.float64)
    return detached


def _compute_row_norms(name: str, points: Tensor) -> _NormedRows:
    """Return `points` with its row norms. Raise `InputError` if kernel values would overflow or underflow."""
    norm = torch.linalg.vector_norm(points, dim=1, keepdim=True)
    max_norm = norm.max().item()
    if max_norm == math.inf:
        raise InputError(f"{name} has a row whose squared norm overflows float64; rescale {name}")
    if max_norm < _MIN_NORM and points.any():
        raise InputError(
            f"all row norms of {name} are below {_MIN_NORM:g}, so the kernel underflows; rescale {name}"
        )
    return _NormedRows(points, norm, 1 / norm.where(norm > 0, 1))


def _compute_tiled_kernel(formula: Formula, x: _NormedRows, z: _NormedRows) -> Tensor:
    """Evaluate `formula` with tile-sized temporaries. If `z` is `x`, mirror the upper triangle."""
    X, Z, is_symmetric = x.points, z.points, z is x
    K = allocate_tensor((len(X), len(Z)), X.dtype, X.device)
    tile_size = _TILE_SIZE[K.device.type]
    height, width = max(tile_size, tile_size**2 // len(Z)), max(tile_size, tile_size**2 // len(X))

    # Store all the inner products in K first, because alternating between BLAS and torch slows both.
    precompute = X.is_cpu and X.shape[1] >= _MIN_FEATURES_TO_PRECOMPUTE
    if precompute and is_symmetric:
        if not (is_nonzero_column := X.any(dim=0)).all():  # the border of MNIST's images is always 0
            X = Z = X[:, is_nonzero_column]
        for rows in iter_slices(0, len(X), tile_size):
            for columns in (rows, slice(rows.stop, None)):  # a tile on the diagonal takes half the time
                matmul(X[rows], Z[columns].T, out=K[rows, columns])
    elif precompute:
        matmul(X, Z.T, out=K)

    for rows in iter_slices(0, len(X), height):
        left = x.select_rows(rows)
        for columns in iter_slices(rows.start if is_symmetric else 0, len(Z), width):
            is_diagonal = is_symmetric and rows == columns
            inner_product = K[rows, columns] if precompute else X[rows] @ Z[columns].T
            tile = formula(
                _compute_geometry(left, left if is_diagonal else z.select_rows(columns), inner_product)
            )
            if is_diagonal:
                tile = (tile + tile.T) / 2
            elif is_symmetric:
                K[columns, rows] = tile.T
            K[rows, columns] = tile
    return K


def _compute_geometry(x: _NormedRows, z: _NormedRows, inner_product: Tensor) -> PairGeometry:
    cosine = (inner_product * x.inverse_norm).mul_(z.inverse_norm.T)
    if z is x:  # θ = 0 on the diagonal, so exclude it from the search for nearly parallel pairs
        angle = _compute_angles(x, z, cosine.clone().fill_diagonal_(0)).fill_diagonal_(0)
    else:
        angle = _compute_angles(x, z, cosine)
    return PairGeometry(inner_product, cosine, angle, x.norm, z.norm.T)


def _compute_angles(x: _NormedRows, z: _NormedRows, cosine: Tensor) -> Tensor:
    """Return θ = arccos(`cosine`), or 2 atan2(‖u − v‖, ‖u + v‖) for nearly collinear unit vectors u, v."""
    min_cosine, max_cosine = cosine.detach().aminmax()
    if max(-min_cosine.item(), max_cosine.item()) <= _MAX_ACOS_ARGUMENT:
        return cosine.acos()

    # Clamping excludes the infinite derivative of arccos at ±1 from the gradient.
    clamped = cosine.clamp(-_MAX_ACOS_ARGUMENT, _MAX_ACOS_ARGUMENT)
    collinear_pairs = (clamped != cosine).nonzero()
    angle = clamped.acos_()
    U, V = x.points * x.inverse_norm, z.points * z.inverse_norm
    for batch in iter_slices(0, len(collinear_pairs), max(1, 2**16 // U.shape[1])):
        i, j = collinear_pairs[batch].unbind(1)
        u, v = U.index_select(0, i), V.index_select(0, j)
        angle[i, j] = 2 * torch.atan2(_compute_chord_lengths(u - v), _compute_chord_lengths(u + v))
    return angle


def _compute_chord_lengths(differences: Tensor) -> Tensor:
    """Return the row norms of `differences`, with value and gradient 0 where they are only rounding error.

    The norm is not differentiable at 0, and 0 is the gradient that a central difference gives there.
    """
    norms = torch.linalg.vector_norm(differences + 1e-50, dim=1)  # at exactly 0, second derivatives are NaN
    return torch.nn.functional.threshold(norms, 1e-15, 0)
