"""Validation errors of many spectral filters, through a low-rank factorization of the filter factors."""

import torch
from torch import Tensor

from .._utils.linalg import matmul

_ROW_BATCH_SIZE = 1024
_TARGET_BATCH_SIZE = 128
_BAND_SIZE = 1024  # the number of consecutive eigenvalues whose filter factors are factorized together
_CACHE_BLOCK_SIZE = 32  # the number of rows whose predictions under every filter fit in the CPU cache


def compute_squared_errors(features: Tensor, filter_factors: Tensor, components: Tensor, Y: Tensor) -> Tensor:
    """Return ‖F diag(g) c − y‖², (p, t), for each of p filters g and each of t columns c and y.

    `features` is F, (k, m): the kernel values of k validation rows in the eigenbasis. `Y`, (k, t), has their
    targets. `filter_factors` is (m, p), and `components`, (m, t), has the training targets in the eigenbasis.

    Filters are smooth in λ, so on a band of consecutive eigenvalues `filter_factors` has a numerical rank of
    about 8 for any p. Predictions are computed for a basis of each band, and then combined linearly.
    """
    bases, band_coefficients = zip(*map(_factorize_filters, filter_factors.split(_BAND_SIZE)), strict=True)
    coefficients = torch.cat(band_coefficients)
    errors = Y.new_zeros(Y.shape[1], filter_factors.shape[1])
    for rows, targets in zip(features.split(_ROW_BATCH_SIZE), Y.split(_ROW_BATCH_SIZE), strict=True):
        for start in range(0, Y.shape[1], _TARGET_BATCH_SIZE):
            columns = slice(start, start + _TARGET_BATCH_SIZE)
            band_components = components[:, columns].split(_BAND_SIZE)
            bands = zip(rows.split(_BAND_SIZE, 1), band_components, bases, strict=True)
            predictions = [
                matmul(F, apply_filters(c, basis)).unflatten(1, (-1, basis.shape[1])) for F, c, basis in bands
            ]
            errors[columns] += _compute_combined_errors(predictions, coefficients, targets[:, columns])
    return errors.T


def apply_filters(components: Tensor, filter_factors: Tensor) -> Tensor:
    """Multiply each column of `components`, (m, t), by each column of `filter_factors`, (m, p): (m, t p)."""
    return (components[:, :, None] * filter_factors[:, None, :]).flatten(1)


def _factorize_filters(filter_factors: Tensor) -> tuple[Tensor, Tensor]:
    """Factorize `filter_factors`, (m, p), as basis (m, r) @ coefficients (r, p), to 11 digits per row."""
    scale = filter_factors.amax(1, keepdim=True).clamp(min=1e-300)
    _, singular_values, right_vectors = torch.linalg.svd(filter_factors / scale, full_matrices=False)
    coefficients = right_vectors[singular_values >= 1e-11 * singular_values[0]]
    return filter_factors @ coefficients.T, coefficients


def _compute_combined_errors(band_predictions: list[Tensor], coefficients: Tensor, targets: Tensor) -> Tensor:
    """Return the squared errors (t, p) of `band_predictions`, each (k, t, r), combined by `coefficients`."""
    errors = targets.new_zeros(targets.shape[1], coefficients.shape[1])
    for start in range(0, len(targets), _CACHE_BLOCK_SIZE):
        rows = slice(start, start + _CACHE_BLOCK_SIZE)
        predictions = torch.cat([band[rows] for band in band_predictions], dim=2)
        residuals = predictions @ coefficients
        residuals -= targets[rows, :, None]
        errors += residuals.square_().sum(0)
    return errors
