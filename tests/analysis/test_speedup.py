import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ntkcompanion.analysis.speedup import compute_collapse_error, fit_speedup

EPOCHS = np.array([0, 1, 2, 5, 10, 20, 30, 50, 70, *range(100, 1001, 50)])


def compute_losses(epochs):
    return np.exp(-np.outer(epochs, [0.1, 0.01, 0.001])) @ [0.3, 0.1, 0.05]


@settings(max_examples=10, deadline=None)
@given(st.floats(0.2, 8))
def test_fit_speedup_recovers_known_factor(speedup):
    assert fit_speedup(EPOCHS, compute_losses(speedup * EPOCHS), compute_losses(EPOCHS)) == pytest.approx(
        speedup, rel=0.02
    )


def test_collapse_error_equals_log_of_vertical_scale():
    assert compute_collapse_error(
        EPOCHS, 2 * compute_losses(EPOCHS), compute_losses(EPOCHS), 1
    ) == pytest.approx(math.log(2))


@pytest.mark.parametrize("epoch_count", [3, 4])
def test_fit_speedup_returns_nan_for_short_curve(epoch_count):
    assert math.isnan(
        fit_speedup(
            EPOCHS[:epoch_count], compute_losses(EPOCHS[:epoch_count]), compute_losses(EPOCHS[:epoch_count])
        )
    )
