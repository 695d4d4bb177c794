"""Estimation of the speed-up factor between two loss curves that differ by a time rescaling."""

import math

import numpy as np
from numpy.typing import ArrayLike

_MIN_EPOCH = 5  # earlier losses depend mostly on the random initialization


def fit_speedup(epochs: ArrayLike, losses: ArrayLike, reference: ArrayLike) -> float:
    """Return the speed-up factor c with losses(k) ≈ reference(ck), by minimizing the collapse error.

    `epochs` is increasing, and `losses` and `reference` have one value per epoch. The result is between
    about 1/20 and 20, or NaN if the curves are too short to compare.
    """
    epochs, losses, reference = map(np.asarray, (epochs, losses, reference))
    best_speedup = 1.0
    for search_radius in (20, 1.1):  # a coarse grid, then a fine grid with a spacing of 0.5%
        candidates = best_speedup * np.geomspace(1 / search_radius, search_radius, 41)
        errors = [compute_collapse_error(epochs, losses, reference, speedup) for speedup in candidates]
        if np.isnan(errors).all():
            return math.nan
        best_speedup = float(candidates[np.nanargmin(errors)])
    return best_speedup


def compute_collapse_error(
    epochs: ArrayLike, losses: ArrayLike, reference: ArrayLike, speedup: float
) -> float:
    """Return the root mean square of log `losses`(k) − log `reference`(`speedup` · k), uniformly over log k.

    `losses` and `reference` have one value for each of `epochs`. The mean is over the range in which both
    curves are defined. The result is NaN unless that range spans a factor of 2 in k.
    """
    mask = np.asarray(epochs) >= _MIN_EPOCH
    log_epochs, log_losses, log_reference = (
        np.log(np.asarray(values)[mask]) for values in (epochs, losses, reference)
    )
    shift = math.log(speedup)
    if not mask.any() or np.ptp(log_epochs) - abs(shift) < math.log(2):
        return math.nan
    grid = np.linspace(log_epochs[0] + max(0, -shift), log_epochs[-1] - max(0, shift), 50)
    differences = np.interp(grid, log_epochs, log_losses) - np.interp(grid + shift, log_epochs, log_reference)
    return math.sqrt(np.mean(differences**2))
