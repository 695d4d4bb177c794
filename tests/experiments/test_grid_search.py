"""The coarse-to-fine search for μ."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ntkcompanion.experiments import simulated
from ntkcompanion.experiments._grid_search import get_round_count, select_next_candidates


@given(optimal_mu=st.floats(0.1, 10))
def test_coarse_search_approximates_minimum_within_eight_fits(optimal_mu):
    errors = {}
    for _ in range(get_round_count("coarse")):
        candidates = select_next_candidates(simulated.NETWORK_MUS, errors, "coarse")
        assert set(candidates) <= set(simulated.NETWORK_MUS) - set(errors)
        errors |= {mu: abs(np.log(mu / optimal_mu)) for mu in candidates}
    assert len(errors) <= 8
    # The maximum ratio of adjacent grid values is 2, from 0.1 to 0.2.
    assert min(errors.values()) <= np.log(2) / 2 + 1e-9
