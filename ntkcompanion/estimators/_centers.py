"""Selection of the rows that serve as Nyström centers.

A uniform sample misses rare groups, and a model without a center in a group cannot fit that group's effect.
So 1/8 of the centers are the most isolated rows. The others are sampled with a preference for large residuals
of a small pilot fit, since the exact solution's coefficients are proportional to its residuals.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.spatial.distance import cdist
from torch import Tensor

from .._utils.linalg import matmul
from ..kernels._matrices import iter_slices
from ..regression._problem import apply_weights
from ..regression._spectrum import Spectrum
from ._scaling import Scaling

_ISOLATED_FRACTION = 1 / 8
_CANDIDATES_PER_CENTER = 8
_REFERENCE_ROW_COUNT = 32
_MAX_PILOT_CENTER_COUNT = 64
_RESIDUAL_OFFSET = 0.3  # in units of the root mean square residual; lets well-fitted rows be sampled too
_BLOCK_ENTRIES = 2**18

IndexedKernel = Callable[[np.ndarray, np.ndarray], Tensor]  # (k row indices, m center indices) -> (k, m)


def select_centers(
    X: np.ndarray,
    Y: np.ndarray,
    weights: np.ndarray,
    center_count: int,
    evaluate_kernel: IndexedKernel,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the ascending indices of `center_count` < n rows of `X`, (n, ...), with targets `Y`, (n, t).

    The time is linear in the size of `X`, and the number of kernel evaluations does not depend on n.
    """
    # The k rows of highest priority are a weighted sample without replacement.
    priorities = weights / rng.exponential(size=len(X))
    candidates = _find_top_indices(priorities, _CANDIDATES_PER_CENTER * center_count)
    pilot_centers = candidates[: min(_MAX_PILOT_CENTER_COUNT, math.ceil(center_count / 2))]
    K = evaluate_kernel(candidates, pilot_centers)
    residuals = _compute_pilot_residuals(K, K.new_tensor(Y[candidates]), K.new_tensor(weights[candidates]))
    scores = np.zeros(len(X))
    scores[candidates] = priorities[candidates] * (_RESIDUAL_OFFSET + residuals)

    isolated_count = int(_ISOLATED_FRACTION * center_count)
    reference_indices = candidates[:_REFERENCE_ROW_COUNT]
    scores[_select_isolated_rows(X.reshape(len(X), -1), Y, reference_indices, isolated_count, rng)] = math.inf
    return np.sort(_find_top_indices(scores, center_count))


def _compute_pilot_residuals(K: Tensor, Y: Tensor, weights: Tensor) -> np.ndarray:
    """Return the least-squares residual norms of `Y` on `K`, (k,), divided by their root mean square."""
    features = apply_weights(K / (K.abs().max().item() or 1), weights)
    spectrum = Spectrum.from_gram(matmul(features.T, features))
    filter_factors = spectrum.compute_ridge_filter(1e-10 * spectrum.eigenvalues[-1])
    Y = apply_weights(Y / (Y.abs().max().item() or 1), weights)
    residuals = Y - matmul(features, spectrum.compute_coefficients(filter_factors, matmul(features.T, Y)))
    norms = (residuals.norm(dim=1) / weights.sqrt()).cpu().numpy()
    return norms / (math.sqrt(np.mean(norms**2)) or 1)


def _select_isolated_rows(
    X: np.ndarray, Y: np.ndarray, reference_indices: np.ndarray, count: int, rng: np.random.Generator
) -> list[int]:
    """Return the indices of up to `count` rows far from the rows `reference_indices` and from each other.

    Distances are between the standardized rows of [`X`, `Y`]. There, the k of n rows that have an indicator
    or a class are at distance √(n / k) from the others, so a rarer group is easier to detect.
    """
    if count == 0:
        return []
    x_scaling, y_scaling = Scaling.from_targets(X), Scaling.from_targets(Y)

    def standardize_rows(rows: np.ndarray | slice) -> np.ndarray:
        return np.hstack([x_scaling.transform(X[rows]), y_scaling.transform(Y[rows])])

    reference_points = standardize_rows(reference_indices)
    block_size = math.ceil(_BLOCK_ENTRIES / max(reference_points.shape))
    blocks = (standardize_rows(rows) for rows in iter_slices(0, len(X), block_size))
    distances = np.concatenate([cdist(reference_points, block, "sqeuclidean").min(0) for block in blocks])

    # The farthest rows can all belong to one group, so an equal number is sampled by squared distance.
    candidate_count = _CANDIDATES_PER_CENTER * count // 2
    sampled = _find_top_indices(distances / rng.exponential(size=len(X)), candidate_count)
    candidates = np.union1d(_find_top_indices(distances, candidate_count), sampled)
    points, distances = standardize_rows(candidates), distances[candidates]
    selected = []
    for _ in range(count):  # farthest-point traversal
        index = distances.argmax()
        selected.append(candidates[index])
        distances = np.minimum(distances, cdist(points[index, None], points, "sqeuclidean")[0])
    return selected


def _find_top_indices(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` largest `values`, or of all if there are fewer, largest first."""
    indices = np.argpartition(-values, min(count, len(values)) - 1)[:count]
    return indices[np.argsort(-values[indices])]
