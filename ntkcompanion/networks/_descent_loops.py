"""Numba loops for Hu et al.'s update (5.1) in two and three dimensions, where a step takes microseconds.

The loops update the weights in place, and have no bounds checks. `output_weights` is a/√m, with shape (m,).
On the circle, points and weights are complex numbers, so that vᵀx is Re(v̄x).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

_MAX_SHIFTS_PER_KEY = 16  # beyond this mean, a full sort is faster than insertion sort


class SortedSample(NamedTuple):
    """The n training points x of the circle and their targets y, in ascending order of angle."""

    pseudoangles: np.ndarray  # (n,)
    target_sums: np.ndarray  # (n + 1,), the prefix sums of yx
    square_sums: np.ndarray  # (n + 1,), the prefix sums of x²


def _compile(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that compiles a function at its first call, with Numba's `options`."""

    def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(cache=True, error_model="numpy", **options)(function)
        except RuntimeError:  # no cache directory is writable
            return numba.njit(error_model="numpy", **options)(function)

    return compile_function


def sort_sample(angles: np.ndarray, y: np.ndarray) -> SortedSample:
    """Sort the points at `angles` with the targets `y`, and compute their prefix sums."""
    x = np.exp(1j * angles)
    pseudoangles = _compute_pseudoangles(x)
    order = pseudoangles.argsort()
    target_sums, square_sums = (np.append(0, terms[order].cumsum()) for terms in (y * x, x * x))
    return SortedSample(pseudoangles[order], target_sums, square_sums)


@_compile()
def _compute_pseudoangles(z: np.ndarray) -> np.ndarray:
    """Return an increasing function of the angle of each `z`, from −2 at −π to 2 at π, without an arctangent.

    The pseudoangles of z and −z differ by 2.
    """
    pseudoangles = np.empty(len(z))
    for index in range(len(z)):
        norm = abs(z[index].real) + abs(z[index].imag)
        pseudoangles[index] = math.copysign(1 - z[index].real / norm, z[index].imag) if norm > 0 else 0.0
    return pseudoangles


@_compile()
def _update_order(order: np.ndarray, keys: np.ndarray) -> None:
    """Permute `order` so that `keys[order]` ascends. The cost is linear if it almost ascends already."""
    shift_count = 0
    for end in range(1, len(order)):
        index, position = order[end], end
        while position > 0 and keys[order[position - 1]] > keys[index]:
            order[position] = order[position - 1]
            position -= 1
        order[position] = index
        shift_count += end - position
        if shift_count > _MAX_SHIFTS_PER_KEY * len(order):
            with numba.objmode():  # NumPy's sort is faster than Numba's, and needs no compilation
                order[:] = keys.argsort()
            return


@_compile()
def run_circle_steps(
    w: np.ndarray, output_weights: np.ndarray, sample: SortedSample, eta: float, mu: float, step_count: int
) -> None:
    """Take `step_count` steps on the complex weights `w`, with shape (m,)."""
    pseudoangles, target_sums, square_sums = sample
    m, n = len(w), len(pseudoangles)
    # Neuron r becomes active at boundaries[r], its own angle − π/2, and inactive at boundaries[m + r].
    boundaries, order = np.empty(2 * m), np.arange(2 * m)
    ranks = np.zeros(2 * m, np.int64)  # the number of points before each boundary
    residual_sums = np.empty(2 * m, np.complex128)  # Σ (yᵢ − uᵢ) xᵢ over those points
    for _ in range(step_count):
        v = 0j  # on the current arc, the network is vᵀx
        for r, boundary in enumerate(_compute_pseudoangles(-1j * w)):
            boundaries[r], boundaries[m + r] = boundary, boundary - 2 if boundary > 0 else boundary + 2
            if boundary > 0:  # active at −π
                v += output_weights[r] * w[r]
        _update_order(order, boundaries)

        # Since |x| = 1, the sum of (vᵀx) x over an arc is (v̄ Σ x² + v Σ 1) / 2.
        start, fitted_sum = 0, 0j
        for index in order:
            end, boundary = ranks[index], boundaries[index]
            if (end < n and pseudoangles[end] < boundary) or (end > 0 and pseudoangles[end - 1] >= boundary):
                end = ranks[index] = np.searchsorted(pseudoangles, boundary)
            fitted_sum += 0.5 * (v.conjugate() * (square_sums[end] - square_sums[start]) + v * (end - start))
            residual_sums[index], start = target_sums[end] - fitted_sum, end
            v += output_weights[index] * w[index] if index < m else -output_weights[index - m] * w[index - m]
        fitted_sum += 0.5 * (v.conjugate() * (square_sums[n] - square_sums[start]) + v * (n - start))

        for r in range(m):
            active_sum = residual_sums[m + r] - residual_sums[r]
            if boundaries[r] > 0:
                active_sum += target_sums[n] - fitted_sum
            w[r] = (1 - eta * mu) * w[r] + eta * output_weights[r] * active_sum


@_compile(fastmath=True)  # lets the sums over the points use SIMD instructions
def run_sphere_steps(
    W: np.ndarray,
    output_weights: np.ndarray,
    X_transposed: np.ndarray,
    y: np.ndarray,
    eta: float,
    mu: float,
    step_count: int,
) -> None:
    """Take `step_count` steps on the weights `W`, (3, m), for the inputs `X_transposed`, (3, n)."""
    x0, x1, x2 = X_transposed[0], X_transposed[1], X_transposed[2]
    for _ in range(step_count):
        residuals = y.copy()
        for r, output_weight in enumerate(output_weights):
            w0, w1, w2 = W[0, r], W[1, r], W[2, r]
            for i in range(len(y)):
                residuals[i] -= output_weight * max(w0 * x0[i] + w1 * x1[i] + w2 * x2[i], 0.0)
        for r, output_weight in enumerate(output_weights):
            w0, w1, w2 = W[0, r], W[1, r], W[2, r]
            sum0 = sum1 = sum2 = 0.0
            for i in range(len(y)):
                residual = residuals[i] * (w0 * x0[i] + w1 * x1[i] + w2 * x2[i] >= 0)
                sum0 += residual * x0[i]
                sum1 += residual * x1[i]
                sum2 += residual * x2[i]
            for axis, active_sum in enumerate((sum0, sum1, sum2)):
                W[axis, r] = (1 - eta * mu) * W[axis, r] + eta * output_weight * active_sum
