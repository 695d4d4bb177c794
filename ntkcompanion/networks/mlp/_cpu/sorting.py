"""Permutation of each layer's inactive units to its end, where the loops skip them.

Training can permanently deactivate most units of a layer, but the loops skip only whole SIMD vectors of
trailing outputs. Permuting units does not change a network's function.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from .layers import CpuLayer


class UnitSorter:
    """A sorter that detects inactive units by their constant biases, which have no gradient or decay."""

    def __init__(self, layers: Sequence[CpuLayer]) -> None:
        self._layers = layers
        self._previous_biases = [layer.b[:, 0].copy() for layer in layers[:-1]]

    def sort_units(self) -> None:
        """Swap the units that have been inactive since the last call with active units at higher indices."""
        layer_pairs = pairwise(self._layers)
        for (layer, next_layer), previous_bias in zip(layer_pairs, self._previous_biases, strict=True):
            is_active = layer.b[:, 0] != previous_bias
            is_leading = np.arange(is_active.shape[1]) < is_active.sum(axis=1, keepdims=True)
            # Each network has as many units in `inactive` as in `active`, so no swap mixes two networks.
            inactive, active = np.nonzero(is_leading & ~is_active), np.nonzero(~is_leading & is_active)
            incoming = [layer.W, layer.W_mean_squares, layer.b, layer.b_mean_squares]
            outgoing = [next_layer.W, next_layer.W_mean_squares]
            for stack in [stack.swapaxes(1, 2) for stack in incoming] + outgoing:  # one row per unit
                stack[inactive], stack[active] = stack[active], stack[inactive]
            previous_bias[:] = layer.b[:, 0]
